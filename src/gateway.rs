//! Wires the settings into running listeners, and stops them again.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use anyhow::Context;
use tokio::net::TcpListener;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{
    clouds::Configured,
    config::Settings,
    engine::{Engine, Journal},
    proxy::{Admin, Front, Server},
};

/// Every configured cloud on its port, and the admin port. Dropping it stops them.
pub struct Gateway {
    addresses: BTreeMap<String, SocketAddr>,
    journal: Journal,
    tasks: TaskTracker,
    deadline: Duration,
    stop: DropGuard,
    /// Outlasts the rest, to report that poolshim is stopping.
    _stop_admin: DropGuard,
}

impl Gateway {
    pub async fn start(settings: &Settings) -> anyhow::Result<Self> {
        let clouds = Configured::all(settings)?;
        let journal = Journal::open(&settings.state_directory()?)?;
        let (stop, stop_admin) = (CancellationToken::new(), CancellationToken::new());
        let guards = (stop.clone().drop_guard(), stop_admin.clone().drop_guard());
        let tasks = TaskTracker::new();
        let engine = Engine::new(journal.clone(), settings.replace, stop.clone(), tasks.clone());

        let mut addresses = BTreeMap::new();
        for cloud in &clouds {
            let (upstream, adapter) = cloud.connect(settings, engine.clone())?;
            let listener = bind(cloud.listen, &format!("clouds.{}.listen", cloud.name)).await?;
            addresses.insert(cloud.name.clone(), listener.local_addr()?);
            let front = Front::new(&cloud.name, upstream, adapter, cloud.given.rules.clone(), &settings.limits);
            Server::spawn(front, listener, settings, stop.clone(), &tasks);
        }
        let listener = bind(settings.admin_listen, "admin_listen").await?;
        let admin_address = listener.local_addr()?;
        let admin = Admin { journal: journal.clone(), stopping: stop };
        Server::spawn(admin, listener, settings, stop_admin, &TaskTracker::new());

        for cloud in &clouds {
            let (listen, upstream) = (addresses[&cloud.name], &cloud.origin);
            let deletes = cloud.deletes().map(|deletes| format!("{deletes:?}").to_lowercase());
            tracing::info!(cloud = cloud.name, %listen, %upstream, deletes, "serving");
        }
        tracing::info!(admin = %admin_address, "ready");
        let deadline = settings.timeouts.shutdown;
        Ok(Self { addresses, journal, tasks, deadline, stop: guards.0, _stop_admin: guards.1 })
    }

    /// Where each cloud is served, by its name in the settings.
    pub fn addresses(&self) -> &BTreeMap<String, SocketAddr> {
        &self.addresses
    }

    /// Stops accepting, lets requests finish and operations park, and returns by the deadline.
    pub async fn shut_down(self) {
        drop(self.stop);
        self.tasks.close();
        if tokio::time::timeout(self.deadline, self.tasks.wait()).await.is_err() {
            tracing::warn!("requests were still under way at `timeouts.shutdown`");
        }
        for entry in self.journal.unsettled().await.unwrap_or_default() {
            let state: &str = entry.state.into();
            tracing::warn!(state, cloud = entry.cloud, cluster = entry.cluster, summary = entry.summary, "not settled");
        }
    }
}

async fn bind(address: SocketAddr, setting: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} (`{setting}`)"))
}
