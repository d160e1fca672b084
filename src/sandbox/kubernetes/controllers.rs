//! The simulated controllers, scheduler and kubelets.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use serde_json::json;

use super::{Kubernetes, Node, Pod, Record, Workload, WorkloadKind};

/// Every Deployment has one ReplicaSet.
pub const HASH: &str = "5d4f8c";
pub const CRASH: &str = "back-off restarting failed container";

impl Kubernetes {
    /// Catches up with the cloud's machines and with the clock.
    pub(in crate::sandbox) fn follow(&mut self, mut nodes: Vec<Node>, now: Duration) {
        let crashes = self.workloads.values().any(|workload| workload.crashes_on_new_nodes);
        if !(self.new_nodes_never_join || self.new_nodes_stay_tainted || self.old_nodes_stay_ready || crashes)
            || self.inner.old_nodes.is_empty()
        {
            self.inner.old_nodes = nodes.iter().map(|node| node.name.clone()).collect();
        }
        // One that an old pool gets back is like those that it had.
        let regrown = nodes.iter().filter(|node| node.has_pool_id() && self.inner.first_labels.contains(&node.labels));
        self.inner.old_nodes.extend(regrown.map(|node| node.name.clone()));
        nodes.retain(|node| !self.new_nodes_never_join || self.inner.old_nodes.contains(&node.name));
        for node in &mut nodes {
            if self.inner.old_nodes.contains(&node.name) {
                node.is_ready |= self.old_nodes_stay_ready;
            } else if self.new_nodes_stay_tainted {
                node.taints.push(json!({"key": "readiness.k8s.io/CriticalComponentsReady", "effect": "NoSchedule"}));
            }
        }
        self.take_in_given_pods();
        while let Some(due) = self.next_due().filter(|due| *due < now) {
            self.step(due);
        }
        self.inner.nodes = nodes;
        self.step(now);
        self.publish();
    }

    /// When a pod next starts or stops.
    pub(in crate::sandbox) fn next_due(&self) -> Option<Duration> {
        self.pods.iter().filter_map(|pod| pod.due).min()
    }

    /// Those that came through the controls, with no more than a name and a node.
    fn take_in_given_pods(&mut self) {
        for pod in self.pods.iter_mut().filter(|pod| pod.uid == 0) {
            self.inner.pods_made += 1;
            let node = self.inner.nodes.iter().find(|node| pod.node.as_ref().is_none_or(|name| *name == node.name));
            (pod.uid, pod.is_ready) = (self.inner.pods_made, pod.node.is_some());
            pod.cluster = node.map_or_default(|node| node.cluster.clone());
        }
        for pod in self.pods.iter_mut().filter(|pod| pod.workload.is_none() && !pod.is_unmanaged) {
            self.workloads.insert(pod.name.clone(), Workload { selector: pod.selector.clone(), ..Workload::default() });
            pod.workload = Some(pod.name.clone());
        }
        for name in self.pods.iter_mut().filter(|pod| pod.is_unmanaged).filter_map(|pod| pod.workload.take()) {
            self.workloads.remove(&name);
        }
        self.pods.retain(|pod| pod.workload.as_ref().is_none_or(|name| self.workloads.contains_key(name)));
        self.records.retain(|name, _| self.workloads.contains_key(name));
    }

    fn step(&mut self, now: Duration) {
        self.inner.now = now;
        self.record();
        self.run_kubelets();
        // Before any successor exists, so that no dip is missed.
        self.record();
        self.run_controllers();
        self.schedule();
        self.record();
    }

