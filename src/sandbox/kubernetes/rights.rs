//! What the simulated Kubernetes API lets its one user do.

use serde_json::{Value, json};

use super::{Kubernetes, WatchRequest, error};
use crate::sandbox::{Call, Reply, text};

impl Kubernetes {
    /// Answers a `SelfSubjectAccessReview`, which stores nothing.
    pub(super) fn review(&self, review: &Value) -> Reply {
        let [verb, resource, subresource] =
            ["verb", "resource", "subresource"].map(|key| text(&review["spec"]["resourceAttributes"][key]));
        let allowed = !self.forbidden.contains(&right(verb, resource, subresource));
        Reply::json(201, json!({"spec": review["spec"], "status": {"allowed": allowed}}))
    }

    /// The answer to a call that the user may not make.
    pub(super) fn refusal(&self, call: &Call) -> Option<Reply> {
        let segments = call.segments();
        let ([_, _, "api", _, below @ ..] | [_, _, "apis", _, _, below @ ..]) = &segments[..] else { return None };
        let (["namespaces", _, below @ ..] | below) = below;
        let verb = match call.method.as_str() {
            "GET" if WatchRequest::of(call).is_some() => "watch",
            "GET" if below.len() == 1 => "list",
            "POST" => "create",
            "PUT" => "update",
            method => &method.to_lowercase(),
        };
        let needed = right(verb, below.first()?, below.get(2).unwrap_or(&""));
        self.forbidden.contains(&needed).then(|| error(403, &format!("forbidden: the user cannot {needed}")))
    }
}

fn right(verb: &str, resource: &str, subresource: &str) -> String {
    format!("{verb} {resource}/{subresource}").trim_end_matches('/').to_owned()
}
