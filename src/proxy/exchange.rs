//! One client request, and the things an adapter may do with it.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header, request};
use serde::Serialize;

use super::{Answer, Decision, Front, Rewrite, gate, headers, path};
use crate::{
    model::{Code, Malformed, Object, Problem, excerpt, text},
    upstream::{self, Body, Inspected, Upstream},
};

/// Marks a response that is not the cloud's own, word for word.
const ANSWER: &str = "poolshim-answer";
const OWN: HeaderValue = HeaderValue::from_static("own");
const EDITED: HeaderValue = HeaderValue::from_static("edited");

pub struct Exchange {
    cloud: Arc<str>,
    head: request::Parts,
    body: Body,
    relink: Relink,
    request_bytes: usize,
    /// What was changed on the way, for the log.
    changes: Vec<&'static str>,
}

/// Turns a URL that points at the upstream into one that points at this proxy.
#[derive(Clone)]
pub struct Relink {
    upstream: Arc<Upstream>,
    own_scheme: &'static str,
    own_host: Option<HeaderValue>,
}

impl Relink {
    pub fn url(&self, url: &str) -> Option<String> {
        let rest = self.upstream.origin().strip_from(url)?;
        Some(format!("{}://{}{rest}", self.own_scheme, self.own_host.as_ref()?.to_str().ok()?))
    }
}

impl Exchange {
    pub(super) fn new(front: &Front, request: Request<Body>, own_scheme: &'static str) -> Self {
        let (mut head, body) = request.into_parts();
        let own_host = match head.uri.authority() {
            Some(authority) => authority.as_str().parse().ok(),
            None => head.headers.get(header::HOST).cloned(),
        };
        headers::prepare_request(&mut head, &body);
        Self {
            cloud: front.name.clone(),
            head,
            body,
            relink: Relink { upstream: front.upstream.clone(), own_scheme, own_host },
            request_bytes: front.request_bytes,
            changes: Vec::new(),
        }
    }

    pub fn method(&self) -> &Method {
        &self.head.method
    }

    pub fn headers(&self) -> &HeaderMap {
        &self.head.headers
    }

    pub fn user_agent(&self) -> String {
        let agent = self.head.headers.get(header::USER_AGENT);
        agent.map_or_default(|agent| String::from_utf8_lossy(agent.as_bytes()).to_lowercase())
    }

    /// The path, decoded.
    pub fn path(&self) -> String {
        path::decode(self.head.uri.path()).into_owned()
    }

    pub(super) fn raw_path(&self) -> &str {
        self.head.uri.path()
    }

    pub fn query(&self) -> &str {
        self.head.uri.query().unwrap_or_default()
    }

    /// Marks the request as decided on here. Returns `false` if another poolshim came first, whose decision must stand,
    /// and which needs the marks in the answer.
    pub(super) fn claim(&mut self) -> bool {
        self.head.extensions.insert(Inspected);
        !headers::tokens(&self.head.headers, &header::VIA).any(Inspected::is_told_by)
    }

    /// Sends the request to another of the cloud's services.
    pub fn set_upstream(&mut self, upstream: Arc<Upstream>) {
        // A poolshim there must tell the services apart too, or a password would go to the wrong one.
        self.head.extensions.remove::<Inspected>();
        self.relink.upstream = upstream;
    }

    pub fn relink(&self) -> Relink {
        self.relink.clone()
    }

    /// Reads the body as a JSON object. Its bytes are kept for [`forward`](Self::forward).
    pub async fn read_object(&mut self) -> Result<Object, Problem> {
        if upstream::is_compressed(&self.head.headers) {
            let reason =
                "poolshim must read this body and cannot while it is compressed; send it without `Content-Encoding`";
            return Err(Problem::refusal(Code::CompressedBody, reason));
        }
        let limit = self.request_bytes;
        let bytes = std::mem::replace(&mut self.body, Body::EMPTY).read(limit).await?.ok_or_else(|| {
            Problem::refusal(
                Code::BodyTooLarge,
                format!("the request body is over {limit} bytes (`limits.request_bytes`)"),
            )
        })?;
        let text =
            text::decode(&bytes).ok_or_else(|| Problem::malformed_request(Malformed("it is not UTF-8".into())))?;
        let object = Object::parse_strictly(text.as_bytes()).map_err(Problem::malformed_request)?;
        self.head.headers.remove(header::TRANSFER_ENCODING);
        if text.as_bytes() == bytes {
            self.body = Body::Whole(bytes.clone());
        } else {
            self.set_bytes(text.into_owned().into(), "dropped a byte order mark")?;
        }
        Ok(object)
    }

    pub fn rewritten(mut self, rewrites: impl IntoIterator<Item = Rewrite>) -> Result<Self, Problem> {
        for rewrite in rewrites {
            match rewrite {
                Rewrite::Method(method, why) => self.set_method(method, why),
                Rewrite::Path(path, why) => self.set_path(&path, why),
                Rewrite::Body(body, why) => self.set_body(&body, why),
            }?;
        }
        Ok(self)
    }

    pub(super) fn set_body(&mut self, body: &Object, why: &'static str) -> Result<(), Problem> {
        self.head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.set_bytes(body.to_bytes(), why)
    }

