//! What one run of Terraform has shown of its whole plan.
//!
//! A provider is asked about one resource at a time, and never told of the others. All of a plan is made before
//! any of it is applied, so an apply can rely on these notes. A saved plan is read into them before it starts.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard};

use super::report::{Action, PlannedChange};

/// The ids of a cluster and of one of its pools.
pub type PoolKey = (String, String);

#[derive(Default)]
pub struct WholePlan {
    notes: Mutex<Notes>,
    /// Each write that may add nodes holds it for reading.
    growth: RwLock<()>,
}

#[derive(Default)]
struct Notes {
    /// The resources that have been planned once.
    planned: HashSet<u64>,
    doomed_clusters: HashSet<String>,
    /// The pools that some resource has in its state.
    managed: HashSet<PoolKey>,
    adopted: HashSet<PoolKey>,
    /// The planned tags of each pool that is a resource of its own.
    own_resources: HashMap<PoolKey, Vec<String>>,
    claims: HashMap<PoolKey, Claim>,
    /// By the provider instance, since two regions may have clusters of one name.
    changes: IndexMap<(u64, PoolKey), PlannedChange>,
}

/// A cluster resource takes a pool for one of its blocks.
#[derive(Clone)]
pub struct Claim {
    /// The tags for which it would leave the pool alone, if it has no block for it.
    pub waived_for: Vec<String>,
}

impl WholePlan {
    /// Returns whether this is the first plan of the resource with this `digest`.
    pub fn note_planned(&self, digest: u64) -> bool {
        self.notes.lock().planned.insert(digest)
    }

    pub fn note_doomed(&self, cluster: String) {
        self.notes.lock().doomed_clusters.insert(cluster);
    }

    /// Whether the cluster is destroyed, for good or to be created again.
    pub fn is_doomed(&self, cluster: &str) -> bool {
        self.notes.lock().doomed_clusters.contains(cluster)
    }

    pub fn note_managed(&self, pools: impl IntoIterator<Item = PoolKey>) {
        self.notes.lock().managed.extend(pools);
    }

    pub fn is_managed(&self, pool: &PoolKey) -> bool {
        self.notes.lock().managed.contains(pool)
    }

    /// Returns whether no other resource was first.
    pub fn adopt(&self, pool: PoolKey) -> bool {
        let mut notes = self.notes.lock();
        notes.managed.insert(pool.clone()) && notes.adopted.insert(pool)
    }

    pub fn is_adopted(&self, pool: &PoolKey) -> bool {
        self.notes.lock().adopted.contains(pool)
    }

    pub fn note_own_resource(&self, pool: PoolKey, tags: Vec<String>) {
        self.notes.lock().own_resources.insert(pool, tags);
    }

    pub fn has_own_resource(&self, pool: &PoolKey) -> bool {
        self.notes.lock().own_resources.contains_key(pool)
    }

    pub fn note_claim(&self, pool: PoolKey, claim: Claim) {
        self.notes.lock().claims.insert(pool, claim);
    }

    /// Whether both a resource of its own and its cluster's will go on managing the pool.
    pub fn is_disputed(&self, pool: &PoolKey) -> bool {
        let notes = self.notes.lock();
        let sides = notes.claims.get(pool).zip(notes.own_resources.get(pool));
        sides.is_some_and(|(claim, tags)| tags.iter().all(|tag| !claim.waived_for.contains(tag)))
    }

    /// The first word on a pool stands: the second plan of an apply checks less.
    pub fn note_change(&self, instance: u64, change: PlannedChange) {
        let key = (instance, (change.cluster.clone(), change.pool.clone()));
        self.notes.lock().changes.entry(key).or_insert(change);
    }

    /// Takes back what was said of the resource with this `digest`, and returns its pools' labels.
    pub fn note_recreated(&self, digest: u64) -> Vec<String> {
        let mut notes = self.notes.lock();
        let changes = notes.changes.values_mut().filter(|change| change.resource_digest == Some(digest));
        changes.map(PlannedChange::recreated).collect()
    }

    pub fn changes(&self) -> Vec<PlannedChange> {
        let notes = self.notes.lock();
        let is_void = |((_, pool), change): &(&(u64, PoolKey), &PlannedChange)| {
            let is_left_alone = notes.claims.contains_key(pool) && notes.own_resources.contains_key(pool);
            change.action == Action::Remove && (is_left_alone || notes.doomed_clusters.contains(&pool.0))
        };
        notes.changes.iter().filter(|entry| !is_void(entry)).map(|(_, change)| change.clone()).collect()
    }

    /// To be held during a write that may add nodes.
    pub async fn growing(&self) -> RwLockReadGuard<'_, ()> {
        self.growth.read().await
    }

    /// Waits for the writes under way that may add nodes.
    pub async fn grown(&self) {
        drop(self.growth.write().await);
    }
}
