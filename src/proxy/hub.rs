//! Opens a cloud's ports on a running engine.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Adapter, Configured, Front, Metrics, Port, Server, TlsIdentity};
use crate::{config::Settings, engine::Engine, upstream::Upstream};

/// Loopback, on a port that the system picks.
pub const PRIVATE_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// What every port of one process shares.
#[derive(Clone)]
pub struct Hub {
    pub settings: Arc<Settings>,
    pub engine: Engine,
    /// Closes the ports that were opened with it.
    pub stop: CancellationToken,
    pub requests: TaskTracker,
    pub metrics: Metrics,
}

impl Hub {
    /// Serves a cloud on its `listen` address, and returns the address that it got.
    pub fn open(&self, cloud: &Configured) -> anyhow::Result<SocketAddr> {
        let (upstream, adapter) = cloud.connect(&self.settings, self.engine.clone(), None)?;
        self.open_with(cloud, upstream, adapter)
    }

    pub fn open_with(
        &self,
        cloud: &Configured,
        upstream: Arc<Upstream>,
        adapter: Arc<dyn Adapter>,
    ) -> anyhow::Result<SocketAddr> {
        self.serve(self.front(cloud, upstream, adapter), &Port::plain(&self.settings, cloud), None)
    }

    pub fn front(&self, cloud: &Configured, upstream: Arc<Upstream>, adapter: Arc<dyn Adapter>) -> Arc<Front> {
        Front::new(&cloud.name, upstream, adapter, cloud.given.rules.clone(), &self.settings.limits, &self.metrics)
            .into()
    }

    pub fn serve(&self, front: Arc<Front>, port: &Port, identity: Option<&TlsIdentity>) -> anyhow::Result<SocketAddr> {
        let (listener, tls) = (port.open()?, identity.map(|identity| identity.acceptor.clone()));
        let address = listener.local_addr()?;
        Server::spawn(front, listener, tls, &self.settings, self.stop.clone(), &self.requests);
        Ok(address)
    }
}
