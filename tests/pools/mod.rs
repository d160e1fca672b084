//! One cluster's pools on a simulated cloud that only a provider calls. It deletes nodes under their pods.

use std::{collections::BTreeMap, marker::PhantomData, time::Duration};

use poolshim::sandbox::{
    Call, Fleet, Reply, Simulated,
    kubernetes::{Node, Size},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const CLUSTER: &str = "shop";

/// One cloud's API over the pools.
pub trait Api: Clone + PartialEq + Send + 'static {
    fn handle(cloud: &mut Pools, call: &Call) -> Reply;

    /// What it puts on each of a pool's nodes.
    fn labels(pool: &Pool) -> BTreeMap<String, String>;
}

#[derive(Clone, PartialEq)]
pub struct Cloud<A>(pub Pools, PhantomData<A>);

#[derive(Clone, Default, PartialEq)]
pub struct Pools {
    pub switches: Switches,
    pub all: Vec<Pool>,
    pub fleet: Fleet,
    made: u32,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Switches {
    pub boot_time: Duration,
    /// How long a deleted pool stays, with its nodes.
    pub delete_time: Duration,
    /// A pool of this size is accepted, and never gets a node.
    pub stuck_size: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pool {
    pub name: String,
    /// No other pool has had it.
    pub number: u32,
    pub size: String,
    pub count: usize,
    /// As its create had them.
    pub settings: Value,
    pub gone_at: Option<Duration>,
}

impl<A> Default for Cloud<A> {
    fn default() -> Self {
        Self(Pools::default(), PhantomData)
    }
}

impl Pools {
    pub fn named(&self, name: &str) -> Option<&Pool> {
        self.all.iter().find(|pool| pool.name == name)
    }

    /// `None` if the name is taken.
    pub fn create(&mut self, name: &str, size: &str, count: usize, settings: &Value) -> Option<Pool> {
        if self.named(name).is_some() {
            return None;
        }
        self.made += 1;
        let (size, settings) = (size.to_owned(), settings.clone());
        self.all.push(Pool { name: name.to_owned(), number: self.made, size, count, settings, gone_at: None });
        self.scale(name, count);
        self.named(name).cloned()
    }

    pub fn scale(&mut self, name: &str, count: usize) {
        let pool = self.all.iter_mut().find(|pool| pool.name == name).unwrap();
        let boot_time = (self.switches.stuck_size.as_ref() != Some(&pool.size)).then_some(self.switches.boot_time);
        pool.count = count;
        self.fleet.scale(CLUSTER, name, count, &json!(pool.size), boot_time);
        self.fleet.advance(self.fleet.now());
    }

    pub fn delete(&mut self, name: &str) {
        let gone_at = self.fleet.after(self.switches.delete_time);
        for pool in self.all.iter_mut().filter(|pool| pool.name == name) {
            pool.gone_at.get_or_insert(gone_at);
        }
        self.advance(self.fleet.now());
    }

    pub fn is_ready(&self, pool: &Pool) -> bool {
        self.fleet.ready(CLUSTER, &pool.name) == pool.count
    }

    /// Each as its name, count and size.
    pub fn shown(&self) -> Vec<String> {
        self.all.iter().map(|pool| format!("{} {}x{}", pool.name, pool.count, pool.size)).collect()
    }

    fn advance(&mut self, now: Duration) {
        self.fleet.advance(now);
        self.all.retain(|pool| pool.gone_at.is_none_or(|gone_at| gone_at > now));
        self.fleet.remove(|machine| self.all.iter().all(|pool| pool.name != machine.pool));
    }
}

impl<A: Api> Simulated for Cloud<A> {
    type Switches = Switches;

    fn switches(&mut self) -> &mut Switches {
        &mut self.0.switches
    }

    fn advance(&mut self, now: Duration) {
        self.0.advance(now);
    }

    fn handle(&mut self, call: &Call) -> Reply {
        A::handle(&mut self.0, call)
    }

    fn error(&self, status: u16, message: &str) -> Reply {
        Reply::json(status, json!({"message": message}))
    }

    fn report(&self) -> Value {
        self.0.fleet.report(self.0.shown())
    }

    fn nodes(&self) -> Vec<Node> {
        let size = Size { cpus: 2, mebibytes: 4096 };
        let of_pool = |name: &str| Node { labels: A::labels(self.0.named(name).unwrap()), size, ..Node::default() };
        self.0.fleet.nodes(|id| format!("simulated://{id}"), |machine| of_pool(&machine.pool))
    }
}
