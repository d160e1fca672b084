//! `poolshim serve`.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    net::SocketAddr,
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, ensure};
use figment::value::Dict;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::deletes::DeletesFlag;
use crate::{
    clouds,
    config::{Layers, Replace, Settings},
    gateway::Gateway,
    sandbox::{self, Playground},
};

const SANDBOX_CLOUDS_FILE: &str = "clouds.json";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    deletes: DeletesFlag,

    #[command(flatten)]
    admin: AdminFlag,

    /// Put simulated clouds behind the proxy, each with a ready-made cluster
    #[arg(long)]
    pub sandbox: bool,
}

#[derive(clap::Args)]
pub struct AdminFlag {
    /// Where /healthz, /readyz, /settled and /metrics are served
    #[arg(long, value_name = "ADDRESS")]
    admin_listen: Option<SocketAddr>,
}

impl AdminFlag {
    pub fn lay_over(&self, layers: Layers) -> Layers {
        layers.with_flag("--admin-listen", "admin_listen", self.admin_listen)
    }
}

impl Options {
    pub fn lay_over(&self, mut layers: Layers) -> anyhow::Result<Layers> {
        if self.sandbox && layers.settings()?.clouds.is_empty() {
            let tables: BTreeMap<_, _> = sandbox::KINDS.iter().map(|kind| (kind.name, Dict::new())).collect();
            layers = layers.with_flag("--sandbox", "clouds", Some(tables));
        }
        self.deletes.lay_over(self.admin.lay_over(layers))
    }
}

pub async fn run(options: &Options, mut settings: Settings) -> anyhow::Result<()> {
    // Before any port opens: a signal must never find us serving and unprepared.
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    allow_more_files();
    let sandbox = if options.sandbox { Some(start_sandbox(&mut settings).await?) } else { None };
    let gateway = Gateway::start(&settings)?;
    for (name, playground) in sandbox.iter().flat_map(|(playgrounds, _)| playgrounds) {
        let url = format!("http://{}", gateway.addresses()[name]);
        let suggestions = playground.suggestions.replace("{url}", &url);
        let keystone = playground.identity_url.as_ref().map(|url| format!(", with its Keystone at {url}/v3"));
        let (direct, keystone) = (&playground.url, keystone.unwrap_or_default());
        writeln!(
            io::stdout(),
            "# {name} is simulated behind {url}, and directly at {direct}{keystone}. Try:\n{suggestions}\n"
        )?;
    }

    let mut signalled = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    signalled().await;
    tracing::info!("shutting down");
    tokio::select! {
        () = gateway.shut_down(|_| true) => Ok(()),
        () = signalled() => anyhow::bail!("stopped at once by a second signal; `poolshim ops list` shows what is left"),
    }
}

/// Each connection is a file, and the soft limit is often 1,024. Not for `run`, whose command would inherit it.
fn allow_more_files() {
    /// macOS has no hard limit, and refuses a soft one above this.
    const OPEN_MAX: u64 = 10_240;
    let files = getrlimit(Resource::Nofile);
    let current = files.current.map(|current| current.max(files.maximum.unwrap_or(OPEN_MAX)));
    // The old limit still serves.
    setrlimit(Resource::Nofile, Rlimit { current, ..files }).ok();
}

/// Simulated clouds get a journal of their own, apart from that of real clusters.
fn sandbox_directory(settings: &Settings) -> anyhow::Result<PathBuf> {
    Ok(settings.state_directory()?.join("sandbox"))
}

/// Points every cloud at a simulated one. The file returned keeps a second sandbox out of the directory.
async fn start_sandbox(settings: &mut Settings) -> anyhow::Result<(BTreeMap<String, Playground>, fs::File)> {
    let mut playgrounds = BTreeMap::new();
    for (name, cloud) in &mut settings.clouds {
        let kind = clouds::kind_of(name, cloud)?.name;
        let simulated = sandbox::KINDS.iter().find(|simulated| simulated.name == kind);
        let playground = (simulated.with_context(|| format!("there is no simulated {kind}"))?.playground)().await?;
        cloud.upstream = Some(playground.url.parse().map_err(anyhow::Error::msg)?);
        cloud.keystone = playground.identity_url.as_deref().map(str::parse).transpose().map_err(anyhow::Error::msg)?;
        playgrounds.insert(name.clone(), playground);
    }

    let directory = sandbox_directory(settings)?;
    let prepare = || {
        fs::create_dir_all(&directory)?;
        let lock = fs::File::open(&directory)?;
        ensure!(
            lock.try_lock().is_ok(),
            "another `poolshim serve --sandbox` is using it; give this one its own `--state-dir`"
        );
        // The last sandbox's clusters went with it.
        crate::engine::Journal::erase(&directory)?;
        fs::write(directory.join(SANDBOX_CLOUDS_FILE), serde_json::to_vec(&settings.clouds)?)?;
        Ok(lock)
    };
    let lock = prepare().with_context(|| format!("cannot use `{}`", directory.display()))?;
    adopt_sandbox(settings, directory);
    Ok((playgrounds, lock))
}

pub fn is_sandbox_running(settings: &Settings) -> bool {
    let lock = sandbox_directory(settings).ok().and_then(|directory| fs::File::open(directory).ok());
    lock.is_some_and(|lock| lock.try_lock_shared().is_err())
}

/// Turns the settings to the journal and simulated clouds of a running `serve --sandbox`.
pub fn join_sandbox(settings: &mut Settings) -> anyhow::Result<()> {
    let directory = sandbox_directory(settings)?;
    ensure!(is_sandbox_running(settings), "no `poolshim serve --sandbox` is running with this state directory");
    settings.clouds = serde_json::from_slice(&fs::read(directory.join(SANDBOX_CLOUDS_FILE))?)?;
    adopt_sandbox(settings, directory);
    Ok(())
}

fn adopt_sandbox(settings: &mut Settings, directory: PathBuf) {
    (settings.state_dir, settings.is_sandbox) = (Some(directory), true);
    // Simulated nodes and pods start in seconds, and the pace that suits real ones would make that minutes.
    let (replace, usual) = (&mut settings.replace, Replace::default());
    for (setting, default, short) in [
        (&mut replace.poll_interval, usual.poll_interval, Duration::from_millis(500)),
        (&mut replace.soak, usual.soak, Duration::from_secs(1)),
        (&mut replace.start_timeout, usual.start_timeout, Duration::from_secs(30)),
    ] {
        if *setting == default {
            *setting = short;
        }
    }
}
