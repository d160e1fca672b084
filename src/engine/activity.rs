//! What this process knows by itself of each cluster's operations, for when the journal fails. A client that was
//! answered early must not then take a failure for success.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{ClusterActivity, Job};

/// As long as the journal would tell of a failure.
const TIME_TO_HEAR: Duration = Duration::from_mins(1);
const UNKNOWN: &str = "another poolshim ran this change, and the journal that says how it ended cannot be read. See \
                       `poolshim ops list CLOUD`, or repeat the request";

/// With when a client was first told of it.
type Known = (ClusterActivity, Option<Instant>);

/// By cloud and cluster.
#[derive(Default)]
pub(super) struct OwnActivity(Mutex<HashMap<(String, String), Known>>);

impl OwnActivity {
    pub fn set(&self, job: &Job, activity: ClusterActivity) {
        self.0.lock().insert((job.cloud.clone(), job.cluster.clone()), (activity, None));
    }

    /// For a request that has joined an operation, which may be another process's.
    pub fn set_joined(&self, job: &Job) {
        if self.0.lock().get(&key(&job.cloud, &job.cluster)).is_none_or(|(own, _)| *own != ClusterActivity::Running) {
            self.set(job, ClusterActivity::JustFailed(UNKNOWN.to_owned()));
        }
    }

    /// For a cluster on which the journal shows nothing.
    pub fn forget_failure(&self, cloud: &str, cluster: &str) {
        let (mut all, key) = (self.0.lock(), key(cloud, cluster));
        if all.get(&key).is_some_and(|(own, _)| *own != ClusterActivity::Running) {
            all.remove(&key);
        }
    }

    pub fn tell(&self, cloud: &str, cluster: &str) -> ClusterActivity {
        match self.0.lock().get_mut(&key(cloud, cluster)) {
            Some((ClusterActivity::JustFailed(_), Some(told))) if told.elapsed() > TIME_TO_HEAR => {
                ClusterActivity::Quiet
            }
            Some((activity, told)) => {
                told.get_or_insert_with(Instant::now);
                activity.clone()
            }
            None => ClusterActivity::Quiet,
        }
    }
}

fn key(cloud: &str, cluster: &str) -> (String, String) {
    (cloud.to_owned(), cluster.to_owned())
}
