//! The Lease through which operations on one cluster take turns, whichever machines run them.
//!
//! The clouds offer no lock, but Kubernetes writes an object only if it has not changed since it was read.
//! [`queue`] is what the Lease says, and [`turn`] is one operation's place in it. The marks on the cloud stay the
//! record of what exists.

mod events;
mod queue;
mod turn;

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1;
use kube::api::{ObjectMeta, PostParams};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Kubernetes,
    client::{Client, Failure, in_time},
};
use crate::{
    config::{Drain, Replace},
    model::Problem,
};

pub(super) use self::turn::require_turn;
pub use self::{
    queue::{Ended, Liveness, Outcome, Participant, Queue, Renewals},
    turn::{Turn, confirm_turn, share_outdated},
};

const TIME_TO_GLANCE: Duration = Duration::from_secs(2);
const NAMESPACE: &str = "kube-system";
const NAME: &str = "poolshim";
const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);

/// This process, as someone on another machine would look for it.
pub static RUNNER: LazyLock<String> = LazyLock::new(|| {
    let user = std::env::var("USER").map_or_default(|user| format!("{user}@"));
    format!("{user}{} (process {})", rustix::system::uname().nodename().to_string_lossy(), std::process::id())
});

/// One cluster's Lease. It makes no call until it is asked.
pub struct Lease {
    client: Client,
    interval: Duration,
    renewals: Arc<Mutex<Renewals>>,
    /// As this process last wrote it, which saves a read while nobody else writes.
    written: Mutex<Option<v1::Lease>>,
}

impl Lease {
    /// Returns `None` under `drain = "skip"`, which does without Kubernetes. A process shares its `renewals`, so that
    /// it waits out a dead operation once.
    pub fn new(kubernetes: Kubernetes, settings: &Replace, renewals: Arc<Mutex<Renewals>>) -> Option<Self> {
        (settings.drain != Drain::Skip).then(|| Self {
            client: Client::new(kubernetes, settings),
            interval: settings.poll_interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL),
            renewals,
            written: Mutex::default(),
        })
    }

    /// How often an operation renews its place.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    pub async fn read(&self) -> Result<Queue, Problem> {
        let lease = self.client.retrying(|client| async move { get(&leases(client)).await }).await?;
        Ok(lease.as_ref().map_or_default(Queue::of))
    }

    /// For work that needs no Kubernetes, and must not wait long for a cluster that is out of reach.
    ///
    /// `None` if there is no Lease, or the first try fails.
    pub async fn glance(&self) -> Option<Queue> {
        let read = self.client.once(|client| async move { get(&leases(client)).await });
        tokio::time::timeout(TIME_TO_GLANCE, read).await.ok()?.ok()?.as_ref().map(Queue::of)
    }

    /// Judges an operation that has just been read, by that and by every earlier read.
    pub fn liveness(&self, operation: &Participant) -> Liveness {
        self.renewals.lock().judge(operation, Instant::now(), Timestamp::now())
    }

    /// For an operation that is known to have ended, so that nobody waits for it.
    pub fn note_end(&self, operation: &Participant) {
        self.renewals.lock().note_end(operation, Instant::now());
    }

    /// Asks the operations with these `ids` to abort. They hear of it when they next renew.
    pub async fn request_abort(&self, ids: &[String]) -> Result<(), Problem> {
        let request = |queue: &mut Queue, _| {
            for operation in queue.operations.iter_mut().filter(|operation| ids.contains(&operation.id)) {
                operation.aborted_by.get_or_insert_with(|| RUNNER.clone());
            }
        };
        self.update(request).await.map(drop)
    }

    /// See [`Queue::record_rename`].
    pub async fn record_rename(&self, pool: &str, successor: Option<&str>) -> Result<(), Problem> {
        self.update(|queue, _| queue.record_rename(pool, successor)).await.map(drop)
    }

    pub async fn record_retired(&self, pools: &[String], are_retired: bool) -> Result<(), Problem> {
        self.update(|queue, _| queue.record_retired(pools, are_retired)).await.map(drop)
    }

    /// Applies `change` to the queue as it is, and returns what came of it. `change` is told whether the Lease exists.
    async fn update(&self, change: impl Fn(&mut Queue, bool) + Sync) -> Result<Queue, Problem> {
        let (change, parameters) = (&change, &PostParams { field_manager: Some(NAME.to_owned()), dry_run: false });
        let write = async move |api: &kube::Api<v1::Lease>, found: Option<v1::Lease>| {
            let exists = found.is_some();
            let metadata = ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() };
            let mut lease = found.unwrap_or(v1::Lease { metadata, spec: None });
            let mut queue = Queue::of(&lease);
            change(&mut queue, exists);
            queue.store_in(&mut lease);
            // Either fails with 409 if another process has written since the read.
            let written = if exists {
                in_time(api.replace(NAME, parameters, &lease)).await??
            } else {
                in_time(api.create(parameters, &lease)).await??
            };
            *self.written.lock() = Some(written);
            Ok::<_, Failure>(queue)
        };
        let attempt = |client| async move {
            let (api, written) = (leases(client), self.written.lock().take());
            if written.is_some()
                && let Ok(queue) = write(&api, written).await
            {
                return Ok(queue);
            }
            write(&api, get(&api).await?).await
        };
        // Boxed, or every future that may make a write would be as large as this one.
        Box::pin(self.client.retrying(attempt)).await
    }
}

fn leases(client: kube::Client) -> kube::Api<v1::Lease> {
    kube::Api::namespaced(client, NAMESPACE)
}

async fn get(api: &kube::Api<v1::Lease>) -> Result<Option<v1::Lease>, Failure> {
    match in_time(api.get(NAME)).await? {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        found => Ok(Some(found?)),
    }
}
