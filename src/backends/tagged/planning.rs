//! Removals of tagged pools that a plan asks for, and the pools that a plan may have lost track of.

use async_trait::async_trait;

use super::{account::Tagged, cluster::Cluster, logical_pool::LogicalPool, replacement::PoolReplacement};
use crate::{
    engine::{self, Operation, Planning, PoolRemoval, RenumberedPool},
    kubernetes::{Drainer, Migration, PoolNodes, Prospect, Selector},
    model::{Goal, Object, PoolEdit, Problem},
};

impl Cluster {
    /// The nodes that `pool` has once it has these `fields`.
    fn nodes_after(&self, pool: &LogicalPool, fields: &Object) -> Result<PoolNodes, Problem> {
        let spec = pool.spec().with(fields, self.schema()).map_err(Problem::malformed_request)?;
        Ok(PoolNodes { selector: self.nodes_of(pool.shown()), template: self.template(&spec) })
    }

    /// Waits for the nodes of the pools with the ids in `takers`, and for no others: one broken node elsewhere must
    /// not hold the removal up.
    async fn drain_and_delete(&self, pool: &LogicalPool, takers: Vec<String>) -> Result<(), Problem> {
        let ids = pool.ids();
        let work = |cluster: Self, operation: Operation| async move {
            let (cluster, fields) = (&cluster, &Object::default());
            let removal = PoolReplacement { cluster, operation: Some(&operation), ids: &ids, fields, takers: &takers };
            engine::carry_out(&removal, Goal::Removed, &operation).await
        };
        self.operate(pool.ids(), format!("delete pool {}", pool.label()), b"drain and delete", work).await
    }
}

#[async_trait]
impl Planning for Tagged {
    async fn check_removal(&self, removal: &PoolRemoval) -> Result<Vec<Prospect>, Problem> {
        let cluster = Cluster::new(self.session.clone(), self.port, &removal.cluster);
        let checks = async {
            let (pools, mut leaving, mut arriving) = (cluster.look(None).await?.pools, Vec::new(), Vec::new());
            for id in &removal.pools {
                leaving.extend(pools.find(id)?.into_iter().flat_map(|pool| &pool.members));
            }
            leaving.iter().try_for_each(|pool| pool.require_unlocked())?;
            for PoolEdit { pool, fields, .. } in &removal.room {
                arriving.push(cluster.nodes_after(pools.existing(pool)?, fields)?);
            }
            let migration = Migration {
                leaving: Selector::Any(leaving.iter().map(|pool| cluster.nodes_of(pool)).collect()),
                is_running: leaving.iter().any(|pool| pool.ready > 0),
                arriving,
            };
            match Drainer::new(self.port.kubernetes(&self.session.api, &cluster.id), self.session.settings()) {
                Some(mut drainer) => engine::forecast(&mut drainer, &[migration]).await,
                None => Ok(Vec::new()),
            }
        };
        checks.await.map_err(Problem::before_any_write)
    }

    async fn remove(&self, removal: &PoolRemoval) -> Result<(), Problem> {
        // All at once, or the first pool's pods could be moved to room that goes with the second.
        self.check_removal(removal).await?;
        let cluster = Cluster::new(self.session.clone(), self.port, &removal.cluster);
        let takers: Vec<_> = removal.room.iter().map(|edit| edit.pool.clone()).collect();
        for (removed, id) in removal.pools.iter().enumerate() {
            let Some(pool) = cluster.look(None).await?.pools.find(id)?.cloned() else { continue };
            cluster.drain_and_delete(&pool, takers.clone()).await.map_err(|problem| match removed {
                0 => problem,
                _ => problem.after_writes(format!("Pool {} was removed before it", removal.pools[removed - 1])),
            })?;
        }
        Ok(())
    }

    async fn renumbered_pools(&self, cluster: &str) -> Result<Vec<RenumberedPool>, Problem> {
        let pools = Cluster::new(self.session.clone(), self.port, cluster).look(None).await?.pools;
        // A provider finds its default pool by a tag, and the HTTP front gives a held one back.
        let is_lost = |pool: &&LogicalPool| {
            !(pool.shown().marks().was.is_empty() || pool.is_default() || pool.is_held() || pool.shown().is_deleting)
        };
        let describe = |pool: &LogicalPool| RenumberedPool {
            ids: pool.ids(),
            name: pool.name().to_owned(),
            fields: pool.spec().fields(self.port.schema()),
        };
        Ok(pools.iter().filter(is_lost).map(describe).collect())
    }
}
