//! What `poolshim demo` needs from each simulated cloud.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Capacity, Fleet, Sandbox, Simulated};

/// How a scene's client reaches the cloud.
#[derive(Clone, Copy)]
pub enum Route {
    Direct,
    /// Through a poolshim with these lines in its cloud's settings.
    Through(&'static str),
}

/// Given a cloud's kind, its URL and a route, gives the URL for the client, and what keeps it working.
pub type Stage = fn(&'static str, String, Route) -> BoxFuture<'static, anyhow::Result<(String, Box<dyn Send>)>>;

/// One attempt at a change. All but the title is read from the sandbox or the client's answers.
pub struct Scene {
    pub title: &'static str,
    /// Pairs such as "cluster" and what became of it.
    pub facts: Vec<(&'static str, String)>,
    pub ready_nodes: Capacity,
    pub ready_pods: Capacity,
    pub duration: Duration,
}

impl Scene {
    pub(super) fn outcome(outcome: &anyhow::Result<()>) -> (&'static str, String) {
        ("client saw", outcome.as_ref().map_or_else(ToString::to_string, |()| "success".to_owned()))
    }

    pub(super) fn new<C: Simulated>(
        title: &'static str,
        facts: Vec<(&'static str, String)>,
        ready_nodes: Capacity,
        sandbox: &Sandbox<C>,
    ) -> Self {
        let ready_pods = sandbox.with_kubernetes(|kubernetes| kubernetes.ready_pods().clone());
        Self { title, facts, ready_nodes, ready_pods, duration: sandbox.age() }
    }

    pub(super) fn of_fleet<C: Simulated>(
        title: &'static str,
        outcome: &anyhow::Result<()>,
        sandbox: &Sandbox<C>,
        fleet: fn(&C) -> &Fleet,
    ) -> Self {
        let (pools, ready_nodes) = sandbox.with(|cloud| (fleet(cloud).facts(), fleet(cloud).capacity.clone()));
        Self::new(title, [Self::outcome(outcome)].into_iter().chain(pools).collect(), ready_nodes, sandbox)
    }
}
