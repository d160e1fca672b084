//! Which handler gets which request.

use std::sync::Arc;

use http::Method;

use super::{
    adopt, cluster_update, deletes,
    marks::DeleteRoute,
    pool_update, reads,
    session::{CLUSTERS, Session},
};
use crate::{
    config::Deletes,
    model::Problem,
    proxy::{Exchange, Handled, segments_below},
};

/// A Terraform or Pulumi provider, whose plan we cannot see.
#[derive(Clone, Copy)]
pub struct Provider {
    /// The N of its godo 1.N, which tells what fields it can send.
    godo: Option<u32>,
}

impl Provider {
    /// Pulumi and OpenTofu run the Terraform provider, which calls itself `Terraform/VERSION`.
    pub fn of(exchange: &Exchange) -> Option<Self> {
        let agent = exchange.user_agent();
        let godo = agent.split_once("godo/1.").and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
        ["terraform/", "pulumi", "opentofu"].iter().any(|name| agent.contains(name)).then_some(Self { godo })
    }

    /// Whether leaving a field out means "none", or only that the provider has never heard of it.
    pub fn knows(self, field: &str) -> bool {
        let since = match field {
            "taints" => 57,
            "gpu_partition_mode" | "isolated_workers" => 202,
            _ => 0,
        };
        self.godo.is_none_or(|godo| godo >= since)
    }
}

pub async fn route(session: &Arc<Session>, exchange: Exchange) -> Handled {
    // Ids are UUIDs, which the cloud gives in lower case.
    let path = exchange.path().to_lowercase();
    let segments = segments_below(&path, CLUSTERS).unwrap_or_default();
    let method = exchange.method().clone();
    // To these, a held object is not there to be read or created beside.
    let holder = Provider::of(&exchange).filter(|_| session.deletes() != Deletes::Forward);
    let not_allowed = |allow| Err(Problem::method_not_allowed(&method, allow).into());

    // Boxed, so that a read does not pay for the memory of a replacement.
    match (&method, &segments[..], holder) {
        (&Method::OPTIONS, ..) => Ok(exchange.forward().await?),

        (&Method::GET, [], _) => reads::clusters(exchange).await,
        (&Method::POST, [], Some(provider)) => Box::pin(adopt::cluster(session, exchange, provider)).await,
        (&Method::GET, [cluster], _) => reads::cluster(session, exchange, cluster, holder.is_some()).await,
        (&Method::PUT | &Method::PATCH, [cluster], _) => {
            Box::pin(cluster_update::handle(session, exchange, cluster)).await
        }
        (&Method::DELETE, [cluster], _) => {
            Box::pin(deletes::cluster(session, exchange, cluster, DeleteRoute::Plain)).await
        }
        (&Method::DELETE, [cluster, "destroy_with_associated_resources", "dangerous"], _) => {
            Box::pin(deletes::cluster(session, exchange, cluster, DeleteRoute::Dangerous)).await
        }
        (&Method::DELETE, [cluster, "destroy_with_associated_resources", "selective"], _) => {
            Box::pin(deletes::cluster(session, exchange, cluster, DeleteRoute::Selective(Vec::new()))).await
        }

        (&Method::GET, [_, "node_pools"], _) => reads::pools(exchange).await,
        (&Method::POST, [cluster, "node_pools"], Some(provider)) => {
            Box::pin(adopt::pool(session, exchange, cluster, provider)).await
        }
        (&Method::GET, [cluster, "node_pools", pool], _) => {
            reads::pool(session, exchange, cluster, pool, holder.is_some()).await
        }
        (&Method::PUT | &Method::PATCH, [cluster, "node_pools", pool], _) => {
            Box::pin(pool_update::handle(session, exchange, cluster, pool)).await
        }
        (&Method::DELETE, [cluster, "node_pools", pool], _) => {
            Box::pin(deletes::pool(session, exchange, cluster, pool)).await
        }
        (_, [cluster, "node_pools", pool, rest @ ..], _) if !rest.is_empty() || method == Method::HEAD => {
            Box::pin(pool_update::follow_old_id(session, exchange, cluster, pool, rest)).await
        }

        (&Method::HEAD, ..) | (&Method::POST, [] | [_, "node_pools"], None) => Ok(exchange.forward().await?),
        (_, [] | [_, "node_pools"], _) => not_allowed("GET, HEAD, POST"),
        (_, [_] | [_, "node_pools", _], _) => not_allowed("GET, HEAD, PUT, PATCH, DELETE"),
        _ => Ok(exchange.forward().await?),
    }
}
