//! Held deletes: marking, hiding, clearing, listing and releasing them.
//!
//! A held mark means that no Terraform state has the object. So it is set before the DELETE is
//! answered, and cleared before the provider sees the read that makes it keep the id.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    cluster::Cluster,
    deletes::delete_members,
    lineage::Lineage,
    marks::DeleteRoute,
    session::{Session, cluster_path, pool_path},
};
use crate::{
    clouds::common::{lineage::Marked, session::Subject},
    config::Deletes,
    engine::{Failure, Leftover, LeftoverKind, Operation},
    model::{Code, Object, Problem, quoted},
};

/// What this process last did about each held object, by cluster and pool. Losing it is safe: the
/// object then reads as deleted, and the next POST adopts it.
#[derive(Default)]
pub struct Recollection(Mutex<HashMap<(String, Option<String>), Moment>>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// Its DELETE was answered.
    Deleted,
    /// Its POST was answered, and the provider is about to poll it.
    Adopted,
}

impl Recollection {
    pub fn set(&self, cluster: &str, pool: Option<&str>, moment: Option<Moment>) -> Option<Moment> {
        let (mut moments, key) = (self.0.lock(), (cluster.to_owned(), pool.map(str::to_owned)));
        match moment {
            Some(moment) => moments.insert(key, moment),
            None => moments.remove(&key),
        }
    }

    fn get(&self, cluster: &str, pool: Option<&str>) -> Option<Moment> {
        self.0.lock().get(&(cluster.to_owned(), pool.map(str::to_owned))).copied()
    }

    /// Its pools were deleted only because it was, and will come back unchanged.
    fn cluster_deleted(&self, cluster: &str) {
        self.0.lock().retain(|(other, _), _| other != cluster);
        self.set(cluster, None, Some(Moment::Deleted));
    }
}

/// The command that carries out a held delete.
pub fn release_command(session: &Session, cluster: &str, pool: Option<&str>) -> String {
    let what = pool.map_or_else(|| "--destroy-cluster".to_owned(), |pool| format!("--pool {pool}"));
    format!("`poolshim ops release {} {cluster} {what}`", session.name())
}

/// Under `refuse`, a provider may neither import a held object, which `ops release` could then
/// destroy under it, nor create a second one of its name.
pub fn require_hold(session: &Session, cluster: &str, pool: Option<&str>, name: &str) -> Result<(), Problem> {
    if session.deletes() == Deletes::Hold {
        return Ok(());
    }
    Err(Problem::refusal(
        Code::NeedsRelease,
        format!("{} exists, and an earlier apply's DELETE of it is held", quoted(name)),
    )
    .and("To take it back, start poolshim with `--deletes hold` and apply again")
    .and(format!("To import it, first run `poolshim ops abort {} {cluster}`", session.name()))
    .and(format!("To destroy it, run {}", release_command(session, cluster, pool))))
}

pub async fn hold_cluster(session: &Arc<Session>, cluster: &Cluster, route: DeleteRoute) -> Result<(), Problem> {
    let summary = format!("hold the DELETE of cluster {}", quoted(&cluster.name));
    mark_cluster(session, &cluster.id, summary, Some(route)).await?;
    session.state().cluster_deleted(&cluster.id);
    Ok(())
}

pub async fn hold_pool(session: &Arc<Session>, cluster: &Cluster, lineage: &Lineage) -> Result<(), Problem> {
    let (pool, summary) = (&lineage.shown().id, format!("hold the DELETE of pool {}", quoted(lineage.name())));
    mark_pool(session, &cluster.id, pool, summary, true).await?;
    session.state().set(&cluster.id, Some(pool), Some(Moment::Deleted));
    Ok(())
}

/// Decides whether a provider may see a held object, and clears the mark once it sees it ready.
pub async fn show(
    session: &Arc<Session>,
    cluster: &str,
    pool: Option<&str>,
    name: &str,
    is_ready: bool,
) -> Result<(), Problem> {
    require_hold(session, cluster, pool, name)?;
    if session.state().get(cluster, pool) != Some(Moment::Adopted) {
        return Err(Problem::new(
            Code::Gone,
            format!("{} was deleted by a provider, and that DELETE is held", quoted(name)),
        ));
    }
    if is_ready { clear(session, cluster, pool, name).await } else { Ok(()) }
}

pub async fn clear(session: &Arc<Session>, cluster: &str, pool: Option<&str>, name: &str) -> Result<(), Problem> {
    match pool {
        Some(pool) => {
            mark_pool(session, cluster, pool, format!("clear the hold on pool {}", quoted(name)), false).await?;
        }
        None => mark_cluster(session, cluster, format!("clear the hold on cluster {}", quoted(name)), None).await?,
    }
    session.state().set(cluster, pool, None);
    Ok(())
}

