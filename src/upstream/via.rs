//! This process's entry in a request's `Via` field (RFC 9110 7.6.3).

use std::sync::LazyLock;

use http::{HeaderValue, Version, header::InvalidHeaderValue, request};

const PREFIX: &str = "poolshim-";
const INSPECTED: &str = " (inspected)";

/// Names this process, so that it can tell its own requests from another poolshim's.
pub static PSEUDONYM: LazyLock<String> = LazyLock::new(|| format!("{PREFIX}{:08x}", fastrand::u32(..)));

/// In a request's extensions: a cloud's adapter has decided on it. The entry's comment tells the next poolshim so.
#[derive(Clone)]
pub struct Inspected;

impl Inspected {
    /// Whether one entry of `Via` is that of a poolshim which has decided on the request.
    pub fn is_told_by(hop: &[u8]) -> bool {
        hop.ends_with(INSPECTED.as_bytes()) && memchr::memmem::find(hop, PREFIX.as_bytes()).is_some()
    }
}

/// The entries for HTTP/1.0, 1.1 and 2, each without and with the comment.
pub struct Via([[HeaderValue; 2]; 3]);

impl Via {
    pub fn new() -> Result<Self, InvalidHeaderValue> {
        let hop = |version, comment| HeaderValue::try_from(format!("{version} {}{comment}", *PSEUDONYM));
        let both = |version| Ok::<_, InvalidHeaderValue>([hop(version, "")?, hop(version, INSPECTED)?]);
        Ok(Self([both("1.0")?, both("1.1")?, both("2")?]))
    }

    /// For a request as it was received.
    pub fn hop(&self, head: &request::Parts) -> HeaderValue {
        let version = match head.version {
            Version::HTTP_10 => 0,
            Version::HTTP_2 => 2,
            _ => 1,
        };
        self.0[version][usize::from(head.extensions.get::<Inspected>().is_some())].clone()
    }
}
