//! The rule for a resource whose provider plans and sends a pool's change as it should, so that the HTTP front carries
//! it out. Only the cloud knows whether that takes a replacement, and the plan is to say so.

use async_trait::async_trait;

use super::PoolRule;
use crate::terraform::{Connection, ProviderAnswer, ResourceChange, Rule, SavedChange, Tree, verdict::Verdict};

pub struct PoolAdvice {
    /// Its immutable attributes are those that may be so.
    pub pools: PoolRule,
    /// A change to one of these changes what is immutable, so that nothing can be foreseen.
    pub rules_change_with: &'static [&'static str],
}

#[async_trait]
impl Rule for PoolAdvice {
    async fn plan(
        &self,
        provider: &Connection,
        request: ResourceChange,
        plan: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        let (rule, planned) = (&self.pools, &plan.state);
        let changes = |name: &&str| !request.config[*name].is_nil() && !planned[*name].is_like(&request.prior[*name]);
        if self.rules_change_with.iter().any(changes) || !plan.replaced_paths(&request.prior)?.is_empty() {
            return Ok(plan);
        }
        let pools = rule.survey(provider, &request).await;
        let mut slots = rule.slots(&request.prior, planned, &request.config, |slot| slot.is_unsettled(&pools));
        let has_removals = !rule.left_out(&request.prior, planned).is_empty();
        if slots.is_empty() && !has_removals {
            return Ok(plan);
        }
        // A cluster's only pool may have no name on the cloud, whatever its block says.
        let live = match rule.account(provider, &request).await {
            Ok(Ok(account)) => account.pools(&rule.cluster_of(&request.prior)).await.unwrap_or_default(),
            _ => Vec::new(),
        };
        let is_nameless = live.iter().any(|pool| pool.name.is_empty());
        let mut diagnostics = Vec::new();
        for slot in &mut slots {
            if is_nameless {
                slot.id.clear();
            }
            let verdict = rule.check(provider, &request, planned, slot).await;
            if !matches!(&verdict, Verdict::Passed(forecast) if forecast.outline.nodes.is_none()) {
                let found = rule.announce(provider, &request, planned, slot, &verdict).into_iter();
                diagnostics.extend(found.map(|diagnostic| diagnostic.at(slot.path())));
            }
        }
        if !is_nameless {
            diagnostics.extend(rule.plan_block_removals(provider, &request, planned, &slots).await);
        }
        Ok(provider.tell(&request, plan, &diagnostics))
    }

    async fn apply(&self, provider: &Connection, request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        provider.proxy.begin();
        provider.apply(&request).await
    }

    async fn plan_create(
        &self,
        provider: &Connection,
        request: ResourceChange,
        first: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        self.pools.correct_if_recreated(provider, &request);
        Ok(first)
    }

    fn was_bypassed(&self, _: &SavedChange) -> bool {
        false
    }
}
