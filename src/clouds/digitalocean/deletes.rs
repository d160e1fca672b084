//! DELETE of a pool or a cluster, under the `deletes` setting.

use std::sync::Arc;

use http::StatusCode;
use jiff::Timestamp;

use super::{
    holds,
    lineage::Lineage,
    marks::{self, DeleteRoute},
    pool_update::{read_fields, redirect},
    routes::Provider,
    session::{Session, pool_path},
};
use crate::{
    clouds::common::session::Subject,
    config::Deletes,
    engine::{Failure, Operation},
    model::{Code, Malformed, Object, Problem, quoted},
    proxy::{Exchange, Handled, no_content},
};

const MOST_SELECTED_RESOURCES: usize = 100;

/// Only a provider's DELETE may be half of a resize, and only if its plan was not seen.
fn policy(session: &Session, exchange: &Exchange) -> Deletes {
    Provider::of(exchange).filter(|_| !session.is_escorted()).map_or(Deletes::Forward, |_| session.deletes())
}

fn refusal(object: &str, id: &str) -> Problem {
    let reason = format!(
        "refused to delete {object} {}, because this provider changes a node size by deleting the pool, or the whole \
         cluster, and that looks just like a destroy",
        quoted(id)
    );
    Problem::refusal(Code::DeleteRefused, reason)
        .and("`poolshim run -- terraform apply` sees the plan of Terraform 1.x and OpenTofu, and does either rightly")
        .and("Otherwise, to resize and keep the cluster, start poolshim with `--deletes hold` and apply again")
        .and("To really delete, start it with `--deletes forward`")
}

pub async fn cluster(session: &Arc<Session>, mut exchange: Exchange, id: &str, mut route: DeleteRoute) -> Handled {
    match policy(session, &exchange) {
        Deletes::Refuse => Err(refusal("cluster", id).into()),
        Deletes::Hold => {
            exchange.require_unsigned()?;
            if let DeleteRoute::Selective(resources) = &mut route {
                *resources = selected(&read_fields(&mut exchange).await?).map_err(Problem::malformed_request)?;
            }
            holds::hold_cluster(session, &session.peek(id).await?, route).await?;
            Ok(no_content())
        }
        Deletes::Forward => {
            let response = exchange.forward().await?;
            if response.status() == StatusCode::NO_CONTENT {
                tracing::info!(cloud = session.name(), cluster = id, "a cluster was deleted");
                // Whatever was held or parked goes with the cluster. The delete stands either way.
                let forgotten = session.engine().journal().reconcile(session.name(), id, Vec::new(), Timestamp::now());
                if let Err(problem) = forgotten.await {
                    tracing::error!(reason = problem.message, "a deleted cluster is still in the journal");
                }
            }
            Ok(response)
        }
    }
}

/// The resources that a selective DELETE lists. Each is to become a tag.
fn selected(fields: &Object) -> Result<Vec<(String, String)>, Malformed> {
    let mut resources = Vec::new();
    for kind in DeleteRoute::RESOURCE_KINDS {
        let ids: Vec<String> = fields.get(kind)?.unwrap_or_default();
        resources.extend(ids.iter().map(|id| (kind.to_owned(), id.to_lowercase())));
    }
    if resources.len() > MOST_SELECTED_RESOURCES {
        return Err(Malformed(format!("a held DELETE can list at most {MOST_SELECTED_RESOURCES} resources")));
    }
    match resources.iter().find(|(_, id)| !marks::is_valid_tag(id) || id.len() > 100) {
        Some((_, id)) => Err(Malformed(format!("{} is not the id of a resource", quoted(id)))),
        None => Ok(resources),
    }
}

pub async fn pool(session: &Arc<Session>, mut exchange: Exchange, cluster: &str, id: &str) -> Handled {
    let policy = policy(session, &exchange);
    if policy == Deletes::Refuse {
        return Err(refusal("pool", id).into());
    }
    let cluster = session.peek(cluster).await?;
    let lineage = cluster.lineages.find(id)?;
    if policy == Deletes::Hold {
        exchange.require_unsigned()?;
        let lineage =
            lineage.ok_or_else(|| Problem::refusal(Code::Gone, format!("the cluster has no pool {}", quoted(id))))?;
        holds::hold_pool(session, &cluster, lineage).await?;
        return Ok(no_content());
    }

    // Who names a hidden pool by its own id is tidying up by hand, and means that pool alone.
    let Some(lineage) = lineage.filter(|lineage| !lineage.hides(id)) else {
        return Ok(exchange.forward().await?);
    };
    if lineage.is_settled() && !lineage.is_held() {
        redirect(&mut exchange, &cluster.id, id, lineage.shown(), &[])?;
        return Ok(exchange.forward().await?);
    }
    exchange.require_unsigned()?;
    let summary = format!("delete pool {}", quoted(lineage.name()));
    let subject = Subject { cluster: &cluster.id, pool: Some(id), summary, request: b"delete".into() };
    let (cluster, id) = (cluster.id.clone(), id.to_owned());
    let work = |session: Arc<Session>, operation| async move {
        match session.look(&cluster).await?.lineages.find(&id)? {
            Some(lineage) => delete_members(&session, &operation, &cluster, lineage).await,
            None => Ok(()),
        }
    };
    session.operate(subject, work).await?;
    Ok(no_content())
}

/// The shown pool goes last, so that a failure never brings a hidden one to light.
pub async fn delete_members(
    session: &Session,
    operation: &Operation,
    cluster: &str,
    lineage: &Lineage,
) -> Result<(), Failure> {
    for pool in lineage.members.iter().rev() {
        let reply = session.api.delete(&pool_path(cluster, &pool.id), None).await?;
        operation.record(&format!("delete pool {}", pool.id), reply.and_then(|reply| reply.request_id())).await;
    }
    Ok(())
}
