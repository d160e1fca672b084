//! DigitalOcean for the command line and the Terraform front.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    change::{PoolChange, selector},
    holds,
    pool_update::describe,
    session::{Session, cluster_path},
    spec::Patch,
};
use crate::{
    clouds::{Account, PoolEdit, PoolSummary, common::session::Subject},
    engine::{self, Leftover, Outline, Survey},
    kubernetes::{Kubernetes, Selector},
    model::{Problem, quoted},
};

#[async_trait]
impl Survey for Session {
    async fn leftovers(&self, cluster: &str) -> Result<Vec<Leftover>, Problem> {
        Ok(self.find(cluster).await?.as_ref().map(holds::leftovers).unwrap_or_default())
    }
}

/// The change, a summary of it, and what the user must do besides.
async fn change(session: Arc<Session>, edit: &PoolEdit) -> Result<(PoolChange, String, Option<String>), Problem> {
    let mut patch = Patch::parse(&edit.fields).map_err(Problem::malformed_request)?;
    let cluster = session.look(&edit.cluster).await?;
    let lineage = cluster.lineages.existing(&edit.pool)?;
    let live = lineage.shown().true_spec();
    let wanted = patch.applied_to(&live);
    if lineage.is_settled() {
        // So that the engine makes the change, and reads it back.
        patch.size = Some(wanted.size.clone());
    }
    let caution = (lineage.is_default() && !wanted.has_shape_of(&live)).then(|| {
        let (field, value) = if wanted.size == live.size {
            ("gpu_partition_mode", &wanted.gpu_partition_mode)
        } else {
            ("size", &wanted.size)
        };
        format!(
            "Terraform manages this pool. In the `node_pool` block of the `digitalocean_kubernetes_cluster` named {}, \
             change the line to {}, or the next plain `terraform apply` will destroy the cluster",
            quoted(&cluster.name),
            quoted(&format!("{field} = \"{value}\""))
        )
    });
    Ok((
        PoolChange { session, cluster: cluster.id.clone(), pool: edit.pool.clone(), patch },
        describe(&live, &wanted),
        caution,
    ))
}

#[async_trait]
impl Account for Session {
    async fn clusters(&self) -> Result<Vec<(String, String)>, Problem> {
        Ok(self.list().await?.into_iter().map(|cluster| (cluster.id, cluster.name)).collect())
    }

    async fn pools(&self, cluster: &str) -> Result<Vec<PoolSummary>, Problem> {
        Ok(self.look(cluster).await?.lineages.summaries())
    }

    fn kubernetes(&self, cluster: &str) -> Kubernetes {
        // Each request makes a token, which should not outlast the work by much. An expired one is fetched anew.
        let path = format!("{}/kubeconfig?expiry_seconds=3600", cluster_path(cluster));
        // Its storage driver's label has no domain.
        let own_labels = &["digitalocean.com", "region"];
        Kubernetes { api: self.api.clone(), path, kubeconfig: |reply| Ok(reply.text()), own_labels, host_prefix: None }
    }

    async fn nodes(&self, cluster: &str) -> Result<Selector, Problem> {
        Ok(Selector::Any(self.look(cluster).await?.lineages.pools().map(|pool| selector(&pool.id)).collect()))
    }

    async fn check(self: Arc<Self>, edit: &PoolEdit) -> Result<Outline, Problem> {
        let (change, summary, caution) = change(self.clone(), edit).await?;
        if !change.patch.names_an_immutable_field() {
            return Ok(Outline::in_place(summary));
        }
        Ok(Outline { caution, ..engine::preview(&change, &summary, self.engine().settings()).await? })
    }

    async fn edit(self: Arc<Self>, edit: &PoolEdit) -> Result<String, Problem> {
        let (change, summary, _) = change(self, edit).await?;
        Ok(change.carry_out(summary, edit.fields.to_bytes().into()).await?.shown().id.clone())
    }

    async fn keep(self: Arc<Self>, held: &Leftover) -> Result<(), Problem> {
        holds::clear(&self, &held.cluster, held.pool.as_deref(), &held.name).await
    }

    async fn release(self: Arc<Self>, held: &Leftover) -> Result<(), Problem> {
        let (summary, request) = (held.summary.clone(), b"release".into());
        let subject = Subject { cluster: &held.cluster, pool: held.pool.as_deref(), summary, request };
        let held = held.clone();
        self.operate(subject, |session, operation| async move { holds::release(&session, &operation, &held).await })
            .await
    }
}
