//! The DigitalOcean adapter and the engine, judged by the sandbox's final state.

mod account;
mod commands;
mod deletes;
mod faults;
mod hold;
mod recordings;
mod refusals;
mod replace;
mod sandbox;
mod translate;

use poolshim::sandbox::{
    Client, Effect, Fault, Received, Sandbox,
    digitalocean::{
        CLUSTERS, Cluster, DigitalOcean, NodeState, PROVIDER_AGENT, Pool, Switches, VERSIONS, client, example_cluster,
        example_pool, provider_resize,
    },
};
use serde_json::{Value, json};

use crate::support::{Home, Poolshim, TOKEN, assert_contains, assert_problem, eventually};

pub const SMALL: &str = "s-1vcpu-2gb";
pub const LARGE: &str = "s-2vcpu-4gb";
const HUGE: &str = "s-4vcpu-8gb";
pub const HOLD: &str = "cloud.deletes = 'hold'";
const DEFAULT_TAG: &str = "terraform:default-node-pool";

pub fn home(sandbox: &Sandbox<DigitalOcean>, settings: &str) -> Home {
    Home::new("digitalocean", &sandbox.url(), settings).with_variable("DIGITALOCEAN_TOKEN", TOKEN)
}

/// Cluster `shop` with default pool `web` of two nodes and pool `jobs` of one, behind poolshim.
struct World {
    sandbox: Sandbox<DigitalOcean>,
    poolshim: Poolshim,
    /// The cluster at the start.
    before: Cluster,
}

impl World {
    async fn start(settings: &str) -> Self {
        Self::switched(settings, |_| {}).await
    }

    async fn switched(settings: &str, flip: impl FnOnce(&mut Switches)) -> Self {
        let mut switches = Switches::default();
        flip(&mut switches);
        Self::of(DigitalOcean::with_example(switches), settings).await
    }

    async fn of(cloud: DigitalOcean, settings: &str) -> Self {
        let before = cloud.clusters[0].clone();
        let sandbox = Sandbox::start(cloud).await.unwrap();
        Self { poolshim: home(&sandbox, settings).serve().await, sandbox, before }
    }

    /// Kills poolshim, and starts one with an empty journal.
    async fn start_afresh(&mut self, settings: &str) {
        self.poolshim.child.kill().await.unwrap();
        crate::support::expire_leases(&self.sandbox);
        self.poolshim = home(&self.sandbox, settings).serve().await;
    }

    fn sdk(&self) -> Client {
        client(&self.poolshim.url())
    }

    fn provider(&self) -> Client {
        self.sdk().with_header("user-agent", PROVIDER_AGENT)
    }

    fn cluster_path(&self) -> String {
        format!("{CLUSTERS}/{}", self.before.id)
    }

    /// By the id that the pool had at the start.
    fn pool_path(&self, name: &str) -> String {
        format!("{}/node_pools/{}", self.cluster_path(), self.before.pool(name).unwrap().id)
    }

    fn cluster(&self) -> Cluster {
        self.sandbox.with(|cloud| cloud.clusters[0].clone())
    }

    fn pool(&self, name: &str) -> Pool {
        self.cluster().pool(name).unwrap_or_else(|| panic!("no pool {name} in {:#?}", self.cluster())).clone()
    }

    async fn get(&self, path: &str) -> Value {
        self.sdk().get(path).await.unwrap().success().unwrap()
    }

    async fn put(&self, name: &str, body: Value) -> Received {
        self.sdk().send("PUT", &self.pool_path(name), &body).await.unwrap()
    }

    async fn resize(&self, name: &str, size: &str) -> Received {
        self.put(name, json!({"size": size})).await
    }

