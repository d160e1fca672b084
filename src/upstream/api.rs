//! poolshim's own calls to a cloud, made with the caller's credentials.

use std::{collections::HashMap, fmt::Display, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, header};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Body, Budgets, Pace, RateLimit, Upstream};
use crate::model::{Code, HttpDetail, Object, Problem, excerpt, quoted};

const USER_AGENT: HeaderValue = HeaderValue::from_static(concat!("poolshim/", env!("CARGO_PKG_VERSION")));
const JSON: HeaderValue = HeaderValue::from_static("application/json");
const RETRIES: usize = 4;
const LONGEST_FIRST_DELAY: Duration = Duration::from_millis(500);
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(2);
/// Stands where an answer repeats a credential.
const HIDDEN: &str = "[credential]";
/// Hiding a shorter stand-in token would only garble ordinary words.
const SHORTEST_SECRET: usize = 8;

type WriteGuard = fn() -> BoxFuture<'static, Result<(), Problem>>;

tokio::task_local! {
    static WRITE_GUARD: WriteGuard;
}

/// Has each write that `work` makes to a cloud wait for `guard`, and fail if that does. It is asked after any pause for
/// a retry or a rate limit.
pub async fn guard_writes<T>(guard: WriteGuard, work: impl Future<Output = T>) -> T {
    WRITE_GUARD.scope(guard, work).await
}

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

/// How one cloud carries credentials, words its errors and limits its callers.
pub struct Dialect {
    pub credential_headers: &'static [&'static str],
    /// For the command line: a header, what its value starts with, and the variables that may hold the rest.
    pub credential_variables: &'static [(&'static str, &'static str, &'static [&'static str])],
    /// Where the reason is in an error body, as a JSON pointer.
    pub reason_pointer: &'static str,
    pub rate_limit: Option<RateLimit>,
    /// What one token's operations may make together, once their burst is spent.
    pub calls_a_minute: u32,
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
    /// See [`Self::for_client`].
    relays_errors: bool,
    /// See [`Self::remembering`]. By path.
    remembered: Option<Arc<Mutex<HashMap<String, Outcome>>>>,
}

/// `None` for a 404.
type Outcome = Result<Option<Response<Bytes>>, Problem>;

/// A successful answer.
pub struct Reply {
    body: Bytes,
    /// The cloud's name for the call, which its support can look up.
    pub request_id: Option<String>,
}

impl Reply {
    pub fn object(&self) -> Result<Object, Problem> {
        self.parse()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        serde_json::from_slice(&self.body).map_err(|error| Problem::malformed_answer(error.into()))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// One field of the answer.
    pub fn field<T: DeserializeOwned>(&self, key: &str) -> Result<T, Problem> {
        self.object()?.require(key).map_err(Problem::malformed_answer)
    }
}

struct Failure {
    problem: Box<Problem>,
    retry: bool,
    retry_after: Option<Duration>,
}

impl Api {
    pub fn new(
        upstream: Arc<Upstream>,
        dialect: &'static Dialect,
        caller: &HeaderMap,
        budgets: Arc<Budgets>,
        poll_interval: Duration,
    ) -> Self {
        let mut headers = HeaderMap::new();
        for name in dialect.credential_headers {
            for value in caller.get_all(*name) {
                let mut value = value.clone();
                value.set_sensitive(true);
                headers.append(HeaderName::from_static(name), value);
            }
        }
        let token = (upstream.origin().authority(), headers.values().collect::<Vec<_>>());
        let pace = Arc::new(Pace::new(budgets, token, dialect.calls_a_minute, poll_interval));
        Self { upstream, dialect, headers, poll_interval, pace, relays_errors: false, remembered: None }
    }

    pub fn pace(&self) -> Arc<Pace> {
        self.pace.clone()
    }

    /// The same API, for reads on a client's behalf. An error, a 404 too, is the client's to see and retry.
    #[must_use]
    pub fn for_client(&self) -> Self {
        Self { relays_errors: true, ..self.clone() }
    }

