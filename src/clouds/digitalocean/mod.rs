//! DigitalOcean Kubernetes. `docs/digitalocean.md` describes what clients see.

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

use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use http::{HeaderMap, HeaderValue, header};

use self::{holds::Recollection, session::Session};
use super::{Account, Cloud, Kind, Variables, Wiring};
use crate::{
    json::Object,
    problem::Problem,
    proxy::{Adapter, Answer, Exchange},
};

pub const KIND: Kind = Kind {
    name: "digitalocean",
    port: 7801,
    upstream: Some("https://api.digitalocean.com"),
    guards_deletes: true,
    connect: |wiring| Arc::new(DigitalOcean { wiring, recollection: Recollection::default() }),
};

struct DigitalOcean {
    wiring: Wiring,
    recollection: Recollection,
}

#[async_trait]
impl Adapter for DigitalOcean {
    fn inspects(&self, path: &str) -> bool {
        routes::below_clusters(path).is_some()
    }

    async fn handle(self: Arc<Self>, exchange: Exchange) -> Answer {
        routes::dispatch(self, exchange).await
    }

    /// godo prints `message` alone, so all the guidance goes there.
    fn error_body(&self, problem: &Problem) -> Object {
        let id = match problem.status().as_u16() {
            500.. => "server_error".to_owned(),
            _ => problem.status().canonical_reason().unwrap_or("error").to_lowercase().replace(' ', "_"),
        };
        Object::default().with("id", id).with("message", format!("poolshim: {problem}"))
    }
}

impl Cloud for DigitalOcean {
    fn sign_in(self: Arc<Self>, variables: Variables) -> anyhow::Result<Arc<dyn Account>> {
        let token = variables("DIGITALOCEAN_TOKEN").or_else(|| variables("DIGITALOCEAN_ACCESS_TOKEN"));
        let token = token.context("set `DIGITALOCEAN_TOKEN` to a token for this cluster")?;
        let bearer = HeaderValue::try_from(format!("Bearer {token}"))
            .context("the DigitalOcean token has a control character")?;
        Ok(Session::new(self, &HeaderMap::from_iter([(header::AUTHORIZATION, bearer)])))
    }
}
