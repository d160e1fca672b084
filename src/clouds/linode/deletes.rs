//! DELETE of a pool.
//!
//! To change a pool's type, `linode_lke_cluster` creates a new pool and deletes the old one at once,
//! and only then waits. Its DELETE therefore waits for the new pool, and moves the pods there.

use http::StatusCode;

use super::api::Place;
use crate::{
    backends::tagged::{Cluster, LogicalPool, LogicalPools},
    model::{Code, Object, Problem},
    proxy::{Answer, Exchange, Handling, json_response},
};

pub async fn handle(cluster: &Cluster, exchange: Exchange, place: Place<'_>, id: &str) -> Answer {
    let (pools, busy) = cluster.peek_around(id).await?;
    match decide(&pools, &busy, &exchange.user_agent(), place, id)? {
        Handling::Forward(rewrites) => exchange.rewritten(rewrites)?.forward().await,
        Handling::Operate((pool, takers)) => {
            exchange.require_unsigned()?;
            cluster.remove(id, pool, takers).await.map_err(|problem| match problem.code {
                Code::NotReady => problem.hint("To delete it regardless, use `linode-cli lke pool-delete`"),
                _ => problem,
            })?;
            Ok(json_response(StatusCode::OK, &Object::default()))
        }
    }
}

/// An operation removes the pool, and is given the ids of those that may take its pods.
fn decide<'a>(
    pools: &'a LogicalPools,
    busy: &[String],
    agent: &str,
    place: Place,
    id: &str,
) -> Result<Handling<(&'a LogicalPool, Vec<String>)>, Problem> {
    let Some(pool) = pools.known_to_client(id)? else { return Ok(Handling::Forward(Vec::new())) };
    let is_cluster_resource = agent.contains("terraform-provider-linode/") && agent.contains("terraform-plugin-sdk/");
    // Any newer pool may be what takes over. Ids rise, and this needs no memory of the POST, so it also holds
    // when a later apply sends the DELETE alone.
    let first_id = |pool: &LogicalPool| pool.ids().iter().filter_map(|id| id.parse::<u64>().ok()).min();
    let newer = pools.iter().filter(|other| is_cluster_resource && first_id(other) > first_id(pool));
    let takers: Vec<_> = newer.map(|other| other.shown().id.clone()).collect();
    if takers.is_empty() && pool.is_at_rest(busy) {
        return Ok(Handling::Forward(Vec::from_iter(place.redirect(id, pool, ""))));
    }
    Ok(Handling::Operate((pool, takers)))
}
