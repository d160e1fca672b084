//! A PaaS service, and the pools in its parameters.

use crate::model::{Malformed, Object};

/// Before there was a list, the one pool's fields were parameters with this prefix.
pub const FLAT_PREFIX: &str = "k8s_worker_node_";

pub struct Service {
    pub raw: Object,
    pub parameters: Parameters,
}

#[derive(Clone)]
pub struct Parameters {
    pub raw: Object,
    /// The list, or the one flat pool, which has no name. Empty if this is no cluster.
    pub pools: Vec<Object>,
}

impl Service {
    pub fn parse(raw: Object) -> Result<Self, Malformed> {
        Ok(Self { parameters: Parameters::parse(raw.get("parameters")?.unwrap_or_default())?, raw })
    }

    pub fn is_active(&self) -> bool {
        self.raw.value("status") == "active"
    }
}

impl Parameters {
    pub fn parse(raw: Object) -> Result<Self, Malformed> {
        let flat_fields = raw.keys().filter_map(|key| Some((key.strip_prefix(FLAT_PREFIX)?, raw.value(key))));
        let flat = flat_fields
            .fold(None, |pool: Option<Object>, (field, value)| Some(pool.unwrap_or_default().with(field, value)));
        Ok(Self { pools: raw.get("pools")?.unwrap_or_else(|| flat.into_iter().collect()), raw })
    }

    pub fn has_list(&self) -> bool {
        self.raw.has("pools")
    }

    /// These parameters with other pools.
    pub fn with_pools(&self, pools: &[Object]) -> Object {
        if self.has_list() {
            return self.raw.clone().with("pools", pools);
        }
        let fields =
            pools.iter().flat_map(|pool| pool.keys().map(|field| (format!("{FLAT_PREFIX}{field}"), pool.value(field))));
        fields.fold(self.raw.clone(), |parameters, (key, value)| parameters.with(&key, value))
    }
}
