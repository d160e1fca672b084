//! Which handler gets which request.

use http::Method;

use super::{
    adopt, api::CLUSTERS, cluster_update, deletes, holds::Caller, marks::DeleteRoute, pool_update, provider::Provider,
    reads,
};
use crate::{
    config::Deletes,
    model::Problem,
    proxy::{Answer, Exchange, segments_below},
};

/// `has_seen_plan`: see [`Wiring::has_seen_plan`](crate::proxy::Wiring::has_seen_plan).
pub async fn route(caller: &Caller, exchange: Exchange, has_seen_plan: bool) -> Answer {
    // Ids are UUIDs, which the cloud gives in lower case.
    let path = exchange.path().to_lowercase();
    let segments = segments_below(&path, CLUSTERS).unwrap_or_default();
    let (method, provider) = (exchange.method().clone(), Provider::of(&exchange));
    let cluster = &caller.cluster(segments.first().unwrap_or(&""));
    // To these, a held object is not there to be read or created beside.
    let holder = provider.filter(|_| caller.deletes != Deletes::Forward);
    // Only a provider's DELETE may be half of a resize, and only if its plan was not seen.
    let deletes = provider.filter(|_| !has_seen_plan).map_or(Deletes::Forward, |_| caller.deletes);
    let delete_cluster = |exchange, route| Box::pin(deletes::cluster(caller, cluster, exchange, deletes, route));
    let not_allowed = |allow| Err(Problem::method_not_allowed(&method, allow));
    // Boxed, so that a read does not pay for the memory of a replacement.
    match (&method, &segments[..], holder) {
        (&Method::OPTIONS, ..) => exchange.forward().await,

        (&Method::GET, [], _) => reads::clusters(exchange).await,
        (&Method::POST, [], Some(provider)) => Box::pin(adopt::cluster(caller, exchange, provider)).await,
        (&Method::GET, [_], _) => reads::cluster(holder.map(|_| caller), cluster, exchange).await,
        (&Method::PUT | &Method::PATCH, [_], _) => Box::pin(cluster_update::handle(cluster, exchange)).await,
        (&Method::DELETE, [_], _) => delete_cluster(exchange, DeleteRoute::Plain).await,
        (&Method::DELETE, [_, "destroy_with_associated_resources", "dangerous"], _) => {
            delete_cluster(exchange, DeleteRoute::Dangerous).await
        }
        (&Method::DELETE, [_, "destroy_with_associated_resources", "selective"], _) => {
            delete_cluster(exchange, DeleteRoute::Selective(Vec::new())).await
        }

        (&Method::GET, [_, "node_pools"], _) => reads::pools(exchange).await,
        (&Method::POST, [_, "node_pools"], Some(provider)) => {
            Box::pin(adopt::pool(caller, cluster, exchange, provider)).await
        }
        (&Method::POST, [_, "node_pools"], None) => Box::pin(pool_update::create(exchange)).await,
        (&Method::GET, [_, "node_pools", pool], _) => {
            reads::pool(holder.map(|_| caller), cluster, exchange, pool).await
        }
        (&Method::PUT | &Method::PATCH, [_, "node_pools", pool], _) => {
            Box::pin(pool_update::handle(cluster, exchange, pool)).await
        }
        (&Method::DELETE, [_, "node_pools", pool], _) => {
            Box::pin(deletes::pool(caller, cluster, exchange, deletes, pool)).await
        }
        (_, [_, "node_pools", pool, rest @ ..], _) if !rest.is_empty() || method == Method::HEAD => {
            Box::pin(pool_update::follow_old_id(cluster, exchange, pool, rest)).await
        }

        (&Method::HEAD, ..) | (&Method::POST, [], None) => exchange.forward().await,
        (_, [] | [_, "node_pools"], _) => not_allowed("GET, HEAD, POST"),
        (_, [_] | [_, "node_pools", _], _) => not_allowed("GET, HEAD, PUT, PATCH, DELETE"),
        _ => exchange.forward().await,
    }
}
