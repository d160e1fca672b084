//! The simulated API's POST and PUT.

use serde_json::{Value, json};

use super::{Cluster, IMAGES, Kubernikus, Switches, error};
use crate::sandbox::{Reply, count, items, text};

const CLUSTER_NAME: &str = "^[a-z]([-a-z0-9]*[a-z0-9])?$";
const POOL_NAME: &str = r"^[a-z0-9]([-\.a-z0-9]*)?$";
const SINCE_2018: [&str; 9] = [
    "advertisePort",
    "backup",
    "dashboard",
    "dex",
    "audit",
    "availabilityZone",
    "customRootDiskSize",
    "labels",
    "taints",
];

fn is_set(value: &Value) -> bool {
    !value.is_null() && value != "" && value != 0
}

/// What the generated validation does, first problem only. Returns the spec.
pub fn validated(body: &Value, switches: &Switches) -> Result<Value, Reply> {
    let invalid = |code: u16, message: String| Err(Reply::json(422, json!({"code": code, "message": message})));
    let check_name = |name: &Value, pattern: &str, is_valid: bool| match text(name).len() {
        0 => invalid(602, "name in body is required".to_owned()),
        21.. => invalid(603, "name in body should be at most 20 chars long".to_owned()),
        _ if !is_valid => invalid(605, format!("name in body should match '{pattern}'")),
        _ => Ok(Value::Null),
    };
    let has_only = |name: &str, extra: &str| {
        name.chars().all(|letter| letter.is_ascii_lowercase() || letter.is_ascii_digit() || extra.contains(letter))
    };
    let pools = items(&body["spec"]["nodePools"]);
    let is_mistyped = |pool: &Value| !pool.is_object() || !(pool["size"].is_null() || pool["size"].is_i64());
    if pools.iter().any(is_mistyped) || !(body["spec"].is_object() || body["spec"].is_null()) {
        let cause = "json: cannot unmarshal string into Go struct field NodePool.spec.nodePools.size of type int64";
        return Err(error(400, &format!("parsing body body from \"\" failed, because {cause}")));
    }
    let name = text(&body["name"]);
    check_name(
        &body["name"],
        CLUSTER_NAME,
        has_only(name, "-") && name.starts_with(char::is_alphabetic) && !name.ends_with('-'),
    )?;

    for pool in pools.iter().filter(|_| !switches.is_from_2018) {
        if let Some(field) = ["availabilityZone", "flavor"].into_iter().find(|field| !is_set(&pool[field])) {
            return invalid(602, format!("{field} in body is required"));
        }
        let name = text(&pool["name"]);
        check_name(&pool["name"], POOL_NAME, has_only(name, "-.") && name.starts_with(char::is_alphanumeric))?;
        for (field, least, most) in [("size", 0, 127), ("customRootDiskSize", 64, 1024)] {
            match pool[field].as_i64().filter(|value| *value != 0) {
                Some(value) if value > most => {
                    return invalid(608, format!("{field} in body should be less than or equal to {most}"));
                }
                Some(value) if value < least => {
                    return invalid(609, format!("{field} in body should be greater than or equal to {least}"));
                }
                _ => {}
            }
        }
        if let Some(position) = items(&pool["labels"]).iter().position(|label| !text(label).contains('=')) {
            return invalid(605, format!("labels.{position} in body should match 'KEY=VALUE'"));
        }
    }
    Ok(body["spec"].clone())
}

/// Drops what the server's revision does not know, and what it leaves out when unset.
fn stored(mut object: Value, switches: &Switches) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, value| {
            let is_known = !(switches.is_from_2018 && SINCE_2018.contains(&key.as_str()));
            is_known && (matches!(key.as_str(), "labels" | "taints") || !(value.is_null() || value == ""))
        });
    }
    object
}

fn stored_pool(sent: &Value, before: Option<&Value>, switches: &Switches) -> Value {
    let flag = |name| {
        sent["config"][name].as_bool().or(before.and_then(|before| before["config"][name].as_bool())).unwrap_or(true)
    };
    let pool = json!({
        "availabilityZone": before.unwrap_or(sent)["availabilityZone"],
        "config": if switches.is_from_2018 { json!({}) } else { json!({"allowReboot": flag("allowReboot"), "allowReplace": flag("allowReplace")}) },
        "customRootDiskSize": count(&sent["customRootDiskSize"]), "flavor": sent["flavor"],
        "image": if is_set(&sent["image"]) { text(&sent["image"]) } else { IMAGES[0] },
        "labels": sent["labels"], "name": sent["name"], "size": sent["size"].as_i64().unwrap_or_default(), "taints": sent["taints"],
    });
    stored(pool, switches)
}

