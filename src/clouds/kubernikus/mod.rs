//! Kubernikus. `docs/kubernikus.md` describes what clients see.

mod api;
mod cluster;
mod keystone;
mod nodes;
mod port;
mod reads;
mod request;
mod terraform;
mod update;

use std::sync::Arc;

use async_trait::async_trait;
use http::{HeaderMap, Method};

use self::{api::CLUSTERS, port::Kubernikus};
use crate::{
    backends::listed::{Cluster, Listed, Underway},
    engine::Account,
    model::{Object, Problem},
    proxy::{Adapter, Answer, Client, Exchange, Kind, Pointing, Wiring, segments_below},
    upstream::Dialect,
};

pub use self::terraform::PROVIDER;

pub const KIND: Kind = Kind {
    name: "kubernikus",
    port: Some(7804),
    upstream: None,
    own_settings: &["keystone", "post_updates_existing"],
    clients: &[CLIENT],
    dialect: &DIALECT,
    connect: |wiring| Arc::new(Routes { wiring, underway: Arc::default() }),
};
/// A Keystone token, or a bearer token where the server runs with OAuth.
const DIALECT: Dialect = Dialect {
    credential_headers: &["x-auth-token", "authorization"],
    credential_variables: &[("x-auth-token", "", &["OS_AUTH_TOKEN", "OS_TOKEN"])],
    reason_pointer: "/message",
    rate_limit: None,
    calls_a_minute: 60,
};
/// Whatever finds the API in Keystone's catalog.
const CLIENT: Client = Client { pointing: Pointing::Keystone("OS_AUTH_URL"), files: &[], key: "", ignored_suffix: "" };

struct Routes {
    wiring: Wiring,
    underway: Arc<Underway>,
}

#[async_trait]
impl Adapter for Routes {
    fn inspects(&self, path: &str) -> bool {
        segments_below(path, CLUSTERS).is_some() || segments_below(path, keystone::PREFIX).is_some()
    }

    async fn handle(&self, exchange: Exchange) -> Answer {
        let path = exchange.path();
        let Some(segments) = segments_below(&path, CLUSTERS) else {
            return keystone::handle(&self.wiring, exchange).await;
        };
        let adopts = self.wiring.cloud.given.post_updates_existing.unwrap_or_default();
        let session = self.wiring.session_of(&exchange);
        let cluster = |name: &str| Cluster::new(session.clone(), self.underway.clone(), name);
        match (exchange.method().clone(), &segments[..]) {
            (Method::GET, [] | [_]) => reads::clusters(&session, &self.underway, exchange, segments.is_empty()).await,
            (Method::GET, [name, "events"]) => Box::pin(reads::events(&cluster(name), exchange)).await,
            (Method::PUT, []) => Box::pin(update::on_collection(cluster, exchange)).await,
            (Method::POST, []) if adopts => Box::pin(update::on_collection(cluster, exchange)).await,
            (Method::PUT | Method::PATCH, [name]) => Box::pin(update::on_item(&cluster(name), exchange)).await,
            _ => exchange.forward().await,
        }
    }

    fn account(&self, caller: &HeaderMap) -> Option<Arc<dyn Account>> {
        Some(Arc::new(Listed::<Kubernikus>::new(self.wiring.session(caller), self.underway.clone())))
    }

    /// Providers forget a cluster on the message `Not found`, which a signed one never is.
    fn error_body(&self, problem: &Problem) -> Object {
        Object::default().with("code", problem.status().as_u16()).with("message", problem.signed())
    }
}
