//! What a person can do about a change that is running, parked or held: see it, finish it or undo it.
//!
//! What to go to comes from the cloud's pools, so only a pool that `delete-first` has lost needs the journal.

mod abort;
mod held;
mod resume;
mod scope;

use std::sync::Arc;

use crate::{
    engine::{Account, Engine, Entry, Holds, PoolSummary, State},
    model::{Code, Object, PoolEdit, Problem, quoted},
};

pub use self::scope::Scope;

/// One cluster, with one caller's credentials.
pub struct Recovery {
    pub scope: Scope,
    pub account: Arc<dyn Account>,
    /// The cluster's id.
    pub cluster: String,
    /// The cloud's name in the settings.
    cloud: String,
    holds: Option<Arc<dyn Holds>>,
    engine: Engine,
}

impl Recovery {
    /// `cluster` is an id or a name.
    pub async fn open(
        engine: &Engine,
        cloud: &str,
        account: Arc<dyn Account>,
        holds: Option<Arc<dyn Holds>>,
        cluster: &str,
    ) -> Result<Self, Problem> {
        let scope = Scope::of_cloud(engine.journal(), cloud, account.clone(), Some(cluster)).await?;
        let cluster = scope.named_cluster().unwrap_or(cluster).to_owned();
        Ok(Self { scope, account, cluster, cloud: cloud.to_owned(), holds, engine: engine.clone() })
    }

    async fn require_idle(&self) -> Result<(), Problem> {
        if self.scope.running().await?.is_empty() {
            return Ok(());
        }
        Err(Problem::refusal(Code::Contended, "an operation is running on this cluster")
            .hint("See `poolshim ops wait`"))
    }

    /// The unfinished replacements, or only that of `pool`, each with what to call its pool in an edit.
    async fn unfinished(&self, pool: Option<&str>) -> Result<Vec<(String, PoolSummary)>, Problem> {
        let pools = self.account.pools(&self.cluster).await?.into_iter().filter(|summary| !summary.is_settled);
        let id =
            |summary: &PoolSummary| pool.map_or_else(|| Some(summary.ids[0].clone()), |pool| summary.answers_to(pool));
        Ok(pools.filter_map(|summary| Some((id(&summary)?, summary))).collect())
    }

    /// `verb` says what the edit does to the pool's replacement.
    async fn edit(&self, verb: &str, pool: String, fields: Object) -> Result<Entry, Problem> {
        let summary = format!("{verb} the replacement of pool {}", quoted(&pool));
        let id = self.account.edit(&PoolEdit { cluster: self.cluster.clone(), pool, fields }).await?;
        Ok(self.done(Some(id), summary))
    }

    /// Something that has just been done on the cluster.
    fn done(&self, pool: Option<String>, summary: String) -> Entry {
        Entry::unjournalled(State::Done, &self.cloud, &self.cluster, pool, summary)
    }
}

/// Both of its pools are retired or gone, so the cloud does not say what is wanted.
fn nothing_to_go_by(pool: &PoolSummary) -> Problem {
    let reason = format!("pool {} is retired, and has no new pool that says what was wanted", pool.label());
    Problem::new(Code::Changed, reason).hint("Repeat the request, or ask for its old size")
}
