//! `poolshim ops release`: the only thing that carries out a held delete.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, ensure};

use super::{report, scope::Scope};
use crate::{
    config::Settings,
    engine::{Entry, Leftover, LeftoverKind, State},
    text::{printable, quoted},
};

#[derive(clap::Args)]
pub struct Options {
    /// The cloud's name in the settings. Credentials come from its usual variables
    cloud: String,

    /// The cluster's id or name
    cluster: String,

    /// Release only this pool, by id, and keep the cluster
    #[arg(long, value_name = "ID")]
    pool: Option<String>,

    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(options: &Options, settings: &Settings, json: bool) -> anyhow::Result<()> {
    let scope = Scope::open(settings, Some(&options.cloud), Some(&options.cluster)).await?;
    let cloud = scope.cloud.as_ref().expect("a cloud was named");
    // It may be an apply that is taking the object back.
    ensure!(
        !scope.is_busy().await?,
        "an operation is running on this cluster; nothing was deleted\nhint: see `poolshim ops wait`"
    );
    let chosen = choose(scope.leftovers().await?, options.pool.as_deref())?;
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

fn choose(mut leftovers: Vec<Leftover>, pool: Option<&str>) -> anyhow::Result<Vec<Leftover>> {
    leftovers.retain(|leftover| leftover.kind == LeftoverKind::Held);
    if let Some(pool) = pool {
        let named = leftovers
            .into_iter()
            .find(|held| held.pool.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(pool.trim())));
        return Ok(vec![
            named.with_context(|| format!("no pool with the id {} is held; nothing was deleted", quoted(pool)))?,
        ]);
    }
    // A cluster takes its pools with it.
    if leftovers.iter().any(|held| held.pool.is_none()) {
        leftovers.retain(|held| held.pool.is_none());
    }
    Ok(leftovers)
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
