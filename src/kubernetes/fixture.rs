//! Builds clusters for the tests of the pure parts, from objects as the API gives them.

use k8s_openapi::api::{apps, core, networking, policy};
use serde_json::{Value, json};
use tokio::time::{Duration, Instant};

use super::{
    Migration, PoolNodes, Resources, Selector, Template, View,
    cluster::{Cluster, Object},
    drain::History,
};
use crate::config::Replace;

pub struct Fixture {
    pub cluster: Cluster,
    pub history: History,
    pub settings: Replace,
    pub now: Instant,
    /// Of the pool `new`.
    pub template: Template,
}

pub fn merged(mut base: Value, changes: &Value) -> Value {
    json_patch::merge(&mut base, changes);
    base
}

pub fn selector(pool: &str) -> Selector {
    Selector::Label("pool", pool.to_owned())
}

impl Fixture {
    /// With nodes `old-1` and `old-2` of the type `medium`. The pool `new` is to have two of 4 GiB.
    pub fn new() -> Self {
        let now = Instant::now();
        let template = Template { capacity: Resources::of_machine(2, 4096), most_nodes: 2, ..Template::default() };
        let template = template.with_instance_type("large").with_label("tier", "web");
        let mut fixture = Self {
            cluster: Cluster::default(),
            history: History::new(now),
            settings: Replace::default(),
            now,
            template,
        };
        for name in ["old-1", "old-2"] {
            fixture.node(name, &json!({"metadata": {"labels": {"node.kubernetes.io/instance-type": "medium"}}}));
        }
        fixture
    }

    pub fn set<K: Object + serde::de::DeserializeOwned>(&mut self, object: Value) {
        self.cluster.set(serde_json::from_value::<K>(object).unwrap(), self.now);
    }

    /// Its name starts with its pool's.
    pub fn node(&mut self, name: &str, changes: &Value) {
        let labels = json!({"pool": name.split('-').next(), "tier": "web", "kubernetes.io/hostname": name});
        let status = json!({"allocatable": {"cpu": "2", "memory": "4Gi", "pods": "110"}, "conditions": [{"type": "Ready", "status": "True"}]});
        self.set::<core::v1::Node>(merged(
            json!({"metadata": {"name": name, "labels": labels}, "status": status}),
            changes,
        ));
    }

    /// A Ready pod of this `kind` of controller, whose name is the pod's up to the first dash.
    pub fn pod(&mut self, kind: &str, name: &str, node: &str, changes: &Value) {
        let app = name.split('-').next().unwrap();
        let owner = |kind, name| json!([{"apiVersion": "", "kind": kind, "name": name, "uid": "", "controller": true}]);
        let mut metadata = json!({"name": name, "namespace": "shop", "uid": name, "labels": {"app": app}, "ownerReferences": owner(kind, app.to_owned())});
        if kind == "Deployment" {
            let own = json!({"generateName": format!("{app}-abc-"), "labels": {"pod-template-hash": "abc"}, "ownerReferences": owner("ReplicaSet", format!("{app}-abc"))});
            metadata = merged(metadata, &own);
        }
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        let spec = json!({"containers": [], "nodeName": Some(node).filter(|node| !node.is_empty())});
        self.set::<core::v1::Pod>(merged(json!({"metadata": metadata, "spec": spec, "status": status}), changes));
    }

    pub fn controller(&mut self, kind: &str, name: &str, replicas: usize, changes: &Value) {
        let spec = json!({"replicas": replicas, "selector": {}, "template": {}});
        let object = merged(json!({"metadata": {"name": name, "namespace": "shop"}, "spec": spec}), changes);
        match kind {
            "Deployment" => self.set::<apps::v1::Deployment>(object),
            "StatefulSet" => self.set::<apps::v1::StatefulSet>(object),
            _ => {}
        }
    }

    /// With pods `NAME-0` and so on, on the old nodes in turn. `changes` are to each pod.
    pub fn workload(&mut self, kind: &str, name: &str, replicas: usize, changes: &Value) {
        self.controller(kind, name, replicas, &json!({}));
        (0..replicas)
            .for_each(|ordinal| self.pod(kind, &format!("{name}-{ordinal}"), ["old-1", "old-2"][ordinal % 2], changes));
    }

    /// Bound to the claim `data`.
    pub fn volume(&mut self, changes: &Value) {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "claimRef": {"namespace": "shop", "name": "data"}});
        self.set::<core::v1::PersistentVolume>(merged(
            json!({"metadata": {"name": "disk"}, "spec": spec, "status": {"phase": "Bound"}}),
            changes,
        ));
    }

    pub fn budget(&mut self, app: &str, allowed: u32) {
        let status =
            json!({"disruptionsAllowed": allowed, "currentHealthy": 2, "desiredHealthy": 2, "expectedPods": 2});
        let spec = json!({"selector": {"matchLabels": {"app": app}}});
        self.set::<policy::v1::PodDisruptionBudget>(
            json!({"metadata": {"name": app, "namespace": "shop"}, "spec": spec, "status": status}),
        );
    }

    pub fn service(&mut self, selector: &Value) {
        self.set::<core::v1::Service>(
            json!({"metadata": {"name": "a", "namespace": "shop"}, "spec": {"selector": selector}}),
        );
    }

    pub fn network_policy(&mut self, spec: &Value) {
        self.set::<networking::v1::NetworkPolicy>(
            json!({"metadata": {"name": "a", "namespace": "other"}, "spec": spec}),
        );
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
    }

    pub fn migration(&self) -> Migration {
        let new = PoolNodes { selector: selector("new"), template: self.template.clone() };
        Migration { leaving: selector("old"), is_running: true, arriving: vec![new] }
    }

    pub fn view(&self) -> View<'_> {
        let Self { cluster, history, settings, now, .. } = self;
        View { cluster, history, settings, clouds_labels: &["cloud.example"], own_pod: None, now: *now }
    }
}

/// Changes to a pod, so that it mounts the claim `data`.
pub fn with_claim() -> Value {
    json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}})
}
