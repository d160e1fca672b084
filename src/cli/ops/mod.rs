//! `poolshim ops`.

mod held;
mod report;
pub mod scope;
mod unfinished;

use std::{process::ExitCode, time::Duration};

use anyhow::{bail, ensure};
use tokio::time::Instant;

use self::{scope::Scope, unfinished::Direction};
use super::attended::Attended;
use crate::{
    config::Settings,
    engine::{Entry, Journal, State},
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
    Release(held::Release),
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
    let (attended, json) = (Attended::new(&settings)?, options.json);
    let open = async |cloud: Option<&str>, cluster: Option<&str>| {
        Scope::open(&attended.engine, &settings, cloud, cluster).await
    };
    match &options.command {
        Command::List(target) => {
            let scope = open(target.cloud.as_deref(), target.cluster.as_deref()).await?;
            let unsettled = scope.unsettled().await?;
            report::print(
                &[scope.history(HISTORY_SHOWN).await?, unsettled].concat(),
                json,
                "no operations or held deletes",
            )?;
        }
        Command::Show(Subject { first, cluster }) => {
            let entries = match cluster {
                Some(cluster) => open(Some(first), Some(cluster)).await?.unsettled().await?,
                None => vec![operation(attended.engine.journal(), first).await?],
            };
            report::show(attended.engine.journal(), entries, json).await?;
        }
        Command::Wait { target, timeout } => {
            wait(&open(target.cloud.as_deref(), target.cluster.as_deref()).await?, *timeout, json).await?;
        }
        Command::Release(release) => {
            let scope = open(Some(&release.cloud), Some(&release.cluster)).await?;
            report::print(&held::release(release, &scope).await?, json, "nothing is held")?;
        }
        Command::Resume(selection) => {
            let (scope, pool) = selection.open(&attended, &settings).await?;
            ensure!(
                scope.running().await?.is_empty(),
                "an operation is running on this cluster\nhint: see `poolshim ops wait`"
            );
            let resumed = unfinished::resume(&attended, &scope, pool.as_deref()).await?;
            // This corrects the journal too, if the change was finished elsewhere.
            let still_parked = scope.unsettled().await?.into_iter().filter(|entry| entry.state == State::Parked);
            let stuck: Vec<_> = still_parked.filter(|entry| pool.is_none() || entry.pool == pool).collect();
            report::print(&[&resumed[..], &stuck].concat(), json, "nothing is parked")?;
            ensure!(stuck.is_empty(), "not all that is parked can be resumed");
        }
        Command::Abort(selection) => {
            let (scope, pool) = selection.open(&attended, &settings).await?;
            let stopped = unfinished::stop_running(&scope, pool.as_deref()).await?;
            let undone = unfinished::settle(&attended, &scope, pool.as_deref(), Direction::Back).await;
            if undone.is_err()
                && let Err(error) = unfinished::give_back_pods(&scope, &settings.replace).await
            {
                tracing::warn!("cannot see whether any pod is still without its controller: {error:#}");
            }
            let undone = undone?;
            let unsettled = scope.unsettled().await?;
            let uncordoned = if pool.is_none() {
                unfinished::uncordon(&scope, &unsettled, &settings.replace).await?
            } else {
                Vec::new()
            };
            // One that has just parked because of this abort is news to its user.
            let is_older = |entry: &Entry| stopped.iter().all(|stopped| stopped.id != entry.id);
            let older = unsettled.into_iter().filter(is_older).collect();
            let dismissed = unfinished::dismiss(&scope, older, pool.as_deref()).await?;
            let all =
                [stopped, undone, uncordoned, dismissed, held::drop_holds(&scope, pool.as_deref()).await?].concat();
            if let Some(pool) = selection.pool.as_ref().filter(|_| all.is_empty()) {
                bail!("no pool with the id or name {} is held or being replaced; nothing was changed", quoted(pool));
            }
            report::print(&all, json, "nothing is running, parked or held")?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Selection {
    /// The cluster, and the pool if only one is meant.
    async fn open(&self, attended: &Attended, settings: &Settings) -> anyhow::Result<(Scope, Option<String>)> {
        let (Subject { first, cluster }, mut pool) =
            (&self.subject, self.pool.as_ref().map(|pool| pool.trim().to_owned()));
        let (cloud, cluster) = if let Some(cluster) = cluster {
            (first.clone(), cluster.clone())
        } else {
            let entry = operation(attended.engine.journal(), first).await?;
            let state: &str = entry.state.into();
            ensure!(
                matches!(entry.state, State::Running | State::Parked),
                "that operation is {state}; nothing was changed"
            );
            pool = pool.or(entry.pool);
            (entry.cloud, entry.cluster)
        };
        Ok((Scope::open(&attended.engine, settings, Some(&cloud), Some(&cluster)).await?, pool))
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
    let settled = if scope.cloud.is_some() {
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
