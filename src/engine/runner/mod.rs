//! Works until one right pool remains, or else rolls back or parks.

mod converge;
mod draining;
mod streak;

use self::draining::Drain;
use super::{
    Aim, Change, Failure, Observation, Operation, Outline, Role, State, drain::Drainer, journal::gap, operation::Heed,
};
use crate::{
    config::{self, Replace, Strategy},
    problem::{Code, NOTHING_CHANGED, Problem},
};

/// Makes the checks that [`replace`] would begin with, and says what it would do. Writes nothing.
pub async fn preview(change: &impl Change, summary: &str, mut settings: Replace) -> Result<Outline, Problem> {
    let checks = async {
        let seen = change.look().await?;
        let (observation, mut drainer) =
            (change.assess(&seen, Aim::Wanted), Drainer::new(change.kubernetes(), settings));
        admit(change, &seen, &observation, &mut drainer, settings.strategy).await?;
        Ok::<_, Problem>((observation, drainer.is_on()))
    };
    let (observation, drains) = checks.await.map_err(|problem| problem.during(format!("cannot {summary}")))?;
    if !drains {
        settings.drain = config::Drain::Skip;
    }
    Ok(Outline::new(summary.to_owned(), &observation, None, settings))
}

/// Returns whether there was anything to check.
async fn admit<C: Change>(
    change: &C,
    seen: &C::Seen,
    observation: &Observation,
    drainer: &mut Drainer,
    strategy: Strategy,
) -> Result<bool, Problem> {
    if observation.needs_new_pool() {
        change.check(seen, strategy).await?;
    }
    let (staying, leaving): (Vec<_>, Vec<_>) =
        observation.members.iter().filter(|member| member.may_have_pods()).partition(|member| member.fits);
    let leaving: Vec<_> = leaving.iter().map(|member| change.nodes(seen, &member.id)).collect();
    // Once its marks are cleared, nothing would say that an earlier run may have cordoned it.
    let may_be_cordoned = staying.iter().any(|member| member.role != Role::Settled);
    let is_kubernetes_needed = may_be_cordoned || !leaving.is_empty();
    if is_kubernetes_needed {
        drainer.admit(&leaving, observation.returns_to_old_pool()).await?;
    }
    if may_be_cordoned && !drainer.is_on() {
        let advice = "`poolshim ops abort CLOUD CLUSTER` lifts them, once it may use the Kubernetes API";
        tracing::warn!(advice, "any cordons from an earlier try stay");
    }
    Ok(observation.needs_new_pool() || is_kubernetes_needed)
}

/// Succeeds only once the cloud shows exactly one pool, as wanted.
pub async fn replace<C: Change>(change: &C, operation: &Operation) -> Result<(), Failure> {
    let mut run = Run {
        change,
        operation,
        drainer: Drainer::new(change.kubernetes(), operation.settings()),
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
        run.uncordon_heirless().await.ok();
        return Err(deleted.failure(change, problem));
    }
    if let Err(second) = run.undo_heirless_drain().await {
        let advice = "Its nodes stay cordoned until you repeat the request, or run `poolshim ops abort`";
        return Err(Failure::unmarked(problem.and(format!("The pool cannot be uncordoned: {second}")).and(advice)));
    }
    // Pods that have begun to move are moved back only when someone asks for that.
    let may_roll_back =
        problem.code == Code::Aborted || (problem.code != Code::Interrupted && !run.drainer.has_cordoned);
    if !run.reversible || !may_roll_back {
        return Err(Failure::new(State::Parked, problem));
    }
    operation.record("roll back", None).await;
    operation.heed(Heed::Shutdown);
    let Err(second) = run.converge(Aim::Original).await else {
        return Err(Failure::new(
            State::RolledBack,
            problem.and("The change was rolled back, and the pool is as it was"),
        ));
    };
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
    drainer: Drainer,
    /// Whether the checks are behind us.
    begun: bool,
    reversible: bool,
    /// The cloud has accepted their deletion, and has not been seen removing them.
    deleted_unseen: Vec<String>,
    drain: Option<Drain>,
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
