//! Any other API: nothing is inspected, and only the user's rules apply.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{
    model::{Object, Problem},
    proxy::{Adapter, Answer, Exchange, Kind},
    upstream::Dialect,
};

pub const KIND: Kind = Kind {
    name: "generic",
    port: None,
    upstream: None,
    own_settings: &[],
    clients: &[],
    dialect: &Dialect {
        credential_headers: &[],
        credential_variables: &[],
        reason_pointer: "/message",
        rate_limit: None,
        calls_a_minute: 1,
    },
    connect: |_| Arc::new(Generic),
};

struct Generic;

#[async_trait]
impl Adapter for Generic {
    fn inspects(&self, _: &str) -> bool {
        false
    }

    async fn handle(&self, exchange: Exchange) -> Answer {
        exchange.forward().await
    }

    fn error_body(&self, problem: &Problem) -> Object {
        Object::default().with("message", problem.signed())
    }
}
