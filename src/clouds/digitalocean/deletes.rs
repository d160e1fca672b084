//! DELETE of a pool or a cluster, under the `deletes` setting.

use http::StatusCode;
use jiff::Timestamp;

use super::{
    api::{read_fields, redirect},
    cluster::Details,
    holds::Caller,
    marks::{self, DeleteRoute},
};
use crate::{
    backends::tagged::{Cluster, LogicalPool, LogicalPools},
    config::Deletes,
    model::{Code, Malformed, Object, Problem, quoted},
    proxy::{Answer, Exchange, Handling, no_content},
};

const MOST_SELECTED_RESOURCES: usize = 100;

fn refusal(object: &str, id: &str) -> Problem {
    let reason = format!(
        "refused to delete {object} {}, because this provider changes a node size by deleting the pool, or the whole \
         cluster, and that looks just like a destroy",
        quoted(id)
    );
    Problem::refusal(Code::DeleteRefused, reason)
        .hint("`poolshim run -- terraform apply` sees the plan of Terraform 1.x and OpenTofu, and does either rightly")
        .hint("Otherwise, to resize and keep the cluster, start poolshim with `--deletes hold` and apply again")
        .hint("To really delete, start it with `--deletes forward`")
}

pub async fn cluster(
    caller: &Caller,
    cluster: &Cluster,
    mut exchange: Exchange,
    policy: Deletes,
    mut route: DeleteRoute,
) -> Answer {
    let Cluster { session, id, .. } = cluster;
    match policy {
        Deletes::Refuse => Err(refusal("cluster", id)),
        Deletes::Hold => {
            exchange.require_unsigned()?;
            if let DeleteRoute::Selective(resources) = &mut route {
                *resources = selected(&read_fields(&mut exchange).await?).map_err(Problem::malformed_request)?;
            }
            caller.hold_cluster(cluster, Details(&cluster.peek().await?.cluster), route).await?;
            Ok(no_content())
        }
        Deletes::Forward => {
            let response = exchange.forward().await?;
            if response.status() == StatusCode::NO_CONTENT {
                tracing::info!(cloud = session.cloud, cluster = id, "a cluster was deleted");
                // Whatever was held or parked goes with the cluster. The delete stands either way.
                let forgotten = session.engine.journal().reconcile(&session.cloud, id, Vec::new(), Timestamp::now());
                if let Err(problem) = forgotten.await {
                    tracing::error!(reason = %problem, "a deleted cluster is still in the journal");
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

pub async fn pool(caller: &Caller, cluster: &Cluster, exchange: Exchange, policy: Deletes, id: &str) -> Answer {
    if policy == Deletes::Refuse {
        return Err(refusal("pool", id));
    }
    let (pools, busy) = cluster.peek_around(id).await?;
    let pool = match decide(&pools, &busy, policy, &cluster.id, id)? {
        Handling::Forward(rewrites) => return exchange.rewritten(rewrites)?.forward().await,
        Handling::Operate(pool) => pool,
    };
    exchange.require_unsigned()?;
    if policy == Deletes::Hold {
        caller.hold_pool(cluster, pool).await?;
    } else {
        cluster.remove(id, pool, Vec::new()).await?;
    }
    Ok(no_content())
}

/// An operation holds the pool's DELETE or carries it out, as the `policy` says.
fn decide<'a>(
    pools: &'a LogicalPools,
    busy: &[String],
    policy: Deletes,
    cluster: &str,
    id: &str,
) -> Result<Handling<&'a LogicalPool>, Problem> {
    if policy == Deletes::Hold {
        let gone = || Problem::refusal(Code::Gone, format!("the cluster has no pool {}", quoted(id)));
        return pools.find(id)?.map(Handling::Operate).ok_or_else(gone);
    }
    Ok(match pools.known_to_client(id)? {
        Some(pool) if !pool.is_at_rest(busy) || pool.is_held() => Handling::Operate(pool),
        pool => Handling::Forward(Vec::from_iter(pool.and_then(|pool| redirect(cluster, id, pool, &[])))),
    })
}
