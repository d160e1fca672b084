//! Kubernikus's side of a replacement.

use async_trait::async_trait;
use http::{Method, StatusCode};
use serde_json::Value;

use super::{
    cluster::{self, Cluster},
    nodes,
    request::Wanted,
    session::{Session, cluster_path, read_cluster},
};
use crate::{
    clouds::{
        Account,
        common::detour::{self, Machines, PoolList, name_of},
    },
    engine::{Failure, Operation},
    kubernetes::{Kubernetes, Selector, Template},
    model::{Object, Problem, excerpt},
};

/// Replaces the pools that need it, then makes the rest of the update.
pub async fn carry_out(
    session: &Session,
    operation: &Operation,
    name: &str,
    key: &str,
    mut wanted: Wanted,
) -> Result<(), Failure> {
    let mut list = List { session, operation, key, path: cluster_path(name), earlier_event: Value::Null };
    list.earlier_event = list.last_event().await?;
    let noted = session.noted_pools(key).await?;
    // A PATCH that waited for its turn applies to what came of the changes before it.
    if let Some(patch) = wanted.patch.take() {
        let cluster = list.cluster().await?;
        let base = cluster.pools_at_rest();
        wanted = Wanted::from_patch(patch, &cluster, &base).map_err(Problem::malformed_request)?;
        wanted.complete_pools(&base);
        wanted.check_sizes(&cluster, &noted, operation.settings().strategy)?;
    }
    let (list, wanted) = (&list, &wanted);
    let finish = |start: Vec<Object>, Document { cluster, .. }| async move {
        let spec = match &wanted.patch {
            Some(patch) => patch.applied_to(&cluster, &cluster.pools),
            None => wanted.spec.clone().with("nodePools", detour::rebased(&start, &wanted.pools, &cluster.pools)),
        };
        let request_id = list.put(&Object::default().with("name", name).with("spec", spec)).await?;
        operation.record("update the rest of the cluster", request_id).await;
        Ok(())
    };
    detour::carry_out(list, &wanted.pools, |pool| wanted.decides(pool), &noted, operation, finish).await
}

struct List<'a> {
    session: &'a Session,
    operation: &'a Operation,
    key: &'a str,
    path: String,
    /// The last event from before this operation, which says nothing about it.
    earlier_event: Value,
}

struct Document {
    cluster: Cluster,
    failure: Option<String>,
}

impl List<'_> {
    async fn cluster(&self) -> Result<Cluster, Problem> {
        read_cluster(&self.session.api.get(&self.path).await?)
    }

    async fn last_event(&self) -> Result<Value, Problem> {
        let events: Option<Vec<Value>> = self.session.api.get(&format!("{}/events", self.path)).await?.parse()?;
        Ok(events.and_then(|mut events| events.pop()).unwrap_or_default())
    }

    /// Reads come from a cache. A PUT built on a stale one would undo this one.
    async fn put(&self, body: &Object) -> Result<Option<String>, Problem> {
        let reply = self.session.api.call(Method::PUT, &self.path, Some(body)).await;
        // The controllers write the same object, so a PUT can lose a race.
        let reply = reply.map_err(|problem| problem.transient_if(StatusCode::CONFLICT))?;
        let stored = read_cluster(&reply)?.spec.value("nodePools");
        let is_shown = || async { Ok(self.cluster().await?.spec.value("nodePools") == stored) };
        self.operation.see_through(reply.request_id(), self.operation.confirm(is_shown)).await
    }
}

#[async_trait]
impl PoolList for List<'_> {
    type Document = Document;

    const COUNT: &'static str = "size";

    /// The server goes by the spec's size alone, and would leave the machines behind.
    const EMPTIES_FIRST: bool = true;

    async fn read(&self) -> Result<Document, Problem> {
        let cluster = self.cluster().await?;
        // A bad image or a lack of quota shows nowhere but in the events.
        let lacks_machines =
            cluster.pools.iter().any(|pool| cluster.running(&name_of(pool)) < pool.whole_number("size"));
        let event = if lacks_machines { self.last_event().await? } else { Value::Null };
        let is_failure = event["reason"] == "FailedCreateNode" && event != self.earlier_event;
        Ok(Document {
            cluster,
            failure: event["message"].as_str().filter(|_| is_failure).map(|message| excerpt(message, 300)),
        })
    }

    fn pools<'a>(&self, document: &'a Document) -> &'a [Object] {
        &document.cluster.pools
    }

    fn machines(&self, document: &Document, pool: &Object) -> Machines {
        document.cluster.machines(&name_of(pool))
    }

    fn stalled(&self, document: &Document) -> Option<String> {
        document.failure.clone()
    }

    fn same_shape(&self, live: &Object, wanted: &Object) -> bool {
        cluster::same_shape(live, wanted)
    }

    async fn write(&self, document: &Document, pools: Vec<Object>) -> Result<Option<String>, Problem> {
        self.put(&document.cluster.put_body(&pools)).await
    }

    fn kubernetes(&self) -> Kubernetes {
        self.session.kubernetes(self.key)
    }

    fn nodes(&self, _: &Document, pool: &str) -> Selector {
        nodes::selector(pool)
    }

    fn template(&self, pool: &Object) -> Template {
        nodes::template(pool)
    }
}
