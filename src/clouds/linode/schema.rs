//! How Linode spells a pool.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    backends::tagged::{LogicalPools, Pool},
    engine::CloudNode,
    model::{Bounds, Malformed, Object, Problem, Schema, Spec, Spelling, is_blank},
};

pub const SCHEMA: Schema = Schema {
    name_field: "label",
    longest_name: 32,
    immutable: &["type", "disks", "disk_encryption", "isolation"],
    mutable: &["firewall_id", "k8s_version", "update_strategy"],
    read_only: &["id", "nodes", "locks"],
    autoscaler_fields: &["autoscaler"],
    read_autoscaler,
    write_autoscaler,
    // A label has at most 32 characters, all of which a tag allows.
    marks: Spelling { prefix: "poolshim:", encode_name: str::to_owned, decode_name: |name| Some(name.to_owned()) },
    marks_are_drift: true,
    default_pool_tag: None,
    is_automatic_tag: |_| false,
};

#[derive(Deserialize)]
struct Autoscaler {
    enabled: Option<bool>,
    min: Option<u32>,
    max: Option<u32>,
}

#[derive(Deserialize)]
struct Node {
    id: Option<String>,
    status: String,
    #[serde(default)]
    instance_id: Value,
}

/// The bounds mean nothing while it is off, and default to the count.
fn read_autoscaler(fields: &Object, spec: &Spec) -> Result<Option<Bounds>, Malformed> {
    let Some(Autoscaler { enabled, min, max }) = fields.get("autoscaler")? else { return Ok(spec.autoscaler) };
    let before = spec.autoscaler.unwrap_or(Bounds { min: spec.count, max: spec.count });
    let bounds = Bounds { min: min.unwrap_or(before.min), max: max.unwrap_or(before.max) };
    Ok(enabled.unwrap_or(spec.autoscaler.is_some()).then_some(bounds))
}

/// The cloud validates the bounds even while they are off.
fn write_autoscaler(spec: &Spec) -> Object {
    let Bounds { min, max } = spec.autoscaler.unwrap_or(Bounds { min: spec.count.max(1), max: spec.count.max(1) });
    let autoscaler = Object::default().with("enabled", spec.autoscaler.is_some()).with("min", min).with("max", max);
    Object::default().with("autoscaler", autoscaler)
}

/// Nodes are only ever `ready` or `not_ready`, so nothing shows that a pool is being deleted.
fn parse(raw: Object) -> Result<Pool, Malformed> {
    let nodes: Vec<Node> = raw.get("nodes")?.unwrap_or_default();
    let node = |Node { id, status, instance_id }| CloudNode {
        id: id.unwrap_or_default(),
        provider_id: (!instance_id.is_null()).then(|| format!("linode://{instance_id}")),
        is_ready: status == "ready" && !instance_id.is_null(),
        is_leaving: false,
    };
    let nodes = nodes.into_iter().map(node).collect();
    let (id, is_locked) = (raw.require::<u64>("id")?.to_string(), !is_blank(&raw.value("locks")));
    Ok(Pool { is_locked, ..Pool::parse(id, raw, nodes, &SCHEMA)? })
}

pub fn group(pools: Vec<Object>) -> Result<LogicalPools, Problem> {
    Ok(LogicalPools::group(pools.into_iter().map(parse).collect::<Result<_, _>>().map_err(Problem::malformed_answer)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::PoolMarks;

    /// Users' clusters carry these: the literals may gain company, and never change.
    #[test]
    fn format_1_is_read_and_written_to_the_letter_and_fits_in_a_tag() {
        for label in [String::new(), "a".repeat(32)] {
            let tags = ["was:262855", "at:1", &format!("name:{label}"), "replaces:262855", "min:1", "retired"]
                .map(|mark| format!("poolshim:{mark}"));
            let id = "262855".to_owned();
            let marks = PoolMarks {
                was: vec![id.clone()],
                position: Some(1),
                name: Some(label),
                replaces: Some(id),
                min_nodes: Some(1),
                retired: true,
                ..PoolMarks::default()
            };
            assert_eq!(
                (SCHEMA.marks.parse(&tags), SCHEMA.marks.tags(&marks).collect::<Vec<_>>()),
                (marks, tags.to_vec())
            );
            assert!(tags.iter().all(|tag| tag.len() <= 50));
        }
    }

    #[test]
    fn stale_bounds_of_an_autoscaler_that_is_off_are_no_change() {
        let with = |spec: &Spec, text: &str| spec.with(&Object::parse(text.as_bytes()).unwrap(), &SCHEMA).unwrap();
        let live = with(&Spec::default(), r#"{"count":1,"autoscaler":{"enabled":false,"min":2,"max":2}}"#);
        assert_eq!(live, with(&live, r#"{"autoscaler":{"enabled":false,"min":1,"max":1}}"#));
        assert_ne!(live, with(&live, r#"{"autoscaler":{"enabled":true,"min":1,"max":1}}"#));
    }
}
