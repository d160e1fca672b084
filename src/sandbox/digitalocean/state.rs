//! What exists in the simulated cloud, and how time changes it.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use serde::Serialize;
use serde_json::{Map, Value};

use super::{Switches, clusters, pools};
use crate::sandbox::Capacity;

/// A blocked drain is cut short after this many ordinary ones.
const DRAIN_TIME_LIMIT: u32 = 10;

#[derive(Clone, PartialEq)]
pub struct DigitalOcean {
    pub switches: Switches,
    pub clusters: Vec<Cluster>,
    /// Ready nodes in the whole account.
    pub capacity: Capacity,
    /// Each accepted cluster DELETE: its path, and its body if it had one.
    pub deleted_clusters: Vec<(String, Option<Value>)>,
    /// The fewest ready nodes under each cluster name, since a cluster of that name first ran.
    pub(super) lowest_by_name: BTreeMap<String, usize>,
    pub(super) now: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub id: String,
    pub name: String,
    pub state: &'static str,
    pub tags: Vec<String>,
    pub pools: Vec<Pool>,
    /// Every other field, as the API shows it.
    pub settings: Map<String, Value>,
    /// When an upgrade ends, and with which version.
    pub(super) upgrade: Option<(Duration, String)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pool {
    pub id: String,
    pub name: String,
    pub size: String,
    pub count: usize,
    pub auto_scale: bool,
    pub min_nodes: usize,
    pub max_nodes: usize,
    pub tags: Vec<String>,
    pub labels: Option<Map<String, Value>>,
    pub taints: Vec<Value>,
    /// Fields beyond the API description, kept as they were given at creation.
    pub other: Map<String, Value>,
    pub nodes: Vec<Node>,
    pub deleted: bool,
    /// No pods have had a reason to move here yet.
    pub idle: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub id: String,
    pub name: String,
    /// The pool name in its `doks.digitalocean.com/node-pool` label.
    pub pool_label: String,
    pub state: NodeState,
    /// When it next changes: to running, to draining, or to gone.
    pub(super) due: Option<Duration>,
    was_stuck: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Provisioning,
    Running,
    Draining,
}

/// The cloud's present moment and pace.
#[derive(Clone, Copy)]
pub(super) struct Clock<'a> {
    pub now: Duration,
    pub switches: &'a Switches,
}

impl Clock<'_> {
    fn drain_time(self) -> Option<Duration> {
        match (self.switches.drains_are_blocked, self.switches.drains_have_a_time_limit) {
            (false, _) => Some(self.switches.drain_time),
            (true, true) => Some(self.switches.drain_time.saturating_mul(DRAIN_TIME_LIMIT)),
            (true, false) => None,
        }
    }

    pub fn after(self, delay: Duration) -> Duration {
        self.now.saturating_add(delay)
    }
}

impl Node {
    pub(super) fn droplet_id(&self) -> String {
        u32::from_str_radix(&self.id[..7], 16).unwrap_or_default().to_string()
    }

    pub(super) fn drain(&mut self, clock: Clock) {
        if self.state != NodeState::Draining {
            self.state = NodeState::Draining;
            self.due = clock.drain_time().map(|time| clock.after(time));
        }
    }
}

impl Pool {
    pub fn ready(&self) -> usize {
        self.nodes.iter().filter(|node| node.state == NodeState::Running).count()
    }

    /// Adds or drains nodes until they match the count.
    pub(super) fn scale(&mut self, clock: Clock) {
        let mut staying: Vec<_> = self.nodes.iter_mut().filter(|node| node.state != NodeState::Draining).collect();
        let present = staying.len();
        staying.iter_mut().skip(self.count).for_each(|node| node.drain(clock));
        let is_stuck = clock.switches.stuck_size.as_ref() == Some(&self.size);
        for position in present..self.count {
            let id = uuid::Uuid::new_v4().to_string();
            // Real nodes do not all come up in the same instant.
            let stagger = clock.switches.boot_time / 4 * u32::try_from(position % 3).unwrap_or_default();
            self.nodes.push(Node {
                name: format!("{}-{}", self.name, &id[..5]),
                pool_label: self.name.clone(),
                state: NodeState::Provisioning,
                due: (!is_stuck).then(|| clock.after(clock.switches.boot_time.saturating_add(stagger))),
                was_stuck: is_stuck,
                id,
            });
        }
    }

    pub(super) fn delete(&mut self, clock: Clock) {
        if std::mem::replace(&mut self.deleted, true) {
            return;
        }
        let mut turn = Some(clock.now);
        for node in &mut self.nodes {
            if clock.switches.drains_in_parallel || turn == Some(clock.now) || node.state != NodeState::Running {
                node.drain(clock);
            } else {
                node.due = turn;
            }
            turn = turn.zip(clock.drain_time()).map(|(turn, time)| turn.saturating_add(time));
        }
    }

