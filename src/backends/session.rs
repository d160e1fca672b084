//! One cloud with one caller's credentials, and the engine that runs that caller's changes.

use crate::{
    config::Replace,
    engine::{Engine, Entry, Job, PendingCreate},
    kubernetes::Kubernetes,
    model::Problem,
    upstream::Api,
};

#[derive(Clone)]
pub struct Session {
    /// The cloud's name in the settings.
    pub cloud: String,
    pub api: Api,
    pub engine: Engine,
    /// See [`Job::retries_unasked`].
    pub retries_unasked: bool,
    /// The caller carries out a plan that its user has seen, so its requests mean what they say.
    pub has_seen_plan: bool,
}

/// What an operation is about; see [`Job`].
pub struct Subject {
    pub cluster_name: Option<String>,
    pub pool: Option<String>,
    pub pool_name: Option<String>,
    pub pool_ids: Vec<String>,
    pub summary: String,
    pub request: Vec<u8>,
}

impl Session {
    pub fn settings(&self) -> &Replace {
        self.engine.settings()
    }

    pub(super) fn job(&self, cluster: &str, kubernetes: Kubernetes, subject: Subject) -> Job {
        let Subject { cluster_name, pool, pool_name, pool_ids, summary, request } = subject;
        let (cloud, cluster, retries_unasked) = (self.cloud.clone(), cluster.to_owned(), self.retries_unasked);
        Job { cloud, cluster, cluster_name, pool, pool_name, pool_ids, summary, request, kubernetes, retries_unasked }
    }

    /// The cluster's operations that are running or waiting for their turn.
    pub async fn queue(&self, cluster: &str) -> Vec<Entry> {
        or_nothing(self.engine.journal().running(&self.cloud, cluster).await)
    }

    pub async fn pending_creates(&self, cluster: &str) -> Vec<PendingCreate> {
        or_nothing(self.engine.journal().pending_creates(&self.cloud, cluster).await)
    }

    /// One of this cloud's operations.
    pub async fn operation(&self, id: &str) -> Option<Entry> {
        or_nothing(self.engine.journal().find(&self.cloud, id).await)
    }

    /// What the operation that has the cluster's turn last did, or is waiting for.
    pub async fn latest_step(&self, cluster: &str) -> String {
        let id = self.queue(cluster).await.into_iter().next().and_then(|entry| entry.id).unwrap_or_default();
        or_nothing(self.engine.journal().steps(&id).await).pop().map_or_else(|| "starting".to_owned(), |last| last.step)
    }
}

/// A request that needs no operation must not fail for the journal's sake. One that does is refused when it
/// is queued.
fn or_nothing<T: Default>(read: Result<T, Problem>) -> T {
    read.unwrap_or_else(|problem| {
        tracing::error!(reason = %problem, "going on as if the journal were empty");
        T::default()
    })
}
