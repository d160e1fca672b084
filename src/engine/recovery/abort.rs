//! Undoes changes that are running or parked.

use std::sync::Arc;

use super::{Recovery, name_of, nothing_to_go_by};
use crate::{
    engine::{Entry, Job, State},
    kubernetes::{MarkedNodes, Restore, Selector},
    model::{Code, Problem, printable, quoted},
};

impl Recovery {
    /// Stops and undoes all that is unsettled on the cluster, or only on `pool`. Returns what it did.
    pub async fn abort(&self, pool: Option<&str>) -> Result<Vec<Entry>, Problem> {
        let ids = match pool {
            Some(pool) => Some(self.ids_of(pool).await?),
            None => None,
        };
        let is_meant = |entry: &Entry| ids.as_ref().is_none_or(|ids| ids.iter().any(|id| entry.concerns(id)));
        let stopped = self.stop(is_meant, pool.is_some()).await?;
        let undone = self.undo(pool).await;
        if undone.is_err()
            && let Err(problem) = self.give_back_pods().await
        {
            tracing::warn!("cannot see whether any pod is still without its controller: {problem}");
        }
        let (undone, unsettled) = (undone?, self.scope.unsettled().await?);
        let pending = self.engine.journal().pending_creates(&self.cloud, &self.cluster).await?;
        let has_debt = |entry: &Entry| pending.iter().any(|pending| Some(&pending.operation) == entry.id.as_ref());
        let in_debt: Vec<_> =
            unsettled.iter().filter(|entry| entry.state == State::Parked && has_debt(entry)).collect();
        let uncordoned = self.uncordon(&unsettled, in_debt.iter().copied().any(is_meant), pool).await?;
        // One that has just parked because of this abort is news to its user.
        let is_older = |entry: &&Entry| is_meant(entry) && stopped.iter().all(|stopped| stopped.id != entry.id);
        let dismissed = self.dismiss(in_debt.into_iter().filter(is_older).collect()).await?;
        let has_stood =
            |entry: &&Entry| entry.state == State::Done || (entry.state == State::Failed && !entry.changed_nothing);
        if let Some(late) = stopped.iter().find(has_stood) {
            let end = late.reason.as_deref().unwrap_or("it is done");
            let reason =
                printable(&format!("the abort came too late to undo all of the request to {} ({end})", late.summary));
            return Err(Problem::new(Code::Changed, reason).hint("To go back, ask for the old values"));
        }
        let all = [stopped, undone, uncordoned, dismissed, self.drop_holds(pool).await?].concat();
        if all.is_empty() && self.scope.is_blind() {
            let reason =
                "no mark shows a change, but another machine may have begun one: the cluster's Lease is out of reach";
            return Err(
                Problem::refusal(Code::CannotDrain, reason).hint("Run this where the Kubernetes API can be reached")
            );
        }
        if let Some(pool) = pool.filter(|_| all.is_empty()) {
            let reason = format!("no pool with the id or name {} is held or being replaced", quoted(pool));
            return Err(Problem::refusal(Code::Missing, reason));
        }
        Ok(all)
    }

    /// Every id or name that stands for the pool that a person means.
    async fn ids_of(&self, pool: &str) -> Result<Vec<String>, Problem> {
        let pools = self.account.pools(&self.cluster).await?.into_iter();
        let ids = pools.filter(|summary| summary.answers_to(pool).is_some()).flat_map(|summary| summary.ids);
        Ok(ids.chain([pool.to_owned()]).collect())
    }

