//! A cluster's machines. A pool has no status, and one that failed to come up may stay in the list.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Deserialize;

use crate::{
    backends::listed::Machines,
    config::Replace,
    kubernetes::Selector,
    model::{ListedPool, Problem},
    upstream::Api,
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Server {
    name: String,
    labels: Option<Vec<String>>,
    status: String,
    power: bool,
}

/// By pool name. If the account shows no server of this cluster's, each pool counts as ready.
pub async fn machines(
    api: &Api,
    cluster: &str,
    pools: &[ListedPool],
    settings: &Replace,
) -> Result<HashMap<String, Machines>, Problem> {
    let listed = api.get("/objects/servers").await?.object()?;
    let listed: Option<IndexMap<String, Server>> = listed.get("servers").map_err(Problem::malformed_answer)?;
    let servers = by_pool(listed.unwrap_or_default(), cluster, pools);
    let machines = |pool: &ListedPool| {
        let own = || servers.get(pool.name()).into_iter().flatten();
        let ready = if servers.is_empty() { pool.count() } else { own().map(|(_, runs)| u32::from(*runs)).sum() };
        // `replace.kubeconfig` may lead to another cluster, whose nodes have the same names.
        let nodes = if servers.is_empty() && settings.kubeconfig.is_none() {
            Selector::NameStem(format!("node-{}-", pool.name()))
        } else {
            Selector::ProviderIds(own().map(|(id, _)| format!("gridscale.io://{id}")).collect())
        };
        Machines { ready, are_missing: false, are_gone: true, nodes }
    };
    Ok(pools.iter().map(|pool| (pool.name().to_owned(), machines(pool))).collect())
}

/// The ids of the cluster's servers, each with whether it runs.
fn by_pool(
    listed: IndexMap<String, Server>,
    cluster: &str,
    pools: &[ListedPool],
) -> HashMap<String, Vec<(String, bool)>> {
    let (cluster_label, mut servers) = (format!("#gsk#{cluster}"), HashMap::<_, Vec<_>>::new());
    for (id, Server { name, labels, status, power }) in listed {
        let Some(labels) = labels.filter(|labels| labels.contains(&cluster_label)) else { continue };
        // Labels say whose a server is. Before release 1.31 only its name has the pool's.
        let by_name = || {
            let names =
                pools.iter().map(ListedPool::name).filter(|pool| name.contains(pool) && !name.contains("master"));
            names.max_by_key(|pool| pool.len())
        };
        if let Some(pool) = labels.iter().find_map(|label| label.strip_prefix("#gsk-pool#")).or_else(by_name) {
            servers.entry(pool.to_owned()).or_default().push((id, power && status == "active"));
        }
    }
    servers
}
