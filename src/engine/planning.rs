//! What the Terraform front asks of a cloud besides, since it knows what a whole plan means.

use async_trait::async_trait;

use crate::{
    kubernetes::Prospect,
    model::{Object, PoolEdit, Problem},
};

#[async_trait]
pub trait Planning: Send + Sync {
    /// Refuses a removal that would strand pods, or says what it will do to each workload. It writes nothing.
    async fn check_removal(&self, removal: &PoolRemoval) -> Result<Vec<Prospect>, Problem>;

    /// Moves the pools' pods to the rest of the cluster, and deletes the pools. One that is gone counts as removed.
    async fn remove(&self, removal: &PoolRemoval) -> Result<(), Problem>;

    /// The pools that a client which has missed a replacement takes for gone, since they have a new id.
    async fn renumbered_pools(&self, _cluster: &str) -> Result<Vec<RenumberedPool>, Problem> {
        Ok(Vec::new())
    }
}

/// Pools that go while their cluster stays.
#[derive(Clone, Debug)]
pub struct PoolRemoval {
    pub cluster: String,
    /// Their ids, or their names where pools have none.
    pub pools: Vec<String>,
    /// What the same plan does first to make room: the pools that it adds or changes.
    pub room: Vec<PoolEdit>,
}

#[derive(Clone, Debug)]
pub struct RenumberedPool {
    /// The id that it has now, then the former ones.
    pub ids: Vec<String>,
    /// Empty if it has none.
    pub name: String,
    /// In the API's terms.
    pub fields: Object,
}
