//! Moves pods off a pool before it goes, as `kubectl drain` does.
//!
//! Each round starts from a fresh look at the cluster, so a drain can stop and carry on anywhere.

mod api;
mod judge;

use std::collections::HashSet;

use futures_util::{StreamExt, TryStreamExt, stream};

pub use self::{api::Kubernetes, judge::Selector};
use self::{
    api::{Client, Eviction},
    judge::{Node, Pod},
};
use crate::{
    config::{Drain, Replace},
    problem::{Code, Problem},
};

const CALLS_AT_ONCE: usize = 8;
/// One each to cordon, to evict, and to see whether the pods have gone.
const PASSES: u32 = 3;

#[expect(clippy::struct_excessive_bools, reason = "independent facts about one run")]
pub struct Drainer {
    client: Client,
    settings: Replace,
    is_on: bool,
    may_leave_to_cloud: bool,
    /// Some nodes are to be drained, or may have been.
    is_needed: bool,
    /// Nodes have been seen with our cordon. From then on a failure parks.
    pub has_cordoned: bool,
    evicted: HashSet<String>,
}

/// The pool that is to take the pods.
pub struct Heir {
    pub nodes: Selector,
    pub needed: u32,
}

pub enum Round {
    /// `at_once`: the round changed nothing, so the caller's look at the cloud is still fresh.
    Drained {
        at_once: bool,
    },
    HeirIsShort {
        ready: usize,
    },
    /// The pods that are left, and in words what keeps them.
    Waiting {
        left: usize,
        obstacles: String,
    },
}

/// For a cluster on which no replacement is under way or parked: takes our cordon off every node, and
/// returns how many had it. A cordon outlives its marks when the user deletes the pool that bore them.
pub async fn lift_stray_cordons(kubernetes: Kubernetes, settings: Replace) -> Result<usize, Problem> {
    let drainer = Drainer::new(kubernetes, settings);
    if !drainer.is_on {
        return Ok(0);
    }
    drainer.uncordon_among(&drainer.client.nodes().await?, |_| true).await
}

