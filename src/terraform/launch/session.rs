//! Puts the wrappers in place, and answers them.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use anyhow::Context;
use futures_util::future::try_join_all;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    task::JoinSet,
};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::{
    invocation::{Invocation, REATTACH, Reattached, Verdict},
    package::{self, LOCK_FILE},
    plugin::{Listening, Plugin, Surroundings},
    preflight::{Preflight, Release},
    wrapper::{CONTROL_SOCKET, REAL_PROGRAM, TRIPWIRE, is_terraform},
};
use crate::{
    model::printable,
    process::Reaper,
    proxy::Hub,
    terraform::{Providers, SharedPort, report::Plans},
};

const USUAL_NAMES: [&str; 2] = ["terraform", "tofu"];
/// With these, Terragrunt passes `PATH` by.
const PROGRAM_VARIABLES: [&str; 2] = ["TG_TF_PATH", "TERRAGRUNT_TFPATH"];

/// The Terraform front of one `poolshim run`.
pub struct Wrappers {
    directory: TempDir,
    processes: TaskTracker,
    server: AbortOnDropHandle<()>,
    pub reaper: Reaper,
    pub plans: Plans,
}

#[derive(Clone)]
struct Host {
    hub: Hub,
    providers: Providers,
    shared: Arc<[SharedPort]>,
    directory: PathBuf,
    group: i32,
    processes: TaskTracker,
    plans: Plans,
}

pub(super) fn listen(socket: &Path) -> anyhow::Result<UnixListener> {
    let hint = "if the path is too long for a socket, set `TMPDIR` to a shorter one";
    UnixListener::bind(socket).with_context(|| format!("cannot listen on `{}`; {hint}", socket.display()))
}

impl Wrappers {
    pub fn start(hub: Hub, providers: Providers, shared: Vec<SharedPort>) -> anyhow::Result<Self> {
        let directory =
            tempfile::Builder::new().prefix("poolshim").permissions(Permissions::from_mode(0o700)).tempdir();
        let directory = directory.context("cannot make a temporary directory")?;
        let (reaper, processes) = (Reaper::start(directory.path())?, TaskTracker::new());
        let listener = listen(&directory.path().join(CONTROL_SOCKET))?;
        let plans = Plans::default();
        let host = Host {
            hub,
            providers,
            shared: shared.into(),
            directory: directory.path().to_owned(),
            group: reaper.group(),
            processes: processes.clone(),
            plans: plans.clone(),
        };
        let server = tokio::spawn(async move {
            let mut sessions = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while sessions.try_join_next().is_some() {}
                sessions.spawn(host.clone().attend(stream));
            }
            sessions.join_all().await;
        });
        Ok(Self { directory, processes, server: AbortOnDropHandle::new(server), reaper, plans })
    }

    /// The variables that lead a command's `terraform` and `tofu` to wrappers. `is_the_only_way`: a
    /// Terraform that passes them by is not to apply.
    pub fn variables(&self, is_the_only_way: bool) -> anyhow::Result<Vec<(&'static str, OsString)>> {
        let on_path = self.directory.path().join("bin");
        fs::create_dir(&on_path)?;
        // One that is not installed must not seem to be: Terragrunt prefers `tofu` if there is one.
        for name in USUAL_NAMES.into_iter().filter(|name| which::which(name).is_ok()) {
            symlink(std::env::current_exe()?, on_path.join(name))?;
        }
        let path = std::env::var_os("PATH");
        let path = std::env::join_paths([on_path].into_iter().chain(path.iter().flat_map(std::env::split_paths)))?;
        let mut variables = vec![("PATH", path)];
        if is_the_only_way {
            let flags = [TRIPWIRE.1.into(), std::env::var_os(TRIPWIRE.0).unwrap_or_default()];
            variables.push((TRIPWIRE.0, flags.into_iter().collect()));
        }
        for name in PROGRAM_VARIABLES {
            if let Some(real) = std::env::var_os(name).and_then(|program| which::which(program).ok()) {
                variables.push((name, self.wrap(&real)?));
            }
        }
        Ok(variables)
    }

    /// What to run for `program`: a wrapper if it is Terraform, wherever it is and whatever its version suffix.
    pub fn program(&self, program: &OsStr) -> anyhow::Result<OsString> {
        match which::which(program) {
            Ok(real) if is_terraform(&real) => self.wrap(&real),
            _ => Ok(program.to_owned()),
        }
    }

    fn wrap(&self, real: &Path) -> anyhow::Result<OsString> {
        let directory = tempfile::tempdir_in(&self.directory)?.keep();
        symlink(std::path::absolute(real)?, directory.join(REAL_PROGRAM))?;
        let wrapper =
            directory.join(real.file_name().filter(|_| is_terraform(real)).unwrap_or(USUAL_NAMES[0].as_ref()));
        symlink(std::env::current_exe()?, &wrapper)?;
        Ok(wrapper.into())
    }

    /// Returns once every provider has ended.
    pub async fn shut_down(self) {
        drop(self.server);
        self.processes.close();
        self.processes.wait().await;
    }
}

