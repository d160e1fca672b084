//! `poolshim ops release`, the only thing that carries out a held delete, and `ops abort`, which drops one.

use std::io::{self, IsTerminal, Write};

use anyhow::ensure;

use super::{
    report,
    scope::{Cloud, Scope},
};
use crate::{
    config::Settings,
    engine::{Entry, Leftover, LeftoverKind, State},
    text::{printable, quoted},
};

#[derive(clap::Args)]
pub struct Selection {
    /// The cloud's name in the settings. Credentials come from its usual variables
    cloud: String,

    /// The cluster's id or name
    cluster: String,

    /// Only this pool, by id or name
    #[arg(long)]
    pool: Option<String>,
}

#[derive(clap::Args)]
pub struct Release {
    #[command(flatten)]
    selection: Selection,

    /// Needed if the cluster itself is held, as it also is after a resize that failed
    #[arg(long, conflicts_with = "pool")]
    destroy_cluster: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Selection {
    async fn held(&self, settings: &Settings) -> anyhow::Result<(Cloud, Vec<Leftover>)> {
        let scope = Scope::open(settings, Some(&self.cloud), Some(&self.cluster)).await?;
        // It may be an apply that is taking the object back.
        ensure!(
            !scope.is_busy().await?,
            "an operation is running on this cluster; nothing was changed\nhint: see `poolshim ops wait`"
        );
        let mut held = scope.leftovers().await?;
        held.retain(|leftover| leftover.kind == LeftoverKind::Held);
        if let Some(pool) = self.pool.as_deref().map(str::trim) {
            held.retain(|held| held.pool.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(pool) || held.name == pool));
            ensure!(
                held.len() == 1,
                "{} held pools have the id or name {}; nothing was changed",
                held.len(),
                quoted(pool)
            );
        }
        Ok((scope.cloud.expect("a cloud was named"), held))
    }
}

pub async fn release(options: &Release, settings: &Settings, json: bool) -> anyhow::Result<()> {
    let (cloud, mut chosen) = options.selection.held(settings).await?;
    if let Some(cluster) = chosen.iter().find(|held| held.pool.is_none()).cloned() {
        ensure!(
            options.destroy_cluster,
            "cluster {} itself is held, by a destroy or by a resize that did not finish; nothing was changed\n\
             hint: add `--destroy-cluster` to destroy it, or `--pool` to release one pool",
            quoted(&cluster.name)
        );
        // It takes its pools with it.
        chosen = vec![cluster];
    }
    if !options.yes {
        confirm(&chosen)?;
    }
    let mut released = Vec::new();
    for held in chosen {
        cloud.account.clone().release(&held).await?;
        released.push(Entry { state: State::Done, ..cloud.entry(held) });
    }
    report::print(&released, json, "nothing is held")
}

pub async fn abort(selection: &Selection, settings: &Settings, json: bool) -> anyhow::Result<()> {
    let (cloud, chosen) = selection.held(settings).await?;
    let mut kept = Vec::new();
    for held in chosen {
        cloud.account.clone().keep(&held).await?;
        let summary = format!("keep {}; Terraform has it again after `terraform import`", quoted(&held.name));
        kept.push(Entry { state: State::Done, summary, ..cloud.entry(held) });
    }
    report::print(&kept, json, "nothing is held")
}

fn confirm(chosen: &[Leftover]) -> anyhow::Result<()> {
    if chosen.is_empty() {
        return Ok(());
    }
    let mut terminal = io::stderr();
    for held in chosen {
        writeln!(
            terminal,
            "This will {} ({}).",
            printable(&held.summary),
            printable(held.pool.as_ref().unwrap_or(&held.cluster))
        )?;
    }
    ensure!(io::stdin().is_terminal(), "there is no terminal to ask on; nothing was deleted\nhint: add `--yes`");
    write!(terminal, "It cannot be undone. Type `yes` to go on: ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(answer.trim().eq_ignore_ascii_case("yes"), "nothing was deleted");
    Ok(())
}
