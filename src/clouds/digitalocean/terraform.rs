//! DigitalOcean's provider under `poolshim run`.

use serde_json::json;

use super::{CLIENT, KIND, schema::SCHEMA};
use crate::{
    model::Object,
    terraform::{PoolIdentity, PoolRule, Provider, Value, attributes},
};

pub const PROVIDER: Provider = Provider {
    names: &["digitalocean"],
    redirect: |block, proxy| proxy.redirect(block, "api_endpoint", &KIND, &CLIENT, &[]),
    keeps_a_file: false,
    rules: &[
        (
            "digitalocean_kubernetes_cluster",
            &PoolRule { block: Some("node_pool"), cluster: "id", forgets_count: true, ..POOL },
        ),
        ("digitalocean_kubernetes_node_pool", &POOL),
    ],
};

const POOL: PoolRule = PoolRule {
    block: None,
    cluster: "cluster_id",
    identity: PoolIdentity::Id { role: &[], shape: &[] },
    immutable: SCHEMA.immutable,
    renewed: &["id", "nodes", "actual_node_count"],
    count: "node_count",
    bounds: |pool| {
        ["min_nodes", "max_nodes"]
            .map(|name| if pool["auto_scale"].as_bool() == Some(false) { &Value::Nil } else { &pool[name] })
    },
    counted: &["nodes", "actual_node_count"],
    forgets_count: false,
    // DigitalOcean drains a pool that it deletes.
    drains_removed: false,
    external_tags: None,
    drifting_marks: None,
    fields,
};

fn fields(prior: &Value, planned: &Value) -> Object {
    let mut fields = attributes::whole(
        planned,
        &[
            ("name", "name", json!("")),
            ("size", "size", json!("")),
            ("gpu_partition_mode", "gpu_partition_mode", json!("")),
            ("auto_scale", "auto_scale", json!(false)),
            ("min_nodes", "min_nodes", json!(0)),
            ("max_nodes", "max_nodes", json!(0)),
            ("tags", "tags", json!([])),
            ("labels", "labels", json!({})),
            ("taint", "taints", json!([])),
        ],
    );
    // An unchanged count says nothing: it is 0 once the default pool has been listed after another.
    fields.overlay(attributes::changed(prior, planned, &[("node_count", "count")]));
    fields
}
