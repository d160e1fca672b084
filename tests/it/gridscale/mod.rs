//! The gridscale adapter, judged by the sandbox's final state.

mod recordings;
mod replace;
mod translate;

use poolshim::sandbox::{
    Client, Effect, Fault, Received, Sandbox,
    gridscale::{
        DATABASE, FLAT_FIXED, FLAT_MUTABLE, Gridscale, POOLS_FIXED, POOLS_MUTABLE, SERVICES, Switches, USER, client,
        example_parameters, patch_and_wait,
    },
    items, text,
};
use serde_json::{Value, json};

use crate::support::{Home, Poolshim, TOKEN, assert_contains, assert_problem, eventually, writes};

pub struct World {
    pub sandbox: Sandbox<Gridscale>,
    pub poolshim: Poolshim,
    pub id: String,
}

impl World {
    pub async fn start(template: &str, flip: impl FnOnce(&mut Switches)) -> Self {
        let mut switches = Switches::default();
        flip(&mut switches);
        Self::of(Gridscale::with_example(switches, template), "").await
    }

    async fn of(cloud: Gridscale, settings: &str) -> Self {
        let id = cloud.services.keys()[0].clone();
        let sandbox = Sandbox::start(cloud).await.unwrap();
        Self { poolshim: Self::home(&sandbox, settings).serve().await, sandbox, id }
    }

    fn home(sandbox: &Sandbox<Gridscale>, settings: &str) -> Home {
        Home::new("gridscale", &sandbox.url(), settings)
            .with_variable("GRIDSCALE_UUID", USER)
            .with_variable("GRIDSCALE_TOKEN", TOKEN)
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

    fn path(&self) -> String {
        format!("{SERVICES}/{}", self.id)
    }

    async fn patch(&self, parameters: &Value) -> Received {
        self.sdk().send("PATCH", &self.path(), &json!({"parameters": parameters})).await.unwrap()
    }

    async fn apply(&self, parameters: &Value) -> anyhow::Result<()> {
        patch_and_wait(&self.sdk(), &self.id, &json!({"parameters": parameters})).await
    }

    pub fn parameters(&self) -> Value {
        self.sandbox.with(|cloud| cloud.services[0].parameters.clone())
    }

    /// The cluster has these parameters and just their machines, all ready, and there was no gap.
    #[track_caller]
    pub fn assert_ends_with(&self, parameters: &Value) {
        assert_eq!(&self.parameters(), parameters);
        let (machines, lowest) =
            self.sandbox.with(|cloud| (cloud.fleet.machines.clone(), cloud.fleet.capacity.lowest()));
        let mut expected = 0;
        for pool in items(&parameters["pools"]) {
            let storage = format!("{} GB storage", pool["storage"]);
            let right = machines.iter().filter(|machine| {
                pool["name"] == machine.pool && machine.is_ready && text(&machine.shape).ends_with(&storage)
            });
            assert_eq!(pool["count"], right.count(), "{machines:#?}");
            expected += poolshim::sandbox::count(&pool["count"]);
        }
        assert_eq!((machines.len(), lowest), (expected, 3), "{machines:#?}");
    }
}

/// The example's list, with changes to its first pool.
pub fn with_pool0(changes: &Value) -> Value {
    let mut parameters = example_parameters(POOLS_FIXED);
    parameters["pools"][0].as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    parameters
}

/// The other answer to each thing that is not known about the cloud.
const UNKNOWNS: [fn(&mut Switches); 10] = [
    |_| {},
    |switches| switches.parameters_merge = true,
    |switches| switches.count_rule_spans_pools = false,
    |switches| switches.count_rule_holds_for_one_pool = false,
    |switches| switches.adds_and_removals_stand_alone = false,
    |switches| switches.requests_are_done_early = true,
    |switches| switches.failures_keep_parameters = false,
    |switches| switches.lists_pools_in_reverse = true,
    |switches| switches.servers_are_visible = false,
    |switches| switches.servers_have_pool_labels = false,
];
