//! What to do next to empty a pool's nodes, or to put them back in service. Pure.
//!
//! There is no stored position: each round follows from the cluster as it is, with the marks that
//! earlier rounds left on it. A drain can therefore stop and carry on anywhere, in any process.

mod health;
mod history;
mod moves;
mod restore;
mod soak;
#[cfg(test)]
mod tests;
mod write;

use std::collections::HashMap;

use indexmap::IndexSet;

use self::{
    health::{Health, Room},
    moves::Moves,
};
use super::{
    Migration, Selector, View,
    cluster::{Cordon, Node, NodeMarks, Trouble},
    plan::{Certainty, Method, Survey, refuse},
    pool::count,
};
use crate::model::{Code, Problem, listed};

pub use self::{
    history::History,
    restore::Restore,
    write::{PodWrite, Refusal, Target, Write},
};

/// Further writes wait for the next round, so that no write rests on an old snapshot.
const MOST_WRITES: usize = 256;
const TRIES_FOR_BROKEN_PODS: u32 = 3;

/// The next round, or `None` when all is done.
pub type Next = Result<Option<Round>, Problem>;

#[derive(Clone, Debug)]
pub struct Round {
    pub stage: Stage,
    pub(super) writes: Vec<Write>,
    /// What is being waited for, by name, obstacles first.
    pub waits: IndexSet<String>,
    /// How many pods have yet to be evicted.
    pub pods_left: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The new nodes may yet get the labels or resources that some pods need.
    Check,
    Cordon,
    Move,
    Soak,
    Uncordon,
}

impl Round {
    fn new(stage: Stage) -> Self {
        Self { stage, writes: Vec::new(), waits: IndexSet::new(), pods_left: 0 }
    }

    fn of(stage: Stage, view: View, writes: impl IntoIterator<Item = Write>) -> Self {
        let mut round = Self::new(stage);
        writes.into_iter().for_each(|write| round.add(view, write));
        round
    }

    /// Adds a write to the round. One that has been refused counts as a wait too, and is tried again less and less
    /// often.
    fn add(&mut self, view: View, write: Write) {
        let refused = view.history.refused(&write);
        self.waits
            .extend(refused.map(|refused| format!("cannot {} yet ({})", write.describe(), refused.refusal.reason)));
        if refused.is_none_or(|refused| refused.is_due(view.now, view.settings.poll_interval))
            && self.writes.len() < MOST_WRITES
        {
            self.writes.push(write);
        }
    }

    fn is_idle(&self) -> bool {
        self.writes.is_empty() && self.waits.is_empty()
    }
}

impl View<'_> {
    /// Decides the next round of a drain. With `has_successors`, other nodes must take the pods. Without it, as under
    /// `delete-first`, pods with nowhere to go are evicted all the same, and wait for the pool that is to come.
    /// With a `batch`, only those of the leaving nodes are emptied.
    pub fn drain(self, migration: &Migration, batch: Option<&Selector>, has_successors: bool) -> Next {
        self.recognise(migration)?;
        let mut survey = Survey::new(self, &migration.leaving);
        // The rest are cordoned too, so that a pod moves once, unless they are the only room that there is.
        let to_cordon = batch.filter(|_| !has_successors).unwrap_or(&migration.leaving);
        if survey
            .nodes
            .values()
            .any(|node| (to_cordon.matches(node) && !node.is_cordoned) || node.marks.workloads.is_none())
        {
            return survey.cordon(migration, to_cordon);
        }
        if let Some(batch) = batch {
            survey.narrow_to(batch, has_successors);
        }
        survey.next(migration, has_successors)
    }

    /// How long it is since a write was made or a pod left.
    fn stalled_for(self) -> std::time::Duration {
        self.now
            - self
                .cluster
                .workloads
                .values()
                .filter_map(|seen| seen.last_departure)
                .fold(self.history.last_write(), Ord::max)
    }

    /// Returns whether the drain has stalled for too long. A workload whose pods keep failing and coming back would
    /// never trip a timeout of its own.
    fn has_given_up(self) -> bool {
        self.stalled_for() >= self.settings.drain_timeout.max(self.settings.start_timeout) + self.settings.soak
    }

    /// Ends a round that has only waited, or been refused, for `drain_timeout`.
    fn unless_late(self, round: Round) -> Next {
        let is_untried = |write| self.history.refused(write).is_none();
        if self.stalled_for() < self.settings.drain_timeout || round.writes.iter().any(is_untried) {
            return Ok(Some(round));
        }
        let limit = humantime::format_duration(self.settings.drain_timeout);
        let reason = format!("nothing has moved for {limit} (`replace.drain_timeout`): {}", listed(&round.waits, "; "));
        Err(Problem::new(Code::NotDrained, reason).hint("Nothing is forced, so remove that obstacle first"))
    }
}

