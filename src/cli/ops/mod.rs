//! `poolshim ops`.

mod release;
mod report;

use std::{process::ExitCode, time::Duration};

use anyhow::{bail, ensure};
use tokio::time::Instant;

use crate::{
    cli::{account, interactive::InteractiveRun},
    config::Settings,
    engine::{Engine, Entry, Journal, Recovery, Scope, State},
    model::quoted,
};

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
    /// Show each step of an operation, or of those of a cluster that are not settled
    Show(Subject),
    /// Finish a parked replacement
    Resume(Selection),
    /// Wait for running operations. Fails if anything is parked or held, or has failed unheard
    Wait {
        #[command(flatten)]
        target: Target,

        /// Fail if operations are still running after this long, such as `10m`
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
    },
    /// Carry out a cluster's held deletes. This destroys the cluster or pools
    Release(release::Options),
    /// Roll back a running or parked replacement, and drop held deletes, keeping the cluster or pools
    Abort(Selection),
}

#[derive(clap::Args)]
struct Subject {
    /// An operation's id or the start of it, or else a cloud's name in the settings
    #[arg(value_name = "ID|CLOUD")]
    first: String,

    /// After a cloud: the cluster's id or name. Credentials come from the cloud's usual variables
    cluster: Option<String>,
}

#[derive(clap::Args)]
struct Selection {
    #[command(flatten)]
    subject: Subject,

    /// Only this pool, by id or name
    #[arg(long)]
    pool: Option<String>,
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
    let needs_journal = match &options.command {
        Command::List(target) | Command::Wait { target, .. } => target.cloud.is_none(),
        Command::Show(subject)
        | Command::Resume(Selection { subject, .. })
        | Command::Abort(Selection { subject, .. }) => subject.cluster.is_none(),
        Command::Release(_) => false,
    };
    // An empty journal in the wrong place would read as "settled".
    let directory = settings.state_directory()?;
    ensure!(
        !needs_journal || Journal::exists_in(&directory),
        "there is no journal in `{}`\nhint: give the `--state-dir` or `--config` that `serve` has (`--sandbox` for \
         `serve --sandbox`), or name a cloud to read its marks",
        directory.display()
    );
    let (run, json) = (InteractiveRun::new(&settings)?, options.json);
    let (engine, journal) = (&run.engine, run.engine.journal());
    match &options.command {
        Command::List(target) => {
            let scope = account::scope(engine, &settings, target.cloud.as_deref(), target.cluster.as_deref()).await?;
            let unsettled = scope.unsettled().await?;
            report::print(
                &[scope.history(HISTORY_SHOWN).await?, unsettled].concat(),
                json,
                "no operations or held deletes",
            )?;
        }
        Command::Show(Subject { first, cluster }) => {
            let entries = match cluster {
                Some(cluster) => {
                    account::scope(engine, &settings, Some(first), Some(cluster)).await?.unsettled().await?
                }
                None => vec![operation(journal, first).await?],
            };
            report::show(journal, entries, json).await?;
        }
        Command::Wait { target, timeout } => {
            let scope = account::scope(engine, &settings, target.cloud.as_deref(), target.cluster.as_deref()).await?;
            wait(&scope, *timeout, json).await?;
        }
        Command::Release(options) => {
            report::print(&release::run(options, engine, &settings).await?, json, "nothing is held")?;
        }
        Command::Resume(selection) => {
            let (cluster, pool) = selection.open(engine, &settings).await?;
            let entries = run.watch(cluster.resume(pool.as_deref())).await?;
            report::print(&entries, json, "nothing is parked")?;
            ensure!(entries.iter().all(|entry| entry.state != State::Parked), "not all that is parked can be resumed");
        }
        Command::Abort(selection) => {
            let (cluster, pool) = selection.open(engine, &settings).await?;
            report::print(
                &run.watch(cluster.abort(pool.as_deref())).await?,
                json,
                "nothing is running, parked or held",
            )?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Selection {
    /// The cluster, and the pool if only one is meant.
    async fn open(&self, engine: &Engine, settings: &Settings) -> anyhow::Result<(Recovery, Option<String>)> {
        let (Subject { first, cluster }, pool) = (&self.subject, self.pool.as_ref().map(|pool| pool.trim().to_owned()));
        if let Some(cluster) = cluster {
            return Ok((account::cluster(engine, settings, first, cluster).await?, pool));
        }
        let entry = operation(engine.journal(), first).await?;
        let state: &str = entry.state.into();
        ensure!(
            matches!(entry.state, State::Running | State::Parked),
            "that operation is {state}; nothing was changed"
        );
        Ok((account::cluster(engine, settings, &entry.cloud, &entry.cluster).await?, pool.or(entry.pool)))
    }
}

async fn operation(journal: &Journal, id: &str) -> anyhow::Result<Entry> {
    match &journal.starting_with(id.trim()).await?[..] {
        [entry] => Ok(entry.clone()),
        [] => bail!(
            "the journal has no operation {}\nhint: give an id from `poolshim ops list`, or a cloud and a cluster",
            quoted(id)
        ),
        _ => bail!("several operations' ids start with {}", quoted(id)),
    }
}

async fn wait(scope: &Scope, timeout: Option<Duration>, json: bool) -> anyhow::Result<()> {
    let (start, since) = (Instant::now(), jiff::Timestamp::now());
    while !scope.running().await?.is_empty() && timeout.is_none_or(|timeout| start.elapsed() < timeout) {
        tokio::time::sleep(JOURNAL_POLL).await;
    }
    let unsettled = [scope.unsettled().await?, scope.unheard_failures(since).await?].concat();
    let settled = if scope.reads_marks() {
        "settled"
    } else {
        "settled, as far as this journal knows; name a cloud to read its marks too"
    };
    report::print(&unsettled, json, settled)?;
    let advice = [
        (State::Running, "running: wait longer"),
        (
            State::Parked,
            "parked: repeat the request or apply again, or see `poolshim ops resume` and `poolshim ops abort`",
        ),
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
