//! Leases and Events in `kube-system`. A Lease is written only on condition of its `resourceVersion`.

use serde_json::Value;

use super::{Kubernetes, error};
use crate::sandbox::{Call, Reply, text};

/// Older ones expire.
const MOST_EVENTS: usize = 1000;

impl Call {
    /// Whether it is about a Lease or an Event. Such calls come by the clock, and not in the order of a change's steps.
    pub fn is_coordination(&self) -> bool {
        self.is_to_kubernetes()
            && matches!(
                self.segments()[..],
                [.., "namespaces", _, "leases" | "events"] | [.., "namespaces", _, "leases", _]
            )
    }
}

impl Kubernetes {
    pub(super) fn coordinate(&mut self, cluster: &str, call: &Call) -> Reply {
        let mut body = call.body.clone().unwrap_or_default();
        let version = self.leases.get(cluster).map(|lease| text(&lease["metadata"]["resourceVersion"]).to_owned());
        match (call.method.as_str(), &call.segments()[2..], version) {
            ("POST", ["api", "v1", "namespaces", "kube-system", "events"], _) => {
                self.posted_events.drain(..self.posted_events.len().saturating_sub(MOST_EVENTS));
                self.posted_events.push(format!("{}: {}", text(&body["reason"]), text(&body["message"])));
                Reply::json(201, body)
            }
            (method, ["apis", "coordination.k8s.io", "v1", "namespaces", "kube-system", "leases", ..], version) => {
                let is_current = version.as_deref() == body["metadata"]["resourceVersion"].as_str();
                match (method, &version) {
                    ("GET", Some(_)) => Reply::json(200, self.leases[cluster].clone()),
                    ("POST", None) | ("PUT", Some(_)) if is_current && body.is_object() => {
                        self.inner.lease_writes += 1;
                        body["metadata"]["resourceVersion"] = Value::from(self.inner.lease_writes.to_string());
                        self.leases.insert(cluster.to_owned(), body.clone());
                        Reply::json(if version.is_some() { 200 } else { 201 }, body)
                    }
                    ("POST" | "PUT", Some(_)) => error(409, "the object exists already, or has been modified"),
                    _ => error(404, "leases.coordination.k8s.io not found"),
                }
            }
            _ => error(404, "the server could not find the requested resource"),
        }
    }
}
