//! Held deletes: marking, hiding, clearing and releasing them.
//!
//! A held mark means that no Terraform state has the object. So it is set before the DELETE is
//! answered, and cleared before the provider sees the read that makes it keep the id.

use std::{collections::HashMap, sync::Arc};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{
    api::{cluster_path, put},
    cluster::{Details, held_deletes},
    marks::DeleteRoute,
    port::Doks,
};
use crate::{
    backends::{
        Session,
        tagged::{Cluster, LogicalPool},
    },
    config::Deletes,
    engine::{Event, Holds, Leftover, Operation},
    model::{Code, Object, PoolMarks, Problem, quoted},
};

/// One request's session, and what it needs in order to deal with held deletes.
pub struct Caller {
    pub session: Session,
    pub deletes: Deletes,
    pub recent: Arc<RecentHolds>,
}

/// What this process last did about each held object, by cluster and pool. Losing it is safe: the
/// object then reads as deleted, and the next POST adopts it.
#[derive(Default)]
pub struct RecentHolds(Mutex<HashMap<(String, Option<String>), LastAnswer>>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastAnswer {
    Deleted,
    /// Its POST was answered, and the provider is about to poll it.
    Adopted,
}

impl RecentHolds {
    /// Returns what it replaces.
    pub fn set(&self, cluster: &str, pool: Option<&str>, answer: Option<LastAnswer>) -> Option<LastAnswer> {
        let (mut answers, key) = (self.0.lock(), (cluster.to_owned(), pool.map(str::to_owned)));
        match answer {
            Some(answer) => answers.insert(key, answer),
            None => answers.remove(&key),
        }
    }

    fn get(&self, cluster: &str, pool: Option<&str>) -> Option<LastAnswer> {
        self.0.lock().get(&(cluster.to_owned(), pool.map(str::to_owned))).copied()
    }
}

impl Caller {
    pub fn cluster(&self, id: &str) -> Cluster {
        Cluster::new(self.session.clone(), &Doks, id)
    }

    /// The command that carries out a held delete.
    pub fn release_command(&self, cluster: &str, pool: Option<&str>) -> String {
        let what = pool.map_or_else(|| "--destroy-cluster".to_owned(), |pool| format!("--pool {pool}"));
        format!("`poolshim ops release {} {cluster} {what}`", self.session.cloud)
    }

    /// Under `refuse`, a provider may neither import a held object, which `ops release` could then
    /// destroy under it, nor create a second one of its name.
    pub fn require_hold(&self, cluster: &str, pool: Option<&str>, name: &str) -> Result<(), Problem> {
        if self.deletes == Deletes::Hold {
            return Ok(());
        }
        Err(Problem::refusal(
            Code::NeedsRelease,
            format!("{} exists, and an earlier apply's DELETE of it is held", quoted(name)),
        )
        .hint("To take it back, start poolshim with `--deletes hold` and apply again")
        .hint(format!("To import it, first run `poolshim ops abort {} {cluster}`", self.session.cloud))
        .hint(format!("To destroy it, run {}", self.release_command(cluster, pool))))
    }

    pub async fn hold_cluster(
        &self,
        cluster: &Cluster,
        details: Details<'_>,
        route: DeleteRoute,
    ) -> Result<(), Problem> {
        mark_cluster(cluster, format!("hold the DELETE of cluster {}", quoted(&details.name())), Some(route)).await?;
        // Its pools were deleted only because it was, and will come back unchanged.
        self.recent.0.lock().retain(|(other, _), _| *other != cluster.id);
        self.recent.set(&cluster.id, None, Some(LastAnswer::Deleted));
        Ok(())
    }

    pub async fn hold_pool(&self, cluster: &Cluster, pool: &LogicalPool) -> Result<(), Problem> {
        mark_pool(cluster, pool.ids(), format!("hold the DELETE of pool {}", pool.label()), true).await?;
        self.recent.set(&cluster.id, Some(&pool.shown().id), Some(LastAnswer::Deleted));
        Ok(())
    }

    /// Whether a provider is polling an object that it has just taken back. Such a poll is answered from a look: a
    /// read from before the hold would end the polling, and leave the mark on an object that Terraform manages.
    pub fn has_adopted(&self, cluster: &str, pool: Option<&str>) -> bool {
        self.recent.get(cluster, pool) == Some(LastAnswer::Adopted)
    }

    /// Decides whether a provider may see a held object, and clears the mark once it sees it ready.
    pub async fn show(&self, cluster: &str, pool: Option<&str>, name: &str, is_ready: bool) -> Result<(), Problem> {
        self.require_hold(cluster, pool, name)?;
        if !self.has_adopted(cluster, pool) {
            return Err(Problem::new(
                Code::Gone,
                format!("{} was deleted by a provider, and that DELETE is held", quoted(name)),
            ));
        }
        if is_ready { self.clear(cluster, pool, name).await } else { Ok(()) }
    }

    async fn clear(&self, id: &str, pool: Option<&str>, name: &str) -> Result<(), Problem> {
        let (cluster, name) = (&self.cluster(id), quoted(name));
        match pool {
            Some(pool) => {
                mark_pool(cluster, vec![pool.to_owned()], format!("clear the hold on pool {name}"), false).await?;
            }
            None => mark_cluster(cluster, format!("clear the hold on cluster {name}"), None).await?,
        }
        self.recent.set(id, pool, None);
        Ok(())
    }
}

#[async_trait]
impl Holds for Caller {
    async fn release(&self, held: &Leftover) -> Result<(), Problem> {
        let own = held.clone();
        let work = |cluster, operation| async move { Ok(release(&cluster, &operation, &own).await?) };
        self.cluster(&held.cluster)
            .operate(Vec::from_iter(held.pool.clone()), held.summary.clone(), b"release", work)
            .await
    }

    async fn keep(&self, held: &Leftover) -> Result<(), Problem> {
        self.clear(&held.cluster, held.pool.as_deref(), &held.name).await
    }
}

/// PUTs the `body` that follows from a fresh look at the cluster, and reads back that it `is_shown`.
pub async fn update_cluster(
    cluster: &Cluster,
    operation: &Operation,
    step: &str,
    body: impl Fn(Details) -> Object + Sync,
    is_shown: impl Fn(Details) -> bool + Sync,
) -> Result<(), Problem> {
    let attempt = || async {
        let listing = cluster.look(Some(operation)).await?;
        let (details, path) = (Details(&listing.cluster), cluster_path(&cluster.id));
        cluster.require_tags(details.tags().as_deref())?;
        let body = body(details);
        cluster.update_itself(&listing, &body, put(&cluster.session.api, &path, &body)).await
    };
    operation.record(Event::other(step), operation.persist(attempt).await?).await;
    operation.confirm(|| async { Ok(is_shown(Details(&cluster.look(Some(operation)).await?.cluster))) }).await
}

async fn mark_cluster(cluster: &Cluster, summary: String, held: Option<DeleteRoute>) -> Result<(), Problem> {
    let (request, is_held) = (format!("mark {held:?}"), held.is_some());
    let work = move |cluster, operation| async move {
        let body = |details: Details| details.tags_put_body(details.user_tags(), held.as_ref());
        let is_shown = move |details: Details| details.held().is_some() == is_held;
        Ok(update_cluster(&cluster, &operation, "set the cluster's marks", body, is_shown).await?)
    };
    cluster.operate(Vec::new(), summary, request.as_bytes(), work).await
}

async fn mark_pool(cluster: &Cluster, ids: Vec<String>, summary: String, held: bool) -> Result<(), Problem> {
    let id = ids[0].clone();
    let work = move |cluster: Cluster, operation| async move {
        Ok(cluster.set_marks(&operation, &id, |marks| PoolMarks { held, ..marks.clone() }).await?)
    };
    cluster.operate(ids, summary, format!("mark {held}").as_bytes(), work).await
}

async fn release(cluster: &Cluster, operation: &Operation, held: &Leftover) -> Result<(), Problem> {
    let listing = cluster.look(Some(operation)).await?;
    // What is deleted is what the user agreed to, word for word.
    if !held_deletes(&listing).contains(held) {
        return Err(Problem::refusal(Code::Changed, "it is no longer held as it was listed"));
    }
    if let Some(pool) = &held.pool {
        cluster.delete_members(operation, pool).await?;
    } else {
        let (path, body) = delete_request(&cluster.id, &Details(&listing.cluster).held().unwrap_or(DeleteRoute::Plain));
        operation
            .record(Event::other("delete the cluster"), cluster.session.api.delete(&path, body.as_ref()).await?)
            .await;
    }
    let is_gone = || async {
        let is_gone = match (cluster.find(Some(operation)).await?, &held.pool) {
            (None, _) => true,
            (Some(listing), Some(pool)) => listing.pools.find(pool)?.is_none(),
            (Some(listing), None) => Details(&listing.cluster).state() == "deleted",
        };
        Ok(is_gone.then_some(()))
    };
    let late = "the cloud accepted the DELETE, and is still at it after `replace.drain_timeout`";
    operation
        .poll(operation.settings().drain_timeout, is_gone)
        .await?
        .ok_or_else(|| Problem::new(Code::NotDrained, late))
}

fn delete_request(cluster: &str, route: &DeleteRoute) -> (String, Option<Object>) {
    let path = cluster_path(cluster);
    match route {
        DeleteRoute::Plain => (path, None),
        DeleteRoute::Dangerous => (format!("{path}/destroy_with_associated_resources/dangerous"), None),
        DeleteRoute::Selective(resources) => {
            let body = DeleteRoute::RESOURCE_KINDS.iter().fold(Object::default(), |body, kind| {
                let ids: Vec<_> = resources.iter().filter(|(of, _)| of == kind).map(|(_, id)| id).collect();
                body.with(kind, ids)
            });
            (format!("{path}/destroy_with_associated_resources/selective"), Some(body))
        }
    }
}
