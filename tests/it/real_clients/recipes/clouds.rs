//! As much of each cloud's API as its provider calls for a node pool.
//!
//! The routes and fields are those of each vendor's Go SDK. Scaleway's answers follow its provider's recorded traffic.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use poolshim::sandbox::{Call, Reply, count, text};
use serde_json::{Value, json};

use crate::pools::{Api, CLUSTER, Pool, Pools};

pub const SCALEWAY_CLUSTER: &str = "5e1f0c1a-0000-4000-8000-000000000000";
/// How each of the tokens starts that the AWS provider makes.
pub const EKS_TOKEN: &str = "k8s-aws-v1.";
/// No cloud has a size with this in it.
pub const MISSPELT: &str = "misspelt";

pub trait Vendor: Api {
    /// Its provider's address and release.
    const PROVIDER: (&str, &str);
    /// The values of the variable `size`.
    const SIZES: [&str; 2];
    const CONFIGURATION: &str;

    /// Those that lead the provider to the sandbox at this URL.
    fn variables(url: &str) -> Vec<(&'static str, String)>;
}

fn ok(body: Value) -> Reply {
    Reply::json(200, body)
}

fn merged(mut base: Value, more: &Value) -> Value {
    json_patch::merge(&mut base, more);
    base
}

fn labels(own: &Value, more: &[(&str, &str)]) -> BTreeMap<String, String> {
    let own = own.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), text(value)));
    own.chain(more.iter().copied()).map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn kubeconfig(call: &Call) -> Value {
    serde_saphyr::from_str(&call.kubeconfig(CLUSTER)).unwrap()
}

#[derive(Clone, PartialEq)]
pub struct Eks;

impl Vendor for Eks {
    const PROVIDER: (&str, &str) = ("hashicorp/aws", "6.46.0");
    const SIZES: [&str; 2] = ["m5.large", "m6i.xlarge"];
    const CONFIGURATION: &str = include_str!("../../../clients/terraform/recipes/eks.tf");

    fn variables(url: &str) -> Vec<(&'static str, String)> {
        let keys = [("AWS_ACCESS_KEY_ID", "sandbox"), ("AWS_SECRET_ACCESS_KEY", crate::support::TOKEN)];
        let rest = [("AWS_ENDPOINT_URL", url), ("AWS_EC2_METADATA_DISABLED", "true")];
        keys.into_iter().chain(rest).map(|(name, value)| (name, value.to_owned())).collect()
    }
}

