//! `poolshim ops`.

mod next;
mod release;
mod report;

use std::{process::ExitCode, time::Duration};

use anyhow::{bail, ensure};
use tokio::time::Instant;

use self::{next::Flags, report::Report};
use crate::{
    cli::{account, interactive::InteractiveRun},
    config::Settings,
    engine::{Engine, Entry, Journal, Recovery, Scope, State},
    model::quoted,
};

const HISTORY_SHOWN: u32 = 20;

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON, not text
    #[arg(long, global = true)]
    json: bool,

    #[command(flatten)]
    flags: Flags,

    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show what is running, parked or held, and the latest operations. Name a cloud to see other machines' too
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
    /// Roll back a running or parked replacement, whichever machine runs it, and drop held deletes, keeping the cluster or pools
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
    /// Also read this cloud's marks and its clusters' Leases, with the credentials in its usual variables
    cloud: Option<String>,

    /// Only this cluster, by id or name
    cluster: Option<String>,
}

pub async fn run(options: &Options, mut settings: Settings) -> anyhow::Result<ExitCode> {
    if options.flags.sandbox {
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
    let (run, report) = (InteractiveRun::new(&settings)?, Report { json: options.json, flags: options.flags.clone() });
    let (engine, journal) = (&run.engine, run.engine.journal());
    match &options.command {
        Command::List(target) => {
            let scope = account::scope(engine, &settings, target.cloud.as_deref(), target.cluster.as_deref()).await?;
            let entries = scope.describe(scope.all(HISTORY_SHOWN).await?).await?;
            report.print(&entries, &target.qualify(&scope, "no operations or held deletes"))?;
        }
        Command::Show(Subject { first, cluster }) => {
            let scope =
                account::scope(engine, &settings, cluster.as_ref().map(|_| first.as_str()), cluster.as_deref()).await?;
            let entries = match cluster {
                Some(_) => scope.unsettled().await?,
                None => vec![operation(journal, first).await?],
            };
            report.print_with_steps(journal, &scope.describe(entries).await?).await?;
        }
        Command::Wait { target, timeout } => {
            let scope = account::scope(engine, &settings, target.cloud.as_deref(), target.cluster.as_deref()).await?;
            let unsettled = wait(&scope, *timeout).await?;
            report.print(&unsettled, &target.qualify(&scope, "settled"))?;
            require_settled(&unsettled)?;
        }
        Command::Release(options) => {
            report.print(&release::run(options, engine, &settings).await?, "nothing is held")?;
        }
        Command::Resume(selection) => {
            let (cluster, pool) = selection.open(engine, &settings).await?;
            let entries = run.watch(cluster.resume(pool.as_deref())).await?;
            report.print(&cluster.scope.describe(entries.clone()).await?, "nothing is parked")?;
            if entries.iter().any(|entry| entry.state == State::Done) {
                tracing::warn!("{}", super::AFTER_A_NEW_ID);
            }
            ensure!(entries.iter().all(|entry| entry.state != State::Parked), "not all that is parked can be resumed");
        }
        Command::Abort(selection) => {
            let (cluster, pool) = selection.open(engine, &settings).await?;
            let entries = run.watch(cluster.abort(pool.as_deref())).await?;
            report.print(&cluster.scope.describe(entries).await?, "nothing is running, parked or held")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Target {
    /// Keeps a `verdict` that rests on less from passing for one on every machine.
    fn qualify(&self, scope: &Scope, verdict: &str) -> String {
        match self.cloud {
            Some(_) if scope.is_blind() => {
                format!("{verdict}, as far as the marks show; a cluster's Lease is out of reach")
            }
            Some(_) => verdict.to_owned(),
            None => format!("{verdict}, as far as this journal knows; name a cloud to read its marks too"),
        }
    }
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
            "this machine's journal has no operation {}\nhint: give a cloud and a cluster, which works from any machine",
            quoted(id)
        ),
        _ => bail!("several operations' ids start with {}", quoted(id)),
    }
}

/// Returns what is not settled once nothing is running, or the `timeout` has passed.
async fn wait(scope: &Scope, timeout: Option<Duration>) -> anyhow::Result<Vec<Entry>> {
    let (start, since) = (Instant::now(), jiff::Timestamp::now());
    let (mut running, mut watched) = (scope.running().await?, Vec::<Entry>::new());
    while !running.is_empty() && timeout.is_none_or(|timeout| start.elapsed() < timeout) {
        running.retain(|entry| watched.iter().all(|known| known.id != entry.id));
        watched.append(&mut running);
        scope.pause().await?;
        running = scope.running().await?;
    }
    // First, since it is the marks that show a killed operation to have failed rather than parked.
    let unsettled = scope.unsettled().await?;
    let failures = [scope.unheard_failures(since).await?, scope.failures_elsewhere(&watched).await?].concat();
    Ok(scope.describe([unsettled, failures].concat()).await?)
}

fn require_settled(unsettled: &[Entry]) -> anyhow::Result<()> {
    let advice = [
        (State::Running, "running: wait longer"),
        (
            State::Parked,
            "parked: repeat the request or apply again, or see `poolshim ops resume` and `poolshim ops abort`. \
             If another machine may have settled it, `poolshim ops wait CLOUD CLUSTER` asks the cloud",
        ),
        (State::RolledBack, "rolled back: mend the cause, and repeat the request"),
        (State::Failed, "failed: mend the cause, and repeat the request"),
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
