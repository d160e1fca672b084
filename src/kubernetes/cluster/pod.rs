//! A pod.

use std::net::IpAddr;

use k8s_openapi::api::core::v1;
use kube::api::ObjectMeta;
use tokio::time::Instant;

use super::{
    Cluster, Constraints, HASH_LABEL, Labels, Node, Object, RELEASED_MARK, Resources, SAFE_TO_EVICT, Store, Taint,
    WorkloadId,
    controller::DEPLOYMENT,
    key,
    marks::{annotation, flag},
};
use crate::model::{excerpt, quoted};

const MIRROR: &str = "kubernetes.io/config.mirror";
const AUTOSCALERS_SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const LONGEST_REASON: usize = 300;

#[expect(clippy::struct_excessive_bools, reason = "independent facts about one pod")]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub node: Option<String>,
    pub address: Option<IpAddr>,
    pub labels: Labels,
    pub workload: WorkloadId,
    pub has_controller: bool,
    /// The value that its [`HASH_LABEL`] had, if poolshim has taken it from its ReplicaSet.
    pub released_hash: Option<String>,
    /// Its `resourceVersion`, kept only while it is released.
    pub released_version: Option<String>,
    /// A DaemonSet's or a mirror pod, which comes and goes with its node.
    pub belongs_to_node: bool,
    /// The pod is not restarted once it is done, as in a Job.
    pub runs_to_completion: bool,

    pub constraints: Constraints,
    pub tolerates_cordon: bool,
    pub requests: Resources,
    /// The pod's priority is below the default, as a placeholder's is, so an ordinary pod can take its room.
    pub is_preemptible: bool,
    /// The pod's volume claims, each with its namespace.
    pub claims: Vec<String>,
    /// Claims that last only as long as the pod.
    pub ephemeral_claims: Vec<String>,
    /// The pod names a disk directly, which one node can mount at a time.
    pub has_inline_disk: bool,
    /// A folder of the node that the pod can write to.
    pub host_folder: Option<String>,

    /// The pod has poolshim's `safe-to-evict` annotation.
    pub is_safe_to_evict: bool,
    /// The pod tells the cluster autoscaler that an eviction loses nothing.
    pub is_disposable: bool,
    /// An annotation of another tool's that forbids an eviction.
    pub protected_by: Option<&'static str>,

    pub is_finished: bool,
    pub is_terminating: bool,
    pub is_ready: bool,
    pub trouble: Option<Trouble>,
    /// What Kubernetes says of a pod that is not Ready.
    pub status: String,
    restarts: i64,

    // By this process's clock, since the cluster's may differ.
    pub first_seen: Instant,
    /// The last change of `is_ready`.
    pub since: Instant,
    /// The first trouble since it was last Ready or was scheduled.
    pub troubled_since: Option<Instant>,
    pub has_been_ready: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Unschedulable,
    /// A container crashes or cannot be made.
    Failing,
}

impl Pod {
    pub fn key(&self) -> String {
        key(&self.namespace, &self.name)
    }

    pub fn label(&self) -> String {
        format!("pod {}", quoted(&self.key()))
    }

    pub fn is_live(&self) -> bool {
        !self.is_finished && !self.is_terminating
    }

    pub fn is_released(&self) -> bool {
        self.released_hash.is_some()
    }

    /// Returns the pod's place in a StatefulSet.
    pub fn ordinal(&self) -> Option<u32> {
        self.name.rsplit_once('-')?.1.parse().ok().filter(|_| self.workload.is_stateful_set())
    }
}

impl Object for v1::Pod {
    type Reduced = Pod;

    fn store(cluster: &mut Cluster) -> &mut Store<Pod> {
        &mut cluster.pods
    }

