//! An operation's steps as Kubernetes Events on the Lease, where `kubectl` and a cluster's alerting see them.

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::api::{ObjectMeta, PostParams};

use super::{Lease, NAME, NAMESPACE, RUNNER, in_time};
use crate::model::excerpt;

/// Kubernetes takes up to 1,024 bytes in some of its APIs for events.
const MOST_CHARACTERS: usize = 1000;

/// The `number`th event of the operation with this `id`.
pub fn event(id: &str, number: usize, reason: &str, message: &str, is_warning: bool) -> Event {
    let now = Some(Time(k8s_openapi::jiff::Timestamp::now()));
    Event {
        // Times have whole seconds, so the name keeps the order.
        metadata: ObjectMeta { name: Some(format!("{NAME}.{id}.{number:04}")), ..ObjectMeta::default() },
        involved_object: ObjectReference {
            api_version: Some("coordination.k8s.io/v1".to_owned()),
            kind: Some("Lease".to_owned()),
            namespace: Some(NAMESPACE.to_owned()),
            name: Some(NAME.to_owned()),
            ..ObjectReference::default()
        },
        reason: Some(reason.to_owned()),
        message: Some(excerpt(message, MOST_CHARACTERS)),
        type_: Some(if is_warning { "Warning" } else { "Normal" }.to_owned()),
        source: Some(EventSource { component: Some(NAME.to_owned()), host: Some(RUNNER.clone()) }),
        first_timestamp: now.clone(),
        last_timestamp: now,
        count: Some(1),
        ..Event::default()
    }
}

impl Lease {
    /// Tries once. The log and the journal have the same words, so nothing depends on it.
    pub(super) async fn post(&self, mut event: Event) {
        // `kubectl describe lease` finds events by this.
        event.involved_object.uid = self.written.lock().as_ref().and_then(|lease| lease.metadata.uid.clone());
        let post = |client| async move {
            Ok(in_time(kube::Api::namespaced(client, NAMESPACE).create(&PostParams::default(), &event)).await??)
        };
        if Box::pin(self.client.once(post)).await.is_err() {
            tracing::debug!("Kubernetes did not take an event");
        }
    }
}
