//! What the harness needs to know of a cloud.

use std::time::Duration;

use futures_util::future::BoxFuture;
use poolshim::sandbox::{Capacity, Received, Simulated, kubernetes::Node};
use serde_json::Value;

/// A little over one poll.
pub const BOOT_TIME: Duration = Duration::from_secs(7);

/// An index into [`Drill::shapes`].
pub type Shape = usize;
pub const OLD: Shape = 0;
pub const NEW: Shape = 1;
pub const THIRD: Shape = 2;

/// The pool under test, as its client first knew it.
#[derive(Clone)]
pub struct Target {
    pub cluster: String,
    pub pool: String,
}

/// A pool as the cloud really has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Facts {
    pub shape: Value,
    pub ready: usize,
    /// Where pools are a list.
    pub place: Option<usize>,
    /// All else that the user set, with any mark of an unfinished change.
    pub settings: Value,
}

/// A client's request. It is given poolshim's URL, and a future that ends when poolshim is idle.
pub type Request = for<'a> fn(&'a str, &'a Target, Value, BoxFuture<'a, ()>) -> BoxFuture<'a, anyhow::Result<()>>;

/// One kind of operation that only this cloud has.
pub struct Special<C> {
    pub name: &'static str,
    /// Lines for the cloud's table.
    pub settings: &'static str,
    pub prepare: fn(&mut C),
    /// The cloud swaps the machines itself.
    pub is_in_place: bool,
    pub request: Request,
}

pub trait Drill: Simulated + Sized {
    const KIND: &'static str;
    /// The immutable field that changes.
    const FIELD: &'static str;
    const COUNT: &'static str = "count";
    /// An SDK's change of that field, and its wait.
    const REQUEST: Request;

    fn shapes() -> [Value; 3];

    /// A cluster with the pool under test, which is autoscaled where that can be, and one more.
    fn example() -> Self;

    /// As the example, with this many nodes in the pool under test. `None` if the cloud cannot delete a node by name.
    fn with_nodes(_count: usize) -> Option<Self> {
        None
    }

    fn target(&self) -> Target;

    /// The nodes of the pool under test.
    fn nodes_under_test(&self) -> Vec<Node>;

    fn specials() -> Vec<Special<Self>>;

    /// Adds a running pool of the first shape, in a cluster of its own if the cloud can have another.
    fn add_target(&mut self, number: usize) -> Target;

    /// Sends an SDK's change of the field once, and waits only for its answer.
    async fn send(url: &str, target: &Target, shape: Value) -> anyhow::Result<Received>;

    /// An SDK's delete of the pool.
    fn delete(_url: &str, _target: &Target) -> impl Future<Output = anyhow::Result<Received>> {
        async { anyhow::bail!("a pool in a list has no id to delete") }
    }

    /// The field as a client reads it.
    fn shown(url: &str, target: &Target) -> impl Future<Output = Value>;

    /// Every pool, less the other one, which must be as it was. `None` if the cluster is gone.
    fn pools(&self) -> Option<Vec<Facts>>;

    fn capacity(&mut self) -> &mut Capacity;

    /// New nodes of the second shape never become ready.
    fn stick(&mut self);

    /// There is room for one more node.
    fn limit_quota(&mut self);

    /// The newest node stops being ready.
    fn falter(&mut self);

    /// Undoes the three above.
    fn heal(&mut self);

    /// The user deletes the newest or the oldest of the pools under test, if there are two.
    fn delete_by_hand(&mut self, is_newest: bool) -> bool;

    /// Lists the temporary pool again, if pools are a list and it is not there.
    fn put_back_temporary_pool(&mut self) {}
}

/// Sets a switch, if this cloud has it.
pub fn flip(cloud: &mut impl Simulated, name: &str, value: impl Into<Value>) {
    let mut switches = serde_json::to_value(cloud.switches()).unwrap();
    if let Some(switch) = switches.get_mut(name) {
        *switch = value.into();
    }
    *cloud.switches() = serde_json::from_value(switches).unwrap();
}

/// A new pool that got no pods from an old one would shrink once it is settled, and rightly.
pub fn calm_the_autoscaler(cloud: &mut impl Simulated) {
    flip(cloud, "autoscaler_shrinks_idle_pools", false);
}
