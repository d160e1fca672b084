//! How DigitalOcean spells a pool.

use serde::Deserialize;

use super::marks::{self, DEFAULT_POOL_TAG, MARKS};
use crate::{
    backends::tagged::{LogicalPool, LogicalPools, Pool},
    engine::CloudNode,
    model::{Bounds, Malformed, Object, Schema, Spec},
};

pub const SCHEMA: Schema = Schema {
    name_field: "name",
    longest_name: 55,
    immutable: &["size", GPU_MODE],
    mutable: &[],
    read_only: &["id", "nodes"],
    autoscaler_fields: &["auto_scale", "min_nodes", "max_nodes"],
    read_autoscaler,
    write_autoscaler,
    marks: MARKS,
    marks_are_drift: false,
    default_pool_tag: Some(DEFAULT_POOL_TAG),
    is_automatic_tag: marks::is_automatic,
};

/// The API leaves it out where there is none.
pub const GPU_MODE: &str = "gpu_partition_mode";

#[derive(Deserialize)]
struct Node {
    id: Option<String>,
    /// Empty until it has a machine.
    droplet_id: Option<String>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: String,
}

impl From<Node> for CloudNode {
    fn from(node: Node) -> Self {
        let state = node.status.unwrap_or_default().state;
        Self {
            id: node.id.unwrap_or_default(),
            provider_id: node.droplet_id.filter(|id| !id.is_empty()).map(|id| format!("digitalocean://{id}")),
            is_ready: state == "running",
            is_leaving: state == "draining" || state == "deleting",
        }
    }
}

/// The API reads the bounds as 0 while autoscaling is off.
fn read_autoscaler(fields: &Object, spec: &Spec) -> Result<Option<Bounds>, Malformed> {
    let before = spec.autoscaler.unwrap_or(Bounds { min: 0, max: 0 });
    let (min, max) =
        (fields.count("min_nodes")?.unwrap_or(before.min), fields.count("max_nodes")?.unwrap_or(before.max));
    Ok(fields.get("auto_scale")?.unwrap_or(spec.autoscaler.is_some()).then_some(Bounds { min, max }))
}

fn write_autoscaler(spec: &Spec) -> Object {
    let Bounds { min, max } = spec.autoscaler.unwrap_or(Bounds { min: 0, max: 0 });
    Object::default().with("auto_scale", spec.autoscaler.is_some()).with("min_nodes", min).with("max_nodes", max)
}

/// Every real pool and cluster has the tag `k8s`, so an answer with no tag at all is hiding them.
pub fn visible_tags(object: &Object) -> Result<Option<Vec<String>>, Malformed> {
    Ok(object.get::<Vec<String>>("tags")?.filter(|tags| !tags.is_empty()))
}

/// Pools may inherit the `cluster_tags`.
pub fn group(pools: Vec<Object>, cluster_tags: &[String]) -> Result<LogicalPools, Malformed> {
    let parse = |raw: Object| {
        let nodes: Vec<Node> = raw.get("nodes")?.unwrap_or_default();
        let nodes: Vec<_> = nodes.into_iter().map(CloudNode::from).collect();
        let mut pool = Pool {
            all_tags: visible_tags(&raw)?,
            inherited_tags: cluster_tags.to_vec(),
            // A pool has no status: all its nodes leaving is the only sign that it was deleted.
            is_deleting: !nodes.is_empty() && nodes.iter().all(|node| node.is_leaving),
            ..Pool::parse(raw.require("id")?, raw, nodes, &SCHEMA)?
        };
        pool.form.spec.other.set(GPU_MODE, pool.raw.text(GPU_MODE));
        Ok(pool)
    };
    Ok(LogicalPools::group(pools.into_iter().map(parse).collect::<Result<_, Malformed>>()?))
}

/// The body of an answer about one pool.
pub fn pool_document(pool: &LogicalPool) -> Object {
    Object::default().with("node_pool", pool.present(&SCHEMA))
}
