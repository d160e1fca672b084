//! The plan of an update.

use std::sync::Arc;

use super::{
    RecipeRule,
    calls::Calls,
    values::{Path, ValuesOf, filled, path, shown_path},
};
use crate::{
    backends::named::{Change, Naming},
    model::{Code, Problem, quoted},
    terraform::{
        Connection, Diagnostic, ProviderAnswer, ResourceChange, Tree, UNKNOWN, Value,
        connection::digest,
        notice::{Forecast, Subject},
        report::{Action, AttributeChange, PlannedChange},
        verdict::Verdict,
        wire::Call,
    },
};

impl RecipeRule {
    /// `first` is the provider's own plan.
    pub(super) async fn plan_update(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        first: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        let (recipe, ResourceChange { prior, config, .. }) = (self.0, request);
        let calls = Calls::looking(recipe, provider, request, &first.state).await?;
        let (origin, replaced) = (calls.origin(provider), first.replaced_paths(prior)?);
        anyhow::ensure!(!origin.name.is_empty(), "the pool has no name in its state; set the recipe's `name.live`");
        let is_replaced = !replaced.is_empty();
        let forcing = recipe.forcing(replaced, prior, config);
        if recipe.changes_cluster(prior, &first.state) {
            let reason =
                "the pool's cluster changes, or is not known until the apply. If it is only written in another \
                          way, as after an import, write it as the state has it"
                    .to_owned();
            return Ok(if is_replaced {
                self.leave_replaced(provider, request, first, &forcing, reason)
            } else {
                first
            });
        }
        if let Some(open) = recipe.open_path(&forcing, config).filter(|_| is_replaced) {
            let reason = format!(
                "`{}` is not known until the apply. It may come from a resource that is being replaced, which Terraform would \
                 destroy ahead of a pool that is only updated. If it does not, apply what it depends on first, with `-target`",
                shown_path(open)
            );
            return Ok(self.leave_replaced(provider, request, first, &forcing, reason));
        }
        if forcing.is_empty() {
            match origin.is_unfinished(&recipe.naming(prior, config)).await {
                Ok(true) => {}
                Ok(false) => return Ok(first),
                Err(problem) => {
                    let summary =
                        format!("cannot see whether a replacement of pool {} is unfinished", quoted(&origin.name));
                    return Ok(provider.tell(request, first, &[Diagnostic::warning(&summary, problem).passing()]));
                }
            }
        }

        // All that the provider computes is then unknown, as it is for a new pool.
        let create = provider.plan(&request.own_call(Call::Plan, Value::Nil, config.clone(), config.clone())).await?;
        if !create.is_whole() {
            return Ok(create);
        }
        let mut plan = create.into_update(&first);
        plan.state.set(&["id".into()], UNKNOWN());
        let calls = Calls::looking(recipe, provider, request, &plan.state).await?;
        let change = self.change(provider, &calls, prior, &plan.state);
        let verdict = self.check(provider, request, &change).await;
        let diagnostics = self.announce(provider, request, &change, &forcing, &verdict);
        Ok(provider.tell(request, plan, &diagnostics))
    }

    /// `planned` is as for a create.
    pub(super) fn change(&self, provider: &Connection, calls: &Arc<Calls>, prior: &Value, planned: &Value) -> Change {
        let (recipe, origin) = (self.0, calls.origin(provider));
        let [from, to] = [prior, planned].map(|state| recipe.shown_size(state));
        let summary = if from == to || to.is_empty() {
            format!("replace pool {}", quoted(&origin.name))
        } else {
            format!(
                "change the {} of pool {} from {} to {}",
                recipe.size,
                quoted(&origin.name),
                quoted(&from),
                quoted(&to)
            )
        };
        Change { origin, naming: recipe.naming(prior, planned), sizing: recipe.sizing(prior, planned), summary }
    }

