//! `poolshim replace`.

mod assignments;

use std::io::{self, Write};

use anyhow::{Context, anyhow, bail, ensure};

use self::assignments::Assignment;
use crate::{
    cli::{
        account, confirm,
        doctor::{findings_of, wrapped},
        interactive::InteractiveRun,
    },
    config::{Replace, Settings, Strategy},
    engine::{Diagnosis, Entry, Outline, PoolSummary, Recovery},
    model::{Object, PoolEdit, printable, quoted},
};

#[derive(clap::Args)]
pub struct Options {
    /// The cloud's name in the settings. Credentials come from its usual variables
    cloud: String,

    /// The cluster's id or name
    cluster: String,

    /// The pool's id or name
    pool: String,

    /// A field as the API names it, such as `size=s-2vcpu-4gb`, `count=3` or `labels.tier=web`
    #[arg(long, required = true, num_args = 1.., value_name = "FIELD=VALUE")]
    set: Vec<Assignment>,

    /// In place of the setting `replace.strategy`
    #[arg(long, ignore_case = true)]
    strategy: Option<Strategy>,

    /// Print the steps and what `doctor` finds for this change, and exit with 1 if it is blocked
    #[arg(long)]
    dry_run: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,

    /// Use the journal and simulated clouds of a running `serve --sandbox`
    #[arg(long)]
    sandbox: bool,
}

pub async fn run(options: &Options, mut settings: Settings) -> anyhow::Result<()> {
    if options.sandbox {
        super::serve::join_sandbox(&mut settings)?;
    }
    settings.replace.strategy = options.strategy.unwrap_or(settings.replace.strategy);
    let run = InteractiveRun::new(&settings)?;
    let cluster = &account::cluster(&run.engine, &settings, &options.cloud, &options.cluster).await?;
    // A `delete-first` that was cut off may have left a pool missing or cordoned, and no mark.
    let parked = cluster.scope.unsettled().await?.into_iter().find(Entry::is_parked_without_marks);
    let (pool, summary) = find(cluster, &options.pool).await.map_err(|error| {
        match parked.as_ref().and_then(|entry| entry.id.as_ref()) {
            Some(id) => {
                anyhow!("{error:#}\nhint: an operation on this cluster is parked; see `poolshim ops show {id}`")
            }
            None => error,
        }
    })?;
    let fields = assignments::fields(&options.set, &summary.fields)?;
    let is_so_already = summary.is_settled && assignments::unmet(&options.set, &fields, &summary.fields).is_none();
    if is_so_already && parked.is_none() {
        ensure_ready(&summary, &options.pool)?;
        return Ok(writeln!(io::stdout(), "Pool {} is like that already.", quoted(&options.pool))?);
    }

    let edit = PoolEdit { cluster: cluster.cluster.clone(), pool, fields };
    if options.dry_run {
        return dry_run(cluster, &options.cluster, &edit, &settings.replace).await;
    }
    print(&cluster.account.check(&edit).await?, &edit.fields)?;
    if !options.yes {
        confirm("Type `yes` to go on", "nothing was changed")?;
    }
    let id = run.watch(cluster.account.edit(&edit)).await?;
    let after = find(cluster, &id).await?.1;
    let (now, is_settled) = (&after.fields, after.is_settled);
    if let Some(field) = assignments::unmet(&options.set, &edit.fields, now) {
        bail!("the cloud took the change, but shows {} as {}", quoted(field), crate::model::shown(&now.value(field)));
    }
    if is_so_already {
        ensure_ready(&after, &options.pool)?;
    }
    if id != edit.pool {
        tracing::warn!("{}", super::AFTER_A_NEW_ID);
    }
    let new_id = if id == edit.pool { String::new() } else { format!(" Its id is now {}.", printable(&id)) };
    let rest =
        if is_settled { "" } else { " Its replacement stays parked: see `poolshim ops resume` and `ops abort`." };
    Ok(writeln!(io::stdout(), "Pool {} is as wanted.{new_id}{rest}", quoted(&options.pool))?)
}

/// The findings are printed even for a change that is refused, since the refusal names only its first obstacle.
async fn dry_run(cluster: &Recovery, name: &str, edit: &PoolEdit, settings: &Replace) -> anyhow::Result<()> {
    let outline = cluster.account.check(edit).await;
    if let Ok(outline) = &outline {
        print(&Outline { workloads: Vec::new(), ..outline.clone() }, &edit.fields)?;
        writeln!(io::stdout())?;
    }
    let diagnosis = Diagnosis::of(&*cluster.account, &cluster.cluster, Some(edit), settings).await;
    writeln!(io::stdout(), "{}", findings_of(&quoted(name), &diagnosis))?;
    outline?;
    ensure!(!diagnosis.is_blocked(), "the change is blocked, as listed above; nothing was changed");
    Ok(())
}

/// For a pool that needed no change. Its user calls it `name`.
fn ensure_ready(pool: &PoolSummary, name: &str) -> anyhow::Result<()> {
    if let Some((ready, wanted)) = pool.shortfall {
        bail!("pool {} is like that already, but has {ready} of {wanted} nodes ready", quoted(name));
    }
    Ok(())
}

/// What to call the pool in an edit, and how it stands.
async fn find(cluster: &Recovery, wanted: &str) -> anyhow::Result<(String, PoolSummary)> {
    let pools = cluster.account.pools(&cluster.cluster).await?;
    let known = pools.iter().map(PoolSummary::label).collect::<Vec<_>>().join(", ");
    let known = if known == quoted("") { "one pool, which has no name: give `\"\"`".to_owned() } else { known };
    let mut found = pools.into_iter().filter_map(|pool| Some((pool.answers_to(wanted.trim())?, pool)));
    let first = found.next().with_context(|| format!("the cluster has no pool {}; it has {known}", quoted(wanted)))?;
    ensure!(found.next().is_none(), "several pools are named {}; give the id of one", quoted(wanted));
    Ok(first)
}

fn print(outline: &Outline, fields: &Object) -> io::Result<()> {
    let mut output = io::stdout();
    if let Some(caution) = &outline.caution {
        writeln!(output, "{}\n", wrapped("", &format!("{caution}.")))?;
    }
    writeln!(output, "{}", wrapped("", &format!("To {}, poolshim will:", outline.summary)))?;
    for (number, step) in (1..).zip(&outline.steps) {
        writeln!(output, "{}", wrapped(&format!("  {number}. "), step))?;
    }
    if !outline.workloads.is_empty() {
        writeln!(output, "Workloads:")?;
    }
    for line in crate::kubernetes::summarise(&outline.workloads) {
        writeln!(output, "{}", wrapped("  - ", &line))?;
    }
    writeln!(output, "{}", wrapped("Fields to set: ", &fields.to_string()))?;
    if let Some(overlap) = outline.overlap {
        writeln!(output, "{}", wrapped("Nodes: ", &overlap.to_string()))?;
    }
    writeln!(output, "Extra nodes needed meanwhile: {}", outline.extra_nodes)
}
