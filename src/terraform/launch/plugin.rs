//! One provider of one invocation: its socket, and the processes behind it.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::Context;
use parking_lot::Mutex;
use tokio::{net::UnixListener, task::JoinSet};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::{command_line::CommandLine, invocation::Invocation, package::Package, preflight::Constraints, triggers};
use crate::{
    model::printable,
    proxy::Hub,
    terraform::{Connection, SharedPort, Value, WholePlan, child::Child, logs::Log, wire::ProviderSchema},
};

/// All that an invocation's providers have in common.
pub struct Surroundings {
    pub hub: Hub,
    pub shared: Arc<[SharedPort]>,
    pub invocation: Invocation,
    pub command: CommandLine,
    /// Only its owner can enter it. Calls on the sockets in it carry tokens, unencrypted.
    pub private_directory: PathBuf,
    /// The process group that is killed if poolshim is.
    pub group: i32,
    pub processes: TaskTracker,
    pub whole_plan: Arc<WholePlan>,
    pub(super) has_triggers: OnceLock<bool>,
    /// Set by the checks before an apply.
    pub(super) constraints: OnceLock<Constraints>,
}

impl Surroundings {
    /// To be called before a provider makes any change.
    pub async fn require_constraints(&self) -> anyhow::Result<()> {
        match self.constraints.get() {
            Some(constraints) => constraints.require(&self.invocation).await,
            None => Ok(()),
        }
    }

    /// Whether the configuration may have `replace_triggered_by`.
    pub fn may_have_triggers(&self) -> bool {
        *self.has_triggers.get_or_init(|| triggers::may_be_in(&self.invocation))
    }
}

pub struct Plugin {
    pub package: Package,
    pub surroundings: Arc<Surroundings>,
    executable: PathBuf,
    /// The one that was started to learn the protocol, until a connection takes it.
    spare: Mutex<Option<Child>>,
    configured: Mutex<Vec<(Value, Weak<Child>)>>,
    pub(in crate::terraform) schema: tokio::sync::OnceCell<Arc<ProviderSchema>>,
    /// While this is set, a call only shows that Terraform reaches poolshim, and the provider is not troubled with it.
    is_probed: AtomicBool,
    is_used: AtomicBool,
}

/// Dropping it closes the socket and its connections.
pub struct Listening {
    pub plugin: Arc<Plugin>,
    /// Its entry in `TF_REATTACH_PROVIDERS`.
    pub announcement: serde_json::Value,
    _server: AbortOnDropHandle<()>,
}

impl Plugin {
    pub(super) async fn listen(package: Package, surroundings: Arc<Surroundings>) -> anyhow::Result<Listening> {
        let checked = package.clone();
        let executable = tokio::task::spawn_blocking(move || checked.verified()).await??;
        let plugin = Arc::new(Self {
            package,
            surroundings,
            executable,
            spare: Mutex::default(),
            configured: Mutex::default(),
            schema: tokio::sync::OnceCell::new(),
            is_probed: AtomicBool::new(false),
            is_used: AtomicBool::new(false),
        });
        let first = plugin.start().await?;
        let protocol = first.protocol;
        *plugin.spare.lock() = Some(first);

        let socket = plugin.surroundings.private_directory.join(format!("{:08x}", fastrand::u32(..)));
        let listener = super::session::listen(&socket)?;
        Ok(Listening {
            announcement: announcement(protocol, &socket),
            _server: AbortOnDropHandle::new(tokio::spawn(plugin.clone().accept(listener))),
            plugin,
        })
    }

    async fn accept(self: Arc<Self>, listener: UnixListener) {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            connections.spawn(Connection::serve(self.clone(), stream));
        }
        // Those that are open may be in the middle of an apply.
        connections.join_all().await;
    }

    pub(super) fn set_probed(&self, is_probed: bool) {
        self.is_probed.store(is_probed, Ordering::Relaxed);
    }

    /// To be called for each of Terraform's calls.
    pub(in crate::terraform) fn note_use(&self) {
        self.is_used.store(true, Ordering::Relaxed);
    }

    pub(in crate::terraform) fn is_probed(&self) -> bool {
        self.is_probed.load(Ordering::Relaxed)
    }

    /// Whether Terraform has made a call.
    pub(super) fn is_used(&self) -> bool {
        self.is_used.load(Ordering::Relaxed)
    }

    /// A process that no other connection has: each is configured with its own credentials.
    pub(in crate::terraform) async fn child(&self) -> anyhow::Result<Child> {
        let spare = self.spare.lock().take();
        match spare {
            Some(spare) => Ok(spare),
            None => self.start().await,
        }
    }

    /// The process that is to have this provider block: see [`keeps_a_file`](crate::terraform::Provider::keeps_a_file).
    pub(in crate::terraform) fn configured_alike(&self, block: &Value, own: Arc<Child>) -> Arc<Child> {
        if !self.package.provider.keeps_a_file {
            return own;
        }
        let mut configured = self.configured.lock();
        let earlier = configured.iter().filter(|(other, _)| other == block).find_map(|(_, child)| child.upgrade());
        earlier.unwrap_or_else(|| {
            configured.push((block.clone(), Arc::downgrade(&own)));
            own
        })
    }

    async fn start(&self) -> anyhow::Result<Child> {
        let Surroundings { invocation, private_directory, group, processes, .. } = &*self.surroundings;
        let mut command = invocation.command(&self.executable);
        // Older plugins put their socket in the temporary directory.
        command.env("TMPDIR", private_directory).env("PLUGIN_UNIX_SOCKET_DIR", private_directory);
        command.current_dir(invocation.working_directory()).process_group(*group);
        let started = Child::start(command, Log::asked_for(&|name| invocation.variable(name)), processes).await;
        started.with_context(|| format!("cannot start provider {}", printable(&self.package.address)))
    }
}

fn announcement(protocol: u8, socket: &Path) -> serde_json::Value {
    serde_json::json!({
        "Protocol": "grpc",
        "ProtocolVersion": protocol,
        // Terraform kills this process if it cannot connect, and without `Test`, when it is done.
        "Pid": std::process::id(),
        "Test": true,
        "Addr": {"Network": "unix", "String": socket.to_string_lossy()},
    })
}