pub fn create(cloud: &mut Kubernikus, project: &str, body: &Value) -> Result<Reply, Reply> {
    let (sent, name) = (validated(body, &cloud.switches)?, text(&body["name"]));
    if cloud.clusters.iter().any(|cluster| cluster.project == project && cluster.name == name) {
        return Err(error(409, &format!("Cluster with name {name} already exists")));
    }
    let mut spec = json!({
        "advertiseAddress": "1.1.1.1", "advertisePort": 6443, "backup": "on", "clusterCIDR": "100.100.0.0/16", "dashboard": true, "dex": true,
        "dnsAddress": "198.18.128.2", "dnsDomain": "cluster.local", "name": name, "openstack": {}, "serviceCIDR": "198.18.128.0/17",
    });
    for (key, value) in sent.as_object().into_iter().flatten().filter(|(_, value)| is_set(value)) {
        spec[key] = value.clone();
    }
    spec["nodePools"] = items(&sent["nodePools"]).iter().map(|pool| stored_pool(pool, None, &cloud.switches)).collect();
    let cluster = Cluster {
        project: project.to_owned(),
        name: name.to_owned(),
        seen: items(&spec["nodePools"])
            .iter()
            .map(|pool| (text(&pool["name"]).to_owned(), count(&pool["size"])))
            .collect(),
        spec: stored(spec, &cloud.switches),
        phase: "Pending",
        events: Vec::new(),
        reconcile_at: Some(cloud.fleet.after(cloud.switches.controller_delay)),
        stale: None,
    };
    let reply = Reply::json(201, cluster.render(&cloud.fleet));
    cloud.clusters.push(cluster);
    Ok(reply)
}

pub fn update(cloud: &mut Kubernikus, index: usize, sent: &Value) -> Result<Reply, Reply> {
    let (cluster, switches) = (&mut cloud.clusters[index], &cloud.switches);
    if is_set(&sent["name"]) && sent["name"] != cluster.name {
        return Err(error(500, "spec.name needs to be removed, an empty string or the clusters name"));
    }
    let (before, pools) = (items(&cluster.spec["nodePools"]), items(&sent["nodePools"]));
    for old in before.iter().filter(|_| !switches.is_from_2018) {
        let name = text(&old["name"]);
        match pools.iter().find(|pool| pool["name"] == name) {
            Some(new) if new["flavor"] != old["flavor"] || new["image"] != old["image"] => {
                return Err(error(500, &format!("nodepool data cannot be changed except size: {name}")));
            }
            None if old["size"] != 0 => {
                return Err(error(500, &format!("nodepool with size larger than 0 cannot be deleted: {name}")));
            }
            _ => {}
        }
    }

    let mut spec = cluster.spec.clone();
    spec["nodePools"] = pools
        .iter()
        .map(|pool| stored_pool(pool, before.iter().find(|old| old["name"] == pool["name"]), switches))
        .collect();
    for cleared_if_absent in ["sshPublicKey", "audit", "oidc", "authenticationConfiguration"] {
        spec[cleared_if_absent] = sent[cleared_if_absent].clone();
    }
    for kept_if_absent in ["dex", "dashboard", "version"].into_iter().filter(|field| is_set(&sent[field])) {
        spec[kept_if_absent] = sent[kept_if_absent].clone();
    }
    if is_set(&sent["openstack"]["securityGroupName"]) {
        spec["openstack"]["securityGroupName"] = sent["openstack"]["securityGroupName"].clone();
    }
    if spec["dex"] == false && spec["dashboard"] == true {
        return Err(error(400, "Dashboard cannot be enabled while Dex is disabled"));
    }

    cluster.seen.retain(|name, _| pools.iter().any(|pool| pool["name"] == *name));
    let shown = cluster.cached(&cloud.fleet)["spec"].take();
    cluster.stale = Some((cloud.fleet.after(switches.cache_lag), shown));
    cluster.spec = stored(spec, switches);
    cluster.reconcile_at = cluster.reconcile_at.or(Some(cloud.fleet.after(switches.controller_delay)));
    Ok(Reply::json(200, cluster.render(&cloud.fleet)))
}
