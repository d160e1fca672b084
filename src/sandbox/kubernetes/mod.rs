//! As much of each cluster's Kubernetes as moving pods needs, under `/_kubernetes/CLUSTER`.

mod api;
mod controllers;
mod leases;
mod objects;
mod rights;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::api::Published;
pub(super) use self::api::WatchRequest;
use super::{Capacity, Reply};

pub const PREFIX: &str = "/_kubernetes/";
pub const TOKEN: &str = "sandbox-kubernetes-token";

/// A cloud's machine, as Kubernetes knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub cluster: String,
    pub name: String,
    pub provider_id: String,
    pub labels: BTreeMap<String, String>,
    /// As the API has them.
    pub taints: Vec<Value>,
    pub size: Size,
    pub is_ready: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub cpus: usize,
    pub mebibytes: usize,
}

/// What a user deploys. All of it is in the namespace `default`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workload {
    pub kind: WorkloadKind,
    pub replicas: usize,
    /// A Deployment's.
    pub max_surge: usize,
    /// Gives it a disruption budget.
    pub min_available: Option<usize>,
    /// What each pod requests.
    pub mebibytes: usize,
    pub selector: BTreeMap<String, String>,
    /// On each pod.
    pub annotations: BTreeMap<String, String>,
    pub tolerates_everything: bool,
    /// Each pod has a volume on its node.
    pub has_local_volume: bool,
    /// Its pods crash on the nodes that come later.
    pub crashes_on_new_nodes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    /// Its pods run until it is removed.
    Job,
}

/// What a workload has been through since all its pods were first Ready.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub ready: usize,
    pub lowest_ready: usize,
    /// Not counting those that are stopping.
    pub most_pods: usize,
    /// Ready pods whose node was deleted or stopped being Ready.
    pub lost_with_nodes: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about one pod")]
pub struct Pod {
    pub name: String,
    /// One that is given without gets a Deployment of its own, with its name and `selector`.
    pub workload: Option<String>,
    /// `None` while it is pending.
    pub node: Option<String>,
    pub selector: BTreeMap<String, String>,
    /// Nothing brings it back.
    pub is_unmanaged: bool,
    pub is_ready: bool,
    pub is_stopping: bool,
    /// It has no `pod-template-hash`, so its ReplicaSet has let go of it.
    pub is_released: bool,
    pub annotations: BTreeMap<String, String>,
    /// Why it is not scheduled, or not running.
    pub trouble: Option<String>,
    cluster: String,
    uid: usize,
    /// When it has started, or stopped.
    #[serde(with = "humantime_serde")]
    due: Option<Duration>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct Kubernetes {
    pub is_unreachable: bool,
    /// Any token that starts so is accepted too, for a client that makes its own.
    pub token_prefix: Option<String>,
    /// What the user may not do, such as `patch nodes` or `create pods/eviction`.
    pub forbidden: Vec<String>,
    /// Every eviction gets 429.
    pub budget_is_spent: bool,
    /// Nodes that come later are ready to the cloud, and never to Kubernetes.
    pub new_nodes_never_join: bool,
    /// Nodes that come later are Ready, and keep a taint as if a system component had not started.
    pub new_nodes_stay_tainted: bool,
    /// The nodes that are there now stay Ready, whatever the cloud says of them.
    pub old_nodes_stay_ready: bool,
    /// From a pod's being scheduled to its being Ready.
    #[serde(with = "humantime_serde")]
    pub start_time: Duration,
    /// From its eviction to its being gone.
    #[serde(with = "humantime_serde")]
    pub stop_time: Duration,
    /// What the cloud gives out in place of the kubeconfig for this API.
    pub kubeconfig: Option<String>,
    /// By name. Each node that is there at the start has a Deployment of one pod.
    pub workloads: BTreeMap<String, Workload>,
    pub pods: Vec<Pod>,
    pub records: BTreeMap<String, Record>,
    /// Each node's annotations, while it is cordoned.
    pub cordoned: BTreeMap<String, Value>,
    /// The `labels` and `annotations` that each node has been given through the API.
    pub node_metadata: BTreeMap<String, Value>,
    /// Each cluster's one Lease.
    pub leases: BTreeMap<String, Value>,
    /// The reason and message of each Event, oldest first.
    pub posted_events: Vec<String>,
    pub evictions: usize,
    /// Pods whose node was deleted under them.
    pub stopped_without_eviction: usize,
    #[serde(skip)]
    inner: Inner,
}

/// What the controls neither show nor set.
#[derive(Default)]
struct Inner {
    nodes: Vec<Node>,
    /// Those from before any switch about new nodes was set.
    old_nodes: HashSet<String>,
    /// Those of the nodes that were there at the start.
    first_labels: HashSet<BTreeMap<String, String>>,
    /// Each workload's cluster.
    homes: HashMap<String, String>,
    ready_pods: Capacity,
    now: Duration,
    pods_made: usize,
    lease_writes: usize,
    published: Published,
}

pub fn error(status: u16, message: &str) -> Reply {
    Reply::json(
        status,
        json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": status, "message": message}),
    )
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            kind: WorkloadKind::Deployment,
            replicas: 1,
            max_surge: 1,
            min_available: None,
            mebibytes: 0,
            selector: BTreeMap::new(),
            annotations: BTreeMap::new(),
            tolerates_everything: false,
            has_local_volume: false,
            crashes_on_new_nodes: false,
        }
    }
}

