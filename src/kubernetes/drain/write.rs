//! One write to Kubernetes, and how it ended. Each can be repeated without harm.

use crate::{
    kubernetes::cluster::{Node, NodeMarks, Pod, WorkloadId},
    model::quoted,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    /// Cordons or uncordons a node, and sets poolshim's marks on it.
    Mark {
        node: String,
        from: NodeMarks,
        to: NodeMarks,
    },
    Pod(PodWrite, Target),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodWrite {
    /// Takes the pod from its ReplicaSet, which then makes another.
    Release {
        hash: String,
    },
    /// Gives a released pod back to its ReplicaSet, which then deletes a successor that is not Ready.
    Return {
        hash: String,
    },
    Evict,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// A released pod is evicted only at this `resourceVersion`. Another poolshim may have given it back since, and its
    /// ReplicaSet then deletes the successor.
    pub released_version: Option<String>,
    pub workload: WorkloadId,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub reason: String,
    /// Kubernetes forbids the write, so another try is of no use.
    pub is_final: bool,
}

impl Write {
    pub fn mark(node: &Node, to: NodeMarks) -> Self {
        Self::Mark { node: node.name.clone(), from: node.marks.clone(), to }
    }

    pub fn to_pod(write: PodWrite, pod: &Pod) -> Self {
        let target = Target {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            released_version: pod.released_version.clone(),
            workload: pod.workload.clone(),
        };
        Self::Pod(write, target)
    }

    pub fn evict(pod: &Pod) -> Self {
        Self::to_pod(PodWrite::Evict, pod)
    }

    pub fn give_back(pod: &Pod) -> Option<Self> {
        Some(Self::to_pod(PodWrite::Return { hash: pod.released_hash.clone()? }, pod))
    }

    /// Returns whether both writes evict pods of one workload. Each eviction updates the budget, and of two that do so
    /// at once, the API server holds one back for half a second.
    pub fn contends_with(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Pod(PodWrite::Evict, one), Self::Pod(PodWrite::Evict, other)) if one.workload == other.workload)
    }

    /// Describes the write in words that can follow "cannot".
    pub fn describe(&self) -> String {
        match self {
            Self::Mark { node, .. } => format!("update node {}", quoted(node)),
            Self::Pod(write, Target { namespace, name, .. }) => {
                let verb = if *write == PodWrite::Evict { "evict" } else { "relabel" };
                format!("{verb} pod {}", quoted(&format!("{namespace}/{name}")))
            }
        }
    }
}
