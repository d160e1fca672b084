//! The names that clients know poolshim by.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    str::FromStr,
};

use rustls::pki_types::DnsName;
use serde::{Deserialize, Serialize};

/// What a sidecar is usually called. No public DNS name is a single label.
pub const SERVICE_NAME: &str = "poolshim";

/// A DNS name or an IP address, without a port. It prints as in a URL.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

/// The address in a host, as written in a URL.
pub fn address_in(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

/// Whether a host, as written in a URL, names this machine.
pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || address_in(host).is_some_and(|address| address.is_loopback())
}

/// Where this machine reaches a listener, which may be on every address.
pub fn reachable(listen: SocketAddr) -> SocketAddr {
    match listen.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listen.port()).into(),
        _ => listen,
    }
}

/// Whether a listener answers to a host, as written in a URL. An exposed one listens beyond loopback.
///
/// A web page can reach a listener through a DNS name of its own, but cannot hide that name. An
/// address, as probes and scrapers use, cannot be rebound. A hostile local network could rebind the
/// service name, which gains it nothing only where it can connect anyway.
pub fn answers_to(host: &str, allowed: &[Host], is_exposed: bool) -> bool {
    let is_listed = |listed: &Host| match listed {
        Host::Name(name) => name.eq_ignore_ascii_case(host),
        Host::Address(address) => address_in(host) == Some(*address),
    };
    is_loopback(host)
        || (is_exposed && (host.eq_ignore_ascii_case(SERVICE_NAME) || address_in(host).is_some()))
        || allowed.iter().any(is_listed)
}

impl FromStr for Host {
    // The text is never repeated in the error: a URL could hold a password.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        match address_in(text) {
            Some(address) => Ok(Self::Address(address)),
            None if DnsName::try_from(text).is_ok() => Ok(Self::Name(text.to_ascii_lowercase())),
            None => Err("expected a name or an IP address such as `poolshim`, without a scheme, port or `*`"),
        }
    }
}

impl TryFrom<String> for Host {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Host> for String {
    fn from(host: Host) -> Self {
        host.to_string()
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(formatter),
            Self::Address(IpAddr::V4(address)) => address.fmt(formatter),
            Self::Address(IpAddr::V6(address)) => write!(formatter, "[{address}]"),
        }
    }
}
