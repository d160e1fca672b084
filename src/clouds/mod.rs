//! The clouds that poolshim knows. Each is one folder and one entry in [`KINDS`].

mod digitalocean;
mod generic;
mod gridscale;
mod kubernikus;
mod linode;
#[cfg(test)]
mod reference;
mod threefold;

use std::collections::BTreeMap;

use anyhow::Context;

use crate::{
    config::{CloudSettings, Settings},
    model::{nearest, quoted},
    proxy::{Configured, Kind},
    terraform::Provider,
};

pub const KINDS: [&Kind; 5] = [&digitalocean::KIND, &linode::KIND, &gridscale::KIND, &kubernikus::KIND, &generic::KIND];

/// The Terraform providers whose plans `poolshim run` mends.
pub const PROVIDERS: &[&Provider] =
    &[&digitalocean::PROVIDER, &linode::PROVIDER, &gridscale::PROVIDER, &kubernikus::PROVIDER, &threefold::PROVIDER];

/// The clouds that the settings name, or else every public one.
pub fn configured(settings: &Settings) -> anyhow::Result<Vec<Configured>> {
    let configure = |(name, given): (String, _)| {
        let cloud = kind_of(&name, &given).and_then(|kind| Configured::new(&name, kind, given));
        cloud.with_context(|| Configured::within(settings, &name))
    };
    named(settings).into_iter().map(configure).collect()
}

/// The `[clouds]` tables, or an empty one for each public cloud if there are none.
pub fn named(settings: &Settings) -> BTreeMap<String, CloudSettings> {
    if !settings.clouds.is_empty() {
        return settings.clouds.clone();
    }
    let public = KINDS.iter().filter(|kind| kind.upstream.is_some());
    public.map(|kind| (kind.name.to_owned(), CloudSettings::default())).collect()
}

pub fn kind_of(name: &str, given: &CloudSettings) -> anyhow::Result<&'static Kind> {
    KINDS.into_iter().find(|kind| kind.is_meant_by(name, given)).with_context(|| {
        let (wanted, names) = (given.kind.as_deref().unwrap_or(name).trim(), KINDS.map(|kind| kind.name));
        match nearest(wanted, names) {
            Some(meant) => format!("unknown kind of cloud {}; did you mean `{meant}`?", quoted(wanted)),
            None => format!("unknown kind of cloud {}; set `kind` to one of {}", quoted(wanted), names.join(", ")),
        }
    })
}
