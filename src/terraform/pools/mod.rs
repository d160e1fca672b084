//! The rule for node pools: a change to an immutable field is planned as an update, and applied as
//! a replacement of that pool alone.

mod slots;

use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;

use self::slots::Slot;
use super::{Connection, Diagnostic, ProviderAnswer, ResourceChange, Rule, SavedChange, Tree, Value};
use crate::{
    backends::listed,
    config::{Drain, Strategy},
    engine::{Account, PoolSummary},
    kubernetes::{self, Prospect},
    model::PoolEdit,
    model::{Code, NOTHING_CHANGED, Object, Problem},
};

const REFUSED: &str = "the pool cannot be replaced";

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
    /// A pool in the API's terms, from its prior and planned state, less unknowns. Never from the
    /// configuration: in an apply, `ignore_changes` has not been applied to that.
    pub fields: fn(&Value, &Value) -> Object,
}

#[derive(Clone, Copy)]
pub enum PoolIdentity {
    /// By the attribute `id`. Blocks are paired by position, as the providers do.
    Id,
    /// By the attribute `name`. Halfway through a move, a pool shows under the name that this gives.
    Name(fn(&str) -> String),
}

#[async_trait]
impl Rule for PoolRule {
    /// State that missed the end of a replacement moves over to the new id.
    async fn read(&self, provider: &Connection, mut request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        let answer = provider.read(&request).await?;
        let cluster = self.cluster(&request);
        if !answer.is_whole() || !provider.proxy.has_seen_marks(&cluster) {
            return Ok(answer);
        }
        let state = self.with_current_ids(&request.prior, &provider.proxy.account(&cluster)?.pools(&cluster).await?);
        if state == request.prior {
            return Ok(answer);
        }
        request.prior = state;
        provider.read(&request).await
    }

    async fn plan(
        &self,
        provider: &Connection,
        request: ResourceChange,
        first: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        let pools = self.survey(provider, &request).await;
        let slots = self.slots(&request.prior, &first.state, &request.config, |slot| slot.is_unsettled(&pools));
        let mut plan = first.clone();
        if slots.iter().any(|slot| slot.reshaped.is_some()) {
            // Only the provider knows whether the rest of the change needs a new resource.
            plan = provider.plan(&self.masked(&request, &slots)).await?;
            if !plan.is_whole() {
                return Ok(plan);
            }
        }
        if !plan.replaced_paths(&request.prior)?.is_empty() {
            return self.leave_replaced(provider, &request, first);
        }
        for slot in &slots {
            self.unmask(&mut plan.state, &first.state, &request.config, slot);
            let (objection, workloads) = match self.check(provider, &request, &plan.state, slot).await {
                Ok(workloads) => (None, workloads),
                Err(objection) => (Some(objection), Vec::new()),
            };
            let is_refused = objection.as_ref().is_some_and(Diagnostic::is_error);
            let notice = (!is_refused).then(|| self.notice(provider, slot, &workloads));
            for diagnostic in objection.into_iter().chain(notice) {
                plan.add(&diagnostic.at(slot.path()));
            }
        }
        Ok(plan)
    }

    async fn apply(&self, provider: &Connection, request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        let slots = self.slots(&request.prior, &request.next, &request.config, |slot| slot.loses_id(&request.next));
        if slots.is_empty() {
            return provider.apply(&request).await;
        }
        // Follows the cloud step by step, so that it is true wherever the work stops.
        let mut progress = request.clone();
        let mut answer = match self.replace(provider, &mut progress, &slots).await {
            Ok(fresh) => self.finish(provider, &request, progress.prior, &fresh, &slots).await?,
            Err(error) => {
                let fresh = self.read(provider, progress.to_read()).await.ok().filter(ProviderAnswer::is_whole);
                let failure = Diagnostic::error("the pool was not replaced", format!("{error:#}"));
                return Ok(request.applied(fresh.map_or(progress.prior, |fresh| fresh.state)).with(&failure));
            }
        };
        // Last, since until Terraform has the answer, the former id is all that it knows.
        let cluster = self.cluster(&request);
        for id in slots.iter().filter_map(|slot| self.id(answer.state.at(&slot.place))).collect::<Vec<_>>() {
            let forgotten =
                async { anyhow::Ok(provider.proxy.account(&cluster)?.forget_former_ids(&cluster, &id).await?) };
            if let Err(error) = forgotten.await {
                answer.add(&Diagnostic::warning("the new pool keeps poolshim's tags", error));
            }
        }
        Ok(answer)
    }

    fn was_bypassed(&self, saved: &SavedChange) -> bool {
        let keeps_id = |slot: &Slot| self.renewed.contains(&"id") && !slot.loses_id(&saved.after);
        self.are_all_immutable(&saved.forcing_paths)
            || (saved.is_update && self.slots(&saved.before, &saved.after, &Value::Nil, |_| false).iter().any(keeps_id))
    }
}

impl PoolRule {
    fn cluster(&self, request: &ResourceChange) -> String {
        request.prior[self.cluster].text().unwrap_or_default()
    }

    fn edit(&self, request: &ResourceChange, planned: &Value, slot: &Slot) -> PoolEdit {
        let fields = (self.fields)(&slot.before, planned.at(&slot.place));
        PoolEdit { cluster: self.cluster(request), pool: slot.id.clone(), fields }
    }

    /// Has the provider read the resource, which shows poolshim where the cluster is and who asks.
    async fn sign_in(
        &self,
        provider: &Connection,
        request: &ResourceChange,
    ) -> anyhow::Result<Result<Arc<dyn Account>, String>> {
        match provider.read(request).await?.error() {
            Some(error) => Ok(Err(format!("the provider cannot read the resource: {error}"))),
            None => provider.proxy.account(&self.cluster(request)).map(Ok),
        }
    }

