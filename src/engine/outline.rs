//! What a change will do, in words, before it is made. It plays [`next_step`] against a cloud in which every
//! write succeeds, so it cannot tell of other steps than a run would take. Pure.

use serde::Serialize;

use super::{
    decide::{Action, Policy, Step, next_step},
    observation::{Member, Observation, Role},
};
use crate::{
    config::{Drain, Replace},
    kubernetes::Prospect,
};

const IN_PLACE: &str =
    "update the pool in place; if it shrinks, the cloud chooses the nodes, and poolshim evicts nothing";

#[derive(Clone, Debug, Serialize)]
pub struct Outline {
    /// Completes "cannot ...".
    pub summary: String,
    pub steps: Vec<String>,
    /// Beyond those that the cluster has, at the busiest moment.
    pub extra_nodes: u32,
    /// What the move will do to each workload.
    pub workloads: Vec<Prospect>,
    /// What the user must do besides.
    pub caution: Option<String>,
    /// `None` for a change that the API can make itself.
    #[serde(skip)]
    pub nodes: Option<NodeCounts>,
}

/// How many nodes a pool has, and how many it is to end with.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct NodeCounts {
    pub before: u32,
    pub after: u32,
}

impl Outline {
    /// For a change that the API can make itself.
    pub fn in_place(summary: String) -> Self {
        let steps = vec![IN_PLACE.to_owned()];
        Self { summary, steps, extra_nodes: 0, workloads: Vec::new(), caution: None, nodes: None }
    }

    /// What is left to do from this observation.
    pub fn new(summary: String, observation: &Observation, settings: &Replace) -> Self {
        let nodes = |cloud: &Observation| cloud.alive().map(|member| member.count).sum::<u32>();
        let (mut cloud, mut most_nodes) = (observation.clone(), nodes(observation));
        let mut steps = Vec::from_iter(describe_kept(observation));
        loop {
            let step =
                next_step(&cloud, Policy { owes_pool: cloud.members.is_empty(), ..Policy::new(observation, settings) });
            steps.extend(describe(&step, &cloud, settings));
            if !play(&step, &mut cloud) {
                break;
            }
            most_nodes = most_nodes.max(nodes(&cloud));
        }
        if steps.is_empty() {
            return Self::in_place(summary);
        }
        let before = observation.alive().map(|member| member.count).max().unwrap_or_default();
        let counts = NodeCounts { before, after: observation.target };
        Self { steps, extra_nodes: most_nodes - nodes(observation), nodes: Some(counts), ..Self::in_place(summary) }
    }
}

/// Which pool an unfinished change goes on from.
fn describe_kept(observation: &Observation) -> Option<String> {
    let kept = observation.kept()?;
    let is_unfinished = observation.alive().count() > 1 || (kept.fits && kept.role != Role::Settled);
    // With no marks, a pool that has come back looks like one that never left.
    let pool = if observation.moves_via_temporary && !kept.is_temporary {
        "the pool itself".to_owned()
    } else {
        observation.part_of(kept).to_string()
    };
    is_unfinished.then(|| format!("keep {pool}, and see that its {} nodes are ready", observation.needed(kept)))
}

fn describe(step: &Step, cloud: &Observation, settings: &Replace) -> Vec<String> {
    match step {
        Step::Act(Action::Create { is_temporary, .. }) => {
            let pool = if *is_temporary { "the temporary pool" } else { "the new pool" };
            vec![format!("create {pool}, of {} nodes", cloud.target), "wait until they are ready".to_owned()]
        }
        Step::Act(Action::Delete(pool)) => {
            let member = cloud.pool(pool).expect("a step names an observed pool");
            let (pool, nodes) = (cloud.part_of(member), member.count);
            let drain = [
                format!("cordon {pool} and move its pods, within their disruption budgets"),
                format!("see that they stay Ready for {}", humantime::format_duration(settings.soak)),
            ];
            let drain = drain.into_iter().filter(|_| settings.drain != Drain::Skip && member.may_have_pods());
            let is_last = nodes > 0 && cloud.members.len() == 1;
            let gap =
                if is_last { "; pods that fit on no other pool are down until the new nodes are ready" } else { "" };
            drain.chain([format!("delete {pool}, of {nodes} nodes{gap}")]).collect()
        }
        _ => Vec::new(),
    }
}

/// Does to the observation what the step would do to the cloud. Returns whether another step follows.
fn play(step: &Step, cloud: &mut Observation) -> bool {
    let target = cloud.target;
    let mut change = |id: &str, change: &dyn Fn(&mut Member)| {
        cloud.members.iter_mut().filter(|member| member.id == id).for_each(change);
    };
    match step {
        Step::Done | Step::Lost => return false,
        Step::AwaitRival(action) => return play(&Step::Act(action.clone()), cloud),
        Step::AwaitReady { pool, needed, .. } => change(pool, &|pool| pool.ready = *needed),
        Step::Act(Action::SetAside(pool)) => {
            change(pool, &|pool| (pool.role, pool.is_retired) = (Role::Outgoing, false));
        }
        Step::Act(Action::Configure(pool)) => change(pool, &|pool| (pool.is_configured, pool.count) = (true, target)),
        Step::Act(Action::Freeze(pool)) => change(pool, &|pool| pool.autoscales = false),
        Step::Act(Action::Retire { pool, .. }) => change(pool, &|pool| pool.is_retired = true),
        Step::Act(Action::Settle(pool)) => {
            change(pool, &|pool| (pool.role, pool.is_configured) = (Role::Settled, true));
        }
        Step::AwaitGone(pool) | Step::Act(Action::Delete(pool)) => cloud.members.retain(|member| member.id != *pool),
        Step::Act(Action::Create { is_temporary, .. }) => cloud.members.push(Member {
            id: if *is_temporary { "(temporary)" } else { "(new)" }.to_owned(),
            role: Role::Incoming,
            is_temporary: *is_temporary,
            fits: true,
            is_configured: true,
            count: target,
            ..Member::default()
        }),
    }
    true
}
