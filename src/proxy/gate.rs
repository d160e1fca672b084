//! What every request must satisfy, judged on its head alone.

use http::{HeaderMap, Method, Request, Version, header, uri::Authority};

use super::headers::tokens;
use crate::{
    config::{Host, answers_to},
    model::{Code, Problem, quoted},
    upstream::PSEUDONYM,
};

pub struct Gate {
    pub allowed_hosts: Vec<Host>,
    /// Whether the port listens beyond loopback.
    pub is_exposed: bool,
    pub header_bytes: usize,
}

impl Gate {
    pub fn admit<B>(&self, request: &Request<B>) -> Result<(), Problem> {
        let headers = request.headers();
        // hyper's own limit is on a buffer that grows in leaps.
        if headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>() > self.header_bytes {
            let reason = format!("the header fields are over {} bytes (`limits.header_bytes`)", self.header_bytes);
            return Err(Problem::refusal(Code::HeadTooLarge, reason));
        }
        // TRACE echoes credentials.
        if matches!(*request.method(), Method::CONNECT | Method::TRACE) {
            return Err(Problem::method_not_allowed(request.method(), "GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS"));
        }
        if tokens(headers, &header::VIA).any(|hop| memchr::memmem::find(hop, PSEUDONYM.as_bytes()).is_some()) {
            return Err(Problem::new(
                Code::Loop,
                "the request came back to poolshim: `upstream` leads to poolshim itself",
            ));
        }
        if has_unknown_transfer_coding(headers) {
            return Err(Problem::refusal(Code::BadRequest, "the only `Transfer-Encoding` supported is `chunked`"));
        }

        let authority = authority(request)?;
        let host = authority.host();
        if !answers_to(host, &self.allowed_hosts, self.is_exposed) {
            let reason =
                format!("{} is not a name of this poolshim; add it to `allowed_hosts` if it should be", quoted(host));
            return Err(Problem::refusal(Code::ForeignHost, reason));
        }
        let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, rest)| authority == rest);
        if !headers.get_all(header::ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(is_own)) {
            return Err(Problem::refusal(Code::ForeignOrigin, "requests from web pages are not accepted"));
        }
        Ok(())
    }
}

/// The name that the client knows us by (RFC 9112 3.2).
fn authority<B>(request: &Request<B>) -> Result<Authority, Problem> {
    let mut fields = request.headers().get_all(header::HOST).iter();
    let host = match (fields.next(), fields.next()) {
        (Some(host), None) => Authority::try_from(host.as_bytes()).ok(),
        (None, _) if request.version() == Version::HTTP_10 => Some(Authority::from_static("localhost")),
        (None, _) if request.version() == Version::HTTP_2 => request.uri().authority().cloned(),
        _ => None,
    };
    host.map(|host| request.uri().authority().cloned().unwrap_or(host))
        .filter(|authority| !authority.as_str().contains('@'))
        .ok_or_else(|| Problem::refusal(Code::BadRequest, "the request needs exactly one valid `Host`"))
}

/// hyper undoes `chunked` only; any other coding would be passed on unlabelled.
pub fn has_unknown_transfer_coding(headers: &HeaderMap) -> bool {
    tokens(headers, &header::TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"chunked"))
}
