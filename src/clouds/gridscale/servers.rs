//! A cluster's machines. A pool has no status, and one that failed to come up may stay in the list.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Deserialize;

use super::session::Session;
use crate::{
    clouds::common::detour::name_of,
    kubernetes::Selector,
    model::{Object, Problem},
};

pub struct Servers {
    /// Their ids, and whether they run. Empty if the account shows none of this cluster's.
    by_pool: HashMap<String, Vec<(String, bool)>>,
    /// Not with `replace.kubeconfig`: that may lead to another cluster, whose nodes have the same names.
    may_go_by_name: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Server {
    name: String,
    labels: Option<Vec<String>>,
    status: String,
    power: bool,
}

impl Servers {
    pub async fn read(session: &Session, cluster: &str, pools: &[Object]) -> Result<Self, Problem> {
        let listed = session.api.get("/objects/servers").await?.object()?;
        let listed: Option<IndexMap<String, Server>> = listed.get("servers").map_err(Problem::malformed_answer)?;
        let (cluster_label, names): (_, Vec<_>) = (format!("#gsk#{cluster}"), pools.iter().map(name_of).collect());
        let mut servers = HashMap::<_, Vec<_>>::new();
        for (id, Server { name, labels, status, power }) in listed.unwrap_or_default() {
            // Labels say whose a server is. Before release 1.31 only its name has the pool's.
            let labels = labels.unwrap_or_default();
            let labelled = labels.iter().find_map(|label| label.strip_prefix("#gsk-pool#"));
            let by_name = names
                .iter()
                .filter(|pool| name.contains(*pool) && !name.contains("master"))
                .max_by_key(|pool| pool.len());
            if let Some(pool) = labelled.or(by_name.map(String::as_str)).filter(|_| labels.contains(&cluster_label)) {
                servers.entry(pool.to_owned()).or_default().push((id, power && status == "active"));
            }
        }
        Ok(Self { by_pool: servers, may_go_by_name: session.engine().settings().kubeconfig.is_none() })
    }

    /// `None` if that cannot be seen.
    pub fn running(&self, pool: &str) -> Option<u32> {
        let running = self.by_pool.get(pool).into_iter().flatten().map(|(_, runs)| u32::from(*runs));
        (!self.by_pool.is_empty()).then(|| running.sum())
    }

    pub fn nodes(&self, pool: &str) -> Selector {
        if self.by_pool.is_empty() && self.may_go_by_name {
            return Selector::NameStem(format!("node-{pool}-"));
        }
        Selector::ProviderIds(
            self.by_pool.get(pool).into_iter().flatten().map(|(id, _)| format!("gridscale.io://{id}")).collect(),
        )
    }
}
