//! `poolshim health`, for images that have no `curl`.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, ensure};
use reqwest::{Client, StatusCode, header, redirect};

use crate::config::{Settings, reachable};

const PATIENCE: Duration = Duration::from_secs(3);

pub async fn run(settings: &Settings) -> anyhow::Result<()> {
    ensure!(settings.admin_listen.port() != 0, "`admin_listen` leaves the port to the system, so it cannot be found");
    let address = reachable(settings.admin_listen);
    let status = readiness(address).await.with_context(|| format!("no poolshim answers on {address}"))?;
    ensure!(status == StatusCode::OK, "poolshim is not ready: {address} answered {status}");
    Ok(())
}

/// Asks directly, whatever proxy the environment names.
async fn readiness(address: SocketAddr) -> reqwest::Result<StatusCode> {
    let client = Client::builder().no_proxy().redirect(redirect::Policy::none()).timeout(PATIENCE).build()?;
    Ok(client.get(format!("http://{address}/readyz")).header(header::HOST, "localhost").send().await?.status())
}
