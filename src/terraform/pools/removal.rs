//! Pools that go while their cluster stays: a block that is taken out, or a pool's own resource.

use super::{PoolIdentity, PoolRule, pairing::name_of, slots::Slot};
use crate::{
    config::Drain,
    engine::{NodeCounts, PoolRemoval},
    kubernetes::Prospect,
    model::{Code, NOTHING_CHANGED, PoolEdit, Problem, listed, quoted},
    terraform::{
        Connection, Diagnostic, ProviderAnswer, ResourceChange, Tree, Value,
        notice::removal_notice,
        report::{Action, PlannedChange},
        verdict::Verdict,
    },
};

const REFUSED: &str = "the pool cannot be removed";
const DOUBTED: &str = "as the cluster is now, the apply would refuse to remove the pool";
const DEFERRED: &str = "the pool's removal is not checked until the apply";
pub const FAILED: &str = "the pool was not removed";

impl PoolRule {
    /// The blocks of `prior` that `planned` has no longer. Where pools have ids, the two are aligned.
    pub(super) fn left_out(&self, prior: &Value, planned: &Value) -> Vec<Value> {
        let Some(block) = self.block.filter(|block| self.drains_removed && !planned[*block].is_unknown()) else {
            return Vec::new();
        };
        let (before, after) = (prior[block].items(), planned[block].items());
        if matches!(self.identity, PoolIdentity::Id { .. }) {
            return before.iter().skip(after.len()).cloned().collect();
        }
        let Some(names) = after.iter().map(|pool| self.id(pool)).collect::<Option<Vec<_>>>() else { return Vec::new() };
        let stays = |id: String| names.iter().any(|name| *name == id || self.stand_in(name).as_ref() == Some(&id));
        before.iter().filter(|pool| !self.id(pool).is_none_or(stays)).cloned().collect()
    }

    /// The removal of the `leaving` pools. The plan's replacements are left out of the room that it makes.
    pub(super) fn removal(&self, prior: &Value, planned: &Value, leaving: &[Value], slots: &[Slot]) -> PoolRemoval {
        let cluster = self.cluster_of(prior);
        let change = |place: Vec<_>| {
            let after = planned.at(&place);
            let (pool, before) = (self.id(after)?, self.find(prior, &place, self.id(after).as_deref()));
            let fields = (self.fields)(before, after);
            let is_changed = fields != (self.fields)(before, before) && slots.iter().all(|slot| slot.place != place);
            is_changed.then(|| PoolEdit { cluster: cluster.clone(), pool, fields })
        };
        let room = self.places(planned).into_iter().filter_map(change).collect();
        PoolRemoval { pools: leaving.iter().filter_map(|pool| self.id(pool)).collect(), cluster, room }
    }

    /// Returns what the plan is to say. The request and `planned` are aligned.
    pub(super) async fn plan_block_removals(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        planned: &Value,
        slots: &[Slot],
    ) -> Vec<Diagnostic> {
        let leaving = self.left_out(&request.prior, planned);
        if leaving.is_empty() {
            return Vec::new();
        }
        let mut verdict =
            self.check_removal(provider, request, &self.removal(&request.prior, planned, &leaving, slots)).await;
        let may_be_external = !self.external_tags_of(planned).is_empty();
        if let (Verdict::Refused(problem), Some(attribute)) = (&mut verdict, self.external_tags) {
            *problem = problem.clone().hint(format!(
                "If the pool is a resource of its own, put one tag both in its `tags` and in the cluster's `{attribute}`"
            ));
        }
        let external = may_be_external
            .then(|| "the pool has one of the cluster's `external_pool_tags` after this apply".to_owned());
        let recreated =
            provider.recreator().map(|cause| format!("the plan shows the cluster as replaced, for {cause}"));
        let unless = &external.into_iter().chain(recreated).collect::<Vec<_>>();
        self.announce_removal(provider, request, &leaving, &verdict, unless, slots.is_empty() && !may_be_external)
    }

    pub(super) async fn plan_resource_removal(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        first: ProviderAnswer,
    ) -> ProviderAnswer {
        self.note_destroyed(provider.whole_plan(), &request.prior);
        let Some(removal) = self.resource_removal(provider, request) else { return first };
        let verdict = self.check_removal(provider, request, &removal).await;
        // Other resources, which may not have been planned yet, may make room or take the cluster away.
        let (leaving, unless) = (std::slice::from_ref(&request.prior), &["its cluster is destroyed too".to_owned()]);
        provider.tell(request, first, &self.announce_removal(provider, request, leaving, &verdict, unless, false))
    }

