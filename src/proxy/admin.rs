//! The admin port. It takes no credentials, so it gives counts and never a cluster's name.

use std::sync::Arc;

use axum::{Extension, Router, extract, response::IntoResponse, routing::get};
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{Answer, Metrics, Site, Visit, json_response, metrics};
use crate::{
    engine::{Entry, Journal, State},
    model::{Code, Object, Problem},
    upstream::Body,
};

pub struct Admin {
    pub journal: Journal,
    pub stopping: CancellationToken,
    pub metrics: Metrics,
    /// The names of the clouds that are served.
    pub clouds: Vec<String>,
    /// The authority of a generated certificate, as PEM.
    pub authority: Option<String>,
}

impl Admin {
    pub fn into_router(self) -> Router {
        Router::new()
            .route("/healthz", get(health))
            .route("/readyz", get(readiness))
            .route("/settled", get(settled))
            .route("/metrics", get(metrics))
            .route("/ca.pem", get(authority))
            .method_not_allowed_fallback(wrong_method)
            .fallback(get(unknown_path).fallback(wrong_method))
            .with_state(Arc::new(self))
    }

    /// Returns what is running, parked or held, and the failures that no client has heard of.
    async fn unsettled(&self) -> Result<(Vec<Entry>, Vec<Entry>), Problem> {
        Ok((self.journal.unsettled().await?, self.journal.unheard_failures(Timestamp::now()).await?))
    }
}

type Shared = extract::State<Arc<Admin>>;
type Page = Result<Response<Body>, Failure>;

async fn health() -> Response<Body> {
    json_response(StatusCode::OK, &Object::default().with("ok", true))
}

async fn readiness(admin: Shared) -> Page {
    if admin.stopping.is_cancelled() {
        return Err(Problem::new(Code::Interrupted, "poolshim is shutting down").into());
    }
    Ok(health().await)
}

async fn settled(admin: Shared) -> Page {
    let (open, failed) = admin.unsettled().await?;
    let is_settled = open.is_empty() && failed.is_empty();
    let count = |state| open.iter().filter(|entry| entry.state == state).count();
    let body = Object::default()
        .with("settled", is_settled)
        .with("running", count(State::Running))
        .with("parked", count(State::Parked))
        .with("held", count(State::Held))
        .with("failed", failed.len());
    Ok(json_response(if is_settled { StatusCode::OK } else { StatusCode::CONFLICT }, &body))
}

async fn metrics(admin: Shared) -> Page {
    let (open, failed) = admin.unsettled().await?;
    let page = admin.metrics.render(&admin.clouds, &open, &failed, Timestamp::now());
    Ok(document(metrics::CONTENT_TYPE, page.map_err(|_| Problem::new(Code::Internal, "cannot write the metrics"))?))
}

async fn authority(admin: Shared) -> Page {
    let missing = || Problem::new(Code::Gone, "no listener has a generated certificate");
    Ok(document("application/x-pem-file", admin.authority.clone().ok_or_else(missing)?))
}

async fn wrong_method(method: Method) -> Failure {
    Problem::method_not_allowed(&method, "GET, HEAD").into()
}

async fn unknown_path() -> Failure {
    Problem::new(Code::Gone, "the admin port serves /healthz, /readyz, /settled, /metrics and /ca.pem").into()
}

/// Carries a problem out of the router, so that the server renders and logs it as on every other port.
struct Failure(Problem);

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> axum::response::Response {
        Extension(self.0).into_response()
    }
}

/// Our own server runs the router, because `axum::serve` has no timeouts and no gate.
impl Site for Router {
    fn name(&self) -> &'static str {
        "admin"
    }

    async fn answer(&self, request: Request<Body>, _: &Visit) -> Answer {
        let Ok(response) = self.clone().oneshot(request).await;
        let (mut head, body) = response.into_parts();
        if let Some(problem) = head.extensions.remove::<Problem>() {
            return Err(problem);
        }
        let bytes =
            axum::body::to_bytes(body, usize::MAX).await.map_err(|error| Problem::new(Code::Internal, error))?;
        Ok(Response::from_parts(head, Body::Whole(bytes)))
    }

    fn render(&self, problem: &Problem, _: &Method) -> (StatusCode, Object) {
        (problem.status(), Object::default().with("message", problem.to_string()))
    }
}

fn document(content_type: &'static str, text: String) -> Response<Body> {
    let mut response = Response::new(Body::Whole(text.into()));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
