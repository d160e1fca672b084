//! What must be true before an apply may start.

use anyhow::{Context, bail, ensure};
use indexmap::IndexMap;
use semver::Version;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{
    invocation::{Invocation, REATTACH},
    package::provider_at,
    plugin::Listening,
};
use crate::{
    model::printable,
    terraform::Providers,
    terraform::{PathStep, UNKNOWN, Value},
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

fn shown(output: &[u8]) -> String {
    let output = String::from_utf8_lossy(output);
    output
        .lines()
        .filter(|line| !line.trim().is_empty())
        .flat_map(|line| ["\n  ".to_owned(), printable(line)])
        .collect()
}

#[derive(Deserialize)]
struct Schemas {
    #[serde(default)]
    provider_schemas: IndexMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SavedPlan {
    resource_changes: Vec<SavedResource>,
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
    /// Why it is replaced, unless the user asked for that.
    pub forcing_paths: Vec<Vec<PathStep>>,
    pub before: Value,
    pub after: Value,
}

impl SavedResource {
    fn was_bypassed(&self, providers: Providers) -> bool {
        let Some(rule) =
            provider_at(providers, &self.provider_name).and_then(|provider| provider.rule(&self.resource_type))
        else {
            return false;
        };
        let SavedValues { actions, before, after, after_unknown, replace_paths } = &self.change;
        let is_forced = self.action_reason.as_deref().is_none_or(|reason| reason == "replace_because_cannot_update");
        let steps =
            |path: &Vec<serde_json::Value>| path.iter().filter_map(|step| PathStep::deserialize(step).ok()).collect();
        rule.was_bypassed(&SavedChange {
            is_update: actions == &["update"],
            forcing_paths: replace_paths.iter().filter(|_| is_forced).map(steps).collect(),
            before: merged(before, &serde_json::Value::Null),
            after: merged(after, after_unknown),
        })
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
        // Terraform skips the version constraints of a provider that it is handed, so it is also asked without.
        let (plain, saved) =
            tokio::try_join!(self.ask::<Schemas>(&["providers", "schema"], None, None), self.through_us())?;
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
        Ok(())
    }

    /// Has Terraform load its providers as the apply will, and returns the saved plan if there is one.
    async fn through_us(&self) -> anyhow::Result<SavedPlan> {
        match self.invocation.command_line().saved_plan() {
            Some(plan) => self.ask(&["show"], Some(plan), self.reattach).await,
            None if self.reattach.is_some() => self.ask(&["providers", "schema"], None, self.reattach).await,
            None => Ok(SavedPlan::default()),
        }
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        words: &[&str],
        operand: Option<&str>,
        reattach: Option<&str>,
    ) -> anyhow::Result<T> {
        let (mut command, line) = (self.invocation.terraform(), self.invocation.command_line());
        command.args(line.directory.iter().map(|directory| format!("-chdir={directory}")));
        command.args(words).args(["-json", "-no-color"]).args(line.inputs().filter(|_| self.release.takes_inputs()));
        command.args(operand.iter().flat_map(|operand| ["--", operand])).envs(reattach.map(|value| (REATTACH, value)));
        let output = command.output().await.context("cannot run Terraform")?;
        let question = words.join(" ");
        if !output.status.success() {
            bail!("`{question}`, which poolshim runs first, failed; nothing was applied{}", shown(&output.stderr));
        }
        // The error could quote the plan, which holds secrets.
        let mut lines = output.stdout.split(|byte| *byte == b'\n').filter(|line| line.starts_with(b"{"));
        let answer = lines.next_back().and_then(|line| serde_json::from_slice(line).ok());
        answer.with_context(|| format!("cannot read what `{question} -json` printed; nothing was applied"))
    }
}
