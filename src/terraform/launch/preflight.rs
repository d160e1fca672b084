//! What must be true before an apply may start.

use anyhow::{Context, ensure};
use indexmap::IndexMap;
use semver::Version;
use serde::{Deserialize, de::IgnoredAny};
use tokio::sync::OnceCell;

use super::{
    invocation::{Invocation, REATTACH},
    package::provider_at,
    plugin::Listening,
    question::{Inputs, Question, shown},
    saved_plan::SavedPlan,
};
use crate::{model::printable, terraform::Providers};

const SCHEMAS: &[&str] = &["providers", "schema"];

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

/// Terraform skips the version constraints of a provider that it is handed, so it is asked once more without.
///
/// That starts each provider and takes seconds, so it waits until one is to make a change.
pub struct Constraints {
    takes_inputs: bool,
    inputs: Inputs,
    outcome: OnceCell<Result<(), String>>,
}

impl Constraints {
    pub async fn require(&self, invocation: &Invocation) -> anyhow::Result<()> {
        let ask = || async {
            let question =
                Question { invocation, takes_inputs: self.takes_inputs, words: SCHEMAS, operand: None, reattach: None };
            let error = question.ask::<IgnoredAny>(&self.inputs).await.err().map(|error| error.to_string());
            // Terraform checks the lock file first. It may then fail to read a state that the apply is writing.
            let Some(error) = error.filter(|error| error.contains("dependency lock file")) else { return Ok(()) };
            let details = error.split_once('\n').map_or("", |(_, details)| details);
            Err(format!(
                "a locked provider no longer meets its version constraint, so this one has changed nothing\n{details}"
            ))
        };
        self.outcome.get_or_init(ask).await.clone().map_err(anyhow::Error::msg)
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
        self.listening.iter().for_each(|listening| listening.plugin.set_probed(true));
        let needed: anyhow::Result<Schemas> = self.question(SCHEMAS, self.reattach).ask(&inputs).await;
        self.listening.iter().for_each(|listening| listening.plugin.set_probed(false));
        let planned = saved.resource_changes.iter().map(|resource| &resource.provider_name);
        for address in needed?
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
            saved.note(self.providers, &plugin.surroundings.whole_plan);
            let (takes_inputs, outcome) = (self.release.takes_inputs(), OnceCell::new());
            plugin.surroundings.constraints.get_or_init(|| Constraints { takes_inputs, inputs, outcome });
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

    fn question<'a>(&'a self, words: &'a [&'a str], reattach: Option<&'a str>) -> Question<'a> {
        let (invocation, takes_inputs) = (self.invocation, self.release.takes_inputs());
        Question { invocation, takes_inputs, words, operand: None, reattach }
    }
}
