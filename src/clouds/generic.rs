//! Any other API: nothing is inspected, and only the user's rules apply.

use std::sync::Arc;

use async_trait::async_trait;
use http::HeaderMap;

use super::{Account, Cloud, Kind, Variables};
use crate::{
    model::{Object, Problem},
    proxy::{Adapter, Exchange, Handled},
};

pub const KIND: Kind = Kind {
    name: "generic",
    port: None,
    upstream: None,
    own_settings: &[],
    clients: &[],
    connect: |_| Arc::new(Generic),
};

struct Generic;

#[async_trait]
impl Adapter for Generic {
    fn inspects(&self, _: &str) -> bool {
        false
    }

    async fn handle(self: Arc<Self>, exchange: Exchange) -> Handled {
        Ok(exchange.forward().await?)
    }

    fn error_body(&self, problem: &Problem) -> Object {
        Object::default().with("message", problem.signed())
    }
}

impl Cloud for Generic {
    fn sign_in(self: Arc<Self>, _: Variables) -> anyhow::Result<Arc<dyn Account>> {
        self.account(&HeaderMap::new())
    }

    fn account(self: Arc<Self>, _: &HeaderMap) -> anyhow::Result<Arc<dyn Account>> {
        anyhow::bail!("a `generic` upstream has no clusters or operations")
    }
}
