//! What a person can do about a change that is running, parked or held: see it, finish it or undo it.
//!
//! What to go to comes from the cloud's pools, and who is at work from the cluster's Lease, so any machine can do
//! this. Only a pool that `delete-first` has lost needs the journal.

mod abort;
mod entries;
mod held;
mod machines;
mod resume;
mod scope;
mod stop;

use std::sync::Arc;

use self::machines::Machines;
use crate::{
    engine::{Account, Engine, Entry, Holds, PoolSummary, State},
    kubernetes::Liveness,
    model::{Code, Object, PoolEdit, Problem, printable},
};

pub use self::{entries::identify, scope::Scope};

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
        let scope = Scope::of_cloud(engine, cloud, account.clone(), Some(cluster)).await?;
        let cluster = scope.named_cluster().map_or(cluster, |named| &named.id).to_owned();
        Ok(Self { scope, account, cluster, cloud: cloud.to_owned(), holds, engine: engine.clone() })
    }

    fn machines(&self) -> &Machines {
        &self.scope.named_cluster().expect("the scope is one cluster's").machines
    }

    fn cluster_name(&self) -> Option<&String> {
        self.scope.named_cluster()?.name.as_ref()
    }

    /// The `ops` command with this `verb` for the cluster, as it appears in a hint.
    fn command(&self, verb: &str) -> String {
        format!("`poolshim ops {verb} {} {}`", self.cloud, printable(self.cluster_name().unwrap_or(&self.cluster)))
    }

    /// An operation whose process has just died is waited out.
    async fn require_idle(&self) -> Result<(), Problem> {
        let Some(Entry { runner, summary, .. }) = self.scope.running_if(Liveness::Alive).await?.into_iter().next()
        else {
            return Ok(());
        };
        let runner = runner.as_deref().unwrap_or("poolshim");
        let reason = printable(&format!("an operation is running on this cluster: {runner} is at work to {summary}"));
        Err(Problem::refusal(Code::Contended, reason).hint(format!(
            "Wait for it with {}, or stop it with {}",
            self.command("wait"),
            self.command("abort")
        )))
    }

    /// The unfinished replacements, or only that of `pool`, each with what to call its pool in an edit.
    async fn unfinished(&self, pool: Option<&str>) -> Result<Vec<(String, PoolSummary)>, Problem> {
        let pools = self.account.pools(&self.cluster).await?.into_iter().filter(|summary| !summary.is_settled);
        let id =
            |summary: &PoolSummary| pool.map_or_else(|| Some(summary.ids[0].clone()), |pool| summary.answers_to(pool));
        Ok(pools.filter_map(|summary| Some((id(&summary)?, summary))).collect())
    }

    /// `verb` says what the edit does to the replacement of the pool with this id, and this `name` if that is known.
    async fn edit(&self, verb: &str, pool: String, name: Option<String>, fields: Object) -> Result<Entry, Problem> {
        let id = self.account.edit(&PoolEdit { cluster: self.cluster.clone(), pool, fields }).await?;
        Ok(Entry { pool_name: name, ..self.done(Some(id), format!("{verb} the pool's replacement")) })
    }

    /// Something that has just been done on the cluster.
    fn done(&self, pool: Option<String>, summary: String) -> Entry {
        let entry = Entry::unjournalled(State::Done, &self.cloud, &self.cluster, pool, summary);
        Entry { cluster_name: self.cluster_name().cloned(), ..entry }
    }
}

/// What its user calls a pool that an edit calls `id`.
fn name_of(id: &str, pool: &PoolSummary) -> Option<String> {
    Some(if pool.temporary_name.is_some() { id } else { &pool.name }.to_owned()).filter(|name| !name.is_empty())
}

/// Both of its pools are retired or gone, so the cloud does not say what is wanted.
fn nothing_to_go_by(pool: &PoolSummary) -> Problem {
    let reason = format!("pool {} is retired, and has no new pool that says what was wanted", pool.label());
    Problem::new(Code::Changed, reason).hint("Repeat the request, or ask for its old size")
}
