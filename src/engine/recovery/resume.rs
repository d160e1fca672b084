//! Finishes parked changes.

use super::{Recovery, name_of, nothing_to_go_by};
use crate::{
    engine::{Entry, PoolSummary, State},
    model::{Code, Object, Problem, quoted},
};

impl Recovery {
    /// Finishes the cluster's parked replacements, or only that of `pool`. Returns what it did, and then
    /// whatever is still parked.
    pub async fn resume(&self, pool: Option<&str>) -> Result<Vec<Entry>, Problem> {
        self.require_idle().await?;
        let mut entries = Vec::new();
        // The journal comes first: for a change that it has, the cloud may show no pool that says what was wanted.
        for pending in self.engine.journal().pending_creates(&self.cloud, &self.cluster).await? {
            let pools = self.account.pools(&self.cluster).await?;
            let listed = pools.into_iter().find(|summary| summary.answers_to(&pending.pool).is_some());
            let is_meant =
                |pool| pool == pending.pool || listed.as_ref().is_some_and(|listed| listed.answers_to(pool).is_some());
            if pool.is_none_or(is_meant) {
                let name = listed.as_ref().and_then(|listed| name_of(&pending.pool, listed));
                let fields = listed.and_then(|listed| listed.successor).unwrap_or(pending.new_pool.fields);
                entries.push(self.edit("finish", pending.pool, name, fields).await?);
            }
        }
        for (mut id, summary) in self.unfinished(pool).await? {
            // A temporary pool's name does not say whose it is, but the journal or the Lease may.
            if summary.temporary_name.is_some() && pool.is_none() {
                let mut named = self.scope.unsettled().await?.into_iter().filter_map(|entry| entry.pool);
                id = named.find(|name| *name != id && summary.answers_to(name).is_some()).unwrap_or(id);
            }
            let (name, fields) = (name_of(&id, &summary), fields_to_finish(&id, &summary)?);
            entries.push(self.edit("finish", id, name, fields).await?);
        }
        if let Some(pool) = pool.filter(|_| entries.is_empty())
            && self.account.pools(&self.cluster).await?.iter().all(|summary| summary.answers_to(pool).is_none())
        {
            return Err(Problem::refusal(Code::Missing, format!("the cluster has no pool {}", quoted(pool))));
        }
        // This corrects the journal too, if the change was finished elsewhere.
        let is_stuck = |entry: &Entry| entry.state == State::Parked && pool.is_none_or(|pool| entry.concerns(pool));
        entries.extend(self.scope.unsettled().await?.into_iter().filter(is_stuck));
        Ok(entries)
    }
}

/// `id` is what the user calls the pool.
fn fields_to_finish(id: &str, pool: &PoolSummary) -> Result<Object, Problem> {
    let name = pool.label();
    if pool.temporary_name.is_some() && id == pool.name {
        let reason = format!("only temporary pool {name} is left, and its name does not say whose it is");
        return Err(Problem::new(Code::Changed, reason).hint("Add `--pool NAME`"));
    }
    match (&pool.original, &pool.successor) {
        (_, Some(successor)) => Ok(successor.clone()),
        (Some(_), None) => {
            Err(Problem::new(Code::Changed, format!("pool {name} has no new pool that says what was wanted"))
                .hint("Repeat the request, or undo it with `poolshim ops abort`"))
        }
        (None, None) => Err(nothing_to_go_by(pool)),
    }
}
