//! What a change will do, in words, before it is made. It plays [`next_step`] against a cloud in which every
//! write succeeds, so it cannot tell of other steps than a run would take. Pure.

use std::fmt;

use serde::Serialize;

use super::{
    decide::{Action, Policy, Step, next_step},
    observation::{CloudNode, Member, Observation, Role},
};
use crate::{
    config::{Drain, Replace},
    kubernetes::Prospect,
    model::counted,
};

const IN_PLACE: &str =
    "update the pool in place; if it shrinks, the cloud chooses the nodes, and poolshim evicts nothing";

const REPEAT: &str = "go on in the same way, batch by batch, until only the last batch is left";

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
    pub overlap: Option<Overlap>,
}

/// How the old pool and the new one share the time and the quota.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Overlap {
    /// In how many goes the old nodes are removed.
    pub batches: u32,
    /// The most that both pools have between them, and so are billed for.
    pub most_nodes: u32,
}

impl fmt::Display for Overlap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let batches = if self.batches > 1 { format!("in {} batches", self.batches) } else { "all at once".to_owned() };
        write!(
            formatter,
            "the old nodes go {batches}, and at most {} are billed at once",
            counted(self.most_nodes, "node")
        )
    }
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
        Self { summary, steps, extra_nodes: 0, workloads: Vec::new(), caution: None, nodes: None, overlap: None }
    }

    /// What is left to do from this observation. For `limit`, see [`NewNodes::node_limit`](super::NewNodes::node_limit).
    pub fn new(summary: String, observation: &Observation, settings: &Replace, limit: Option<u32>) -> Self {
        let nodes = |cloud: &Observation| cloud.alive().map(|member| member.count).sum::<u32>();
        let (mut cloud, mut most_nodes) = (observation.clone(), nodes(observation));
        let (mut steps, mut partial_batches) = (Vec::from_iter(describe_kept(observation)), 0);
        loop {
            let policy =
                Policy { owes_pool: cloud.members.is_empty(), node_limit: limit, ..Policy::new(observation, settings) };
            let step = next_step(&cloud, policy);
            let is_batch = matches!(step, Step::Act(Action::DeleteNodes { .. }));
            partial_batches += u32::from(is_batch);
            match &step {
                _ if is_batch && partial_batches == 2 => steps.push(REPEAT.to_owned()),
                Step::Act(Action::DeleteNodes { .. } | Action::Resize { .. })
                    if partial_batches >= 2 && cloud.members.len() > 1 => {}
                _ => steps.extend(describe(&step, &cloud, settings)),
            }
            if !play(&step, &mut cloud) {
                break;
            }
            most_nodes = most_nodes.max(nodes(&cloud));
        }
        if steps.is_empty() {
            return Self::in_place(summary);
        }
        let before = observation.alive().map(Member::full_count).max().unwrap_or_default();
        let counts = NodeCounts { before, after: observation.target };
        let (extra_nodes, overlap) =
            (most_nodes - nodes(observation), Some(Overlap { batches: partial_batches + 1, most_nodes }));
        Self { steps, extra_nodes, nodes: Some(counts), overlap, ..Self::in_place(summary) }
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
    let nodes = kept.batches.map_or(observation.needed(kept), |_| kept.count);
    is_unfinished.then(|| format!("keep {pool}, and wait until it has {}", counted(nodes, "ready node")))
}

fn describe(step: &Step, cloud: &Observation, settings: &Replace) -> Vec<String> {
    const WAIT: &str = "wait until they are ready";
    let Step::Act(action) = step else { return Vec::new() };
    let member = action.pool().and_then(|pool| cloud.pool(pool));
    match (action, member) {
        (Action::Create { is_temporary, first_batch, .. }, _) => {
            let pool = if *is_temporary { "the temporary pool" } else { "the new pool" };
            let count = first_batch.map_or(cloud.target, |(count, _)| count);
            vec![format!("create {pool}, of {}", counted(count, "node")), WAIT.to_owned()]
        }
        (Action::Resize { count, .. }, Some(member)) if *count > member.count => {
            vec![format!("grow {} to {}, and {WAIT}", cloud.part_of(member), counted(*count, "node"))]
        }
        (Action::Delete(_), Some(member)) => describe_removal(member, None, cloud, settings),
        (Action::DeleteNodes { nodes, .. }, Some(member)) => {
            describe_removal(member, nodes.len().try_into().ok(), cloud, settings)
        }
        _ => Vec::new(),
    }
}

