//! Linode Kubernetes Engine. `docs/linode.md` describes what clients see.

mod api;
mod deletes;
mod lost_type;
mod port;
mod reads;
mod schema;
mod terraform;
mod update;

pub use self::terraform::PROVIDER;
use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use http::{HeaderMap, Method, StatusCode};

use self::{
    api::{CLUSTERS, Place},
    lost_type::RecentChanges,
    port::Lke,
};
use crate::{
    backends::tagged::{Cluster, Tagged},
    engine::Account,
    model::{Code, Object, Problem},
    proxy::{Adapter, Answer, Client, Exchange, Kind, Pointing, Wiring, segments_below},
    upstream::{Dialect, RateLimit},
};

pub const KIND: Kind = Kind {
    name: "linode",
    port: Some(7802),
    upstream: Some("https://api.linode.com"),
    own_settings: &[],
    clients: &[SDK, CLI],
    dialect: &DIALECT,
    connect: |wiring| Arc::new(Linode { wiring, recent_changes: RecentChanges::default() }),
};

const DIALECT: Dialect = Dialect {
    credential_headers: &["authorization"],
    credential_variables: &[("authorization", "Bearer ", &["LINODE_TOKEN", "LINODE_CLI_TOKEN"])],
    reason_pointer: "/errors/0/reason",
    rate_limit: Some(RateLimit {
        remaining: "x-ratelimit-remaining",
        reset: "x-ratelimit-reset",
        unit: Duration::from_secs(1),
    }),
    // Of 200 for paged reads.
    calls_a_minute: 60,
};

/// The provider and linodego.
const SDK: Client =
    Client { pointing: Pointing::Url("LINODE_URL"), files: &[".config/linode"], key: "api_url", ignored_suffix: "" };

const CLI: Client = Client {
    pointing: Pointing::Parts { scheme: "LINODE_CLI_API_SCHEME", host: "LINODE_CLI_API_HOST" },
    files: &[".config/linode-cli", ".linode-cli"],
    key: "api_host",
    ignored_suffix: "",
};

struct Linode {
    wiring: Wiring,
    recent_changes: RecentChanges,
}

/// The API version's collection of clusters, and what follows it in the path.
fn below_clusters(path: &str) -> Option<(&'static str, Vec<&str>)> {
    ["/v4/lke/clusters", CLUSTERS].into_iter().find_map(|base| Some((base, segments_below(path, base)?)))
}

#[async_trait]
impl Adapter for Linode {
    fn inspects(&self, path: &str) -> bool {
        below_clusters(path).is_some()
    }

    async fn handle(&self, exchange: Exchange) -> Answer {
        let path = exchange.path();
        let (base, segments) = below_clusters(&path).unwrap_or_default();
        let [id, "pools", below @ ..] = &segments[..] else { return exchange.forward().await };
        let (cluster, place) =
            (&Cluster::new(self.wiring.session_of(&exchange), &Lke, id), Place { base, cluster: id });
        match (exchange.method().clone(), below) {
            (Method::GET, []) => reads::pools(cluster, exchange, place).await,
            (Method::GET, [pool]) => reads::pool(cluster, exchange, place, pool).await,
            (Method::PUT, [pool]) => {
                let may_lose_type = lost_type::is_affected(&exchange.user_agent()) && !self.wiring.has_seen_plan();
                Box::pin(update::handle(cluster, exchange, place, pool, may_lose_type.then_some(&self.recent_changes)))
                    .await
            }
            (Method::DELETE, [pool]) => Box::pin(deletes::handle(cluster, exchange, place, pool)).await,
            (Method::POST, []) => Box::pin(update::create(exchange)).await,
            (Method::POST, [pool, "recycle"]) => Box::pin(update::recycle(cluster, exchange, place, pool)).await,
            _ => exchange.forward().await,
        }
    }

    /// linodego takes an error with no entries for a success.
    fn error_body(&self, problem: &Problem) -> Object {
        Object::default().with("errors", [Object::default().with("reason", problem.signed())])
    }

    fn status(&self, problem: &Problem, method: &Method) -> StatusCode {
        match problem.status() {
            StatusCode::UNPROCESSABLE_ENTITY => StatusCode::BAD_REQUEST,
            // The Python SDK repeats a POST on 502, and this one may have created something.
            _ if problem.code == Code::UpstreamFailed && method == Method::POST => StatusCode::INTERNAL_SERVER_ERROR,
            status => status,
        }
    }

    fn account(&self, caller: &HeaderMap) -> Option<Arc<dyn Account>> {
        Some(Arc::new(Tagged { session: self.wiring.session(caller), port: &Lke }))
    }
}
