//! `poolshim run`.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::ExitStatus,
};

use anyhow::Context;
use tokio::process::Command;

use super::{deletes::DeletesFlag, variable};
use crate::{
    clouds,
    config::{Deletes, Origin, Settings},
    engine::{Entry, State},
    gateway::Gateway,
    model::printable,
    process::Signals,
    proxy::{Client, Configured, Hub, Kind, PRIVATE_PORT, Pointing},
    terraform::{SharedPort, Wrappers, with_recipes},
};

/// As a shell's.
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub deletes: DeletesFlag,

    /// Write the pools that each plan replaces or removes to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Such as `terraform apply`, a script, `make`, `terragrunt` or `doctl`
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub async fn run(options: &Options, settings: &Settings) -> anyhow::Result<ExitStatus> {
    // An earlier report must not pass for this run's, and a bad path is best found before the command starts.
    options.report.iter().try_for_each(|file| write_report(file, ""))?;
    let (gateway, started) = (Gateway::new(settings)?, jiff::Timestamp::now());
    let providers = with_recipes(clouds::PROVIDERS, settings.read_recipes()?)?;
    let shared = open_ports(gateway.hub())?;
    let endpoints: Vec<_> = shared.iter().flat_map(|port| port.client.variables("http", &port.authority)).collect();
    let mut wrappers = Wrappers::start(gateway.hub().clone(), providers, shared)?;

    // Whoever says what an unseen plan's deletes mean expects there to be one.
    let has_chosen_deletes =
        settings.clouds.values().any(|cloud| cloud.deletes.is_some_and(|deletes| deletes != Deletes::Refuse));
    let (program, arguments) = options.command.split_first().context("no command")?;
    let mut command = Command::new(wrappers.program(program)?);
    command
        .args(arguments)
        .envs(endpoints)
        .envs(wrappers.variables(!has_chosen_deletes)?)
        .envs(past_proxies(&PRIVATE_PORT.ip().to_string()));
    let mut command = match command.spawn() {
        Ok(command) => command,
        Err(error) => {
            tracing::error!(reason = %error, "cannot run `{}`", printable(&program.to_string_lossy()));
            let code = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
            return Ok(ExitStatus::from_raw(code << 8));
        }
    };
    let mut signals = Signals::catch()?;
    wrappers.reaper.watch(command.id()).await?;
    let status = signals.relay_until_exit(&mut command).await?;
    wrappers.reaper.watch(None).await?;

    let report = serde_json::to_string_pretty(&wrappers.plans.report(&settings.replace, status.code()))? + "\n";
    let reported = options.report.iter().try_for_each(|file| write_report(file, &report));

    // Some clouds' clients are answered before the work is done.
    let engine = gateway.hub().engine.clone();
    if !signals.was_interrupted && !engine.is_idle() {
        tracing::info!("waiting for operations to end; Ctrl-C parks them");
        tokio::select! { () = engine.idle() => {}, _ = signals.next() => {} }
    }
    // Other jobs may share the journal.
    let is_ours = |entry: &Entry| entry.state != State::Running && entry.since.is_some_and(|since| since >= started);
    tokio::select! {
        ((), ()) = async { tokio::join!(wrappers.shut_down(), gateway.shut_down(is_ours)) } => {}
        _ = signals.next() => {}
    }
    reported.map(|()| status)
}

fn write_report(file: &Path, content: &str) -> anyhow::Result<()> {
    fs::write(file, content)
        .with_context(|| format!("cannot write the report to `{}`", printable(&file.to_string_lossy())))
}

/// One for each client, since each may have chosen another endpoint.
fn open_ports(hub: &Hub) -> anyhow::Result<Vec<SharedPort>> {
    let mut shared = Vec::new();
    let mut kinds: Vec<_> = clouds::configured(&hub.settings)?.into_iter().map(|cloud| cloud.kind).collect();
    kinds.sort_by_key(|kind| kind.name);
    kinds.dedup_by_key(|kind| kind.name);
    for (kind, client) in kinds.iter().flat_map(|kind| kind.clients.iter().map(|client| (*kind, client))) {
        let chosen = client.chosen(&variable)?;
        match cloud_for(&hub.settings, kind, client, chosen.clone()) {
            Ok(cloud) => {
                let authority = hub.open(&Configured { listen: PRIVATE_PORT, ..cloud })?.to_string();
                shared.push(SharedPort { client, authority, chosen });
            }
            Err(error) => tracing::warn!(reason = %error, "`{}` does not lead to poolshim", client.variable()),
        }
    }
    Ok(shared)
}

fn cloud_for(
    settings: &Settings,
    kind: &'static Kind,
    client: &Client,
    chosen: Option<Origin>,
) -> anyhow::Result<Configured> {
    if !matches!(client.pointing, Pointing::Keystone(_)) {
        return client.cloud(settings, kind, chosen, &client.usual_files(&variable));
    }
    let mut cloud = Configured::for_client(settings, kind, None)?;
    cloud.given.keystone = Some(chosen.or(cloud.given.keystone).context("neither it nor `keystone` is set")?);
    Ok(cloud)
}

/// Python's clients would send their token to an HTTP proxy even for loopback, and in the clear.
pub(super) fn past_proxies(own: &str) -> Vec<(&'static str, String)> {
    if ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"].into_iter().all(|name| variable(name).is_none()) {
        return Vec::new();
    }
    let extended = |name, other| match variable(name).or_else(|| variable(other)) {
        Some(hosts) if hosts == "*" => (name, hosts),
        Some(hosts) => (name, format!("{hosts},{own}")),
        None => (name, own.to_owned()),
    };
    vec![extended("no_proxy", "NO_PROXY"), extended("NO_PROXY", "no_proxy")]
}