    fn run_kubelets(&mut self) {
        let (nodes, now): (HashMap<_, _>, _) =
            (self.inner.nodes.iter().map(|node| (&node.name, node)).collect(), self.inner.now);
        self.cordoned.retain(|name, _| nodes.contains_key(name));
        self.node_metadata.retain(|name, _| nodes.contains_key(name));
        self.pods.retain_mut(|pod| {
            let Some(name) = &pod.node else { return !pod.is_stopping };
            let node = nodes.get(name);
            if !node.is_some_and(|node| node.is_ready) {
                if let Some(record) = pod.workload.as_ref().and_then(|name| self.records.get_mut(name)) {
                    record.lost_with_nodes += usize::from(pod.is_ready);
                }
                // One that was evicted from a dead node could not have stopped any better, nor could one that crashes.
                let was_running = !(pod.is_stopping && pod.due.is_none()) && pod.trouble.as_deref() != Some(CRASH);
                self.stopped_without_eviction += usize::from(node.is_none() && was_running);
                (pod.is_ready, pod.due) = (false, None);
                return node.is_some();
            }
            let workload = pod.workload.as_ref().map(|name| &self.workloads[name]);
            let crashes =
                workload.is_some_and(|workload| workload.crashes_on_new_nodes) && !self.inner.old_nodes.contains(name);
            match pod.due {
                Some(due) if due > now => {}
                Some(_) if pod.is_stopping => return false,
                None if pod.is_stopping => pod.due = Some(now + self.stop_time),
                _ if crashes => (pod.is_ready, pod.due, pod.trouble) = (false, None, Some(CRASH.to_owned())),
                Some(_) => (pod.is_ready, pod.due, pod.trouble) = (true, None, None),
                None => pod.due = (!pod.is_ready).then(|| now + self.start_time),
            }
            true
        });
    }

    pub(super) fn new_pod(&mut self, name: &str, workload: &Workload, cluster: &str, ordinal: usize) -> Pod {
        self.inner.pods_made += 1;
        let uid = self.inner.pods_made;
        let suffix =
            if workload.kind == WorkloadKind::StatefulSet { ordinal.to_string() } else { format!("{HASH}-{uid}") };
        Pod {
            name: format!("{name}-{suffix}"),
            workload: Some(name.to_owned()),
            cluster: cluster.to_owned(),
            uid,
            ..Pod::default()
        }
    }

    fn run_controllers(&mut self) {
        let mut by_workload = HashMap::<_, Vec<_>>::new();
        for (index, pod) in self.pods.iter().enumerate() {
            pod.workload.iter().for_each(|name| by_workload.entry(name).or_default().push((index, pod)));
        }
        let (mut missing, mut surplus) = (Vec::new(), Vec::new());
        for (name, workload) in &self.workloads {
            let mut pods = by_workload.remove(name).unwrap_or_default();
            if !self.inner.homes.contains_key(name) {
                let home =
                    pods.first().map(|(_, pod)| &pod.cluster).or(self.inner.nodes.first().map(|node| &node.cluster));
                self.inner.homes.insert(name.clone(), home.cloned().unwrap_or_default());
            }
            if workload.kind == WorkloadKind::StatefulSet {
                // A pod is made only once all before it are Ready.
                let find = |ordinal: &usize| pods.iter().find(|(_, pod)| pod.name == format!("{name}-{ordinal}"));
                let first = (0..workload.replicas).find(|ordinal| !find(ordinal).is_some_and(|(_, pod)| pod.is_ready));
                missing.extend(first.filter(|ordinal| find(ordinal).is_none()).map(|ordinal| (name.clone(), ordinal)));
                continue;
            }
            pods.retain(|(_, pod)| !pod.is_stopping && !pod.is_released);
            pods.sort_by_key(|(_, pod)| (!pod.is_ready, pod.node.is_none(), pod.uid));
            missing.extend((pods.len()..workload.replicas).map(|ordinal| (name.clone(), ordinal)));
            surplus.extend(pods.iter().skip(workload.replicas).map(|(index, _)| *index));
        }
        for index in surplus {
            self.stop(index);
        }
        for (name, ordinal) in missing {
            let (workload, cluster) = (self.workloads[&name].clone(), self.inner.homes[&name].clone());
            let pod = self.new_pod(&name, &workload, &cluster, ordinal);
            self.pods.push(pod);
        }
    }

    pub(super) fn stop(&mut self, index: usize) {
        let pod = &mut self.pods[index];
        (pod.is_stopping, pod.is_ready, pod.due) = (true, false, Some(self.inner.now + self.stop_time));
    }

