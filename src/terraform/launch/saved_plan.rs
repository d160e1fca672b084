//! A saved plan, as `terraform show -json` gives it.

use indexmap::IndexMap;
use serde::Deserialize;

use super::{package::provider_at, question::Inputs};
use crate::terraform::{PathStep, Providers, Rule, UNKNOWN, Value, WholePlan};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SavedPlan {
    variables: IndexMap<String, SavedVariable>,
    pub resource_changes: Vec<SavedResource>,
    prior_state: SavedState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SavedState {
    values: StateValues,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StateValues {
    root_module: StateModule,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StateModule {
    resources: Vec<StateResource>,
    child_modules: Vec<StateModule>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StateResource {
    mode: String,
    provider_name: String,
    #[serde(rename = "type")]
    resource_type: String,
    values: serde_json::Value,
}

impl StateModule {
    fn note(&self, providers: Providers, whole_plan: &WholePlan) {
        for resource in self.resources.iter().filter(|resource| resource.mode == "managed") {
            let provider = provider_at(providers, &resource.provider_name);
            if let Some(rule) = provider.and_then(|provider| provider.rule(&resource.resource_type)) {
                rule.note_state(&merged(&resource.values, &serde_json::Value::Null), whole_plan);
            }
        }
        self.child_modules.iter().for_each(|module| module.note(providers, whole_plan));
    }
}

#[derive(Deserialize)]
struct SavedVariable {
    #[serde(default)]
    value: serde_json::Value,
}

impl SavedPlan {
    /// Notes what the rules would have noted while the plan was made.
    pub fn note(&self, providers: Providers, whole_plan: &WholePlan) {
        self.prior_state.values.root_module.note(providers, whole_plan);
        let changes = self.resource_changes.iter().filter_map(|resource| resource.ruled(providers));
        changes.for_each(|(rule, change)| rule.note_saved(&change, whole_plan));
    }

    /// The values that the plan was made with. Its apply is not given them again.
    pub fn inputs(&self) -> Inputs {
        let given = self.variables.iter().filter(|(_, variable)| !variable.value.is_null());
        given.map(|(name, variable)| (name.clone(), variable.value.clone())).collect()
    }
}

#[derive(Deserialize)]
pub struct SavedResource {
    pub address: String,
    pub provider_name: String,
    #[serde(rename = "type")]
    resource_type: String,
    action_reason: Option<String>,
    change: SavedValues,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SavedValues {
    actions: Vec<String>,
    before: serde_json::Value,
    after: serde_json::Value,
    after_unknown: serde_json::Value,
    replace_paths: Vec<Vec<serde_json::Value>>,
}

/// One resource in a saved plan.
pub struct SavedChange {
    pub is_update: bool,
    /// For good, or to be created again.
    pub is_destroyed: bool,
    /// Why it is replaced, unless the user asked for that.
    pub forcing_paths: Vec<Vec<PathStep>>,
    pub before: Value,
    pub after: Value,
}

impl SavedResource {
    pub fn was_bypassed(&self, providers: Providers) -> bool {
        self.ruled(providers).is_some_and(|(rule, change)| rule.was_bypassed(&change))
    }

    /// `None` if there is no rule for it.
    fn ruled(&self, providers: Providers) -> Option<(&'static dyn Rule, SavedChange)> {
        let rule = provider_at(providers, &self.provider_name)?.rule(&self.resource_type)?;
        let SavedValues { actions, before, after, after_unknown, replace_paths } = &self.change;
        let is_forced = self.action_reason.as_deref().is_none_or(|reason| reason == "replace_because_cannot_update");
        let steps =
            |path: &Vec<serde_json::Value>| path.iter().filter_map(|step| PathStep::deserialize(step).ok()).collect();
        let change = SavedChange {
            is_destroyed: actions.iter().any(|action| action == "delete"),
            is_update: actions == &["update"],
            forcing_paths: replace_paths.iter().filter(|_| is_forced).map(steps).collect(),
            before: merged(before, &serde_json::Value::Null),
            after: merged(after, after_unknown),
        };
        Some((rule, change))
    }
}

/// JSON plans leave unknowns out of a value, and mark them in a second one of the same shape.
fn merged(known: &serde_json::Value, unknown: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match known {
        _ if *unknown == true => UNKNOWN(),
        Json::Null => Value::Nil,
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.to_string().into(), Into::into),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().enumerate().map(|(index, item)| merged(item, &unknown[index])).collect(),
        Json::Object(fields) => {
            let only_unknown = unknown.as_object().into_iter().flatten().filter(|(key, _)| !fields.contains_key(*key));
            let keys = fields.iter().chain(only_unknown).map(|(key, _)| key.as_str());
            Value::Map(keys.map(|key| (key.into(), merged(&known[key], &unknown[key]))).collect())
        }
    }
}
