//! The next step of a change, from what the cloud and Kubernetes show and nothing else.
//!
//! There is no stored position in a plan, so a first run, a resumed one and a rollback are the same
//! question: which pool should remain, and what stands between here and that?

mod batches;
mod pods;

use super::observation::{Member, Observation, Role};
use crate::{
    config::{Drain, Replace, Strategy},
    model::{Batches, Goal, NewPool, id_order},
};

pub use self::pods::{Decision, Nodes, decide, goes_back, next_batch, with_joined_nodes};

/// How one run goes about its goal.
#[derive(Clone, Copy, Default)]
pub struct Policy<'a> {
    pub drains: bool,
    pub deletes_first: bool,
    /// The wanted pool, as last observed.
    pub new_pool: Option<&'a NewPool>,
    /// poolshim has removed the old pool ahead of its successor, so it owes the new pool even if the cloud
    /// shows no trace of either.
    pub owes_pool: bool,
    /// See [`NewNodes::node_limit`](super::NewNodes::node_limit).
    pub node_limit: Option<u32>,
    /// The cloud has just refused to add this many nodes to a pool at once, as when others have used up the quota.
    pub refused_growth: Option<u32>,
}

impl<'a> Policy<'a> {
    /// For a run that has only this observation to go by.
    pub fn new(observation: &'a Observation, settings: &Replace) -> Self {
        Self {
            drains: settings.drain != Drain::Skip,
            deletes_first: settings.strategy == Strategy::DeleteFirst && observation.goal == Goal::Wanted,
            new_pool: observation.new_pool.as_ref(),
            owes_pool: false,
            node_limit: None,
            refused_growth: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Act(Action),
    AwaitReady {
        pool: String,
        ready: u32,
        needed: u32,
    },
    AwaitGone(String),
    /// The cloud is removing some of this pool's nodes.
    AwaitNodesGone(String),
    /// Processes that share no journal have each retired the pool that the other meant to keep. Once no
    /// DELETE of theirs can be on its way, this action takes one pool back.
    AwaitRival(Action),
    Done,
    /// No pool is left to work from.
    Lost,
    /// Not even one new node is allowed, and the strategy lets no old one go first.
    NoRoom,
}

/// One write. Each but `Create` can be repeated without harm.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Mark the pool as outgoing, and free whatever its successor needs, such as its name.
    SetAside(String),
    /// Create the incoming pool, marked from birth, at the target count or with a `first_batch` of so many nodes.
    Create {
        pool: Box<NewPool>,
        is_temporary: bool,
        first_batch: Option<(u32, Batches)>,
    },
    /// Mark the pool as one that changes in batches, and turn its autoscaler off. A `count` above its own grows it,
    /// under its real name.
    Resize {
        pool: String,
        count: u32,
        batches: Batches,
    },
    /// Give the pool another name, so that the one which is to grow can have its own.
    YieldName(String),
    /// Delete the nodes with these ids, and lower the count by as many.
    DeleteNodes {
        pool: String,
        nodes: Vec<String>,
    },
    /// Bring the incoming pool's mutable fields up to date.
    Configure(String),
    /// Pin the autoscaler's bounds to the count, or it would answer the drain with new nodes.
    Freeze(String),
    /// Pass on to the successor whatever only one pool may bear, then mark the pool as retired.
    Retire {
        pool: String,
        successor: Option<String>,
    },
    Delete(String),
    /// Give the one remaining pool its wanted fields and clear its marks.
    Settle(String),
}

impl Action {
    /// The pool that it writes to, unless it creates one.
    pub fn pool(&self) -> Option<&str> {
        match self {
            Self::Create { .. } => None,
            Self::SetAside(pool)
            | Self::Configure(pool)
            | Self::Freeze(pool)
            | Self::YieldName(pool)
            | Self::Resize { pool, .. }
            | Self::DeleteNodes { pool, .. }
            | Self::Retire { pool, .. }
            | Self::Delete(pool)
            | Self::Settle(pool) => Some(pool),
        }
    }

    /// How many nodes it adds to a pool that exists.
    pub fn growth(&self, observation: &Observation) -> Option<u32> {
        let Self::Resize { pool, count, .. } = self else { return None };
        count.checked_sub(observation.pool(pool)?.count).filter(|growth| *growth > 0)
    }

    /// The pool that may lose some or all of its nodes by it.
    pub fn drains(&self) -> Option<&String> {
        if let Self::DeleteNodes { pool, .. } = self { Some(pool) } else { self.removes() }
    }