impl Node {
    fn has_pool_id(&self) -> bool {
        self.labels.keys().any(|key| key.ends_with("pool-id"))
    }
}

impl Workload {
    pub fn deployment(replicas: usize) -> Self {
        Self { replicas, ..Self::default() }
    }

    pub fn stateful_set(replicas: usize) -> Self {
        Self { kind: WorkloadKind::StatefulSet, replicas, ..Self::default() }
    }
}

impl Kubernetes {
    pub(super) fn with_a_pod_on_each(nodes: Vec<Node>) -> Self {
        let mut kubernetes = Self {
            is_unreachable: false,
            token_prefix: None,
            forbidden: Vec::new(),
            budget_is_spent: false,
            new_nodes_never_join: false,
            new_nodes_stay_tainted: false,
            old_nodes_stay_ready: false,
            start_time: Duration::from_millis(30),
            stop_time: Duration::ZERO,
            kubeconfig: None,
            workloads: BTreeMap::new(),
            pods: Vec::new(),
            records: BTreeMap::new(),
            cordoned: BTreeMap::new(),
            node_metadata: BTreeMap::new(),
            leases: BTreeMap::new(),
            posted_events: Vec::new(),
            evictions: 0,
            stopped_without_eviction: 0,
            inner: Inner {
                nodes: nodes.clone(),
                first_labels: nodes.iter().map(|node| node.labels.clone()).collect(),
                ..Inner::default()
            },
        };
        for (number, node) in nodes.iter().enumerate() {
            kubernetes.deploy(&format!("app-{number}"), Workload::default(), std::slice::from_ref(node));
        }
        kubernetes.follow(nodes, Duration::ZERO);
        kubernetes
    }

    /// Adds a workload whose pods are Ready already, spread over these nodes.
    pub fn deploy(&mut self, name: &str, workload: Workload, nodes: &[Node]) {
        for (ordinal, node) in nodes.iter().cycle().take(workload.replicas).enumerate() {
            let pod = self.new_pod(name, &workload, &node.cluster, ordinal);
            self.pods.push(Pod { node: Some(node.name.clone()), is_ready: true, ..pod });
        }
        self.workloads.insert(name.to_owned(), workload);
    }

    pub fn nodes(&self) -> &[Node] {
        &self.inner.nodes
    }

    /// In all clusters, over time.
    pub fn ready_pods(&self) -> &Capacity {
        &self.inner.ready_pods
    }

    /// The nodes and pods that are not as they would be if poolshim had never been there.
    pub fn leftovers(&self) -> Vec<&String> {
        let has_any = |metadata: &Value| {
            ["labels", "annotations"].iter().any(|field| metadata[field].as_object().is_some_and(|set| !set.is_empty()))
        };
        let marked = self.node_metadata.iter().filter(|(_, metadata)| has_any(metadata)).map(|(node, _)| node);
        let released =
            self.pods.iter().filter(|pod| !pod.is_stopping && (pod.is_released || !pod.annotations.is_empty()));
        self.cordoned.keys().chain(marked).chain(released.map(|pod| &pod.name)).collect()
    }

    /// Sets some of its fields. New `pods` stand for all that runs, unless `workloads` are given too.
    pub(super) fn set(&mut self, changes: Map<String, Value>) -> serde_json::Result<()> {
        let is_only_pods = changes.contains_key("pods") && !changes.contains_key("workloads");
        let mut next: Self = super::controls::patched(self, changes)?;
        if is_only_pods {
            next.workloads.retain(|name, _| next.pods.iter().any(|pod| pod.workload.as_ref() == Some(name)));
        }
        next.inner = std::mem::take(&mut self.inner);
        *self = next;
        Ok(())
    }
}

/// For the API of one cluster, on the sandbox at `host`.
pub fn kubeconfig(host: &str, cluster: &str) -> String {
    kubeconfig_for(host, cluster, &json!({"token": TOKEN}))
}

/// As [`kubeconfig`], for a `user` with these fields.
pub(super) fn kubeconfig_for(host: &str, cluster: &str, user: &Value) -> String {
    format!(
        "apiVersion: v1\nkind: Config\ncurrent-context: sandbox\n\
         clusters:\n- name: sandbox\n  cluster:\n    server: http://{host}{PREFIX}{cluster}\n\
         contexts:\n- name: sandbox\n  context:\n    cluster: sandbox\n    user: admin\n\
         users:\n- name: admin\n  user: {user}\n"
    )
}
