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

/// One cloud's fault, and the changes that are related to it.
pub struct Story {
    /// What the user asks for. The first scene shows it without poolshim.
    pub change: &'static str,
    /// The position of the scene that makes the same change through poolshim.
    pub with_poolshim: usize,
    pub scenes: Vec<Scene>,
}

/// Pairs such as "cluster" and what became of it.
pub type Facts = Vec<(&'static str, String)>;

/// One attempt at a change. All but the title is read from the sandbox or the client's answers.
pub struct Scene {
    pub title: &'static str,
    /// The error that the client got.
    pub error: Option<String>,
    pub facts: Facts,
    /// Those of the facts that did not hold before.
    pub changed: Facts,
    pub ready_nodes: Capacity,
    pub ready_pods: Capacity,
    pub duration: Duration,
}

impl Scene {
    pub(super) fn new<C: Simulated>(
        title: &'static str,
        outcome: &anyhow::Result<()>,
        [before, facts]: [Facts; 2],
        ready_nodes: Capacity,
        sandbox: &Sandbox<C>,
    ) -> Self {
        Self {
            title,
            error: outcome.as_ref().err().map(ToString::to_string),
            changed: facts.iter().filter(|fact| !before.contains(fact)).cloned().collect(),
            facts,
            ready_nodes,
            ready_pods: sandbox.with_kubernetes(|kubernetes| kubernetes.ready_pods().clone()),
            duration: sandbox.age(),
        }
    }

    /// Makes the change, and compares the fleet's pools before and after.
    pub(super) async fn of_fleet<C: Simulated>(
        title: &'static str,
        change: impl Future<Output = anyhow::Result<()>>,
        sandbox: &Sandbox<C>,
        fleet: fn(&C) -> &Fleet,
    ) -> Self {
        let before = sandbox.with(|cloud| fleet(cloud).facts());
        let outcome = change.await;
        let (after, ready_nodes) = sandbox.with(|cloud| (fleet(cloud).facts(), fleet(cloud).capacity.clone()));
        Self::new(title, &outcome, [before, after], ready_nodes, sandbox)
    }
}
