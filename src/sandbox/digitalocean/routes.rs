//! The simulated API's routes and authentication.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{DigitalOcean, SingleSignOn, Switches, VERSIONS, clusters, pools};
use crate::sandbox::{Call, Reply, kubernetes};

pub const REGIONS: [&str; 4] = ["sgp1", "fra1", "nyc1", "ams3"];
pub const SIZES: [&str; 7] =
    ["s-1vcpu-2gb", "s-2vcpu-2gb", "s-2vcpu-4gb", "s-4vcpu-8gb", "s-8vcpu-16gb", "c-4", "gpu-mi300x1-192gb"];
/// The CPUs and MiB of each.
pub const CAPACITIES: [(usize, usize); 7] =
    [(1, 2048), (2, 2048), (2, 4096), (4, 8192), (8, 16384), (4, 8192), (20, 245_760)];
pub const TIMESTAMP: &str = "2026-01-01T00:00:00Z";

#[derive(Debug)]
pub struct Rejection {
    pub status: u16,
    pub message: String,
    pub allow: Option<&'static str>,
}

pub fn reject<T>(status: u16, message: impl Into<String>) -> Result<T, Rejection> {
    Err(Rejection { status, message: message.into(), allow: None })
}

pub fn invalid<T>(reason: &str) -> Result<T, Rejection> {
    reject(422, format!("validation error: {reason}"))
}

pub fn not_found<T>() -> Result<T, Rejection> {
    reject(404, "The resource you requested could not be found.")
}

pub fn parse<T: DeserializeOwned>(body: &Value) -> Result<T, Rejection> {
    T::deserialize(body).or_else(|error| reject(400, format!("invalid request body: {error}")))
}

/// Checks tags that a client sends. The reserved prefix is documented for creation only.
pub fn accepted_tags(tags: Vec<String>, at_creation: bool) -> Result<Vec<String>, Rejection> {
    let is_reserved = |tag: &str| tag == "k8s" || tag.starts_with("k8s:");
    for tag in &tags {
        let is_allowed = |character: char| character.is_ascii_alphanumeric() || "_-:".contains(character);
        if tag.is_empty() || tag.len() > 255 || !tag.chars().all(is_allowed) || (at_creation && is_reserved(tag)) {
            return invalid("invalid tag");
        }
    }
    Ok(tags.into_iter().filter(|tag| !is_reserved(tag)).collect())
}

/// A pool or a cluster, less what the token may not see.
pub fn within_scope(mut object: Value, switches: &Switches) -> Value {
    if let Some(fields) = object.as_object_mut().filter(|_| !switches.tags_are_readable) {
        fields.shift_remove("tags");
    }
    object
}

pub fn handle(cloud: &mut DigitalOcean, call: &Call) -> Result<Reply, Rejection> {
    authorize(cloud, call)?;
    let method = call.method.as_str().replace("HEAD", "GET");
    let ok = |body| Ok(Reply::json(200, body));
    match (method.as_str(), &call.segments()[..]) {
        (_, ["v2", "account" | "droplets" | "sizes"]) if !cloud.switches.account_is_readable => {
            reject(403, "You do not have access for the attempted action.")
        }
        ("GET", ["v2", "account"]) => {
            ok(json!({"account": {"droplet_limit": cloud.switches.droplet_limit, "status": "active"}}))
        }
        // Only the total is simulated.
        ("GET", ["v2", "droplets"]) => {
            let wants_gpus = call.parameter::<String>("type").is_some_and(|kind| kind == "gpus");
            let pools = cloud.clusters.iter().flat_map(|cluster| &cluster.pools);
            let listed = pools.filter(|pool| pool.size.starts_with("gpu-") == wants_gpus);
            let total: usize = listed.map(|pool| pool.nodes.len()).sum();
            ok(json!({"droplets": [], "links": {}, "meta": {"total": total}}))
        }
        ("GET", ["v2", "sizes"]) => {
            let size =
                |(slug, (vcpus, memory))| json!({"slug": slug, "vcpus": vcpus, "memory": memory, "available": true});
            let sizes: Vec<_> = SIZES.into_iter().zip(CAPACITIES).map(size).collect();
            ok(json!({"sizes": sizes, "links": {}, "meta": {"total": SIZES.len()}}))
        }
        ("GET", ["v2", "kubernetes", "options"]) => {
            let named = |slug: &str| json!({"name": slug, "slug": slug});
            ok(
                json!({"options": {"regions": REGIONS.map(named), "versions": VERSIONS.map(clusters::version), "sizes": SIZES.map(named)}}),
            )
        }
        ("GET", ["v2", "kubernetes", "clusters"]) => ok(clusters::list(cloud, call)),
        ("POST", ["v2", "kubernetes", "clusters"]) => clusters::create(cloud, body(call)?),
        (_, ["v2", "kubernetes", "clusters", id, rest @ ..]) => {
            match cloud.clusters.iter().position(|cluster| cluster.id == *id) {
                Some(cluster) => within_cluster(cloud, cluster, &method, rest, call),
                None => not_found(),
            }
        }
        _ => not_found(),
    }
}

