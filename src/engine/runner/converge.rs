//! The loop: look, decide, and act or wait.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::{Run, attempts::StepAttempts};
use crate::{
    engine::{
        Action, Event, Observation, PoolStep, Progress, Replacement, Role,
        checks::{SURGE_HINT, check},
        decide::{Policy, Step, next_step},
        operation::CancelPolicy,
    },
    kubernetes::Drainer,
    model::{Code, Goal, Problem},
};

/// Ends a tug of war with another process that wants something else.
const MOST_WRITES: u32 = 100;
/// Each one is billed. A move via a temporary pool takes two.
const MOST_CREATES: u32 = 3;
/// How many looks in a row may fail, each after its own retries, once work has begun.
pub(super) const MOST_FAILED_LOOKS: u32 = 12;

impl<R: Replacement> Run<'_, R> {
    pub(super) async fn converge(&mut self, goal: Goal) -> Result<(), Problem> {
        self.stage = None;
        self.allow_stopping(goal);
        match self.take_steps(goal).await {
            Ok(()) => {
                self.debt.erase().await;
                Ok(())
            }
            Err(problem) => Err(self.give_back_pods(problem).await),
        }
    }

    async fn take_steps(&mut self, goal: Goal) -> Result<(), Problem> {
        let (mut attempts, mut smallest) = (StepAttempts::new(Step::Done), HashMap::new());
        let (mut writes, mut creates, mut follows_a_delete) = (0, 0, false);
        let mut refused_growth = None;
        loop {
            self.operation.await_rate_limit().await?;
            let (snapshot, on_cloud) = self.observe(goal, follows_a_delete).await?;
            // A look that does not show this run's delete yet may not show someone's delete of the other pool either.
            follows_a_delete &= on_cloud.members.iter().any(|member| self.deleted_unseen.contains(&member.id));
            let new_pool = self.debt.new_pool().cloned();
            let policy = Policy { new_pool: new_pool.as_ref(), refused_growth, ..self.policy(&on_cloud) };
            let step = next_step(&on_cloud, policy);
            if step != Step::Done {
                self.operation.ensure_running()?;
            }
            if !self.has_begun && step != Step::Lost && (step != Step::Done || policy.owes_pool) {
                let drainer = self.drainer.as_mut();
                match check(self.replacement, &snapshot, &on_cloud, policy, &mut self.nodes, drainer).await {
                    Err(problem) if problem.code == Code::ClusterBusy => {
                        self.await_cluster(problem, attempts.since).await?;
                        continue;
                    }
                    outcome => outcome?,
                };
                self.has_begun = true;
                // The checks took time, and a write must rest on a fresh look.
                if on_cloud.needs_new_pool() || self.drainer.as_ref().is_some_and(Drainer::is_following) {
                    continue;
                }
            }
            let cordon_changes = self.cordon_changes;
            let Some((step, observation)) = self.next_cloud_step(&step, &on_cloud, policy).await? else {
                if self.cordon_changes != cordon_changes {
                    attempts = StepAttempts::new(Step::Done);
                }
                continue;
            };
            self.debt.review(&observation).await;
            // A pool of any size may go in batches of one, so the limits on a tug of war count from the last batch.
            if let Step::Act(Action::DeleteNodes { pool, .. }) = &step
                && let Some(pool) = observation.pool(pool)
                && smallest.get(&pool.id).is_none_or(|smallest| pool.count < *smallest)
            {
                smallest.insert(pool.id.clone(), pool.count);
                (writes, self.cordon_changes) = (0, 0);
            }
            if !attempts.are_of(&step) {
                attempts = StepAttempts::new(step.clone());
                writes += u32::from(matches!(step, Step::Act(_)));
                creates += u32::from(matches!(step, Step::Act(Action::Create { .. })));
                self.announce(&observation, &step).await;
            }
            let settings = self.operation.settings();
            match &step {
                Step::Done => return Ok(()),
                Step::Lost => {
                    return Err(Problem::new(Code::Missing, "the pool is gone, or all its nodes are being removed"));
                }
                Step::NoRoom => {
                    let full = Problem::new(Code::NoQuota, "the old pool has taken up the room for the first new node");
                    return Err(full.hint("Repeat the request"));
                }
                Step::Act(_) if writes > MOST_WRITES => {
                    return Err(Problem::new(Code::Contended, "something else keeps changing the pool"));
                }
                Step::Act(_) if creates > MOST_CREATES => {
                    return Err(Problem::new(Code::NotApplied, "each new pool went missing or was not as requested"));
                }
                Step::AwaitRival(_) if attempts.since.elapsed() < settings.read_lag => self.operation.pause().await?,
                Step::Act(action) | Step::AwaitRival(action) => {
                    self.write(&snapshot, &observation, action, &mut attempts).await?;
                    refused_growth = action.growth(&observation).or(refused_growth).filter(|_| attempts.was_refused());
                    follows_a_delete = matches!(action, Action::Delete(_));
                }
                Step::AwaitReady { pool, ready, needed } => {
                    self.report_shortfall(&observation, pool, *ready, *needed, attempts.since).await?;
                    self.pause_for_nodes(&on_cloud, policy).await?;
                }
                Step::AwaitGone(pool) | Step::AwaitNodesGone(pool) => {
                    let what = if matches!(step, Step::AwaitGone(_)) { "" } else { "a node of " };
                    let late = format!("{what}{} is still being removed", self.step_pool(&observation, pool).part);
                    in_time(attempts.since, settings.drain_timeout, "drain_timeout", Code::NotDrained, &late)?;
                    self.operation.pause().await?;
                }
            }
        }
    }

    /// One apply may upgrade a cluster and change its pool, and a provider need not wait in between.
    async fn await_cluster(&self, busy: Problem, since: Instant) -> Result<(), Problem> {
        if since.elapsed() >= self.operation.settings().ready_timeout {
            return Err(busy);
        }
        self.operation.report_wait(&busy.description()).await;
        self.operation.pause().await
    }

    fn policy(&self, observation: &Observation) -> Policy<'static> {
        let Policy { drains, deletes_first, .. } = Policy::new(observation, self.operation.settings());
        let deletes_first = deletes_first && !self.replacement.is_removal();
        Policy {
            drains,
            deletes_first,
            new_pool: None,
            refused_growth: None,
            node_limit: self.nodes.wanted.node_limit,
            owes_pool: self.debt.is_owed() && !self.replacement.is_removal(),
        }
    }

    /// A run never stops by choice while its user has no pool. An abort does not stop the rollback that it asked for.
    fn allow_stopping(&self, goal: Goal) {
        self.operation.set_cancel_policy(match goal {
            _ if self.has_begun && self.debt.is_uncovered() => CancelPolicy::Never,
            Goal::Original => CancelPolicy::ShutdownOnly,
            Goal::Wanted | Goal::Removed => CancelPolicy::Any,
        });
    }

    async fn observe(&mut self, goal: Goal, follows_a_delete: bool) -> Result<(R::Snapshot, Observation), Problem> {
        let snapshot = self.look().await?;
        self.name = self.replacement.name(&snapshot).unwrap_or(std::mem::take(&mut self.name));
        let mut observation = self.replacement.observe(&snapshot, goal);
        for member in &mut observation.members {
            if member.is_deleting {
                self.deleted_unseen.retain(|id| *id != member.id);
            }
            member.is_deleting |= member.is_retired && self.deleted_unseen.contains(&member.id);
        }
        self.nodes.update(&observation, |pool| self.replacement.nodes(&snapshot, pool));
        // Seen from the original's side, a pool that was emptied for the change looks as if it had always been so.
        let forward = (goal != self.first_goal).then(|| self.replacement.observe(&snapshot, self.first_goal));
        let forward = forward.as_ref().unwrap_or(&observation);
        self.debt.observe(forward, self.has_begun);
        self.has_moved_a_batch = forward.has_moved_a_batch();
        if follows_a_delete && self.first_goal == Goal::Wanted && observation.alive().next().is_none() {
            self.debt.incur().await;
        }
        self.is_reversible = observation.is_reversible && forward.is_reversible && !self.debt.is_owed();
        self.allow_stopping(goal);
        if goal == Goal::Original && !self.is_reversible {
            return Err(Problem::new(Code::Changed, "the old pool is already on its way out"));
        }
        Ok((snapshot, observation))
    }

    async fn look(&self) -> Result<R::Snapshot, Problem> {
        for _ in 0..MOST_FAILED_LOOKS {
            match self.replacement.look().await {
                Err(problem) if problem.may_pass() && self.has_begun => self.operation.pause().await?,
                outcome => return outcome,
            }
        }
        self.replacement.look().await
    }

    async fn write(
        &mut self,
        snapshot: &R::Snapshot,
        observation: &Observation,
        action: &Action,
        attempts: &mut StepAttempts,
    ) -> Result<(), Problem> {
        let leaves_no_pool = action.removes().is_some_and(|pool| observation.successors_of(pool).is_none());
        if leaves_no_pool && !self.replacement.is_removal() {
            self.debt.incur().await;
            self.allow_stopping(observation.goal);
        }
        let is_accepted = self.attempt(snapshot, observation, action, attempts).await?;
        if is_accepted && action.removes().is_some() {
            self.give_up_drained_pool();
        }
        if let Action::DeleteNodes { .. } = action {
            // Some may be going even if the write failed, so only the next look can say which nodes to reopen.
            (self.stage, self.drained) = (None, None);
        }
        if let Action::Delete(pool) = action {
            self.deleted_unseen.extend((is_accepted && R::DELETED_POOLS_MAY_LINGER_UNSEEN).then(|| pool.clone()));
            // Only the look after a delete says whether any pool is left.
            self.operation.set_cancel_policy(CancelPolicy::Never);
        }
        Ok(())
    }

    /// A write is recorded once it is made, and a wait when it begins.
    async fn announce(&self, observation: &Observation, step: &Step) {
        match step {
            Step::AwaitReady { pool, needed, .. } => {
                self.record_step(observation, pool, PoolStep::AwaitNodes(*needed)).await;
            }
            Step::AwaitGone(pool) => self.record_step(observation, pool, PoolStep::AwaitRemoval).await,
            Step::AwaitNodesGone(pool) => self.record_step(observation, pool, PoolStep::AwaitNodeRemoval).await,
            Step::AwaitRival(_) => {
                let reason = "every pool is marked for deletion, and another poolshim may delete one".to_owned();
                self.operation.record(Event::Wait { reason }, None).await;
            }
            Step::Act(_) | Step::Done | Step::Lost | Step::NoRoom => {}
        }
    }

    /// Fails if it is of no use to go on waiting for a pool's nodes.
    async fn report_shortfall(
        &self,
        observation: &Observation,
        pool: &str,
        ready: u32,
        needed: u32,
        since: Instant,
    ) -> Result<(), Problem> {
        let part = self.step_pool(observation, pool).part;
        let shortfall = match observation.pool(pool).and_then(|pool| pool.unjoined.as_ref()) {
            Some(reason) => {
                format!("Kubernetes has {ready} of {needed} nodes of {part} ready for pods ({reason})")
            }
            None => format!("{part} has {ready} of {needed} nodes ready"),
        };
        let is_regrown = observation.pool(pool).is_some_and(|pool| pool.batches.is_some() && pool.fits);
        if observation.goal == Goal::Original && !is_regrown {
            return Err(Problem::new(Code::NotReady, format!("{shortfall}, so the new one stays")));
        }
        if let Some(reason) = &observation.stalled {
            return Err(Problem::new(Code::NotReady, format!("{shortfall}, and the cloud says: {reason}")));
        }
        self.operation.report(Progress::Nodes { ready: ready as usize, needed: needed as usize });
        self.operation.report_wait(&shortfall).await;
        let late = in_time(since, self.operation.settings().ready_timeout, "ready_timeout", Code::NotReady, &shortfall);
        // A pool over its quota may be accepted, and never get its nodes.
        let may_lack_quota =
            observation.pool(pool).is_some_and(|pool| pool.role == Role::Incoming && pool.unjoined.is_none())
                && !(observation.moves_via_temporary
                    || self.replacement.is_removal()
                    || self.policy(observation).deletes_first);
        late.map_err(|problem| if may_lack_quota { problem.hint(SURGE_HINT) } else { problem })
    }
}

/// Fails, saying that things are still as `late` has it, once a wait has outlasted the `setting`.
fn in_time(since: Instant, limit: Duration, setting: &str, code: Code, late: &str) -> Result<(), Problem> {
    if since.elapsed() < limit {
        return Ok(());
    }
    Err(Problem::new(code, format!("{late} after {} (`replace.{setting}`)", humantime::format_duration(limit))))
}
