//! What the pods on a pool make of the next step: nothing is removed until they run elsewhere.

use std::collections::HashMap;

use super::{Action, Policy, Step, batches::choose, next_step};
use crate::{
    engine::{CloudNode, Member, NewNodes, Observation, Role},
    kubernetes::{Migration, Next, PoolNodes, Restore, Round, Selector, View},
    model::{Code, Goal, Problem},
};

/// The Kubernetes nodes of the observed pools.
#[derive(Default)]
pub struct Nodes {
    by_pool: HashMap<String, Vec<PoolNodes>>,
    /// Those of the pool that is yet to be created.
    pub wanted: NewNodes,
}

#[derive(Debug)]
pub enum Decision {
    Cloud(Step),
    /// Cordon, move, soak or uncordon.
    Kubernetes {
        pool: String,
        round: Round,
        /// How many of its nodes go, if not all.
        batch: Option<u32>,
    },
    /// [`goes_back`] says what follows.
    Stop(Problem),
}

impl Nodes {
    /// Takes in a new observation. `nodes_of` gives the nodes of each pool in it.
    pub fn update(&mut self, observation: &Observation, nodes_of: impl Fn(&str) -> Vec<PoolNodes>) {
        let pools = observation.members.iter().chain(&observation.takers);
        self.by_pool = pools.map(|pool| (pool.id.clone(), nodes_of(&pool.id))).collect();
    }

    pub fn of<'a>(&self, pools: impl IntoIterator<Item = &'a Member>) -> Selector {
        Selector::Any(
            pools.into_iter().flat_map(|pool| &self.by_pool[&pool.id]).map(|nodes| nodes.selector.clone()).collect(),
        )
    }

    /// Those that may be put back in service. Kubernetes goes on showing a deleted node as Ready for a while.
    pub fn staying(&self, pool: &Member) -> Selector {
        match pool.batches {
            Some(_) => selector(pool.nodes.iter().filter(|node| !node.is_leaving)),
            None => self.of([pool]),
        }
    }

    pub fn all(&self) -> Selector {
        Selector::Any(self.by_pool.values().flatten().map(|pool| pool.selector.clone()).collect())
    }

    /// The `successors` take the pods, or else the pool that is yet to be created.
    fn migration(&self, leaving: &[&Member], successors: Option<&[Member]>) -> Migration {
        let arriving = match successors {
            Some(pools) => pools.iter().flat_map(|pool| self.by_pool[&pool.id].clone()).collect(),
            None => self.wanted.templates.iter().cloned().map(PoolNodes::from).collect(),
        };
        Migration {
            leaving: self.of(leaving.iter().copied()),
            is_running: leaving.iter().any(|member| member.ready > 0),
            arriving,
        }
    }

    /// All that the rest of the change moves. `None` if it has no need of Kubernetes.
    pub fn whole_migration(&self, observation: &Observation, policy: Policy) -> Option<Migration> {
        let kept = observation.kept().filter(|_| !observation.needs_new_pool());
        let is_leaving = |member: &&Member| member.may_have_pods() && kept.is_none_or(|kept| kept.id != member.id);
        let leaving: Vec<_> = observation.members.iter().filter(is_leaving).collect();
        // New nodes must be seen to join. And once a pool's marks are cleared, nothing says that it may be cordoned.
        let has_nodes_to_see = kept.map_or(observation.target > 0, |kept| {
            (kept.role != Role::Settled && kept.may_have_pods()) || (policy.owes_pool && observation.target > 0)
        });
        let successors = if observation.goal == Goal::Removed {
            Some(&observation.takers[..])
        } else {
            kept.map(std::slice::from_ref)
        };
        (has_nodes_to_see || !leaving.is_empty()).then(|| self.migration(&leaving, successors))
    }
}

/// The observation, counting in the pools that are to remain only the nodes that Kubernetes too can use.
pub fn with_joined_nodes(observation: &Observation, policy: Policy, view: View, nodes: &Nodes) -> Observation {
    let mut joined = observation.clone();
    let kept = observation.kept().map(|kept| &kept.id);
    let leaving: Vec<_> = observation.alive().filter(|member| Some(&member.id) != kept).collect();
    let remaining = joined.members.iter_mut().filter(|member| Some(&member.id) == kept).chain(&mut joined.takers);
    for pool in remaining {
        // Beside an old pool, or in place of one that went first, its taints still matter. Afterwards it has proved itself.
        let is_untried = if leaving.is_empty() {
            policy.deletes_first || policy.owes_pool
        } else {
            pool.role == Role::Incoming || observation.goal == Goal::Removed
        };
        let (ready, fault) = if is_untried {
            view.usable_nodes(&nodes.by_pool[&pool.id], &nodes.of(leaving.iter().copied()))
        } else {
            (view.ready_nodes(&nodes.of([&*pool])), None)
        };
        if ready < pool.ready && pool.ready >= pool.batches.map_or(observation.needed(pool), |_| pool.count) {
            pool.unjoined = Some(fault.unwrap_or_else(|| "the others have not joined, or are not Ready".to_owned()));
        }
        pool.ready = pool.ready.min(ready);
    }
    joined
}

