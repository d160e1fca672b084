//! gridscale Kubernetes, a PaaS service. `docs/gridscale.md` describes what clients see.

mod account;
mod list;
mod nodes;
mod plan;
mod reads;
mod removal;
mod servers;
mod service;
mod session;
mod template;
mod update;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use http::{Method, StatusCode};

use self::session::{REQUESTS, SERVICES};
use super::{
    Client, Kind, Pointing,
    common::{session::Wired, underway::Underway},
};
use crate::{
    model::{Object, Problem},
    proxy::{Adapter, Exchange, Handled, segments_below},
    upstream::{Dialect, RateLimit},
};

pub const KIND: Kind = Kind {
    name: "gridscale",
    port: Some(7803),
    upstream: Some("https://api.gridscale.io"),
    own_settings: &[],
    clients: &[CLIENT],
    connect: |wiring| Gridscale::new(wiring, &DIALECT),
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

type Gridscale = Wired<Memory>;

#[derive(Default)]
pub struct Memory {
    underway: Underway,
}

#[async_trait]
impl Adapter for Gridscale {
    fn inspects(&self, path: &str) -> bool {
        segments_below(path, SERVICES).is_some() || segments_below(path, REQUESTS).is_some()
    }

    async fn handle(self: Arc<Self>, exchange: Exchange) -> Handled {
        // Ids are UUIDs, which the cloud gives in lower case.
        let (session, path) = (self.session(exchange.headers()), exchange.path().to_lowercase());
        let (services, requests) = (segments_below(&path, SERVICES), segments_below(&path, REQUESTS));
        match (exchange.method().clone(), services.as_deref(), requests.as_deref()) {
            (Method::GET, Some([] | [_]), _) => reads::services(&session, exchange).await,
            (Method::PATCH, Some([id]), _) => Box::pin(update::handle(&session, exchange, id)).await,
            (Method::GET, _, Some([id])) => reads::request(&session, exchange, id).await,
            _ => Ok(exchange.forward().await?),
        }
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
