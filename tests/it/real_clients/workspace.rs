//! A Terraform project in a directory of its own, whose every cloud is one URL on loopback.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Stdio};

use tempfile::TempDir;
use tokio::process::Command;

use super::tools;
use crate::support::{Finished, TOKEN};

pub struct Workspace {
    pub program: String,
    pub variables: Vec<(&'static str, String)>,
    directory: TempDir,
    url: String,
}

impl Workspace {
    pub fn new(program: &str, url: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let workspace = Self { program: program.to_owned(), variables: Vec::new(), directory, url: url.to_owned() };
        let mirror = tools().join("mirror");
        workspace.write(
            "mirror.tfrc",
            &format!("provider_installation {{\n filesystem_mirror {{ path = \"{}\" }}\n}}", mirror.display()),
        );
        fs::create_dir(workspace.path("tmp")).unwrap();
        workspace
    }

    /// With `main.tf` as `body`, and one provider, given as `NAMESPACE/NAME` and a version.
    pub fn of(url: &str, (source, version): (&str, &str), body: &str) -> Self {
        let (workspace, name) = (Self::new("terraform", url), source.rsplit('/').next().unwrap());
        let required = format!("{name} = {{ source = \"registry.terraform.io/{source}\", version = \"{version}\" }}");
        workspace.write("main.tf", &format!("terraform {{\n required_providers {{\n {required}\n }}\n}}\n{body}"));
        workspace
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o700)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        assert!(self.read(name).contains(from), "no {from} in {name}");
        self.write(name, &self.read(name).replace(from, to));
    }

    /// `init` and `apply`, without poolshim.
    pub async fn set_up(&self) {
        self.plain(&["init"]).await.succeeded();
        self.plain(&["apply", "-auto-approve"]).await.succeeded();
    }

    /// As [`Self::set_up`], for a resource that the cloud has already.
    pub async fn adopt(&self, address: &str, id: &str) {
        self.plain(&["init"]).await.succeeded();
        self.plain(&["import", address, id]).await.succeeded();
        self.plain(&["apply", "-auto-approve"]).await.succeeded();
    }

    /// A program from `target/clients`, or by its whole path.
    pub fn command(&self, program: &str) -> Command {
        let mut command = super::client(program, &self.url);
        let path = format!("{}:{}:/usr/bin:/bin", self.path("bin").display(), tools().join("cli/bin").display());
        command
            .current_dir(&self.directory)
            .env("HOME", self.directory.path())
            .env("PATH", path)
            .env("TMPDIR", self.path("tmp"));
        command.env("CHECKPOINT_DISABLE", "1").env("TF_CLI_CONFIG_FILE", self.path("mirror.tfrc"));
        command.env("TF_CLI_ARGS", "-no-color").env("TF_INPUT", "0").env("LINODE_CLI_API_HOST", "127.0.0.1:1");
        command.env("POOLSHIM_REPLACE__POLL_INTERVAL", "200ms").env("POOLSHIM_REPLACE__SOAK", "200ms");
        command.envs(self.variables.iter().cloned());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn plain_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&format!("cli/bin/{}", self.program));
        command.args(arguments);
        command
    }

    pub async fn plain(&self, arguments: &[&str]) -> Finished {
        Finished::of(&mut self.plain_command(arguments)).await
    }

    /// `poolshim run -- WORDS`.
    pub fn run_command(&self, words: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_poolshim"));
        command.args(["run", "--"]).args(words);
        command
    }

    /// The workspace's Terraform, under `poolshim run`.
    pub async fn wrapped(&self, arguments: &[&str]) -> Finished {
        let finished = Finished::of(&mut self.run_command(&[&[self.program.as_str()], arguments].concat())).await;
        assert!(!finished.stderr.contains(TOKEN), "{}", finished.stderr);
        finished
    }

    pub async fn apply(&self, arguments: &[&str]) -> Finished {
        self.wrapped(&[&["apply", "-auto-approve"], arguments].concat()).await
    }

    /// With poolshim and without.
    pub async fn assert_plan_is_empty(&self, arguments: &[&str]) {
        let arguments = [&["plan", "-detailed-exitcode"], arguments].concat();
        self.plain(&arguments).await.succeeded();
        self.wrapped(&arguments).await.succeeded();
    }
}
