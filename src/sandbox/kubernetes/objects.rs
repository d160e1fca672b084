//! The simulated state as Kubernetes objects.

use serde_json::{Value, json};

use super::{
    Kubernetes, Node, Pod, Size, Workload, WorkloadKind,
    controllers::{CRASH, HASH},
};

/// What the system keeps of each machine.
const RESERVED_MEBIBYTES: usize = 512;

/// All that one object is rendered from. Comparing these is much cheaper than rendering.
#[derive(Clone, PartialEq)]
pub enum Object {
    Node {
        node: Node,
        metadata: Value,
        is_cordoned: bool,
    },
    Pod(Pod, Workload),
    /// A DaemonSet's pod, by its node.
    Agent(String),
    Controller(Workload),
    Budget {
        least: usize,
        healthy: usize,
        expected: usize,
    },
    /// A local volume, by its node.
    Volume(String),
}

/// The cluster, the resource as in a URL, and the name.
pub type Key = (String, &'static str, String);

impl Kubernetes {
    pub(super) fn objects(&self) -> Vec<(Key, Object)> {
        let mut objects = Vec::new();
        let mut add = |cluster: &str, resource, name: &str, object| {
            objects.push(((cluster.into(), resource, name.into()), object));
        };
        for node in &self.inner.nodes {
            let metadata = self.node_metadata.get(&node.name).cloned().unwrap_or_default();
            let is_cordoned = self.cordoned.contains_key(&node.name);
            add(&node.cluster, "nodes", &node.name, Object::Node { node: node.clone(), metadata, is_cordoned });
            add(&node.cluster, "pods", &format!("agent-{}", node.name), Object::Agent(node.name.clone()));
        }
        for pod in &self.pods {
            let workload = pod.workload.as_ref().map_or_default(|name| self.workloads[name].clone());
            if let Some(node) = pod.node.clone().filter(|_| workload.has_local_volume) {
                add(&pod.cluster, "persistentvolumes", &format!("data-{}", pod.name), Object::Volume(node));
            }
            add(&pod.cluster, "pods", &pod.name, Object::Pod(Pod { due: None, ..pod.clone() }, workload));
        }
        for (name, workload) in &self.workloads {
            let cluster = self.inner.homes.get(name).map_or("", String::as_str);
            match workload.kind {
                WorkloadKind::Deployment => add(cluster, "deployments", name, Object::Controller(workload.clone())),
                WorkloadKind::StatefulSet => add(cluster, "statefulsets", name, Object::Controller(workload.clone())),
                WorkloadKind::Job => {}
            }
            if let Some(least) = workload.min_available {
                let budget = Object::Budget { least, healthy: self.ready_in(name), expected: workload.replicas };
                add(cluster, "poddisruptionbudgets", name, budget);
            }
        }
        objects
    }

    pub(super) fn ready_in(&self, workload: &str) -> usize {
        self.pods.iter().filter(|pod| pod.is_ready && pod.workload.as_deref() == Some(workload)).count()
    }
}

impl Object {
    pub fn render(&self, name: &str, version: u64) -> Value {
        let selector = json!({"matchLabels": {"app": name}});
        let mut object = match self {
            Self::Node { node, metadata, is_cordoned } => {
                let mut rendered = node.manifest();
                json_patch::merge(
                    &mut rendered,
                    &json!({"metadata": metadata.as_object().cloned().unwrap_or_default()}),
                );
                rendered["spec"]["unschedulable"] = (*is_cordoned).into();
                rendered
            }
            Self::Pod(pod, workload) => render_pod(pod, workload),
            Self::Agent(node) => json!({
                "metadata": {"uid": name, "ownerReferences": [owner("DaemonSet", "agent")]},
                "spec": {"containers": [], "nodeName": node},
            }),
            Self::Controller(Workload { replicas, max_surge, .. }) => json!({"spec": {
                "replicas": replicas, "selector": selector, "template": {}, "strategy": {"rollingUpdate": {"maxSurge": max_surge}},
            }}),
            Self::Budget { least, healthy, expected } => json!({
                "spec": {"minAvailable": least, "selector": selector},
                "status": {
                    "currentHealthy": healthy, "desiredHealthy": least, "expectedPods": expected,
                    "disruptionsAllowed": healthy.saturating_sub(*least),
                },
            }),
            Self::Volume(node) => {
                let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
                json!({"status": {"phase": "Bound"}, "spec": {
                    "accessModes": ["ReadWriteOnce"], "local": {"path": "/mnt/disk"}, "claimRef": {"namespace": "default", "name": name},
                    "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
                }})
            }
        };
        (object["metadata"]["name"], object["metadata"]["resourceVersion"]) = (name.into(), version.to_string().into());
        if !matches!(self, Self::Node { .. } | Self::Volume(_)) {
            object["metadata"]["namespace"] = "default".into();
        }
        object
    }
}

impl Node {
    #[must_use]
    pub fn with_label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Of the size that has this `name` among the `names`.
    pub(in crate::sandbox) fn of_type(name: &str, names: &[&str], sizes: &[(usize, usize)]) -> Self {
        let (cpus, mebibytes) = names.iter().position(|known| *known == name).map_or_default(|index| sizes[index]);
        Self { size: Size { cpus, mebibytes }, ..Self::default() }.with_label("node.kubernetes.io/instance-type", name)
    }

    pub(super) fn allocatable_mebibytes(&self) -> usize {
        self.size.mebibytes.saturating_sub(RESERVED_MEBIBYTES)
    }

    /// As its kubelet would register it.
    pub fn manifest(&self) -> Value {
        let amounts =
            |mebibytes| json!({"cpu": self.size.cpus.to_string(), "memory": format!("{mebibytes}Mi"), "pods": "110"});
        let mut labels = json!(self.labels);
        labels["kubernetes.io/hostname"] = self.name.as_str().into();
        json!({
            "kind": "Node", "apiVersion": "v1",
            "metadata": {"name": self.name, "labels": labels},
            "spec": {"providerID": self.provider_id, "taints": self.taints},
            "status": {
                "capacity": amounts(self.size.mebibytes), "allocatable": amounts(self.allocatable_mebibytes()),
                "conditions": [{"type": "Ready", "status": if self.is_ready { "True" } else { "False" }}],
            },
        })
    }
}

fn owner(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true})
}

