//! Signs in to a cloud that a command names, with the variables that the cloud's own clients use.

use std::sync::Arc;

use anyhow::{Context, bail};

use super::variable;
use crate::{
    clouds,
    config::Settings,
    engine::{Account, Engine, Holds, Recovery, Scope},
    model::quoted,
};

struct SignedIn {
    /// The cloud's, as the settings spell it.
    name: String,
    account: Arc<dyn Account>,
    holds: Option<Arc<dyn Holds>>,
}

/// The journal, with the marks of a `cloud` or one `cluster` of it if those are named.
pub async fn scope(
    engine: &Engine,
    settings: &Settings,
    cloud: Option<&str>,
    cluster: Option<&str>,
) -> anyhow::Result<Scope> {
    let Some(cloud) = cloud else { return Ok(Scope::of_journal(engine.journal())) };
    let SignedIn { name, account, .. } = sign_in(engine, settings, cloud)?;
    Ok(Scope::of_cloud(engine.journal(), &name, account, cluster).await?)
}

pub async fn cluster(engine: &Engine, settings: &Settings, cloud: &str, cluster: &str) -> anyhow::Result<Recovery> {
    let SignedIn { name, account, holds } = sign_in(engine, settings, cloud)?;
    Ok(Recovery::open(engine, &name, account, holds, cluster).await?)
}

fn sign_in(engine: &Engine, settings: &Settings, name: &str) -> anyhow::Result<SignedIn> {
    let configured = clouds::configured(settings)?;
    let Some(cloud) = configured.iter().find(|cloud| cloud.name.eq_ignore_ascii_case(name)) else {
        let names: Vec<_> = configured.iter().map(|cloud| cloud.name.as_str()).collect();
        bail!("the settings have no cloud {}; they have {}", quoted(name), names.join(", "));
    };
    let ((_, adapter), credentials) =
        (cloud.connect(settings, engine.clone(), None)?, cloud.kind.credentials(&variable)?);
    let account = adapter.account(&credentials);
    let account = account.with_context(|| format!("a `{}` upstream has no clusters or operations", cloud.kind.name))?;
    Ok(SignedIn { name: cloud.name.clone(), account, holds: adapter.holds(&credentials) })
}
