//! A cluster as Kubernetes shows it, reduced to what moving pods needs. Pure.

mod controller;
mod marks;
mod node;
mod pod;
mod policy;
mod resources;
mod scheduling;
mod volume;

use std::collections::{BTreeMap, HashMap};

use kube::Resource;
use tokio::time::Instant;

pub use self::{
    controller::{Controller, WorkloadId},
    marks::{Cordon, HASH_LABEL, NodeMarks, RELEASED_MARK, SAFE_TO_DELETE, SAFE_TO_EVICT, annotation},
    node::{HOST_NAME, INSTANCE_TYPE, Node},
    pod::{Pod, Trouble},
    policy::{Budget, HashSelectors},
    resources::Resources,
    scheduling::{Affinity, Constraints, NAME_FIELD, Requirement, Taint},
    volume::Volume,
};

pub type Labels = BTreeMap<String, String>;

#[derive(Default)]
pub struct Cluster {
    pub nodes: Store<Node>,
    pub pods: Store<Pod>,
    pub deployments: Store<Controller>,
    pub stateful_sets: Store<Controller>,
    pub budgets: Store<Budget>,
    pub volumes: Store<Volume>,
    pub services: Store<HashSelectors>,
    pub network_policies: Store<HashSelectors>,
    pub workloads: HashMap<WorkloadId, Sightings>,
}

/// What this process has seen of a workload's pods, some of which are gone.
#[derive(Default)]
pub struct Sightings {
    pub last_arrival: Option<Instant>,
    /// When a pod last left a node that is being drained.
    pub last_departure: Option<Instant>,
    /// When a pod with poolshim's `safe-to-evict` annotation was first seen on its way out.
    pub first_consent: Option<Instant>,
}

/// The objects of one kind by [`Object::key`], each with its `resourceVersion`.
pub struct Store<T>(BTreeMap<String, (u64, T)>);

/// A kind of Kubernetes object that is followed.
pub trait Object: Resource<DynamicType = ()> + Sized {
    type Reduced;

    fn store(cluster: &mut Cluster) -> &mut Store<Self::Reduced>;

    /// Keeps the fields that poolshim needs, or returns `None` if the object does not matter. `earlier` is what was
    /// stored under its key.
    fn reduce(self, earlier: Option<&Self::Reduced>, now: Instant) -> Option<Self::Reduced>;

    fn key(&self) -> String {
        key(self.meta().namespace.as_deref().unwrap_or_default(), self.meta().name.as_deref().unwrap_or_default())
    }

    fn remember(_: &mut Cluster, _: &Self::Reduced, _now: Instant) {}

    fn forget(_: &mut Cluster, _gone: Self::Reduced, _now: Instant) {}
}

/// Names an object as `kubectl` does: `NAMESPACE/NAME`, or `NAME` if it has no namespace.
pub fn key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { format!("{namespace}/{name}") }
}

impl Cluster {
    /// Takes in an object from a list, which is never behind what is known.
    pub fn set<K: Object>(&mut self, object: K, now: Instant) {
        let (key, version) = (object.key(), version(&object));
        let Some(reduced) = object.reduce(K::store(self).get(&key), now) else {
            K::store(self).0.remove(&key);
            return;
        };
        K::remember(self, &reduced, now);
        K::store(self).0.insert(key, (version, reduced));
    }

    /// Takes in an object from a watch, which may be behind the answer to a write.
    pub fn update<K: Object>(&mut self, object: K, now: Instant) {
        if K::store(self).0.get(&object.key()).is_none_or(|(known, _)| *known <= version(&object)) {
            self.set(object, now);
        }
    }

    pub fn remove<K: Object>(&mut self, key: &str, now: Instant) {
        if let Some((_, gone)) = K::store(self).0.remove(key) {
            K::forget(self, gone, now);
        }
    }

    pub fn controller(&self, workload: &WorkloadId) -> Option<&Controller> {
        match workload.kind() {
            controller::DEPLOYMENT => self.deployments.get(workload.key()),
            controller::STATEFUL_SET => self.stateful_sets.get(workload.key()),
            _ => None,
        }
    }
}

fn version(object: &impl Resource) -> u64 {
    object.meta().resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or_default()
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Store<T> {
    pub fn get(&self, key: &str) -> Option<&T> {
        self.0.get(key).map(|(_, object)| object)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut T> {
        self.0.get_mut(key).map(|(_, object)| object)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.values().map(|(_, object)| object)
    }

    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = &T> {
        // `0` is the character after `/`.
        self.0.range(format!("{namespace}/")..format!("{namespace}0")).map(|(_, (_, object))| object)
    }
}
