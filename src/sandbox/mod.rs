//! Simulated clouds with state, behind their real HTTP APIs, on loopback.
//!
//! Nothing here uses the adapters' code or types, so the two can disagree.

mod capacity;
mod client;
mod controls;
pub mod digitalocean;
mod fault;
mod fleet;
pub mod gridscale;
mod history;
pub mod kubernetes;
pub mod kubernikus;
pub mod linode;
mod server;
mod story;
#[cfg(test)]
mod tests;
mod view;
mod world;

use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderMap, Method};
use serde_json::Value;

pub use self::{
    capacity::Capacity,
    client::{Client, Received},
    fault::{Effect, Fault, Field},
    fleet::{Fleet, Machine},
    server::{Dormant, Sandbox},
    story::{Route, Scene, Stage, Story},
    view::View,
    world::Recorded,
};

/// One line registers a simulated cloud.
pub const KINDS: [&Kind; 4] = [&digitalocean::KIND, &linode::KIND, &gridscale::KIND, &kubernikus::KIND];

pub struct Kind {
    /// As the adapter calls itself.
    pub name: &'static str,
    /// Starts one with something in it to try things on.
    pub playground: fn() -> BoxFuture<'static, std::io::Result<Playground>>,
    /// The cloud's report, without and with poolshim.
    pub story: fn(Stage) -> BoxFuture<'static, anyhow::Result<Story>>,
}

pub struct Playground {
    pub url: String,
    /// Its Keystone, if it has one.
    pub identity_url: Option<String>,
    /// Shell commands to try, with `{url}` where poolshim's address goes.
    pub suggestions: String,
    /// The simulated cloud runs until this is dropped.
    pub keep: Box<dyn Send>,
}

/// A cloud as a state machine. Time is passed in, as the time since the sandbox started.
pub trait Simulated: Clone + PartialEq + Send + 'static {
    type Switches: Clone + serde::Serialize + serde::de::DeserializeOwned;

    fn switches(&mut self) -> &mut Self::Switches;

    /// Lets everything happen that is due by `now`.
    fn advance(&mut self, now: Duration);

    fn handle(&mut self, call: &Call) -> Reply;

    /// The layout of a GET's answer, if this path shows clusters, pools or servers.
    fn view(_path: &[&str]) -> Option<View> {
        None
    }

    /// What the cloud calls a pool's field.
    fn keys(_field: Field) -> &'static [&'static str] {
        &[]
    }

    /// An error in the cloud's own shape.
    fn error(&self, status: u16, message: &str) -> Reply;

    /// Adds the headers that say so, if the cloud has any.
    fn with_limit_spent(&self, reply: Reply, _until: jiff::Timestamp) -> Reply {
        reply
    }

    /// What really exists, and how low capacity has been.
    fn report(&self) -> Value;

    /// Every cluster's machines, oldest first.
    fn nodes(&self) -> Vec<kubernetes::Node>;
}

#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    /// `None` if there is none or it is not JSON.
    pub body: Option<Value>,
    /// See [`kubernetes::Kubernetes::kubeconfig`].
    other_kubeconfig: Option<String>,
}

impl Call {
    /// What the cloud gives out for a cluster.
    pub fn kubeconfig(&self, cluster: &str) -> String {
        self.other_kubeconfig.clone().unwrap_or_else(|| kubernetes::kubeconfig(self.header("host"), cluster))
    }

    /// Whether it is to a cluster's Kubernetes API, and not to the cloud's.
    pub fn is_to_kubernetes(&self) -> bool {
        self.path.starts_with(kubernetes::PREFIX)
    }

    pub fn segments(&self) -> Vec<&str> {
        self.path.split('/').filter(|segment| !segment.is_empty()).collect()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn parameter<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    /// A string is sent as it is, as YAML.
    pub body: Option<Value>,
}

impl Reply {
    pub fn json(status: u16, body: Value) -> Self {
        Self { status, headers: Vec::new(), body: Some(body) }
    }

    pub fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: None }
    }

    #[must_use]
    pub fn with_header(mut self, name: &'static str, value: impl std::fmt::Display) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

/// The items of a JSON list; none if it is anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON string; empty if it is anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A JSON count; 0 if it is anything else.
pub fn count(value: &Value) -> usize {
    value.as_u64().and_then(|count| count.try_into().ok()).unwrap_or_default()
}
