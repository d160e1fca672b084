//! The Kubernikus adapter, judged by the sandbox's final state.

mod delete_first;
mod keystone;
mod recordings;
mod replace;
mod translate;

use std::time::Duration;

use poolshim::sandbox::{
    Client, Effect, Fault, Received, Sandbox, items,
    kubernikus::{
        CLUSTERS, FLAVORS, IMAGES, Keystone, Kubernikus, PROJECT, Switches, ZONES, client, example_cluster,
        provider_wait,
    },
    text,
};
use serde_json::{Value, json};

use crate::support::{Home, Poolshim, TOKEN, assert_contains, assert_problem, eventually, writes};

const SHOP: &str = "/api/v1/clusters/shop";
const SMALL: &str = FLAVORS[0];
const LARGE: &str = FLAVORS[1];

struct World {
    sandbox: Sandbox<Kubernikus>,
    poolshim: Poolshim,
}

impl World {
    async fn start(settings: &str, flip: impl FnOnce(&mut Switches)) -> Self {
        let mut switches = Switches::default();
        flip(&mut switches);
        Self::of(Kubernikus::new(switches).with(PROJECT, &example_cluster()), settings).await
    }

    async fn of(cloud: Kubernikus, settings: &str) -> Self {
        let sandbox = Sandbox::start(cloud).await.unwrap();
        Self { poolshim: Self::home(&sandbox, settings).serve().await, sandbox }
    }

    fn home(sandbox: &Sandbox<Kubernikus>, settings: &str) -> Home {
        Home::new("kubernikus", &sandbox.url(), settings).with_variable("OS_AUTH_TOKEN", TOKEN)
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

    fn refuse_writes_after(&self, skip: usize) {
        self.sandbox.inject(Fault { skip, times: usize::MAX, ..Fault::new(Effect::Status(403)).on("PUT", "") });
    }

    async fn put(&self, path: &str, body: &Value) -> Received {
        self.sdk().send("PUT", path, body).await.unwrap()
    }

    /// A PUT, and then the provider's own wait.
    async fn apply(&self, body: &Value) -> anyhow::Result<Value> {
        self.put(SHOP, body).await.success()?;
        provider_wait(&self.sdk(), "shop").await
    }

    fn spec(&self) -> Value {
        self.sandbox.with(|cloud| cloud.clusters[0].spec.clone())
    }

    fn pool_names(&self) -> Vec<String> {
        items(&self.spec()["nodePools"]).iter().map(|pool| text(&pool["name"]).to_owned()).collect()
    }

    /// Starts a change to a flavor whose machines are stuck, and returns once they exist.
    async fn begin_stuck_change(&self) {
        self.sandbox.with(|cloud| cloud.switches.stuck_flavor = Some(LARGE.to_owned()));
        self.put(SHOP, &with_pool1("flavor", LARGE)).await.success().unwrap();
        let has_machines =
            |cloud: &mut Kubernikus| cloud.fleet.machines.iter().any(|machine| text(&machine.shape).starts_with(LARGE));
        eventually("the new machines", || self.sandbox.with(has_machines).then_some(())).await;
    }

    fn unstick(&self) {
        self.sandbox.with(|cloud| {
            cloud.switches.stuck_flavor = None;
            cloud.fleet.boot_all();
        });
    }

    /// `pool1` is first, with four ready machines made from `shape`; `pool2` has its own machine
    /// still; there is no other machine, and there was no gap.
    #[track_caller]
    fn assert_ends_with(&self, shape: &str) {
        assert_eq!(self.pool_names(), ["pool1", "pool2"]);
        let (machines, lowest) =
            self.sandbox.with(|cloud| (cloud.fleet.machines.clone(), cloud.fleet.capacity.lowest()));
        let is_right = |machine: &&poolshim::sandbox::Machine| {
            machine.is_ready
                && if machine.pool == "pool1" { text(&machine.shape).contains(shape) } else { machine.id == 5 }
        };
        assert_eq!((machines.iter().filter(is_right).count(), machines.len(), lowest), (5, 5, 5), "{machines:#?}");
    }
}

fn with_pool1(field: &str, value: impl Into<Value>) -> Value {
    let mut cluster = example_cluster();
    cluster["spec"]["nodePools"][0][field] = value.into();
    cluster
}

/// The other answer to each thing that is not known about a live region.
const UNKNOWNS: [fn(&mut Switches); 4] = [
    |_| {},
    |switches| switches.is_from_2018 = true,
    |switches| switches.cache_lag = Duration::from_millis(80),
    |switches| switches.has_metadata = false,
];

fn cordons(world: &World) -> usize {
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.cordoned.len())
}