    /// The same API, which answers a GET as it did the first time. For checks that ask the same about each pool.
    #[must_use]
    pub fn remembering(&self) -> Self {
        Self { remembered: Some(Arc::default()), ..self.clone() }
    }

    /// The same API, with one more header on each call.
    #[must_use]
    pub fn with_header(&self, name: &'static str, value: Option<&HeaderValue>) -> Self {
        let mut api = self.clone();
        api.headers.extend(value.map(|value| (HeaderName::from_static(name), value.clone())));
        api
    }

    /// A GET of something that should exist.
    pub async fn get(&self, path: &str) -> Result<Reply, Problem> {
        self.call(Method::GET, path, None).await
    }

    /// As [`Self::get`], for a kubeconfig, which may rightly hold the caller's own token.
    pub async fn get_secret(&self, path: &str) -> Result<Reply, Problem> {
        let response = self.call_with_retries(&Method::GET, path, None).await?.ok_or_else(|| missing(path))?;
        Ok(Reply { body: response.into_body(), request_id: None })
    }

    /// A GET, or `None` for a 404.
    pub async fn find(&self, path: &str) -> Result<Option<Reply>, Problem> {
        Ok(self.call_with_retries(&Method::GET, path, None).await?.map(|response| self.reply(&response)))
    }

    /// A DELETE, which succeeds too if the object was already gone. Returns the cloud's id for the request.
    pub async fn delete(&self, path: &str, body: Option<&Object>) -> Result<Option<String>, Problem> {
        let response = self.call_with_retries(&Method::DELETE, path, body).await?;
        Ok(response.and_then(|response| self.reply(&response).request_id))
    }

    /// A call on something that should exist. A 404 becomes a conflict, because providers take a 404 for success.
    pub async fn call(&self, method: Method, path: &str, body: Option<&Object>) -> Result<Reply, Problem> {
        if body.is_some_and(|body| body.to_string().contains(HIDDEN)) {
            let reason = "a field of the pool or cluster holds the API token, which poolshim does not copy";
            return Err(Problem::new(Code::InvalidChange, reason).hint("Use another token for this change"));
        }
        Ok(self.reply(&self.call_with_retries(&method, path, body).await?.ok_or_else(|| missing(path))?))
    }

    /// Retries with jittered backoff, but never repeats a POST or PATCH that the cloud may have carried out.
    async fn call_with_retries(&self, method: &Method, path: &str, body: Option<&Object>) -> Outcome {
        let remembered = self.remembered.as_ref().filter(|_| method == Method::GET);
        if let Some(outcome) = remembered.and_then(|remembered| remembered.lock().get(path).cloned()) {
            return outcome;
        }
        let outcome = (|| self.attempt(method, path, body))
            .retry(backoff(self.poll_interval))
            .when(|failure| failure.retry && !self.relays_errors)
            .adjust(|failure, delay| match failure.retry_after {
                Some(asked) if asked > LONGEST_RETRY_AFTER => None,
                asked => delay.map(|delay| delay.max(asked.unwrap_or_default())),
            })
            .await
            .map_err(|failure| *failure.problem);
        if let Some(remembered) = remembered {
            remembered.lock().insert(path.to_owned(), outcome.clone());
        }
        outcome
    }