    fn reduce(self, earlier: Option<&Pod>, now: Instant) -> Option<Pod> {
        let Self { metadata, spec, status } = self;
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let (namespace, name) = (metadata.namespace.clone().unwrap_or_default(), metadata.name.clone()?);
        let earlier = earlier.filter(|earlier| Some(&earlier.uid) == metadata.uid.as_ref());
        let controller = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        let controller = controller.map(|owner| (owner.kind.as_str(), owner.name.as_str()));
        let (kind, owner) = deployment_of(&metadata, controller).or(controller).unwrap_or(("Pod", &name));

        let is_ready = condition(&status, "Ready").is_some_and(|ready| ready.status == "True");
        let (trouble, words) = if is_ready { (None, String::new()) } else { diagnosis(&status) };
        let restarts = containers(&status).map(|container| i64::from(container.restart_count)).sum();
        let unchanged = earlier.filter(|earlier| earlier.is_ready == is_ready);
        let troubled_since =
            unchanged.filter(|earlier| earlier.node == spec.node_name).and_then(|pod| pod.troubled_since);

        let volumes = || spec.volumes.iter().flatten();
        let claims = volumes().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        let ephemeral = volumes().filter(|volume| volume.ephemeral.is_some());
        let constraints = Constraints::from(&spec);
        let protection = [(AUTOSCALERS_SAFE_TO_EVICT, false), (DO_NOT_DISRUPT, true)];
        Some(Pod {
            workload: WorkloadId::new(kind, &namespace, owner),
            address: status.pod_ip.as_ref().and_then(|address| address.parse().ok()),
            has_controller: controller.is_some(),
            released_hash: annotation(&metadata, RELEASED_MARK).map(str::to_owned),
            released_version: annotation(&metadata, RELEASED_MARK).and(metadata.resource_version.clone()),
            belongs_to_node: kind == "DaemonSet" || annotation(&metadata, MIRROR).is_some(),
            runs_to_completion: spec.restart_policy.as_deref().is_some_and(|policy| policy != "Always"),
            tolerates_cordon: constraints.tolerates(&Taint::of_a_cordon()),
            constraints,
            requests: Resources::requested_by(&spec),
            is_preemptible: spec.priority.is_some_and(|priority| priority < 0),
            claims: claims.map(|claim| key(&namespace, &claim.claim_name)).collect(),
            ephemeral_claims: ephemeral.map(|volume| key(&namespace, &format!("{name}-{}", volume.name))).collect(),
            has_inline_disk: volumes().any(is_inline_disk),
            host_folder: host_folder(&spec),
            is_safe_to_evict: flag(&metadata, SAFE_TO_EVICT) == Some(true),
            is_disposable: flag(&metadata, AUTOSCALERS_SAFE_TO_EVICT) == Some(true),
            protected_by: protection
                .iter()
                .find(|(key, value)| flag(&metadata, key) == Some(*value))
                .map(|found| found.0),
            is_finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
            // An eviction is noted before the watch shows it.
            is_terminating: metadata.deletion_timestamp.is_some() || earlier.is_some_and(|pod| pod.is_terminating),
            first_seen: earlier.map_or(now, |earlier| earlier.first_seen),
            since: unchanged.filter(|earlier| !is_ready || earlier.restarts == restarts).map_or(now, |pod| pod.since),
            troubled_since: troubled_since.or(trouble.map(|_| now)),
            has_been_ready: is_ready || earlier.is_some_and(|earlier| earlier.has_been_ready),
            status: excerpt(words.trim_end_matches(['.', ':', ' ']), LONGEST_REASON),
            node: spec.node_name,
            uid: metadata.uid.unwrap_or_default(),
            labels: metadata.labels.unwrap_or_default(),
            is_ready,
            trouble,
            restarts,
            namespace,
            name,
        })
    }

    fn remember(cluster: &mut Cluster, pod: &Pod, now: Instant) {
        let passes_consent_on = pod.is_safe_to_evict && (pod.is_terminating || pod.is_released());
        if pod.first_seen == now || passes_consent_on {
            let seen = cluster.workloads.entry(pod.workload.clone()).or_default();
            seen.last_arrival = seen.last_arrival.max(Some(pod.first_seen));
            seen.first_consent = seen.first_consent.or(passes_consent_on.then_some(now));
        }
    }

    fn forget(cluster: &mut Cluster, gone: Pod, now: Instant) {
        // Those two kinds come and go by themselves, which is no sign that a drain is getting anywhere.
        let is_moved = !gone.belongs_to_node && !gone.runs_to_completion;
        if is_moved && gone.node.and_then(|node| cluster.nodes.get(&node)).is_some_and(Node::is_marked) {
            cluster.workloads.entry(gone.workload).or_default().last_departure = Some(now);
        }
    }
}

