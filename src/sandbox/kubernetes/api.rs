//! The simulated Kubernetes API: paged lists, watches, patches and evictions.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Value, json};

use super::{
    Kubernetes, TOKEN, error,
    objects::{Key, Object},
};
use crate::sandbox::{Call, Reply, text};

const RESOURCES: [&str; 8] = [
    "nodes",
    "pods",
    "deployments",
    "statefulsets",
    "poddisruptionbudgets",
    "persistentvolumes",
    "services",
    "networkpolicies",
];
/// A watch that is further behind gets 410.
const MOST_EVENTS: usize = 10_000;

/// What the API shows, and how it got there.
#[derive(Default)]
pub struct Published {
    version: u64,
    objects: BTreeMap<Key, (u64, Object)>,
    events: VecDeque<(u64, &'static str, Key, Object)>,
}

pub struct WatchRequest {
    cluster: String,
    resource: String,
    /// Of the last event that it has been sent.
    version: u64,
}

impl WatchRequest {
    pub fn of(call: &Call) -> Option<Self> {
        let [_, cluster, .., resource] = call.segments()[..] else { return None };
        let version = call.parameter("resourceVersion").filter(|_| call.parameter("watch") == Some(true))?;
        call.is_to_kubernetes().then(|| Self { cluster: cluster.to_owned(), resource: resource.to_owned(), version })
    }
}

impl Published {
    fn announce(&mut self, kind: &'static str, key: Key, object: Object) -> u64 {
        self.version += 1;
        if self.events.len() == MOST_EVENTS {
            self.events.pop_front();
        }
        self.events.push_back((self.version, kind, key, object));
        self.version
    }
}

impl Kubernetes {
    pub(super) fn publish(&mut self) {
        let (objects, published) = (self.objects(), &mut self.inner.published);
        let mut before = std::mem::take(&mut published.objects);
        for (key, object) in objects {
            let version = match before.remove(&key) {
                Some((version, known)) if known == object => version,
                known => {
                    published.announce(if known.is_some() { "MODIFIED" } else { "ADDED" }, key.clone(), object.clone())
                }
            };
            published.objects.insert(key, (version, object));
        }
        for (key, (_, object)) in before {
            published.announce("DELETED", key, object);
        }
    }

    pub(in crate::sandbox) fn version(&self) -> u64 {
        self.inner.published.version
    }

    /// The events that the watch has not been sent yet, one on each line.
    pub(in crate::sandbox) fn events(&self, watch: &mut WatchRequest) -> String {
        let published = &self.inner.published;
        let unseen = usize::try_from(published.version.saturating_sub(watch.version)).unwrap_or(usize::MAX);
        watch.version = published.version;
        let Some(seen) = published.events.len().checked_sub(unseen) else {
            return format!("{}\n", json!({"type": "ERROR", "object": error(410, "too old resource version").body}));
        };
        let own =
            published.events.range(seen..).filter(|(_, _, key, _)| key.0 == watch.cluster && key.1 == watch.resource);
        own.flat_map(|(version, kind, key, object)| {
            [json!({"type": kind, "object": object.render(&key.2, *version)}).to_string(), "\n".to_owned()]
        })
        .collect()
    }

    pub(in crate::sandbox) fn handle(&mut self, call: &Call) -> Reply {
        let token = call.header("authorization").strip_prefix("Bearer ").unwrap_or_default();
        if token != TOKEN && self.token_prefix.as_ref().is_none_or(|prefix| !token.starts_with(prefix)) {
            return error(401, "Unauthorized");
        }
        if let Some(refusal) = self.refusal(call) {
            return refusal;
        }
        let body = call.body.clone().unwrap_or_default();
        match (call.method.as_str(), &call.segments()[1..]) {
            (_, [cluster, ..]) if call.is_coordination() => self.coordinate(cluster, call),
            // The server streams the events.
            ("GET", _) if WatchRequest::of(call).is_some() => Reply::empty(200),
            ("GET", [cluster, "api", "v1", resource] | [cluster, "apis", _, "v1", resource]) => {
                self.list(cluster, resource, call)
            }
            ("PATCH", [cluster, "api", "v1", "nodes", name]) => {
                self.patch_node(name, &body);
                self.object(cluster, "nodes", name)
            }
            ("PATCH", [cluster, "api", "v1", "namespaces", "default", "pods", name]) => {
                self.patch_pod(name, &body["metadata"]);
                self.object(cluster, "pods", name)
            }
            ("POST", [cluster, "api", "v1", "namespaces", "default", "pods", name, "eviction"]) => {
                self.evict(cluster, name, &body["deleteOptions"]["preconditions"])
            }
            ("POST", [.., "selfsubjectaccessreviews"]) => self.review(&body),
            _ => not_found(),
        }
    }

