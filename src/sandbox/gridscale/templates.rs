//! The simulated service templates. The numeric bounds are invented.

use serde_json::{Map, Value, json};

/// Early 2021: one pool, whose size is immutable.
pub const FLAT_FIXED: &str = "22e93afb-6b9d-4524-98a4-6580169f76b1";
/// Its patch update, where the size can change.
pub const FLAT_MUTABLE: &str = "00000000-0000-4000-8000-000000000119";
/// Release 1.30: a list of pools.
pub const POOLS_MUTABLE: &str = "00000000-0000-4000-8000-000000000130";
/// A list of pools whose storage is immutable. No real template like it is known.
pub const POOLS_FIXED: &str = "00000000-0000-4000-8000-000000000131";
pub const DATABASE: &str = "00000000-0000-4000-8000-000000000015";

fn pool_rules(prefix: &str, immutable: &[&str]) -> Map<String, Value> {
    let number = |min, max| json!({"type": "integer", "min": min, "max": max});
    let rules = [
        ("count", number(1, 100)),
        ("cores", number(1, 64)),
        ("ram", number(2, 256)),
        ("storage", number(30, 1024)),
        ("rocket_storage", number(0, 4096)),
        (
            "storage_type",
            json!({"type": "string", "allowed": ["storage", "storage_high", "storage_insane"], "default": "storage_insane"}),
        ),
    ];
    let flagged = rules.map(|(field, mut rule)| {
        rule["immutable"] = immutable.contains(&field).into();
        (format!("{prefix}{field}"), rule)
    });
    flagged.into_iter().collect()
}

pub fn all() -> Value {
    let flat = |immutable| Value::from(pool_rules("k8s_worker_node_", immutable));
    let listed = |immutable| {
        let mut rules = pool_rules("", immutable);
        rules.insert("name".to_owned(), json!({"type": "string"}));
        json!({
            "pools": {"type": "list", "required": true, "schema": {"type": "dict", "schema": rules}},
            "k8s_surge_node_count": {"type": "integer", "min": 0, "max": 1},
            "k8s_cluster_cidr": {"type": "string", "immutable": true},
        })
    };
    let templates = [
        (
            FLAT_FIXED,
            "kubernetes",
            "1.19.4-gs1",
            flat(&["cores", "ram", "storage", "storage_type"]),
            vec![FLAT_MUTABLE],
        ),
        (FLAT_MUTABLE, "kubernetes", "1.19.10-gs0", flat(&[]), vec![]),
        (POOLS_MUTABLE, "kubernetes", "1.30.6-gs0", listed(&[]), vec![]),
        (POOLS_FIXED, "kubernetes", "1.31.2-gs0", listed(&["storage", "storage_type"]), vec![]),
        (DATABASE, "postgres", "15.4.0", json!({"pgaudit_log_bucket": {"type": "string", "immutable": true}}), vec![]),
    ];
    let render = |(id, flavour, version, schema, updates): (&str, &str, &str, Value, Vec<&str>)| {
        let template = json!({
            "object_uuid": id, "name": format!("{flavour} {version}"), "category": flavour, "flavour": flavour, "version": version,
            "release": version.rsplit_once('.').map(|(release, _)| release), "active": true, "status": "active", "labels": [],
            "parameters_schema": schema, "patch_updates": updates, "version_upgrades": [],
        });
        (id.to_owned(), template)
    };
    templates.map(render).into_iter().collect::<Map<_, _>>().into()
}
