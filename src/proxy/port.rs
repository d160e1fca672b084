//! The ports that `serve` opens, and what can be wrong with them.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, bail, ensure};
use tokio::net::{TcpListener, TcpSocket};

use crate::{
    config::{Origin, Settings, address_in, is_loopback},
    proxy::Configured,
};

/// The system lowers this to its own limit.
const BACKLOG: u32 = 4096;

pub struct Port {
    pub address: SocketAddr,
    /// Its setting, and where that came from.
    cited: String,
}

impl Port {
    pub fn admin(settings: &Settings) -> Self {
        Self { address: settings.admin_listen, cited: settings.provenance.cite("admin_listen") }
    }

    pub fn plain(settings: &Settings, cloud: &Configured) -> Self {
        Self { address: cloud.listen, cited: cite(settings, cloud, "listen") }
    }

    pub fn tls(settings: &Settings, cloud: &Configured) -> Option<Self> {
        Some(Self { address: cloud.given.tls_listen?, cited: cite(settings, cloud, "tls_listen") })
    }

    /// Whether `serve` with these settings would answer for this `cloud` at that `origin`.
    pub fn is_gateway(settings: &Settings, cloud: &Configured, origin: &Origin) -> bool {
        let mut ports = [Self::plain(settings, cloud)].into_iter().chain(Self::tls(settings, cloud));
        ports.any(|port| leads_to(origin, port.address))
    }

    /// Every port of `serve`, unless two collide or an upstream is one of them.
    pub fn all(settings: &Settings, clouds: &[Configured]) -> anyhow::Result<Vec<Self>> {
        let of_clouds =
            clouds.iter().flat_map(|cloud| [Some(Self::plain(settings, cloud)), Self::tls(settings, cloud)]);
        let ports: Vec<_> = [Self::admin(settings)].into_iter().chain(of_clouds.flatten()).collect();
        for (index, Self { address, cited }) in ports.iter().enumerate() {
            if let Some(other) = ports[..index].iter().find(|other| collide(other.address, *address)) {
                bail!("{cited} is {address}, which another listener has too: {}", other.cited);
            }
        }
        for cloud in clouds {
            for (setting, origin) in [("upstream", Some(&cloud.origin)), ("keystone", cloud.given.keystone.as_ref())] {
                if let Some(own) = ports.iter().find(|port| origin.is_some_and(|to| leads_to(to, port.address))) {
                    bail!(
                        "{} is poolshim itself, at {}\nhint: it names the cloud's own API; clients are pointed at `listen`",
                        cite(settings, cloud, setting),
                        own.cited
                    );
                }
            }
        }
        ensure!(
            settings.tls.cert_file.is_none() || clouds.iter().any(|cloud| cloud.given.tls_listen.is_some()),
            "{} is not used: no cloud has a `tls_listen`",
            settings.provenance.cite("tls.cert_file")
        );
        Ok(ports)
    }

    pub fn open(&self) -> anyhow::Result<TcpListener> {
        self.claim()?.listen(BACKLOG).with_context(|| self.failure())
    }

    /// Fails as [`open`](Self::open) would, but accepts no connection.
    pub fn claim(&self) -> anyhow::Result<TcpSocket> {
        let bind = || {
            let socket = if self.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(self.address).map(|()| socket)
        };
        bind().with_context(|| self.failure())
    }

    fn failure(&self) -> String {
        format!("cannot listen on {}, as set by {}", self.address, self.cited)
    }
}

fn cite(settings: &Settings, cloud: &Configured, setting: &str) -> String {
    settings.provenance.cite(&format!("clouds.{}.{setting}", cloud.name))
}

/// Whether a listener takes connections to an address of this machine. `[::]` takes IPv4 too.
fn covers(listen: SocketAddr, address: SocketAddr) -> bool {
    let is_wildcard = listen.ip().is_unspecified() && (listen.is_ipv6() || address.is_ipv4());
    listen.port() != 0 && listen.port() == address.port() && (is_wildcard || listen.ip() == address.ip())
}

fn collide(one: SocketAddr, other: SocketAddr) -> bool {
    covers(one, other) || covers(other, one)
}

/// Judged without DNS. A loop through any other name is caught by `Via`.
fn leads_to(upstream: &Origin, listen: SocketAddr) -> bool {
    let (host, port) = (upstream.authority().host(), upstream.port());
    match address_in(host) {
        Some(address) if !address.is_loopback() => listen == (address, port).into(),
        Some(address) => covers(listen, (address, port).into()),
        None => {
            let localhost = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
            is_loopback(host) && localhost.into_iter().any(|address| covers(listen, address))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upstream_is_a_listener_only_if_its_connections_would_arrive_there() {
        for (upstream, listen, is_itself) in [
            ("http://LocalHost:7801/v2", "127.0.0.1:7801", true),
            ("http://127.0.0.2:7801", "0.0.0.0:7801", true),
            ("http://127.0.0.1:7801", "[::]:7801", true),
            ("https://192.0.2.1", "192.0.2.1:443", true),
            ("http://127.0.0.2:7801", "127.0.0.1:7801", false),
            ("http://[::1]:7801", "0.0.0.0:7801", false),
            ("http://127.0.0.1:7802", "127.0.0.1:7801", false),
            ("https://192.0.2.1", "0.0.0.0:443", false),
            ("https://cloud.test", "0.0.0.0:443", false),
        ] {
            assert_eq!(leads_to(&upstream.parse().unwrap(), listen.parse().unwrap()), is_itself, "{upstream} {listen}");
        }
    }
}