impl Api for Eks {
    fn handle(cloud: &mut Pools, call: &Call) -> Reply {
        let error = |status, kind, message| {
            Reply::json(status, json!({"message": message})).with_header("x-amzn-errortype", kind)
        };
        let show = |cloud: &Pools, pool: &Pool| {
            let status = match (pool.gone_at, cloud.is_ready(pool)) {
                (Some(_), _) => "DELETING",
                (None, true) => "ACTIVE",
                (None, false) => "CREATING",
            };
            let defaults = json!({
                "amiType": "AL2023_x86_64_STANDARD", "capacityType": "ON_DEMAND", "diskSize": 20, "version": "1.34",
                "releaseVersion": "1.34.0-20260101", "updateConfig": {"maxUnavailable": 1},
            });
            let arn = format!("arn:aws:eks:eu-west-1:123456789012:nodegroup/{CLUSTER}/{}/{}", pool.name, pool.number);
            let live = json!({"clusterName": CLUSTER, "nodegroupArn": arn, "status": status, "scalingConfig": {"desiredSize": pool.count}});
            ok(json!({"nodegroup": merged(merged(defaults, &pool.settings), &live)}))
        };
        let (body, update) =
            (call.body.clone().unwrap_or_default(), json!({"update": {"id": "1", "status": "Successful"}}));
        match (call.method.as_str(), &call.segments()[..]) {
            // As EKS does, it tells the API server whom a token stands for.
            ("POST", ["authenticate"]) => {
                let is_known = text(&body["spec"]["token"]).starts_with(EKS_TOKEN);
                ok(merged(
                    body,
                    &json!({"status": {"authenticated": is_known, "user": {"username": "aws", "groups": ["system:masters"]}}}),
                ))
            }
            ("GET", ["clusters", CLUSTER]) => {
                let access = &kubeconfig(call)["clusters"][0]["cluster"];
                let authority = json!({"data": access["certificate-authority-data"]});
                let cluster = json!({"name": CLUSTER, "status": "ACTIVE", "endpoint": access["server"], "certificateAuthority": authority});
                ok(json!({"cluster": merged(cluster, &json!({"createdAt": 1_767_225_600, "resourcesVpcConfig": {}}))}))
            }
            ("GET", ["clusters", CLUSTER, "updates", _]) => ok(update),
            ("POST", ["clusters", CLUSTER, "node-groups"]) => {
                let (size, nodes) = (text(&body["instanceTypes"][0]), count(&body["scalingConfig"]["desiredSize"]));
                if size.contains(MISSPELT) {
                    return error(400, "InvalidParameterException", "The requested instance type is not supported");
                }
                let created = cloud.create(text(&body["nodegroupName"]), size, nodes, &body);
                created.map_or_else(
                    || error(409, "ResourceInUseException", "NodeGroup already exists"),
                    |pool| show(cloud, &pool),
                )
            }
            (method, ["clusters", CLUSTER, "node-groups", name, rest @ ..]) => {
                match (method, cloud.named(name).cloned(), rest) {
                    (_, None, _) => error(404, "ResourceNotFoundException", "No node group found"),
                    ("POST", Some(pool), ["update-config"]) => {
                        cloud.scale(name, body["scalingConfig"].get("desiredSize").map_or(pool.count, count));
                        let changes = json!({"labels": body["labels"]["addOrUpdateLabels"].as_object().cloned().unwrap_or_default()});
                        cloud
                            .all
                            .iter_mut()
                            .filter(|own| own.name == *name)
                            .for_each(|own| json_patch::merge(&mut own.settings, &changes));
                        ok(update)
                    }
                    (_, Some(pool), _) => {
                        if method == "DELETE" {
                            cloud.delete(name);
                        }
                        show(cloud, &pool)
                    }
                }
            }
            _ => error(404, "UnknownOperationException", "The sandbox has no such route"),
        }
    }

    fn labels(pool: &Pool) -> BTreeMap<String, String> {
        labels(&pool.settings["labels"], &[("eks.amazonaws.com/nodegroup", &pool.name)])
    }
}

#[derive(Clone, PartialEq)]
pub struct Scaleway;

impl Scaleway {
    fn id(pool: &Pool) -> String {
        format!("{:08x}-0000-4000-8000-000000000000", pool.number)
    }
}

impl Vendor for Scaleway {
    const PROVIDER: (&str, &str) = ("scaleway/scaleway", "2.81.0");
    const SIZES: [&str; 2] = ["pro2_xxs", "pro2_s"];
    const CONFIGURATION: &str = include_str!("../../../clients/terraform/recipes/scaleway.tf");

    fn variables(url: &str) -> Vec<(&'static str, String)> {
        let secret = "11111111-1111-4111-8111-111111111111";
        let all = [("SCW_API_URL", url), ("SCW_ACCESS_KEY", "SCWXXXXXXXXXXXXXXXXX"), ("SCW_SECRET_KEY", secret)];
        all.map(|(name, value)| (name, value.to_owned())).into()
    }
}

