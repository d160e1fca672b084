//! One step, for as long as it lasts, and how often its write is tried.

use tokio::time::Instant;

use super::Run;
use crate::{
    engine::{Action, Aim, Change, decide::Step},
    model::{Code, Problem},
};

/// How often one write is tried while the cloud shows no effect of it.
const MOST_REPEATS: u32 = 4;

/// The step being repeated or waited on.
pub(super) struct Streak {
    step: Step,
    pub since: Instant,
    tries: u32,
    /// Why the last try failed; `None` if the cloud accepted it.
    failure: Option<Problem>,
}

impl Streak {
    pub fn new(step: Step) -> Self {
        Self { step, since: Instant::now(), tries: 0, failure: None }
    }

    /// Nodes becoming ready do not restart the clock.
    pub fn goes_on_with(&self, step: &Step) -> bool {
        match (&self.step, step) {
            (Step::AwaitReady { pool: before, .. }, Step::AwaitReady { pool: now, .. }) => before == now,
            (before, now) => before == now,
        }
    }
}

impl<C: Change> Run<'_, C> {
    /// A failed write is judged by the next look, so it is never repeated blindly: it may have
    /// happened after all, or another process may have done the same. Returns whether it was accepted.
    pub(super) async fn act(
        &self,
        seen: &C::Seen,
        aim: Aim,
        action: &Action,
        streak: &mut Streak,
    ) -> Result<bool, Problem> {
        streak.tries += 1;
        let may_retry = match &streak.failure {
            // A deleted pool that the cloud hides at once may hold its name and quota until it has drained.
            Some(refusal) if !refusal.is_transient() => {
                !self.deleted_unseen.is_empty() && streak.since.elapsed() < self.operation.settings().drain_timeout
            }
            _ => streak.tries <= MOST_REPEATS,
        };
        if !may_retry {
            let ignored = Problem::new(Code::NotApplied, "the cloud accepted the call, but does not show its effect");
            return Err(streak.failure.take().unwrap_or(ignored).during(format!("cannot {action}")));
        }
        // The cloud's reads may lag its writes, and an accepted create must not be made twice.
        let already_created = streak.tries > 1 && streak.failure.is_none() && matches!(action, Action::Create { .. });
        if !already_created {
            match self.change.perform(seen, aim, action).await {
                Ok(request_id) => {
                    streak.failure = None;
                    self.operation.record(&action.to_string(), request_id).await;
                }
                Err(problem)
                    if problem.is_about_credentials()
                        || matches!(problem.code, Code::NotReady | Code::Interrupted | Code::Aborted) =>
                {
                    return Err(problem.during(format!("cannot {action}")));
                }
                Err(problem) => streak.failure = Some(problem),
            }
        }
        if streak.tries > 1 || streak.failure.as_ref().is_some_and(Problem::is_transient) {
            // A stop that ends the pause is heeded before the next write.
            self.operation.pause().await.ok();
        }
        Ok(streak.failure.is_none())
    }
}
