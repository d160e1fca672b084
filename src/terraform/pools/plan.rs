//! The plan of an update.

use super::{
    PoolIdentity, PoolRule,
    pairing::{Pairing, name_of},
    slots::Slot,
};
use crate::{
    backends::listed,
    engine::{Account, PoolSummary},
    model::{self, Code, Problem, quoted},
    terraform::{
        Connection, Diagnostic, ProviderAnswer, ResourceChange, Tree, UNKNOWN, Value,
        connection::digest,
        notice::{Forecast, REFUSED, Subject, how_to_keep},
        report::{AttributeChange, PlannedChange},
        verdict::Verdict,
    },
};

impl PoolRule {
    /// `first` is the provider's own plan for the `original` request.
    pub(super) async fn plan_update(
        &self,
        provider: &Connection,
        original: &ResourceChange,
        first: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        let is_kept = self.keeps_blocks(&original.prior, &original.next);
        let pairing = if is_kept { Pairing::default() } else { self.pair(&original.prior, &original.config) };
        let mut request = pairing.proposed(original);
        self.recall_counts(&mut request.prior, &request.config);
        let is_as_asked = request.prior == original.prior && request.config == original.config;
        let mut plan = if is_as_asked { first.clone() } else { provider.plan(&request).await? };
        if !plan.is_whole() {
            return Ok(plan);
        }
        let (pools, wanted) = (self.survey(provider, &request).await, plan.state.clone());
        let slots = self.slots(&request.prior, &wanted, &request.config, |slot| slot.is_unsettled(&pools));
        if slots.iter().any(|slot| slot.reshaped.is_some()) {
            // Only the provider knows whether the rest of the change needs a new resource.
            plan = provider.plan(&self.masked(&request, &slots)).await?;
            if !plan.is_whole() {
                return Ok(plan);
            }
        }
        if !plan.replaced_paths(&request.prior)?.is_empty() {
            return self.leave_replaced(provider, original, first).await;
        }
        if let Some(dispute) = self.dispute(provider.whole_plan(), &request.prior, &wanted) {
            return Ok(first.with(&dispute));
        }
        for slot in &slots {
            self.unmask(&mut plan.state, &wanted, &request.config, slot);
        }
        for path in self.recounted(&request.prior, &wanted, &request.config) {
            plan.state.set(&path, UNKNOWN());
        }

        let mut diagnostics = Vec::from_iter(self.pairing_notice(&pairing, &request.prior, &plan.state));
        for slot in &slots {
            let verdict = self.check(provider, &request, &plan.state, slot).await;
            let found = self.announce(provider, &request, &plan.state, slot, &verdict).into_iter();
            diagnostics.extend(found.map(|diagnostic| diagnostic.at(pairing.configured_path(slot.path()))));
        }
        diagnostics.extend(self.plan_block_removals(provider, &request, &plan.state, &slots).await);
        plan.state = pairing.as_configured(&plan.state);
        Ok(provider.tell(original, plan, &diagnostics))
    }

    /// The cluster's pools, where a replacement may be unfinished. The second plan of an apply has
    /// no refresh before it to say so.
    pub(super) async fn survey(&self, provider: &Connection, request: &ResourceChange) -> Vec<PoolSummary> {
        let cluster = self.cluster_of(&request.prior);
        if !provider.applies() && !provider.proxy.has_seen_marks(&cluster) {
            return Vec::new();
        }
        let Ok(Ok(account)) = self.account(provider, request).await else { return Vec::new() };
        account.pools(&cluster).await.unwrap_or_default()
    }

    /// The provider's plan stands, unless all that it replaces the resource for is a pool's change.
    async fn leave_replaced(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        mut first: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        let mut paths = first.replaced_paths(&request.prior)?;
        // The older SDK lists it beside any other path.
        paths.retain(|path| *path != ["id".into()]);
        if self.are_all_immutable(&paths) {
            let reason = "the provider would replace the whole resource for a change to its pool, and the pool's block \
                          is not known until the apply. Apply what the block depends on first, with `-target`";
            first.add(&provider.objection(Diagnostic::error(REFUSED, reason)));
        }
        Ok(self.plan_resource_removal(provider, request, first).await)
    }

    /// For a list in which blocks have moved. Both states are aligned.
    fn pairing_notice(&self, pairing: &Pairing, prior: &Value, planned: &Value) -> Option<Diagnostic> {
        let block = self.block.filter(|_| pairing.is_shifted() && matches!(self.identity, PoolIdentity::Id { .. }))?;
        let kept = prior[block].items().iter().zip(planned[block].items()).filter_map(|(before, after)| {
            let (pool, from) = (quoted(&name_of(after).or(self.id(after))?), self.live_count(before));
            self.id(after).map(|_| match after[self.count].as_u64().filter(|to| *to != from) {
                Some(to) => format!("{pool}, which goes from {from} nodes to {to}"),
                None => pool,
            })
        });
        let kept = Some(model::listed(kept, "; ")).filter(|kept| !kept.is_empty())?;
        let detail = format!(
            "Terraform compares blocks by their position, so it shows changes that will not be made. poolshim goes by \
             their settings, and these pools stay: {kept}"
        );
        Some(Diagnostic::warning(&format!("the `{block}` blocks have moved"), detail))
    }