impl Api for Scaleway {
    fn handle(cloud: &mut Pools, call: &Call) -> Reply {
        const TIME: &str = "2026-01-01T00:00:00Z";
        let missing =
            |kind| Reply::json(404, json!({"message": "resource is not found", "resource": kind, "type": "not_found"}));
        let refusal =
            |status, message| Reply::json(status, json!({"message": message, "type": "invalid_request_error"}));
        let show = |cloud: &Pools, pool: &Pool| {
            let status = match (pool.gone_at, cloud.is_ready(pool)) {
                (Some(_), _) => "deleting",
                (None, true) => "ready",
                (None, false) => "scaling",
            };
            let live = json!({
                "id": Self::id(pool), "region": "fr-par", "cluster_id": SCALEWAY_CLUSTER, "status": status, "size": pool.count,
                "created_at": TIME, "updated_at": TIME, "version": "1.35.0", "root_volume_type": "sbs_5k",
                "root_volume_size": 20_000_000_000_u64, "upgrade_policy": {"max_unavailable": 1, "max_surge": 0},
            });
            merged(pool.settings.clone(), &live)
        };
        let (body, segments) = (call.body.clone().unwrap_or_default(), call.segments());
        let route = match &segments[..] {
            ["k8s", "v1", "regions", "fr-par", route @ ..] => route,
            ["ipam", ..] => return ok(json!({"total_count": 0, "ips": []})),
            ["instance", .., "servers"] => return ok(json!({"servers": {}})),
            _ => return missing("route"),
        };
        match (call.method.as_str(), route) {
            ("GET", ["clusters", SCALEWAY_CLUSTER]) => ok(json!({
                "id": SCALEWAY_CLUSTER, "region": "fr-par", "name": CLUSTER, "type": "kapsule", "status": "ready",
                "version": "1.35.0", "project_id": SCALEWAY_CLUSTER, "created_at": TIME, "updated_at": TIME,
                "autoscaler_config": {}, "open_id_connect_config": {}, "auto_upgrade": {"maintenance_window": {}},
                "pod_cidr": "100.64.0.0/15", "service_cidr": "10.32.0.0/20", "service_dns_ip": "10.32.0.10",
            })),
            ("GET", ["clusters", SCALEWAY_CLUSTER, "kubeconfig"]) => {
                let content = BASE64_STANDARD.encode(call.kubeconfig(CLUSTER));
                ok(json!({"name": "kubeconfig", "content_type": "application/octet-stream", "content": content}))
            }
            ("GET", ["clusters", SCALEWAY_CLUSTER, "nodes"]) => ok(json!({"total_count": 0, "nodes": []})),
            ("GET", ["clusters", SCALEWAY_CLUSTER, "pools"]) => {
                let part = call.parameter::<String>("name").unwrap_or_default();
                let pools: Vec<_> =
                    cloud.all.iter().filter(|pool| pool.name.contains(&part)).map(|pool| show(cloud, pool)).collect();
                ok(json!({"total_count": pools.len(), "pools": pools}))
            }
            ("POST", ["clusters", SCALEWAY_CLUSTER, "pools"]) => match text(&body["node_type"]) {
                size if size.contains(MISSPELT) => refusal(400, "node type is not supported"),
                size => {
                    let created = cloud.create(text(&body["name"]), size, count(&body["size"]), &body);
                    created.map_or_else(|| refusal(409, "a pool of this name exists"), |pool| ok(show(cloud, &pool)))
                }
            },
            (method, ["pools", id]) => {
                let Some(pool) = cloud.all.iter().find(|pool| Self::id(pool) == *id).cloned() else {
                    return missing("pool");
                };
                match method {
                    "DELETE" => cloud.delete(&pool.name),
                    "PATCH" => cloud.scale(&pool.name, body.get("size").map_or(pool.count, count)),
                    _ => {}
                }
                ok(show(cloud, &pool))
            }
            _ => missing("route"),
        }
    }

    fn labels(pool: &Pool) -> BTreeMap<String, String> {
        labels(
            &pool.settings["labels"],
            &[("k8s.scaleway.com/pool", &Self::id(pool)), ("k8s.scaleway.com/pool-name", &pool.name)],
        )
    }
}

