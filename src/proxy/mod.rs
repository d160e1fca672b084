//! The HTTP front: listens, forwards, and hands the few inspected routes to a cloud's adapter.

mod admin;
mod client;
mod cloud;
mod exchange;
mod gate;
mod handling;
mod headers;
mod hub;
mod linger;
mod metrics;
mod path;
mod port;
mod rules;
mod server;
mod tls;
mod visit;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use tokio::sync::Semaphore;
use tracing::Instrument;

use self::{
    metrics::{Decision, Meters},
    visit::Visit,
};
use crate::{
    config::{Limits, Rule},
    engine::{Account, Holds},
    model::{Code, HttpDetail, Object, Problem, excerpt},
    upstream::{self, Body, Upstream},
};

pub use self::{
    admin::Admin,
    client::{Client, Pointing},
    cloud::{Configured, Kind, OpenPort, Wiring},
    exchange::{Exchange, edited, is_verbatim, json_response, no_content, restate_success},
    handling::{Handling, Rewrite},
    hub::{Hub, PRIVATE_PORT},
    metrics::Metrics,
    path::segments_below,
    port::Port,
    server::Server,
    tls::TlsIdentity,
};

pub type Answer = Result<Response<Body>, Problem>;

/// All that the front needs to know about one cloud.
#[async_trait]
pub trait Adapter: Send + Sync {
    /// Whether requests for this path go to [`handle`](Self::handle). The rest stream untouched.
    fn inspects(&self, path: &str) -> bool;

    async fn handle(&self, exchange: Exchange) -> Answer;

    /// A problem in the cloud's own error shape, so that its clients print it.
    fn error_body(&self, problem: &Problem) -> Object;

    /// The status for a problem, where the usual one would make this cloud's clients do wrong.
    fn status(&self, problem: &Problem, _: &Method) -> StatusCode {
        problem.status()
    }

    /// The cloud's pools, for the caller with the credentials in these headers. `None` if it has none.
    fn account(&self, _caller: &HeaderMap) -> Option<Arc<dyn Account>> {
        None
    }

    /// As [`account`](Self::account), on a cloud where a delete can be held.
    fn holds(&self, _caller: &HeaderMap) -> Option<Arc<dyn Holds>> {
        None
    }
}

/// What a listener serves once a request has passed the gate.
pub trait Site: Send + Sync + 'static {
    fn name(&self) -> &str;

    fn answer(&self, request: Request<Body>, visit: &Visit) -> impl Future<Output = Answer> + Send;

    /// The status and body for a problem.
    fn render(&self, problem: &Problem, method: &Method) -> (StatusCode, Object);

    fn count(&self, _: Decision) {}
}

/// One cloud, behind its plain port and its TLS port alike.
pub struct Front {
    name: Arc<str>,
    upstream: Arc<Upstream>,
    adapter: Arc<dyn Adapter>,
    rules: Vec<Rule>,
    request_bytes: usize,
    capacity: Semaphore,
    meters: Meters,
}

impl Front {
    pub fn new(
        name: &str,
        upstream: Arc<Upstream>,
        adapter: Arc<dyn Adapter>,
        rules: Vec<Rule>,
        limits: &Limits,
        metrics: &Metrics,
    ) -> Self {
        let meters = metrics.meters(name);
        upstream.measure(&meters.latency);
        let capacity = Semaphore::new(limits.concurrent_requests.get().min(Semaphore::MAX_PERMITS));
        Self {
            name: name.into(),
            upstream,
            adapter,
            rules,
            request_bytes: limits.request_bytes.get(),
            capacity,
            meters,
        }
    }
}

impl Site for Front {
    fn name(&self) -> &str {
        &self.name
    }

    async fn answer(&self, request: Request<Body>, visit: &Visit) -> Answer {
        let _slot = self.capacity.try_acquire().map_err(|_| {
            Problem::refusal(Code::Overloaded, "too many requests are under way (`limits.concurrent_requests`)")
        })?;
        // Another poolshim's own call, as from `run` with this one for its endpoint. It needs its marks.
        let is_a_peers = request.headers().get(header::USER_AGENT).is_some_and(upstream::is_own_agent);
        let mut exchange = Exchange::new(self, request, visit.scheme);
        if is_a_peers {
            return exchange.forward().instrument(visit.span_if_logged()).await;
        }
        let success = if self.rules.is_empty() {
            None
        } else {
            Box::pin(rules::apply(&self.rules, &mut exchange)).instrument(visit.span()).await?
        };
        let is_inspected = path::is_inspected(exchange.raw_path(), |path| self.adapter.inspects(path))?;
        let mut response = if is_inspected && exchange.claim() {
            match self.adapter.handle(exchange).instrument(visit.span()).await {
                Ok(response) => response,
                Err(problem) => match problem.detail() {
                    Some(HttpDetail::CloudAnswer(answer)) => relay(answer.clone()),
                    _ => return Err(problem),
                },
            }
        } else {
            exchange.forward().instrument(visit.span_if_logged()).await?
        };
        if let Some(status) = success {
            restate_success(&mut response, status);
        }
        Ok(response)
    }

    fn render(&self, problem: &Problem, method: &Method) -> (StatusCode, Object) {
        (self.adapter.status(problem, method), self.adapter.error_body(problem))
    }

    fn count(&self, decision: Decision) {
        self.meters.count(decision);
    }
}

/// The one place where a problem becomes a response and a log line.
fn respond_with(problem: &Problem, site: &impl Site, visit: &Visit, method: &Method, path: &str) -> Response<Body> {
    let _within = visit.span().entered();
    let (cloud, code, (status, body)) = (site.name(), problem.code.name(), site.render(problem, method));
    let (path, reason) = (excerpt(path, 200), problem.to_string());
    let decision = if problem.code == Code::Gone {
        tracing::debug!(cloud, %method, path, code, reason, "hid");
        Decision::Answered
    } else if status.is_client_error() {
        tracing::warn!(cloud, %method, path, status = status.as_u16(), code, reason, "refused");
        Decision::Refused
    } else {
        tracing::error!(cloud, %method, path, status = status.as_u16(), code, reason, "failed");
        Decision::Failed
    };

    let mut response = json_response(status, &body);
    response.extensions_mut().insert(decision);
    let headers = response.headers_mut();
    headers.insert("poolshim-request", visit.id());
    headers.insert("poolshim-error", HeaderValue::from_static(code));
    if let Some(HttpDetail::Allow(methods)) = problem.detail() {
        headers.insert(header::ALLOW, methods.clone());
    }
    if status == StatusCode::SERVICE_UNAVAILABLE {
        headers.insert(header::RETRY_AFTER, HeaderValue::from_static("5"));
    }
    response
}

/// A buffered answer, passed on as it is.
pub fn relay(response: Response<Bytes>) -> Response<Body> {
    let (mut head, bytes) = response.into_parts();
    headers::drop_hop_by_hop(&mut head.headers);
    Response::from_parts(head, Body::Whole(bytes))
}
