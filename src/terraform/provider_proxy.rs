//! The HTTP front of one provider instance.
//!
//! poolshim never works out a provider's credentials. It takes them from the provider's own requests,
//! so that profiles, Keystone and aliases need no code, and no token goes where it was not going.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, bail};
use async_trait::async_trait;
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Tree, Value, launch::Surroundings};
use crate::{
    config::{Origin, Settings},
    engine::{Account, Engine},
    model::{Object, Problem},
    proxy::{Adapter, Answer, Client, Configured, Exchange, Hub, Kind, OpenPort, PRIVATE_PORT, is_verbatim},
};

/// What comes before a cluster's id in an API's paths.
const COLLECTIONS: [&str; 2] = ["clusters", "services"];

/// A port that `run` has put in a variable for every client.
pub struct SharedPort {
    pub client: &'static Client,
    pub authority: String,
    /// What the variable said before.
    pub chosen: Option<Origin>,
}

/// Dropping it closes its ports.
pub struct ProviderProxy {
    this: Weak<Self>,
    hub: Hub,
    surroundings: Arc<Surroundings>,
    ports: Mutex<Vec<Port>>,
    /// Why the provider could not be pointed here.
    obstacle: Mutex<Option<String>>,
    has_begun: AtomicBool,
    _open: DropGuard,
}

struct Port {
    upstream: Origin,
    authority: String,
    listener: Arc<Listener>,
}

impl ProviderProxy {
    pub(super) fn new(surroundings: &Arc<Surroundings>, abort: CancellationToken) -> Arc<Self> {
        let mut hub = surroundings.hub.clone();
        (hub.stop, hub.engine) = (hub.stop.child_token(), hub.engine.aborted_by(abort));
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            _open: hub.stop.clone().drop_guard(),
            hub,
            surroundings: surroundings.clone(),
            ports: Mutex::default(),
            obstacle: Mutex::default(),
            has_begun: AtomicBool::new(false),
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.hub.settings
    }

    /// Ctrl-C in Terraform aborts the operations that this starts.
    pub(super) fn engine(&self) -> &Engine {
        &self.hub.engine
    }

