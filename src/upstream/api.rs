//! poolshim's own calls to a cloud, made with the caller's credentials.

use std::{fmt::Display, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

use super::{Body, Pace, RateLimit, Upstream};
use crate::model::{Code, Object, Problem, Stop, excerpt};

const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("poolshim/", env!("CARGO_PKG_VERSION")));
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const RETRIES: usize = 4;
const LONGEST_FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(2);

/// A few jittered retries, the first no later than a poll.
pub fn backoff(poll_interval: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(poll_interval.min(LONGEST_FIRST_DELAY))
        .with_max_times(RETRIES)
        .with_jitter()
}

/// Whether a `User-Agent` is that of poolshim's own calls, in any release.
pub fn is_own_agent(agent: &HeaderValue) -> bool {
    agent.as_bytes().starts_with(b"poolshim/")
}

/// Text as exactly one path segment. Dots are escaped too, so that `..` is no way up.
pub fn segment(text: &str) -> impl Display {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    percent_encoding::utf8_percent_encode(text, ESCAPED)
}

/// How one cloud carries credentials and words its errors.
pub struct Dialect {
    pub credential_headers: &'static [&'static str],
    /// For the command line: a header, what its value starts with, and the variables that may hold the rest.
    pub credential_variables: &'static [(&'static str, &'static str, &'static [&'static str])],
    /// Where the reason is in an error body, as a JSON pointer.
    pub reason_pointer: &'static str,
    pub rate_limit: Option<RateLimit>,
}

/// A cloud's API as one caller may use it. Not `Debug`: it holds the credentials.
#[derive(Clone)]
pub struct Api {
    upstream: Arc<Upstream>,
    dialect: &'static Dialect,
    /// The credentials, marked as sensitive.
    headers: HeaderMap,
    poll_interval: Duration,
    pace: Arc<Pace>,
}

/// A successful answer.
pub struct Reply(Response<Bytes>);

impl Reply {
    pub fn object(&self) -> Result<Object, Problem> {
        self.parse()
    }

    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T, Problem> {
        serde_json::from_slice(self.0.body()).map_err(|error| Problem::malformed_answer(error.into()))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.0.body()).into_owned()
    }

    /// One field of the answer.
    pub fn field<T: serde::de::DeserializeOwned>(&self, key: &str) -> Result<T, Problem> {
        self.object()?.require(key).map_err(Problem::malformed_answer)
    }

    /// The cloud's name for the call, which its support can look up.
    pub fn request_id(&self) -> Option<String> {
        Some(excerpt(self.0.headers().get("x-request-id")?.to_str().ok()?, 100))
    }
}

struct Failure {
    problem: Problem,
    retry: bool,
    retry_after: Option<Duration>,
}

impl Api {
    pub fn new(
        upstream: Arc<Upstream>,
        dialect: &'static Dialect,
        caller: &HeaderMap,
        poll_interval: Duration,
    ) -> Self {
        let mut credentials = HeaderMap::new();
        for name in dialect.credential_headers {
            for value in caller.get_all(*name) {
                let mut value = value.clone();
                value.set_sensitive(true);
                credentials.append(HeaderName::from_static(name), value);
            }
        }
        Self { upstream, dialect, headers: credentials, poll_interval, pace: Arc::default() }
    }

    pub fn pace(&self) -> Arc<Pace> {
        self.pace.clone()
    }

    /// One GET on a client's behalf. Whatever the cloud answers is the client's to see and retry.
    /// It also proves that the cloud accepts the credentials.
    pub async fn peek(&self, path: &str) -> Result<Reply, Stop> {
        let response = self.once(&Method::GET, path, None).await?;
        if response.status().is_success() { Ok(Reply(response)) } else { Err(Stop::Cloud(Box::new(response))) }
    }

    /// The same API, with one more header on each call.
    pub fn with_header(&self, name: &'static str, value: Option<&HeaderValue>) -> Self {
        let mut api = self.clone();
        api.headers.extend(value.map(|value| (HeaderName::from_static(name), value.clone())));
        api
    }

    /// A GET of something that should exist.
    pub async fn get(&self, path: &str) -> Result<Reply, Problem> {
        self.call(Method::GET, path, None).await
    }

    /// A GET, or `None` for a 404.
    pub async fn find(&self, path: &str) -> Result<Option<Reply>, Problem> {
        self.call_if_present(Method::GET, path, None).await
    }

    /// A DELETE, or `None` if the object was already gone.
    pub async fn delete(&self, path: &str, body: Option<&Object>) -> Result<Option<Reply>, Problem> {
        self.call_if_present(Method::DELETE, path, body).await
    }

