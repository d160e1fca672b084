//! The pools that running operations are heading for, so that reads can show them.
//!
//! A client that reads a document, edits it and sends it back would otherwise undo the change.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::{list::shown_at_rest, port::Port};
use crate::{backends::Session, engine::ClusterActivity, model::ListedPool};

/// By cluster, oldest first. An entry lasts as long as its operation holds the pools.
#[derive(Default)]
pub struct Underway(Mutex<Vec<(String, Weak<[ListedPool]>)>>);

impl Underway {
    /// Shows `pools` for the cluster until the result is dropped.
    pub(super) fn show(&self, cluster: &str, pools: &[ListedPool]) -> Arc<[ListedPool]> {
        let pools = Arc::from(pools);
        let mut entries = self.0.lock();
        entries.retain(|(_, pools)| pools.strong_count() > 0);
        entries.push((cluster.to_owned(), Arc::downgrade(&pools)));
        pools
    }

    /// What the cluster's last operation wants.
    pub fn wanted(&self, cluster: &str) -> Option<Arc<[ListedPool]>> {
        self.0.lock().iter().rev().filter(|(other, _)| other == cluster).find_map(|(_, pools)| pools.upgrade())
    }

    /// The pools that a client sees of a cluster that has the `live` ones.
    pub fn shown<P: Port>(&self, cluster: &str, live: &[ListedPool]) -> Vec<ListedPool> {
        self.wanted(cluster).map_or_else(|| shown_at_rest::<P>(live), |wanted| wanted.to_vec())
    }

    /// What the cluster's operations are doing.
    pub async fn activity(&self, session: &Session, cluster: &str) -> ClusterActivity {
        if self.wanted(cluster).is_some() {
            return ClusterActivity::Running;
        }
        session.engine.activity(&session.cloud, cluster).await
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().iter().all(|(_, pools)| pools.strong_count() == 0)
    }
}
