//! DigitalOcean Kubernetes. `docs/digitalocean.md` describes what clients see.

mod adopt;
mod api;
mod checks;
mod cluster;
mod cluster_update;
mod deletes;
mod holds;
mod marks;
mod pool_update;
mod port;
mod provider;
mod reads;
mod routes;
mod schema;
mod terraform;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use http::HeaderMap;

use self::{
    api::CLUSTERS,
    holds::{Caller, RecentHolds},
    port::Doks,
};
use crate::{
    backends::{Session, tagged::Tagged},
    config::Deletes,
    engine::{Account, Holds},
    model::{Object, Problem},
    proxy::{Adapter, Answer, Client, Exchange, Kind, Pointing, Wiring, segments_below},
    upstream::{Dialect, RateLimit},
};

pub use self::terraform::PROVIDER;

pub const KIND: Kind = Kind {
    name: "digitalocean",
    port: Some(7801),
    upstream: Some("https://api.digitalocean.com"),
    own_settings: &["deletes"],
    clients: &[CLIENT],
    dialect: &DIALECT,
    connect: |wiring| Arc::new(DigitalOcean { wiring, recent_holds: Arc::default() }),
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
    // Of 250 a minute and 5,000 an hour.
    calls_a_minute: 40,
};

/// The provider and `doctl`.
const CLIENT: Client = Client {
    pointing: Pointing::Url("DIGITALOCEAN_API_URL"),
    files: &[".config/doctl/config.yaml", "Library/Application Support/doctl/config.yaml"],
    key: "api-url",
    ignored_suffix: "/v2",
};

struct DigitalOcean {
    wiring: Wiring,
    recent_holds: Arc<RecentHolds>,
}

impl DigitalOcean {
    fn caller(&self, session: Session) -> Caller {
        let deletes = self.wiring.cloud.deletes().unwrap_or(Deletes::Refuse);
        Caller { session, deletes, recent: self.recent_holds.clone() }
    }
}

#[async_trait]
impl Adapter for DigitalOcean {
    fn inspects(&self, path: &str) -> bool {
        segments_below(path, CLUSTERS).is_some()
    }

    async fn handle(&self, exchange: Exchange) -> Answer {
        routes::route(&self.caller(self.wiring.session_of(&exchange)), exchange, self.wiring.has_seen_plan()).await
    }

    /// godo prints `message` alone, so all the guidance goes there.
    fn error_body(&self, problem: &Problem) -> Object {
        let id = match problem.status().as_u16() {
            500.. => "server_error".to_owned(),
            _ => problem.status().canonical_reason().unwrap_or("error").to_lowercase().replace(' ', "_"),
        };
        Object::default().with("id", id).with("message", problem.signed())
    }

    fn account(&self, caller: &HeaderMap) -> Option<Arc<dyn Account>> {
        Some(Arc::new(Tagged { session: self.wiring.session(caller), port: &Doks }))
    }

    fn holds(&self, caller: &HeaderMap) -> Option<Arc<dyn Holds>> {
        Some(Arc::new(self.caller(self.wiring.session(caller))))
    }
}
