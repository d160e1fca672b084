//! Accepts connections and speaks HTTP/1.1 and HTTP/2 on them, with or without TLS.

use std::{convert::Infallible, io, pin::pin, sync::Arc, time::Duration};

use http::{Method, Request, Response, StatusCode, header};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    time::Instant,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Decision, Site, Visit, gate::Gate, linger::Lingering, respond_with};
use crate::{
    config::{Settings, Timeouts},
    model::chain,
    upstream::{Body, Sender},
};

/// hyper's HTTP/1 buffer cannot be smaller.
const LEAST_HEADER_BYTES: u32 = 8192;
/// Out of file descriptors, accepting fails at once and would spin.
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);

pub struct Server<S> {
    site: Arc<S>,
    tls: Option<TlsAcceptor>,
    http: auto::Builder<TokioExecutor>,
    gate: Gate,
    timeouts: Timeouts,
    stop: CancellationToken,
}

impl<S: Site> Server<S> {
    /// Serves until `stop`; then `tasks` empties as the requests under way finish.
    pub fn spawn(
        site: Arc<S>,
        listener: TcpListener,
        tls: Option<TlsAcceptor>,
        settings: &Settings,
        stop: CancellationToken,
        tasks: &TaskTracker,
    ) {
        let header_bytes = settings.limits.header_bytes.max(LEAST_HEADER_BYTES);
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http2().timer(TokioTimer::new()).max_header_list_size(header_bytes);
        let mut http1 = http.http1();
        http1.timer(TokioTimer::new()).header_read_timeout(settings.timeouts.client_headers);
        http1.max_buf_size(header_bytes as usize);
        // Naming a limit, even hyper's own, moves its header parsing to the heap.
        if settings.limits.header_fields.get() != 100 {
            http1.max_headers(settings.limits.header_fields.get());
        }
        let is_exposed = listener.local_addr().is_ok_and(|address| !address.ip().is_loopback());
        let gate =
            Gate { allowed_hosts: settings.allowed_hosts.clone(), is_exposed, header_bytes: header_bytes as usize };
        let server = Self { site, tls, http, gate, timeouts: settings.timeouts, stop };
        tasks.spawn(Arc::new(server).accept(listener, tasks.clone()));
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, tasks: TaskTracker) {
        while let Some(accepted) = self.stop.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((stream, _)) => {
                    // Only latency suffers if this fails.
                    stream.set_nodelay(true).ok();
                    match self.tls.clone() {
                        None => tasks.spawn(self.clone().converse(Lingering::new(stream))),
                        Some(tls) => tasks.spawn(self.clone().secure(tls, Lingering::new(stream))),
                    };
                }
                Err(error) => {
                    tracing::error!(cloud = self.site.name(), %error, "cannot accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
                }
            }
        }
    }

    async fn secure(self: Arc<Self>, tls: TlsAcceptor, stream: Lingering) {
        let handshake = tokio::time::timeout(self.timeouts.client_headers, tls.accept(stream));
        match self.stop.run_until_cancelled(handshake).await {
            Some(Ok(Ok(stream))) => self.converse(stream).await,
            // The client speaks plain HTTP or distrusts the certificate, and may not say which.
            Some(Ok(Err(error))) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!(cloud = self.site.name(), reason = chain(&error), "a TLS handshake failed");
            }
            // Probes connect and hang up.
            _ => {}
        }
    }

    async fn converse(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let last_request = Mutex::new(Instant::now());
        let service = service_fn(|request| {
            *last_request.lock() = Instant::now();
            self.clone().respond(request)
        });
        // hyper's header timeout covers neither HTTP/2 nor a client that never sends a byte.
        let idle = async {
            let patience = self.timeouts.client_idle.min(self.timeouts.client_headers);
            let deadline = || *last_request.lock() + patience;
            while Instant::now() < deadline() {
                tokio::time::sleep_until(deadline()).await;
            }
        };
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(stream), service));
        let outcome = tokio::select! {
            biased;
            outcome = &mut connection => outcome,
            _ = self.stop.run_until_cancelled(idle) => {
                // Requests under way still finish, however long they take.
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = outcome {
            tracing::debug!(cloud = self.site.name(), reason = chain(&*error), "connection ended");
        }
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let visit = Visit::new(if self.tls.is_some() { "https" } else { "http" });
        let answer = match self.gate.admit(&request) {
            Ok(()) => {
                self.site
                    .answer(request.map(|body| Body::stream(body, Sender::Client, self.timeouts.client_body)), &visit)
                    .await
            }
            Err(problem) => Err(problem),
        };
        let mut response =
            answer.unwrap_or_else(|problem| respond_with(&problem, &*self.site, &visit, &method, uri.path()));
        self.site.count(Decision::behind(&response));
        // An upstream's HTTP/1.0 is no reason to close the client's connection.
        *response.version_mut() = http::Version::default();
        // RFC 9110 8.6.
        if response.status() == StatusCode::NO_CONTENT {
            response.headers_mut().remove(header::CONTENT_LENGTH);
            *response.body_mut() = Body::EMPTY;
        } else if method == Method::HEAD || response.status() == StatusCode::NOT_MODIFIED {
            *response.body_mut() = Body::Omitted;
        }
        Ok(response)
    }
}