impl Drainer {
    pub fn new(kubernetes: Kubernetes, settings: Replace) -> Self {
        Self {
            is_on: settings.drain != Drain::Skip,
            may_leave_to_cloud: settings.drain == Drain::Auto && kubernetes.cloud_drains,
            client: Client::new(kubernetes, settings.poll_interval),
            settings,
            is_needed: false,
            has_cordoned: false,
            evicted: HashSet::new(),
        }
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    pub fn evicted(&self) -> usize {
        self.evicted.len()
    }

    /// Refuses beforehand a drain of these pools that could not be made, or would lose pods. Writes nothing.
    /// `must_uncordon`: no cloud does that for us.
    pub async fn admit(&mut self, leaving: &[Selector], must_uncordon: bool) -> Result<(), Problem> {
        if !self.is_on {
            return Ok(());
        }
        self.is_needed = true;
        self.may_leave_to_cloud &= !must_uncordon;
        let look = async {
            let nodes = self.client.nodes().await?;
            let mut pods = Vec::new();
            for pool in leaving {
                pods.extend(self.pods(&judge::recognised(&nodes, pool)?).await?);
            }
            Ok((judge::foreseen_labels(&nodes, leaving), pods))
        };
        match look.await {
            Ok((labels, pods)) => judge::all_can_move(&pods, Some(&labels), self.settings.evict_unmanaged_pods),
            Err(problem) => self.do_without(problem),
        }
    }

    /// Leaves the drain to the cloud, if the Kubernetes API is out of reach and that is allowed.
    fn do_without(&mut self, problem: Problem) -> Result<(), Problem> {
        if problem.code != Code::CannotDrain || self.has_cordoned {
            return Err(problem);
        }
        if self.may_leave_to_cloud {
            tracing::warn!(reason = problem.message, "the drain is left to the cloud");
            self.is_on = false;
            return Ok(());
        }
        Err(problem.and("To delete nodes without evicting their pods, set `drain = \"skip\"` in `[replace]`"))
    }

    /// Takes our cordon off a pool that is to stay, or has to stand in again.
    pub async fn uncordon(&mut self, pool: &Selector) -> Result<(), Problem> {
        match self.nodes_if_needed().await? {
            Some(nodes) => self.uncordon_among(&nodes, |node| pool.matches(node)).await.map(drop),
            None => Ok(()),
        }
    }

    /// How many of a pool's nodes Kubernetes calls Ready, unless this run does without it.
    pub async fn ready_nodes(&mut self, pool: &Selector) -> Result<Option<u32>, Problem> {
        Ok(self.nodes_if_needed().await?.map(|nodes| count_ready(&nodes, pool).try_into().unwrap_or(u32::MAX)))
    }

    async fn nodes_if_needed(&mut self) -> Result<Option<Vec<Node>>, Problem> {
        if !self.is_on {
            return Ok(None);
        }
        match self.client.nodes().await {
            Ok(nodes) => Ok(Some(nodes)),
            Err(problem) if problem.code == Code::CannotDrain && !self.is_needed && !self.has_cordoned => Ok(None),
            Err(problem) => self.do_without(problem).map(|()| None),
        }
    }

    /// Returns how many nodes had our cordon.
    async fn uncordon_among(&self, nodes: &[Node], is_meant: impl Fn(&Node) -> bool) -> Result<usize, Problem> {
        let cordoned: Vec<_> = nodes.iter().filter(|node| is_meant(node) && node.has_our_cordon).collect();
        self.set_cordons(&cordoned, false).await.map(|()| cordoned.len())
    }

    /// As much of the drain as can be done now.
    pub async fn round(&mut self, pool: &Selector, heir: Option<&Heir>) -> Result<Round, Problem> {
        match self.passes(pool, heir).await {
            Err(problem) => self.do_without(problem).map(|()| Round::Drained { at_once: false }),
            round => round,
        }
    }

    async fn passes(&mut self, pool: &Selector, heir: Option<&Heir>) -> Result<Round, Problem> {
        let nodes = self.client.nodes().await?;
        let old = match judge::recognised(&nodes, pool) {
            // The heir's nodes are told in the same way, so this pool's have really never joined.
            Err(_) if heir.is_some_and(|heir| judge::recognised(&nodes, &heir.nodes).is_ok()) => Vec::new(),
            old => old?,
        };
        self.has_cordoned |= old.iter().any(|node| node.has_our_cordon);
        if let Some(heir) = heir {
            self.uncordon_among(&nodes, |node| heir.nodes.matches(node)).await?;
            let ready = count_ready(&nodes, &heir.nodes);
            if ready < heir.needed as usize {
                return Ok(Round::HeirIsShort { ready });
            }
        }
        // With no heir yet, the nodes that will take the pods cannot be seen.
        let staying =
            heir.map(|_| nodes.iter().filter(|node| !pool.matches(node)).map(Node::all_labels).collect::<Vec<_>>());
        let mut open: Vec<_> = old.iter().copied().filter(|node| !node.is_cordoned).collect();
        let (mut left, mut refusals) = (Vec::new(), None);
        for pass in 0..PASSES {
            left = self.pods(&old).await?;
            judge::all_can_move(&left, staying.as_deref(), self.settings.evict_unmanaged_pods)?;
            if !open.is_empty() {
                self.has_cordoned = true;
                self.set_cordons(&std::mem::take(&mut open), true).await?;
            } else if left.is_empty() {
                return Ok(Round::Drained { at_once: pass == 0 });
            } else if refusals.is_none() {
                refusals = Some(self.evict(&left).await?);
            } else {
                break;
            }
        }
        Ok(Round::Waiting { left: left.len(), obstacles: judge::obstacles(&left, &refusals.unwrap_or_default()) })
    }

    /// The pods that must leave these nodes.
    async fn pods(&self, nodes: &[&Node]) -> Result<Vec<Pod>, Problem> {
        let lists: Vec<_> = nodes.iter().map(|node| self.client.pods_to_move(node)).collect();
        stream::iter(lists).buffered(CALLS_AT_ONCE).try_concat().await
    }

    async fn set_cordons(&self, nodes: &[&Node], is_cordoned: bool) -> Result<(), Problem> {
        let writes: Vec<_> = nodes.iter().map(|node| self.client.set_cordon(node, is_cordoned)).collect();
        stream::iter(writes).buffer_unordered(CALLS_AT_ONCE).try_collect().await
    }

    /// Returns why any were refused, by pod.
    async fn evict(&mut self, pods: &[Pod]) -> Result<Vec<(String, String)>, Problem> {
        let pods: Vec<_> = pods.iter().filter(|pod| !pod.is_terminating).collect();
        let evictions: Vec<_> = pods.iter().map(|pod| self.client.evict(pod)).collect();
        let outcomes: Vec<_> = stream::iter(evictions).buffered(CALLS_AT_ONCE).try_collect().await?;
        let mut refusals = Vec::new();
        for (pod, outcome) in pods.into_iter().zip(outcomes) {
            match outcome {
                Eviction::Accepted => drop(self.evicted.insert(pod.uid.clone())),
                Eviction::Refused(reason) => refusals.push((pod.uid.clone(), reason)),
            }
        }
        Ok(refusals)
    }
}

fn count_ready(nodes: &[Node], pool: &Selector) -> usize {
    nodes.iter().filter(|node| pool.matches(node) && node.is_ready).count()
}