    fn advance(&mut self, clock: Clock) {
        // Nodes that a switch held go on once it is off.
        let (boots, drains) = (clock.switches.stuck_size.as_ref() != Some(&self.size), clock.drain_time().is_some());
        for node in self.nodes.iter_mut().filter(|node| node.due.is_none()) {
            let goes_on = match node.state {
                NodeState::Provisioning => node.was_stuck && boots,
                NodeState::Running => self.deleted && drains,
                NodeState::Draining => drains,
            };
            node.due = goes_on.then_some(clock.now);
            node.was_stuck &= !goes_on;
        }
        let is_due = |node: &Node| node.due.is_some_and(|due| due <= clock.now);
        self.nodes.retain(|node| !(is_due(node) && node.state == NodeState::Draining));
        for node in self.nodes.iter_mut().filter(|node| is_due(node)) {
            match node.state {
                NodeState::Provisioning => (node.state, node.due) = (NodeState::Running, None),
                NodeState::Running | NodeState::Draining => node.drain(clock),
            }
        }
        let is_unneeded = self.idle && self.auto_scale && self.ready() > self.min_nodes && !self.deleted;
        if clock.switches.autoscaler_shrinks_idle_pools && is_unneeded {
            self.count = self.min_nodes;
            self.scale(clock);
        }
    }
}

impl Cluster {
    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == name && !pool.deleted)
    }

    fn advance(&mut self, clock: Clock) {
        self.pools.iter_mut().for_each(|pool| pool.advance(clock));
        self.pools.retain(|pool| !(pool.deleted && pool.nodes.is_empty()));
        if self.state == "provisioning" && self.pools.iter().all(|pool| pool.ready() == pool.count) {
            self.state = "running";
        }
        if let Some((_, version)) = self.upgrade.take_if(|(end, _)| *end <= clock.now) {
            self.settings.insert("version".to_owned(), version.into());
            self.state = "running";
        }
    }
}

impl DigitalOcean {
    pub fn new(switches: Switches) -> Self {
        Self {
            switches,
            clusters: Vec::new(),
            capacity: Capacity::default(),
            deleted_clusters: Vec::new(),
            lowest_by_name: BTreeMap::new(),
            now: Duration::ZERO,
        }
    }

    /// Adds a running cluster from the bodies that would create it and its separate pools.
    pub fn seed(&mut self, cluster: &Value, separate_pools: &[Value]) -> &mut Cluster {
        clusters::create(self, cluster).expect("a valid cluster");
        let index = self.clusters.len() - 1;
        for pool in separate_pools {
            pools::create(self, index, pool).expect("a valid pool");
        }
        self.clusters[index].state = "running";
        for pool in &mut self.clusters[index].pools {
            pool.idle = false;
            pool.nodes.iter_mut().for_each(|node| (node.state, node.due) = (NodeState::Running, None));
        }
        self.record_capacity();
        self.capacity.restart();
        &mut self.clusters[index]
    }

    /// Lets stuck nodes come up and blocked drains end, now.
    pub fn unstick(&mut self) {
        (self.switches.stuck_size, self.switches.drains_are_blocked) = (None, false);
        for pool in self.clusters.iter_mut().flat_map(|cluster| &mut cluster.pools) {
            let waiting = pool.nodes.iter_mut().filter(|node| node.state != NodeState::Running || pool.deleted);
            waiting.for_each(|node| node.due = Some(self.now));
        }
    }

    pub(super) fn droplets(&self) -> impl Iterator<Item = &Node> {
        self.clusters.iter().flat_map(|cluster| &cluster.pools).flat_map(|pool| &pool.nodes)
    }

    /// Steps from one due moment to the next, so that no dip in capacity is skipped.
    pub(super) fn advance_to(&mut self, now: Duration) {
        loop {
            let next = self.droplets().filter_map(|node| node.due).min().filter(|due| *due < now);
            self.now = next.unwrap_or(now).max(self.now);
            let clock = Clock { now: self.now, switches: &self.switches };
            self.clusters.iter_mut().for_each(|cluster| cluster.advance(clock));
            self.clusters.retain(|cluster| !(cluster.state == "deleting" && cluster.pools.is_empty()));
            self.record_capacity();
            if next.is_none() {
                return;
            }
        }
    }

    pub(super) fn record_capacity(&mut self) {
        let ready = self.droplets().filter(|node| node.state == NodeState::Running).count();
        self.capacity.record(self.now, ready);
        let mut by_name = HashMap::new();
        for cluster in &self.clusters {
            *by_name.entry(&cluster.name).or_default() += cluster.pools.iter().map(Pool::ready).sum::<usize>();
            if cluster.state == "running" && !self.lowest_by_name.contains_key(&cluster.name) {
                self.lowest_by_name.insert(cluster.name.clone(), usize::MAX);
            }
        }
        for (name, lowest) in &mut self.lowest_by_name {
            *lowest = by_name.get(name).copied().unwrap_or(0).min(*lowest);
        }
    }
}
