//! What the engine needs of a cloud in order to replace a pool.

use std::collections::HashMap;

use async_trait::async_trait;

use super::{Action, Observation};
use crate::{
    config::Strategy,
    kubernetes::{Kubernetes, PoolNodes, Template},
    model::{Code, Object, Problem},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// The pool as the request wants it.
    Wanted,
    /// The pool as it was: a rollback.
    Original,
}

/// One cloud's side of one wanted change to one pool.
#[async_trait]
pub trait Change: Send + Sync {
    /// What one look at the cloud shows.
    type Seen: Send + Sync;

    /// Whether a deleted pool can hold its name and quota while the cloud no longer shows it. If not, a
    /// delete is over once it is performed, and a pool that is listed after that is another.
    const DELETED_POOLS_MAY_LINGER_UNSEEN: bool = true;

    /// The client has asked for the pool to go, and any pool that takes over is its own. The strategy then does
    /// not apply. Nor does anything on the cloud mark the change, so a run that stops leaves no cordon.
    const IS_REMOVAL: bool = false;

    /// `Conflict` says that the pool is gone.
    async fn look(&self) -> Result<Self::Seen, Problem>;

    /// Reduces a look to what the decision needs. Pure.
    fn assess(&self, seen: &Self::Seen, aim: Aim) -> Observation;

    /// Refuses a new pool that the cloud could not give, or says what its nodes will be like. Writes nothing.
    async fn check(&self, seen: &Self::Seen, strategy: Strategy) -> Result<Vec<Template>, Problem>;

    /// Makes one write, and returns the cloud's id for that request. `NotReady` says that the cloud
    /// took the write and failed to carry it out, whatever it shows.
    async fn perform(&self, seen: &Self::Seen, aim: Aim, action: &Action) -> Result<Option<String>, Problem>;

    /// The wanted pool in the API's terms, for a person who has to create it.
    fn successor(&self, seen: &Self::Seen) -> Object;

    fn kubernetes(&self) -> Kubernetes;

    /// Which Kubernetes nodes are those of a member, and what it gives them. A member may stand for several pools.
    fn nodes(&self, seen: &Self::Seen, member: &str) -> Vec<PoolNodes>;
}

pub(super) fn nodes_by_member<C: Change>(
    change: &C,
    seen: &C::Seen,
    observation: &Observation,
) -> HashMap<String, Vec<PoolNodes>> {
    observation.members.iter().map(|member| (member.id.clone(), change.nodes(seen, &member.id))).collect()
}

/// For a cloud that keeps a cluster's last pool. It has this many `pools`.
pub fn require_another_pool(strategy: Strategy, pools: usize) -> Result<(), Problem> {
    if strategy == Strategy::DeleteFirst && pools <= 1 {
        let reason = "`strategy = \"delete-first\"` cannot delete a cluster's only pool; add another, or use `surge`";
        return Err(Problem::new(Code::InvalidChange, reason));
    }
    Ok(())
}
