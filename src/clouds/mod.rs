//! The clouds that poolshim knows. Each is one folder and one line in [`KINDS`].

mod account;
mod clients;
pub(crate) mod common;
mod digitalocean;
mod generic;
mod gridscale;
mod kubernikus;
mod linode;
mod threefold;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use anyhow::{Context, bail};
use http::HeaderMap;

use crate::{
    config::{CloudSettings, Deletes, Origin, Settings},
    engine::Engine,
    model::{nearest, quoted},
    proxy::Adapter,
    terraform::Provider,
    upstream::Upstream,
};

pub use self::{
    account::{Account, PoolEdit, PoolSummary},
    clients::{Client, Pointing},
};

pub const KINDS: [&Kind; 5] = [&digitalocean::KIND, &linode::KIND, &gridscale::KIND, &kubernikus::KIND, &generic::KIND];

/// The Terraform providers whose plans `poolshim run` mends.
pub const PROVIDERS: [&Provider; 4] =
    [&digitalocean::PROVIDER, &linode::PROVIDER, &kubernikus::PROVIDER, &threefold::PROVIDER];

pub struct Kind {
    pub name: &'static str,
    port: Option<u16>,
    /// The public API, if the cloud has just one.
    upstream: Option<&'static str>,
    /// Which of [`CloudSettings::special`] apply.
    own_settings: &'static [&'static str],
    /// Those that the environment can point at poolshim.
    pub clients: &'static [Client],
    connect: fn(Wiring) -> Arc<dyn Cloud>,
}

/// What an adapter is built from.
pub struct Wiring {
    /// The cloud's name in the settings.
    pub name: String,
    pub upstream: Arc<Upstream>,
    pub engine: Engine,
    pub deletes: Deletes,
    pub keystone: Option<Arc<Upstream>>,
    pub post_updates_existing: bool,
    /// Set if the only client is a provider behind the Terraform front. Its plan has been seen, so
    /// its requests mean what they say.
    pub escort: Option<Escort>,
}

/// Serves another URL of the same cloud to the same provider, and returns where.
pub type Escort = Arc<dyn Fn(&str) -> anyhow::Result<String> + Send + Sync>;

/// Reads a variable of the environment.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub trait Cloud: Adapter {
    /// For the command line: signs in with the variables that the cloud's own clients use.
    fn sign_in(self: Arc<Self>, variables: Variables) -> anyhow::Result<Arc<dyn Account>>;

    /// With the credentials in a client's request.
    fn account(self: Arc<Self>, caller: &HeaderMap) -> anyhow::Result<Arc<dyn Account>>;
}

/// A cloud's settings with its kind's defaults filled in.
#[derive(Clone)]
pub struct Configured {
    pub name: String,
    pub kind: &'static Kind,
    pub listen: SocketAddr,
    pub origin: Origin,
    pub given: CloudSettings,
}

impl Configured {
    /// The clouds that the settings name, or else every public one.
    pub fn all(settings: &Settings) -> anyhow::Result<Vec<Self>> {
        let configure = |(name, given): (String, _)| Self::new(&name, given).with_context(|| within(settings, &name));
        named(settings).into_iter().map(configure).collect()
    }

    /// The cloud for a client that has chosen `upstream`, or has left the choice to the settings.
    pub fn for_client(settings: &Settings, kind: &str, upstream: Option<Origin>) -> anyhow::Result<Self> {
        let is_of_kind = |(name, given): &(String, _)| kind_of(name, given).is_ok_and(|found| found.name == kind);
        let tables = named(settings).into_iter().filter(is_of_kind);
        let closest =
            tables.min_by_key(|(name, given)| (upstream.is_none() || given.upstream != upstream, name != kind));
        let (name, given) = closest.unwrap_or_else(|| (kind.to_owned(), CloudSettings::default()));
        Self::new(&name, CloudSettings { upstream: upstream.or(given.upstream), ..given })
    }

    fn new(name: &str, given: CloudSettings) -> anyhow::Result<Self> {
        let kind = kind_of(name, &given)?;
        if let Some(setting) = given.special().find(|setting| !kind.own_settings.contains(setting)) {
            bail!("`{setting}` has no meaning for {}", kind.name);
        }
        let usual = kind.port.map(|port| ([127, 0, 0, 1], port).into());
        let public = kind.upstream.and_then(|url| url.parse().ok());
        Ok(Self {
            name: name.to_owned(),
            kind,
            listen: given.listen.or(usual).context("`listen` is needed: this kind has no default")?,
            origin: given.upstream.clone().or(public).context("`upstream` is needed: this kind has no default")?,
            given,
        })
    }

    pub fn deletes(&self) -> Option<Deletes> {
        self.kind.guards_deletes().then(|| self.given.deletes.unwrap_or(Deletes::Refuse))
    }

    /// Its API, and its identity service if it has one.
    pub fn upstreams(&self, settings: &Settings) -> anyhow::Result<(Arc<Upstream>, Option<Arc<Upstream>>)> {
        let ca_file = self.given.ca_file.as_deref();
        let upstream = |origin| {
            let upstream = Upstream::new(origin, ca_file, settings.timeouts, &settings.limits);
            upstream.map(Arc::new).with_context(|| within(settings, &self.name))
        };
        // Clients add the version themselves.
        let keystone = self.given.keystone.as_ref().map(|origin| upstream(origin.without_suffix("/v3")));
        Ok((upstream(self.origin.clone())?, keystone.transpose()?))
    }

    pub fn connect(
        &self,
        settings: &Settings,
        engine: Engine,
        escort: Option<Escort>,
    ) -> anyhow::Result<(Arc<Upstream>, Arc<dyn Cloud>)> {
        let (upstream, keystone) = self.upstreams(settings)?;
        let wiring = Wiring {
            name: self.name.clone(),
            upstream: upstream.clone(),
            engine,
            deletes: self.deletes().unwrap_or(Deletes::Forward),
            keystone,
            post_updates_existing: self.given.post_updates_existing.unwrap_or_default(),
            escort,
        };
        Ok((upstream, (self.kind.connect)(wiring)))
    }
}

fn within(settings: &Settings, cloud: &str) -> String {
    format!("in {}", settings.provenance.cite(&format!("clouds.{cloud}")))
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
    let wanted = given.kind.as_deref().unwrap_or(name).trim();
    KINDS.into_iter().find(|kind| kind.name.eq_ignore_ascii_case(wanted)).with_context(|| {
        let names = KINDS.map(|kind| kind.name);
        match nearest(wanted, names) {
            Some(meant) => format!("unknown kind of cloud {}; did you mean `{meant}`?", quoted(wanted)),
            None => format!("unknown kind of cloud {}; set `kind` to one of {}", quoted(wanted), names.join(", ")),
        }
    })
}

impl Kind {
    pub fn guards_deletes(&self) -> bool {
        self.own_settings.contains(&"deletes")
    }
}
