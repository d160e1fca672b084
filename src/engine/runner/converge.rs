//! The loop: look, decide, and act or wait.

use std::time::Duration;

use tokio::time::Instant;

use super::{DeletedFirst, Run, Successor, streak::Streak};
use crate::{
    config::Strategy,
    engine::{
        Action, Aim, Change, Observation, Progress, Role,
        admission::admit,
        change::nodes_by_member,
        decide::{Policy, Step, next_step},
        journal::gap,
        operation::Heed,
    },
    kubernetes::Drainer,
    model::{Code, Problem},
};

/// Ends a tug of war with another process that wants something else.
const MOST_WRITES: u32 = 100;
/// Each one is billed. A pool that is known by its name alone takes two.
const MOST_CREATES: u32 = 3;
/// How many looks in a row may fail, each after its own retries, once work has begun.
pub(super) const MOST_FAILED_LOOKS: u32 = 12;

impl<C: Change> Run<'_, C> {
    pub(super) async fn converge(&mut self, aim: Aim) -> Result<(), Problem> {
        self.stage = None;
        match self.take_steps(aim).await {
            Ok(()) => Ok(()),
            Err(problem) => Err(self.give_back_pods(problem).await),
        }
    }

    async fn take_steps(&mut self, aim: Aim) -> Result<(), Problem> {
        let settings = self.operation.settings();
        let strategy = settings.strategy;
        let mut streak = Streak::new(Step::Done);
        let (mut writes, mut creates) = (0, 0);
        loop {
            let room = self.operation.make_room().await;
            // Only the look after a delete says whether this is a safe place to stop.
            let follows_a_delete = self.just_deleted.is_some();
            if !follows_a_delete {
                room?;
            }
            let (seen, on_cloud) = self.observe(aim).await?;
            let deleted = self.deleted_first.as_ref().map(|deleted| deleted.pool.clone());
            let policy = Policy {
                drains: self.drainer.is_some(),
                deletes_first: strategy == Strategy::DeleteFirst && aim == Aim::Wanted && !C::IS_REMOVAL,
                deleted: deleted.as_deref(),
            };
            let step = next_step(&on_cloud, policy);
            if follows_a_delete && step != Step::Done {
                self.operation.ensure_running()?;
            }
            if let Some(seen) =
                seen.as_ref().filter(|_| !self.begun && !matches!(step, Step::Done | Step::Lost | Step::Contested))
            {
                admit(self.change, seen, &on_cloud, &mut self.nodes, self.drainer.as_mut(), strategy).await?;
                self.begun = true;
                // The checks took time, and a write must rest on a fresh look.
                if on_cloud.needs_new_pool() || self.drainer.as_ref().is_some_and(Drainer::is_following) {
                    continue;
                }
            }
            let cordon_changes = self.cordon_changes;
            let Some((step, observation)) = self.next_cloud_step(seen.as_ref(), &on_cloud, policy).await? else {
                if self.cordon_changes != cordon_changes {
                    streak = Streak::new(Step::Done);
                }
                continue;
            };
            self.close_gap(&observation).await;
            if !streak.goes_on_with(&step) {
                streak = Streak::new(step.clone());
                writes += u32::from(matches!(step, Step::Act(_)));
                creates += u32::from(matches!(step, Step::Act(Action::Create { .. })));
                self.announce(&step).await;
            }
            match &step {
                Step::Done => return Ok(()),
                Step::Lost => return Err(conflict("the pool is gone, or all its nodes are being removed")),
                Step::Contested => {
                    return Err(conflict("another poolshim is undoing this change; delete the unwanted pool by hand"));
                }
                Step::Act(_) if writes > MOST_WRITES => return Err(conflict("something else keeps changing the pool")),
                Step::Act(_) if creates > MOST_CREATES => {
                    return Err(Problem::new(Code::NotApplied, "each new pool went missing or was not as requested"));
                }
                Step::Act(action) => self.advance(seen, &observation, aim, action, &mut streak).await?,
                Step::AwaitReady { pool, ready, needed } => {
                    let unjoined = observation.member(pool).and_then(|member| member.unjoined.as_ref());
                    let shortfall = match unjoined {
                        Some(reason) => {
                            format!("Kubernetes has {ready} of {needed} nodes of pool {pool} ready for pods ({reason})")
                        }
                        None => format!("pool {pool} has {ready} of {needed} nodes ready"),
                    };
                    if aim == Aim::Original {
                        return Err(Problem::new(Code::NotReady, format!("{shortfall}, so the new one stays")));
                    }
                    if let Some(reason) = &observation.stalled {
                        return Err(Problem::new(Code::NotReady, format!("{shortfall}, and the cloud says: {reason}")));
                    }
                    self.operation.report(Progress::Nodes { ready: *ready as usize, needed: *needed as usize });
                    self.operation.report_wait(&shortfall).await;
                    in_time(
                        streak.since,
                        settings.ready_timeout,
                        "ready_timeout",
                        Problem::new(Code::NotReady, shortfall),
                    )?;
                    self.pause_for_nodes(&on_cloud, policy).await?;
                }
                Step::AwaitGone(pool) => {
                    let late = Problem::new(Code::NotDrained, format!("pool {pool} is still being removed"));
                    in_time(streak.since, settings.drain_timeout, "drain_timeout", late)?;
                    self.operation.pause().await?;
                }
            }
        }
    }

    /// A write is recorded once it is made, and a wait when it begins.
    async fn announce(&self, step: &Step) {
        match step {
            Step::AwaitReady { pool, needed, .. } => {
                self.operation.record(&format!("wait for {needed} ready nodes in pool {pool}"), None).await;
            }
            Step::AwaitGone(pool) => {
                self.operation.record(&format!("wait for the cloud to remove pool {pool}"), None).await;
            }
            _ => {}
        }
    }

    /// The look is `None` between the delete and the create of `delete-first`.
    async fn observe(&mut self, aim: Aim) -> Result<(Option<C::Seen>, Observation), Problem> {
        let (mut failed_looks, just_deleted) = (0, self.just_deleted.take());
        let seen = loop {
            match self.change.look().await {
                Err(problem) if problem.is_transient() && self.begun && failed_looks < MOST_FAILED_LOOKS => {
                    failed_looks += 1;
                    self.operation.pause().await?;
                }
                Err(problem)
                    if problem.code == Code::Conflict && (self.deleted_first.is_some() || just_deleted.is_some()) =>
                {
                    self.enter_gap(just_deleted).await;
                    let nothing = Observation { members: Vec::new(), target: 0, reversible: false, stalled: None };
                    return if aim == Aim::Wanted { Ok((None, nothing)) } else { Err(problem) };
                }
                outcome => break outcome?,
            }
        };
        let mut observation = self.change.assess(&seen, aim);
        for member in &mut observation.members {
            if member.vanishing {
                self.deleted_unseen.retain(|id| *id != member.id);
            }
            member.vanishing |= member.retired && self.deleted_unseen.contains(&member.id);
        }
        if observation.members.iter().all(|member| member.vanishing) {
            self.enter_gap(just_deleted).await;
        }
        self.nodes.by_member = nodes_by_member(self.change, &seen, &observation);
        self.leave_gap(&observation);
        // Seen from the original's side, a pool that was emptied for the change looks as if it had always been so.
        let is_too_far = aim == Aim::Original && !self.change.assess(&seen, Aim::Wanted).reversible;
        self.reversible = observation.reversible && !is_too_far && self.deleted_first.is_none();
        if aim == Aim::Original && !self.reversible {
            return Err(conflict("the old pool is already on its way out"));
        }
        Ok((Some(seen), observation))
    }

    pub(super) async fn note_successor(&mut self, seen: &C::Seen) {
        let note = format!("{}{}", gap::OPENS, self.change.successor(seen));
        if note != self.last_note {
            self.operation.record(&note, None).await;
            self.last_note = note;
        }
    }

    async fn enter_gap(&mut self, deleted: Option<DeletedFirst<C::Seen>>) {
        if let Some(deleted) = deleted.filter(|_| self.deleted_first.is_none()) {
            self.note_successor(&deleted.seen).await;
            // There is no safe place to stop until its successor exists.
            self.operation.heed(Heed::Nothing);
            self.deleted_first = Some(deleted);
        }
    }

    /// Once the pool's successor exists, this is a safe place to stop again.
    fn leave_gap(&mut self, observation: &Observation) {
        let has_successor = observation.kept().is_some_and(|kept| kept.fits);
        for deleted in
            self.deleted_first.iter_mut().filter(|deleted| has_successor && deleted.successor == Successor::Missing)
        {
            deleted.successor = Successor::Unmarked;
            self.operation.heed(Heed::Everything);
        }
    }

    /// Once the successor is marked or ready, the journal is no longer the only record of an unfinished change.
    async fn close_gap(&mut self, observation: &Observation) {
        let Some((deleted, new)) = self.deleted_first.as_mut().zip(observation.kept().filter(|kept| kept.fits)) else {
            return;
        };
        if deleted.successor == Successor::Unmarked && (new.role == Role::Incoming || new.ready >= new.count) {
            deleted.successor = Successor::MarkedOrReady;
            self.operation.record(gap::CLOSES, None).await;
        }
    }

    async fn advance(
        &mut self,
        seen: Option<C::Seen>,
        observation: &Observation,
        aim: Aim,
        action: &Action,
        streak: &mut Streak,
    ) -> Result<(), Problem> {
        let is_last = |pool: &&String| self.deleted_first.is_none() && observation.heir_of(pool).is_none();
        let seen = match (seen, action.removes().filter(is_last)) {
            (Some(seen), Some(pool)) => {
                self.enter_gap(Some(DeletedFirst::new(pool, seen))).await;
                None
            }
            (seen, _) => seen,
        };
        let remembered = self.deleted_first.as_ref().map(|deleted| &deleted.seen);
        let basis = seen.as_ref().or(remembered).expect("a look goes missing only after a delete");
        let is_accepted = self.act(basis, aim, action, streak).await?;
        if is_accepted && action.removes().is_some() {
            self.give_up_drained_pool();
        }
        if let Action::Delete(pool) = action {
            self.deleted_unseen.extend((is_accepted && C::DELETED_POOLS_MAY_LINGER_UNSEEN).then(|| pool.clone()));
            self.just_deleted = seen.map(|seen| DeletedFirst::new(pool, seen));
        }
        Ok(())
    }
}

/// Fails as `late` once a wait has outlasted the `setting`.
fn in_time(since: Instant, limit: Duration, setting: &str, mut late: Problem) -> Result<(), Problem> {
    if since.elapsed() < limit {
        return Ok(());
    }
    late.message = format!("{late} after {} (`replace.{setting}`)", humantime::format_duration(limit));
    Err(late)
}

fn conflict(reason: &str) -> Problem {
    Problem::new(Code::Conflict, reason)
}