    fn set_bytes(&mut self, bytes: Bytes, why: &'static str) -> Result<(), Problem> {
        headers::describe_new_body(&mut self.head.headers, bytes.len());
        self.body = Body::Whole(bytes);
        self.note_change(why)
    }

    pub(super) fn set_method(&mut self, method: Method, why: &'static str) -> Result<(), Problem> {
        self.head.method = method;
        self.note_change(why)
    }

    /// Replaces the path with one that is already escaped. The query stays.
    pub(super) fn set_path(&mut self, path: &str, why: &'static str) -> Result<(), Problem> {
        let target = self.head.uri.query().map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
        self.head.uri = target.parse().map_err(|_| Problem::refusal(Code::BadRequest, "the path is too long"))?;
        self.note_change(why)
    }

    fn note_change(&mut self, why: &'static str) -> Result<(), Problem> {
        if !self.changes.contains(&why) {
            self.changes.push(why);
        }
        self.require_unsigned()
    }

    /// To be called before doing anything other than what the request literally says.
    pub fn require_unsigned(&self) -> Result<(), Problem> {
        if headers::is_signed(&self.head.headers) {
            let reason = "this request needs translating, which would break its signature; send it unsigned";
            return Err(Problem::refusal(Code::SignedRequest, reason));
        }
        Ok(())
    }

    /// Sends the request on and streams the answer back.
    pub async fn forward(self) -> Answer {
        let (request, trip) = self.depart();
        trip.arrive(trip.relink.upstream.send(request).await?)
    }

    /// Sends the request on and buffers the answer, to be inspected and then given to [`relay`](super::relay).
    pub async fn fetch(self) -> Result<Response<Bytes>, Problem> {
        let (request, trip) = self.depart();
        trip.arrive(trip.relink.upstream.fetch(request).await?)
    }

    fn depart(self) -> (Request<Body>, Trip) {
        let Self { cloud, head, body, relink, changes, .. } = self;
        let trip = Trip { cloud, method: head.method.clone(), uri: head.uri.clone(), relink, changes };
        (Request::from_parts(head, body), trip)
    }
}

/// What outlives the request on its way upstream.
struct Trip {
    cloud: Arc<str>,
    method: Method,
    uri: http::Uri,
    relink: Relink,
    changes: Vec<&'static str>,
}

impl Trip {
    fn arrive<B>(&self, mut response: Response<B>) -> Result<Response<B>, Problem> {
        if gate::has_unknown_transfer_coding(response.headers()) {
            return Err(Problem::new(
                Code::UpstreamFailed,
                "the cloud used a `Transfer-Encoding` other than `chunked`",
            ));
        }
        headers::drop_hop_by_hop(response.headers_mut());
        headers::relink(response.headers_mut(), |url| self.relink.url(url));

        // The query is left out: it can hold credentials.
        let (cloud, method, status) = (&*self.cloud, &self.method, response.status().as_u16());
        let path = || excerpt(self.uri.path(), 200);
        if self.changes.is_empty() {
            tracing::debug!(cloud, %method, path = path(), status, "forwarded");
        } else {
            tracing::info!(cloud, %method, path = path(), status, change = self.changes.join("; "), "translated");
            response.extensions_mut().insert(Decision::Translated);
        }
        Ok(response)
    }
}

/// Whether an answer is the cloud's own, word for word.
pub fn is_verbatim(response: &Response<Body>) -> bool {
    !response.headers().contains_key(ANSWER)
}

/// An answer of poolshim's own making.
pub fn json_response(status: StatusCode, body: &impl Serialize) -> Response<Body> {
    let mut response = edited(Response::new(Bytes::new()), body);
    *response.status_mut() = status;
    as_own(response)
}

/// Gives a success the status that the client demands.
pub fn restate_success(response: &mut Response<Body>, status: StatusCode) {
    if response.status().is_success() && response.status() != status {
        if response.status() == StatusCode::NO_CONTENT {
            response.headers_mut().remove(header::CONTENT_LENGTH);
        }
        *response.status_mut() = status;
        response.extensions_mut().remove::<hyper::ext::ReasonPhrase>();
        response.headers_mut().entry(ANSWER).or_insert(EDITED);
        response.extensions_mut().get_or_insert(Decision::Translated);
    }
}

/// A 204 of poolshim's own making.
pub fn no_content() -> Response<Body> {
    let mut response = Response::new(Body::EMPTY);
    *response.status_mut() = StatusCode::NO_CONTENT;
    as_own(response)
}

fn as_own(mut response: Response<Body>) -> Response<Body> {
    response.headers_mut().insert(ANSWER, OWN);
    response.extensions_mut().insert(Decision::Answered);
    response
}

/// The cloud's answer with another body.
pub fn edited(response: Response<Bytes>, body: &impl Serialize) -> Response<Body> {
    let bytes = Bytes::from(serde_json::to_vec(body).expect("our values have string keys"));
    let mut response = super::relay(response);
    let headers = response.headers_mut();
    headers::describe_new_body(headers, bytes.len());
    // Without a charset: some clients compare the whole value.
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(ANSWER, EDITED);
    response.extensions_mut().insert(Decision::Translated);
    response.map(|_| Body::Whole(bytes))
}
