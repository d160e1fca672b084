//! The simulated API's cluster calls.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    CLUSTERS, Cluster, DigitalOcean, VERSIONS, pools,
    routes::{REGIONS, Rejection, TIMESTAMP, accepted_tags, invalid, parse, reject, within_scope},
    state::Clock,
};
use crate::sandbox::{Call, Reply};

const FIXED: [&str; 7] =
    ["region", "version", "vpc_uuid", "worker_subnet_uuid", "cluster_subnet", "service_subnet", "isolated_workers"];
const FLAGS: [&str; 2] = ["auto_upgrade", "surge_upgrade"];

#[derive(Deserialize)]
struct Request {
    name: String,
    tags: Option<Vec<String>>,
    node_pools: Option<Vec<Value>>,
    #[serde(flatten)]
    settings: Map<String, Value>,
}

/// The settings that a client may give, now.
fn writable(settings: Map<String, Value>, at_creation: bool) -> impl Iterator<Item = (String, Value)> {
    let is_read_only = |key: &str| matches!(key, "id" | "status" | "endpoint" | "ipv4" | "created_at" | "updated_at");
    settings.into_iter().filter(move |(key, value)| {
        !value.is_null() && !is_read_only(key) && (at_creation || !FIXED.contains(&key.as_str()))
    })
}

pub fn create(cloud: &mut DigitalOcean, body: &Value) -> Result<Reply, Rejection> {
    let request: Request = parse(body)?;
    let requested_pools = request.node_pools.unwrap_or_default();
    if !REGIONS.iter().any(|region| body["region"] == *region) {
        return invalid("invalid region");
    }
    if !VERSIONS.iter().any(|version| body["version"] == *version) {
        return invalid("invalid version slug");
    }
    if requested_pools.is_empty() {
        return invalid("at least one worker node pool is required");
    }
    if cloud.clusters.iter().any(|cluster| cluster.name == request.name && cluster.state != "deleting") {
        return reject(422, "a cluster with this name already exists");
    }

    let id = uuid::Uuid::new_v4().to_string();
    let mut settings: Map<String, Value> = parse(&json!({
        "cluster_subnet": "10.244.0.0/16", "service_subnet": "10.245.0.0/16",
        "vpc_uuid": "c33931f2-a26a-4e61-b85c-4e95a2ec431b",
        "ipv4": "127.0.0.1", "endpoint": "https://127.0.0.1:1",
        "maintenance_policy": {"start_time": "00:00", "duration": "4h0m0s", "day": "any"},
        "auto_upgrade": false, "surge_upgrade": false, "ha": false, "registry_enabled": false,
        "created_at": TIMESTAMP, "updated_at": TIMESTAMP,
    }))?;
    settings.extend(writable(request.settings, true));
    let tags = accepted_tags(request.tags.unwrap_or_default(), true)?;
    cloud.clusters.push(Cluster {
        id,
        name: request.name,
        state: "provisioning",
        tags,
        pools: Vec::new(),
        settings,
        upgrade: None,
    });

    let index = cloud.clusters.len() - 1;
    if let Err(rejection) = requested_pools.iter().try_for_each(|pool| pools::create(cloud, index, pool).map(drop)) {
        cloud.clusters.pop();
        return Err(rejection);
    }
    cloud.clusters[index].pools.iter_mut().for_each(|pool| pool.idle = false);
    Ok(Reply::json(201, document(cloud, index)))
}

pub fn update(cloud: &mut DigitalOcean, index: usize, body: &Value) -> Result<Reply, Rejection> {
    let request: Request = parse(body)?;
    let tags = request.tags.filter(|tags| !tags.is_empty() || cloud.switches.empty_tags_clear);
    let cluster = &mut cloud.clusters[index];
    if let Some(tags) = tags {
        cluster.tags = accepted_tags(tags, false)?;
    }
    cluster.name = request.name;
    if cloud.switches.cluster_put_resets_flags {
        cluster.settings.extend(FLAGS.map(|flag| (flag.to_owned(), false.into())));
    }
    cluster.settings.extend(writable(request.settings, false).filter(|(key, value)| key != "ha" || *value == true));
    Ok(Reply::json(202, document(cloud, index)))
}

