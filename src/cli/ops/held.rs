//! `poolshim ops release`, the only thing that carries out a held delete, and `ops abort`, which drops one.

use std::io::{self, Write};

use anyhow::{Context, ensure};

use super::scope::Scope;
use crate::{
    engine::{Entry, Leftover, LeftoverKind},
    model::{printable, quoted},
};

#[derive(clap::Args)]
pub struct Release {
    /// The cloud's name in the settings. Credentials come from its usual variables
    pub cloud: String,

    /// The cluster's id or name
    pub cluster: String,

    /// Only this pool, by id or name
    #[arg(long)]
    pool: Option<String>,

    /// Needed if the cluster itself is held, as it also is after a resize that failed
    #[arg(long, conflicts_with = "pool")]
    destroy_cluster: bool,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

async fn held(scope: &Scope, pool: Option<&str>) -> anyhow::Result<Vec<Leftover>> {
    let mut held = scope.leftovers().await?;
    held.retain(|leftover| leftover.kind == LeftoverKind::Held);
    if let Some(pool) = pool.map(str::trim) {
        held.retain(|held| held.pool.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(pool) || held.name == pool));
        ensure!(held.len() <= 1, "{} held pools have the name {}; nothing was changed", held.len(), quoted(pool));
    }
    Ok(held)
}

pub async fn release(options: &Release, scope: &Scope) -> anyhow::Result<Vec<Entry>> {
    // It may be an apply that is taking the object back.
    ensure!(
        scope.running().await?.is_empty(),
        "an operation is running on this cluster; nothing was changed\nhint: see `poolshim ops wait`"
    );
    let (cloud, mut chosen) = (scope.cloud.as_ref().context("no cloud")?, held(scope, options.pool.as_deref()).await?);
    if let Some(pool) = &options.pool {
        ensure!(!chosen.is_empty(), "0 held pools have the id or name {}; nothing was changed", quoted(pool));
    }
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
        released.push(cloud.done(held.pool, held.summary));
    }
    Ok(released)
}

pub async fn drop_holds(scope: &Scope, pool: Option<&str>) -> anyhow::Result<Vec<Entry>> {
    let (cloud, mut kept) = (scope.cloud.as_ref().context("no cloud")?, Vec::new());
    for held in held(scope, pool).await? {
        cloud.account.clone().keep(&held).await?;
        kept.push(
            cloud.done(
                held.pool,
                format!("keep {}; Terraform has it again after `terraform import`", quoted(&held.name)),
            ),
        );
    }
    Ok(kept)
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
    crate::cli::confirm("It cannot be undone. Type `yes` to go on", "nothing was deleted")
}
