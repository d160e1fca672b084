//! Machines that take time to boot, for clouds that delete them without draining.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Capacity, kubernetes::Node};

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub id: u64,
    pub cluster: String,
    pub pool: String,
    /// What it was made from, such as its flavor. A later change to its pool does not alter it.
    pub shape: Value,
    pub is_ready: bool,
    /// `None` if it is ready, or never will be.
    due: Option<Duration>,
}

#[derive(Clone, Default, PartialEq)]
pub struct Fleet {
    pub machines: Vec<Machine>,
    /// Ready machines in the whole account.
    pub capacity: Capacity,
    now: Duration,
    made: u64,
}

impl Fleet {
    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn after(&self, delay: Duration) -> Duration {
        self.now.saturating_add(delay)
    }

    pub fn of<'a>(&'a self, cluster: &'a str, pool: &'a str) -> impl Iterator<Item = &'a Machine> {
        self.machines.iter().filter(move |machine| machine.cluster == cluster && machine.pool == pool)
    }

    pub fn ready(&self, cluster: &str, pool: &str) -> usize {
        self.of(cluster, pool).filter(|machine| machine.is_ready).count()
    }

    /// Deletes or boots machines until the pool has `count`. With no `boot_time` they never come up.
    pub fn scale(&mut self, cluster: &str, pool: &str, count: usize, shape: &Value, boot_time: Option<Duration>) {
        let mut seen = 0;
        self.remove(|machine| {
            let is_ours = machine.cluster == cluster && machine.pool == pool;
            seen += usize::from(is_ours);
            is_ours && seen > count
        });
        for position in seen..count {
            self.made += 1;
            // Real machines do not all come up in the same instant.
            let due = boot_time.map(|time| {
                self.after(time.saturating_add(time / 4 * u32::try_from(position % 3).unwrap_or_default()))
            });
            let (cluster, pool) = (cluster.to_owned(), pool.to_owned());
            self.machines.push(Machine { id: self.made, cluster, pool, shape: shape.clone(), is_ready: false, due });
        }
    }

    pub fn remove(&mut self, mut is_doomed: impl FnMut(&Machine) -> bool) {
        self.machines.retain(|machine| !is_doomed(machine));
        self.record();
    }

    /// Makes every machine ready, now.
    pub fn boot_all(&mut self) {
        for machine in &mut self.machines {
            (machine.is_ready, machine.due) = (true, None);
        }
        self.record();
    }

    pub fn advance(&mut self, now: Duration) {
        while let Some(due) = self.machines.iter().filter_map(|machine| machine.due).min().filter(|due| *due <= now) {
            self.now = self.now.max(due);
            for machine in self.machines.iter_mut().filter(|machine| machine.due == Some(due)) {
                (machine.is_ready, machine.due) = (true, None);
            }
            self.record();
        }
        self.now = self.now.max(now);
    }

    fn record(&mut self) {
        self.capacity.record(self.now, self.machines.iter().filter(|machine| machine.is_ready).count());
    }

    /// The sandbox's report, with the cloud's own objects under `clusters`.
    pub fn report(&self, clusters: impl serde::Serialize) -> Value {
        let machine = |machine: &Machine| json!({"cluster": machine.cluster, "pool": machine.pool, "shape": machine.shape, "ready": machine.is_ready});
        json!({
            "ready_nodes": self.capacity.current(),
            "lowest_ready_nodes": self.capacity.lowest(),
            "clusters": clusters,
            "machines": self.machines.iter().map(machine).collect::<Vec<_>>(),
        })
    }

    /// `of_pool` gives a node with only the labels, taints and size that the machine has from its pool.
    pub fn nodes(&self, provider_id: impl Fn(u64) -> String, of_pool: impl Fn(&Machine) -> Node) -> Vec<Node> {
        let node = |machine: &Machine| Node {
            cluster: machine.cluster.clone(),
            name: format!("node-{}-{}", machine.pool, machine.id),
            provider_id: provider_id(machine.id),
            is_ready: machine.is_ready,
            ..of_pool(machine)
        };
        self.machines.iter().map(node).collect()
    }

    /// One line for each pool and shape, such as `web   2 x m1.small`.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let mut counts = std::collections::BTreeMap::<_, usize>::new();
        for machine in &self.machines {
            let shape = machine.shape.as_str().map_or_else(|| machine.shape.to_string(), str::to_owned);
            *counts.entry((&machine.pool, shape)).or_default() += usize::from(machine.is_ready);
        }
        counts.iter().map(|((pool, shape), ready)| ("pool", format!("{pool}: {ready} x {shape}"))).collect()
    }
}