    fn list(&self, cluster: &str, resource: &str, call: &Call) -> Reply {
        let (Some(resource), published) =
            (RESOURCES.into_iter().find(|known| *known == resource), &self.inner.published)
        else {
            return not_found();
        };
        // Every page carries the first one's version, from which a watch then makes up for any change between them.
        let token = call.parameter::<String>("continue").unwrap_or_else(|| format!("{}-", published.version));
        let (version, first) = token.split_once('-').unwrap_or_default();
        let from = published.objects.range((cluster.to_owned(), resource, first.to_owned())..);
        let mut rest = from.take_while(|(key, _)| key.0 == cluster && key.1 == resource);
        let page = rest.by_ref().take(call.parameter("limit").unwrap_or(usize::MAX));
        let items: Vec<_> = page.map(|(key, (version, object))| object.render(&key.2, *version)).collect();
        let next = rest.next().map(|(key, _)| format!("{version}-{}", key.2));
        Reply::json(200, json!({"metadata": {"resourceVersion": version, "continue": next}, "items": items}))
    }

    /// As a write leaves it, before any controller has acted.
    fn object(&mut self, cluster: &str, resource: &'static str, name: &str) -> Reply {
        self.publish();
        let found = self.inner.published.objects.get(&(cluster.to_owned(), resource, name.to_owned()));
        found.map_or_else(not_found, |(version, object)| Reply::json(200, object.render(name, *version)))
    }

    fn patch_node(&mut self, name: &str, patch: &Value) {
        let metadata = self.node_metadata.entry(name.to_owned()).or_insert_with(|| json!({}));
        json_patch::merge(metadata, patch.get("metadata").unwrap_or(&json!({})));
        if patch["spec"]["unschedulable"].as_bool().unwrap_or(self.cordoned.contains_key(name)) {
            self.cordoned.insert(name.to_owned(), metadata["annotations"].clone());
        } else {
            self.cordoned.remove(name);
        }
    }

    fn patch_pod(&mut self, name: &str, metadata: &Value) {
        for pod in self.pods.iter_mut().filter(|pod| pod.name == name) {
            pod.is_released = metadata["labels"].get("pod-template-hash").map_or(pod.is_released, Value::is_null);
            for (key, value) in metadata["annotations"].as_object().into_iter().flatten() {
                pod.annotations.remove(key);
                pod.annotations.extend(value.as_str().map(|value| (key.clone(), value.to_owned())));
            }
        }
    }

    fn evict(&mut self, cluster: &str, name: &str, preconditions: &Value) -> Reply {
        let Some(index) = self.pods.iter().position(|pod| pod.name == name) else { return not_found() };
        let (pod, uid) = (&self.pods[index], text(&preconditions["uid"]));
        let published = self.inner.published.objects.get(&(cluster.to_owned(), "pods", name.to_owned()));
        let is_current = |version: &str| published.is_some_and(|(current, _)| current.to_string() == version);
        if (!uid.is_empty() && uid != pod.uid.to_string())
            || !preconditions["resourceVersion"].as_str().is_none_or(is_current)
        {
            return error(409, "Precondition failed");
        }
        let workload = pod.workload.as_deref().unwrap_or_default();
        let (healthy, least) =
            (self.ready_in(workload), self.workloads.get(workload).and_then(|own| own.min_available));
        let is_spent = self.budget_is_spent || least.is_some_and(|least| healthy - usize::from(pod.is_ready) < least);
        if is_spent && !pod.is_stopping {
            let mut refusal = error(429, "Cannot evict pod as it would violate the pod's disruption budget.");
            let least = least.unwrap_or(healthy);
            let message =
                format!("The disruption budget {workload} needs {least} healthy pods and has {healthy} currently");
            refusal.body.get_or_insert_default()["details"] =
                json!({"causes": [{"reason": "DisruptionBudget", "message": message}]});
            return refusal;
        }
        if !pod.is_stopping {
            self.evictions += 1;
            self.stop(index);
        }
        Reply::json(201, json!({"kind": "Status", "apiVersion": "v1", "status": "Success", "code": 201}))
    }
}

fn not_found() -> Reply {
    error(404, "the server could not find the requested resource")
}