    pub(super) fn require_deletable(&self, request: &ResourceChange) -> Result<(), Problem> {
        for (attribute, values) in &self.0.undeletable {
            let mut found =
                [&request.prior, &request.config].into_iter().filter_map(|state| state.at(&path(attribute)).text());
            if let Some(value) = found.find(|value| values.contains(value)) {
                let reason =
                    format!("the pool's `{attribute}` is {}, so the provider would not delete it", quoted(&value));
                return Err(Problem::refusal(Code::Locked, reason).hint("Change that first, in an apply of its own"));
            }
        }
        Ok(())
    }

    async fn check(&self, provider: &Connection, request: &ResourceChange, change: &Change) -> Verdict<Forecast> {
        if let Err(refusal) = self.require_deletable(request) {
            return Verdict::Refused(refusal);
        }
        // Another pool's pods are on the move. The engine checks again in this one's turn.
        if request.config.known().is_none() || provider.proxy.has_begun() {
            return Verdict::Deferred(None);
        }
        let lowers_count = change.sizing.is_changed() && change.sizing.planned < change.sizing.prior;
        let forecast = |(outline, billed)| Forecast { outline, billed, lowers_count, loses_count: false };
        Verdict::of(change.check().await.map(forecast))
    }

    /// Puts the replacement in the report, and returns what the plan is to say of it.
    fn announce(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        change: &Change,
        forcing: &[Path],
        verdict: &Verdict<Forecast>,
    ) -> Vec<Diagnostic> {
        let (name, count) = (&change.origin.name, self.0.count.attribute.to_string());
        let subject = Subject {
            label: quoted(name),
            reshaped: forcing.first().map(|path| shown_path(path)),
            moves_twice: change.naming == Naming::Fixed(name.clone()),
            count: &count,
        };
        let entry = self.entry(request, subject.action(verdict.passed()), forcing, verdict);
        provider.report(entry.with_forecast(verdict.passed()));
        let found = subject.diagnostics(provider, verdict).into_iter();
        found.map(|diagnostic| diagnostic.at(forcing.first().cloned().unwrap_or_default())).collect()
    }

    /// The provider's plan stands, and says why.
    fn leave_replaced(
        &self,
        provider: &Connection,
        request: &ResourceChange,
        first: ProviderAnswer,
        forcing: &[Path],
        reason: String,
    ) -> ProviderAnswer {
        let name = quoted(&self.0.live_name(&request.prior).unwrap_or_default());
        let detail = format!("Terraform destroys it and creates it again, because {reason}");
        provider.report(self.entry(request, Action::Recreate, forcing, &Verdict::Deferred(Some(reason))));
        provider.tell(
            request,
            first,
            &[Diagnostic::warning(&format!("the pods of pool {name} will not be moved"), detail)],
        )
    }

    fn entry(
        &self,
        request: &ResourceChange,
        action: Action,
        forcing: &[Path],
        verdict: &Verdict<Forecast>,
    ) -> PlannedChange {
        let (recipe, ResourceChange { prior, config, .. }) = (self.0, request);
        let attribute = |forced: &Path| {
            // Any other may hold a secret.
            let is_shown = [&recipe.size, &recipe.name.attribute].iter().any(|shown| forced.starts_with(&path(shown)));
            let [from, to] = [prior, config].map(|state| state.at(forced).known().filter(|_| is_shown));
            AttributeChange { name: shown_path(forced), from, to }
        };
        let (cluster, id) = (filled(&recipe.cluster.id, prior), prior["id"].text());
        PlannedChange {
            name: recipe.live_name(prior),
            attributes: forcing.iter().map(attribute).collect(),
            resource_digest: Some(self.digest(request)),
            ..verdict.entry(action, request, cluster.unwrap_or_default(), id.unwrap_or_default())
        }
    }

    /// Equal in both plans of a resource that Terraform recreates.
    pub(super) fn digest(&self, request: &ResourceChange) -> u64 {
        let recipe = self.0;
        let names = [&recipe.name.attribute, &recipe.size]
            .into_iter()
            .chain(&recipe.name.prefix)
            .chain(&recipe.cluster.attributes);
        let values: Vec<_> = names.map(|name| request.config.at(&path(name)).to_string()).collect();
        digest(&(request.resource_type(), values))
    }
}