/// A Deployment names its `ReplicaSets` `DEPLOYMENT-HASH`. A pod that is released, or is not yet taken back,
/// has no owner, but its `generateName` still has that name.
fn deployment_of<'a>(metadata: &'a ObjectMeta, controller: Option<(&str, &'a str)>) -> Option<(&'static str, &'a str)> {
    let replica_set = match controller {
        Some(("ReplicaSet", name)) => name,
        Some(_) => return None,
        None => metadata.generate_name.as_ref()?.trim_end_matches('-'),
    };
    let label = metadata.labels.as_ref().and_then(|labels| labels.get(HASH_LABEL));
    let hash = label.map(String::as_str).or(annotation(metadata, RELEASED_MARK))?;
    Some((DEPLOYMENT, replica_set.strip_suffix(hash)?.strip_suffix('-')?))
}

fn condition<'a>(status: &'a v1::PodStatus, kind: &str) -> Option<&'a v1::PodCondition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == kind)
}

fn containers(status: &v1::PodStatus) -> impl Iterator<Item = &v1::ContainerStatus> {
    status.init_container_statuses.iter().chain(&status.container_statuses).flatten()
}

/// Says why a pod is not Ready. A container's termination message is left out, because it may hold secrets.
fn diagnosis(status: &v1::PodStatus) -> (Option<Trouble>, String) {
    let words = |reason: &Option<String>, message: &Option<String>| {
        [reason, message].into_iter().flatten().cloned().collect::<Vec<_>>().join(": ")
    };
    let failure = |container: &v1::ContainerStatus| {
        let state = container.state.as_ref()?;
        let is_failure = |reason: &str| !matches!(reason, "ContainerCreating" | "PodInitializing");
        let waiting = state.waiting.as_ref().filter(|waiting| waiting.reason.as_deref().is_some_and(is_failure));
        let crashed = state.terminated.as_ref().filter(|ended| ended.exit_code != 0);
        let crash = crashed.map(|ended| words(&ended.reason, &Some(format!("exit code {}", ended.exit_code))));
        waiting.map(|waiting| words(&waiting.reason, &waiting.message)).or(crash)
    };
    let unscheduled =
        condition(status, "PodScheduled").filter(|found| found.reason.as_deref() == Some("Unschedulable"));
    if let Some(unscheduled) = unscheduled.filter(|found| found.status == "False") {
        return (Some(Trouble::Unschedulable), words(&unscheduled.reason, &unscheduled.message));
    }
    if let Some(failure) = containers(status).find_map(failure) {
        return (Some(Trouble::Failing), failure);
    }
    let unready = condition(status, "Ready").filter(|ready| ready.message.is_some());
    (None, unready.map_or_else(|| words(&status.phase, &status.message), |ready| words(&ready.reason, &ready.message)))
}

fn is_inline_disk(volume: &v1::Volume) -> bool {
    let v1::Volume { aws_elastic_block_store, azure_disk, cinder, fc, gce_persistent_disk, iscsi, rbd, .. } = volume;
    aws_elastic_block_store.is_some()
        || azure_disk.is_some()
        || cinder.is_some()
        || fc.is_some()
        || gce_persistent_disk.is_some()
        || iscsi.is_some()
        || rbd.is_some()
}

fn host_folder(spec: &v1::PodSpec) -> Option<String> {
    let containers = || spec.containers.iter().chain(spec.init_containers.iter().flatten());
    spec.volumes.iter().flatten().find_map(|volume| {
        let mut mounts = containers().flat_map(|container| container.volume_mounts.iter().flatten());
        let path = volume.host_path.as_ref()?;
        let is_folder = matches!(path.type_.as_deref(), None | Some("" | "Directory" | "DirectoryOrCreate"));
        let is_written = mounts.any(|mount| mount.name == volume.name && mount.read_only != Some(true));
        (is_folder && is_written).then(|| path.path.clone())
    })
}
