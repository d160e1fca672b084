//! The rule for a pool that is a resource of its own, on a cloud that poolshim knows only by a recipe.
//!
//! A replacement is planned as an update, and applied by the engine through calls of poolshim's own to the provider.
//! [`fit`] checks a recipe against the schema, [`values`] makes the values for those calls, and [`calls`] makes them.

mod access;
mod calls;
mod fit;
mod plan;
mod values;

use std::sync::Arc;

use anyhow::bail;
use async_trait::async_trait;

use self::{calls::Calls, values::ValuesOf};
use super::{
    Connection, Diagnostic, Provider, ProviderAnswer, Providers, ResourceChange, Rule, SavedChange, Tree, Value,
    WholePlan,
};
use crate::{
    backends::named::{Change, Found},
    config::Recipe,
    model::{Code, Problem, quoted},
};

pub use self::access::lease_only;

const NOT_REPLACED: &str = "the pool was not replaced";

struct RecipeRule(&'static Recipe);

/// The `built_in` providers, and one for each that has a recipe. They last as long as the process.
pub fn with_recipes(built_in: Providers, recipes: Vec<Recipe>) -> anyhow::Result<Providers> {
    let mut by_provider = indexmap::IndexMap::<&str, Vec<(&str, &dyn Rule)>>::new();
    for recipe in &*recipes.leak() {
        if built_in.iter().any(|provider| provider.names.contains(&recipe.provider.as_str())) {
            let (name, provider) = (quoted(&recipe.resource_type), quoted(&recipe.provider));
            bail!("the recipe {name} is for the provider {provider}, which poolshim supports without a recipe");
        }
        let rule = Box::leak(Box::new(RecipeRule(recipe)));
        by_provider.entry(&recipe.provider).or_default().push((&recipe.resource_type, rule));
    }
    let provider = |(name, rules): (_, Vec<_>)| {
        let (names, rules) = (vec![name].leak(), rules.leak());
        &*Box::leak(Box::new(Provider { names, redirect: |_, _| Ok(()), keeps_a_file: false, rules }))
    };
    Ok(built_in.iter().copied().chain(by_provider.into_iter().map(provider)).collect::<Vec<_>>().leak())
}

#[async_trait]
impl Rule for RecipeRule {
    /// State that missed the end of a replacement moves over to the new pool.
    async fn read(&self, provider: &Connection, request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        self.note_state(&request.prior, provider.whole_plan());
        let answer = provider.read(&request).await?;
        let is_gone = answer.failure().map_or(answer.state.is_nil(), |error| self.0.means_absent(&error));
        if !is_gone || self.0.live_name(&request.prior).is_none() {
            return Ok(answer);
        }
        let calls = Calls::looking(self.0, provider, &request, &request.prior).await?;
        let origin = calls.origin(provider);
        let name = quoted(&origin.name);
        Ok(match origin.trace().await {
            Ok(Found::Nothing) => answer,
            // Only while the resource is in the state does a plan look for its temporary pool.
            Ok(Found::Temporary) => request.read_as(request.prior.clone()),
            Ok(Found::Successor(successor)) => {
                let Some(found) = calls.state_of(&successor).await? else { return Ok(answer) };
                let detail =
                    format!("its id is gone, and the state now has pool {}, which took over", quoted(&successor));
                found.with(&Diagnostic::warning(&format!("pool {name} has been replaced"), detail))
            }
            Err(problem) => {
                let summary = format!("cannot see whether pool {name} was replaced");
                // State that drops the pool would forget its successor too. A cluster that is gone has none.
                if problem.code == Code::UpstreamFailed && calls.kubeconfig().await.is_ok() {
                    request.read_as(request.prior.clone()).with(&Diagnostic::error(&summary, problem))
                } else {
                    answer.with(&Diagnostic::warning(&summary, problem))
                }
            }
        })
    }

    async fn plan(
        &self,
        provider: &Connection,
        request: ResourceChange,
        first: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        self.note_state(&request.prior, provider.whole_plan());
        let plan = self.plan_update(provider, &request, first.clone()).await;
        Ok(plan
            .unwrap_or_else(|error| first.with(&Diagnostic::error("the pool cannot be planned", format!("{error:#}")))))
    }

    async fn plan_create(
        &self,
        provider: &Connection,
        request: ResourceChange,
        first: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        self.note_state(&first.state, provider.whole_plan());
        provider.correct_if_recreated(self.digest(&request), "it");
        Ok(first)
    }

    async fn apply(&self, provider: &Connection, request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        if !request.next["id"].is_unknown() {
            return provider.apply(&request).await;
        }
        if let Err(problem) = self.require_deletable(&request) {
            return Ok(request.applied(request.prior.clone()).with(&Diagnostic::error(NOT_REPLACED, problem)));
        }
        provider.proxy.begin();
        let calls = Calls::writing(self.0, provider, &request).await?;
        let change = self.change(provider, &calls, &request.prior, &request.next);
        Ok(match replace(&calls, &change).await {
            Ok(answer) => answer,
            Err(problem) => {
                let read = match change.name_for_state().await {
                    Some(name) => calls.state_of(&name).await.ok().flatten(),
                    None => None,
                };
                let answer = read.map_or_else(|| request.applied(request.prior.clone()), |read| calls.applied(read));
                answer.with(&Diagnostic::error(NOT_REPLACED, problem))
            }
        })
    }

    /// What an unfinished replacement has left goes too, since nothing would tell of it afterwards.
    async fn destroy(&self, provider: &Connection, request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        let calls = Calls::looking(self.0, provider, &request, &request.prior).await?;
        let origin = calls.origin(provider);
        match origin.delete_leftovers().await {
            Ok(true) if calls.state_of(&origin.name).await?.is_none() => Ok(request.applied(Value::Nil)),
            Ok(_) => provider.apply(&request).await,
            Err(problem) => {
                let summary = format!("a second pool may be left of a replacement of pool {}", quoted(&origin.name));
                Ok(provider.apply(&request).await?.with(&Diagnostic::warning(&summary, problem)))
            }
        }
    }

    fn note_state(&self, state: &Value, whole_plan: &WholePlan) {
        whole_plan.note_managed([self.0.key(state)]);
    }

    fn was_bypassed(&self, saved: &SavedChange) -> bool {
        let SavedChange { before, after, .. } = saved;
        let forces_for = |attribute| saved.forcing_paths.contains(&values::path(attribute));
        let changes_cluster = if saved.is_update {
            self.0.changes_cluster(before, after)
        } else {
            self.0.cluster.attributes.iter().any(forces_for)
        };
        if before.is_nil() || after.is_nil() || changes_cluster {
            return false;
        }
        let forcing = self.0.forcing(saved.forcing_paths.clone(), before, &Value::Nil);
        let keeps_id = saved.is_update && !after["id"].is_unknown();
        (!forcing.is_empty() && self.0.open_path(&forcing, after).is_none())
            || (keeps_id && !self.0.forcing(Vec::new(), before, after).is_empty())
    }
}

async fn replace(calls: &Arc<Calls>, change: &Change) -> Result<ProviderAnswer, Problem> {
    let name = change.carry_out().await?;
    calls.final_state(&name).await
}