    /// The emptiest node that suits, and of those the newest.
    fn schedule(&mut self) {
        if self.pods.iter().all(|pod| pod.node.is_some()) {
            return;
        }
        let plain = Workload::default();
        let workload = |pod: &Pod| pod.workload.as_ref().map_or(&plain, |name| &self.workloads[name]);
        let mut load = HashMap::<String, (usize, usize)>::new();
        for (pod, node) in self.pods.iter().filter_map(|pod| Some((pod, pod.node.clone()?))) {
            let (pods, mebibytes) = load.entry(node).or_default();
            (*pods, *mebibytes) = (*pods + 1, *mebibytes + workload(pod).mebibytes);
        }
        for pod in self.pods.iter_mut().filter(|pod| pod.node.is_none() && !pod.is_stopping) {
            let (wanted, load_of) = (workload(pod), |node: &Node| load.get(&node.name).copied().unwrap_or_default());
            let objection = |node: &Node| {
                let is_tainted = !node.is_ready || !node.taints.is_empty();
                let by_hand = |key: &String| self.node_metadata.get(&node.name)?["labels"][key].as_str();
                let label = |key| node.labels.get(key).map(String::as_str).or_else(|| by_hand(key));
                let has_labels = wanted.selector.iter().all(|(key, value)| label(key) == Some(value));
                let objections = [
                    (
                        self.cordoned.contains_key(&node.name) && !wanted.tolerates_everything,
                        "node(s) were unschedulable",
                    ),
                    (is_tainted && !wanted.tolerates_everything, "node(s) had untolerated taint(s)"),
                    (!has_labels, "node(s) didn't match Pod's node affinity/selector"),
                    (load_of(node).1 + wanted.mebibytes > node.allocatable_mebibytes(), "Insufficient memory"),
                ];
                objections.into_iter().find(|(applies, _)| *applies).map(|(_, words)| words)
            };
            let nodes = || self.inner.nodes.iter().rev().filter(|node| node.cluster == pod.cluster);
            if let Some(node) = nodes().filter(|node| objection(node).is_none()).min_by_key(|node| load_of(node).0) {
                let (pods, mebibytes) = load_of(node);
                load.insert(node.name.clone(), (pods + 1, mebibytes + wanted.mebibytes));
                (pod.node, pod.trouble, pod.due) =
                    (Some(node.name.clone()), None, Some(self.inner.now + self.start_time));
            } else {
                let mut counts = BTreeMap::<_, usize>::new();
                nodes().filter_map(objection).for_each(|words| *counts.entry(words).or_default() += 1);
                let counts: Vec<_> = counts.iter().map(|(words, nodes)| format!("{nodes} {words}")).collect();
                pod.trouble = Some(format!("0/{} nodes are available: {}.", nodes().count(), counts.join(", ")));
            }
        }
    }

    fn record(&mut self) {
        let mut counts = HashMap::<_, (usize, usize)>::new();
        for (pod, name) in self.pods.iter().filter_map(|pod| Some((pod, pod.workload.as_ref()?))) {
            let (ready, pods) = counts.entry(name).or_default();
            (*ready, *pods) = (*ready + usize::from(pod.is_ready), *pods + usize::from(!pod.is_stopping));
        }
        for (name, workload) in &self.workloads {
            let (ready, pods) = counts.get(name).copied().unwrap_or_default();
            match self.records.get_mut(name) {
                Some(record) => {
                    (record.ready, record.lowest_ready) = (ready, record.lowest_ready.min(ready));
                    record.most_pods = record.most_pods.max(pods);
                }
                None if ready >= workload.replicas => {
                    self.records.insert(
                        name.clone(),
                        Record { ready, lowest_ready: ready, most_pods: pods, lost_with_nodes: 0 },
                    );
                }
                None => {}
            }
        }
        self.inner.ready_pods.record(self.inner.now, self.pods.iter().filter(|pod| pod.is_ready).count());
    }
}
