//! Checks an update that takes an operation, and queues it. These clouds' clients are answered before the work
//! begins, so whatever can be refused is refused here.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures_util::future::BoxFuture;

use super::{
    cluster::{Cluster, Situation},
    list::temporary_name,
    plan::{Plan, Update},
    port::{Listing, Port, same_size},
    update::require_counts,
    via_temporary::successor_template,
    writer::Writer,
};
use crate::{
    backends::Subject,
    backends::whole_surge::require_whole_surge,
    engine::{self, Failure, Job, Operation, Survey},
    kubernetes::{Drainer, Migration, PoolNodes, Prospect, Resources, Selector, Template},
    model::{Code, ListedPool, Problem, listed, quoted, shown},
};

/// An update that has passed the checks.
pub struct Checked<P: Port> {
    update: Update<P>,
    /// The cluster's key.
    key: String,
    cluster_name: String,
    pub plan: Plan,
    pub summary: String,
    /// What the moves will do to each workload.
    pub workloads: Vec<Prospect>,
    /// The names of the pools that it replaces or removes.
    moved: BTreeSet<String>,
}

impl<P: Port> Checked<P> {
    pub(super) fn rest(&self) -> &P::Rest {
        &self.update.rest
    }
}

impl<P: Port> Cluster<P> {
    /// Refuses an update that could not be carried out safely. It writes nothing.
    pub async fn check(&self, situation: &Situation<P>, update: Update<P>) -> Result<Checked<P>, Problem> {
        let (Situation { listing, shown, pending, .. }, Update { pools, rest }) = (situation, &update);
        let (plan, strategy) = (pools.plan::<P>(shown), self.session.settings().strategy);
        let summary = describe::<P>(&plan, listing, rest);
        let checks = async {
            let capacities = P::check(&self.session.api, situation, &plan, rest, strategy).await?;
            for (_, wanted, _) in plan.replaced::<P>(&listing.pools, rest) {
                require_whole_surge(wanted.name(), wanted.count(), self.session.settings())?;
            }
            require_counts::<P>(pools, &plan, &listing.pools, pending, rest, strategy)?;
            let key =
                listing.key.clone().ok_or_else(|| Problem::new(Code::ClusterNotRunning, "it has no API server yet"))?;
            Ok((key, self.forecast(listing, &plan, rest, &capacities).await?))
        };
        let (key, workloads) = checks.await.map_err(Problem::before_any_write)?;
        // What an earlier request in the queue does to a pool, this one may have to undo.
        let mut moved: BTreeSet<_> =
            [&listing.pools, shown].into_iter().flat_map(|pools| plan.to_move::<P>(pools, rest)).collect();
        moved.extend(plan.removed(&listing.pools).iter().map(|pool| pool.name().to_owned()));
        moved.extend(pending.iter().map(|pending| pending.pool.clone()).filter(|pool| plan.decides(pool)));
        Ok(Checked { update, key, cluster_name: listing.name.clone(), plan, summary, workloads, moved })
    }

    /// Queues the update, and returns its operation's id. `request` is equal for requests that ask the same.
    pub async fn start(self: &Arc<Self>, checked: Checked<P>, request: &[u8]) -> Result<String, Problem> {
        self.session.engine.start(self.job(&checked, request), self.survey(), self.work(checked)).await
    }

    /// As [`Self::start`], and waits for the operation to end.
    pub(super) async fn run(self: &Arc<Self>, checked: Checked<P>, request: &[u8]) -> Result<(), Problem> {
        self.session.engine.run(self.job(&checked, request), self.survey(), self.work(checked)).await
    }

    fn job(&self, Checked { key, cluster_name, summary, moved, .. }: &Checked<P>, request: &[u8]) -> Job {
        let pool = moved.first().filter(|_| moved.len() == 1).cloned();
        let pool_ids = moved.iter().flat_map(|name| [name.clone(), temporary_name(name)]).collect();
        let (cluster_name, pool_name, summary) = (Some(cluster_name.clone()), pool.clone(), summary.clone());
        let subject = Subject { cluster_name, pool, pool_name, pool_ids, summary, request: request.to_vec() };
        self.session.job(key, P::kubernetes(&self.session.api, key), subject)
    }

