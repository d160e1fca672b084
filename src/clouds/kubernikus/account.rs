//! Kubernikus for the command line and the Terraform front.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    cluster::{Cluster, same_shape},
    nodes,
    patch::Patch,
    request::Wanted,
    session::{CLUSTERS, Session, cluster_path, read_cluster},
    update::{self, Admitted},
};
use crate::{
    clouds::{
        Account, PoolEdit, PoolSummary,
        common::{detour, session::Subject},
    },
    engine::{Leftover, Outline, Survey},
    kubernetes::{Kubernetes, Selector},
    model::{Object, Problem},
};

/// Of a cluster given by its name, or by its key.
fn path(cluster: &str) -> String {
    cluster_path(cluster.split('@').next().unwrap_or(cluster))
}

#[async_trait]
impl Survey for Session {
    async fn leftovers(&self, key: &str) -> Result<Vec<Leftover>, Problem> {
        let cluster = self.api.find(&path(key)).await?.as_ref().map(read_cluster).transpose()?;
        let flavor = |pool: &Object| pool.get("flavor").ok().flatten().unwrap_or_default();
        let own = cluster.filter(|cluster| cluster.key.as_deref() == Some(key));
        Ok(own.map(|cluster| detour::leftovers(key, &cluster.pools, "size", flavor)).unwrap_or_default())
    }
}

/// The edit as a PATCH of the cluster.
async fn wanted(session: &Session, edit: &PoolEdit) -> Result<(Cluster, Wanted), Problem> {
    let cluster = read_cluster(&session.api.get(&path(&edit.cluster)).await?)?;
    let spec = Object::default().with("nodePools", [edit.fields.clone().with("name", &edit.pool)]);
    let (body, base) = (Object::default().with("spec", spec), session.shown_pools(&cluster));
    let wanted = Patch::parse(&body).and_then(|patch| Wanted::from_patch(patch, &cluster, &base));
    let wanted = wanted.map_err(Problem::malformed_request)?;
    wanted.check(&body, &cluster, &base)?;
    Ok((cluster, wanted))
}

#[async_trait]
impl Account for Session {
    async fn clusters(&self) -> Result<Vec<(String, String)>, Problem> {
        let listed: Option<Vec<Object>> = self.api.get(CLUSTERS).await?.parse()?;
        let identify = |raw| {
            Cluster::parse(raw).map(|cluster| (cluster.key.unwrap_or_else(|| cluster.name.clone()), cluster.name))
        };
        listed.into_iter().flatten().map(identify).collect::<Result<_, _>>().map_err(Problem::malformed_answer)
    }

    async fn pools(&self, cluster: &str) -> Result<Vec<PoolSummary>, Problem> {
        // The server leaves these out while they are empty.
        let blank = Object::default().with("labels", [(); 0]).with("taints", [(); 0]).with("customRootDiskSize", 0);
        let pools = read_cluster(&self.api.get(&path(cluster)).await?)?.pools;
        let mut summaries = detour::summaries(&pools, "size", same_shape);
        for summary in &mut summaries {
            summary.fields = blank.merged(&summary.fields.filtered(|_| true));
        }
        Ok(summaries)
    }

    async fn unmarked_readiness(&self, cluster: &str, pool: &str) -> Result<Option<(u32, u32)>, Problem> {
        let cluster = read_cluster(&self.api.get(&path(cluster)).await?)?;
        Ok(detour::by_name(&cluster.pools)
            .get(pool)
            .map(|live| (cluster.machines(pool).ready, live.whole_number("size"))))
    }

    async fn noted_edits(&self, cluster: &str) -> Result<Vec<PoolEdit>, Problem> {
        let live = read_cluster(&self.api.get(&path(cluster)).await?)?.pools;
        Ok(detour::noted_edits(cluster, &self.noted_pools(cluster).await?, &live, "size"))
    }

    fn kubernetes(&self, cluster: &str) -> Kubernetes {
        Kubernetes {
            api: self.api.clone(),
            path: format!("{}/credentials", path(cluster)),
            kubeconfig: |reply| reply.field("kubeconfig"),
            own_labels: &nodes::OWN_LABELS,
            host_prefix: Some(match cluster.split_once('@') {
                Some((name, project)) => format!("{name}-{project}."),
                None => format!("{cluster}-"),
            }),
        }
    }

    async fn nodes(&self, cluster: &str) -> Result<Selector, Problem> {
        let pools = read_cluster(&self.api.get(&path(cluster)).await?)?.pools;
        Ok(Selector::Any(pools.iter().map(|pool| nodes::selector(&detour::name_of(pool))).collect()))
    }

    async fn check(self: Arc<Self>, edit: &PoolEdit) -> Result<Outline, Problem> {
        let (cluster, mut wanted) = wanted(&self, edit).await?;
        let Admitted { summary, workloads, .. } = update::admit(&self, &mut wanted, &cluster).await?;
        let outline = match detour::by_name(&wanted.pools).remove(&edit.pool).filter(|_| wanted.decides(&edit.pool)) {
            Some(pool) => detour::outline(summary, &cluster.pools, pool, "size", same_shape, self.engine().settings()),
            None => Outline::in_place(summary),
        };
        Ok(Outline { workloads, ..outline })
    }

    async fn edit(self: Arc<Self>, edit: &PoolEdit) -> Result<String, Problem> {
        let (cluster, mut wanted) = wanted(&self, edit).await?;
        let Admitted { key, summary, .. } = update::admit(&self, &mut wanted, &cluster).await?;
        let work = update::work(&self, &key, &cluster, wanted);
        self.operate(Subject { cluster: &key, pool: None, summary, request: edit.to_bytes() }, work).await?;
        Ok(edit.pool.clone())
    }
}
