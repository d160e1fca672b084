//! The rule for node pools: a change to an immutable field is planned as an update, and applied as
//! a replacement of that pool alone. A pool that is removed is drained first.
//!
//! [`pairing`], [`slots`] and [`counts`] work out what a change means, and all three are pure.

mod adoption;
mod advice;
mod apply;
mod counts;
mod ownership;
mod pairing;
mod plan;
mod removal;
mod slots;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::advice::PoolAdvice;
use self::slots::Slot;
use super::{Connection, ProviderAnswer, ResourceChange, Rule, SavedChange, Tree, Value, WholePlan, verdict::Verdict};
use crate::{
    engine::Account,
    model::{Code, Object, Problem, Spelling},
};

/// Where one type of resource keeps its pools.
pub struct PoolRule {
    /// The list of blocks, or `None` if the resource is the pool.
    pub block: Option<&'static str>,
    /// The attribute with the cluster's id.
    pub cluster: &'static str,
    pub identity: PoolIdentity,
    pub immutable: &'static [&'static str],
    /// What a new pool has anew, unless the configuration sets it.
    pub renewed: &'static [&'static str],
    /// The attribute with the wanted number of nodes.
    pub count: &'static str,
    /// The autoscaler's lower and upper bound, which are blank while it is off.
    pub bounds: fn(&Value) -> [&Value; 2],
    /// What changes with the number of nodes, though the provider plans it as it is.
    pub counted: &'static [&'static str],
    /// The provider reads the count as 0 unless the cloud lists the pool first.
    pub forgets_count: bool,
    /// The cloud stops the pods of a pool that is removed, so poolshim moves them first.
    pub drains_removed: bool,
    /// The attribute with the tags of the pools that are not this resource's, if it takes all others for its own.
    pub external_tags: Option<&'static str>,
    /// How the pool's `tags` spell poolshim's marks, if the provider would show those as drift.
    pub drifting_marks: Option<&'static Spelling>,
    /// A pool in the API's terms, from its prior and planned state, less unknowns. Never from the
    /// configuration: in an apply, `ignore_changes` has not been applied to that.
    pub fields: fn(&Value, &Value) -> Object,
}

#[derive(Clone, Copy)]
pub enum PoolIdentity {
    /// By the attribute `id`, which no configuration has. A block is the pool that it is most like in these attributes.
    Id {
        /// Those that say what the pool is for.
        role: &'static [&'static str],
        shape: &'static [&'static str],
    },
    /// By the attribute `name`. Halfway through a move, a pool shows under the name that this gives.
    Name(fn(&str) -> String),
}

#[async_trait]
impl Rule for PoolRule {
    /// State that missed the end of a replacement moves over to the new id.
    async fn read(&self, provider: &Connection, mut request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        provider.whole_plan().note_managed(self.keys(&request.prior));
        let mut answer = provider.read(&request).await?;
        let cluster = self.cluster_of(&request.prior);
        if !answer.is_whole() || !provider.proxy.has_seen_marks(&cluster) {
            return Ok(answer);
        }
        let pools = provider.proxy.account(&cluster)?.pools(&cluster).await?;
        let state = self.with_current_ids(&request.prior, &pools);
        if state != request.prior {
            request.prior = state;
            answer = provider.read(&request).await?;
        }
        self.show_former_ids(&mut answer.state, &pools);
        Ok(answer)
    }

    async fn plan(
        &self,
        provider: &Connection,
        request: ResourceChange,
        first: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        self.plan_update(provider, &request, first).await
    }

    async fn apply(&self, provider: &Connection, request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        let _growing = provider.whole_plan().growing().await;
        self.update(provider, &request).await
    }

    async fn plan_create(
        &self,
        provider: &Connection,
        request: ResourceChange,
        first: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        self.correct_if_recreated(provider, &request);
        Ok(self.plan_adoption(provider, &request, first).await)
    }

    async fn create(&self, provider: &Connection, request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        let _growing = provider.whole_plan().growing().await;
        self.adopt_or_create(provider, &request).await
    }

    async fn plan_destroy(
        &self,
        provider: &Connection,
        request: ResourceChange,
        first: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        Ok(self.plan_resource_removal(provider, &request, first).await)
    }

    async fn destroy(&self, provider: &Connection, request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        self.remove_resource(provider, &request).await
    }

    fn was_bypassed(&self, saved: &SavedChange) -> bool {
        let pairing = self.pair(&saved.before, &saved.after);
        let (before, after) = (pairing.prior(&saved.before), pairing.next(&saved.after));
        let keeps_id = |slot: &Slot| self.renewed.contains(&"id") && !slot.loses_id(&after);
        let keeps_nodes = self.recounted(&before, &after, &Value::Nil).iter().any(|path| !after.at(path).is_unknown());
        self.are_all_immutable(&saved.forcing_paths)
            || (saved.is_update
                && (keeps_nodes || self.slots(&before, &after, &Value::Nil, |_| false).iter().any(keeps_id)))
    }

    fn note_saved(&self, saved: &SavedChange, whole_plan: &WholePlan) {
        if saved.is_destroyed {
            self.note_destroyed(whole_plan, &saved.before);
        } else if self.block.is_none() {
            self.note_own_resource(whole_plan, &saved.before, &saved.after);
        }
    }

    fn note_state(&self, state: &Value, whole_plan: &WholePlan) {
        whole_plan.note_managed(self.keys(state));
    }
}

impl PoolRule {
    fn cluster_of(&self, state: &Value) -> String {
        state[self.cluster].text().unwrap_or_default()
    }

    /// Has the provider read the resource, which shows poolshim where the cluster is and who asks.
    async fn sign_in(
        &self,
        provider: &Connection,
        request: &ResourceChange,
    ) -> anyhow::Result<Result<Arc<dyn Account>, String>> {
        match provider.read(request).await?.error() {
            Some(error) => Ok(Err(format!("the provider cannot read the resource: {error}"))),
            None => provider.proxy.account(&self.cluster_of(&request.prior)).map(Ok),
        }
    }

    /// The account to check with, or else the verdict.
    async fn checker<T>(
        &self,
        provider: &Connection,
        request: &ResourceChange,
    ) -> Result<Arc<dyn Account>, Verdict<T>> {
        match self.account(provider, request).await {
            Ok(account) => account.map_err(|reason| Verdict::Deferred(Some(reason))),
            Err(error) => Err(Verdict::Refused(Problem::new(Code::InvalidChange, format!("{error:#}")))),
        }
    }

    /// As [`Self::sign_in`], unless a refresh has done that.
    async fn account(
        &self,
        provider: &Connection,
        request: &ResourceChange,
    ) -> anyhow::Result<Result<Arc<dyn Account>, String>> {
        let cluster = self.cluster_of(&request.prior);
        if provider.proxy.has_seen(&cluster) {
            provider.proxy.account(&cluster).map(Ok)
        } else {
            self.sign_in(provider, request).await
        }
    }
}
