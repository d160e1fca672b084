//! Wires the settings into running listeners, and stops them again.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use anyhow::Context;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tracing::field::display;

use crate::{
    clouds,
    config::Settings,
    engine::{Engine, Entry, Journal},
    model::printable,
    proxy::{Admin, Hub, Metrics, Port, Server, TlsIdentity},
};

/// The engine, and the listeners in front of it. Dropping it stops them.
pub struct Gateway {
    hub: Hub,
    addresses: BTreeMap<String, SocketAddr>,
    stop: DropGuard,
    /// Outlasts the rest, to report that poolshim is stopping.
    stop_admin: DropGuard,
}

impl Gateway {
    /// With no port open yet.
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let journal = Journal::open(&settings.state_directory()?);
        let journal = journal.with_context(|| format!("cannot use {}", settings.provenance.cite("state_dir")))?;
        let stop = CancellationToken::new();
        let engine = Engine::new(journal, settings.replace.clone(), stop.clone());
        Ok(Self {
            hub: Hub {
                settings: Arc::new(settings.clone()),
                engine,
                stop: stop.clone(),
                requests: TaskTracker::new(),
                metrics: Metrics::default(),
            },
            addresses: BTreeMap::new(),
            stop: stop.drop_guard(),
            stop_admin: CancellationToken::new().drop_guard(),
        })
    }

    /// With every configured cloud on its ports, and the admin port.
    pub fn start(settings: &Settings) -> anyhow::Result<Self> {
        let (clouds, identity) = (clouds::configured(settings)?, TlsIdentity::of(settings)?);
        let mut gateway = Self::new(settings)?;
        let (hub, mut served) = (&gateway.hub, Vec::new());
        for cloud in &clouds {
            let (upstream, adapter) = cloud.connect(settings, hub.engine.clone(), None)?;
            let front = hub.front(cloud, upstream, adapter);
            let listen = hub.serve(front.clone(), &Port::plain(settings, cloud), None)?;
            let secured = Port::tls(settings, cloud).zip(identity.as_ref());
            let tls_listen = secured.map(|(port, identity)| hub.serve(front, &port, Some(identity))).transpose()?;
            served.push((cloud, listen, tls_listen));
        }
        let listener = Port::admin(settings).open()?;
        let admin_address = listener.local_addr()?;
        // Only now: a start that fails for a busy port must leave the running one's file alone.
        let authority = identity.and_then(|identity| identity.authority);
        let ca_file = authority.as_ref().map(|authority| publish(authority, settings)).transpose()?;
        let admin = Admin {
            journal: hub.engine.journal().clone(),
            stopping: hub.stop.clone(),
            metrics: hub.metrics.clone(),
            clouds: clouds.iter().map(|cloud| cloud.name.clone()).collect(),
            authority,
        };
        let admin = Arc::new(admin.into_router());
        Server::spawn(admin, listener, None, settings, gateway.stop_admin.token().clone(), &TaskTracker::new());

        for (cloud, listen, tls_listen) in served {
            let (upstream, tls_listen) = (&cloud.origin, tls_listen.map(display));
            let deletes = cloud.deletes().map(|deletes| format!("{deletes:?}").to_lowercase());
            tracing::info!(cloud = cloud.name, %listen, tls_listen, %upstream, deletes, "serving");
            gateway.addresses.insert(cloud.name.clone(), listen);
        }
        tracing::info!(admin = %admin_address, ca_file, "ready");
        Ok(gateway)
    }

    pub fn hub(&self) -> &Hub {
        &self.hub
    }

    /// Where each cloud is served, by its name in the settings.
    pub fn addresses(&self) -> &BTreeMap<String, SocketAddr> {
        &self.addresses
    }

    /// Stops accepting, lets requests finish and operations park, and returns by the deadline.
    /// It logs what is left unsettled, of the entries that `matter`.
    pub async fn shut_down(self, matter: impl Fn(&Entry) -> bool) {
        let Hub { settings, engine, requests, .. } = &self.hub;
        drop(self.stop);
        requests.close();
        let quiet = async { (requests.wait().await, engine.idle().await) };
        if tokio::time::timeout(settings.timeouts.shutdown, quiet).await.is_err() {
            tracing::warn!("requests were still under way at `timeouts.shutdown`");
        }
        for entry in engine.journal().unsettled().await.unwrap_or_default().into_iter().filter(matter) {
            let state: &str = entry.state.into();
            tracing::warn!(state, cloud = entry.cloud, cluster = entry.cluster, summary = entry.summary, "not settled");
            engine.journal().warn_of_missing_pool(&entry).await;
        }
    }
}

/// Writes a generated authority's certificate where clients on this machine find it, and returns where.
fn publish(authority: &str, settings: &Settings) -> anyhow::Result<String> {
    let path = settings.state_directory()?.join("ca.pem");
    let shown = printable(&path.to_string_lossy());
    std::fs::write(&path, authority).with_context(|| format!("cannot write `{shown}`"))?;
    Ok(shown)
}
