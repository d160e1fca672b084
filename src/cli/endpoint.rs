//! Where a command finds a cloud's API: where that cloud's own clients would, as under `poolshim run`.

use anyhow::{Context, ensure};
use http::HeaderMap;

use super::{serve::is_sandbox_running, variable};
use crate::{
    clouds::{self, KINDS},
    config::{CloudSettings, Origin, Settings},
    model::quoted,
    proxy::{Client, Configured, Kind, Pointing, Port},
    upstream::{SignIn, Upstream},
};

pub struct Endpoint {
    pub cloud: Configured,
    pub credentials: HeaderMap,
    /// What has chosen it, such as "from `LINODE_URL`".
    source: String,
}

impl Endpoint {
    /// For the cloud with this `name` in the settings.
    pub async fn find(settings: &Settings, name: &str) -> anyhow::Result<Self> {
        let (name, mut given) = table(settings, name)?;
        let kind = clouds::kind_of(&name, &given).with_context(|| Configured::within(settings, &name))?;
        let mut source = if given.upstream.is_some() { "from the settings" } else { "the default" }.to_owned();
        let credentials =
            match (kind.clients.iter().find(|client| uses_keystone(client)), chosen(settings, kind, &name)?) {
                (Some(client), chosen) => {
                    let keystone = chosen.map(|(_, origin)| origin).or(given.keystone.clone());
                    if given.upstream.is_none() {
                        "from Keystone's catalog".clone_into(&mut source);
                    }
                    sign_in(settings, kind, client, keystone, &mut given).await?
                }
                (None, chosen) => {
                    if let Some((client, origin)) = chosen {
                        (given.upstream, source) = (Some(origin), format!("from `{}`", client.variable()));
                    }
                    kind.credentials(&variable)?
                }
            };
        let cloud = Configured::new(&name, kind, given).with_context(|| Configured::within(settings, &name))?;
        for client in kind.clients.iter().filter(|_| cloud.given.upstream.is_none()) {
            if let Err(error) = client.cloud(settings, kind, None, &client.usual_files(&variable)) {
                tracing::warn!("{error}");
            }
        }
        Ok(Self { cloud, credentials, source })
    }

    /// Such as "linode at `https://api.linode.com` (the default)".
    pub fn describe(&self) -> String {
        format!("{} at {} ({})", self.cloud.name, self.cloud.origin, self.source)
    }
}

/// A cloud that is found in Keystone's catalog needs no table.
fn table(settings: &Settings, wanted: &str) -> anyhow::Result<(String, CloudSettings)> {
    let tables = clouds::named(settings);
    let names = tables.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    let in_catalog = KINDS.into_iter().filter(|kind| kind.clients.iter().any(uses_keystone));
    let mut all = tables.into_iter().chain(in_catalog.map(|kind| (kind.name.to_owned(), CloudSettings::default())));
    all.find(|(name, _)| name.eq_ignore_ascii_case(wanted.trim()))
        .with_context(|| format!("the settings have no cloud {}; they have {names}", quoted(wanted)))
}

fn uses_keystone(client: &Client) -> bool {
    matches!(client.pointing, Pointing::Keystone(_))
}

/// The endpoint that the environment gives a client of the cloud with this `name`.
fn chosen(settings: &Settings, kind: &'static Kind, name: &str) -> anyhow::Result<Option<(&'static Client, Origin)>> {
    let clouds = clouds::configured(settings).unwrap_or_default();
    for client in kind.clients.iter().filter(|_| !settings.is_sandbox) {
        let Some(origin) = client.chosen(&variable)? else { continue };
        // After `poolshim env` it names these settings' own `serve`, which may be what has died.
        let is_own_gateway = clouds.iter().any(|cloud| Port::is_gateway(settings, cloud, &origin));
        ensure!(
            !(is_own_gateway && is_sandbox_running(settings)),
            "`{}` points at the sandbox. Add `--sandbox`, or unset the variable to reach the real cloud",
            client.variable()
        );
        let is_another_s =
            !uses_keystone(client) && Configured::for_client(settings, kind, Some(origin.clone()))?.name != name;
        if !is_own_gateway && !is_another_s {
            return Ok(Some((client, origin)));
        }
    }
    Ok(None)
}

/// Asks Keystone for whichever of a token and an `upstream` is missing.
async fn sign_in(
    settings: &Settings,
    kind: &Kind,
    client: &Client,
    keystone: Option<Origin>,
    given: &mut CloudSettings,
) -> anyhow::Result<HeaderMap> {
    let credentials = kind.credentials(&variable);
    if given.upstream.is_some() && (credentials.is_ok() || keystone.is_none()) {
        return credentials;
    }
    let keystone = keystone.with_context(|| {
        format!("set `{}` as for the cloud's own clients, or `clouds.{}.upstream`", client.variable(), kind.name)
    })?;
    let keystone =
        Upstream::new(keystone.without_suffix("/v3"), given.ca_file.as_deref(), settings.timeouts, &settings.limits)?;
    let token = credentials.ok().and_then(|headers| headers.values().next().cloned());
    let signed_in = SignIn::new(&keystone, token, &variable).await.context("cannot sign in")?;
    if given.upstream.is_none() {
        given.upstream = Some(signed_in.endpoint(kind.name, &variable)?);
    }
    Ok(HeaderMap::from_iter([(kind.dialect.credential_headers[0].parse()?, signed_in.token)]))
}
