//! When a run drains a pool, and when it takes a cordon off again.

use tokio::time::Instant;

use super::Run;
use crate::{
    engine::{
        Action, Change, Member, Observation, Progress, Role, Selector,
        decide::Step,
        drain::{Heir, Round},
        journal::gap,
    },
    problem::{Code, Problem},
};

/// The drain under way.
pub(super) struct Drain {
    pool: String,
    /// Its nodes, if no other pool is to take their pods.
    heirless: Option<Selector>,
    /// Of the first cordon.
    since: Option<Instant>,
    is_over: bool,
}

impl<C: Change> Run<'_, C> {
    /// If not, it has drained as much as it could, and the cloud is to be looked at again.
    pub(super) async fn is_drained(
        &mut self,
        seen: &C::Seen,
        observation: &Observation,
        pool: &str,
        since: Instant,
    ) -> Result<bool, Problem> {
        let has_pods = observation.member(pool).is_some_and(Member::may_have_pods);
        if !self.drainer.is_on() || !has_pods || self.drain.as_ref().is_some_and(|drain| drain.is_over) {
            return Ok(true);
        }
        if self.drain.is_none() {
            let ready = observation.heir_of(pool).map_or(0, |heir| heir.ready as usize);
            if ready > 0 {
                self.operation.report(Progress::Nodes { ready, needed: ready });
            }
            if observation.heir_of(pool).is_none() {
                // Where a pool bears no mark, only this keeps a run that dies in the drain parked.
                self.note_successor(seen).await;
            }
            self.operation.record(&format!("drain pool {pool}"), None).await;
        }
        let (nodes, kept) = (self.change.nodes(seen, pool), observation.heir_of(pool));
        let heirless = kept.is_none().then(|| nodes.clone());
        let drain =
            self.drain.get_or_insert_with(|| Drain { pool: pool.to_owned(), heirless, since: None, is_over: false });
        let heir = kept.map(|kept| Heir { nodes: self.change.nodes(seen, &kept.id), needed: observation.needed(kept) });
        let round = self.drainer.round(&nodes, heir.as_ref()).await;
        match round.map_err(|problem| problem.during(format!("cannot drain pool {pool}")))? {
            Round::Drained { at_once } => {
                drain.is_over = true;
                self.operation.report(Progress::Pods { evicted: self.drainer.evicted(), left: 0 });
                return Ok(at_once);
            }
            Round::HeirIsShort { ready } => {
                let (id, needed) = kept.map_or(("", 0), |kept| (&kept.id, observation.needed(kept)));
                self.await_nodes(
                    since,
                    ready,
                    needed,
                    format!("Kubernetes has {ready} of {needed} nodes of pool {id} Ready"),
                )
                .await?;
            }
            Round::Waiting { left, obstacles } => {
                let since = *drain.since.get_or_insert_with(Instant::now);
                self.operation.report(Progress::Pods { evicted: self.drainer.evicted(), left });
                let late = Problem::new(Code::NotDrained, format!("pool {pool} still has {obstacles}"));
                self.wait(since, self.operation.settings().drain_timeout, "drain_timeout", late).await?;
            }
        }
        Ok(false)
    }

    /// A drain waits until Kubernetes too calls its heir's nodes Ready. A new pool that stands alone has no
    /// drain ahead of it, so only those nodes count as ready.
    pub(super) async fn count_joined_nodes(
        &mut self,
        seen: &C::Seen,
        observation: &mut Observation,
    ) -> Result<(), Problem> {
        let [new] = &mut observation.members[..] else { return Ok(()) };
        let is_unchecked = self.deleted_first.is_some() || (new.role == Role::Incoming && !self.drainer.has_cordoned);
        if is_unchecked && new.fits && new.may_have_pods() && new.ready >= new.count {
            let joined = self.drainer.ready_nodes(&self.change.nodes(seen, &new.id)).await?;
            new.ready = new.ready.min(joined.unwrap_or(u32::MAX));
        }
        Ok(())
    }

    /// Uncordons the pool that `step` shows to be staying, for good or for now.
    pub(super) async fn lift_cordons(
        &mut self,
        step: &Step,
        seen: Option<&C::Seen>,
        observation: &Observation,
    ) -> Result<(), Problem> {
        let is_draining = |drain: &Drain| matches!(step, Step::Act(action) if action.removes() == Some(&drain.pool));
        let broken_off = self.drain.take_if(|drain| !is_draining(drain)).map(|drain| drain.pool);
        let staying = match step {
            // The new pool has faltered or gone, and evicted pods have nowhere else to go.
            Step::AwaitReady { .. } | Step::Act(Action::Create { .. }) | Step::Done => {
                broken_off.filter(|pool| observation.member(pool).is_some_and(|member| !member.vanishing))
            }
            Step::Act(Action::Settle(pool)) => Some(pool.clone()),
            // A drain sees to its heir itself.
            Step::Act(Action::Retire { pool, heir }) => {
                observation.member(pool).filter(|member| pool != heir && !member.may_have_pods()).map(|_| heir.clone())
            }
            _ => None,
        };
        match seen.zip(staying) {
            Some((seen, pool)) => self.drainer.uncordon(&self.change.nodes(seen, &pool)).await,
            None => Ok(()),
        }
    }

    /// The cloud has taken a write that removes it, so its cordons stay whatever happens.
    pub(super) fn give_up_drained_pool(&mut self) {
        if let Some(drain) = &mut self.drain {
            drain.heirless = None;
        }
    }

    /// For a run that has stopped. With no heir, evicted pods have only the drained pool to run on.
    /// Returns whether there was such a drain.
    pub(super) async fn uncordon_heirless(&mut self) -> Result<bool, Problem> {
        let Some(nodes) = self.drain.as_ref().and_then(|drain| drain.heirless.as_ref()) else { return Ok(false) };
        self.drainer.uncordon(nodes).await.map(|()| true)
    }

    pub(super) async fn undo_heirless_drain(&mut self) -> Result<(), Problem> {
        if self.uncordon_heirless().await? {
            (self.drain, self.drainer.has_cordoned) = (None, false);
            self.operation.record(gap::CLOSES, None).await;
        }
        Ok(())
    }
}