    async fn attempt(
        &self,
        method: &Method,
        path: &str,
        body: Option<&Object>,
    ) -> Result<Option<Response<Bytes>>, Failure> {
        let response = self.send_doubting(method, path, body).await.map_err(|problem| Failure {
            retry: self.pace.spent_for() <= LONGEST_RETRY_AFTER
                && (problem.code == Code::UpstreamUnreachable || (problem.is_transient() && method.is_idempotent())),
            retry_after: None,
            problem: problem.into(),
        })?;
        let status = response.status();
        if status.is_success() || (status == StatusCode::NOT_FOUND && !self.relays_errors) {
            return Ok(status.is_success().then_some(response));
        }
        let throttled = status == StatusCode::TOO_MANY_REQUESTS;
        let said = format!("the cloud answered {method} {path} with {}: {}", status.as_u16(), self.reason(&response));
        let problem = if status.is_client_error() && !throttled {
            Problem::new(Code::CloudRefused, said).with_status(status)
        } else {
            Problem::new(Code::UpstreamFailed, said)
        };
        let retry_after = response.headers().get(header::RETRY_AFTER);
        Err(Failure {
            retry: throttled || (status.is_server_error() && method.is_idempotent()),
            retry_after: retry_after.and_then(|value| value.to_str().ok()?.parse().ok()).map(Duration::from_secs),
            problem: Box::new(if self.relays_errors {
                problem.with_detail(HttpDetail::CloudAnswer(response))
            } else {
                problem
            }),
        })
    }

    /// A 404 or a 409 is believed only when it comes twice. Either says that the call had no effect. An update
    /// that gets a 409 is not repeated as it is, since it could undo the write that came first.
    async fn send_doubting(
        &self,
        method: &Method,
        path: &str,
        body: Option<&Object>,
    ) -> Result<Response<Bytes>, Problem> {
        let response = self.send(method, path, body).await?;
        match response.status() {
            StatusCode::CONFLICT if matches!(*method, Method::PUT | Method::PATCH) => Ok(response),
            StatusCode::NOT_FOUND | StatusCode::CONFLICT => self.send(method, path, body).await,
            _ => Ok(response),
        }
    }

    async fn send(&self, method: &Method, path: &str, body: Option<&Object>) -> Result<Response<Bytes>, Problem> {
        match self.pace.spent_for() {
            wait if wait.is_zero() || self.relays_errors => {}
            wait if wait <= LONGEST_RETRY_AFTER => tokio::time::sleep(wait).await,
            // An operation waits this out itself, where it can be interrupted.
            wait => {
                let reason = format!("the token's rate limit is spent for {} more minutes", wait.as_secs() / 60);
                return Err(Problem::new(Code::UpstreamFailed, reason));
            }
        }
        self.pace.take_turn(method.is_safe()).await;
        if let Some(guard) = WRITE_GUARD.try_get().ok().filter(|_| !method.is_safe()) {
            guard().await?;
        }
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

    /// Any part of an answer may end in a log or the journal, so credentials are taken out before it is read.
    fn reply(&self, response: &Response<Bytes>) -> Reply {
        let request_id = response.headers().get("x-request-id").map(|id| Bytes::copy_from_slice(id.as_bytes()));
        Reply {
            body: self.without_credentials(response.body().clone()),
            request_id: request_id.map(|id| excerpt(&String::from_utf8_lossy(&self.without_credentials(id)), 100)),
        }
    }

    /// The cloud's own words, from an answer to the client, as they may appear in a message.
    pub fn quote(&self, words: String) -> String {
        quoted(&String::from_utf8_lossy(&self.without_credentials(words.into())))
    }

    fn without_credentials(&self, mut bytes: Bytes) -> Bytes {
        let values = self.headers.values().filter(|value| value.is_sensitive());
        let secrets = values.filter_map(|value| value.to_str().ok()?.split_whitespace().last());
        for secret in secrets.filter(|secret| secret.len() >= SHORTEST_SECRET) {
            if memchr::memmem::find(&bytes, secret.as_bytes()).is_some() {
                bytes = String::from_utf8_lossy(&bytes).replace(secret, HIDDEN).into();
            }
        }
        bytes
    }

    /// The cloud's own words for an error.
    fn reason(&self, response: &Response<Bytes>) -> String {
        let body: Option<Value> = self.reply(response).parse().ok();
        let reason = body.as_ref().and_then(|body| body.pointer(self.dialect.reason_pointer)?.as_str());
        excerpt(reason.unwrap_or("no reason given"), 500)
    }
}

fn missing(path: &str) -> Problem {
    Problem::new(Code::Missing, format!("{path} no longer exists"))
}
