//! Linode's provider under `poolshim run`.

use serde_json::json;

use super::{KIND, SDK, schema::SCHEMA};
use crate::{
    model::Object,
    terraform::{PathStep, PoolIdentity, PoolRule, Provider, ProviderProxy, Tree, Value, attributes},
};

pub const PROVIDER: Provider = Provider {
    names: &["linode"],
    redirect,
    keeps_a_file: false,
    rules: &[("linode_lke_cluster", &BLOCKS), ("linode_lke_node_pool", &POOL)],
};

const BLOCKS: PoolRule =
    PoolRule { block: Some("pool"), cluster: "id", count: "count", external_tags: Some("external_pool_tags"), ..POOL };

const POOL: PoolRule = PoolRule {
    block: None,
    cluster: "cluster_id",
    identity: PoolIdentity::Id { role: &["tags", "labels", "taint"], shape: &["type", "count", "label", "autoscaler"] },
    immutable: &["type", "disk_encryption"],
    // The cloud may encrypt a new pool's disks unasked.
    renewed: &["id", "nodes", "count", "node_count", "disk_encryption"],
    count: "node_count",
    bounds: |pool| ["min", "max"].map(|name| pool.at(&["autoscaler".into(), PathStep::Index(0), name.into()])),
    counted: &["nodes"],
    forgets_count: false,
    drains_removed: true,
    external_tags: None,
    drifting_marks: Some(&SCHEMA.marks),
    fields,
};

fn redirect(block: &mut Value, proxy: &ProviderProxy) -> anyhow::Result<()> {
    let named = block["config_path"]
        .text()
        .map(|path| shellexpand::tilde_with_context(&path, || proxy.variable("HOME")).into_owned());
    let files = named.map_or_else(|| SDK.usual_files(&|name| proxy.variable(name)), |path| vec![proxy.path(&path)]);
    proxy.redirect(block, "url", &KIND, &SDK, &files)
}

fn fields(prior: &Value, planned: &Value) -> Object {
    let mut fields = attributes::whole(
        planned,
        &[
            ("type", "type", json!("")),
            ("label", "label", json!("")),
            ("tags", "tags", json!([])),
            ("labels", "labels", json!({})),
            ("taint", "taints", json!([])),
        ],
    );
    let computed =
        ["count", "disk_encryption", "firewall_id", "k8s_version", "update_strategy"].map(|name| (name, name));
    fields.overlay(attributes::changed(prior, planned, &[&computed[..], &[("node_count", "count")]].concat()));
    if planned["autoscaler"].known().is_some() {
        let bounds = attributes::given(&planned["autoscaler"][0], &[("min", "min"), ("max", "max")]);
        fields.set("autoscaler", bounds.with("enabled", !planned["autoscaler"].items().is_empty()));
    }
    fields
}
