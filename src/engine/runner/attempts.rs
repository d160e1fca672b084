//! How long one step has lasted, and how often its write is tried.

use tokio::time::Instant;

use super::Run;
use crate::{
    engine::{Action, Event, Replacement, decide::Step},
    model::{Code, Goal, Problem},
};

/// How often one write is tried while the cloud shows no effect of it.
const MOST_REPEATS: u32 = 4;

pub(super) struct StepAttempts {
    step: Step,
    pub since: Instant,
    tries: u32,
    /// Why the last try failed; `None` if the cloud accepted it.
    failure: Option<Problem>,
}

impl StepAttempts {
    pub fn new(step: Step) -> Self {
        Self { step, since: Instant::now(), tries: 0, failure: None }
    }

    /// Whether this is still the same step. Nodes that become ready do not restart the clock.
    pub fn are_of(&self, step: &Step) -> bool {
        match (&self.step, step) {
            (Step::AwaitReady { pool: before, .. }, Step::AwaitReady { pool: now, .. }) => before == now,
            (
                Step::Act(Action::Create { is_temporary: before, .. }),
                Step::Act(Action::Create { is_temporary, .. }),
            ) => before == is_temporary,
            (before, now) => before == now,
        }
    }
}

impl<R: Replacement> Run<'_, R> {
    /// Returns whether the cloud accepted the write. A failed one is judged by the next look, and never repeated
    /// blindly: it may have happened after all, or another process may have done the same.
    pub(super) async fn attempt(
        &self,
        snapshot: &R::Snapshot,
        goal: Goal,
        action: &Action,
        attempts: &mut StepAttempts,
    ) -> Result<bool, Problem> {
        attempts.tries += 1;
        let may_try = match &attempts.failure {
            // A deleted pool that the cloud hides at once may hold its name and quota until it has drained.
            Some(refusal) if !refusal.may_pass() => {
                !self.deleted_unseen.is_empty() && attempts.since.elapsed() < self.operation.settings().drain_timeout
            }
            // An accepted create must not be made twice.
            None if matches!(action, Action::Create { .. }) => attempts.tries == 1,
            _ => attempts.tries <= MOST_REPEATS,
        };
        if !may_try {
            let ignored = Problem::new(Code::NotApplied, "the cloud accepted the call, but does not show its effect");
            return Err(attempts.failure.take().unwrap_or(ignored).during(format!("cannot {action}")));
        }
        match self.replacement.perform(snapshot, goal, action).await {
            Ok(request_id) => {
                attempts.failure = None;
                self.operation.record(Event::Write(action.clone()), request_id).await;
            }
            Err(problem)
                if problem.is_about_credentials()
                    || matches!(problem.code, Code::NotReady | Code::Interrupted | Code::Aborted) =>
            {
                return Err(problem.during(format!("cannot {action}")));
            }
            Err(problem) => attempts.failure = Some(problem),
        }
        if attempts.tries > 1 || attempts.failure.as_ref().is_some_and(Problem::may_pass) {
            // A stop that ends the pause is noticed before the next write.
            self.operation.pause().await.ok();
        }
        Ok(attempts.failure.is_none())
    }
}
