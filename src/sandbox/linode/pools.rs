//! The simulated API's pool calls.

use serde_json::{Value, json};

use super::{CLUSTER, Linode, TYPES, error};
use crate::sandbox::{Machine, Reply, count};

const MUTABLE: [&str; 9] =
    ["count", "autoscaler", "tags", "labels", "taints", "label", "firewall_id", "k8s_version", "update_strategy"];
const BETA_ONLY: [&str; 4] = ["locks", "firewall_id", "k8s_version", "update_strategy"];

fn given(body: &Value) -> impl Iterator<Item = (&String, &Value)> {
    body.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
}

/// Returns the new pool's index.
pub fn create(cloud: &mut Linode, body: &Value) -> Result<usize, Reply> {
    if !TYPES.iter().any(|id| body["type"] == *id) {
        return Err(error(400, Some("type"), "A valid plan type by that ID was not found"));
    }
    if let Some(field) = ["id", "nodes", "locks"].into_iter().find(|field| !body[field].is_null()) {
        return Err(error(400, Some(field), "This field is read-only"));
    }
    if !body["disk_encryption"].is_null()
        && body["disk_encryption"] != "enabled"
        && body["disk_encryption"] != "disabled"
    {
        return Err(error(400, Some("disk_encryption"), "Must be enabled or disabled"));
    }
    let mut pool = json!({
        "id": cloud.next_id, "type": null, "label": "", "count": null, "disks": [],
        "autoscaler": {"enabled": false, "min": body["count"], "max": body["count"]},
        "labels": {}, "taints": [], "tags": [], "disk_encryption": "disabled", "locks": [],
    });
    for (key, value) in given(body) {
        pool[key] = value.clone();
    }
    if cloud.switches.always_encrypts {
        pool["disk_encryption"] = "enabled".into();
    }
    admit(cloud, &pool)?;
    cloud.next_id += 1;
    cloud.pools.push(pool);
    Ok(cloud.pools.len() - 1)
}

pub fn update(cloud: &mut Linode, index: usize, body: &Value) -> Result<(), Reply> {
    if cloud.switches.rejects_type_in_put && !body["type"].is_null() {
        return Err(error(400, Some("type"), "type is not a valid field"));
    }
    let mut pool = cloud.pools[index].clone();
    for (key, value) in given(body).filter(|(key, _)| MUTABLE.contains(&key.as_str())) {
        pool[key] = value.clone();
    }
    admit(cloud, &pool)?;
    cloud.pools[index] = pool;
    Ok(())
}

/// Validates a pool, and gives it its machines.
fn admit(cloud: &mut Linode, pool: &Value) -> Result<(), Reply> {
    let invalid = |field, reason: &str| Err(error(400, Some(field), reason));
    let (id, nodes) = (pool["id"].to_string(), count(&pool["count"]));
    if !(1..=100).contains(&nodes) {
        return invalid("count", "Must be 1-100");
    }
    let (min, max) = (count(&pool["autoscaler"]["min"]), count(&pool["autoscaler"]["max"]));
    if !(1..=max).contains(&min) || max > 500 {
        return invalid("autoscaler.min", "Must be 1-500");
    }
    for (position, tag) in pool["tags"].as_array().into_iter().flatten().enumerate() {
        let tag = tag.as_str().unwrap_or_default();
        if !(3..=50).contains(&tag.chars().count()) {
            return invalid("tags", &format!("Tag {position} ({tag}) length must be 3-50 characters"));
        }
    }
    let label = pool["label"].as_str().unwrap_or_default();
    if label.len() > 32 || !label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
        return invalid("label", "Must be at most 32 lower-case letters, digits or dashes");
    }
    let mut others = cloud.pools.iter().chain(cloud.lingering.iter().map(|(_, pool)| pool));
    if cloud.switches.labels_are_unique
        && !label.is_empty()
        && others.any(|other| other["label"] == label && other["id"] != pool["id"])
    {
        return invalid("label", "Label must be unique");
    }

    let (has, all) = (cloud.fleet.of(CLUSTER, &id).count(), cloud.fleet.machines.len() + cloud.lingering_nodes.len());
    let is_over_quota = nodes > has && all - has + nodes > cloud.switches.most_linodes;
    if is_over_quota && cloud.switches.refuses_over_quota {
        return Err(error(400, None, "Account Limit reached. Please open a support ticket."));
    }
    let is_stuck = is_over_quota || cloud.switches.stuck_type.as_deref() == pool["type"].as_str();
    cloud.fleet.scale(CLUSTER, &id, nodes, &pool["type"], (!is_stuck).then_some(cloud.switches.boot_time));
    Ok(())
}