impl Host {
    /// Terraform inherits the wrapper's end of the stream, which therefore closes when Terraform ends.
    async fn attend(self, stream: UnixStream) -> anyhow::Result<()> {
        let (mut stream, mut line) = (BufReader::new(stream), String::new());
        stream.read_line(&mut line).await?;
        let prepared = tokio::select! {
            prepared = self.prepare(serde_json::from_str(&line)?) => prepared,
            _ = stream.read_u8() => return Ok(()),
        };
        let verdict: Verdict =
            prepared.as_ref().map(|(_, reattach)| reattach.clone()).map_err(|error| format!("{error:#}"));
        stream.write_all(format!("{}\n", serde_json::to_string(&verdict)?).as_bytes()).await?;
        stream.read_u8().await.ok();
        Ok(())
    }

    async fn prepare(self, invocation: Invocation) -> anyhow::Result<(Vec<Listening>, Option<String>)> {
        let locked = package::locked(self.providers, &invocation.working_directory(), &invocation.data_directory());
        let locked = locked.with_context(|| format!("cannot read `{LOCK_FILE}`"))?;
        let command = invocation.command_line();
        if locked.as_ref().is_some_and(Vec::is_empty) && !command.applies() {
            return Ok((Vec::new(), None));
        }
        let given = invocation.variable(REATTACH).map(|given| serde_json::from_str(&given)).transpose();
        let mut reattached: Reattached =
            given.with_context(|| format!("`{REATTACH}` is not valid"))?.unwrap_or_default();
        // The user's own entry stands. It may leave out the registry.
        let is_given =
            |address: &str| reattached.keys().any(|given| address == given || address.ends_with(&format!("/{given}")));
        let packages: Vec<_> = locked.into_iter().flatten().filter(|package| !is_given(&package.address)).collect();

        let Self { hub, providers, shared, directory, group, processes, plans } = self;
        let surroundings = Arc::new(Surroundings {
            hub,
            shared,
            invocation,
            command,
            private_directory: directory,
            group,
            processes,
            whole_plan: Arc::default(),
            has_triggers: OnceLock::new(),
            constraints: OnceLock::new(),
        });
        let Surroundings { invocation, command, .. } = &*surroundings;
        let listening = try_join_all(packages.into_iter().map(|package| Plugin::listen(package, surroundings.clone())));
        let (release, listening) = tokio::join!(Release::of(invocation), listening);
        let release = release?;
        if release.version.major == 0 {
            let reason = "poolshim cannot see the plans of Terraform before 1.0, so only the HTTP front applies, with its \
                          `deletes` guard. An endpoint in a provider block bypasses that";
            tracing::warn!(version = %release.version, reason, "old Terraform");
            return Ok((Vec::new(), None));
        }
        let listening = listening?;
        reattached.extend(listening.iter().map(|one| (one.plugin.package.address.clone(), one.announcement.clone())));
        let reattach = (!listening.is_empty()).then(|| serde_json::to_string(&reattached)).transpose()?;
        if let Some(backend) = remote_backend(invocation).filter(|_| reattach.is_some()) {
            let reason = "a remote run cannot reach poolshim; set the workspace's execution mode to local";
            tracing::warn!(backend, reason, "this may be a remote run");
        }
        if command.applies() {
            Preflight { providers, invocation, release, listening: &listening, reattach: reattach.as_deref() }
                .run()
                .await?;
        }
        if !listening.is_empty() {
            plans.add(invocation.working_directory(), surroundings.whole_plan.clone());
        }
        Ok((listening, reattach))
    }
}

/// The backend, if it is one that can run Terraform elsewhere. Whether it does is a setting there.
fn remote_backend(invocation: &Invocation) -> Option<String> {
    let recorded = fs::read(invocation.data_directory().join("terraform.tfstate")).ok()?;
    let recorded: serde_json::Value = serde_json::from_slice(&recorded).ok()?;
    recorded["backend"]["type"].as_str().filter(|backend| matches!(*backend, "cloud" | "remote")).map(printable)
}
