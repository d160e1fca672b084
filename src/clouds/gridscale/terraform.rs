//! gridscale's provider under `poolshim run`.

use super::{CLIENT, KIND, service::COUNT};
use crate::{
    backends::listed,
    model::Object,
    terraform::{PoolAdvice, PoolIdentity, PoolRule, Provider, Value, attributes},
};

pub const PROVIDER: Provider = Provider {
    names: &["gridscale"],
    redirect: |block, proxy| proxy.redirect(block, "api_url", &KIND, &CLIENT, &[]),
    keeps_a_file: false,
    // Each of these chooses the template.
    rules: &[("gridscale_k8s", &PoolAdvice { pools: POOLS, rules_change_with: &["release", "gsk_version"] })],
};

const POOLS: PoolRule = PoolRule {
    block: Some("node_pool"),
    cluster: "id",
    identity: PoolIdentity::Name(listed::temporary_name),
    immutable: &["storage", "storage_type", "rocket_storage", "cores", "memory"],
    renewed: &[],
    count: "node_count",
    bounds: |_| [&Value::Nil; 2],
    counted: &[],
    forgets_count: false,
    drains_removed: true,
    external_tags: None,
    drifting_marks: None,
    fields,
};

fn fields(_: &Value, planned: &Value) -> Object {
    let alike = ["cores", "storage", "storage_type", "rocket_storage"].map(|name| (name, name));
    attributes::given(planned, &[&alike[..], &[("node_count", COUNT), ("memory", "ram")]].concat())
}
