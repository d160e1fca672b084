//! Why a move must not begin, and what its user can do about that.

use std::fmt;

use indexmap::IndexSet;

use crate::{
    kubernetes::cluster::{SAFE_TO_DELETE, SAFE_TO_EVICT, WorkloadId},
    model::{Code, Problem, listed},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    pub kind: Kind,
    /// A clause that names the workload or volume.
    pub reason: String,
    /// Those that it holds back, where their [`Method`](super::Method) does not say so.
    pub workloads: Vec<WorkloadId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    LocalVolume,
    HostFolder,
    OwnPod,
    Unmanaged,
    Protected,
    Pinned,
    Label,
    Taint,
    Zone,
    Capacity,
}

impl Kind {
    pub fn because(self, reason: String) -> Blocker {
        Blocker { kind: self, reason, workloads: Vec::new() }
    }

    /// What is wrong, without a name.
    pub fn summary(self) -> &'static str {
        match self {
            Self::LocalVolume => "a volume would be destroyed with the old nodes",
            Self::HostFolder => "a workload writes to a folder on its node",
            Self::OwnPod => "poolshim itself runs on the pool",
            Self::Unmanaged => "a pod has no controller",
            Self::Protected => "a pod forbids its eviction",
            Self::Pinned => "a workload can run on one old node only",
            Self::Label => "a workload selects on a label that the new nodes would lack",
            Self::Taint => "a workload does not tolerate a taint of the new nodes",
            Self::Zone => "a volume is in a zone that would have no new node",
            Self::Capacity => "the pods would not fit",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::LocalVolume => "Move the data and delete the claim",
            Self::HostFolder => "Move the data to a volume",
            Self::OwnPod => "Run poolshim on another pool, or outside the cluster",
            Self::Unmanaged => "Delete such pods yourself, or set `evict_unmanaged_pods = true` in `[replace]`",
            Self::Protected => "Wait until such pods are gone",
            Self::Pinned => "Take `nodeName` out of the pod template",
            Self::Label => "Select on a label of your own, and give that to the pool",
            Self::Taint => "Add a toleration, or leave the taint out",
            Self::Zone => "Keep nodes in the volume's zone",
            Self::Capacity => "Choose a larger size or more nodes, or lower the requests",
        }
    }
}

impl Blocker {
    pub fn holding_back<'a>(self, workloads: impl IntoIterator<Item = &'a WorkloadId>) -> Self {
        Self { workloads: workloads.into_iter().cloned().collect(), ..self }
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.reason)
    }
}

/// Fails unless there are no blockers.
pub fn refuse(blockers: &[Blocker]) -> Result<(), Problem> {
    let kinds: IndexSet<_> = blockers.iter().map(|blocker| blocker.kind).collect();
    if kinds.is_empty() {
        return Ok(());
    }
    let loses_data = kinds.contains(&Kind::LocalVolume) || kinds.contains(&Kind::HostFolder);
    let problem =
        Problem::new(if loses_data { Code::WouldLoseData } else { Code::WouldLosePods }, listed(blockers, "; "));
    let mut problem = kinds.iter().fold(problem, |problem, kind| problem.hint(kind.remedy()));
    if kinds.contains(&Kind::LocalVolume) {
        problem =
            problem.hint(format!("To give the data up, annotate the PersistentVolume with `{SAFE_TO_DELETE}=true`"));
    }
    if kinds.iter().any(|kind| !matches!(kind, Kind::LocalVolume | Kind::OwnPod | Kind::Pinned)) {
        problem = problem.hint(format!(
            "To move a workload regardless, annotate its Deployment, StatefulSet or pods with `{SAFE_TO_EVICT}=true`"
        ));
    }
    Err(problem)
}
