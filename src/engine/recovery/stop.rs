//! Stops the operations that are running on a cluster, whichever machine runs them.

use super::Recovery;
use crate::{
    engine::{Entry, State},
    kubernetes::Liveness,
    model::{Code, Problem, printable},
};

impl Recovery {
    /// Asks each running operation that `is_meant` to abort, and returns them as they ended. If `is_for_one_pool`, an
    /// operation that changes others too is refused.
    pub(super) async fn stop(
        &self,
        is_meant: impl Fn(&Entry) -> bool,
        is_for_one_pool: bool,
    ) -> Result<Vec<Entry>, Problem> {
        let mut ended = Vec::new();
        loop {
            let running: Vec<_> = self.scope.running().await?.into_iter().filter(&is_meant).collect();
            if running.is_empty() {
                return Ok(ended);
            }
            if let Some(wider) = running.iter().find(|entry| is_for_one_pool && entry.pool.is_none()) {
                let reason = format!("one operation is changing that pool and others: {}", printable(&wider.summary));
                return Err(Problem::refusal(Code::Contended, reason).hint("Leave out `--pool` to abort all of it"));
            }
            let elsewhere = self.request_abort(&running).await?;
            self.await_end(&running).await?;
            if elsewhere > 0 && self.machines().is_out_of_reach() {
                let reason =
                    "the abort was asked for, but the cluster's Lease went out of reach before the change had ended";
                return Err(Problem::new(Code::CannotDrain, reason).hint("Run this command again"));
            }
            for entry in running {
                ended.extend(self.outcome_of(entry).await?);
            }
            // An operation that waits in another machine's journal comes to the Lease only now.
            self.scope.pause().await?;
        }
    }

    /// Returns how many of them are another machine's.
    async fn request_abort(&self, running: &[Entry]) -> Result<usize, Problem> {
        let mut elsewhere = Vec::new();
        for Entry { id, runner, summary, .. } in running {
            let (id, runner) = (id.clone().unwrap_or_default(), runner.as_deref().unwrap_or("poolshim"));
            tracing::info!(summary, "asking {runner} to abort");
            match self.engine.journal().find(&self.cloud, &id).await? {
                Some(_) => self.engine.journal().request_abort(&id).await?,
                None => elsewhere.push(id),
            }
        }
        if let Some(lease) = self.machines().lease().filter(|_| !elsewhere.is_empty()) {
            lease.request_abort(&elsewhere).await.map_err(|problem| problem.during("cannot ask for the abort"))?;
        }
        Ok(elsewhere.len())
    }

    /// Tells of their steps meanwhile, since a rollback moves pods and takes its time.
    async fn await_end(&self, asked: &[Entry]) -> Result<(), Problem> {
        let mut told = asked[0].step.clone();
        loop {
            let mut running = self.scope.running().await?.into_iter();
            let Some(first) = running.find(|entry| asked.iter().any(|asked| asked.id == entry.id)) else { break };
            if let Some(step) = first.step.filter(|step| told.as_ref() != Some(step)) {
                tracing::info!(step, "it is at");
                told = Some(step);
            }
            self.scope.pause().await?;
        }
        Ok(())
    }

    /// `None` if it is parked on another machine: what it has left is still to be undone, and is told of then.
    async fn outcome_of(&self, asked: Entry) -> Result<Option<Entry>, Problem> {
        if let Some(own) = self.engine.journal().find(&self.cloud, asked.id.as_deref().unwrap_or_default()).await? {
            return Ok(Some(own));
        }
        let mut ended = self.machines().turns(Liveness::Recent).await?.ended.into_iter();
        let reason = Some("it has ended, and the cluster's Lease does not say how".to_owned());
        let unknown = Entry { state: State::Failed, reason, step: None, ..asked };
        Ok(Some(ended.rfind(|ended| ended.id == unknown.id).unwrap_or(unknown))
            .filter(|ended| ended.state != State::Parked))
    }
}
