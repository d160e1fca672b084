//! `poolshim ops release`, the only command that carries out a held delete.

use std::io::{self, Write};

use crate::{
    cli::{account, confirm},
    config::Settings,
    engine::{Engine, Entry},
    model::printable,
};

#[derive(clap::Args)]
pub struct Options {
    /// The cloud's name in the settings. Credentials come from its usual variables
    cloud: String,
    /// The cluster's id or name
    cluster: String,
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

pub async fn run(options: &Options, engine: &Engine, settings: &Settings) -> anyhow::Result<Vec<Entry>> {
    let cluster = account::cluster(engine, settings, &options.cloud, &options.cluster).await?;
    let chosen = cluster.to_release(options.pool.as_deref(), options.destroy_cluster).await?;
    if !options.yes && !chosen.is_empty() {
        for held in &chosen {
            let id = held.pool.as_ref().unwrap_or(&held.cluster);
            writeln!(io::stderr(), "This will {} ({}).", printable(&held.summary), printable(id))?;
        }
        confirm("It cannot be undone. Type `yes` to go on", "nothing was deleted")?;
    }
    Ok(cluster.release(chosen).await?)
}
