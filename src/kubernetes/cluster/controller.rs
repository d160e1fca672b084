//! What makes pods: Deployments and `StatefulSets`.

use std::fmt;

use k8s_openapi::{api::apps::v1, apimachinery::pkg::util::intstr::IntOrString};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use tokio::time::{Duration, Instant};

use super::{Cluster, Object, SAFE_TO_EVICT, Store, key, marks::flag};
use crate::model::{excerpt, quoted};

pub const DEPLOYMENT: &str = "Deployment";
pub const STATEFUL_SET: &str = "StatefulSet";
const DEFAULT_SURGE_PERCENT: u64 = 25;

/// A controller, or a pod that has none, as `KIND/NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkloadId(String);

impl WorkloadId {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self(format!("{kind}/{}", key(namespace, name)))
    }

    pub fn kind(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    pub(super) fn key(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().1
    }

    pub fn is_deployment(&self) -> bool {
        self.kind() == DEPLOYMENT
    }

    pub fn is_stateful_set(&self) -> bool {
        self.kind() == STATEFUL_SET
    }
}

impl fmt::Display for WorkloadId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", excerpt(self.kind(), 63), quoted(self.key()))
    }
}

pub struct Controller {
    pub replicas: u32,
    /// How many extra pods the controller allows, or why it allows none.
    pub surge: Result<u32, &'static str>,
    /// How long a pod must be Ready before it counts.
    pub min_ready: Duration,
    /// The controller makes a pod only once all with lower ordinals are Ready.
    pub is_ordered: bool,
    /// The `nodeName` in the pod template.
    pub pinned_to: Option<String>,
    /// Why the controller cannot make a pod, such as a quota.
    pub create_failure: Option<String>,
    pub is_safe_to_evict: bool,
}

impl Controller {
    pub fn is_over_quota(&self) -> bool {
        self.create_failure.as_ref().is_some_and(|failure| failure.contains("exceeded quota"))
    }

    fn new(metadata: &ObjectMeta, replicas: Option<i32>, min_ready_seconds: Option<i32>) -> Self {
        let replicas = replicas.unwrap_or(1).try_into().unwrap_or_default();
        Self {
            replicas: if metadata.deletion_timestamp.is_some() { 0 } else { replicas },
            surge: Err("a StatefulSet cannot have an extra pod"),
            min_ready: Duration::from_secs(min_ready_seconds.unwrap_or(0).try_into().unwrap_or_default()),
            is_ordered: false,
            pinned_to: None,
            create_failure: None,
            is_safe_to_evict: flag(metadata, SAFE_TO_EVICT) == Some(true),
        }
    }
}

/// Works out the surge as the Deployment controller does: a percentage is rounded up.
fn surge(strategy: v1::DeploymentStrategy, replicas: u32) -> Result<u32, &'static str> {
    if strategy.type_.as_deref() == Some("Recreate") {
        return Err("its strategy is `Recreate`");
    }
    let share = |percent: u64| (u64::from(replicas.max(1)) * percent).div_ceil(100).try_into().unwrap_or(u32::MAX);
    let pods = match strategy.rolling_update.and_then(|update| update.max_surge) {
        Some(IntOrString::Int(pods)) => pods.try_into().unwrap_or_default(),
        Some(IntOrString::String(percent)) => share(percent.trim_end_matches('%').parse::<u32>().unwrap_or(0).into()),
        None => share(DEFAULT_SURGE_PERCENT),
    };
    if pods == 0 { Err("its `maxSurge` is 0") } else { Ok(pods) }
}

impl Object for v1::Deployment {
    type Reduced = Controller;

    fn store(cluster: &mut Cluster) -> &mut Store<Controller> {
        &mut cluster.deployments
    }

    fn reduce(self, _: Option<&Controller>, _: Instant) -> Option<Controller> {
        let spec = self.spec?;
        let base = Controller::new(&self.metadata, spec.replicas, spec.min_ready_seconds);
        let mut conditions = self.status.and_then(|status| status.conditions).into_iter().flatten();
        let failure = conditions.find(|condition| condition.type_ == "ReplicaFailure" && condition.status == "True");
        Some(Controller {
            surge: surge(spec.strategy.unwrap_or_default(), base.replicas),
            pinned_to: spec.template.spec.and_then(|pod| pod.node_name),
            create_failure: failure.map(|failure| excerpt(&failure.message.unwrap_or_default(), 300)),
            ..base
        })
    }
}

impl Object for v1::StatefulSet {
    type Reduced = Controller;

    fn store(cluster: &mut Cluster) -> &mut Store<Controller> {
        &mut cluster.stateful_sets
    }

    fn reduce(self, _: Option<&Controller>, _: Instant) -> Option<Controller> {
        let spec = self.spec?;
        Some(Controller {
            is_ordered: spec.pod_management_policy.as_deref() != Some("Parallel"),
            pinned_to: spec.template.spec.and_then(|pod| pod.node_name),
            ..Controller::new(&self.metadata, spec.replicas, spec.min_ready_seconds)
        })
    }
}