    /// `None` unless the resource is a pool that must be drained.
    fn resource_removal(&self, provider: &Connection, request: &ResourceChange) -> Option<PoolRemoval> {
        let cluster = self.cluster_of(&request.prior);
        let cluster_stays = !provider.destroys_everything() && !provider.whole_plan().is_doomed(&cluster);
        let pool = self.id(&request.prior).filter(|_| self.block.is_none() && self.drains_removed && cluster_stays)?;
        Some(PoolRemoval { cluster, pools: vec![pool], room: Vec::new() })
    }

    async fn check_removal(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        removal: &PoolRemoval,
    ) -> Verdict<Vec<Prospect>> {
        // Pods are on the move. The engine checks in this one's turn.
        if provider.proxy.has_begun() {
            return Verdict::Deferred(None);
        }
        match self.checker(provider, request).await {
            Ok(account) => Verdict::of(account.check_removal(removal).await.map_err(with_ways_on)),
            Err(verdict) => verdict,
        }
    }

    /// A refusal fails the plan only if the check `is_certain`.
    fn announce_removal(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        leaving: &[Value],
        verdict: &Verdict<Vec<Prospect>>,
        unless: &[String],
        is_certain: bool,
    ) -> Vec<Diagnostic> {
        let (workloads, mut labels) = (verdict.passed().cloned().unwrap_or_default(), Vec::new());
        for (pool, id) in leaving.iter().filter_map(|pool| Some((pool, self.id(pool)?))) {
            labels.push(quoted(&name_of(pool).unwrap_or_else(|| id.clone())));
            provider.report(
                PlannedChange {
                    name: name_of(pool),
                    nodes: Some(NodeCounts { before: self.live_count(pool).try_into().unwrap_or(u32::MAX), after: 0 }),
                    resource_digest: self.block.map(|_| self.digest(request)),
                    ..verdict.entry(Action::Remove, request, self.cluster_of(&request.prior), id)
                }
                .with_workloads(workloads.clone()),
            );
        }
        let objection = if is_certain {
            verdict.diagnostic(provider, REFUSED, DEFERRED)
        } else {
            verdict.diagnostic(provider, DOUBTED, DEFERRED).map(|objection| objection.into_warning().passing())
        };
        let notice =
            removal_notice(&listed(labels, " and pool "), unless, &workloads, &provider.proxy.settings().replace);
        let notice = (!objection.as_ref().is_some_and(Diagnostic::is_error)).then_some(notice);
        objection.into_iter().chain(notice).collect()
    }

    pub(super) async fn remove_resource(
        &self,
        provider: &Connection,
        request: &ResourceChange,
    ) -> anyhow::Result<ProviderAnswer> {
        if self.keys(&request.prior).iter().any(|key| provider.whole_plan().is_adopted(key)) {
            let reason = "another resource has taken it over in this apply, so it is only dropped from this one";
            return Ok(request.applied(Value::Nil).with(&Diagnostic::warning("the pool was not deleted", reason)));
        }
        let removal = self.resource_removal(provider, request);
        let Some(removal) = removal.filter(|_| provider.proxy.settings().replace.drain != Drain::Skip) else {
            return provider.apply(request).await;
        };
        let read = provider.read(request).await?;
        if read.state.is_nil() && read.error().is_none() {
            return provider.apply(request).await;
        }
        // Terraform creates the pool that is to take over at the same time, and the check gives that a head start.
        if !matches!(self.check_removal(provider, request, &removal).await, Verdict::Passed(_)) {
            provider.whole_plan().grown().await;
        }
        Ok(match self.remove(provider, request, &removal).await {
            Ok(()) => request.applied(Value::Nil),
            Err(error) => request.applied(request.prior.clone()).with(&Diagnostic::error(FAILED, format!("{error:#}"))),
        })
    }

    pub(super) async fn remove(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        removal: &PoolRemoval,
    ) -> anyhow::Result<()> {
        provider.proxy.begin();
        let account = self.sign_in(provider, request).await?;
        let account = account.map_err(|reason| anyhow::anyhow!("{reason}. {NOTHING_CHANGED}"))?;
        Ok(account.remove(removal).await.map_err(with_ways_on)?)
    }
}

fn with_ways_on(problem: Problem) -> Problem {
    match problem.code {
        Code::WouldLosePods => problem
            .hint("If another change is to make room for the pods, apply that first")
            .hint("To stop the pods with the pool, set `POOLSHIM_REPLACE__DRAIN=skip` for this run"),
        _ => problem,
    }
}