fn render_pod(pod: &Pod, workload: &Workload) -> Value {
    let mut metadata =
        json!({"uid": pod.uid.to_string(), "labels": {"app": pod.workload}, "annotations": workload.annotations});
    json_patch::merge(&mut metadata, &json!({"annotations": pod.annotations}));
    match (&pod.workload, workload.kind) {
        (None, _) => metadata["labels"] = json!({}),
        (Some(name), WorkloadKind::Deployment) => {
            metadata["generateName"] = format!("{name}-{HASH}-").into();
            if !pod.is_released {
                metadata["labels"]["pod-template-hash"] = HASH.into();
                metadata["ownerReferences"] = json!([owner("ReplicaSet", &format!("{name}-{HASH}"))]);
            }
        }
        (Some(name), kind) => metadata["ownerReferences"] = json!([owner(&format!("{kind:?}"), name)]),
    }
    if pod.is_stopping {
        metadata["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    }

    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": format!("data-{}", pod.name)}});
    let spec = json!({
        "nodeName": pod.node, "nodeSelector": workload.selector,
        "containers": [{"name": "app", "resources": {"requests": {"memory": format!("{}Mi", workload.mebibytes)}}}],
        "restartPolicy": if workload.kind == WorkloadKind::Job { "Never" } else { "Always" },
        "tolerations": Vec::from_iter(workload.tolerates_everything.then(|| json!({"operator": "Exists"}))),
        "volumes": Vec::from_iter(workload.has_local_volume.then_some(volume)),
    });
    let status = match pod.trouble.as_deref() {
        Some(CRASH) => json!({"phase": "Running", "containerStatuses": [{
            "name": "app", "image": "", "imageID": "", "ready": false, "restartCount": 1,
            "state": {"waiting": {"reason": "CrashLoopBackOff", "message": CRASH}},
        }]}),
        Some(message) => json!({"phase": "Pending", "conditions": [
            {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message},
        ]}),
        None if pod.is_ready => {
            json!({"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]})
        }
        None => json!({"phase": "Pending"}),
    };
    json!({"metadata": metadata, "spec": spec, "status": status})
}
