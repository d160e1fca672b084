//! A node.

use k8s_openapi::api::core::v1;
use tokio::time::Instant;

use super::{Cluster, Labels, NodeMarks, Object, Resources, Store, Taint, marks::EXCLUSION_LABEL};

pub const HOST_NAME: &str = "kubernetes.io/hostname";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

pub struct Node {
    pub name: String,
    pub labels: Labels,
    pub provider_id: String,
    /// The taints that keep pods off, except the one that mirrors a cordon.
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub attached_volumes: Vec<String>,
    pub is_ready: bool,
    pub is_cordoned: bool,
    pub marks: NodeMarks,
    /// When this process first saw `is_ready` and `taints` as they are.
    pub since: Instant,
    /// When this process first saw the node excluded from load balancers, if it is.
    pub excluded_since: Option<Instant>,
}

impl Node {
    pub fn is_marked(&self) -> bool {
        self.marks != NodeMarks::default()
    }

    pub fn has_foreign_cordon(&self) -> bool {
        self.is_cordoned && self.marks.cordon.is_none()
    }
}

impl Object for v1::Node {
    type Reduced = Node;

    fn store(cluster: &mut Cluster) -> &mut Store<Node> {
        &mut cluster.nodes
    }

    fn reduce(self, earlier: Option<&Node>, now: Instant) -> Option<Node> {
        let (spec, status) = (self.spec.unwrap_or_default(), self.status.unwrap_or_default());
        let mut conditions = status.conditions.iter().flatten();
        let is_ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        let taints = spec.taints.into_iter().flatten().map(Taint::from);
        let taints: Vec<_> = taints.filter(|taint| taint.keeps_pods_off() && *taint != Taint::of_a_cordon()).collect();
        let unchanged = earlier.filter(|earlier| earlier.is_ready == is_ready && earlier.taints == taints);
        let (marks, labels) = (NodeMarks::read(&self.metadata), self.metadata.labels.unwrap_or_default());
        let excluded_since = earlier.and_then(|earlier| earlier.excluded_since).unwrap_or(now);
        Some(Node {
            name: self.metadata.name.unwrap_or_default(),
            provider_id: spec.provider_id.unwrap_or_default(),
            allocatable: status.allocatable.as_ref().map_or_default(Resources::from),
            attached_volumes: status.volumes_attached.into_iter().flatten().map(|volume| volume.name).collect(),
            is_cordoned: spec.unschedulable.unwrap_or_default(),
            since: unchanged.map_or(now, |earlier| earlier.since),
            excluded_since: labels.contains_key(EXCLUSION_LABEL).then_some(excluded_since),
            is_ready,
            taints,
            marks,
            labels,
        })
    }
}
