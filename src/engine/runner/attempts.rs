//! How long one step has lasted, and how often its write is tried.

use tokio::time::Instant;

use super::Run;
use crate::{
    engine::{Action, Event, Observation, Part, PoolStep, Replacement, StepPool, decide::Step},
    kubernetes::confirm_turn,
    model::{Code, Problem},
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

    pub fn was_refused(&self) -> bool {
        self.failure.as_ref().is_some_and(|failure| !failure.may_pass())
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
        observation: &Observation,
        action: &Action,
        attempts: &mut StepAttempts,
    ) -> Result<bool, Problem> {
        let count = action.pool().and_then(|pool| observation.pool(pool)).map_or(0, |pool| pool.count);
        let (pool, step) = (self.written_pool(observation, action), PoolStep::of(action, count));
        let cannot = format!("cannot {}", step.describe(pool.part));
        attempts.tries += 1;
        // Deleted nodes, which an earlier run may have deleted, can hold their quota after they are no longer listed.
        let follows_a_batch = matches!(action, Action::Create { .. } | Action::Resize { .. })
            && observation.members.iter().any(|member| member.count < member.full_count());
        let may_try = match &attempts.failure {
            // A deleted pool that the cloud hides at once may hold its name and quota until it has drained.
            Some(refusal) if !refusal.may_pass() => {
                (follows_a_batch || !self.deleted_unseen.is_empty())
                    && attempts.since.elapsed() < self.operation.settings().drain_timeout
            }
            // An accepted create must not be made twice.
            None if matches!(action, Action::Create { .. }) => attempts.tries == 1,
            _ => attempts.tries <= MOST_REPEATS,
        };
        if !may_try {
            let ignored = Problem::new(Code::NotApplied, "the cloud accepted the call, but does not show its effect");
            return Err(attempts.failure.take().unwrap_or(ignored).during(cannot));
        }
        if let Some(refusal) = attempts.failure.as_ref().filter(|failure| !failure.may_pass()) {
            let reason =
                format!("{cannot} yet, perhaps because the deleted nodes still count: {}", refusal.description());
            self.operation.report_wait(&reason).await;
        }
        let write = async {
            // The Lease may hold a request to abort, which must be heard before the old pool goes.
            confirm_turn().await?;
            self.operation.ensure_running()?;
            self.replacement.perform(snapshot, observation.goal, action).await
        };
        match write.await {
            Ok(request_id) => {
                attempts.failure = None;
                self.operation.record(Event::Step { pool, step }, request_id).await;
            }
            Err(problem)
                if problem.is_about_credentials()
                    || matches!(problem.code, Code::NotReady | Code::Interrupted | Code::Aborted) =>
            {
                return Err(problem.during(cannot));
            }
            Err(problem) => attempts.failure = Some(problem),
        }
        if attempts.tries > 1 || attempts.failure.as_ref().is_some_and(Problem::may_pass) {
            // A stop that ends the pause is noticed before the next write.
            self.operation.pause().await.ok();
        }
        Ok(attempts.failure.is_none())
    }

    fn written_pool(&self, observation: &Observation, action: &Action) -> StepPool {
        let is_temporary = matches!(action, Action::Create { is_temporary: true, .. });
        let part = if is_temporary { Part::Temporary } else { Part::New };
        let created = || StepPool { name: self.name.clone(), part, id: None };
        action.pool().map_or_else(created, |id| self.step_pool(observation, id))
    }
}
