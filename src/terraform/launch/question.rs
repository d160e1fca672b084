//! A read-only command that poolshim has Terraform run before an apply.

use std::{os::unix::fs::symlink, process::Stdio};

use anyhow::{Context, bail};
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;

use super::invocation::{Invocation, REATTACH};
use crate::model::printable;

/// Values of input variables, by name. They may be secrets.
pub type Inputs = serde_json::Map<String, serde_json::Value>;

pub struct Question<'a> {
    pub invocation: &'a Invocation,
    /// Whether this Terraform takes input variables on every command.
    pub takes_inputs: bool,
    pub words: &'a [&'a str],
    pub operand: Option<&'a str>,
    pub reattach: Option<&'a str>,
}

impl Question<'_> {
    /// Returns its JSON answer. The `inputs` override the environment and `terraform.tfvars`, and the apply's own flags
    /// override them.
    pub async fn ask<T: DeserializeOwned>(&self, inputs: &Inputs) -> anyhow::Result<T> {
        let (mut command, given) = (self.invocation.terraform(), self.invocation.command_line());
        command.args(given.directory.iter().map(|directory| format!("-chdir={directory}")));
        command.args(self.words).args(["-json", "-no-color"]);
        // A pipe keeps secrets off the disk and the command line. Terraform knows JSON only by a file's name.
        let link = || tempfile::Builder::new().suffix(".json").make(|path| symlink("/dev/stdin", path));
        let link = (self.takes_inputs && !inputs.is_empty()).then(link).transpose();
        let link = link.context("cannot make a link in the temporary directory")?;
        if let Some(link) = &link {
            command.arg("-var-file").arg(link.path()).stdin(Stdio::piped());
        }
        command.args(given.inputs().filter(|_| self.takes_inputs));
        command.args(self.operand.iter().flat_map(|operand| ["--", operand]));
        command.envs(self.reattach.map(|value| (REATTACH, value))).stdout(Stdio::piped()).stderr(Stdio::piped());

        let mut child = command.spawn().context("cannot run Terraform")?;
        let (pipe, json) = (child.stdin.take(), serde_json::to_vec(inputs)?);
        let feed = async {
            if let Some(mut pipe) = pipe {
                // If Terraform has ended without reading, its own error says why.
                pipe.write_all(&json).await.ok();
            }
        };
        let ((), output) = tokio::join!(feed, child.wait_with_output());
        let (output, question) = (output.context("cannot run Terraform")?, self.words.join(" "));
        if !output.status.success() {
            bail!("`{question}`, which poolshim runs first, failed; nothing was applied{}", shown(&output.stderr));
        }
        // The error could quote the plan, which holds secrets.
        let mut lines = output.stdout.split(|byte| *byte == b'\n').filter(|line| line.starts_with(b"{"));
        let answer = lines.next_back().and_then(|line| serde_json::from_slice(line).ok());
        answer.with_context(|| format!("cannot read what `{question} -json` printed; nothing was applied"))
    }
}

/// What Terraform has printed, as indented lines below a message.
pub fn shown(output: &[u8]) -> String {
    let output = String::from_utf8_lossy(output);
    output
        .lines()
        .filter(|line| !line.trim().is_empty())
        .flat_map(|line| ["\n  ".to_owned(), printable(line)])
        .collect()
}