    /// As Terraform and the provider have it.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.surroundings.invocation.variable(name)
    }

    /// As the provider would find it.
    pub fn path(&self, path: &str) -> PathBuf {
        self.surroundings.invocation.working_directory().join(path)
    }

    /// The endpoint in the provider block's `attribute`, or else in the environment.
    pub fn chosen(&self, block: &Value, attribute: &str, client: &Client) -> anyhow::Result<Option<Origin>> {
        let chosen = match &block[attribute] {
            value if value.is_unknown() => bail!("the provider's `{attribute}` is not known until the apply"),
            value => match value.text() {
                Some(url) => Some(client.parse(&url, attribute)?),
                None => client.chosen(&|name| self.variable(name))?,
            },
        };
        let is_shared =
            |port: &&SharedPort| chosen.as_ref().is_some_and(|chosen| *chosen.authority() == *port.authority);
        Ok(self.surroundings.shared.iter().find(is_shared).map_or(chosen.clone(), |port| port.chosen.clone()))
    }

    /// Points the provider block's `attribute` at a port that leads where it led. `files` are as for
    /// [`Client::cloud`].
    pub fn redirect(
        &self,
        block: &mut Value,
        attribute: &str,
        kind: &'static Kind,
        client: &Client,
        files: &[PathBuf],
    ) -> anyhow::Result<()> {
        let cloud = client.cloud(self.settings(), kind, self.chosen(block, attribute, client)?, files)?;
        block.set(&[attribute.into()], self.open(cloud)?.into());
        Ok(())
    }

    /// Returns the URL of a port for this cloud.
    pub fn open(&self, mut cloud: Configured) -> anyhow::Result<String> {
        let mut ports = self.ports.lock();
        if let Some(port) = ports.iter().find(|port| port.upstream == cloud.origin) {
            return Ok(format!("http://{}", port.authority));
        }
        let (this, kind) = (self.this.clone(), cloud.kind);
        let open_port: OpenPort = Arc::new(move |url| {
            let (proxy, url) =
                (this.upgrade().context("Terraform has ended")?, url.parse().map_err(anyhow::Error::msg)?);
            proxy.open(Configured::for_client(proxy.settings(), kind, Some(url))?)
        });
        cloud.listen = PRIVATE_PORT;
        let (upstream, adapter) = cloud.connect(self.settings(), self.hub.engine.clone(), Some(open_port))?;
        let listener = Arc::new(Listener { cloud: adapter, heard: Mutex::default() });
        let address = self.hub.open_with(&cloud, upstream, listener.clone())?;
        ports.push(Port { upstream: cloud.origin, authority: address.to_string(), listener });
        Ok(format!("http://{address}"))
    }

    pub(super) fn note_obstacle(&self, error: &anyhow::Error) {
        *self.obstacle.lock() = Some(format!("{error:#}"));
    }

    /// Whether an answer about the cluster has needed editing, as it does once poolshim's marks are there.
    pub(super) fn has_seen_marks(&self, cluster: &str) -> bool {
        self.sightings(cluster).iter().any(|(_, sighting)| sighting.had_marks)
    }

    pub(super) fn has_seen(&self, cluster: &str) -> bool {
        !self.sightings(cluster).is_empty()
    }

    /// The cloud that the provider last asked about this cluster, with the credentials that it used.
    pub(super) fn account(&self, cluster: &str) -> anyhow::Result<Arc<dyn Account>> {
        match &self.sightings(cluster)[..] {
            [(cloud, sighting)] => cloud.account(&sighting.headers).context("this kind of cloud has no pools"),
            [] => {
                let obstacle = self.obstacle.lock().clone();
                let obstacle = obstacle.unwrap_or_else(|| "set the API's endpoint in the provider block".to_owned());
                bail!("the provider's requests do not pass through poolshim: {obstacle}")
            }
            _ => bail!("two regions have a cluster of this name; give each its own provider block"),
        }
    }

    /// Notes that a pool is about to change.
    pub(super) fn begin(&self) {
        self.has_begun.store(true, Ordering::Relaxed);
    }

    pub(super) fn has_begun(&self) -> bool {
        self.has_begun.load(Ordering::Relaxed)
    }

    fn sightings(&self, cluster: &str) -> Vec<(Arc<dyn Adapter>, Sighting)> {
        let sighting =
            |port: &Port| Some((port.listener.cloud.clone(), port.listener.heard.lock().get(cluster)?.clone()));
        self.ports.lock().iter().filter_map(sighting).collect()
    }
}

/// A cloud's adapter, with a record of the requests that it has handled for each cluster.
struct Listener {
    cloud: Arc<dyn Adapter>,
    /// By cluster.
    heard: Mutex<HashMap<String, Sighting>>,
}

#[derive(Clone, Default)]
struct Sighting {
    headers: HeaderMap,
    had_marks: bool,
}

#[async_trait]
impl Adapter for Listener {
    fn inspects(&self, path: &str) -> bool {
        self.cloud.inspects(path)
    }

    async fn handle(&self, exchange: Exchange) -> Answer {
        let (path, headers) = (exchange.path(), exchange.headers().clone());
        let handled = self.cloud.handle(exchange).await;
        if let Some(cluster) = path.split('/').skip_while(|segment| !COLLECTIONS.contains(segment)).nth(1) {
            let mut heard = self.heard.lock();
            let sighting = heard.entry(cluster.to_owned()).or_default();
            sighting.headers = headers;
            sighting.had_marks |= handled.as_ref().is_ok_and(|response| !is_verbatim(response));
        }
        handled
    }

    fn error_body(&self, problem: &Problem) -> Object {
        self.cloud.error_body(problem)
    }

    fn status(&self, problem: &Problem, method: &Method) -> StatusCode {
        self.cloud.status(problem, method)
    }
}
