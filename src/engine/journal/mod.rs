//! History, turns and held deletes, in a SQLite file that several processes may share.
//!
//! The journal never starts a change to a pool, and never holds a credential.

mod claim;
mod entry;
pub(super) mod gap;
mod store;

use std::{path::Path, sync::Arc};

use anyhow::Context;
use jiff::Timestamp;
use tokio::sync::Mutex;

use self::store::Store;
use super::{Failure, Job, Leftover};
use crate::model::{Code, Object, Problem, printable};

pub use self::{
    claim::Claim,
    entry::{Entry, RecordedStep, State},
};

pub enum Admission {
    Claimed(Claim),
    /// The same request is under way, with this id.
    Joined(String),
    /// The same request was rolled back moments ago.
    JustFailed(Problem),
}

/// How a cluster's operations stand, for a client that is polling it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Running,
    /// The last one failed within the past minute, for this reason.
    JustFailed(String),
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

    pub(super) async fn admit(&self, job: Job, client_waits: bool) -> Result<Admission, Problem> {
        self.with(move |store| store.admit(&job, client_waits)).await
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

    pub async fn standing(&self, cloud: &str, cluster: &str) -> Result<Standing, Problem> {
        let (cloud, cluster) = (cloud.to_owned(), cluster.to_owned());
        self.with(move |store| store.standing(&cloud, &cluster)).await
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

    pub(super) async fn record_step(&self, id: &str, step: &str, request_id: Option<String>) -> Result<(), Problem> {
        let (id, step) = (id.to_owned(), step.to_owned());
        self.with(move |store| store.record_step(&id, &step, request_id.as_deref())).await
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

    /// The pools that a `delete-first` on this cluster was to create, if it was cut off, oldest first.
    pub async fn noted_pools(&self, cloud: &str, cluster: &str) -> Result<Vec<Object>, Problem> {
        let (cloud, cluster) = (cloud.to_owned(), cluster.to_owned());
        self.with(move |store| store.noted_pools(&cloud, &cluster)).await
    }

    /// For an exit that cannot wait for this operation.
    pub async fn warn_of_missing_pool(&self, entry: &Entry) {
        let id = entry.id.clone().unwrap_or_default();
        if let Ok(Some(pool)) = self.with(move |store| store.noted_pool(&id)).await {
            tracing::error!(cloud = entry.cloud, cluster = entry.cluster, pool, "a pool may be missing");
        }
    }

    /// Ends an operation that is parked only because its pool may be missing. Returns whether it was.
    pub async fn dismiss(&self, id: &str) -> Result<bool, Problem> {
        let id = id.to_owned();
        self.with(move |store| store.dismiss(&id)).await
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

    /// The latest operations that have ended for good, oldest first.
    pub async fn history(&self, most: u32) -> Result<Vec<Entry>, Problem> {
        self.with(move |store| store.history(most)).await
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
