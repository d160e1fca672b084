//! A simulated DigitalOcean Kubernetes, from its API description and public reports.

mod clusters;
mod pools;
mod routes;
mod state;
mod story;
mod switches;

use std::time::Duration;

use serde_json::{Value, json};

pub use self::{
    state::{Cluster, DigitalOcean, Node, NodeState, Pool},
    story::provider_resize,
    switches::{SingleSignOn, Switches},
};
use super::{Call, Client, Field, Kind, Playground, Reply, Sandbox, Simulated, View, kubernetes};

const NAME: &str = "digitalocean";
pub const KIND: Kind =
    Kind { name: NAME, playground: || Box::pin(playground()), story: |stage| Box::pin(story::tell(stage)) };

pub const CLUSTERS: &str = "/v2/kubernetes/clusters";
pub const VERSIONS: [&str; 3] = ["1.30.5-do.0", "1.31.1-do.0", "1.32.2-do.0"];
/// How provider 2.99.1 introduces itself.
pub const PROVIDER_AGENT: &str = "Terraform/1.11.4 godo/1.202.0";

/// A client with a token.
pub fn client(url: &str) -> Client {
    Client::new(url).with_header("authorization", "Bearer sandbox-token")
}

/// What the provider posts for a cluster whose default pool has two nodes of `size`.
pub fn example_cluster(size: &str) -> Value {
    json!({
        "name": "shop", "region": "sgp1", "version": VERSIONS[1],
        "node_pools": [{"name": "web", "size": size, "count": 2, "tags": ["terraform:default-node-pool"]}],
        "maintenance_policy": null, "auto_upgrade": false, "surge_upgrade": true,
    })
}

/// What it posts for a separate pool of one node.
pub fn example_pool(size: &str) -> Value {
    json!({"name": "jobs", "size": size, "count": 1, "tags": ["backend"], "labels": {"tier": "backend"}})
}

impl DigitalOcean {
    /// With the example cluster and pool, running.
    pub fn with_example(switches: Switches) -> Self {
        let mut cloud = Self::new(switches);
        cloud.seed(&example_cluster("s-1vcpu-2gb"), &[example_pool("s-1vcpu-2gb")]);
        cloud
    }
}

async fn playground() -> std::io::Result<Playground> {
    let switches =
        Switches { boot_time: Duration::from_secs(3), drain_time: Duration::from_secs(2), ..Switches::default() };
    let cloud = DigitalOcean::with_example(switches);
    let (cluster, pool) = (&cloud.clusters[0].id, &cloud.clusters[0].pools[0].id);
    let suggestions = format!(
        "export DIGITALOCEAN_API_URL={{url}} DIGITALOCEAN_TOKEN=any-token\n\
         curl -X PATCH -H 'Authorization: Bearer any-token' -d '{{\"size\": \"s-2vcpu-4gb\"}}' \\\n  \
         {{url}}{CLUSTERS}/{cluster}/node_pools/{pool}\n\
         curl {{url}}/_sandbox/report"
    );
    let sandbox = Sandbox::start(cloud).await?;
    Ok(Playground { url: sandbox.url(), identity_url: None, suggestions, keep: Box::new(sandbox) })
}

impl Simulated for DigitalOcean {
    type Switches = Switches;

    fn switches(&mut self) -> &mut Switches {
        &mut self.switches
    }

    fn advance(&mut self, now: Duration) {
        self.advance_to(now);
    }

    fn handle(&mut self, call: &Call) -> Reply {
        let reply = routes::handle(self, call).unwrap_or_else(|rejection| {
            let reply = self.error(rejection.status, &rejection.message);
            rejection.allow.into_iter().fold(reply, |reply, allow| reply.with_header("allow", allow))
        });
        self.record_capacity();
        reply.with_header("x-request-id", uuid::Uuid::new_v4()).with_header("ratelimit-limit", 5000)
    }

    fn view(path: &[&str]) -> Option<View> {
        Some(match path {
            ["v2", "droplets"] => View::default(),
            ["v2", "kubernetes", "clusters"] => {
                View { lists: &["kubernetes_clusters/*/node_pools"], pools: &["kubernetes_clusters/*/node_pools/*"] }
            }
            ["v2", "kubernetes", "clusters", _] => {
                View { lists: &["kubernetes_cluster/node_pools"], pools: &["kubernetes_cluster/node_pools/*"] }
            }
            ["v2", "kubernetes", "clusters", _, "node_pools"] => {
                View { lists: &["node_pools"], pools: &["node_pools/*"] }
            }
            ["v2", "kubernetes", "clusters", _, "node_pools", _] => View { lists: &[], pools: &["node_pool"] },
            _ => return None,
        })
    }

    fn keys(field: Field) -> &'static [&'static str] {
        match field {
            Field::Count => &["count"],
            Field::Tags => &["tags"],
            Field::Shape => &["size"],
            Field::Autoscaler => &["auto_scale"],
            Field::Labels => &["labels"],
            Field::Nodes => &["nodes"],
            Field::Name => &["name"],
        }
    }

    fn error(&self, status: u16, message: &str) -> Reply {
        let id = match status {
            400 => "bad_request",
            401 => "unauthorized",
            403 => "forbidden",
            404 => "not_found",
            405 => "method_not_allowed",
            422 => &self.switches.validation_error_id,
            429 => "too_many_requests",
            _ => "server_error",
        };
        Reply::json(status, json!({"id": id, "message": message}))
    }

    fn with_limit_spent(&self, reply: Reply, until: jiff::Timestamp) -> Reply {
        reply.with_header("ratelimit-remaining", 0).with_header("ratelimit-reset", until.as_second() + 1)
    }

    fn report(&self) -> Value {
        let pool = |pool: &Pool| {
            let nodes = pool
                .nodes
                .iter()
                .map(|node| json!({"name": node.name, "state": node.state, "pool_label": node.pool_label}));
            json!({"id": pool.id, "name": pool.name, "size": pool.size, "tags": pool.tags, "nodes": nodes.collect::<Vec<_>>()})
        };
        let clusters = self.clusters.iter().map(|cluster| {
            let pools: Vec<_> = cluster.pools.iter().map(pool).collect();
            json!({"id": cluster.id, "name": cluster.name, "tags": cluster.tags, "pools": pools})
        });
        json!({
            "ready_nodes": self.capacity.current(),
            "lowest_ready_nodes": self.capacity.lowest(),
            "lowest_ready_nodes_by_cluster": self.lowest_by_name,
            "deleted_clusters": self.deleted_clusters,
            "clusters": clusters.collect::<Vec<_>>(),
        })
    }

    fn nodes(&self) -> Vec<kubernetes::Node> {
        let mut nodes = Vec::new();
        for (cluster, pool) in
            self.clusters.iter().flat_map(|cluster| cluster.pools.iter().map(move |pool| (cluster, pool)))
        {
            let mut like = kubernetes::Node::of_type(&pool.size, &routes::SIZES, &routes::CAPACITIES);
            like.labels
                .extend(pool.labels.iter().flatten().map(|(key, value)| (key.clone(), super::text(value).to_owned())));
            like = like.with_label("doks.digitalocean.com/node-pool-id", &pool.id);
            nodes.extend(pool.nodes.iter().map(|node| kubernetes::Node {
                cluster: cluster.id.clone(),
                name: node.name.clone(),
                provider_id: format!("digitalocean://{}", node.droplet_id()),
                taints: pool.taints.clone(),
                is_ready: node.state == NodeState::Running,
                ..like.clone().with_label("doks.digitalocean.com/node-pool", &node.pool_label)
            }));
        }
        nodes
    }
}
