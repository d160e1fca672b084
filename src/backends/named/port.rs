//! What a provider does for one resource's pools.

use async_trait::async_trait;

use crate::{
    backends::Reading,
    kubernetes::{Kubernetes, PoolNodes, Template},
    model::Problem,
};

/// Each write returns only when the provider has stopped waiting for it, which may take an hour.
#[async_trait]
pub trait Port: Send + Sync {
    /// One read of the pool with this name. It fails where the provider cannot tell whether there is one.
    async fn find(&self, name: &str) -> Result<Option<Pool>, Problem>;

    /// Creates the wanted pool under this name. Neither outcome proves that the pool exists, or that it does not.
    async fn create(&self, name: &str, count: u32) -> Result<(), Problem>;

    /// Gives a pool that [fits](Pool::fits) the wanted settings.
    async fn update(&self, name: &str, count: u32) -> Result<(), Problem>;

    async fn delete(&self, name: &str) -> Result<(), Problem>;

    /// Whether another resource is known to have the pool with this name.
    fn is_another_resource(&self, name: &str) -> bool;

    /// What the wanted pool gives its nodes.
    fn template(&self) -> Template;

    fn kubernetes(&self) -> Kubernetes;
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    /// How many nodes the cloud means it to have in each of its `zones`.
    pub count: u32,
    pub zones: u32,
    /// Whatever cannot be changed in place is as wanted.
    pub fits: bool,
    /// So is the rest, apart from its count.
    pub is_up_to_date: bool,
    pub condition: Condition,
    /// The type of its nodes, for people.
    pub size: String,
    pub nodes: PoolNodes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// Or the provider does not say. Only Kubernetes can tell whether its nodes are ready.
    Usual,
    /// It will never get its nodes.
    Failed,
    /// poolshim has begun to delete it, and the provider does not show whether the cloud has too.
    Retired,
    Deleting,
}

impl Pool {
    pub fn is_leaving(&self) -> bool {
        matches!(self.condition, Condition::Retired | Condition::Deleting)
    }

    pub fn node_count(&self) -> u32 {
        self.count.saturating_mul(self.zones)
    }
}

impl PartialEq for Pool {
    fn eq(&self, other: &Self) -> bool {
        let facts = |pool: &Self| (pool.count, pool.zones, pool.fits, pool.is_up_to_date, pool.condition);
        self.name == other.name && self.nodes.selector == other.nodes.selector && facts(self) == facts(other)
    }
}

impl Reading for Pool {}
