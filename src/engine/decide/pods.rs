//! What the pods on a pool make of the next step: nothing is removed until they run elsewhere.

use std::collections::HashMap;

use super::{Action, Member, Observation, Policy, Role, Step, next_step};
use crate::{
    kubernetes::{Migration, Next, PoolNodes, Restore, Round, Selector, Template, View},
    model::{Code, Problem},
};

/// The members' nodes.
#[derive(Default)]
pub struct Nodes {
    pub by_member: HashMap<String, Vec<PoolNodes>>,
    /// For the pool that is yet to be created.
    pub wanted: Vec<Template>,
}

#[derive(Debug)]
pub enum Decision {
    Cloud(Step),
    /// Cordon, move, soak or uncordon.
    Kubernetes {
        pool: String,
        round: Round,
    },
    /// [`goes_back`] says what follows.
    Stop(Problem),
}

impl Nodes {
    pub fn of<'a>(&self, members: impl IntoIterator<Item = &'a Member>) -> Selector {
        Selector::Any(
            members
                .into_iter()
                .flat_map(|member| &self.by_member[&member.id])
                .map(|pool| pool.selector.clone())
                .collect(),
        )
    }

    pub fn all(&self) -> Selector {
        Selector::Any(self.by_member.values().flatten().map(|pool| pool.selector.clone()).collect())
    }

    /// `heir` takes the pods, or else the pool that is yet to be created.
    fn migration(&self, leaving: &[&Member], heir: Option<&Member>) -> Migration {
        let wanted = || self.wanted.iter().cloned().map(PoolNodes::from).collect();
        Migration {
            leaving: self.of(leaving.iter().copied()),
            is_running: leaving.iter().any(|member| member.ready > 0),
            arriving: heir.map_or_else(wanted, |heir| self.by_member[&heir.id].clone()),
        }
    }

    /// All that the rest of the change moves. `None` if it has no need of Kubernetes.
    pub fn whole_migration(&self, observation: &Observation) -> Option<Migration> {
        let heir = observation.kept().filter(|kept| kept.fits);
        let is_leaving = |member: &&Member| member.may_have_pods() && heir.is_none_or(|heir| heir.id != member.id);
        let leaving: Vec<_> = observation.members.iter().filter(is_leaving).collect();
        // New nodes must be seen to join. And once a pool's marks are cleared, nothing says that it may be cordoned.
        let has_nodes_to_see =
            heir.map_or(observation.target > 0, |heir| heir.role != Role::Settled && heir.may_have_pods());
        (has_nodes_to_see || !leaving.is_empty()).then(|| self.migration(&leaving, heir))
    }
}

/// The observation, counting in the pool that is to remain only the nodes that Kubernetes too can use.
pub fn with_joined_nodes(observation: &Observation, policy: Policy, view: View, nodes: &Nodes) -> Observation {
    let mut joined = observation.clone();
    let Some(kept) = observation.kept() else { return joined };
    let others: Vec<_> =
        observation.members.iter().filter(|member| member.id != kept.id && !member.vanishing).collect();
    // Beside an old pool, or in place of one that went first, its taints still matter. Afterwards it has proved itself.
    let is_untried = if others.is_empty() { policy.deletes_first } else { kept.role == Role::Incoming };
    let (ready, fault) = if is_untried {
        view.usable_nodes(&nodes.by_member[&kept.id], &nodes.of(others))
    } else {
        (view.ready_nodes(&nodes.of([kept])), None)
    };
    for member in joined.members.iter_mut().filter(|member| member.id == kept.id && ready < member.ready) {
        member.ready = ready;
        if kept.ready >= observation.needed(kept) {
            member.unjoined =
                Some(fault.clone().unwrap_or_else(|| "the others have not joined, or are not Ready".to_owned()));
        }
    }
    joined
}

/// `kubernetes` is `None` if the run does without it, or has not needed it yet.
pub fn decide(observation: &Observation, policy: Policy, kubernetes: Option<(View, &Nodes)>) -> Decision {
    let step = next_step(observation, policy);
    let Some((view, nodes)) = kubernetes else { return Decision::Cloud(step) };
    let on = |member: &Member, next: Next| match next {
        Ok(round) => round.map(|round| Decision::Kubernetes { pool: member.id.clone(), round }),
        Err(problem) => Some(Decision::Stop(problem)),
    };
    let restore = |member: &Member, extent| on(member, view.restore(&nodes.of([member]), extent));

    let before = match &step {
        Step::Act(Action::Retire { pool, .. } | Action::Delete(pool)) => {
            let (leaving, heir) =
                (observation.member(pool).filter(|member| member.may_have_pods()), observation.heir_of(pool));
            let drain = |leaving| on(leaving, view.drain(&nodes.migration(&[leaving], heir), heir.is_some()));
            // In a rollback, the heir's record stays for the last step: a pod may fail on a third pool.
            heir.and_then(|heir| restore(heir, Restore::Cordons)).or_else(|| leaving.and_then(drain))
        }
        // The new pool has faltered or gone, and pods may have nowhere to run but where they came from.
        Step::AwaitReady { .. } | Step::Act(Action::Create { .. }) => {
            let mut standing = observation.members.iter().filter(|member| !member.vanishing);
            standing.find_map(|member| restore(member, Restore::Cordons))
        }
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
        let member = |pool| observation.member(pool);
        match self {
            Self::Cloud(Step::Act(action)) => {
                action.removes().and_then(|pool| member(pool)).is_some_and(Member::may_have_pods)
            }
            Self::Cloud(Step::AwaitReady { pool, .. }) => member(pool).is_some_and(|member| member.unjoined.is_some()),
            Self::Cloud(_) => false,
            Self::Kubernetes { .. } | Self::Stop(_) => true,
        }
    }
}

/// Whether a change that has stopped for this reason is rolled back, if it still can be, or is parked.
pub fn goes_back(reason: Code, has_cordoned: bool) -> bool {
    match reason {
        Code::Aborted | Code::WorkloadFailed => true,
        Code::Interrupted => false,
        // Pods that have begun to move, and run, are moved back only when someone asks for that.
        _ => !has_cordoned,
    }
}
