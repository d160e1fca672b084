//! Works until one right pool remains, or else rolls back or parks.

mod converge;
mod pods;
mod streak;

use self::pods::DrainedPool;
use super::{
    Aim, Change, Failure, Operation, State,
    decide::{Nodes, goes_back},
    journal::gap,
    operation::Heed,
};
use crate::{
    kubernetes::{Drainer, Stage},
    model::{Code, NOTHING_CHANGED, Problem},
};

/// Succeeds only once the cloud shows exactly one pool, as wanted.
pub async fn replace<C: Change>(change: &C, operation: &Operation) -> Result<(), Failure> {
    let mut run = Run {
        change,
        operation,
        drainer: Drainer::new(change.kubernetes(), operation.settings()),
        nodes: Nodes::default(),
        stage: None,
        cordon_changes: 0,
        begun: false,
        reversible: true,
        deleted_unseen: Vec::new(),
        drain: None,
        deleted_first: None,
        just_deleted: None,
        last_note: String::new(),
    };
    let Err(problem) = run.converge(Aim::Wanted).await else { return Ok(()) };
    if !run.begun {
        return Err(Failure::new(State::Failed, problem.and(NOTHING_CHANGED)));
    }
    if let Some(deleted) = run.deleted_first.take() {
        // The write that was to remove it may have been refused. The advice covers a failure here.
        if run.is_drain_heirless() {
            run.reopen_drained_pool().await.ok();
        }
        return Err(deleted.failure(change, problem));
    }
    if let Err(second) = run.undo_heirless_drain().await {
        let advice = "Its nodes stay cordoned until you repeat the request, or run `poolshim ops abort`";
        return Err(Failure::unmarked(problem.and(format!("The pool cannot be uncordoned: {second}")).and(advice)));
    }
    if !run.reversible || !goes_back(problem.code, run.has_cordoned()) {
        return Err(Failure::new(State::Parked, run.park(problem).await));
    }
    let known_good =
        run.drain.as_ref().filter(|_| problem.code == Code::WorkloadFailed).map(|drain| drain.nodes.clone());
    operation.record("roll back", None).await;
    operation.heed(Heed::Shutdown);
    let Err(second) = run.converge(Aim::Original).await else {
        return Err(Failure::new(
            State::RolledBack,
            problem.and("The change was rolled back, and the pool is as it was"),
        ));
    };
    if let Some(nodes) = known_good {
        // The failing pods must not stay where they are. The advice below covers a failure here.
        run.reopen(&nodes).await.ok();
    }
    let second = if run.deleted_first.is_none() { run.park(second).await } else { second };
    let problem = problem.and(format!("The rollback stopped too: {second}"));
    if run.deleted_first.is_none() {
        let advice = if run.reversible { "`poolshim ops abort` tries it again" } else { "The only way is forward" };
        return Err(Failure::new(State::Parked, problem.and(advice)));
    }
    // Someone deleted the old pool as the rollback deleted the new. Forward is the only way to have one.
    let Err(third) = run.converge(Aim::Wanted).await else { return Ok(()) };
    let deleted = run.deleted_first.expect("it is never cleared");
    Err(deleted.failure(change, problem.and(format!("Making the new pool again stopped too: {third}"))))
}

struct Run<'a, C: Change> {
    change: &'a C,
    operation: &'a Operation,
    /// `None` under `drain = "skip"`.
    drainer: Option<Drainer>,
    /// As of the last look.
    nodes: Nodes,
    /// What was last done in Kubernetes, and to which pool.
    stage: Option<(String, Stage)>,
    cordon_changes: u32,
    /// Whether the checks are behind us.
    begun: bool,
    reversible: bool,
    /// The cloud has accepted their deletion, and has not been seen removing them.
    deleted_unseen: Vec<String>,
    drain: Option<DrainedPool>,
    deleted_first: Option<DeletedFirst<C::Seen>>,
    /// Until the next look. No cloud takes a delete on condition that the heir is still there, and if
    /// someone removed that in the same moment, this has become a delete-first.
    just_deleted: Option<DeletedFirst<C::Seen>>,
    /// The step that last described the pool to create.
    last_note: String,
}

/// Under `delete-first` the cloud has no record of a pool between its delete and the create.
struct DeletedFirst<Seen> {
    pool: String,
    /// The last look in which it stood.
    seen: Seen,
    successor: Successor,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Successor {
    Missing,
    /// It is not ready, and only the journal says that this is an unfinished change.
    Unmarked,
    MarkedOrReady,
}

impl<Seen> DeletedFirst<Seen> {
    fn new(pool: &str, seen: Seen) -> Self {
        Self { pool: pool.to_owned(), seen, successor: Successor::Missing }
    }

    fn failure(&self, change: &impl Change<Seen = Seen>, problem: Problem) -> Failure {
        let warning = "The old pool was deleted first, so its pods may have no nodes until the new ones are ready";
        match self.successor {
            Successor::MarkedOrReady => Failure::new(State::Parked, problem.and(warning)),
            Successor::Unmarked => {
                let advice = "Repeat the request to wait for them, or clear this with `poolshim ops abort`";
                Failure::unmarked(problem.and(warning).and(advice))
            }
            Successor::Missing => {
                let advice = format!("If it is gone, create the new one yourself: {}", change.successor(&self.seen));
                Failure::unmarked(problem.and(gap::IF_LISTED).and(advice).and(gap::DISMISSAL))
            }
        }
    }
}