    /// As [`Self::sign_in`], unless a refresh has done that.
    async fn account(
        &self,
        provider: &Connection,
        request: &ResourceChange,
    ) -> anyhow::Result<Result<Arc<dyn Account>, String>> {
        let cluster = self.cluster(request);
        if provider.proxy.has_seen(&cluster) {
            provider.proxy.account(&cluster).map(Ok)
        } else {
            self.sign_in(provider, request).await
        }
    }

    /// The cluster's pools, where a replacement may be unfinished. The second plan of an apply has
    /// no refresh before it to say so.
    async fn survey(&self, provider: &Connection, request: &ResourceChange) -> Vec<PoolSummary> {
        let cluster = self.cluster(request);
        if !provider.applies() && !provider.proxy.has_seen_marks(&cluster) {
            return Vec::new();
        }
        let Ok(Ok(account)) = self.account(provider, request).await else { return Vec::new() };
        account.pools(&cluster).await.unwrap_or_default()
    }

    /// The provider's plan stands, unless all that it replaces the resource for is a pool's change.
    fn leave_replaced(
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
        Ok(first)
    }

    /// What the replacement will do to each workload. Fails with an error if it is bound to fail, and with a
    /// warning if that could not be found out.
    async fn check(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        planned: &Value,
        slot: &Slot,
    ) -> Result<Vec<Prospect>, Diagnostic> {
        if self.claims_stand_in(planned, slot) {
            return Err(provider.objection(Diagnostic::error(REFUSED, listed::reserved(&slot.id))));
        }
        let is_open = self.immutable.iter().any(|name| {
            planned.at(&slot.attribute(name)).is_unknown() && !request.config.at(&slot.attribute(name)).is_nil()
        });
        // Another pool's replacement has the quota for now. The engine checks again in this one's turn.
        if is_open || provider.proxy.has_begun() {
            return Ok(Vec::new());
        }
        let unchecked = |reason| Diagnostic::warning("the new pool is not checked until the apply", reason);
        let account = match self.account(provider, request).await {
            Ok(account) => account.map_err(unchecked)?,
            Err(error) => return Err(provider.objection(Diagnostic::error(REFUSED, format!("{error:#}")))),
        };
        let outline = account.check(&self.edit(request, planned, slot)).await;
        outline.map(|outline| outline.workloads).map_err(|problem| match problem.code {
            // A `-replace` would destroy the resource, and then fail to create it.
            Code::UnknownSize => Diagnostic::error(REFUSED, problem),
            _ if is_final(&problem) => provider.objection(Diagnostic::error(REFUSED, problem)),
            _ => unchecked(problem.to_string()),
        })
    }

    /// It never promises that the cluster stays: `-replace` is invisible here.
    fn notice(&self, provider: &Connection, slot: &Slot, workloads: &[Prospect]) -> Diagnostic {
        let (label, settings) = (&slot.label, &provider.proxy.settings().replace);
        let unless =
            if provider.replaces() { ". If `-replace` names this resource, Terraform destroys it instead" } else { "" };
        let order = match settings.strategy {
            Strategy::Surge => {
                "poolshim creates the new pool, waits until its nodes are ready, and then removes the old one. Both are \
                 billed while they overlap"
            }
            Strategy::DeleteFirst => "Under `delete-first` the old pool goes before the new one is created",
        };
        let moves = match (settings.drain, self.identity, settings.strategy) {
            (Drain::Skip, ..) => "Its pods are stopped with their nodes, and data on those nodes' own disks is lost",
            (_, PoolIdentity::Name(_), Strategy::Surge) => "Its pods move twice, by way of a temporary pool",
            _ => "Its pods move before their nodes go",
        };
        let workloads: String = kubernetes::summarise(workloads).iter().flat_map(|line| ["\n  - ", line]).collect();
        match slot.reshaped {
            Some(attribute) => Diagnostic::warning(
                &format!("pool {label} will be replaced"),
                format!(
                    "by itself, the change of `{attribute}` replaces only this pool. {order}. {moves}{unless}.{workloads}"
                ),
            ),
            None => Diagnostic::warning(
                &format!("the replacement of pool {label} is unfinished"),
                "two pools may be billed. An apply that updates this resource brings the pool to what the \
                 configuration says, and so does `poolshim ops resume` or `poolshim ops abort`",
            ),
        }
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
            let id = account.edit(&self.edit(progress, &progress.next, slot)).await?;
            slots::set_id(&mut progress.prior, &slot.place, &id);
        }
        let fresh = provider.read(progress).await?;
        let unread =
            || format!("the pool has changed, but the provider cannot read it: {}", fresh.error().unwrap_or_default());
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
        let is_done = |(name, value): (&str, &Value)| value.is_like(&fresh[name]) || *value == request.prior[name];
        if rest.next.attributes().all(is_done) {
            return Ok(request.applied(rest.next));
        }
        let mut answer = provider.apply(&rest).await?;
        if answer.state.is_nil() && answer.error().is_some() {
            answer.state = rest.prior;
        }
        Ok(answer)
    }
}

/// Whether the apply would be refused too, later and perhaps on another runner.
fn is_final(problem: &Problem) -> bool {
    problem.status().is_client_error()
        && !problem.is_about_credentials()
        && !matches!(problem.code, Code::ClusterNotRunning | Code::ClusterBusy | Code::Aborted | Code::CannotDrain)
}
