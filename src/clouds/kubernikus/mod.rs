//! Kubernikus. `docs/kubernikus.md` describes what clients see.

mod account;
mod cluster;
mod keystone;
mod list;
mod nodes;
mod patch;
mod reads;
mod request;
mod session;
mod terraform;
mod update;

use std::sync::Arc;

use async_trait::async_trait;
use http::Method;

use self::session::CLUSTERS;
use super::{
    Client, Kind, Pointing,
    common::{session::Wired, underway::Underway},
};
use crate::{
    model::{Object, Problem},
    proxy::{Adapter, Exchange, Handled, segments_below},
    upstream::Dialect,
};

pub use self::terraform::PROVIDER;

pub const KIND: Kind = Kind {
    name: "kubernikus",
    port: Some(7804),
    upstream: None,
    own_settings: &["keystone", "post_updates_existing"],
    clients: &[CLIENT],
    connect: |wiring| Kubernikus::new(wiring, &DIALECT),
};
/// A Keystone token, or a bearer token where the server runs with OAuth.
const DIALECT: Dialect = Dialect {
    credential_headers: &["x-auth-token", "authorization"],
    credential_variables: &[("x-auth-token", "", &["OS_AUTH_TOKEN", "OS_TOKEN"])],
    reason_pointer: "/message",
    rate_limit: None,
};
/// Whatever finds the API in Keystone's catalog.
const CLIENT: Client = Client { pointing: Pointing::Keystone("OS_AUTH_URL"), files: &[], key: "", ignored_suffix: "" };

type Kubernikus = Wired<Memory>;

#[derive(Default)]
pub struct Memory {
    underway: Underway,
}

#[async_trait]
impl Adapter for Kubernikus {
    fn inspects(&self, path: &str) -> bool {
        segments_below(path, CLUSTERS).is_some() || segments_below(path, keystone::PREFIX).is_some()
    }

    async fn handle(self: Arc<Self>, exchange: Exchange) -> Handled {
        let path = exchange.path();
        let Some(segments) = segments_below(&path, CLUSTERS) else {
            return keystone::handle(&self.wiring, exchange).await;
        };
        let adopts = self.wiring.post_updates_existing;
        let session = self.session(exchange.headers());
        match (exchange.method().clone(), &segments[..]) {
            (Method::GET, [] | [_]) => reads::clusters(&session, exchange, segments.is_empty()).await,
            (Method::GET, [name, "events"]) => reads::events(&session, exchange, name).await,
            (Method::PUT, []) => Box::pin(update::on_collection(&session, exchange)).await,
            (Method::POST, []) if adopts => Box::pin(update::on_collection(&session, exchange)).await,
            (Method::PUT | Method::PATCH, [name]) => Box::pin(update::on_item(&session, exchange, name)).await,
            _ => Ok(exchange.forward().await?),
        }
    }

    /// Providers forget a cluster on the message `Not found`, which a signed one never is.
    fn error_body(&self, problem: &Problem) -> Object {
        Object::default().with("code", problem.status().as_u16()).with("message", problem.signed())
    }
}
