//! A pool that has dropped out of the state, and that Terraform would create a second time.
//!
//! A replacement outside Terraform gives a pool a new id. A refresh without poolshim then finds no pool under the old
//! one. The pool still has poolshim's record of that id, and no resource in the plan has it.

use super::{PoolRule, pairing::name_of, slots};
use crate::{
    engine::RenumberedPool,
    model::{Object, alike, quoted, shown},
    terraform::{Connection, Diagnostic, ProviderAnswer, ResourceChange, Tree, Value},
};

/// No pool has it.
const NO_ID: &str = "0";
/// What tells pools apart that have no name.
const TRAITS: [&str; 3] = ["tags", "labels", "taints"];

impl PoolRule {
    pub(super) async fn plan_adoption(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        first: ProviderAnswer,
    ) -> ProviderAnswer {
        let mut request = request.clone();
        request.next = first.state.clone();
        let Some(pool) = self.lost_pools(provider, &request).await.unwrap_or_default().into_iter().next() else {
            return first;
        };
        let (label, id) =
            (quoted(&name_of(&request.next).unwrap_or_else(|| pool.ids[0].clone())), quoted(&pool.ids[0]));
        let course = match self.mismatch(&request.next, &pool) {
            Some(refusal) => format!("the apply refuses to create a second one. {refusal}"),
            None => "the apply takes it back into the state, and creates no second one".to_owned(),
        };
        let detail = format!(
            "poolshim has replaced a pool like this one, which now has the id {id}. Unless another resource has that \
             pool, {course}"
        );
        let mut diagnostics = vec![Diagnostic::warning(&format!("pool {label} exists already"), detail)];
        if let (None, Ok(update)) =
            (self.mismatch(&request.next, &pool), self.as_update(provider, &request, &pool).await)
        {
            for slot in self.slots(&update.prior, &update.next, &update.config, |_| false) {
                let verdict = self.check(provider, &update, &update.next, &slot).await;
                diagnostics.extend(self.announce(provider, &update, &update.next, &slot, &verdict));
            }
        }
        provider.tell(&request, first, &diagnostics)
    }

    pub(super) async fn adopt_or_create(
        &self,
        provider: &Connection,
        request: &ResourceChange,
    ) -> anyhow::Result<ProviderAnswer> {
        let failure =
            |detail: String| request.applied(Value::Nil).with(&Diagnostic::error("the pool was not created", detail));
        let lost = match self.lost_pools(provider, request).await {
            Ok(lost) => lost,
            Err(error) => return Ok(failure(format!("poolshim cannot tell whether it exists already: {error:#}"))),
        };
        for pool in lost {
            if let Some(refusal) = self.mismatch(&request.next, &pool) {
                return Ok(failure(format!("poolshim has replaced a pool like it, which no resource has. {refusal}")));
            }
            if provider.whole_plan().adopt((self.cluster_of(&request.next), pool.ids[0].clone())) {
                tracing::info!("taking pool {} back into the state", quoted(&pool.ids[0]));
                let mut answer = self.update(provider, &self.as_update(provider, request, &pool).await?).await?;
                // Terraform would take the pool for half made, and destroy it in the next apply.
                if answer.error().is_some() {
                    answer.state = Value::Nil;
                }
                return Ok(answer);
            }
        }
        provider.apply(request).await
    }

    /// The pools that may be the one that is to be created, the best match first.
    async fn lost_pools(&self, provider: &Connection, request: &ResourceChange) -> anyhow::Result<Vec<RenumberedPool>> {
        let (planned, cluster) = (&request.next, self.cluster_of(&request.next));
        // A resource that `-target` leaves out may have the pool.
        if self.block.is_some() || cluster.is_empty() || provider.is_targeted() {
            return Ok(Vec::new());
        }
        if !provider.proxy.has_seen(&cluster) {
            // Whatever the cloud answers, the request shows poolshim where the cluster is and who asks.
            provider.read(&with_prior(request, NO_ID)).await?;
        }
        // A provider that does not pass through poolshim creates pools as it would without.
        let Ok(account) = provider.proxy.account(&cluster) else { return Ok(Vec::new()) };
        let (name, wanted) = (name_of(planned).unwrap_or_default(), (self.fields)(planned, planned));
        let mut pools = account.renumbered_pools(&cluster).await?;
        pools.retain(|pool| {
            let is_managed = pool.ids.iter().any(|id| provider.whole_plan().is_managed(&(cluster.clone(), id.clone())));
            !is_managed && pool.name == name && (!name.is_empty() || has_traits(&pool.fields, &wanted))
        });
        pools.sort_by_key(|pool| self.mismatch(planned, pool).is_some());
        Ok(pools)
    }

    /// What to do about a pool that has neither a name nor the planned size, and so may be another one.
    fn mismatch(&self, planned: &Value, pool: &RenumberedPool) -> Option<String> {
        let (attribute, id) = (self.immutable[0], quoted(&pool.ids[0]));
        let size = pool.fields.value(attribute);
        (pool.name.is_empty() && planned[attribute].known().is_some_and(|wanted| wanted != size)).then(|| {
            format!(
                "If this resource is pool {id}, set its `{attribute}` to {}, and apply again. If it is a new pool, give it \
                 a tag that the other lacks",
                shown(&size)
            )
        })
    }

    /// The create as an update of `pool`.
    async fn as_update(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        pool: &RenumberedPool,
    ) -> anyhow::Result<ResourceChange> {
        let mut update = with_prior(request, &pool.ids[0]);
        let fresh = provider.read(&update).await?;
        anyhow::ensure!(fresh.is_whole(), "the provider cannot read the pool: {}", fresh.error().unwrap_or_default());
        update.prior = fresh.state;
        for (name, _) in
            request.next.attributes().filter(|(name, value)| value.is_unknown() && !self.renewed.contains(name))
        {
            update.next.set(&[name.into()], update.prior[name].clone());
        }
        // The plan shows no nodes going, so a lower count is left to the next one.
        if let Some(count) = self.lowered_count(&update.prior, &update.next) {
            self.set_count(&mut update.prior, &[], count.into());
        }
        Ok(update)
    }
}

/// The create, as if the state had what it plans under this `id`.
fn with_prior(request: &ResourceChange, id: &str) -> ResourceChange {
    let known = |(name, value): (&str, &Value)| (name.into(), value.known().map_or(Value::Nil, |_| value.clone()));
    let mut update = request.clone();
    update.prior = Value::Map(request.next.attributes().map(known).collect());
    slots::set_id(&mut update.prior, &[], id);
    update
}

fn has_traits(live: &Object, wanted: &Object) -> bool {
    TRAITS.iter().filter(|field| wanted.mentions(field)).all(|field| match (live.value(field), wanted.value(field)) {
        (serde_json::Value::Array(live), serde_json::Value::Array(wanted)) => {
            live.len() == wanted.len() && wanted.iter().all(|item| live.iter().any(|other| alike(item, other)))
        }
        (live, wanted) => alike(&live, &wanted),
    })
}
