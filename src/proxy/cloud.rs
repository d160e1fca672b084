//! What a kind of cloud tells the front about itself, and what its adapter is built from.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, bail};
use http::{HeaderMap, HeaderValue};

use super::{Adapter, Client, exchange::Exchange};
use crate::{
    backends::Session,
    config::{CloudSettings, Deletes, Origin, Settings, Variables},
    engine::Engine,
    upstream::{Api, Dialect, Upstream},
};

pub struct Kind {
    pub name: &'static str,
    pub port: Option<u16>,
    /// The public API, if the cloud has just one.
    pub upstream: Option<&'static str>,
    /// Which of [`CloudSettings::special`] apply.
    pub own_settings: &'static [&'static str],
    /// Those that the environment can point at poolshim.
    pub clients: &'static [Client],
    pub dialect: &'static Dialect,
    pub connect: fn(Wiring) -> Arc<dyn Adapter>,
}

impl Kind {
    pub fn guards_deletes(&self) -> bool {
        self.own_settings.contains(&"deletes")
    }

    /// Whether a `[clouds.NAME]` table is for this kind.
    pub fn is_meant_by(&self, name: &str, given: &CloudSettings) -> bool {
        self.name.eq_ignore_ascii_case(given.kind.as_deref().unwrap_or(name).trim())
    }

    /// The headers of a request by the cloud's own clients, from the variables that those read.
    pub fn credentials(&self, variables: Variables) -> anyhow::Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (header, scheme, names) in self.dialect.credential_variables {
            let secret = names.iter().find_map(|name| variables(name));
            let secret = secret.with_context(|| format!("set `{}` as for the cloud's own clients", names[0]))?;
            let value = HeaderValue::try_from(format!("{scheme}{secret}"));
            headers.insert(*header, value.with_context(|| format!("`{}` has a control character", names[0]))?);
        }
        Ok(headers)
    }
}

/// What an adapter is built from.
pub struct Wiring {
    pub cloud: Configured,
    pub upstream: Arc<Upstream>,
    pub keystone: Option<Arc<Upstream>>,
    pub engine: Engine,
    /// Set if the only client is a provider behind the Terraform front.
    pub open_port: Option<OpenPort>,
}

/// Serves another URL of the same cloud to the same provider, and returns where.
pub type OpenPort = Arc<dyn Fn(&str) -> anyhow::Result<String> + Send + Sync>;

impl Wiring {
    /// Whether the Terraform front has seen the client's plan, so that its requests mean what they say.
    pub fn has_seen_plan(&self) -> bool {
        self.open_port.is_some()
    }

    /// For a command of poolshim's own, or the Terraform front, with the credentials in these headers.
    pub fn session(&self, caller: &HeaderMap) -> Session {
        let Self { cloud, upstream, engine, .. } = self;
        let api =
            Api::new(upstream.clone(), cloud.kind.dialect, caller, engine.budgets(), engine.settings().poll_interval);
        let has_seen_plan = self.has_seen_plan();
        Session { cloud: cloud.name.clone(), api, engine: engine.clone(), retries_unasked: false, has_seen_plan }
    }

    /// For a client of the HTTP front.
    pub fn session_of(&self, exchange: &Exchange) -> Session {
        Session { retries_unasked: true, ..self.session(exchange.headers()) }
    }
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
    pub fn new(name: &str, kind: &'static Kind, given: CloudSettings) -> anyhow::Result<Self> {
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

    /// The cloud for a client that has chosen `upstream`, or has left the choice to the settings.
    pub fn for_client(settings: &Settings, kind: &'static Kind, upstream: Option<Origin>) -> anyhow::Result<Self> {
        let tables = settings.clouds.clone().into_iter().filter(|(name, given)| kind.is_meant_by(name, given));
        let closest =
            tables.min_by_key(|(name, given)| (upstream.is_none() || given.upstream != upstream, name != kind.name));
        let (name, given) = closest.unwrap_or_else(|| (kind.name.to_owned(), CloudSettings::default()));
        Self::new(&name, kind, CloudSettings { upstream: upstream.or(given.upstream), ..given })
    }

    /// `None` on a cloud that has no such setting.
    pub fn deletes(&self) -> Option<Deletes> {
        self.kind.guards_deletes().then(|| self.given.deletes.unwrap_or(Deletes::Refuse))
    }

    /// Its API, and its identity service if it has one.
    pub fn upstreams(&self, settings: &Settings) -> anyhow::Result<(Arc<Upstream>, Option<Arc<Upstream>>)> {
        let ca_file = self.given.ca_file.as_deref();
        let upstream = |origin| {
            let upstream = Upstream::new(origin, ca_file, settings.timeouts, &settings.limits);
            upstream.map(Arc::new).with_context(|| Self::within(settings, &self.name))
        };
        // Clients add the version themselves.
        let keystone = self.given.keystone.as_ref().map(|origin| upstream(origin.without_suffix("/v3")));
        Ok((upstream(self.origin.clone())?, keystone.transpose()?))
    }

    pub fn connect(
        &self,
        settings: &Settings,
        engine: Engine,
        open_port: Option<OpenPort>,
    ) -> anyhow::Result<(Arc<Upstream>, Arc<dyn Adapter>)> {
        let (upstream, keystone) = self.upstreams(settings)?;
        let wiring = Wiring { cloud: self.clone(), upstream: upstream.clone(), keystone, engine, open_port };
        Ok((upstream, (self.kind.connect)(wiring)))
    }

    /// Where a cloud's settings come from, for an error in them.
    pub fn within(settings: &Settings, cloud: &str) -> String {
        format!("in {}", settings.provenance.cite(&format!("clouds.{cloud}")))
    }
}
