//! Whole changes to tagged pools, for the fronts and the command line.

use async_trait::async_trait;

use super::{cluster::Cluster, logical_pool::LogicalPool, pool::Pool, port::Port, replacement::PoolReplacement};
use crate::{
    backends::{Reads, Session},
    engine::{self, Account, Examination, Failure, Leftover, Operation, Outline, PoolSummary},
    kubernetes::{Kubernetes, Selector},
    model::{Goal, Object, PoolEdit, PoolMarks, Problem},
};

/// A cloud with tagged pools, and one caller's credentials.
pub struct Tagged {
    pub session: Session,
    pub port: &'static dyn Port,
}

impl Cluster {
    /// Gives `pool`, which the client calls `id`, these `fields` in an operation, and returns it as it then is.
    pub async fn edit(&self, id: &str, pool: &LogicalPool, fields: Object) -> Result<LogicalPool, Problem> {
        let wanted = pool.spec().with(&fields, self.schema()).map_err(Problem::malformed_request)?;
        self.edit_as(ids_from(id, pool), pool.describe_edit(&wanted, &fields, self.schema()), fields).await
    }

    async fn edit_as(&self, ids: Vec<String>, summary: String, fields: Object) -> Result<LogicalPool, Problem> {
        let (id, request) = (ids[0].clone(), fields.to_bytes());
        let work = {
            let ids = ids.clone();
            |cluster: Self, operation| async move { cluster.apply(&operation, &ids, &fields).await }
        };
        self.operate(ids, summary, &request, work).await?;
        Ok(self.look(None).await?.pools.existing(&id)?.clone())
    }

    /// Within an operation: gives the pool with these `ids` the `fields`, replacing it if need be.
    pub async fn apply(&self, operation: &Operation, ids: &[String], fields: &Object) -> Result<(), Failure> {
        if !self.schema().names_an_immutable_field(fields) {
            return Ok(self.update_in_place(operation, &ids[0], fields).await?);
        }
        let replacement = PoolReplacement { cluster: self, operation: Some(operation), ids, fields, takers: &[] };
        engine::carry_out(&replacement, Goal::Wanted, operation).await
    }

    /// Deletes `pool`, which the client calls `id`, in an operation. Its pods first move to the pools with the ids
    /// in `takers`, if there are any.
    pub async fn remove(&self, id: &str, pool: &LogicalPool, takers: Vec<String>) -> Result<(), Problem> {
        pool.members.iter().try_for_each(Pool::require_unlocked).map_err(Problem::before_any_write)?;
        let (ids, request) = (ids_from(id, pool), format!("delete after {takers:?}"));
        let work = {
            let ids = ids.clone();
            |cluster: Self, operation: Operation| async move {
                if takers.is_empty() {
                    return Ok(cluster.delete_members(&operation, &ids[0]).await?);
                }
                let (cluster, fields) = (&cluster, &Object::default());
                let removal =
                    PoolReplacement { cluster, operation: Some(&operation), ids: &ids, fields, takers: &takers };
                engine::carry_out(&removal, Goal::Removed, &operation).await
            }
        };
        self.operate(ids, format!("delete pool {}", pool.label()), request.as_bytes(), work).await
    }

    /// `step` is what the user must do before leaving poolshim.
    pub fn announce_new_id(&self, old_id: &str, new_id: &str, step: &str) {
        let advice = format!("the old id works only through poolshim. If Terraform manages this pool, {step}");
        tracing::info!(cloud = self.session.cloud, cluster = self.id, old_id, new_id, advice, "the pool has a new id");
    }

    fn summary(&self, pool: &LogicalPool) -> PoolSummary {
        let fields = |member: &Pool| member.form.users_spec().fields(self.schema());
        PoolSummary {
            name: pool.name().to_owned(),
            ids: pool.ids(),
            is_settled: pool.is_settled(),
            fields: fields(pool.shown()),
            original: pool.original().map(fields),
            successor: pool.successors().next().map(fields),
            nodes: Selector::Any(pool.members.iter().map(|member| self.nodes_of(member)).collect()),
            shortfall: None,
            temporary_name: None,
        }
    }
}

/// Every id of a pool, starting with the one that a request gave.
pub(super) fn ids_from(id: &str, pool: &LogicalPool) -> Vec<String> {
    [id.to_owned()].into_iter().chain(pool.ids().into_iter().filter(|other| other != id)).collect()
}

impl Tagged {
    fn cluster(&self, id: &str) -> Cluster {
        Cluster::new(self.session.clone(), self.port, id)
    }
}

#[async_trait]
impl Account for Tagged {
    async fn clusters(&self) -> Result<Vec<(String, String)>, Problem> {
        Reads::default().agreed(|| self.port.clusters(&self.session.api)).await
    }

    async fn pools(&self, cluster: &str) -> Result<Vec<PoolSummary>, Problem> {
        let cluster = self.cluster(cluster);
        Ok(cluster.look(None).await?.pools.iter().map(|pool| cluster.summary(pool)).collect())
    }

    async fn leftovers(&self, cluster: &str) -> Result<Vec<Leftover>, Problem> {
        self.cluster(cluster).leftovers().await
    }

    fn kubernetes(&self, cluster: &str) -> Kubernetes {
        self.port.kubernetes(&self.session.api, cluster)
    }

    async fn check(&self, PoolEdit { cluster, pool: id, fields }: &PoolEdit) -> Result<Outline, Problem> {
        let (cluster, schema) = (&self.cluster(cluster), self.port.schema());
        let listing = cluster.look(None).await?;
        let pool = listing.pools.existing(id)?;
        let wanted = pool.spec().with(fields, schema).map_err(Problem::malformed_request)?;
        let summary = pool.describe_edit(&wanted, fields, schema);
        if !schema.names_an_immutable_field(fields) {
            return Ok(Outline::in_place(summary));
        }
        let replacement = PoolReplacement { cluster, operation: None, ids: &ids_from(id, pool), fields, takers: &[] };
        let outline = engine::preview(&replacement, &summary, self.session.settings()).await?;
        Ok(Outline { caution: self.port.caution(&listing, pool, &wanted), ..outline })
    }

    async fn examine(&self, cluster: &str, edit: Option<&PoolEdit>) -> Result<Examination, Problem> {
        self.cluster(cluster).examine(edit).await
    }

    async fn edit(&self, PoolEdit { cluster, pool: id, fields }: &PoolEdit) -> Result<String, Problem> {
        let cluster = self.cluster(cluster);
        let listing = cluster.look(None).await?;
        let is_owed = self.session.pending_creates(&cluster.id).await.iter().any(|pending| pending.pool == *id);
        let edited = if is_owed && listing.pools.find(id)?.is_none() {
            cluster.edit_as(vec![id.clone()], format!("create the successor of pool {id}"), fields.clone()).await?
        } else {
            cluster.edit(id, listing.pools.existing(id)?, fields.clone()).await?
        };
        Ok(edited.shown().id.clone())
    }

    async fn forget_former_ids(&self, cluster: &str, pool: &str) -> Result<(), Problem> {
        if !self.port.schema().marks_are_drift {
            return Ok(());
        }
        let (id, summary) = (pool.to_owned(), format!("remove poolshim's tags from pool {pool}"));
        let work = |cluster: Cluster, operation: Operation| async move {
            let forgotten = |marks: &PoolMarks| if marks.in_flight() { marks.clone() } else { PoolMarks::default() };
            Ok(cluster.set_marks(&operation, &id, forgotten).await?)
        };
        self.cluster(cluster).operate(vec![pool.to_owned()], summary, b"forget", work).await
    }
}