#[derive(Clone, PartialEq)]
pub struct Gke;

impl Vendor for Gke {
    const PROVIDER: (&str, &str) = ("hashicorp/google", "7.33.0");
    /// Its machine type changes in place, so the pool's service account stands for its size.
    const SIZES: [&str; 2] = ["nodes", "least-privilege"];
    const CONFIGURATION: &str = include_str!("../../../clients/terraform/recipes/gke.tf");

    fn variables(url: &str) -> Vec<(&'static str, String)> {
        let endpoints = ["GOOGLE_CONTAINER_CUSTOM_ENDPOINT", "GOOGLE_COMPUTE_CUSTOM_ENDPOINT"]
            .map(|name| (name, format!("{url}/v1/")));
        let token = ("GOOGLE_OAUTH_ACCESS_TOKEN", poolshim::sandbox::kubernetes::TOKEN.to_owned());
        endpoints.into_iter().chain([token, ("GCE_METADATA_HOST", "127.0.0.1:1".to_owned())]).collect()
    }
}

impl Api for Gke {
    fn handle(cloud: &mut Pools, call: &Call) -> Reply {
        const GROUPS: &str =
            "https://www.googleapis.com/compute/v1/projects/acme/zones/europe-west1-b/instanceGroupManagers";
        let error = |status, message| Reply::json(status, json!({"error": {"code": status, "message": message}}));
        let group = |pool: &Pool| format!("gke-{CLUSTER}-{}-grp", pool.number);
        let show = |pool: &Pool| {
            let live = json!({
                "status": "RUNNING", "version": "1.34.1-gke.1", "locations": ["europe-west1-b"],
                "instanceGroupUrls": [format!("{GROUPS}/{}", group(pool))],
            });
            merged(pool.settings.clone(), &live)
        };
        let manager = |pool: &Pool| json!({"name": group(pool), "selfLink": format!("{GROUPS}/{}", group(pool)), "targetSize": pool.count});
        let (body, segments) = (call.body.clone().unwrap_or_default(), call.segments());
        let done = || ok(json!({"name": "operation-1", "status": "DONE"}));
        let route =
            segments.iter().position(|segment| *segment == "acme").and_then(|project| segments.get(project + 3..));
        match (call.method.as_str(), route.unwrap_or_default()) {
            ("GET", ["operations", _]) => done(),
            ("GET", ["instanceGroupManagers"]) => {
                ok(json!({"items": cloud.all.iter().map(manager).collect::<Vec<_>>()}))
            }
            ("GET", ["instanceGroupManagers", name]) => cloud
                .all
                .iter()
                .find(|pool| group(pool) == *name)
                .map_or_else(|| error(404, "not found"), |pool| ok(manager(pool))),
            ("GET", ["clusters", CLUSTER]) => {
                let access = &kubeconfig(call)["clusters"][0]["cluster"];
                ok(json!({
                    "name": CLUSTER, "status": "RUNNING", "location": "europe-west1-b", "locations": ["europe-west1-b"],
                    "endpoint": text(&access["server"]).trim_start_matches("https://"),
                    "masterAuth": {"clusterCaCertificate": access["certificate-authority-data"]},
                    "networkConfig": {}, "legacyAbac": {}, "addonsConfig": {}, "ipAllocationPolicy": {},
                }))
            }
            ("GET", ["clusters", CLUSTER, "nodePools"]) => {
                ok(json!({"nodePools": cloud.all.iter().map(show).collect::<Vec<_>>()}))
            }
            ("POST", ["clusters", CLUSTER, "nodePools"]) => {
                match (&body["nodePool"], text(&body["nodePool"]["config"]["serviceAccount"])) {
                    (_, account) if account.contains(MISSPELT) => error(400, "The service account is not supported"),
                    (pool, account) => {
                        let created =
                            cloud.create(text(&pool["name"]), account, count(&pool["initialNodeCount"]), pool);
                        created.map_or_else(|| error(409, "Already exists"), |_| done())
                    }
                }
            }
            (method, ["clusters", CLUSTER, "nodePools", name]) => {
                match (method, cloud.named(name.trim_end_matches(":setSize")).cloned()) {
                    (_, None) => error(404, "Not found"),
                    ("GET", Some(pool)) => ok(show(&pool)),
                    ("DELETE", Some(pool)) => {
                        cloud.delete(&pool.name);
                        done()
                    }
                    (_, Some(pool)) => {
                        cloud.scale(&pool.name, body.get("nodeCount").map_or(pool.count, count));
                        done()
                    }
                }
            }
            _ => error(404, "The sandbox has no such route"),
        }
    }

