//! What a user asks of a pool, and where a change is heading.

use serde::{Deserialize, Serialize};

use super::{Object, PoolMarks};

/// A change to one pool, whether or not the API could make it.
#[derive(Clone, Debug)]
pub struct PoolEdit {
    pub cluster: String,
    /// Its id, or its name where pools have none.
    pub pool: String,
    /// In the API's own terms. What is left out stays as it is.
    pub fields: Object,
}

/// How a pool is to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// As the request wants it.
    Wanted,
    /// As it was before the change. This is a rollback.
    Original,
    /// Removed, with its pods on the cluster's other pools.
    Removed,
}

/// All that it takes to create the wanted pool, even after the old one has gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NewPool {
    /// In the API's terms, as a person would send them.
    pub fields: Object,
    /// Those that it has from birth, where pools have tags.
    pub marks: PoolMarks,
}

/// Orders ids alike in every process, numeric ones by value.
pub fn id_order(id: &str) -> (usize, &str) {
    (id.len(), id)
}