pub fn delete(cloud: &mut Linode, index: usize) -> Result<(), Reply> {
    if cloud.pools[index]["locks"] != json!([]) {
        return Err(error(400, None, "This resource is locked"));
    }
    if cloud.pools.len() == 1 && !cloud.switches.last_pool_can_be_deleted {
        return Err(error(400, None, "Clusters must contain at least one node pool."));
    }
    let pool = cloud.pools.remove(index);
    let id = pool["id"].to_string();
    cloud.fleet.remove(|machine| machine.pool == id);
    cloud.lingering.push((cloud.fleet.after(cloud.switches.linger_time), pool));
    Ok(())
}

fn node_id(machine: &Machine) -> String {
    format!("{}-{:012x}", machine.pool, machine.id)
}

pub fn delete_node(cloud: &mut Linode, id: &str) -> Result<(), Reply> {
    let machine = cloud.fleet.machines.iter().find(|machine| node_id(machine) == id).cloned();
    let pool = cloud.pools.iter_mut().find(|pool| {
        machine.as_ref().is_some_and(|machine| machine.pool.parse::<u64>().is_ok_and(|id| pool["id"] == id))
    });
    let (Some(machine), Some(pool)) = (machine, pool) else { return Err(error(404, None, "Not found")) };
    if pool["count"] == 1 {
        return Err(error(400, None, "A pool must have at least one node"));
    }
    pool["count"] = (count(&pool["count"]) - 1).into();
    cloud.fleet.remove(|other| other.id == machine.id);
    cloud.lingering_nodes.push((cloud.fleet.after(cloud.switches.linger_time), machine));
    Ok(())
}

/// Shrinks the newest pool while another autoscaled one still has the pods.
pub fn autoscale(cloud: &mut Linode) {
    let mut autoscaled: Vec<_> = cloud.pools.iter_mut().filter(|pool| pool["autoscaler"]["enabled"] == true).collect();
    if let ([_, .., idle], true) = (&mut autoscaled[..], cloud.switches.autoscaler_shrinks_idle_pools) {
        idle["count"] = count(&idle["count"]).min(count(&idle["autoscaler"]["min"])).into();
        cloud.fleet.scale(CLUSTER, &idle["id"].to_string(), count(&idle["count"]), &idle["type"], None);
    }
}

pub fn list(cloud: &Linode, is_beta: bool) -> Vec<Value> {
    let lingering = cloud.lingering.iter().map(|(_, pool)| pool).filter(|_| cloud.switches.deleted_pools_stay_readable);
    let mut pools: Vec<_> = cloud.pools.iter().chain(lingering).map(|pool| render(cloud, pool, is_beta)).collect();
    pools.sort_by_key(|pool| pool["id"].as_u64());
    pools
}

pub fn render(cloud: &Linode, pool: &Value, is_beta: bool) -> Value {
    let id = pool["id"].to_string();
    let listed = cloud.fleet.of(CLUSTER, &id).filter(|machine| machine.is_ready || !cloud.switches.is_enterprise);
    let lingering = cloud.lingering_nodes.iter().map(|(_, machine)| machine);
    let lingering = lingering.filter(|machine| machine.pool == id && cloud.switches.deleted_nodes_stay_listed);
    let nodes = listed.chain(lingering).map(|machine| {
        let status = if machine.is_ready { "ready" } else { "not_ready" };
        json!({"id": node_id(machine), "instance_id": machine.is_ready.then_some(machine.id), "status": status})
    });
    let mut shown = pool.as_object().cloned().unwrap_or_default();
    shown.retain(|key, _| is_beta || !BETA_ONLY.contains(&key.as_str()));
    shown.insert("nodes".to_owned(), nodes.collect());
    shown.into()
}
