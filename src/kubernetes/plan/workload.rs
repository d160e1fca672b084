//! The workloads that a pool's nodes have, or had when their drain began.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::kubernetes::{
    Selector, View,
    cluster::{Budget, Controller, HOST_NAME, Node, Pod, Sightings, Volume, WorkloadId},
    pool::count,
};

/// A snapshot of the nodes that are to be drained.
pub struct Survey<'a> {
    pub view: View<'a>,
    /// The old nodes, by name.
    pub nodes: BTreeMap<&'a str, &'a Node>,
    /// The old nodes' names and host names.
    pub(super) old_names: HashSet<&'a str>,
    pub workloads: Vec<Workload<'a>>,
    /// The old nodes that are to be emptied now, if not all.
    batch: Option<Selector>,
    /// The volumes, by claim.
    volumes: HashMap<&'a str, &'a Volume>,
}

pub struct Workload<'a> {
    pub id: &'a WorkloadId,
    pub controller: Option<&'a Controller>,
    /// The workload's pods in the whole cluster.
    pub pods: Vec<&'a Pod>,
    /// The pods that have yet to be evicted, in order: a StatefulSet's highest ordinal first.
    pub leaving: Vec<&'a Pod>,
    /// The pods that are stopping on the old nodes.
    pub stopping: Vec<&'a Pod>,
    /// How many Ready pods the workload had before the move, as marked on the nodes. 0 if it had none there.
    pub recorded: u32,
    /// How many pods its controller wants.
    pub replicas: u32,
    seen: Option<&'a Sightings>,
}

impl<'a> Survey<'a> {
    pub fn new(view: View<'a>, leaving: &Selector) -> Self {
        let nodes: BTreeMap<_, _> = view.nodes_of(leaving).map(|node| (node.name.as_str(), node)).collect();
        let mut workloads = HashMap::new();
        for (id, ready) in nodes.values().flat_map(|node| node.marks.workloads.iter().flatten()) {
            let workload = workloads.entry(id).or_insert_with(|| Workload::new(view, id));
            workload.recorded = workload.recorded.max(*ready);
        }
        let pods = || view.cluster.pods.values().filter(|pod| !pod.belongs_to_node);
        for pod in pods().filter(|pod| !pod.is_finished) {
            let Some(node) = pod.node.as_deref().and_then(|name| nodes.get(name)) else { continue };
            let workload = workloads.entry(&pod.workload).or_insert_with(|| Workload::new(view, &pod.workload));
            if pod.is_terminating {
                // Without a kubelet it would never finish.
                workload.stopping.extend(node.is_ready.then_some(pod));
            } else if !view.history.leaves_with_node(pod) {
                workload.leaving.push(pod);
            }
        }
        for pod in pods() {
            workloads.entry(&pod.workload).and_modify(|workload| workload.pods.push(pod));
        }
        let mut workloads: Vec<_> = workloads.into_values().collect();
        workloads.sort_by_key(|workload| workload.id);
        for workload in &mut workloads {
            workload.leaving.sort_by_key(|pod| std::cmp::Reverse(pod.ordinal()));
            workload.replicas = workload.wanted_pods(view);
        }
        let volumes = view.cluster.volumes.values().map(|volume| (volume.claim.as_str(), volume)).collect();
        let host_names = nodes.values().filter_map(|node| node.labels.get(HOST_NAME)).map(String::as_str);
        let old_names = nodes.keys().copied().chain(host_names).collect();
        Self { view, nodes, old_names, workloads, batch: None, volumes }
    }

    /// Leaves the pods on the other old nodes for later. Those still count as old: a pod there has not moved.
    ///
    /// If the others are cordoned, a workload in the batch takes its failing pods along, since those must go first.
    pub fn narrow_to(&mut self, batch: &Selector, others_are_cordoned: bool) {
        let is_in_batch = |pod: &&Pod| pod.node.as_deref().is_some_and(|node| batch.matches(self.nodes[node]));
        for workload in &mut self.workloads {
            let takes_failing = others_are_cordoned && workload.leaving.iter().any(is_in_batch);
            workload.leaving.retain(|pod| is_in_batch(pod) || (takes_failing && !pod.is_ready));
            workload.stopping.retain(is_in_batch);
        }
        self.batch = Some(batch.clone());
    }

    /// The old nodes that are to be emptied now.
    pub fn emptied_nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.nodes.values().copied().filter(|node| self.batch.as_ref().is_none_or(|batch| batch.matches(node)))
    }

    /// The old node that the pod is on, if any.
    pub fn node_of(&self, pod: &Pod) -> Option<&'a Node> {
        self.nodes.get(pod.node.as_deref()?).copied()
    }

    /// Returns the volume of each of the pod's claims, or `None` for a claim that is not bound.
    pub fn volumes_of(&self, pod: &Pod) -> impl Iterator<Item = Option<&'a Volume>> {
        pod.claims.iter().map(|claim| self.volumes.get(claim.as_str()).copied())
    }

    pub fn budget_of(&self, pod: &Pod) -> Option<&'a Budget> {
        self.view.cluster.budgets.in_namespace(&pod.namespace).find(|budget| budget.covers(&pod.labels))
    }
}

impl<'a> Workload<'a> {
    fn new(view: View<'a>, id: &'a WorkloadId) -> Self {
        let controller = view.cluster.controller(id);
        Self {
            id,
            controller,
            pods: Vec::new(),
            leaving: Vec::new(),
            stopping: Vec::new(),
            recorded: 0,
            replicas: 0,
            seen: view.cluster.workloads.get(id),
        }
    }

    /// The pods that its controller counts as its own.
    pub fn owned(&self) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().copied().filter(|pod| pod.is_live() && !pod.is_released())
    }

    /// Estimates the replicas of a kind of controller that poolshim cannot read: the pods that it has, and a successor
    /// for the one that was evicted last.
    fn wanted_pods(&self, view: View) -> u32 {
        if let Some(controller) = self.controller {
            return controller.replicas;
        }
        let is_deleted = self.id.is_deployment() || self.id.is_stateful_set();
        let last_arrival = self.seen.and_then(|seen| seen.last_arrival);
        let owes_one = !is_deleted && view.history.last_eviction(self.id).is_some_and(|at| last_arrival <= Some(at));
        count(self.owned().filter(|pod| pod.has_controller)) + u32::from(owes_one)
    }

    /// Returns whether the user has told poolshim to evict the pod whatever the checks say. An annotated pod's
    /// successor has no annotation, and may have to move again.
    pub fn is_safe_to_evict(&self, pod: &Pod) -> bool {
        pod.is_safe_to_evict
            || self.controller.is_some_and(|controller| controller.is_safe_to_evict)
            || self.seen.and_then(|seen| seen.first_consent).is_some_and(|since| pod.first_seen >= since)
    }
}