async fn mark_cluster(
    session: &Arc<Session>,
    id: &str,
    summary: String,
    held: Option<DeleteRoute>,
) -> Result<(), Problem> {
    let subject = Subject { cluster: id, pool: None, summary, request: format!("mark {held:?}").into() };
    let id = id.to_owned();
    let work = |session: Arc<Session>, operation: Operation| async move {
        let cluster = session.look(&id).await?;
        let request_id =
            session.put(&cluster_path(&id), &cluster.tags_put_body(cluster.user_tags(), held.as_ref())).await?;
        operation.record("set the cluster's marks", request_id).await;
        Ok(operation.confirm(|| async { Ok(session.look(&id).await?.held().is_some() == held.is_some()) }).await?)
    };
    session.operate(subject, work).await
}

async fn mark_pool(
    session: &Arc<Session>,
    cluster: &str,
    id: &str,
    summary: String,
    held: bool,
) -> Result<(), Problem> {
    let subject = Subject { cluster, pool: Some(id), summary, request: format!("mark {held}").into() };
    let (cluster, id) = (cluster.to_owned(), id.to_owned());
    let work = move |session: Arc<Session>, operation: Operation| async move {
        for pool in &session.look(&cluster).await?.lineages.existing(&id)?.members {
            let mut form = pool.form.clone();
            form.marks.held = held;
            if form.marks != *pool.marks() {
                let request_id = session.put(&pool_path(&cluster, &pool.id), &pool.put_body(&form)).await?;
                operation.record(&format!("set the marks of pool {}", pool.id), request_id).await;
            }
        }
        Ok(operation
            .confirm(|| async { Ok(session.look(&cluster).await?.lineages.existing(&id)?.is_held() == held) })
            .await?)
    };
    session.operate(subject, work).await
}

pub fn leftovers(cluster: &Cluster) -> Vec<Leftover> {
    if cluster.is_vanishing() {
        return Vec::new();
    }
    let held = |pool: Option<&String>, name: &str, summary| Leftover {
        cluster: cluster.id.clone(),
        pool: pool.cloned(),
        name: name.to_owned(),
        kind: LeftoverKind::Held,
        summary,
        billed: Vec::new(),
    };
    let mut found = Vec::new();
    if let Some(route) = cluster.held() {
        let also = match route {
            DeleteRoute::Plain => String::new(),
            DeleteRoute::Dangerous => ", load balancers, volumes and volume snapshots".to_owned(),
            DeleteRoute::Selective(resources) => format!(" and {} associated resources", resources.len()),
        };
        let summary = format!("delete cluster {} with all its pools{also}", quoted(&cluster.name));
        found.push(held(None, &cluster.name, summary));
    }
    for lineage in cluster.lineages.iter().filter(|lineage| !lineage.shown().vanishing) {
        let (id, name) = (Some(&lineage.shown().id), quoted(lineage.name()));
        if lineage.is_held() {
            found.push(held(id, lineage.name(), format!("delete pool {name} of cluster {}", quoted(&cluster.name))));
        }
        found.extend(lineage.unfinished(&cluster.id));
    }
    found
}

pub async fn release(session: &Session, operation: &Operation, held: &Leftover) -> Result<(), Failure> {
    let cluster = session.look(&held.cluster).await?;
    // What is deleted is what the user agreed to, word for word.
    if !leftovers(&cluster).contains(held) {
        return Err(Problem::refusal(Code::Conflict, "it is no longer held as it was listed").into());
    }
    match (&held.pool, cluster.held()) {
        (Some(pool), _) => delete_members(session, operation, &cluster.id, cluster.lineages.existing(pool)?).await?,
        (None, route) => {
            let (path, body) = delete_request(&cluster.id, &route.unwrap_or(DeleteRoute::Plain));
            let reply = session.api.delete(&path, body.as_ref()).await?;
            operation.record("delete the cluster", reply.and_then(|reply| reply.request_id())).await;
        }
    }
    let is_gone = || async {
        let is_gone = match (session.find(&held.cluster).await?, &held.pool) {
            (None, _) => true,
            (Some(cluster), Some(pool)) => cluster.lineages.find(pool)?.is_none(),
            (Some(cluster), None) => cluster.state == "deleted",
        };
        Ok(is_gone.then_some(()))
    };
    if operation.poll(operation.settings().drain_timeout, is_gone).await?.is_some() {
        return Ok(());
    }
    Err(Problem::new(
        Code::NotDrained,
        "the cloud accepted the DELETE, and is still at it after `replace.drain_timeout`",
    )
    .into())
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
