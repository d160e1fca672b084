//! `poolshim ops`.

mod held;
mod report;
mod scope;

use std::{process::ExitCode, time::Duration};

use anyhow::bail;
use tokio::time::Instant;

use self::scope::Scope;
use crate::{config::Settings, engine::State};

const HISTORY_SHOWN: u32 = 20;
const JOURNAL_POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON, not a table
    #[arg(long, global = true)]
    json: bool,

    /// Use the journal and simulated clouds of a running `serve --sandbox`
    #[arg(long, global = true)]
    sandbox: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show what is running, parked or held, and the latest operations
    List(Target),
    /// Wait for running operations. Fails if anything is parked or held, or has failed unheard
    Wait {
        #[command(flatten)]
        target: Target,

        /// Fail if operations are still running after this long, such as `10m`
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
    /// Carry out a cluster's held deletes. This destroys the cluster or pools
    Release(held::Release),
    /// Drop a cluster's held deletes, and keep the cluster or pools
    Abort(held::Selection),
}

#[derive(clap::Args)]
struct Target {
    /// Also read this cloud's marks, with the credentials in its usual variables
    cloud: Option<String>,

    /// Only this cluster, by id or name
    cluster: Option<String>,
}

pub async fn run(options: &Options, mut settings: Settings) -> anyhow::Result<ExitCode> {
    if options.sandbox {
        super::serve::join_sandbox(&mut settings)?;
    }
    match &options.command {
        Command::List(target) => {
            let scope = Scope::open(&settings, target.cloud.as_deref(), target.cluster.as_deref()).await?;
            let unsettled = scope.unsettled().await?;
            report::print(
                &[scope.history(HISTORY_SHOWN).await?, unsettled].concat(),
                options.json,
                "no operations or held deletes",
            )?;
        }
        Command::Wait { target, timeout } => {
            let scope = Scope::open(&settings, target.cloud.as_deref(), target.cluster.as_deref()).await?;
            wait(&scope, *timeout, options.json).await?;
        }
        Command::Release(release) => held::release(release, &settings, options.json).await?,
        Command::Abort(selection) => held::abort(selection, &settings, options.json).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn wait(scope: &Scope, timeout: Option<Duration>, json: bool) -> anyhow::Result<()> {
    let (start, since) = (Instant::now(), jiff::Timestamp::now());
    while scope.is_busy().await? && timeout.is_none_or(|timeout| start.elapsed() < timeout) {
        tokio::time::sleep(JOURNAL_POLL).await;
    }
    let unsettled = [scope.unsettled().await?, scope.unheard_failures(since).await?].concat();
    let settled = if scope.cloud.is_some() {
        "settled"
    } else {
        "settled, as far as this journal knows; name a cloud to read its marks too"
    };
    report::print(&unsettled, json, settled)?;
    let advice = [
        (State::Running, "running: wait longer"),
        (State::Parked, "parked: repeat the request, or apply again, to carry on"),
        (State::RolledBack, "rolled back after its client was answered: mend the cause, and repeat the request"),
        (State::Failed, "failed after its client was answered: mend the cause, and repeat the request"),
        (
            State::Held,
            "held: to keep it, apply a configuration that has it with `--deletes hold`; to destroy it, see `poolshim ops release --help`",
        ),
    ];
    let present = advice.iter().filter(|(state, _)| unsettled.iter().any(|entry| entry.state == *state));
    let hints: Vec<_> = present.map(|(_, hint)| *hint).collect();
    if !hints.is_empty() {
        bail!("not settled\nhint: {}", hints.join("\nhint: "));
    }
    Ok(())
}