/// Of a `batch` of a pool's nodes, or else of the pool.
fn describe_removal(member: &Member, batch: Option<u32>, cloud: &Observation, settings: &Replace) -> Vec<String> {
    let (pool, nodes) = (cloud.part_of(member), batch.unwrap_or(member.count));
    let (drain, delete) = match batch {
        Some(_) => {
            let some = format!("{} of {pool}", counted(nodes, "node"));
            let cordoned = if cloud.has_room_without(member, nodes) { pool.to_string() } else { some.clone() };
            (format!("cordon {cordoned} and move the pods off {}", counted(nodes, "node")), format!("delete {some}"))
        }
        None => (format!("cordon {pool} and move its pods"), format!("delete {pool}, of {}", counted(nodes, "node"))),
    };
    let drain = [
        format!("{drain}, within their disruption budgets"),
        format!("see that they stay Ready for {}", humantime::format_duration(settings.soak)),
    ];
    let drain = drain.into_iter().filter(|_| settings.drain != Drain::Skip && member.may_have_pods());
    let has_gap = nodes > 0 && !cloud.has_room_without(member, nodes);
    let gap = if has_gap { "; pods that fit on no other node are down until the new nodes are ready" } else { "" };
    drain.chain([format!("{delete}{gap}")]).collect()
}

/// Does to the observation what the step would do to the cloud. Returns whether another step follows.
fn play(step: &Step, cloud: &mut Observation) -> bool {
    let target = cloud.target;
    let mut change = |id: &str, change: &dyn Fn(&mut Member)| {
        cloud.members.iter_mut().filter(|member| member.id == id).for_each(change);
    };
    match step {
        Step::Done | Step::Lost | Step::NoRoom => return false,
        Step::AwaitRival(action) => return play(&Step::Act(action.clone()), cloud),
        Step::AwaitReady { pool, needed, .. } => change(pool, &|pool| come_up(pool, *needed)),
        Step::AwaitNodesGone(pool) => change(pool, &|pool| come_up(pool, pool.count)),
        Step::Act(Action::Resize { pool, count, batches }) => {
            change(pool, &|pool| (pool.count, pool.batches, pool.autoscales) = (*count, Some(*batches), false));
        }
        Step::Act(Action::DeleteNodes { pool, nodes }) => change(pool, &|pool| {
            pool.count -= u32::try_from(nodes.len()).unwrap_or(pool.count);
            come_up(pool, pool.count);
        }),
        Step::Act(Action::SetAside(pool)) => {
            change(pool, &|pool| (pool.role, pool.is_retired, pool.holds_name) = (Role::Outgoing, false, false));
        }
        Step::Act(Action::YieldName(pool)) => change(pool, &|pool| pool.holds_name = false),
        Step::Act(Action::Configure(pool)) => {
            change(pool, &|pool| {
                (pool.is_configured, pool.count) = (true, pool.batches.map_or(target, |_| pool.count));
            });
        }
        Step::Act(Action::Freeze(pool)) => change(pool, &|pool| pool.autoscales = false),
        Step::Act(Action::Retire { pool, .. }) => change(pool, &|pool| pool.is_retired = true),
        Step::Act(Action::Settle(pool)) => {
            change(pool, &|pool| (pool.role, pool.is_configured, pool.batches) = (Role::Settled, true, None));
        }
        Step::AwaitGone(pool) | Step::Act(Action::Delete(pool)) => cloud.members.retain(|member| member.id != *pool),
        Step::Act(Action::Create { is_temporary, first_batch, .. }) => cloud.members.push(Member {
            id: if *is_temporary { "(temporary)" } else { "(new)" }.to_owned(),
            role: Role::Incoming,
            is_temporary: *is_temporary,
            fits: true,
            is_configured: true,
            count: first_batch.map_or(target, |(count, _)| count),
            batches: first_batch.map(|(_, batches)| batches),
            ..Member::default()
        }),
    }
    true
}

/// Leaves a pool with this many nodes, all of them ready.
fn come_up(pool: &mut Member, nodes: u32) {
    pool.ready = nodes;
    pool.nodes = vec![CloudNode { is_ready: true, ..CloudNode::default() }; nodes as usize];
}