    fn survey(self: &Arc<Self>) -> Survey {
        let cluster = self.clone();
        Box::pin(async move { cluster.leftovers().await })
    }

    /// Reads show the wanted pools from now until the work ends.
    fn work(
        self: &Arc<Self>,
        Checked { update, key, plan, .. }: Checked<P>,
    ) -> impl FnOnce(Operation) -> BoxFuture<'static, Result<(), Failure>> + use<P> {
        let (cluster, shown) = (self.clone(), self.underway.show(&key, &plan.wanted));
        move |operation| {
            Box::pin(async move {
                let _shown_until_the_end = shown;
                Writer::new(&cluster, &key, &operation, &update.rest).await?.carry_out(&update.pools, &plan).await
            })
        }
    }

    /// Refuses moves that would lose pods, or says what they will do to each workload.
    async fn forecast(
        &self,
        listing: &Listing<P::Document>,
        plan: &Plan,
        rest: &P::Rest,
        capacities: &HashMap<String, Resources>,
    ) -> Result<Vec<Prospect>, Problem> {
        let (live, settings) = (&listing.pools, self.session.settings());
        let (mut replaced, removed) = (plan.replaced::<P>(live, rest), plan.removed(live));
        replaced.retain(|(old, wanted, _)| old.count().max(wanted.count()) > 0);
        // A temporary pool's nodes are drained whichever way the change goes.
        let resumes = plan.resumed(live).iter().any(|(temporary, _)| temporary.count() > 0);
        let moves_pods = resumes || !replaced.is_empty() || !removed.is_empty();
        let Some(mut drainer) = Drainer::new(self.kubernetes(listing), settings).filter(|_| moves_pods) else {
            return Ok(Vec::new());
        };
        let machines = self.machines(listing).await?;
        let migration = |leaving: &[ListedPool], arriving: Vec<Template>| Migration {
            leaving: Selector::Any(leaving.iter().map(|pool| machines[pool.name()].nodes.clone()).collect()),
            is_running: leaving.iter().any(|pool| machines[pool.name()].ready > 0),
            arriving: arriving.into_iter().map(PoolNodes::from).collect(),
        };
        let mut migrations = Vec::new();
        for (old, wanted, _) in replaced {
            let template = successor_template::<P>(wanted, &machines[old.name()].nodes, settings.strategy);
            let capacity = capacities.get(old.name()).cloned().unwrap_or(template.capacity);
            migrations.push(migration(std::slice::from_ref(old), vec![Template { capacity, ..template }]));
        }
        if !removed.is_empty() {
            // A pool that grows counts once as it is and once as it will be. The look before the first cordon is exact.
            let grown = plan.grown::<P>(live, rest).into_iter().zip(live);
            let grown =
                grown.filter(|(after, before)| after.count() > before.count() || !same_size::<P>(before, after));
            let arriving = plan.added(live).into_iter().chain(grown.map(|(after, _)| after));
            migrations.push(migration(&removed, arriving.map(|pool| P::template(&pool)).collect()));
        }
        engine::forecast(&mut drainer, &migrations).await
    }
}

/// For people; completes "cannot ...".
fn describe<P: Port>(plan: &Plan, listing: &Listing<P::Document>, rest: &P::Rest) -> String {
    let change = |(old, wanted, field): (&ListedPool, &ListedPool, &str)| {
        let [from, to] = [old, wanted].map(|pool| shown(&pool.value(field)));
        format!("the {field} of pool {} from {from} to {to}", quoted(old.name()))
    };
    let removed = listed(plan.removed(&listing.pools).iter().map(|pool| quoted(pool.name())), " and pool ");
    match plan.replaced::<P>(&listing.pools, rest) {
        replaced if replaced.is_empty() && !removed.is_empty() => format!("remove pool {removed}"),
        replaced if replaced.is_empty() => format!("update cluster {}", quoted(&listing.name)),
        replaced => format!("change {}", listed(replaced.into_iter().map(change), " and ")),
    }
}