    pub(super) async fn check(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        planned: &Value,
        slot: &Slot,
    ) -> Verdict<Forecast> {
        if self.claims_stand_in(planned, slot) {
            return Verdict::Refused(Problem::new(Code::InvalidChange, listed::reserved(&slot.id)));
        }
        let is_open = self.immutable.iter().any(|name| {
            planned.at(&slot.attribute(name)).is_unknown() && !request.config.at(&slot.attribute(name)).is_nil()
        });
        // Another pool's replacement has the quota for now. The engine checks again in this one's turn.
        if is_open || provider.proxy.has_begun() {
            return Verdict::Deferred(None);
        }
        match self.checker(provider, request).await {
            Ok(account) => Verdict::of(self.forecast(&*account, request, planned, slot).await),
            Err(verdict) => verdict,
        }
    }

    async fn forecast(
        &self,
        account: &dyn Account,
        request: &ResourceChange,
        planned: &Value,
        slot: &Slot,
    ) -> Result<Forecast, Problem> {
        let edit = self.edit(&request.prior, planned, slot);
        let (before, lowered) =
            (self.live_count(&slot.before), self.lowered_count(&slot.before, planned.at(&slot.place)));
        let outline = account.check(&edit).await.map_err(|problem| match lowered {
            Some(after) if problem.code == Code::WouldLosePods => problem
                .hint(format!("The plan takes the pool from {before} nodes to {after}"))
                .hint(how_to_keep(self.count, before)),
            _ => problem,
        })?;
        let ids: Vec<_> = [slot.id.clone()].into_iter().chain(self.stand_in(&slot.id)).collect();
        let leftovers = account.leftovers(&edit.cluster).await?.into_iter();
        let billed =
            leftovers.filter(|leftover| leftover.is_left_of(&ids)).flat_map(|leftover| leftover.billed).collect();
        let has_count = !request.config.at(&slot.attribute(self.count)).is_nil();
        let loses_count = self.forgets_count && has_count && account.pools(&edit.cluster).await?.len() > 1;
        Ok(Forecast { outline, billed, lowers_count: lowered.is_some(), loses_count })
    }

    /// Puts the replacement in the report, and returns what the plan is to say of it.
    pub(super) fn announce(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        planned: &Value,
        slot: &Slot,
        verdict: &Verdict<Forecast>,
    ) -> Vec<Diagnostic> {
        let (forecast, after) = (verdict.passed(), planned.at(&slot.place));
        let changed = self.immutable.iter().filter(|name| slot.changes(name, after, request.config.at(&slot.place)));
        let change = |name: &&str| AttributeChange {
            name: (*name).to_owned(),
            from: slot.before[*name].known(),
            to: after[*name].known(),
        };
        let subject = Subject {
            label: slot.label(),
            reshaped: slot.reshaped.map(str::to_owned),
            moves_twice: matches!(self.identity, PoolIdentity::Name(_)),
            count: self.count,
        };
        let entry = PlannedChange {
            name: slot.name.clone(),
            attributes: changed.map(change).collect(),
            resource_digest: Some(self.digest(request)),
            ..verdict.entry(subject.action(forecast), request, self.cluster_of(&request.prior), slot.id.clone())
        };
        provider.report(entry.with_forecast(forecast));
        subject.diagnostics(provider, verdict)
    }

    pub(super) fn correct_if_recreated(&self, provider: &Connection, request: &ResourceChange) {
        provider
            .correct_if_recreated(self.digest(request), if self.block.is_some() { "its whole cluster" } else { "it" });
    }

    /// Equal in both plans of a resource that Terraform recreates. It leaves out the count, which only the first may have under `ignore_changes`.
    pub(super) fn digest(&self, request: &ResourceChange) -> u64 {
        let config = &request.config;
        let role = if let PoolIdentity::Id { role, .. } = self.identity { role } else { &[] };
        let shape = |place: Vec<_>| {
            let pool = config.at(&place);
            let values: Vec<_> = self.immutable.iter().chain(role).map(|name| pool[*name].known()).collect();
            format!("{:?}", (name_of(pool), values))
        };
        let mut pools: Vec<_> = self.places(config).into_iter().map(shape).collect();
        pools.sort();
        digest(&(request.resource_type(), self.cluster_of(config), name_of(config), pools))
    }
}