    /// The pool that may lose all its nodes by it.
    pub fn removes(&self) -> Option<&String> {
        match self {
            Self::Retire { pool, .. } | Self::Delete(pool) => Some(pool),
            _ => None,
        }
    }
}

/// The next step on the cloud. [`decide`] puts the pods' steps before it.
pub fn next_step(observation: &Observation, policy: Policy) -> Step {
    match observation.kept() {
        Some(kept) => step_towards(kept, observation, policy),
        None if observation.goal == Goal::Removed => step_of_removal(observation, policy),
        None => step_with_no_pool_to_keep(observation, policy),
    }
}

fn step_towards(kept: &Member, observation: &Observation, policy: Policy) -> Step {
    // Without marks, only the debt says that the one pool is new.
    let is_new = kept.role == Role::Incoming || (policy.owes_pool && kept.fits && kept.role == Role::Settled);
    if let Some(step) = batches::step_to_free_name(kept, observation) {
        return step;
    }
    // Even one of the wrong shape: once the old pool is gone, this is where its fields come from.
    if is_new && !kept.is_configured {
        return Step::Act(Action::Configure(kept.id.clone()));
    }
    let needed = observation.needed(kept);
    let is_ready = kept.ready >= needed;
    let others: Vec<_> = observation.alive().filter(|member| member.id != kept.id).collect();
    if let Some(step) = batches::step_to_grow(kept, &others, observation, policy) {
        return step;
    }
    if let Some(other) = others.iter().find(|other| is_ready || other.serves_nothing()) {
        let is_unmarked = other.role == Role::Settled && !other.is_retired;
        return Step::Act(if is_unmarked {
            Action::SetAside(other.id.clone())
        } else {
            remove(other, Some(kept), policy)
        });
    }
    if !is_ready && (((is_new || kept.batches.is_some()) && kept.fits) || !others.is_empty()) {
        return Step::AwaitReady { pool: kept.id.clone(), ready: kept.ready, needed };
    }
    if let Some(wait) = await_deleted(observation) {
        return wait;
    }
    let pool = kept.id.clone();
    match (kept.fits, kept.role) {
        _ if kept.is_temporary => create(policy, false, None),
        (true, Role::Settled) if kept.is_configured => Step::Done,
        (true, _) => Step::Act(Action::Settle(pool)),
        (false, Role::Outgoing) => match batches::step_to_begin(kept, observation, policy) {
            Some(step) => step,
            None if policy.deletes_first => Step::Act(remove(kept, None, policy)),
            None => create(policy, observation.moves_via_temporary, None),
        },
        (false, _) => Step::Act(Action::SetAside(pool)),
    }
}

/// Every member is retired, or there is none.
fn step_with_no_pool_to_keep(observation: &Observation, policy: Policy) -> Step {
    let oldest = observation.alive().min_by_key(|member| (member.role == Role::Incoming, id_order(&member.id)));
    match oldest {
        None if policy.owes_pool => await_deleted(observation).unwrap_or_else(|| create(policy, false, None)),
        None => await_deleted(observation).filter(|_| policy.deletes_first).unwrap_or(Step::Lost),
        Some(pool) if observation.alive().count() > 1 => Step::AwaitRival(Action::SetAside(pool.id.clone())),
        Some(pool) if policy.deletes_first && !pool.fits => Step::Act(Action::Delete(pool.id.clone())),
        Some(pool) => Step::Act(Action::SetAside(pool.id.clone())),
    }
}

fn step_of_removal(observation: &Observation, policy: Policy) -> Step {
    // The pool that the client sees is the first, and goes last, so that a failure brings no hidden one to light.
    let Some(member) = observation.alive().last() else { return await_deleted(observation).unwrap_or(Step::Done) };
    match observation.takers.iter().find(|taker| taker.ready < taker.count) {
        Some(taker) => Step::AwaitReady { pool: taker.id.clone(), ready: taker.ready, needed: taker.count },
        None => Step::Act(remove(member, None, policy)),
    }
}

/// The next write on a pool's way out.
fn remove(member: &Member, successor: Option<&Member>, policy: Policy) -> Action {
    let pool = member.id.clone();
    if member.is_retired {
        Action::Delete(pool)
    } else if policy.drains && member.autoscales && member.may_have_pods() {
        Action::Freeze(pool)
    } else {
        Action::Retire { pool, successor: successor.map(|successor| successor.id.clone()) }
    }
}

fn create(policy: Policy, is_temporary: bool, first_batch: Option<(u32, Batches)>) -> Step {
    policy
        .new_pool
        .map_or(Step::Lost, |pool| Step::Act(Action::Create { pool: pool.clone().into(), is_temporary, first_batch }))
}

/// A pool that is being deleted may still hold a name and quota.
fn await_deleted(observation: &Observation) -> Option<Step> {
    observation.members.iter().find(|member| member.is_deleting).map(|member| Step::AwaitGone(member.id.clone()))
}

#[cfg(test)]
mod batches_tests;
#[cfg(test)]
mod tests;
