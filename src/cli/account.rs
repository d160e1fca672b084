//! Signs in to a cloud that a command names, with the variables that the cloud's own clients use.

use std::sync::Arc;

use anyhow::Context;

use super::endpoint::Endpoint;
use crate::{
    config::{Recipe, Settings},
    engine::{Account, Engine, Holds, Recovery, Scope},
    model::printable,
    terraform::lease_only,
};

pub struct SignedIn {
    /// The cloud's, as the settings spell it.
    pub name: String,
    pub kind: &'static str,
    pub account: Arc<dyn Account>,
    pub holds: Option<Arc<dyn Holds>>,
}

/// The journal, with the marks of a `cloud` or one `cluster` of it if those are named.
pub async fn scope(
    engine: &Engine,
    settings: &Settings,
    cloud: Option<&str>,
    cluster: Option<&str>,
) -> anyhow::Result<Scope> {
    let Some(cloud) = cloud else { return Ok(Scope::of_journal(engine)) };
    let SignedIn { name, account, .. } = sign_in(engine, settings, cloud).await?;
    Ok(Scope::of_cloud(engine, &name, account, cluster).await?)
}

pub async fn cluster(engine: &Engine, settings: &Settings, cloud: &str, cluster: &str) -> anyhow::Result<Recovery> {
    let SignedIn { name, account, holds, .. } = sign_in(engine, settings, cloud).await?;
    Ok(Recovery::open(engine, &name, account, holds, cluster).await?)
}

/// Says which endpoint it uses, since an answer from the wrong one would look just as good.
pub async fn sign_in(engine: &Engine, settings: &Settings, name: &str) -> anyhow::Result<SignedIn> {
    let is_meant =
        |recipe: &Recipe| recipe.cloud.eq_ignore_ascii_case(name.trim()) && !settings.clouds.contains_key(name);
    if let Some(recipe) = settings.read_recipes()?.into_iter().find(is_meant) {
        return by_lease(engine, settings, Box::leak(Box::new(recipe)));
    }
    let endpoint = Endpoint::find(settings, name).await?;
    let Endpoint { cloud, credentials, .. } = &endpoint;
    let (_, adapter) = cloud.connect(settings, engine.clone(), None)?;
    let account = adapter.account(credentials);
    let account = account.with_context(|| format!("a `{}` upstream has no clusters or operations", cloud.kind.name))?;
    tracing::info!("reading {}", endpoint.describe());
    Ok(SignedIn { name: cloud.name.clone(), kind: cloud.kind.name, account, holds: adapter.holds(credentials) })
}

/// For a cloud that only its Terraform provider can call.
fn by_lease(engine: &Engine, settings: &Settings, recipe: &'static Recipe) -> anyhow::Result<SignedIn> {
    let name = printable(&recipe.cloud);
    let file = settings.replace.kubeconfig.as_ref().with_context(|| {
        format!(
            "poolshim calls {name} only through Terraform, so `doctor` and `replace` do not work on it, and `ops` needs a \
             kubeconfig\nhint: for `ops`, set `POOLSHIM_REPLACE__KUBECONFIG` to a kubeconfig of the cluster"
        )
    })?;
    tracing::info!("reading the Lease of the cluster in `{}`", printable(&file.to_string_lossy()));
    Ok(SignedIn { name: recipe.cloud.clone(), kind: &recipe.cloud, account: lease_only(recipe, engine), holds: None })
}