fn selector<'a>(nodes: impl Iterator<Item = &'a CloudNode>) -> Selector {
    Selector::ProviderIds(nodes.filter_map(|node| node.provider_id.clone()).collect())
}

/// The ids of the `count` nodes of a `pool` that are best drained next.
pub fn next_batch(pool: &Member, count: usize, view: View, nodes: &Nodes) -> Result<Vec<String>, Problem> {
    let ranks = view.ranks(&nodes.of([pool]));
    let rank = |node: &CloudNode| ranks.get(node.provider_id.as_deref()?).copied();
    // A node that Kubernetes does not seem to have may be one that it has under another id, with pods on it.
    let has_strangers = ranks.values().filter(|rank| rank.has_pods()).count()
        > pool.nodes.iter().filter_map(rank).filter(|rank| rank.has_pods()).count();
    let known = pool.nodes.iter().filter(|node| !has_strangers || rank(node).is_some());
    Some(choose(known, count, rank)).filter(|batch| batch.len() == count).ok_or_else(|| {
        Problem::new(Code::CannotDrain, "the pool's nodes cannot be told apart in Kubernetes by their `providerID`")
    })
}

/// `kubernetes` is `None` if the run does without it, or has not needed it yet.
pub fn decide(observation: &Observation, policy: Policy, kubernetes: Option<(View, &Nodes)>) -> Decision {
    let mut step = next_step(observation, policy);
    let Some((view, nodes)) = kubernetes else { return Decision::Cloud(step) };
    if let Step::Act(Action::DeleteNodes { pool, nodes: batch }) = &mut step
        && let Some(pool) = observation.pool(pool)
    {
        match next_batch(pool, batch.len(), view, nodes) {
            Ok(better) => *batch = better,
            Err(problem) => return Decision::Stop(problem),
        }
    }
    let on = |member: &Member, batch, next: Next| match next {
        Ok(round) => round.map(|round| Decision::Kubernetes { pool: member.id.clone(), round, batch }),
        Err(problem) => Some(Decision::Stop(problem)),
    };
    let restore = |member: &Member, extent| on(member, None, view.restore(&nodes.staying(member), extent));
    let drain = |pool: &str, batch: Option<&[String]>| {
        let successors = observation.successors_of(pool);
        // In a rollback, the old pool's record of its workloads stays for the last step: a pod may fail on a third pool.
        let uncordon = successors.into_iter().flatten().find_map(|successor| restore(successor, Restore::Cordons));
        uncordon.or_else(|| {
            let leaving = observation.pool(pool).filter(|member| member.may_have_pods())?;
            let count = batch.map(|ids| u32::try_from(ids.len()).unwrap_or(u32::MAX));
            let batch = batch.map(|ids| selector(leaving.nodes.iter().filter(|node| ids.contains(&node.id))));
            let has_room = observation.has_room_without(leaving, count.unwrap_or(leaving.count));
            on(leaving, count, view.drain(&nodes.migration(&[leaving], successors), batch.as_ref(), has_room))
        })
    };
    let reopen = || observation.alive().find_map(|member| restore(member, Restore::Cordons));
    let before = match &step {
        Step::Act(Action::Retire { pool, .. } | Action::Delete(pool)) => drain(pool, None),
        Step::Act(Action::DeleteNodes { pool, nodes }) => drain(pool, Some(nodes)),
        // The new pool has faltered, gone or is only partly there, and pods may have nowhere to run but on the old one.
        Step::AwaitReady { .. } | Step::AwaitRival(_) | Step::Act(Action::Create { .. }) => reopen(),
        Step::Act(action) if action.growth(observation).is_some() => reopen(),
        Step::Act(Action::Settle(_)) | Step::Done => {
            observation.kept().and_then(|kept| restore(kept, Restore::Workloads))
        }
        _ => None,
    };
    before.unwrap_or(Decision::Cloud(step))
}

impl Decision {
    /// Whether it must not be acted on unless the view of Kubernetes is current.
    pub fn rests_on_kubernetes(&self, observation: &Observation) -> bool {
        match self {
            Self::Cloud(Step::Act(action)) => {
                action.drains().and_then(|pool| observation.pool(pool)).is_some_and(Member::may_have_pods)
            }
            Self::Cloud(Step::AwaitReady { pool, .. }) => {
                observation.pool(pool).is_some_and(|pool| pool.unjoined.is_some())
            }
            Self::Cloud(_) => false,
            Self::Kubernetes { .. } | Self::Stop(_) => true,
        }
    }
}

/// Whether a change that has stopped for this reason is rolled back, if it still can be, or is parked.
pub fn goes_back(reason: Code, has_begun_to_move: bool) -> bool {
    match reason {
        Code::Aborted | Code::WorkloadFailed => true,
        Code::Interrupted => false,
        // Pods that have begun to move, and run, are moved back only when someone asks for that.
        _ => !has_begun_to_move,
    }
}
