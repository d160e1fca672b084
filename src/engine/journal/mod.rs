//! History, the queue and held deletes, in a SQLite file that several processes may share.
//!
//! The journal never starts a change to a pool, and never holds a credential.

mod claim;
mod entry;
mod event;
#[cfg(test)]
mod migration_tests;
mod outdated;
mod pending;
mod store;

use std::{collections::HashMap, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use tokio::sync::Mutex;

use self::store::Store;
use super::{Failure, Job, Leftover};
use crate::model::{Code, NewPool, Problem, printable};

pub use self::{
    claim::Claim,
    entry::{Entry, RecordedStep, State},
    event::{Event, Part, PoolStep, StepPool},
    outdated::OutdatedState,
    pending::PendingCreate,
};

pub enum Enqueued {
    Claimed(Claim),
    /// The last operation in the queue, which has this id, is for the same request.
    Joined(String),
    /// The same request was rolled back moments ago.
    JustFailed(Problem),
}

/// What a cluster's operations are doing, for a client that is polling it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ClusterActivity {
    Running,
    /// The last one failed within the past minute, for this reason.
    JustFailed(String),
    #[default]
    Quiet,
}

#[derive(Clone)]
pub struct Journal(Arc<Mutex<Store>>);

impl Journal {
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        let store = Store::open(directory).with_context(|| {
            format!("cannot open the journal in `{}` (`state_dir`)", printable(&directory.to_string_lossy()))
        })?;
        Ok(Self(Arc::new(Mutex::new(store))))
    }

    pub fn exists_in(directory: &Path) -> bool {
        directory.join(store::FILE).exists()
    }

    /// Removes the journal of a directory that no process is using.
    pub fn erase(directory: &Path) -> std::io::Result<()> {
        for entry in std::fs::read_dir(directory)? {
            let entry = entry?;
            // With SQLite's companion files.
            if entry.file_name().to_string_lossy().starts_with(store::FILE) {
                std::fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    pub(super) async fn enqueue(&self, job: Job, client_waits: bool) -> Result<Enqueued, Problem> {
        self.with(move |store| store.enqueue(&job, client_waits)).await
    }

    /// One operation of this cloud, running or not.
    pub async fn find(&self, cloud: &str, id: &str) -> Result<Option<Entry>, Problem> {
        let (cloud, id) = (cloud.to_owned(), id.to_owned());
        self.with(move |store| store.find(&cloud, &id)).await
    }

    /// The operations whose id starts with this.
    pub async fn starting_with(&self, start: &str) -> Result<Vec<Entry>, Problem> {
        let start = start.to_lowercase();
        self.with(move |store| store.starting_with(&start)).await
    }

    pub async fn steps(&self, id: &str) -> Result<Vec<RecordedStep>, Problem> {
        let id = id.to_owned();
        self.with(move |store| store.steps(&id)).await
    }

    /// Asks whichever process runs the operation to abort it at its next poll.
    pub async fn request_abort(&self, id: &str) -> Result<(), Problem> {
        let id = id.to_owned();
        self.with(move |store| store.request_abort(&id)).await
    }

    pub async fn activity(&self, cloud: &str, cluster: &str) -> Result<ClusterActivity, Problem> {
        let (cloud, cluster) = (cloud.to_owned(), cluster.to_owned());
        self.with(move |store| store.activity(&cloud, &cluster)).await
    }

    /// `Some` once every earlier operation on the cluster has ended.
    pub(super) async fn turn(&self, claim: &Claim) -> Result<Option<()>, Problem> {
        let id = claim.id().to_owned();
        self.with(move |store| Ok(store.has_turn(&id)?.then_some(()))).await
    }

    /// `Some` once the operation has ended.
    pub(super) async fn outcome(&self, id: &str) -> Result<Option<Result<(), Problem>>, Problem> {
        let id = id.to_owned();
        self.with(move |store| store.outcome(&id)).await
    }

    pub(super) async fn record(&self, id: &str, event: Event, request_id: Option<String>) -> Result<(), Problem> {
        let id = id.to_owned();
        self.with(move |store| store.record(&id, &event, request_id.as_deref())).await
    }

    /// Ends an operation. `leftovers` are the cluster's marks as it left them, if they could be read.
    pub(super) async fn finish(
        &self,
        claim: Claim,
        outcome: Result<(), Failure>,
        leftovers: Option<Vec<Leftover>>,
    ) -> Result<(), Problem> {
        self.with(move |store| store.finish(claim.id(), &outcome, leftovers.as_deref())).await
    }

    /// Brings the journal in line with marks read since `read_since`, unless it knows of later work.
    pub async fn reconcile(
        &self,
        cloud: &str,
        cluster: &str,
        leftovers: Vec<Leftover>,
        read_since: Timestamp,
    ) -> Result<(), Problem> {
        let (cloud, cluster) = (cloud.to_owned(), cluster.to_owned());
        self.with(move |store| store.reconcile_if_quiet(&cloud, &cluster, &leftovers, read_since)).await
    }

    /// The pools that running or parked operations on this cluster may owe, oldest first.
    pub async fn pending_creates(&self, cloud: &str, cluster: &str) -> Result<Vec<PendingCreate>, Problem> {
        let (cloud, cluster) = (cloud.to_owned(), cluster.to_owned());
        self.with(move |store| store.pending_creates(&cloud, &cluster)).await
    }

    pub(super) async fn set_pending_create(
        &self,
        id: &str,
        pool: &str,
        new_pool: Option<NewPool>,
    ) -> Result<(), Problem> {
        let (id, pool) = (id.to_owned(), pool.to_owned());
        self.with(move |store| store.set_pending_create(&id, &pool, new_pool.as_ref())).await
    }

    /// Each with how much longer a read may show it.
    pub async fn outdated_states(
        &self,
        cloud: &str,
        cluster: &str,
    ) -> Result<HashMap<OutdatedState, Duration>, Problem> {
        let (cloud, cluster) = (cloud.to_owned(), cluster.to_owned());
        self.with(move |store| store.outdated_states(&cloud, &cluster)).await
    }

    /// Keeps the `outdated` states for as long as reads may `lag`, and drops those that are `current` again.
    pub async fn set_outdated_states(
        &self,
        cloud: &str,
        cluster: &str,
        outdated: Vec<OutdatedState>,
        lag: Duration,
        current: Vec<OutdatedState>,
    ) -> Result<(), Problem> {
        let (cloud, cluster) = (cloud.to_owned(), cluster.to_owned());
        self.with(move |store| store.set_outdated_states((&cloud, &cluster), &outdated, lag, &current)).await
    }

    /// For an exit that cannot wait for this operation.
    pub async fn warn_of_missing_pool(&self, entry: &Entry) {
        let id = entry.id.clone().unwrap_or_default();
        if let Ok(Some(pending)) = self.with(move |store| pending::of_operation(&store.connection, &id)).await {
            let pool = pending.new_pool.fields.to_string();
            tracing::error!(cloud = entry.cloud, cluster = entry.cluster, pool, "a pool may be missing");
        }
    }

    /// Ends a parked operation that a person has dealt with.
    pub(super) async fn dismiss(&self, id: &str) -> Result<(), Problem> {
        let id = id.to_owned();
        self.with(move |store| store.dismiss(&id)).await
    }

    /// The cluster's queue, starting with the operation that has the turn.
    pub async fn running(&self, cloud: &str, cluster: &str) -> Result<Vec<Entry>, Problem> {
        let (cloud, cluster) = (cloud.to_owned(), cluster.to_owned());
        self.with(move |store| store.running(&cloud, &cluster)).await
    }

    /// All that is running, parked or held, oldest first.
    pub async fn unsettled(&self) -> Result<Vec<Entry>, Problem> {
        self.with(Store::unsettled).await
    }

    /// Operations that failed after their client was answered, from a minute before `since`, and
    /// that no request has followed.
    pub async fn unheard_failures(&self, since: Timestamp) -> Result<Vec<Entry>, Problem> {
        self.with(move |store| store.unheard_failures(since)).await
    }

    /// The latest operations that have ended for good, oldest first: on any cloud or cluster, or on those given.
    pub async fn history(&self, cloud: Option<&str>, cluster: Option<&str>, most: u32) -> Result<Vec<Entry>, Problem> {
        let (cloud, cluster) = (cloud.map(str::to_owned), cluster.map(str::to_owned));
        self.with(move |store| store.history(cloud.as_deref(), cluster.as_deref(), most)).await
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Store) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        // Queueing here, not in the thread pool, keeps the journal to one thread.
        let mut store = self.0.clone().lock_owned().await;
        let outcome = tokio::task::spawn_blocking(move || work(&mut store)).await;
        outcome
            .unwrap_or_else(|panic| Err(panic.into()))
            .map_err(|error| Problem::new(Code::Internal, format!("cannot use the journal: {error:#}")))
    }
}
