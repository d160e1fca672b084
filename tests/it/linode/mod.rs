//! The Linode adapter, judged by the sandbox's final state.

mod drain;
mod providers;
mod replace;

use poolshim::sandbox::{
    Client, Effect, Fault, Received, Sandbox, count, items,
    linode::{
        CLUSTER, CLUSTER_RESOURCE_AGENT, Linode, POOL_RESOURCE_AGENT, POOLS, Switches, client, cluster_resource_swap,
    },
};
use serde_json::{Value, json};

use crate::support::{Home, Poolshim, TOKEN, assert_contains, assert_problem, eventually, writes};

pub const OLD: &str = "g6-standard-1";
pub const NEW: &str = "g7-premium-2";
/// The example's second pool, of two nodes.
const POOL: &str = "/v4/lke/clusters/181234/pools/262855";

pub struct World {
    pub sandbox: Sandbox<Linode>,
    pub poolshim: Poolshim,
    before: Vec<Value>,
}

impl World {
    pub async fn start(settings: &str, flip: impl FnOnce(&mut Switches)) -> Self {
        let mut switches = Switches::default();
        flip(&mut switches);
        Self::of(Linode::with_example(switches), settings).await
    }

    async fn of(cloud: Linode, settings: &str) -> Self {
        let before = cloud.pools.clone();
        let sandbox = Sandbox::start(cloud).await.unwrap();
        Self { poolshim: Self::home(&sandbox, settings).serve().await, sandbox, before }
    }

    fn home(sandbox: &Sandbox<Linode>, settings: &str) -> Home {
        Home::new("linode", &sandbox.url(), settings).with_variable("LINODE_TOKEN", TOKEN)
    }

    /// Kills poolshim, and starts one with an empty journal.
    async fn start_afresh(&mut self) {
        self.poolshim.child.kill().await.unwrap();
        crate::support::expire_leases(&self.sandbox);
        self.poolshim = Self::home(&self.sandbox, "").serve().await;
    }

    fn sdk(&self) -> Client {
        client(&self.poolshim.url())
    }

    async fn get(&self, path: &str) -> Value {
        self.sdk().get(path).await.unwrap().success().unwrap()
    }

    async fn put(&self, body: Value) -> Received {
        self.sdk().send("PUT", POOL, &body).await.unwrap()
    }

    pub fn pools(&self) -> Vec<Value> {
        self.sandbox.with(|cloud| cloud.pools.clone())
    }

    /// Starts a change to a type whose nodes are stuck, and returns once the new pool exists.
    async fn begin_stuck_change(&self) -> tokio::task::JoinHandle<anyhow::Result<Received>> {
        self.sandbox.with(|cloud| cloud.switches.stuck_type = Some(NEW.to_owned()));
        let sdk = self.sdk();
        let request = tokio::spawn(async move { sdk.send("PUT", POOL, &json!({"type": NEW})).await });
        eventually("the new pool", || (self.pools().len() > self.before.len()).then_some(())).await;
        request
    }

    /// The second pool has this type and all its nodes; the rest are as they were; there was no gap.
    #[track_caller]
    pub fn assert_ends_with(&self, node_type: &str) {
        let (pools, old) = (self.pools(), &self.before[1]);
        let (changed, others): (Vec<_>, Vec<_>) =
            pools.iter().partition(|pool| *pool == old || !self.before.contains(pool));
        assert_eq!((changed.len(), others.len()), (1, self.before.len() - 1), "{pools:#?}");
        let (ready, lowest) = self
            .sandbox
            .with(|cloud| (cloud.fleet.ready(CLUSTER, &changed[0]["id"].to_string()), cloud.fleet.capacity.lowest()));
        assert_eq!((&changed[0]["type"], ready), (&json!(node_type), count(&old["count"])));
        assert_eq!(lowest, self.before.iter().map(|pool| count(&pool["count"])).sum::<usize>());
        let is_lasting = |tag: &str| {
            !tag.starts_with("poolshim:") || tag.starts_with("poolshim:was:") || tag.starts_with("poolshim:at:")
        };
        assert!(items(&changed[0]["tags"]).iter().all(|tag| is_lasting(tag.as_str().unwrap())), "{pools:#?}");
    }
}

/// The other answer to each thing that is not known about the cloud.
const UNKNOWNS: [fn(&mut Switches); 7] = [
    |_| {},
    |switches| switches.is_enterprise = true,
    |switches| switches.rejects_type_in_put = true,
    |switches| switches.last_pool_can_be_deleted = true,
    |switches| switches.deleted_pools_stay_readable = true,
    |switches| switches.labels_are_unique = true,
    |switches| switches.always_encrypts = true,
];
