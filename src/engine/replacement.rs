//! What the engine needs of a back end in order to replace or remove a pool.

use async_trait::async_trait;

use super::{Action, Observation};
use crate::{
    config::Strategy,
    kubernetes::{Kubernetes, PoolNodes, Template},
    model::{Goal, NewPool, Problem},
};

/// What the check of a new pool has found.
#[derive(Clone, Default)]
pub struct NewNodes {
    /// What its nodes will be like.
    pub templates: Vec<Template>,
    /// The most nodes that it and the old pool may have between them, if they may not both be whole.
    pub node_limit: Option<u32>,
}

/// One back end's side of one change to one pool. It knows how to make each write, and nothing of their order.
#[async_trait]
pub trait Replacement: Send + Sync {
    /// What one look at the cloud shows. The pool may be missing from it.
    type Snapshot: Send + Sync;

    /// Whether a deleted pool can hold its name and quota while the cloud no longer shows it. If not, a
    /// pool that is listed after its delete is another.
    const DELETED_POOLS_MAY_LINGER_UNSEEN: bool;

    /// Every id or name that stands for the pool, first the one that the request gave.
    fn ids(&self) -> &[String];

    /// Whether the client has asked for the old pool to go, and any pool that takes over is its own. The strategy
    /// then does not apply. Nor does a mark on the cloud tell of the change, so a run that stops leaves no cordon.
    fn is_removal(&self) -> bool;

    /// A look that can be acted on: it is no odd answer, and it shows the writes so far.
    async fn look(&self) -> Result<Self::Snapshot, Problem>;

    /// What its user calls the pool, if that is not its id.
    fn name(&self, _snapshot: &Self::Snapshot) -> Option<String> {
        None
    }

    /// Reduces a look to what the decision needs. Pure.
    fn observe(&self, snapshot: &Self::Snapshot, goal: Goal) -> Observation;

    /// Refuses a new pool that the cloud could not give, or says what its nodes will be like. It writes nothing.
    async fn check(
        &self,
        snapshot: &Self::Snapshot,
        new_pool: &NewPool,
        strategy: Strategy,
    ) -> Result<NewNodes, Problem>;

    /// Makes one write, and returns the cloud's id for that request. `NotReady` says that the cloud
    /// took the write and failed to carry it out, whatever it shows.
    async fn perform(&self, snapshot: &Self::Snapshot, goal: Goal, action: &Action) -> Result<Option<String>, Problem>;

    fn kubernetes(&self) -> Kubernetes;

    /// Which Kubernetes nodes are those of an observed pool, and what it gives them. One member may stand
    /// for several pools.
    fn nodes(&self, snapshot: &Self::Snapshot, member: &str) -> Vec<PoolNodes>;
}
