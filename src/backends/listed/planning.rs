//! Removals of listed pools that a plan asks for.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    account::Listed,
    cluster::Cluster,
    plan::{Pools, Update},
    port::Port,
    submit::Checked,
};
use crate::{
    engine::{Planning, PoolRemoval},
    kubernetes::Prospect,
    model::{ListedPool, PoolEdit, Problem},
};

impl<P: Port> Cluster<P> {
    async fn check_removal(self: &Arc<Self>, names: &[String], room: &[PoolEdit]) -> Result<Checked<P>, Problem> {
        let situation = self.situation(self.look(None).await?).await;
        let patch = |edit: &PoolEdit| Ok(ListedPool::parse(edit.fields.clone(), P::COUNT)?.with_name(&edit.pool));
        let room = room.iter().map(patch).collect::<Result<_, _>>().map_err(Problem::malformed_request)?;
        let rest = P::no_other_change(&self.session.api, &situation.listing).await?;
        self.check(&situation, Update { pools: Pools::Without { names: names.to_vec(), room }, rest }).await
    }
}

#[async_trait]
impl<P: Port> Planning for Listed<P> {
    async fn check_removal(&self, removal: &PoolRemoval) -> Result<Vec<Prospect>, Problem> {
        Ok(self.cluster(&removal.cluster).check_removal(&removal.pools, &removal.room).await?.workloads)
    }

    /// These clouds' providers wait for the room that they make, so it is there by now.
    async fn remove(&self, removal: &PoolRemoval) -> Result<(), Problem> {
        let cluster = self.cluster(&removal.cluster);
        let checked = cluster.check_removal(&removal.pools, &[]).await?;
        cluster.run(checked, format!("remove {:?}", removal.pools).as_bytes()).await
    }
}
