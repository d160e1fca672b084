//! Listed pools for the command line and the Terraform front.

use std::{collections::HashMap, marker::PhantomData, sync::Arc};

use async_trait::async_trait;

use super::temporary_name;
use super::{
    cluster::{Cluster, Situation},
    list::{by_name, is_temporary, temporary_of, without_temporary},
    plan::{Pools, Update},
    port::{Machines, Port, same_size},
    roles,
    submit::Checked,
    underway::Underway,
};
use crate::{
    backends::{Reads, Session},
    engine::{Account, Examination, Leftover, Outline, PendingCreate, PoolSummary},
    kubernetes::{Kubernetes, Selector},
    model::{Goal, ListedPool, PoolEdit, Problem},
};

/// A cloud with listed pools, and one caller's credentials.
pub struct Listed<P> {
    session: Session,
    underway: Arc<Underway>,
    port: PhantomData<P>,
}

impl<P: Port> Listed<P> {
    pub fn new(session: Session, underway: Arc<Underway>) -> Self {
        Self { session, underway, port: PhantomData }
    }

    pub(super) fn cluster(&self, id: &str) -> Arc<Cluster<P>> {
        Cluster::new(self.session.clone(), self.underway.clone(), id)
    }
}

impl<P: Port> Cluster<P> {
    /// Returns the cluster's pools as they are, beside the checked edit.
    async fn check_edit(&self, edit: &PoolEdit) -> Result<(Vec<ListedPool>, Checked<P>), Problem> {
        let situation = self.situation(self.look(None).await?).await;
        let patch = ListedPool::parse(edit.fields.clone(), P::COUNT).map_err(Problem::malformed_request)?;
        let rest = P::no_other_change(&self.session.api, &situation.listing).await?;
        let checked =
            self.check(&situation, Update { pools: Pools::Merge(vec![patch.with_name(&edit.pool)]), rest }).await?;
        Ok((situation.listing.pools, checked))
    }
}

#[async_trait]
impl<P: Port> Account for Listed<P> {
    async fn clusters(&self) -> Result<Vec<(String, String)>, Problem> {
        Reads::default().agreed(|| P::clusters(&self.session.api)).await
    }

    async fn pools(&self, cluster: &str) -> Result<Vec<PoolSummary>, Problem> {
        let cluster = self.cluster(cluster);
        let Situation { listing, pending, .. } = cluster.situation(cluster.look(None).await?).await;
        let (live, machines) = (by_name(&listing.pools), cluster.machines(&listing).await?);
        let summary = |pool: &ListedPool| {
            let owed = pending.iter().find(|pending| pending.pool == pool.name());
            summary::<P>(pool, temporary_of(&live, pool.name()), owed, &machines)
        };
        Ok(without_temporary(listing.pools.clone()).iter().map(summary).collect())
    }

    async fn leftovers(&self, cluster: &str) -> Result<Vec<Leftover>, Problem> {
        self.cluster(cluster).leftovers().await
    }

    fn kubernetes(&self, cluster: &str) -> Kubernetes {
        P::kubernetes(&self.session.api, cluster)
    }

    async fn check(&self, edit: &PoolEdit) -> Result<Outline, Problem> {
        let (live, checked) = self.cluster(&edit.cluster).check_edit(edit).await?;
        let (live, summary) = (by_name(&live), checked.summary.clone());
        let outline =
            match by_name(&checked.plan.wanted).get(edit.pool.as_str()).filter(|_| checked.plan.decides(&edit.pool)) {
                Some(wanted) => {
                    let pools = [live.get(wanted.name()).copied(), temporary_of(&live, wanted.name())];
                    let observation =
                        roles::observe::<P>(Goal::Wanted, pools, wanted, checked.rest(), ListedPool::count);
                    Outline::new(summary, &observation, self.session.settings(), None)
                }
                None => Outline::in_place(summary),
            };
        Ok(Outline { workloads: checked.workloads, ..outline })
    }

    async fn examine(&self, cluster: &str, edit: Option<&PoolEdit>) -> Result<Examination, Problem> {
        self.cluster(cluster).examine(edit).await
    }

    async fn edit(&self, edit: &PoolEdit) -> Result<String, Problem> {
        let cluster = self.cluster(&edit.cluster);
        let (_, checked) = cluster.check_edit(edit).await?;
        cluster.run(checked, &[edit.pool.as_bytes(), &edit.fields.to_bytes()].concat()).await?;
        Ok(edit.pool.clone())
    }
}

/// `pool` is a real pool, or a temporary one whose own is gone. `owed` is the journal's record of it.
fn summary<P: Port>(
    pool: &ListedPool,
    temporary: Option<&ListedPool>,
    owed: Option<&PendingCreate>,
    machines: &HashMap<String, Machines>,
) -> PoolSummary {
    let (is_alone, name) = (is_temporary(pool.name()), pool.name().to_owned());
    let fields = |pool: &ListedPool| pool.fields().without(|field| field == "name");
    let with_nodes = |pool: Option<&ListedPool>| pool.filter(|pool| pool.count() > 0).map(fields);
    let has_moved = is_alone || temporary.is_some_and(|temporary| same_size::<P>(pool, temporary));
    let (original, successor) = if has_moved { (None, Some(pool)) } else { (Some(pool), temporary) };
    // A pool that has grown since it was recorded keeps its count.
    let owed = owed
        .map(|owed| &owed.new_pool.fields)
        .map(|owed| owed.clone().with(P::COUNT, owed.figure(P::COUNT).max(pool.count())));
    let ready = machines[&name].ready;
    PoolSummary {
        ids: vec![name.clone()],
        name,
        is_settled: !is_alone && temporary.is_none(),
        fields: P::blank_fields().merged(&fields(pool).filtered(|_| true)),
        original: with_nodes(original),
        successor: with_nodes(successor).or(owed),
        nodes: Selector::Any(
            [pool].into_iter().chain(temporary).map(|pool| machines[pool.name()].nodes.clone()).collect(),
        ),
        shortfall: (ready < pool.count()).then_some((ready, pool.count())),
        temporary_name: is_alone.then_some(temporary_name),
    }
}
