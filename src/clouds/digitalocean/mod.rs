//! DigitalOcean Kubernetes. `docs/digitalocean.md` describes what clients see.

mod account;
mod adopt;
mod change;
mod checks;
mod cluster;
mod cluster_update;
mod deletes;
mod holds;
mod lineage;
mod marks;
mod pool;
mod pool_update;
mod reads;
mod routes;
mod session;
mod spec;
mod terraform;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

use self::{holds::Recollection, session::CLUSTERS};
use super::{Client, Kind, Pointing, common::session::Wired};
use crate::{
    model::{Object, Problem},
    proxy::{Adapter, Exchange, Handled, segments_below},
    upstream::{Dialect, RateLimit},
};

pub use self::terraform::PROVIDER;

pub const KIND: Kind = Kind {
    name: "digitalocean",
    port: Some(7801),
    upstream: Some("https://api.digitalocean.com"),
    own_settings: &["deletes"],
    clients: &[CLIENT],
    connect: |wiring| DigitalOcean::new(wiring, &DIALECT),
};
const DIALECT: Dialect = Dialect {
    credential_headers: &["authorization"],
    credential_variables: &[("authorization", "Bearer ", &["DIGITALOCEAN_TOKEN", "DIGITALOCEAN_ACCESS_TOKEN"])],
    reason_pointer: "/message",
    rate_limit: Some(RateLimit {
        remaining: "ratelimit-remaining",
        reset: "ratelimit-reset",
        unit: Duration::from_secs(1),
    }),
};
/// The provider and `doctl`.
const CLIENT: Client = Client {
    pointing: Pointing::Url("DIGITALOCEAN_API_URL"),
    files: &[".config/doctl/config.yaml", "Library/Application Support/doctl/config.yaml"],
    key: "api-url",
    ignored_suffix: "/v2",
};

type DigitalOcean = Wired<Recollection>;

#[async_trait]
impl Adapter for DigitalOcean {
    fn inspects(&self, path: &str) -> bool {
        segments_below(path, CLUSTERS).is_some()
    }

    async fn handle(self: Arc<Self>, exchange: Exchange) -> Handled {
        routes::route(&self.session(exchange.headers()), exchange).await
    }

    /// godo prints `message` alone, so all the guidance goes there.
    fn error_body(&self, problem: &Problem) -> Object {
        let id = match problem.status().as_u16() {
            500.. => "server_error".to_owned(),
            _ => problem.status().canonical_reason().unwrap_or("error").to_lowercase().replace(' ', "_"),
        };
        Object::default().with("id", id).with("message", problem.signed())
    }
}