    fn labels(pool: &Pool) -> BTreeMap<String, String> {
        labels(&pool.settings["config"]["labels"], &[("cloud.google.com/gke-nodepool", &pool.name)])
    }
}

#[derive(Clone, PartialEq)]
pub struct Civo;

impl Vendor for Civo {
    const PROVIDER: (&str, &str) = ("civo/civo", "1.2.6");
    const SIZES: [&str; 2] = ["g4s.kube.small", "g4s.kube.large"];
    const CONFIGURATION: &str = include_str!("../../../clients/terraform/recipes/civo.tf");

    fn variables(url: &str) -> Vec<(&'static str, String)> {
        vec![("CIVO_API_URL", url.to_owned()), ("CIVO_TOKEN", crate::support::TOKEN.to_owned())]
    }
}

impl Api for Civo {
    fn handle(cloud: &mut Pools, call: &Call) -> Reply {
        let error = |status, code: &str| Reply::json(status, json!({"code": code, "reason": code.replace('_', " ")}));
        let show = |pool: &Pool| {
            let status = if cloud.is_ready(pool) { "ACTIVE" } else { "BUILDING" };
            merged(
                pool.settings.clone(),
                &json!({"count": pool.count, "instances": vec![json!({"status": status}); pool.count]}),
            )
        };
        let pools: Vec<_> = cloud.all.iter().map(show).collect();
        let cluster = json!({"id": CLUSTER, "name": CLUSTER, "kubeconfig": call.kubeconfig(CLUSTER), "pools": pools, "required_pools": pools});
        let (body, done) = (call.body.clone().unwrap_or_default(), ok(json!({"result": "success"})));
        match (call.method.as_str(), &call.segments()[..]) {
            ("GET", ["v2", "regions"]) => ok(json!([{"code": "lon1"}])),
            ("GET", ["v2", "kubernetes", "clusters"]) => ok(json!({"page": 1, "pages": 1, "items": [cluster]})),
            ("GET", ["v2", "kubernetes", "clusters", CLUSTER]) => ok(cluster),
            ("POST", ["v2", "kubernetes", "clusters", CLUSTER, "pools"]) => match text(&body["size"]) {
                size if size.contains(MISSPELT) => error(400, "size_is_not_supported"),
                size => cloud
                    .create(text(&body["id"]), size, count(&body["count"]), &body)
                    .map_or_else(|| error(409, "pool_exists"), |_| done),
            },
            (method, ["v2", "kubernetes", "clusters", CLUSTER, "pools", name]) => {
                let Some(pool) = pools.iter().find(|pool| pool["id"] == *name) else {
                    return error(404, "database_cluster_pool_not_found");
                };
                match method {
                    "DELETE" => cloud.delete(name),
                    "PUT" => cloud.scale(name, count(body.get("count").unwrap_or(&pool["count"]))),
                    _ => {}
                }
                if method == "DELETE" { done } else { ok(pool.clone()) }
            }
            _ => error(404, "route_not_found"),
        }
    }

    fn labels(pool: &Pool) -> BTreeMap<String, String> {
        labels(&pool.settings["labels"], &[("kubernetes.civo.com/civo-node-pool", &pool.name)])
    }
}
