//! The plugin front: stands between Terraform and an unmodified provider, passes everything
//! through, and mends the plans and applies that a cloud has a [`Rule`] for.
//!
//! [`launch`] gets between the two, [`connection`] carries one provider instance's calls, [`wire`]
//! reads and edits them, [`pools`] is the rule for node pools, and [`recipes`] the one for clouds that
//! only their provider can call. Nothing here knows a cloud.

pub mod attributes;
mod child;
mod connection;
mod launch;
mod logs;
mod notice;
mod pools;
mod provider_proxy;
mod recipes;
mod report;
mod verdict;
mod whole_plan;
mod wire;

use async_trait::async_trait;

pub use self::{
    connection::Connection,
    launch::{SavedChange, Wrappers, run_as_wrapper},
    pools::{PoolAdvice, PoolIdentity, PoolRule},
    provider_proxy::{ProviderProxy, SharedPort},
    recipes::{lease_only, with_recipes},
    whole_plan::WholePlan,
    wire::{Diagnostic, PathStep, ProviderAnswer, ResourceChange, Tree, UNKNOWN, Value},
};

/// Those that poolshim has rules for.
pub type Providers = &'static [&'static Provider];

pub struct Provider {
    /// The last part of its address, whatever the registry and namespace.
    pub names: &'static [&'static str],
    /// Edits a provider block so that the provider's HTTP requests come through the proxy.
    pub redirect: fn(&mut Value, &ProviderProxy) -> anyhow::Result<()>,
    /// It loads a file at its start and rewrites that at its end. Terraform would stop one process
    /// before starting the next, but keeps every connection to us open, so those with the same
    /// configuration share a process.
    pub keeps_a_file: bool,
    /// By resource type.
    pub rules: &'static [(&'static str, &'static dyn Rule)],
}

impl Provider {
    fn rule(&self, resource_type: &str) -> Option<&'static dyn Rule> {
        self.rules.iter().find(|(name, _)| *name == resource_type).map(|(_, rule)| *rule)
    }
}

/// How one type of resource is mended. `plan` and `apply` are those of an update.
///
/// Terraform plans again during an apply, perhaps in another process, so no planned value rests on memory.
#[async_trait]
pub trait Rule: Sync {
    async fn read(&self, provider: &Connection, request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        provider.read(&request).await
    }

    /// `first` is the provider's own plan, which has no errors.
    async fn plan(
        &self,
        provider: &Connection,
        request: ResourceChange,
        first: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer>;

    async fn apply(&self, provider: &Connection, request: ResourceChange) -> anyhow::Result<ProviderAnswer>;

    async fn plan_create(
        &self,
        _: &Connection,
        _: ResourceChange,
        first: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        Ok(first)
    }

    async fn create(&self, provider: &Connection, request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        provider.apply(&request).await
    }

    /// Terraform asks only those providers that have said they want this, and only from its release 1.3.
    async fn plan_destroy(
        &self,
        _: &Connection,
        _: ResourceChange,
        first: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        Ok(first)
    }

    async fn destroy(&self, provider: &Connection, request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        provider.apply(&request).await
    }

    /// Whether a saved plan has a change that this rule would have planned otherwise.
    fn was_bypassed(&self, saved: &SavedChange) -> bool;

    /// Notes what the rule would have noted while that plan was made.
    fn note_saved(&self, _: &SavedChange, _: &WholePlan) {}

    /// Notes a resource in the state that a saved plan starts from, which `-target` may have left out of the plan.
    fn note_state(&self, _: &Value, _: &WholePlan) {}
}