    /// Starts a resize to a size whose nodes are stuck, and returns once the new pool exists.
    async fn begin_stuck_resize(&self, name: &str) -> tokio::task::JoinHandle<anyhow::Result<Received>> {
        self.sandbox.with(|cloud| cloud.switches.stuck_size = Some(LARGE.to_owned()));
        let (sdk, path) = (self.sdk(), self.pool_path(name));
        let request = tokio::spawn(async move { sdk.send("PUT", &path, &json!({"size": LARGE})).await });
        eventually("the new pool", || self.cluster().pools.iter().find(|pool| pool.size == LARGE).map(drop)).await;
        request
    }

    /// The provider's whole sequence for a new default pool size.
    async fn provider_apply(&self, wanted: &Value) -> anyhow::Result<String> {
        let separate = [(self.before.pool("jobs").unwrap().id.clone(), example_pool(SMALL))];
        provider_resize(&self.provider(), &self.before.id, wanted, &separate).await
    }

    fn writes(&self) -> Vec<String> {
        crate::support::writes(&self.sandbox)
    }

    fn creates(&self) -> usize {
        self.writes().iter().filter(|method| *method == "POST").count()
    }

    /// The same cluster and pools, with `name` at `size`; no gap, and nothing left over.
    #[track_caller]
    fn assert_ends_with(&self, name: &str, size: &str) {
        let mut cluster = self.cluster();
        // What the API no longer shows, poolshim cannot wait for.
        let hides_deleted_pools = self.sandbox.with(|cloud| !cloud.switches.deleted_pools_stay_readable);
        cluster.pools.retain(|pool| !(pool.deleted && hides_deleted_pools));
        assert_eq!((&cluster.id, cluster.pools.len()), (&self.before.id, self.before.pools.len()), "{cluster:#?}");
        for old in &self.before.pools {
            let now = self.pool(&old.name);
            let wanted = if old.name == name { size } else { &old.size };
            assert_eq!((now.size.as_str(), now.ready(), now.min_nodes), (wanted, old.count, old.min_nodes), "{now:#?}");
            if wanted == old.size {
                assert_eq!((&now.id, node_ids(&now)), (&old.id, node_ids(old)));
            }
            assert!(now.nodes.iter().all(|node| node.pool_label == old.name && node.name.starts_with(&old.name)));
            assert_eq!(without_lasting_marks(&now.tags), old.tags);
        }
        assert_eq!(without_lasting_marks(&cluster.tags), self.before.tags);
        let (lowest, deleted) = self.sandbox.with(|cloud| (cloud.capacity.lowest(), cloud.deleted_clusters.len()));
        assert_eq!((lowest, deleted), (self.before.pools.iter().map(Pool::ready).sum(), 0));
    }
}

pub fn node_ids(pool: &Pool) -> Vec<&str> {
    pool.nodes.iter().map(|node| node.id.as_str()).collect()
}

fn without_lasting_marks(tags: &[String]) -> Vec<String> {
    let is_lasting =
        |tag: &str| ["was:", "at:", "none"].iter().any(|mark| tag.starts_with(&format!("terraform:poolshim:{mark}")));
    tags.iter().filter(|tag| !is_lasting(tag)).cloned().collect()
}

/// The other answer to each thing that is not known about the cloud.
const UNKNOWNS: [fn(&mut Switches); 16] = [
    |_| {},
    |switches| switches.rejects_size_in_put = true,
    |switches| switches.pool_names_are_unique = false,
    |switches| switches.pool_names_are_dns_labels = false,
    |switches| switches.most_pools = Some(3),
    |switches| switches.last_pool_can_be_deleted = true,
    |switches| switches.deleted_pools_stay_readable = false,
    |switches| switches.deleted_clusters_stay_readable = true,
    |switches| switches.lists_newest_pool_first = true,
    |switches| switches.rename_relabels_nodes = true,
    |switches| switches.drains_in_parallel = false,
    |switches| switches.drains_are_blocked = true,
    |switches| switches.empty_tags_clear = false,
    |switches| switches.pools_inherit_cluster_tags = true,
    |switches| switches.cluster_put_resets_flags = true,
    |switches| switches.account_is_readable = false,
];
