//! `poolshim check`.

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::ensure;

use super::health;
use crate::{
    clouds,
    config::{CloudSettings, Settings},
    proxy::Port,
    proxy::TlsIdentity,
};

pub async fn run(mut settings: Settings) -> anyhow::Result<()> {
    TlsIdentity::of(&settings)?;
    for cloud in clouds::configured(&settings)? {
        cloud.upstreams(&settings)?;
        let effective = CloudSettings {
            kind: Some(cloud.kind.name.to_owned()),
            listen: Some(cloud.listen),
            upstream: Some(cloud.origin.clone()),
            deletes: cloud.deletes(),
            ..cloud.given
        };
        settings.clouds.insert(cloud.name, effective);
    }
    try_ports(&settings).await?;
    let directory = settings.state_directory()?;
    // `serve` creates what is missing.
    let nearest = directory.ancestors().find(|path| path.exists());
    ensure!(
        nearest.is_none_or(Path::is_dir),
        "{} is not a directory, or is below a file",
        settings.provenance.cite("state_dir")
    );
    settings.state_dir = Some(directory);
    Ok(write!(io::stdout(), "{}", toml::to_string(&settings)?)?)
}

async fn try_ports(settings: &Settings) -> anyhow::Result<()> {
    // Settings are often checked beside the `serve` that is about to restart with them.
    if Port::admin(settings).claim().is_err() && health::run(settings).await.is_ok() {
        tracing::warn!("a poolshim is already running on `admin_listen`, so the ports were not tried");
        return Ok(());
    }
    for error in Port::all(settings, &clouds::configured(settings)?)?.iter().filter_map(|port| port.claim().err()) {
        if error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::AddrInUse) {
            return Err(error);
        }
        // The settings may be meant for another machine or user.
        tracing::warn!(reason = format!("{error:#}"), "`serve` would not start here");
    }
    Ok(())
}
