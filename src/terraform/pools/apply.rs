//! The apply of an update: poolshim replaces pools, the provider makes the other changes, and poolshim removes pools.

use anyhow::Context;

use super::{
    PoolIdentity, PoolRule,
    pairing::Pairing,
    removal,
    slots::{self, Slot},
};
use crate::{
    engine::RenumberedPool,
    model::NOTHING_CHANGED,
    terraform::{Connection, Diagnostic, ProviderAnswer, ResourceChange, Rule, Tree, Value},
};

impl PoolRule {
    pub(super) async fn update(
        &self,
        provider: &Connection,
        original: &ResourceChange,
    ) -> anyhow::Result<ProviderAnswer> {
        // A provider that goes by name pairs the blocks rightly, and sends the cloud their order.
        let pairing = match self.identity {
            PoolIdentity::Id { .. } => self.pair(&original.prior, &original.next),
            PoolIdentity::Name(_) => Pairing::default(),
        };
        let mut request = pairing.aligned(original);
        self.recall_counts(&mut request.prior, &request.next);
        let mut answer = self.update_aligned(provider, request).await?;
        if answer.error().is_some() {
            // A user who takes the change back must find the blocks where they were.
            answer.state = pairing.as_before(&answer.state);
            return Ok(answer);
        }
        answer.state = pairing.as_configured(&answer.state);
        // Last, since until Terraform has the answer, the former id is all that it knows.
        if let Err(error) = self.forget_former_ids(provider, &answer.state).await {
            answer.add(&Diagnostic::warning("the new pool keeps poolshim's tags", error));
        }
        Ok(answer)
    }

    async fn update_aligned(
        &self,
        provider: &Connection,
        mut request: ResourceChange,
    ) -> anyhow::Result<ProviderAnswer> {
        let slots = self.slots(&request.prior, &request.next, &request.config, |slot| slot.loses_id(&request.next));
        let leaving = self.left_out(&request.prior, &request.next);
        if slots.is_empty() && leaving.is_empty() {
            return provider.apply(&request).await;
        }
        let mut removal = self.removal(&request.prior, &request.next, &leaving, &slots);
        let left_out = removal.pools.clone();
        // To the provider those pools stay, or it would delete them under their pods.
        self.edit_blocks(&mut request.next, |blocks| blocks.extend(leaving));

        // Follows the cloud step by step, so that it is true wherever the work stops.
        let mut progress = request.clone();
        let mut answer = match self.replace(provider, &mut progress, &slots).await {
            Ok(fresh) => self.finish(provider, &request, progress.prior.clone(), &fresh, &slots).await?,
            Err(error) if slots.is_empty() => {
                return Ok(self.failed(provider, progress, removal::FAILED, &error).await);
            }
            Err(error) => return Ok(self.failed(provider, progress, "the pool was not replaced", &error).await),
        };
        if answer.error().is_none() {
            progress.prior = answer.state.clone();
            // The provider no longer lists a pool that a new external tag covers.
            let own = self.keys(&answer.state).into_iter().filter(|key| !provider.whole_plan().has_own_resource(key));
            removal.pools = own.map(|(_, id)| id).filter(|id| left_out.contains(id)).collect();
            if !removal.pools.is_empty()
                && let Err(error) = self.remove(provider, &progress, &removal).await
            {
                return Ok(self.failed(provider, progress, removal::FAILED, &error).await);
            }
            let stays = |pool: &Value| self.id(pool).is_some_and(|id| !left_out.contains(&id));
            self.edit_blocks(&mut answer.state, |blocks| blocks.retain(stays));
        }
        Ok(answer)
    }

    /// Removes the marks that would show as drift from the pools whose present ids `state` has.
    async fn forget_former_ids(&self, provider: &Connection, state: &Value) -> anyhow::Result<()> {
        let (cluster, known) = (self.cluster_of(state), self.keys(state));
        if !provider.proxy.has_seen_marks(&cluster) {
            return Ok(());
        }
        let account = provider.proxy.account(&cluster)?;
        for RenumberedPool { ids, .. } in account.renumbered_pools(&cluster).await? {
            if known.iter().any(|(_, id)| *id == ids[0]) {
                account.forget_former_ids(&cluster, &ids[0]).await?;
            }
        }
        Ok(())
    }

    fn edit_blocks(&self, state: &mut Value, edit: impl FnOnce(&mut Vec<Value>)) {
        let Some(block) = self.block else { return };
        let mut blocks = state[block].items().to_vec();
        edit(&mut blocks);
        if blocks != state[block].items() {
            state.set(&[block.into()], blocks.into());
        }
    }

    /// The answer for work that has stopped at `progress`, with the resource as it then reads.
    async fn failed(
        &self,
        provider: &Connection,
        progress: ResourceChange,
        summary: &str,
        error: &anyhow::Error,
    ) -> ProviderAnswer {
        let fresh = self.read(provider, progress.to_read()).await;
        let state =
            fresh.ok().filter(ProviderAnswer::is_whole).map_or_else(|| progress.prior.clone(), |fresh| fresh.state);
        progress.applied(state).with(&Diagnostic::error(summary, format!("{error:#}")))
    }

    /// Replaces each pool, keeping the ids in `progress` current. Returns the resource as it then reads.
    async fn replace(
        &self,
        provider: &Connection,
        progress: &mut ResourceChange,
        slots: &[Slot],
    ) -> anyhow::Result<Value> {
        provider.proxy.begin();
        for slot in slots {
            // Each time, since a token may not outlast several replacements.
            let account = self
                .sign_in(provider, progress)
                .await?
                .map_err(|reason| anyhow::anyhow!("{reason}. {NOTHING_CHANGED}"))?;
            let id = account.edit(&self.edit(&progress.prior, &progress.next, slot)).await?;
            slots::set_id(&mut progress.prior, &slot.place, &id);
        }
        let fresh = provider.read(progress).await?;
        let changed = if slots.is_empty() { "" } else { "the pool has changed, but " };
        let unread =
            || format!("{changed}the provider cannot read the resource: {}", fresh.error().unwrap_or_default());
        fresh.is_whole().then(|| fresh.state.clone()).with_context(unread)
    }

    /// Lets the provider apply the rest of the plan, if there is any, to the new pools.
    async fn finish(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        prior: Value,
        fresh: &Value,
        slots: &[Slot],
    ) -> anyhow::Result<ProviderAnswer> {
        let mut rest = request.clone();
        (rest.prior, rest.next) = self.after_replacing(prior, &request.next, fresh, slots);
        // The autoscaler may have added nodes for the pods, which the provider would take away undrained.
        for slot in slots {
            let live = self.live_count(self.find(fresh, &slot.place, Some(&slot.id)));
            self.set_count(&mut rest.next, &slot.place, live.into());
        }
        self.recall_counts(&mut rest.prior, &rest.next);
        let is_done = |(name, value): (&str, &Value)| value.is_like(&fresh[name]) || *value == request.prior[name];
        let mut answer = if rest.next.attributes().all(is_done) {
            request.applied(rest.next)
        } else {
            provider.apply(&rest).await?
        };
        if answer.error().is_none() {
            // Terraform takes no other result than the planned one. The next refresh shows what the autoscaler did.
            for slot in slots {
                self.set_count(&mut answer.state, &slot.place, request.next.at(&slot.attribute(self.count)).clone());
            }
        } else if answer.state.is_nil() {
            answer.state = rest.prior;
        }
        Ok(answer)
    }
}
