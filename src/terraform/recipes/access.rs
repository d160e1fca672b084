//! The way to a cluster's Kubernetes API, from the provider's data sources. It stays in memory.

use std::{collections::HashMap, sync::Arc};

use serde_json::json;

use super::{calls::Calls, values::path};
use crate::{
    backends::named::LeaseOnly,
    config::{Attribute, Recipe},
    engine::{Account, Engine},
    kubernetes::{KubeconfigSource, Kubernetes},
    model::{Code, Problem},
    terraform::Tree,
};

/// The cloud as `poolshim ops` sees it, which has no provider to ask.
pub fn lease_only(recipe: &'static Recipe, engine: &Engine) -> Arc<dyn Account> {
    let none = || Box::pin(async { Err(Problem::new(Code::CannotDrain, "`replace.kubeconfig` is not set")) }) as _;
    let kubernetes = kubernetes(recipe, KubeconfigSource::Provider(Arc::new(none)));
    Arc::new(LeaseOnly { engine: engine.clone(), kubernetes, pool_label: &recipe.nodes.pool_label })
}

pub fn kubernetes(recipe: &'static Recipe, source: KubeconfigSource) -> Kubernetes {
    Kubernetes {
        source,
        own_labels: recipe.nodes.label_domains.iter().map(String::as_str).collect(),
        host_prefix: None,
    }
}

impl Calls {
    /// Each call reads the data sources anew, since their tokens expire.
    pub(super) async fn kubeconfig(&self) -> Result<String, Problem> {
        let (access, mut states) = (&self.recipe.kubernetes, HashMap::new());
        for (_, attribute) in access.fields() {
            let source = attribute.steps[0].as_str();
            if !states.contains_key(source) {
                states.insert(source, self.read_data(source, &self.request.prior).await?.state);
            }
        }
        let text = |attribute: &Attribute| states[attribute.steps[0].as_str()].at(&path(attribute)[1..]).text();
        let required = |attribute: &Attribute| {
            let reason =
                format!("the provider gives no `{attribute}`, perhaps because its credentials may not read that");
            text(attribute).ok_or_else(|| Problem::new(Code::CannotDrain, reason))
        };
        let (Some(server), Some(token)) = (&access.server, &access.token) else {
            return required(access.kubeconfig.as_ref().expect("a recipe has one way or the other"));
        };
        let server = required(server)?;
        // GKE gives a bare address.
        let server = if server.contains("://") { server } else { format!("https://{server}") };
        let authority = access.certificate_authority.as_ref().and_then(text);
        let kubeconfig = json!({
            "current-context": "provider",
            "contexts": [{"name": "provider", "context": {"cluster": "provider", "user": "provider"}}],
            "clusters": [{"name": "provider", "cluster": {"server": server, "certificate-authority-data": authority}}],
            "users": [{"name": "provider", "user": {"token": required(token)?}}],
        });
        Ok(kubeconfig.to_string())
    }
}
