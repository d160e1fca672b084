//! `poolshim check`.

use std::io::{self, Write};

use crate::{
    clouds::Configured,
    config::{CloudSettings, Settings},
};

pub fn run(mut settings: Settings) -> anyhow::Result<()> {
    for cloud in Configured::all(&settings)? {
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
    settings.state_dir = Some(settings.state_directory()?);
    Ok(write!(io::stdout(), "{}", toml::to_string(&settings)?)?)
}