    async fn undo(&self, pool: Option<&str>) -> Result<Vec<Entry>, Problem> {
        let mut undone = Vec::new();
        for (id, summary) in self.unfinished(pool).await? {
            let original = match (&summary.original, &summary.successor) {
                (Some(original), _) => original.clone(),
                (None, None) => return Err(nothing_to_go_by(&summary)),
                (None, Some(_)) => {
                    let name = summary.label();
                    let reason = format!("pool {name} is too far along to be put back: the old pool is gone or going");
                    let hint = format!("Finish with {}, and then change it back", self.command("resume"));
                    return Err(Problem::new(Code::Changed, reason).hint(hint));
                }
            };
            let name = name_of(&id, &summary);
            undone.push(self.edit("undo", id, name, original).await?);
        }
        Ok(undone)
    }

    /// For a change that stays parked: a run that was killed may have left pods without their controller.
    async fn give_back_pods(&self) -> Result<(), Problem> {
        if self.scope.running().await?.is_empty() {
            self.restore(Restore::Pods, None).await?;
        }
        Ok(())
    }

    /// Takes poolshim's cordons off a cluster, or one `pool`, when nothing is left that could account for them.
    /// That `is_needed` if the journal's record of a drain is about to be dropped.
    async fn uncordon(&self, unsettled: &[Entry], is_needed: bool, pool: Option<&str>) -> Result<Vec<Entry>, Problem> {
        let may_own_cordons = |entry: &Entry| entry.state != State::Held && !entry.is_parked_without_marks();
        if if pool.is_some() { !is_needed } else { unsettled.iter().any(may_own_cordons) } {
            return Ok(Vec::new());
        }
        match self.restore(Restore::Marks, pool).await {
            Ok(0) => Ok(Vec::new()),
            Ok(nodes) => Ok(vec![self.done(None, format!("uncordon {nodes} of its nodes"))]),
            Err(problem) if is_needed => {
                Err(problem.during("cannot lift the cordons that the parked change may have left"))
            }
            Err(problem) => {
                tracing::warn!("cannot see whether any node is still cordoned: {problem}");
                Ok(Vec::new())
            }
        }
    }

    /// Returns how many nodes had marks.
    async fn restore(&self, extent: Restore, pool: Option<&str>) -> Result<usize, Problem> {
        let kubernetes = self.account.kubernetes(&self.cluster);
        let Some(marked) = MarkedNodes::find(kubernetes.clone(), self.engine.settings()).await? else { return Ok(0) };
        let pools = self.account.pools(&self.cluster).await?.into_iter();
        let chosen = pools.filter(|summary| pool.is_none_or(|pool| summary.answers_to(pool).is_some()));
        let nodes = Selector::Any(chosen.map(|summary| summary.nodes).collect());
        let count = marked.count(&nodes);
        if count == 0 {
            return Ok(0);
        }
        // As an operation, so that it waits for the cluster's turn.
        let summary = if extent == Restore::Pods { "give pods back to their controllers" } else { "uncordon nodes" };
        let job = Job {
            cloud: self.cloud.clone(),
            cluster: self.cluster.clone(),
            cluster_name: self.cluster_name().cloned(),
            pool: None,
            pool_name: None,
            pool_ids: Vec::new(),
            summary: summary.to_owned(),
            request: format!("{summary} of {pool:?}").into(),
            kubernetes,
            retries_unasked: false,
        };
        let (account, cluster) = (Arc::clone(&self.account), self.cluster.clone());
        let survey = Box::pin(async move { account.leftovers(&cluster).await });
        self.engine.run(job, survey, move |_| async move { Ok(marked.restore(&nodes, extent).await?) }).await?;
        Ok(count)
    }

    /// Ends operations that are parked only because `delete-first` may have left their pool missing.
    async fn dismiss(&self, parked: Vec<&Entry>) -> Result<Vec<Entry>, Problem> {
        for id in parked.iter().filter_map(|entry| entry.id.as_ref()) {
            self.engine.journal().dismiss(id).await?;
            tracing::warn!(
                "this brings back no pool that `delete-first` has deleted or emptied; `poolshim ops show {id}` describes it"
            );
        }
        Ok(parked.into_iter().map(|entry| Entry { state: State::Superseded, ..entry.clone() }).collect())
    }
}
