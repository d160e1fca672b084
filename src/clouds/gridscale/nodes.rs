//! What a pool gives its nodes. Pure.

use serde::Deserialize;

use crate::{
    kubernetes::{Resources, Template},
    model::ListedPool,
};

#[derive(Deserialize)]
struct Label {
    key: String,
    #[serde(default)]
    value: String,
}

pub fn template(pool: &ListedPool) -> Template {
    let (most_nodes, pool) = (pool.count(), pool.fields());
    let labels: Vec<Label> = pool.get("labels").ok().flatten().unwrap_or_default();
    Template {
        labels: labels.into_iter().map(|label| (label.key, label.value)).collect(),
        taints: pool.get("taints").ok().flatten().unwrap_or_default(),
        capacity: Resources::of_machine(pool.figure("cores"), pool.figure("ram").saturating_mul(1024)),
        most_nodes,
    }
}