pub fn delete(cloud: &mut DigitalOcean, index: usize, call: &Call) -> Reply {
    let (cluster, clock) = (&mut cloud.clusters[index], Clock { now: cloud.now, switches: &cloud.switches });
    (cluster.state, cluster.upgrade) = ("deleting", None);
    for pool in &mut cluster.pools {
        pool.deleted = true;
        pool.nodes.iter_mut().for_each(|node| node.drain(clock));
    }
    if !cloud.switches.deleted_clusters_stay_readable {
        cloud.clusters.remove(index);
    }
    cloud.deleted_clusters.push((call.path.clone(), call.body.clone()));
    Reply::empty(204)
}

pub fn version(slug: &str) -> Value {
    json!({"slug": slug, "kubernetes_version": slug.split('-').next(), "supported_features": []})
}

fn next_version(cluster: &Cluster) -> Option<&'static str> {
    VERSIONS.into_iter().skip_while(|version| cluster.settings["version"] != *version).nth(1)
}

pub fn upgrades(cloud: &DigitalOcean, index: usize) -> Value {
    json!({"available_upgrade_versions": next_version(&cloud.clusters[index]).map(|slug| [version(slug)])})
}

pub fn upgrade(cloud: &mut DigitalOcean, index: usize, body: &Value) -> Result<Reply, Rejection> {
    let cluster = &mut cloud.clusters[index];
    let Some(version) =
        next_version(cluster).filter(|version| body["version"] == *version && cluster.state == "running")
    else {
        return invalid("invalid upgrade path");
    };
    cluster.state = "upgrading";
    cluster.upgrade = Some((cloud.now.saturating_add(cloud.switches.boot_time), version.to_owned()));
    Ok(Reply::empty(202))
}

pub fn credentials(cloud: &DigitalOcean, index: usize) -> Value {
    let expiry = jiff::Timestamp::now() + Duration::from_hours(7 * 24);
    json!({
        "server": cloud.clusters[index].settings["endpoint"],
        "certificate_authority_data": "c2FuZGJveA==",
        "client_certificate_data": null, "client_key_data": null,
        "token": "sandbox-kubernetes-token",
        "expires_at": format!("{expiry:.0}"),
    })
}

pub fn list(cloud: &DigitalOcean, call: &Call) -> Value {
    let listed: Vec<_> = (0..cloud.clusters.len()).collect();
    let per_page = call.parameter("per_page").unwrap_or(20_usize).clamp(1, 200);
    let (page, last) = (call.parameter("page").unwrap_or(1_usize).max(1), listed.len().div_ceil(per_page));
    let link = |page: usize| json!(format!("http://{}{CLUSTERS}?page={page}&per_page={per_page}", call.header("host")));
    let mut pages = Map::new();
    if page > 1 {
        pages.extend([("first".to_owned(), link(1)), ("prev".to_owned(), link(page - 1))]);
    }
    if page < last {
        pages.extend([("next".to_owned(), link(page + 1)), ("last".to_owned(), link(last))]);
    }
    let shown = listed.chunks(per_page).nth(page - 1).unwrap_or_default().iter().map(|index| render(cloud, *index));
    let links = if pages.is_empty() { json!({}) } else { json!({"pages": pages}) };
    json!({"kubernetes_clusters": shown.collect::<Vec<_>>(), "links": links, "meta": {"total": listed.len()}})
}

pub fn document(cloud: &DigitalOcean, index: usize) -> Value {
    json!({"kubernetes_cluster": render(cloud, index)})
}

fn render(cloud: &DigitalOcean, index: usize) -> Value {
    let cluster = &cloud.clusters[index];
    let tags = [&cluster.tags[..], &["k8s".to_owned(), format!("k8s:{}", cluster.id)]].concat();
    let mut rendered = json!({
        "id": cluster.id, "name": cluster.name, "tags": tags,
        "node_pools": pools::list(cloud, index), "status": {"state": cluster.state},
    });
    for (key, value) in &cluster.settings {
        rendered[key] = value.clone();
    }
    within_scope(rendered, &cloud.switches)
}
