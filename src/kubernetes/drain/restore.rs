//! Puts a pool's nodes back in service, and takes poolshim's marks off them and their pods.

use super::{
    Next, Round, Stage, Write,
    health::{Health, Room},
};
use crate::kubernetes::{
    Selector, View,
    cluster::{Cordon, HASH_LABEL, Node, NodeMarks, Pod, Trouble},
    plan::{Survey, Workload},
};

/// How much to restore. Each variant includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Restore {
    /// Gives released pods back to their `ReplicaSets`.
    Pods,
    /// Uncordons the nodes. The record of their workloads stays, for a later step.
    Cordons,
    Marks,
    /// Also brings back pods that fail on other nodes, once none of those is about to be drained.
    Workloads,
}

impl View<'_> {
    pub fn restore(self, pool: &Selector, extent: Restore) -> Next {
        let is_meant = |node: &&Node| pool.matches(node);
        let marked = || self.cluster.nodes.values().filter(|node| node.is_marked());
        let is_recall = |node: &&Node| node.marks.cordon == Some(Cordon::Recall);
        // Another poolshim may have released a pod just as the marks came off.
        if !marked().any(|node| is_meant(&node) || is_recall(&node)) && !self.has_released_pods(pool) {
            return Ok(None);
        }

        let node_of = |pod: &Pod| self.cluster.nodes.get(pod.node.as_ref()?);
        let released = self.cluster.pods.values().filter(|pod| pod.is_live() && pod.is_released());
        let returns =
            released.filter(|pod| node_of(pod).as_ref().is_some_and(is_meant)).filter_map(|pod| self.take_back(pod));
        let mut round = Round::of(Stage::Uncordon, self, returns);
        if extent == Restore::Workloads && self.stalled_for() < self.settings.start_timeout {
            Survey::new(self, pool).recall(&mut round, marked().any(|node| is_recall(&node)));
        }
        // Until its pods are right, a node's record is what makes the next run look at them.
        let keeps_record = extent < Restore::Marks || !round.is_idle();
        let is_recalling = extent == Restore::Workloads && keeps_record;
        let is_due =
            |node: &&Node| extent > Restore::Pods && if is_recall(node) { !is_recalling } else { is_meant(node) };
        for node in marked().filter(is_due) {
            let marks =
                NodeMarks { workloads: node.marks.workloads.clone().filter(|_| keeps_record), ..NodeMarks::default() };
            if marks != node.marks {
                round.add(self, Write::mark(node, marks));
            }
        }
        if round.is_idle() {
            return Ok(None);
        }
        self.unless_late(round)
    }

    /// Returns the write that ends a pod's release. With its label back, a pod whose ReplicaSet is gone would run for
    /// ever, so such a pod is evicted.
    pub(super) fn take_back(self, released: &Pod) -> Option<Write> {
        let siblings = || {
            let pods = self.cluster.pods.in_namespace(&released.namespace);
            pods.filter(|pod| pod.workload == released.workload && pod.is_live() && !pod.is_released())
        };
        let Some(deployment) = self.cluster.controller(&released.workload) else { return Some(Write::evict(released)) };
        let is_superseded = siblings().all(|pod| pod.labels.get(HASH_LABEL) != released.released_hash.as_ref())
            && siblings().filter(|pod| pod.is_ready).count() >= deployment.replicas as usize;
        if is_superseded { Some(Write::evict(released)) } else { Write::give_back(released) }
    }
}

impl Survey<'_> {
    /// Cordons the node on which a moved pod fails, and evicts the pod, until it lands where it runs.
    fn recall(&self, round: &mut Round, has_begun: bool) {
        let view = self.view;
        let is_short = |workload: &&Workload| !matches!(self.health(workload, Room::default()), Health::Whole(_));
        for workload in self
            .workloads
            .iter()
            .filter(is_short)
            .filter(|workload| workload.leaving.iter().all(|pod| !pod.is_released()))
        {
            let is_away = |pod: &&Pod| !pod.is_ready && self.node_of(pod).is_none() && !pod.tolerates_cordon;
            for pod in workload.owned().filter(is_away) {
                let is_failing = pod.trouble == Some(Trouble::Failing) || self.is_hopeless(pod, Room::default());
                match pod.node.as_ref().and_then(|node| view.cluster.nodes.get(node)).filter(|_| is_failing) {
                    Some(node) if node.is_cordoned => round.add(view, Write::evict(pod)),
                    Some(node) => round
                        .add(view, Write::mark(node, NodeMarks { cordon: Some(Cordon::Recall), ..node.marks.clone() })),
                    None if has_begun => {
                        round.waits.extend([format!("{}: {} is not back yet", workload.id, pod.label())]);
                    }
                    None => {}
                }
            }
            if has_begun && self.awaited_pods(workload) > 0 {
                round.waits.insert(format!("{}: its controller has made no new pod", workload.id));
            }
        }
    }
}
