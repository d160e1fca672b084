//! A simulated Linode Kubernetes Engine, from its API description and recorded answers.

mod pools;
mod story;
mod switches;

use std::{collections::HashMap, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

pub use self::{story::cluster_resource_swap, switches::Switches};
use super::{
    Call, Client, Field, Fleet, Kind, Machine, Playground, Reply, Sandbox, Simulated, View, items, kubernetes, text,
};

const NAME: &str = "linode";
pub const KIND: Kind =
    Kind { name: NAME, playground: || Box::pin(playground()), story: |stage| Box::pin(story::tell(stage)) };

/// The one cluster.
pub const CLUSTER: &str = "181234";
pub const POOLS: &str = "/v4/lke/clusters/181234/pools";
pub const TYPES: [&str; 4] = ["g6-standard-1", "g6-standard-2", "g6-standard-4", "g7-premium-2"];
/// The CPUs and MiB of each.
const CAPACITIES: [(usize, usize); 4] = [(1, 2048), (2, 4096), (4, 8192), (2, 4096)];
/// How `linode_lke_node_pool` and `linode_lke_cluster` introduce themselves in provider 2.20.1.
pub const POOL_RESOURCE_AGENT: &str = "HashiCorp Terraform/1.9.0 (+https://www.terraform.io) Terraform-Plugin-Framework/1.8.0 terraform-provider-linode/2.20.1";
pub const CLUSTER_RESOURCE_AGENT: &str = "HashiCorp Terraform/1.9.0 (+https://www.terraform.io) Terraform-Plugin-SDK/2.33.0 terraform-provider-linode/2.20.1";
const FIRST_POOL_ID: u64 = 262_854;

/// A client with a token.
pub fn client(url: &str) -> Client {
    Client::new(url).with_header("authorization", "Bearer sandbox-token")
}

#[derive(Clone, PartialEq)]
pub struct Linode {
    pub switches: Switches,
    /// As the beta API shows them, less their nodes.
    pub pools: Vec<Value>,
    pub fleet: Fleet,
    /// Deleted pools that still exist in some sense, and until when.
    lingering: Vec<(Duration, Value)>,
    /// Deleted nodes that still count against the limit, and until when.
    lingering_nodes: Vec<(Duration, Machine)>,
    next_id: u64,
}

impl Linode {
    /// With a running pool for each of these create bodies.
    pub fn with_pools(switches: Switches, pools: &[Value]) -> Self {
        let mut cloud = Self {
            switches,
            pools: Vec::new(),
            fleet: Fleet::default(),
            lingering: Vec::new(),
            lingering_nodes: Vec::new(),
            next_id: FIRST_POOL_ID,
        };
        for pool in pools {
            cloud.create_pool(pool);
        }
        cloud.fleet.boot_all();
        cloud.fleet.capacity.restart();
        cloud
    }

    pub fn create_pool(&mut self, body: &Value) {
        pools::create(self, body).expect("a valid pool");
    }

    /// Pool 262854 of one node, and pool 262855 of two, which has tags.
    pub fn with_example(switches: Switches) -> Self {
        let ingress = json!({"type": TYPES[0], "count": 2, "tags": ["external", "ingress"]});
        Self::with_pools(switches, &[json!({"type": TYPES[0], "count": 1}), ingress])
    }

    fn route(&mut self, call: &Call) -> Result<Reply, Reply> {
        let ok = |body| Ok(Reply::json(200, body));
        let segments = call.segments();
        let [version @ ("v4" | "v4beta"), path @ ..] = &segments[..] else { return not_found() };
        let is_beta = *version == "v4beta";
        let token = call.header("authorization").strip_prefix("Bearer ").unwrap_or_default();
        let body =
            || call.body.as_ref().filter(|body| body.is_object()).ok_or_else(|| error(400, None, "Invalid JSON"));
        let cluster = json!({
            "id": CLUSTER.parse::<u64>().ok(), "label": "shop", "region": "us-east", "k8s_version": "1.31", "status": "ready", "tags": [],
            "tier": if self.switches.is_enterprise { "enterprise" } else { "standard" }, "control_plane": {"high_availability": false},
            "created": "2026-01-01T00:00:00", "updated": "2026-01-01T00:00:00",
        });
        match (call.method.as_str(), path) {
            ("GET", ["linode", "types"]) => ok(page(call, &TYPES.map(|id| json!({"id": id})))?),
            ("GET", ["linode", "types", id]) if TYPES.contains(id) => {
                let size = kubernetes::Node::of_type(id, &TYPES, &CAPACITIES).size;
                ok(json!({"id": id, "label": id, "vcpus": size.cpus, "memory": size.mebibytes}))
            }
            _ if token.is_empty() || self.switches.revoked_tokens.iter().any(|revoked| revoked == token) => {
                Err(error(401, None, "Invalid Token"))
            }
            ("GET", ["lke", "clusters"]) => ok(page(call, &[cluster])?),
            ("GET", ["lke", "clusters", CLUSTER]) => ok(cluster),
            ("GET", ["lke", "clusters", CLUSTER, "kubeconfig"]) => {
                ok(json!({"kubeconfig": STANDARD.encode(call.kubeconfig(CLUSTER))}))
            }
            ("GET", ["lke", "clusters", CLUSTER, "dashboard"]) => ok(json!({"url": "https://127.0.0.1:1"})),
            ("GET", ["lke", "clusters", CLUSTER, "api-endpoints"]) => {
                ok(page(call, &[json!({"endpoint": "https://127.0.0.1:1"})])?)
            }
            ("GET", ["lke", "clusters", CLUSTER, "pools"]) => {
                let filter: Value = serde_json::from_str(call.header("x-filter")).unwrap_or_default();
                ok(page(
                    call,
                    &pools::list(self, is_beta).into_iter().filter(|pool| passes(pool, &filter)).collect::<Vec<_>>(),
                )?)
            }
            ("POST", ["lke", "clusters", CLUSTER, "pools"]) => {
                let index = pools::create(self, body()?)?;
                ok(pools::render(self, &self.pools[index], is_beta))
            }
            ("DELETE", ["lke", "clusters", CLUSTER, "nodes", id]) => pools::delete_node(self, id).and(ok(json!({}))),
            (method, ["lke", "clusters", CLUSTER, "pools", id, below @ ..]) => {
                let has_id = |pool: &Value| id.parse::<u64>().is_ok_and(|id| pool["id"] == id);
                match (method, below, self.pools.iter().position(has_id)) {
                    ("GET", [], _) => pools::list(self, is_beta).into_iter().find(has_id).map_or_else(not_found, ok),
                    (_, _, None) => not_found(),
                    ("PUT", [], Some(index)) => {
                        pools::update(self, index, body()?)?;
                        ok(pools::render(self, &self.pools[index], is_beta))
                    }
                    ("DELETE", [], Some(index)) => pools::delete(self, index).and(ok(json!({}))),
                    ("POST", ["recycle"], _) => ok(json!({})),
                    _ => Err(error(405, None, "Method Not Allowed")),
                }
            }
            _ => not_found(),
        }
    }
}

fn error(status: u16, field: Option<&str>, reason: &str) -> Reply {
    let entry = field.map_or_else(|| json!({"reason": reason}), |field| json!({"field": field, "reason": reason}));
    Reply::json(status, json!({"errors": [entry]}))
}

fn not_found() -> Result<Reply, Reply> {
    Err(error(404, None, "Not found"))
}

fn page(call: &Call, all: &[Value]) -> Result<Value, Reply> {
    let (page, size) =
        (call.parameter("page").unwrap_or(1_usize).max(1), call.parameter("page_size").unwrap_or(100_usize));
    if !(25..=500).contains(&size) {
        return Err(error(400, Some("page_size"), "Must be 25-500"));
    }
    let data = all.chunks(size).nth(page - 1).unwrap_or_default();
    Ok(json!({"data": data, "page": page, "pages": all.len().div_ceil(size).max(1), "results": all.len()}))
}

/// Only `+and`, `id` and `tags` are simulated.
fn passes(pool: &Value, filter: &Value) -> bool {
    filter.as_object().into_iter().flatten().all(|(key, wanted)| match key.as_str() {
        "+and" => wanted.as_array().into_iter().flatten().all(|filter| passes(pool, filter)),
        "tags" => pool["tags"].as_array().is_some_and(|tags| tags.contains(wanted)),
        "id" => pool["id"] == *wanted,
        _ => true,
    })
}

async fn playground() -> std::io::Result<Playground> {
    let switches = Switches { boot_time: Duration::from_secs(3), ..Switches::default() };
    let sandbox = Sandbox::start(Linode::with_example(switches)).await?;
    let suggestions = format!(
        "export LINODE_URL={{url}} LINODE_TOKEN=any-token\n\
         curl -X PUT -H 'Authorization: Bearer any-token' -d '{{\"type\": \"g7-premium-2\"}}' {{url}}{POOLS}/262855"
    );
    Ok(Playground { url: sandbox.url(), identity_url: None, suggestions, keep: Box::new(sandbox) })
}

impl Simulated for Linode {
    type Switches = Switches;

    fn switches(&mut self) -> &mut Switches {
        &mut self.switches
    }

    fn advance(&mut self, now: Duration) {
        self.fleet.advance(now);
        self.lingering.retain(|(until, _)| *until > now);
        self.lingering_nodes.retain(|(until, _)| *until > now);
        pools::autoscale(self);
    }

    fn handle(&mut self, call: &Call) -> Reply {
        self.route(call).unwrap_or_else(|error| error)
    }

    fn view(path: &[&str]) -> Option<View> {
        Some(match path {
            [_, "lke", "clusters"] | [_, "lke", "clusters", _] => View::default(),
            [_, "lke", "clusters", _, "pools"] => View { lists: &["data"], pools: &["data/*"] },
            [_, "lke", "clusters", _, "pools", _] => View { lists: &[], pools: &[""] },
            _ => return None,
        })
    }

    fn keys(field: Field) -> &'static [&'static str] {
        match field {
            Field::Count => &["count"],
            Field::Tags => &["tags"],
            Field::Shape => &["type"],
            Field::Autoscaler => &["autoscaler"],
            Field::Labels => &["labels"],
            Field::Nodes => &["nodes"],
            Field::Name => &["label"],
        }
    }

    fn error(&self, status: u16, message: &str) -> Reply {
        error(status, None, message)
    }

    fn with_limit_spent(&self, reply: Reply, until: jiff::Timestamp) -> Reply {
        reply.with_header("x-ratelimit-remaining", 0).with_header("x-ratelimit-reset", until.as_second() + 1)
    }

    fn report(&self) -> Value {
        self.fleet.report([json!({"id": CLUSTER, "pools": self.pools})])
    }

    fn nodes(&self) -> Vec<kubernetes::Node> {
        let pools: HashMap<_, _> = self.pools.iter().map(|pool| (pool["id"].to_string(), pool)).collect();
        self.fleet.nodes(
            |id| format!("linode://{id}"),
            |machine| {
                let pool = pools.get(&machine.pool).copied().unwrap_or(&Value::Null);
                let mut node = kubernetes::Node::of_type(text(&machine.shape), &TYPES, &CAPACITIES);
                let labels = pool["labels"].as_object().into_iter().flatten();
                node.labels.extend(labels.map(|(key, value)| (key.clone(), text(value).to_owned())));
                node.taints = items(&pool["taints"]).to_vec();
                node.with_label("lke.linode.com/pool-id", &machine.pool)
            },
        )
    }
}