fn within_cluster(
    cloud: &mut DigitalOcean,
    cluster: usize,
    method: &str,
    path: &[&str],
    call: &Call,
) -> Result<Reply, Rejection> {
    let ok = |body| Ok(Reply::json(200, body));
    match (method, path) {
        ("GET", []) => ok(clusters::document(cloud, cluster)),
        ("PUT", []) => clusters::update(cloud, cluster, body(call)?),
        ("DELETE", [] | ["destroy_with_associated_resources", "dangerous" | "selective"]) => {
            Ok(clusters::delete(cloud, cluster, call))
        }
        ("GET", ["destroy_with_associated_resources"]) => {
            ok(json!({"load_balancers": [], "volumes": [], "volume_snapshots": []}))
        }
        ("GET", ["credentials"]) => ok(clusters::credentials(cloud, cluster)),
        ("GET", ["kubeconfig"]) => {
            kubeconfig(cloud, &cloud.clusters[cluster].id, call).and_then(|text| ok(text.into()))
        }
        ("GET", ["upgrades"]) => ok(clusters::upgrades(cloud, cluster)),
        ("POST", ["upgrade"]) => clusters::upgrade(cloud, cluster, body(call)?),
        ("GET", ["node_pools"]) => ok(json!({"node_pools": pools::list(cloud, cluster)})),
        ("POST", ["node_pools"]) => pools::create(cloud, cluster, body(call)?),
        (_, ["node_pools", id, rest @ ..]) => {
            let is_readable = |deleted: bool| !deleted || cloud.switches.deleted_pools_stay_readable;
            let Some(pool) =
                cloud.clusters[cluster].pools.iter().position(|pool| pool.id == *id && is_readable(pool.deleted))
            else {
                return not_found();
            };
            match (method, rest) {
                ("GET", []) => ok(pools::document(cloud, cluster, pool)),
                ("PUT", []) => pools::update(cloud, cluster, pool, body(call)?),
                ("DELETE", []) => pools::delete(cloud, cluster, pool),
                ("DELETE", ["nodes", node]) => {
                    pools::delete_node(cloud, cluster, pool, node, call.parameter("replace") == Some(1))
                }
                (_, []) => {
                    let message = "method not allowed".to_owned();
                    Err(Rejection { status: cloud.switches.patch_status, message, allow: Some("GET, PUT, DELETE") })
                }
                _ => not_found(),
            }
        }
        (_, [] | ["node_pools"]) => reject(405, "method not allowed"),
        _ => not_found(),
    }
}

fn kubeconfig(cloud: &DigitalOcean, cluster: &str, call: &Call) -> Result<String, Rejection> {
    let with_user = |field: &str, value: Value| {
        Ok(kubernetes::kubeconfig_for(call.header("host"), cluster, &json!({field: value})))
    };
    let wants_token = call.parameter::<String>("type").is_some_and(|kind| kind == "token");
    match (cloud.switches.single_sign_on, wants_token) {
        (SingleSignOn::Off, _) | (SingleSignOn::Enabled, true) => Ok(call.kubeconfig(cluster)),
        (_, false) => {
            with_user("exec", json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "doctl"}))
        }
        (SingleSignOn::RequiredByCloud, true) => reject(403, "this cluster requires single sign-on"),
        (SingleSignOn::RequiredByKubernetes, true) => with_user("token", "not-from-single-sign-on".into()),
    }
}

fn body(call: &Call) -> Result<&Value, Rejection> {
    call.body.as_ref().filter(|body| body.is_object()).map_or_else(|| reject(400, "invalid request body"), Ok)
}

fn authorize(cloud: &DigitalOcean, call: &Call) -> Result<(), Rejection> {
    let token = call.header("authorization").strip_prefix("Bearer ").unwrap_or_default().to_owned();
    if token.is_empty() || cloud.switches.revoked_tokens.contains(&token) {
        return reject(401, "Unable to authenticate you.");
    }
    if !call.method.is_safe() && cloud.switches.read_only_tokens.contains(&token) {
        return reject(403, "You do not have access for the attempted action.");
    }
    Ok(())
}
