//! gridscale Kubernetes, a PaaS service. `docs/gridscale.md` describes what clients see.

mod api;
mod nodes;
mod plan;
mod port;
mod reads;
mod servers;
mod service;
mod template;
mod terraform;
mod update;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use http::{HeaderMap, Method, StatusCode};

use self::{
    api::{REQUESTS, SERVICES},
    port::Gridscale,
};
use crate::{
    backends::listed::{Cluster, Listed, Underway},
    engine::Account,
    model::{Object, Problem},
    proxy::{Adapter, Answer, Client, Exchange, Kind, Pointing, Wiring, segments_below},
    upstream::{Dialect, RateLimit},
};

pub use self::terraform::PROVIDER;

pub const KIND: Kind = Kind {
    name: "gridscale",
    port: Some(7803),
    upstream: Some("https://api.gridscale.io"),
    own_settings: &[],
    clients: &[CLIENT],
    dialect: &DIALECT,
    connect: |wiring| Arc::new(Routes { wiring, underway: Arc::default() }),
};
const DIALECT: Dialect = Dialect {
    credential_headers: &["x-auth-userid", "x-auth-token"],
    credential_variables: &[("x-auth-userid", "", &["GRIDSCALE_UUID"]), ("x-auth-token", "", &["GRIDSCALE_TOKEN"])],
    reason_pointer: "/description",
    rate_limit: Some(RateLimit {
        remaining: "ratelimit-remaining",
        reset: "ratelimit-reset",
        unit: Duration::from_millis(1),
    }),
    // Of 210.
    calls_a_minute: 60,
};
/// The provider and `gscloud`.
const CLIENT: Client = Client {
    pointing: Pointing::Url("GRIDSCALE_URL"),
    files: &[
        ".config/gridscale/config.yaml",
        ".config/gscloud/config.yaml",
        "Library/Application Support/gridscale/config.yaml",
    ],
    key: "url",
    ignored_suffix: "",
};

struct Routes {
    wiring: Wiring,
    underway: Arc<Underway>,
}

#[async_trait]
impl Adapter for Routes {
    fn inspects(&self, path: &str) -> bool {
        segments_below(path, SERVICES).is_some() || segments_below(path, REQUESTS).is_some()
    }

    async fn handle(&self, exchange: Exchange) -> Answer {
        // Ids are UUIDs, which the cloud gives in lower case.
        let (session, path) = (self.wiring.session_of(&exchange), exchange.path().to_lowercase());
        let (services, requests) = (segments_below(&path, SERVICES), segments_below(&path, REQUESTS));
        match (exchange.method().clone(), services.as_deref(), requests.as_deref()) {
            (Method::GET, Some([] | [_]), _) => reads::services(&self.underway, exchange).await,
            (Method::PATCH, Some([id]), _) => {
                Box::pin(update::handle(&Cluster::new(session, self.underway.clone(), id), exchange)).await
            }
            (Method::GET, _, Some([id])) => reads::request(&session, exchange, id).await,
            _ => exchange.forward().await,
        }
    }

    fn account(&self, caller: &HeaderMap) -> Option<Arc<dyn Account>> {
        Some(Arc::new(Listed::<Gridscale>::new(self.wiring.session(caller), self.underway.clone())))
    }

    /// Go prints `description` alone, and Python the body's first 256 characters.
    fn error_body(&self, problem: &Problem) -> Object {
        Object::default().with("description", problem.signed())
    }

    /// Clients retry a 409.
    fn status(&self, problem: &Problem, _: &Method) -> StatusCode {
        match problem.status() {
            StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY => StatusCode::BAD_REQUEST,
            status => status,
        }
    }
}
