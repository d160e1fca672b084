//! The admin port. It takes no credentials, so it gives counts and never names.

use http::{Method, Request, StatusCode};
use tokio_util::sync::CancellationToken;

use super::{Answer, Site, json_response};
use crate::{
    body::Body,
    engine::{Journal, State},
    json::Object,
    problem::{Code, Problem},
};

pub struct Admin {
    pub journal: Journal,
    pub stopping: CancellationToken,
}

impl Site for Admin {
    fn name(&self) -> &'static str {
        "admin"
    }

    async fn answer(&self, request: Request<Body>) -> Answer {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(Problem::method_not_allowed(request.method(), "GET, HEAD"));
        }
        match request.uri().path() {
            "/readyz" if self.stopping.is_cancelled() => {
                Err(Problem::new(Code::Interrupted, "poolshim is shutting down"))
            }
            "/healthz" | "/readyz" => Ok(json_response(StatusCode::OK, &Object::default().with("ok", true))),
            "/settled" => {
                let open = self.journal.unsettled().await?;
                let failed = self.journal.unheard_failures(jiff::Timestamp::now()).await?.len();
                let is_settled = open.is_empty() && failed == 0;
                let count = |state| open.iter().filter(|entry| entry.state == state).count();
                let body = Object::default()
                    .with("settled", is_settled)
                    .with("running", count(State::Running))
                    .with("parked", count(State::Parked))
                    .with("held", count(State::Held))
                    .with("failed", failed);
                Ok(json_response(if is_settled { StatusCode::OK } else { StatusCode::CONFLICT }, &body))
            }
            _ => Err(Problem::new(Code::Gone, "the admin port serves /healthz, /readyz and /settled")),
        }
    }

    fn render(&self, problem: &Problem, _: &Method) -> (StatusCode, Object) {
        (problem.status(), Object::default().with("message", &problem.message))
    }
}
