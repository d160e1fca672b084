//! The admin port. It takes no credentials, so it gives counts and never a cluster's name.

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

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
    /// The names of those served.
    pub clouds: Vec<String>,
    /// Of a generated certificate, as PEM.
    pub authority: Option<String>,
}

impl Admin {
    /// What is running, parked or held, and the failures that no client has heard of.
    async fn unsettled(&self) -> Result<(Vec<Entry>, Vec<Entry>), Problem> {
        Ok((self.journal.unsettled().await?, self.journal.unheard_failures(Timestamp::now()).await?))
    }

    async fn settled(&self) -> Answer {
        let (open, failed) = self.unsettled().await?;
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

    async fn metrics(&self) -> Answer {
        let (open, failed) = self.unsettled().await?;
        let page = self.metrics.render(&self.clouds, &open, &failed, Timestamp::now());
        Ok(document(metrics::CONTENT_TYPE, page.map_err(|_| Problem::new(Code::Internal, "cannot write the metrics"))?))
    }
}

impl Site for Admin {
    fn name(&self) -> &'static str {
        "admin"
    }

    async fn answer(&self, request: Request<Body>, _: &Visit) -> Answer {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(Problem::method_not_allowed(request.method(), "GET, HEAD"));
        }
        match request.uri().path() {
            "/readyz" if self.stopping.is_cancelled() => {
                Err(Problem::new(Code::Interrupted, "poolshim is shutting down"))
            }
            "/healthz" | "/readyz" => Ok(json_response(StatusCode::OK, &Object::default().with("ok", true))),
            "/settled" => self.settled().await,
            "/metrics" => self.metrics().await,
            "/ca.pem" => match &self.authority {
                Some(authority) => Ok(document("application/x-pem-file", authority.clone())),
                None => Err(Problem::new(Code::Gone, "no listener has a generated certificate")),
            },
            _ => {
                Err(Problem::new(Code::Gone, "the admin port serves /healthz, /readyz, /settled, /metrics and /ca.pem"))
            }
        }
    }

    fn render(&self, problem: &Problem, _: &Method) -> (StatusCode, Object) {
        (problem.status(), Object::default().with("message", &problem.message))
    }
}

fn document(content_type: &'static str, text: String) -> Response<Body> {
    let mut response = Response::new(Body::Whole(text.into()));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
