//! `poolshim doctor`.

mod text;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use serde::Serialize;

pub use self::text::{findings_of, wrapped};
use super::{account, interactive::InteractiveRun};
use crate::{
    config::{Drain, Settings, Strategy},
    engine::{Account, Diagnosis, identify_cluster},
    model::{Finding, Topic, Verdict},
};

#[derive(clap::Args)]
pub struct Options {
    /// The cloud's name in the settings. Credentials come from its usual variables
    cloud: String,

    /// The cluster's id or name. Without it, every cluster is checked
    cluster: Option<String>,

    /// Print JSON without names, ids or addresses, for a bug report
    #[arg(long)]
    json: bool,

    /// Use the simulated clouds of a running `serve --sandbox`
    #[arg(long)]
    sandbox: bool,
}

/// As with a [`Finding`], what is serialised has no name or id.
#[derive(Serialize)]
struct Report {
    version: &'static str,
    /// The kind of cloud. Its name in the settings is the user's.
    cloud: &'static str,
    strategy: Strategy,
    drain: Drain,
    blocked: bool,
    /// Why no cluster could be checked.
    findings: Vec<Finding>,
    clusters: Vec<Cluster>,
}

#[derive(Serialize)]
struct Cluster {
    #[serde(skip)]
    name: String,
    #[serde(flatten)]
    diagnosis: Diagnosis,
}

pub async fn run(options: &Options, mut settings: Settings) -> anyhow::Result<ExitCode> {
    if options.sandbox {
        super::serve::join_sandbox(&mut settings)?;
    }
    let run = InteractiveRun::new(&settings)?;
    let signed_in = account::sign_in(&run.engine, &settings, &options.cloud).await?;
    let (account, mut findings, mut clusters) = (&*signed_in.account, Vec::new(), Vec::new());
    match chosen(account, options.cluster.as_deref()).await? {
        Ok(chosen) => {
            for (id, name) in chosen {
                clusters.push(Cluster { name, diagnosis: Diagnosis::of(account, &id, None, &settings.replace).await });
            }
        }
        Err(finding) => findings.push(finding),
    }
    let report = Report {
        version: env!("CARGO_PKG_VERSION"),
        cloud: signed_in.kind,
        strategy: settings.replace.strategy,
        drain: settings.replace.drain,
        blocked: !findings.is_empty() || clusters.iter().any(|cluster| cluster.diagnosis.is_blocked()),
        findings,
        clusters,
    };
    let printed = if options.json { serde_json::to_string_pretty(&report)? } else { text::report(&report) };
    writeln!(io::stdout(), "{printed}")?;
    Ok(if report.blocked { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The id and name of each cluster to check, or why the cloud shows none. A `wanted` one that is not there is an error.
async fn chosen(account: &dyn Account, wanted: Option<&str>) -> anyhow::Result<Result<Vec<(String, String)>, Finding>> {
    let mut listed = match account.clusters().await {
        Ok(listed) => listed,
        Err(problem) => return Ok(Err(Finding::blocked_by(&problem))),
    };
    if let Some(wanted) = wanted {
        let id = identify_cluster(wanted, &listed, std::iter::empty())?;
        listed.retain(|(other, _)| *other == id);
    }
    let nothing = || Finding::new(Topic::State, Verdict::Blocked, "these credentials show no cluster");
    Ok(if listed.is_empty() { Err(nothing()) } else { Ok(listed) })
}