impl Survey<'_> {
    fn next(&self, migration: &Migration, has_successors: bool) -> Next {
        let view = self.view;
        let most_nodes: u32 = migration.arriving.iter().map(|pool| pool.template.most_nodes).sum();
        let room = Room {
            may_grow: view.usable_nodes(&migration.arriving, &migration.leaving).0 < most_nodes,
            last_grew: migration
                .arriving
                .iter()
                .flat_map(|pool| view.nodes_of(&pool.selector))
                .map(|node| node.since)
                .max(),
        };
        // A workload's new number of Ready pods must be on record before one more of its pods goes.
        let mut round = Round::of(Stage::Move, view, self.records());
        let is_on_record = round.is_idle();
        let (mut starting, mut failed, mut whole, mut has_unplaced_pods) = (Vec::new(), Vec::new(), Vec::new(), false);

        // The scheduler may not yet have put the last batch's pods on the node that has just come for them.
        let has_just_grown = room.last_grew.is_some_and(|grew| view.now - grew < self.patience());
        let mut workloads: Vec<_> = self.workloads.iter().collect();
        // The scheduler prefers empty nodes, so these go while the old ones are still full.
        workloads.sort_by_key(|workload| !workload.leaving.iter().any(|pod| pod.tolerates_cordon));
        for workload in workloads {
            let mut method = self.method(workload);
            let has_nowhere_to_go = !has_successors
                && !has_just_grown
                && workload.owned().any(|pod| pod.trouble == Some(Trouble::Unschedulable));
            if has_nowhere_to_go && matches!(method, Method::SuccessorFirst { .. } | Method::OneAtATime(_)) {
                (method, has_unplaced_pods) =
                    (Method::Evict { reason: "no other pool has room", comes_back: true }, true);
            }
            let Moves { writes, broken, obstacle } = self.moves(workload, &method, room);
            let is_moving = !writes.is_empty();
            round.pods_left += workload.leaving.len() - broken.len();
            round.waits.extend(obstacle);
            writes.into_iter().filter(|_| is_on_record).for_each(|write| round.add(view, write));
            // Only a few tries: a budget that is spent because of such a pod must not hold up the rest.
            let evictions = broken.into_iter().map(Write::evict).filter(|write| {
                view.history.refused(write).is_none_or(|refused| refused.times < TRIES_FOR_BROKEN_PODS)
            });
            evictions.for_each(|write| round.add(view, write));

            match self.health(workload, room) {
                _ if has_nowhere_to_go => {}
                Health::Whole(since) => whole.extend(since.map(|since| (workload.id, since))),
                Health::Failed(reason) if !is_moving => failed.push(reason),
                Health::Starting(wait) | Health::Failed(wait) if workload.stopping.is_empty() => starting.push(wait),
                Health::Starting(_) | Health::Failed(_) => {}
            }
            round
                .waits
                .extend(workload.stopping.first().map(|pod| format!("{}: {} is stopping", workload.id, pod.label())));
        }

        if view.has_given_up() {
            failed.append(&mut starting);
        }
        if !failed.is_empty() {
            return Err(does_not_run(&failed));
        }
        if !starting.is_empty() {
            round.waits.extend(starting);
            return Ok(Some(round));
        }
        round.waits.extend(self.doomed_volumes(migration).iter().map(ToString::to_string));
        if round.pods_left > 0 || !round.is_idle() {
            return view.unless_late(round);
        }
        self.soak(&whole, has_unplaced_pods)
    }

    /// Records the workloads on the old nodes and cordons those that are `meant`, after checking the plan again against
    /// the new nodes' real labels and capacity.
    fn cordon(&self, migration: &Migration, meant: &Selector) -> Next {
        if !self.nodes.values().any(|node| node.is_marked()) {
            refuse(&self.placement(migration, Certainty::Sure).blockers)?;
            let waits: IndexSet<_> =
                self.placement(migration, Certainty::ForNow).blockers.iter().map(ToString::to_string).collect();
            if !waits.is_empty() {
                return Ok(Some(Round { waits, ..Round::new(Stage::Check) }));
            }
        }
        let mut records = self.new_records();
        let cordon = |node: &&Node| {
            let mut marks = records.remove(node.name.as_str()).unwrap_or_else(|| node.marks.clone());
            marks.workloads.get_or_insert_default();
            let is_meant = meant.matches(node);
            marks.cordon = (is_meant && !node.has_foreign_cordon()).then_some(Cordon::Drain);
            (marks != node.marks || (is_meant && !node.is_cordoned)).then(|| Write::mark(node, marks))
        };
        self.view.unless_late(Round::of(Stage::Cordon, self.view, self.nodes.values().filter_map(cordon)))
    }

    fn records(&self) -> Vec<Write> {
        self.new_records().into_iter().map(|(node, marks)| Write::mark(self.nodes[node], marks)).collect()
    }

    /// The marks for each node on which a workload has a Ready pod, if it has more of those than is on record.
    fn new_records(&self) -> HashMap<&str, NodeMarks> {
        let mut records = HashMap::new();
        for workload in &self.workloads {
            let ready = count(workload.owned().filter(|pod| pod.is_ready)).min(workload.replicas);
            // A released pod is Ready too, and may be all that an earlier run has left of the record.
            let ready = ready.max(workload.leaving.iter().any(|pod| pod.is_ready && pod.is_released()).into());
            if ready <= workload.recorded || matches!(self.method(workload), Method::Evict { .. } | Method::Wait) {
                continue;
            }
            for node in workload.leaving.iter().filter(|pod| pod.is_ready).filter_map(|pod| self.node_of(pod)) {
                let marks: &mut NodeMarks = records.entry(node.name.as_str()).or_insert_with(|| node.marks.clone());
                marks.workloads.get_or_insert_default().insert(workload.id.clone(), ready);
            }
        }
        records
    }
}

fn does_not_run(reasons: &[String]) -> Problem {
    let reason = format!("a workload that was healthy does not run on the new nodes: {}", listed(reasons, "; "));
    Problem::new(Code::WorkloadFailed, reason)
}
