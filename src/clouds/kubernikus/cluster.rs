//! A cluster as the cloud has it, and as a client is shown it.

use std::collections::HashMap;

use crate::{
    clouds::common::detour::{self, Machines, by_name, name_of, temporary_name},
    model::{Malformed, Object, is_blank},
};

pub const SHAPE: [&str; 3] = ["flavor", "image", "availabilityZone"];

#[derive(Clone, Debug)]
pub struct Cluster {
    pub name: String,
    /// `NAME@PROJECT`: names are unique within a project only. `None` until it has an API server.
    pub key: Option<String>,
    pub spec: Object,
    pub pools: Vec<Object>,
    pub status: Object,
    /// Each pool's entry in the status, by name.
    progress: HashMap<String, Object>,
    raw: Object,
}

/// The first field of its shape that `wanted` changes. Old servers have no zones.
pub fn reshaped(live: &Object, wanted: &Object) -> Option<&'static str> {
    SHAPE.into_iter().find(|field| {
        live.mentions(field) && !is_blank(&wanted.value(field)) && live.value(field) != wanted.value(field)
    })
}

pub fn same_shape(live: &Object, wanted: &Object) -> bool {
    reshaped(live, wanted).is_none()
}

/// The project is in the token, which we cannot read, and in the API server's host name:
/// `NAME-PROJECT.DOMAIN`.
fn key(name: &str, apiserver: &str) -> Option<String> {
    let host = apiserver.split_once("://")?.1;
    let project = host.strip_prefix(name).and_then(|rest| rest.strip_prefix('-')?.split('.').next());
    Some(format!("{name}@{}", project.unwrap_or(host)))
}

impl Cluster {
    pub fn parse(raw: Object) -> Result<Self, Malformed> {
        let name: String = raw.require("name")?;
        let (spec, status): (Object, Object) =
            (raw.get("spec")?.unwrap_or_default(), raw.get("status")?.unwrap_or_default());
        let progress: Vec<Object> = status.get("nodePools")?.unwrap_or_default();
        Ok(Self {
            key: status.get::<String>("apiserver")?.and_then(|apiserver| key(&name, &apiserver)),
            pools: spec.get("nodePools")?.unwrap_or_default(),
            progress: progress.into_iter().map(|entry| (name_of(&entry), entry)).collect(),
            name,
            spec,
            status,
            raw,
        })
    }

    fn counted(&self, pool: &str, field: &str) -> u32 {
        self.progress.get(pool).map_or(0, |entry| entry.whole_number(field))
    }

    /// `running` counts machines that exist, booting or not; `healthy` counts nodes, and lags.
    pub fn machines(&self, pool: &str) -> Machines {
        let [size, running, healthy] = ["size", "running", "healthy"].map(|field| self.counted(pool, field));
        Machines { ready: healthy.min(running), are_gone: size == 0 && running == 0 && healthy == 0 }
    }

    /// How many machines the pool has, ready or not.
    pub fn running(&self, pool: &str) -> u32 {
        self.counted(pool, "running")
    }

    /// A PUT that changes only the pools. Without `version`, which could start an upgrade.
    pub fn put_body(&self, pools: &[Object]) -> Object {
        let spec = self.spec.filtered(|field| field != "version").with("nodePools", pools);
        Object::default().with("name", &self.name).with("spec", spec)
    }

    /// The cluster with `shown` as its pools. While an operation runs, one of them always lacks a
    /// healthy node, which is what keeps a provider waiting.
    pub fn present(&self, shown: &[Object], is_running: bool) -> Object {
        let live = by_name(&self.pools);
        let is_changing = |pool: &Object| {
            let name = name_of(pool);
            live.contains_key(&temporary_name(&name)) || live.get(&name).is_none_or(|live| !same_shape(live, pool))
        };
        let is_between_pools = !shown.iter().any(is_changing);
        let progress = shown.iter().enumerate().filter_map(|(position, pool)| {
            let name = name_of(pool);
            let holds_up = is_running && (is_changing(pool) || (is_between_pools && position == 0));
            if !holds_up {
                return self.progress.get(&name).cloned();
            }
            // A missing entry also reads as "not yet", and is all that a pool of size 0 can have.
            let (size, most) = (pool.whole_number("size"), pool.whole_number("size").checked_sub(1)?);
            let has_arrived = live.get(&name).is_some_and(|live| same_shape(live, pool));
            let source = if has_arrived { name.clone() } else { temporary_name(&name) };
            let entry = Object::default().with("name", &name).with("size", size);
            Some(
                ["running", "healthy", "schedulable"]
                    .iter()
                    .fold(entry, |entry, field| entry.with(field, self.counted(&source, field).min(most))),
            )
        });
        let status = self.status.clone().with("nodePools", progress.collect::<Vec<_>>());
        self.raw.clone().with("spec", self.spec.clone().with("nodePools", shown)).with("status", status)
    }

    /// The pools that a client is shown while no operation runs.
    pub fn pools_at_rest(&self) -> Vec<Object> {
        detour::shown(&self.pools, "size", same_shape)
    }

    /// Whether a pool of the cluster is on its way through a temporary one.
    pub fn is_unfinished(&self) -> bool {
        detour::is_unfinished(&self.pools, &self.pools)
    }
}
