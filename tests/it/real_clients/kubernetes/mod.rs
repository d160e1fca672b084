//! Applications on a real Kubernetes control plane, in which the sandbox's machines are the nodes.

mod clouds;
mod control_plane;
mod doctor;
mod lease;
mod recipes;
mod terraform;

use std::{sync::Arc, time::Duration};

use poolshim::sandbox::{Sandbox, Simulated, kubernetes::Node, text};
use serde_json::{Value, json};

use self::control_plane::{
    ADMIN_TOKEN, Api, BUDGETS, CRASHES, ControlPlane, DEPLOYMENTS, Kubelets, NODES, PODS, budget, workload,
};
use crate::support::{eventually, soon};

const STATEFUL_SETS: &str = "/apis/apps/v1/namespaces/default/statefulsets";
const QUOTAS: &str = "/api/v1/namespaces/default/resourcequotas";
const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const VOLUMES: &str = "/api/v1/persistentvolumes";

async fn control_plane() -> ControlPlane {
    ControlPlane::start(&super::tools().join("kubernetes/bin")).await
}

/// One simulated cloud's cluster on the control plane.
struct Cluster<C> {
    api: Api,
    sandbox: Arc<Sandbox<C>>,
    kubelets: Kubelets,
}

impl<C: Simulated> Cluster<C> {
    /// The cloud gives out a kubeconfig for this `user`.
    async fn join(plane: &ControlPlane, sandbox: Arc<Sandbox<C>>, user: &Value) -> Self {
        sandbox.with_kubernetes(|kubernetes| kubernetes.kubeconfig = Some(plane.kubeconfig(user)));
        let (cloud, times) = (sandbox.clone(), [300, 100].map(Duration::from_millis));
        // As the simulated Kubernetes has them, so that its switches apply.
        let machines = move || cloud.with_kubernetes(|kubernetes| kubernetes.nodes().to_vec());
        let cluster = Self { api: plane.api.clone(), kubelets: Kubelets::start(&plane.api, times, machines), sandbox };
        cluster.settle().await;
        cluster
    }

    fn machines(&self) -> Vec<Node> {
        self.sandbox.with_kubernetes(|kubernetes| kubernetes.nodes().to_vec())
    }

    /// Waits until every pod is Ready, on a node that exists.
    async fn settle(&self) {
        eventually("the cluster to settle", || self.kubelets.are_idle(&self.machines()).then_some(())).await;
    }

    /// Returns once its pods are Ready.
    async fn deploy(&self, collection: &str, manifest: Value) {
        let (name, replicas) = (text(&manifest["metadata"]["name"]).to_owned(), manifest["spec"]["replicas"].clone());
        self.api.call("POST", collection, manifest).await;
        eventually(&name, || (replicas == self.kubelets.ready(&name)).then_some(())).await;
        self.kubelets.start_counting();
    }

    /// Each workload, with its replicas and the fewest Ready pods that it may have had. No pod went down with a
    /// node, and nothing of poolshim's is left.
    async fn assert_kept_serving(&self, workloads: &[(&str, usize, usize)]) {
        self.settle().await;
        for (name, replicas, floor) in workloads {
            eventually(name, || (self.kubelets.ready(name) == *replicas).then_some(())).await;
            let record = self.kubelets.record(name);
            assert!(record.lowest_ready >= *floor && record.lost_with_nodes == 0, "{name}: {record:?}");
        }
        for object in [self.api.list(NODES).await, self.api.list(PODS).await].concat() {
            let marks = json!([object["metadata"]["labels"], object["metadata"]["annotations"]]).to_string();
            assert!(!marks.contains("poolshim") && !marks.contains("exclude-from"), "{marks}");
            assert_ne!(object["spec"]["unschedulable"], true, "{marks}");
        }
    }

    async fn clear(&self) {
        for collection in [BUDGETS, QUOTAS, DEPLOYMENTS, STATEFUL_SETS, CLAIMS, VOLUMES] {
            self.api.call("DELETE", collection, json!({"propagationPolicy": "Background"})).await;
        }
        self.kubelets.start_counting();
        eventually("the pods to go", || (self.kubelets.pods_on_old_nodes() == 0).then_some(())).await;
        let volumes_are_gone = || async { Ok(self.api.list(VOLUMES).await.is_empty().then_some(())) };
        soon("the volumes to go", poolshim::sandbox::Client::until(volumes_are_gone)).await.unwrap();
    }
}
