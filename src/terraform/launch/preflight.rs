//! What must be true before an apply may start.

use anyhow::{Context, ensure};
use indexmap::IndexMap;
use semver::Version;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    invocation::{Invocation, REATTACH},
    package::provider_at,
    plugin::Listening,
    question::{Inputs, Question, shown},
};
use crate::{
    model::printable,
    terraform::Providers,
    terraform::{PathStep, Rule, UNKNOWN, Value},
};

pub struct Release {
    pub product: String,
    pub version: Version,
}

impl Release {
    pub async fn of(invocation: &Invocation) -> anyhow::Result<Self> {
        let output = invocation.terraform().arg("version").output().await.context("cannot run Terraform")?;
        let parse = |line: &str| {
            let (product, version) =
                line.split_once(" v").filter(|(product, _)| matches!(*product, "Terraform" | "OpenTofu"))?;
            Some(Self { product: product.to_owned(), version: version.trim().parse().ok()? })
        };
        // A version manager may have its say first.
        let release = String::from_utf8_lossy(&output.stdout).lines().find_map(parse);
        release.with_context(|| format!("cannot tell Terraform's version{}", shown(&output.stderr)))
    }

    /// Whether it may need input variables to load a configuration, and so takes them on every command.
    fn takes_inputs(&self) -> bool {
        (self.version.major, self.version.minor) >= if self.product == "OpenTofu" { (1, 8) } else { (1, 15) }
    }
}

#[derive(Deserialize)]
struct Schemas {
    #[serde(default)]
    provider_schemas: IndexMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SavedPlan {
    variables: IndexMap<String, SavedVariable>,
    resource_changes: Vec<SavedResource>,
}

#[derive(Deserialize)]
struct SavedVariable {
    #[serde(default)]
    value: serde_json::Value,
}

impl SavedPlan {
    /// The values that the plan was made with. Its apply is not given them again.
    fn inputs(&self) -> Inputs {
        let given = self.variables.iter().filter(|(_, variable)| !variable.value.is_null());
        given.map(|(name, variable)| (name.clone(), variable.value.clone())).collect()
    }
}

#[derive(Deserialize)]
struct SavedResource {
    address: String,
    provider_name: String,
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
    fn was_bypassed(&self, providers: Providers) -> bool {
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

pub struct Preflight<'a> {
    pub providers: Providers,
    pub invocation: &'a Invocation,
    pub release: Release,
    pub listening: &'a [Listening],
    pub reattach: Option<&'a str>,
}

impl Preflight<'_> {
    pub async fn run(&self) -> anyhow::Result<()> {
        let saved = self.saved_plan().await?;
        let inputs = saved.inputs();
        // `show` proves no connection: from OpenTofu 1.13 a saved plan holds the schemas, and no provider is started.
        let through_us = async {
            if self.reattach.is_some() {
                self.schemas(&inputs, self.reattach).await?;
            }
            Ok(())
        };
        // Terraform skips the version constraints of a provider that it is handed, so it is also asked without.
        let (plain, ()) = tokio::try_join!(self.schemas(&inputs, None), through_us)?;
        let planned = saved.resource_changes.iter().map(|resource| &resource.provider_name);
        for address in plain
            .provider_schemas
            .keys()
            .chain(planned)
            .filter(|address| provider_at(self.providers, address).is_some())
        {
            let mut plugins = self.listening.iter().map(|listening| &listening.plugin);
            ensure!(
                plugins.any(|plugin| plugin.package.address == *address && plugin.is_used()),
                "{} does not reach provider {} through poolshim, so a change to a pool could destroy its cluster; \
                 nothing was applied\n\
                 hint: the provider must be in the lock file, and not in `dev_overrides` or your own `{REATTACH}`; a \
                 script around Terraform must pass that variable on",
                self.release.product,
                printable(address)
            );
        }
        let bypassed = saved.resource_changes.iter().filter(|resource| resource.was_bypassed(self.providers));
        let bypassed: Vec<_> = bypassed.map(|resource| printable(&resource.address)).collect();
        ensure!(
            bypassed.is_empty(),
            "the saved plan was made without poolshim, and would destroy or mishandle {} for a change to a pool; \
             nothing was applied\nhint: make the plan again, with `poolshim run -- terraform plan -out=FILE`",
            bypassed.join(", ")
        );
        if let Some(Listening { plugin, .. }) = self.listening.first() {
            let changes = saved.resource_changes.iter().filter_map(|resource| resource.ruled(self.providers));
            changes.for_each(|(rule, change)| rule.note_saved(&change, &plugin.surroundings.whole_plan));
        }
        Ok(())
    }

    /// An empty one if the apply makes its own.
    async fn saved_plan(&self) -> anyhow::Result<SavedPlan> {
        let line = self.invocation.command_line();
        let Some(plan) = line.saved_plan() else { return Ok(SavedPlan::default()) };
        let question = Question { operand: Some(plan), ..self.question(&["show"], self.reattach) };
        question.ask(&Inputs::new()).await.map_err(|error| {
            // Unlike OpenTofu's, Terraform's `show` does not take such a variable from the plan.
            if !error.to_string().contains("No value for required variable") {
                return error;
            }
            anyhow::anyhow!(
                "{error}\nhint: give the apply that variable as the plan had it, with `-var` or `TF_VAR_NAME`"
            )
        })
    }

    /// Has Terraform load the configuration and its providers.
    async fn schemas(&self, inputs: &Inputs, reattach: Option<&str>) -> anyhow::Result<Schemas> {
        self.question(&["providers", "schema"], reattach).ask(inputs).await
    }

    fn question<'a>(&'a self, words: &'a [&'a str], reattach: Option<&'a str>) -> Question<'a> {
        let (invocation, takes_inputs) = (self.invocation, self.release.takes_inputs());
        Question { invocation, takes_inputs, words, operand: None, reattach }
    }
}
