//! The pools that running operations are heading for, so that reads can show them.
//!
//! A client that reads a document, edits it and sends it back would otherwise undo the change.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::model::Object;

/// By cluster, oldest first. An entry lasts as long as its operation holds the pools.
#[derive(Default)]
pub struct Underway(Mutex<Vec<(String, Weak<[Object]>)>>);

impl Underway {
    /// Shows `pools` for the cluster until the result is dropped.
    pub fn show(&self, cluster: &str, pools: &[Object]) -> Arc<[Object]> {
        let pools = Arc::from(pools);
        let mut entries = self.0.lock();
        entries.retain(|(_, pools)| pools.strong_count() > 0);
        entries.push((cluster.to_owned(), Arc::downgrade(&pools)));
        pools
    }

    /// What the cluster's last operation wants.
    pub fn wanted(&self, cluster: &str) -> Option<Arc<[Object]>> {
        self.0.lock().iter().rev().filter(|(other, _)| other == cluster).find_map(|(_, pools)| pools.upgrade())
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().iter().all(|(_, pools)| pools.strong_count() == 0)
    }
}
