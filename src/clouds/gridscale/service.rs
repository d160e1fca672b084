//! A PaaS service, and the pools in its parameters. Pure.

use crate::{
    backends::{Reading, listed::Listing},
    model::{ListedPool, Malformed, Object},
};

/// Before there was a list, the one pool's fields were parameters with this prefix.
pub const FLAT_PREFIX: &str = "k8s_worker_node_";
pub const COUNT: &str = "count";

/// A service, less its pools.
#[derive(Clone, PartialEq)]
pub struct Service {
    pub raw: Object,
    pub parameters: Parameters,
}

/// It says nothing of nodes.
impl Reading for Service {}

#[derive(Clone, PartialEq)]
pub struct Parameters(pub Object);

/// It has no pools unless it is a cluster.
pub fn parse(raw: Object) -> Result<Listing<Service>, Malformed> {
    let parameters = Parameters(raw.get("parameters")?.unwrap_or_default());
    let pools = parameters.pools()?.into_iter().map(|pool| ListedPool::parse_live(pool, COUNT));
    Ok(Listing {
        key: Some(raw.require("object_uuid")?),
        name: raw.text("name"),
        pools: pools.collect::<Result<_, _>>()?,
        is_busy: raw.text("status") != "active",
        document: Service { raw, parameters },
    })
}

/// Whether a field describes a pool's machines, so that changing it is a resize.
pub fn is_size(field: &str) -> bool {
    !matches!(field, "name" | COUNT | "labels" | "taints")
}

impl Parameters {
    /// The list, or the one flat pool, which has no name.
    pub fn pools(&self) -> Result<Vec<Object>, Malformed> {
        let flat_fields = self.0.keys().filter_map(|key| Some((key.strip_prefix(FLAT_PREFIX)?, self.0.value(key))));
        let flat = flat_fields
            .fold(None, |pool: Option<Object>, (field, value)| Some(pool.unwrap_or_default().with(field, value)));
        Ok(self.0.get("pools")?.unwrap_or_else(|| flat.into_iter().collect()))
    }

    pub fn has_list(&self) -> bool {
        self.0.has("pools")
    }

    /// These parameters with other pools.
    pub fn with_pools(&self, pools: &[ListedPool]) -> Object {
        if self.has_list() {
            return self.0.clone().with("pools", pools);
        }
        let flat = |pool: &ListedPool| -> Vec<_> {
            pool.fields().keys().map(|field| (format!("{FLAT_PREFIX}{field}"), pool.value(field))).collect()
        };
        pools.iter().flat_map(flat).fold(self.0.clone(), |parameters, (key, value)| parameters.with(&key, value))
    }
}
