//! Linode Kubernetes Engine. `docs/linode.md` describes what clients see.

mod account;
mod change;
mod deletes;
mod lost_type;
mod pool;
mod reads;
mod session;
mod terraform;
mod update;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use http::{Method, StatusCode};

use self::lost_type::RecentChanges;
use super::{Client, Kind, Pointing, common::session::Wired};
use crate::{
    model::{Code, Object, Problem},
    proxy::{Adapter, Exchange, Handled, segments_below},
    upstream::{Dialect, RateLimit},
};

pub use self::terraform::PROVIDER;

pub const KIND: Kind = Kind {
    name: "linode",
    port: Some(7802),
    upstream: Some("https://api.linode.com"),
    own_settings: &[],
    clients: &[SDK, CLI],
    connect: |wiring| Linode::new(wiring, &DIALECT),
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

type Linode = Wired<RecentChanges>;

/// The API version's collection of clusters, and what follows it in the path.
fn below_clusters(path: &str) -> Option<(&'static str, Vec<&str>)> {
    ["/v4/lke/clusters", session::CLUSTERS].into_iter().find_map(|base| Some((base, segments_below(path, base)?)))
}

#[async_trait]
impl Adapter for Linode {
    fn inspects(&self, path: &str) -> bool {
        below_clusters(path).is_some()
    }

    async fn handle(self: Arc<Self>, exchange: Exchange) -> Handled {
        let (session, path) = (self.session(exchange.headers()), exchange.path());
        let (base, segments) = below_clusters(&path).unwrap_or_default();
        let [cluster, "pools", below @ ..] = &segments[..] else { return Ok(exchange.forward().await?) };
        let place = session::Place { base, cluster };
        match (exchange.method().clone(), below) {
            (Method::GET, []) => reads::pools(&session, exchange, place).await,
            (Method::GET, [pool]) => reads::pool(&session, exchange, place, pool).await,
            (Method::PUT, [pool]) => Box::pin(update::handle(&session, exchange, place, pool)).await,
            (Method::DELETE, [pool]) => Box::pin(deletes::handle(&session, exchange, place, pool)).await,
            (Method::POST, [pool, "recycle"]) => Box::pin(update::recycle(&session, exchange, place, pool)).await,
            _ => Ok(exchange.forward().await?),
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
}
