//! Talking to a cloud: pooled connections, deadlines, and which failures may be retried.

mod api;
mod body;
mod connect;
mod keystone;
mod pace;
mod read_ahead;
mod via;

use std::{
    error::Error as _,
    io,
    path::Path,
    sync::OnceLock,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, Version, header};
use hyper_util::{
    client::legacy::{self, Client},
    rt::{TokioExecutor, TokioTimer},
};
use prometheus_client::metrics::histogram::Histogram;

use self::{body::BodyError, via::Via};
use crate::{
    config::{Limits, Origin, Timeouts},
    model::{Code, Problem, causes, chain},
};

pub use self::{
    api::{Api, Dialect, Reply, backoff, guard_writes, is_own_agent, segment},
    body::{Body, Sender},
    keystone::SignIn,
    pace::{Budgets, Pace, RateLimit},
    via::{Inspected, PSEUDONYM},
};

/// The most that hyper buffers of one streamed answer.
const READ_BUFFER_BYTES: usize = 64 << 10;

pub struct Upstream {
    origin: Origin,
    host: HeaderValue,
    via: Via,
    pooled: Client<connect::Connector, Body>,
    /// Keeps no connections: a retry must not meet a second stale one.
    fresh: Client<connect::Connector, Body>,
    timeouts: Timeouts,
    response_bytes: usize,
    latency: OnceLock<Histogram>,
}

impl Upstream {
    pub fn new(origin: Origin, ca_file: Option<&Path>, timeouts: Timeouts, limits: &Limits) -> anyhow::Result<Self> {
        let connector = connect::connector(&origin, ca_file, timeouts.connect)?;
        let mut builder = Client::builder(TokioExecutor::new());
        builder
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(timeouts.upstream_idle)
            .http1_max_buf_size(READ_BUFFER_BYTES);
        Ok(Self {
            host: origin.authority().as_str().parse()?,
            via: Via::new()?,
            pooled: builder.build(connector.clone()),
            fresh: builder.pool_max_idle_per_host(0).build(connector),
            origin,
            timeouts,
            response_bytes: limits.response_bytes.get(),
            latency: OnceLock::new(),
        })
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Has each call from now on timed, in seconds until its answer begins or it fails.
    pub fn measure(&self, latency: &Histogram) {
        self.latency.get_or_init(|| latency.clone());
    }

    /// Sends a request here, whatever host it names, and streams the answer.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Body>, Problem> {
        let (mut head, body) = request.into_parts();
        let target = head.uri.path_and_query().and_then(|target| self.origin.locate(target).ok());
        head.uri = target.ok_or_else(|| Problem::refusal(Code::BadRequest, "the request target is not a path"))?;
        head.headers.append(header::VIA, self.via.hop(&head));
        head.version = Version::HTTP_11;
        head.headers.insert(header::HOST, self.host.clone());

        let replay = match &body {
            Body::Whole(bytes) if head.method.is_idempotent() => Some((head.clone(), bytes.clone())),
            _ => None,
        };
        let sent = Instant::now();
        let mut outcome = self.attempt(&self.pooled, Request::from_parts(head, body)).await;
        if let (Err(Failure::Transport(error)), Some((head, bytes))) = (&outcome, replay)
            && closed_without_answer(error)
        {
            outcome = Box::pin(self.attempt(&self.fresh, Request::from_parts(head, Body::Whole(bytes)))).await;
        }
        if let Some(latency) = self.latency.get() {
            latency.observe(sent.elapsed().as_secs_f64());
        }
        let response = outcome.map_err(|failure| self.explain(&failure))?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            return Err(Problem::new(Code::UpstreamFailed, "the cloud switched protocols unasked"));
        }
        Ok(response.map(|incoming| Body::stream(incoming, Sender::Upstream, self.timeouts.upstream_body)))
    }

    /// Sends a request and reads the whole answer, uncompressed, in order to inspect it.
    pub async fn fetch(&self, mut request: Request<Body>) -> Result<Response<Bytes>, Problem> {
        request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let (head, body) = self.send(request).await?.into_parts();
        if head.status.is_success() && is_compressed(&head.headers) {
            return Err(Problem::new(Code::UpstreamFailed, "the cloud compressed its answer unasked"));
        }
        let bytes = body.read(self.response_bytes).await?.ok_or_else(|| {
            let reason = format!("the cloud's answer is over {} bytes (`limits.response_bytes`)", self.response_bytes);
            Problem::new(Code::UpstreamFailed, reason)
        })?;
        Ok(Response::from_parts(head, bytes))
    }

    async fn attempt(
        &self,
        client: &Client<connect::Connector, Body>,
        mut request: Request<Body>,
    ) -> Result<Response<hyper::body::Incoming>, Failure> {
        let patience = self.timeouts.upstream_headers;
        let upload = request.body_mut().watch_progress();
        // A long upload is not a slow answer: the wait starts over with each piece sent.
        let silence = async {
            match upload {
                Some(progress) => while tokio::time::timeout(patience, progress.notified()).await.is_ok() {},
                None => tokio::time::sleep(patience).await,
            }
        };
        tokio::select! {
            biased;
            response = client.request(request) => response.map_err(Failure::Transport),
            () = silence => Err(Failure::Silent(patience)),
        }
    }

    fn explain(&self, failure: &Failure) -> Problem {
        let origin = &self.origin;
        let error = match failure {
            Failure::Silent(waited) => {
                let waited = humantime::format_duration(*waited);
                return Problem::new(Code::UpstreamTimeout, format!("{origin} did not answer within {waited}"));
            }
            Failure::Transport(error) => error,
        };
        if let Some(upload) = causes(error).find_map(|cause| cause.downcast_ref::<BodyError>()) {
            return upload.problem();
        }
        let cause = chain(error.source().unwrap_or(error));
        if error.is_connect() {
            Problem::new(Code::UpstreamUnreachable, format!("cannot connect to {origin}: {cause}"))
        } else {
            Problem::new(Code::UpstreamFailed, format!("no valid answer from {origin}: {cause}"))
        }
    }
}

enum Failure {
    Transport(legacy::Error),
    Silent(Duration),
}

/// What a keep-alive connection looks like when the far side has already dropped it.
fn closed_without_answer(error: &legacy::Error) -> bool {
    !error.is_connect()
        && causes(error).any(|cause| {
            cause.is::<io::Error>() || cause.downcast_ref().is_some_and(hyper::Error::is_incomplete_message)
        })
}

pub fn is_compressed(headers: &http::HeaderMap) -> bool {
    headers.get_all(header::CONTENT_ENCODING).iter().any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"identity"))
}
