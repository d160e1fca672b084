//! A PATCH: fields are merged, `null` clears one, and pools are matched by name. Pure.

use indexmap::IndexMap;

use super::cluster::{Cluster, SHAPE, same_shape};
use crate::{
    clouds::common::detour::{self, name_of},
    model::{Malformed, Object},
};

#[derive(Clone)]
pub struct Patch {
    spec: Object,
    pools: IndexMap<String, Object>,
}

impl Patch {
    pub fn parse(body: &Object) -> Result<Self, Malformed> {
        let spec: Object = body.get("spec")?.unwrap_or_default();
        let mut pools = IndexMap::new();
        for pool in detour::requested(spec.get("nodePools")?.unwrap_or_default(), "size")? {
            // A pool cannot be without these, so `null` leaves them.
            let is_void = |field: &str| (field == "size" || SHAPE.contains(&field)) && !pool.has(field);
            pools.insert(name_of(&pool), pool.without(is_void));
        }
        Ok(Self { spec, pools })
    }

    pub fn names_shape_of(&self, pool: &str) -> bool {
        self.pools.get(pool).is_some_and(|pool| SHAPE.iter().any(|field| pool.has(field)))
    }

    pub fn pools(&self) -> impl Iterator<Item = &Object> {
        self.pools.values()
    }

    /// The cluster's spec with `live` as its pools, and then these changes.
    pub fn applied_to(&self, cluster: &Cluster, live: &[Object]) -> Object {
        let mut pools: IndexMap<_, _> = live.iter().map(|pool| (name_of(pool), pool.clone())).collect();
        for (name, change) in &self.pools {
            let pool = pools.entry(name.clone()).or_default();
            *pool = pool.merged(change);
            let successor = detour::hidden_successor(live, name, "size", same_shape);
            if let Some(successor) = successor.filter(|_| !self.names_shape_of(name)) {
                pools.insert(name_of(successor), successor.merged(&change.without(|field| field == "name")));
            }
        }
        // An unchanged version that the cluster has not reached yet would be refused as a new upgrade.
        let spec = cluster.spec.filtered(|field| field != "version").merged(&self.spec);
        spec.with("nodePools", pools.values().collect::<Vec<_>>())
    }
}