    /// A call on something that should exist.
    ///
    /// A 404 becomes a conflict, because providers take a 404 for success.
    pub async fn call(&self, method: Method, path: &str, body: Option<&Object>) -> Result<Reply, Problem> {
        let reply = self.call_if_present(method, path, body).await?;
        reply.ok_or_else(|| Problem::new(Code::Conflict, format!("{path} no longer exists")))
    }

    /// Retries with jittered backoff, but never repeats a POST or PATCH that the cloud may have seen.
    async fn call_if_present(
        &self,
        method: Method,
        path: &str,
        body: Option<&Object>,
    ) -> Result<Option<Reply>, Problem> {
        (|| self.attempt(&method, path, body))
            .retry(backoff(self.poll_interval))
            .when(|failure| failure.retry)
            .adjust(|failure, delay| match failure.retry_after {
                Some(asked) if asked > LONGEST_RETRY_AFTER => None,
                asked => delay.map(|delay| delay.max(asked.unwrap_or_default())),
            })
            .await
            .map_err(|failure| failure.problem)
    }

    async fn attempt(&self, method: &Method, path: &str, body: Option<&Object>) -> Result<Option<Reply>, Failure> {
        // An operation waits out anything longer itself, where it can be interrupted.
        match self.pace.spent_for() {
            Duration::ZERO => {}
            wait if wait <= LONGEST_RETRY_AFTER => tokio::time::sleep(wait).await,
            wait => {
                let reason = format!("the token's rate limit is spent for {} more minutes", wait.as_secs() / 60);
                return Err(Failure {
                    problem: Problem::new(Code::UpstreamFailed, reason),
                    retry: false,
                    retry_after: None,
                });
            }
        }
        let response = self.once(method, path, body).await.map_err(|problem| Failure {
            retry: problem.code == Code::UpstreamUnreachable || (problem.is_transient() && method.is_idempotent()),
            retry_after: None,
            problem,
        })?;
        let status = response.status();
        if status.is_success() || status == StatusCode::NOT_FOUND {
            return Ok(status.is_success().then_some(Reply(response)));
        }
        let throttled = status == StatusCode::TOO_MANY_REQUESTS;
        let said = format!("the cloud answered {method} {path} with {}: {}", status.as_u16(), self.reason(&response));
        let retry_after = response.headers().get(header::RETRY_AFTER);
        Err(Failure {
            problem: if status.is_client_error() && !throttled {
                Problem::new(Code::CloudRefused, said).with_status(status)
            } else {
                Problem::new(Code::UpstreamFailed, said)
            },
            retry: throttled || (status.is_server_error() && method.is_idempotent()),
            retry_after: retry_after.and_then(|value| value.to_str().ok()?.parse().ok()).map(Duration::from_secs),
        })
    }

    async fn once(&self, method: &Method, path: &str, body: Option<&Object>) -> Result<Response<Bytes>, Problem> {
        let mut request = Request::new(body.map_or(Body::EMPTY, |body| Body::Whole(body.to_bytes())));
        *request.method_mut() = method.clone();
        *request.uri_mut() = path.parse().map_err(|_| Problem::new(Code::BadRequest, "an id is too long"))?;
        let headers = request.headers_mut();
        headers.clone_from(&self.headers);
        headers.insert(header::USER_AGENT, USER_AGENT);
        headers.insert(header::ACCEPT, JSON);
        if body.is_some() {
            headers.insert(header::CONTENT_TYPE, JSON);
        }
        let response = self.upstream.fetch(request).await?;
        self.pace.note(response.headers(), self.dialect.rate_limit.as_ref());
        tracing::debug!(%method, path, status = response.status().as_u16(), "called the cloud");
        Ok(response)
    }

    /// The cloud's own words, which go into logs and the journal: less any credential they echo.
    fn reason(&self, response: &Response<Bytes>) -> String {
        let body: Option<serde_json::Value> = serde_json::from_slice(response.body()).ok();
        let reason = body.as_ref().and_then(|body| body.pointer(self.dialect.reason_pointer)?.as_str());
        let mut reason = reason.unwrap_or("no reason given").to_owned();
        let secrets = self.headers.values().filter_map(|value| value.to_str().ok()?.split_whitespace().last());
        // Hiding a very short stand-in token would only garble ordinary words.
        for secret in secrets.filter(|secret| secret.len() >= 8) {
            reason = reason.replace(secret, "[credential]");
        }
        excerpt(&reason, 500)
    }
}
