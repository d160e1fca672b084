//! The engine's actions, as calls of a provider.

use std::collections::HashSet;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{
    Change, Condition, Pool,
    roles::{Names, mark_retired},
};
use crate::{
    backends::Reads,
    config::Strategy,
    engine::{Action, NewNodes, Observation, Operation, Replacement},
    kubernetes::{Kubernetes, PoolNodes, Template},
    model::{Code, Goal, NewPool, Problem, quoted},
};

pub(super) struct ByProvider<'a> {
    change: &'a Change,
    /// `None` for a preview.
    operation: Option<&'a Operation>,
    pub names: Names,
    /// Every name that a look asks for, the old one first.
    pub ids: Vec<String>,
    reads: Reads<Vec<Pool>>,
    writes: Mutex<Writes>,
}

/// What this run has done, by pool. A provider may go on planning a change to a pool that it has just made.
#[derive(Default)]
struct Writes {
    created: HashSet<String>,
    updated: HashSet<String>,
    /// Some providers do not wait for a delete, and show nothing of one.
    deleted: HashSet<String>,
    /// The pools that this run or an earlier one has begun to delete.
    retired: Vec<String>,
}

impl<'a> ByProvider<'a> {
    pub fn new(
        change: &'a Change,
        operation: Option<&'a Operation>,
        names: Names,
        ids: Vec<String>,
        retired: Vec<String>,
    ) -> Self {
        let writes = Mutex::new(Writes { retired, ..Writes::default() });
        Self { change, operation, names, ids, reads: Reads::default(), writes }
    }

    fn count(&self, pools: &[Pool]) -> u32 {
        let source = self.names.source(pools);
        let own = pools.iter().find(|pool| self.names.is_destination(pool) && Some(*pool) != source);
        self.change.sizing.count(source, own)
    }

    /// A count that the plan lowers is no reason to shrink a pool that has the pods already.
    fn is_configured(&self, pool: &Pool, count: u32) -> bool {
        let writes = self.writes.lock();
        let has_settings = pool.is_up_to_date || writes.created.contains(&pool.name);
        let has_count = pool.count == count || (pool.count > count && !self.change.sizing.is_changed());
        writes.updated.contains(&pool.name) || (has_settings && has_count)
    }

    async fn create(&self, operation: &Operation, name: &str, count: u32) -> Result<(), Problem> {
        let origin = &self.change.origin;
        if !origin.derives(name) {
            origin.record_rename(Some(name)).await?;
        }
        origin.record_retired(&[name.to_owned()], false).await?;
        self.writes.lock().retired.retain(|other| other != name);
        self.writes.lock().created.insert(name.to_owned());
        self.writes.lock().updated.remove(name);
        let find = || async { origin.port.find(name).await.ok().flatten() };
        // The wait for a pool's nodes can be given up, but only once a rollback would see that pool.
        let stopped = async {
            while operation.pause().await.is_ok() {}
            while find().await.is_none() {
                tokio::time::sleep(operation.settings().poll_interval).await;
            }
        };
        let outcome = tokio::select! {
            outcome = origin.port.create(name, count) => outcome,
            () = stopped => return operation.ensure_running(),
        };
        // The provider has made its own retries, and a pool that is there all the same may be broken.
        let failed = |cause: &str| Problem::new(Code::NotReady, cause);
        outcome.map_err(|problem| failed(problem.cause()))?;
        let shown = tokio::time::timeout(operation.settings().read_lag, async {
            loop {
                match find().await {
                    Some(pool) => break pool,
                    None => tokio::time::sleep(operation.settings().poll_interval).await,
                }
            }
        });
        match shown.await {
            Ok(pool) if pool.condition == Condition::Failed => Err(failed("the provider shows the new pool as failed")),
            Ok(_) => Ok(()),
            Err(_) => Err(failed(&format!("the provider has created pool {}, but does not show it", quoted(name)))),
        }
    }
}

#[async_trait]
impl Replacement for ByProvider<'_> {
    type Snapshot = Vec<Pool>;

    const DELETED_POOLS_MAY_LINGER_UNSEEN: bool = false;

    fn ids(&self) -> &[String] {
        &self.ids
    }

    fn is_removal(&self) -> bool {
        false
    }

    async fn look(&self) -> Result<Vec<Pool>, Problem> {
        let mut pools = self.reads.agreed(|| self.change.origin.find_all(&self.ids)).await?;
        let mut writes = self.writes.lock();
        writes.deleted.retain(|name| pools.iter().any(|pool| pool.name == *name));
        for pool in &mut pools {
            pool.fits |= writes.created.contains(&pool.name);
            if writes.deleted.contains(&pool.name) {
                pool.condition = Condition::Deleting;
            }
        }
        mark_retired(&mut pools, &writes.retired);
        Ok(pools)
    }

    fn observe(&self, pools: &Vec<Pool>, goal: Goal) -> Observation {
        let count = self.count(pools);
        self.names.observe(goal, pools, count, |pool| self.is_configured(pool, count))
    }

    /// A provider tells nothing of sizes or quota, so a bad one fails the first create.
    async fn check(&self, pools: &Vec<Pool>, _: &NewPool, _: Strategy) -> Result<NewNodes, Problem> {
        let (count, sizing) = (self.count(pools), self.change.sizing);
        let zones = pools.first().map_or(1, |pool| pool.zones);
        self.change.require_whole_surge(count.saturating_mul(zones))?;
        // Pods that the autoscaler had made room for would be down until it has done so again.
        let is_lowered = self.names.source(pools).is_some_and(|source| count < source.count);
        let most = sizing.most.filter(|_| !is_lowered).unwrap_or_default().max(count);
        let template = Template { most_nodes: most.saturating_mul(zones), ..self.change.origin.port.template() };
        Ok(NewNodes { templates: vec![template], node_limit: None })
    }

    async fn perform(&self, pools: &Vec<Pool>, _: Goal, action: &Action) -> Result<Option<String>, Problem> {
        let (port, operation) = (&self.change.origin.port, self.operation.expect("a preview makes no write"));
        match action {
            Action::Create { is_temporary, .. } => {
                let name = if *is_temporary { &self.names.temporary } else { &self.names.wanted };
                self.create(operation, name, self.count(pools)).await?;
            }
            Action::Configure(name) | Action::Settle(name) => {
                port.update(name, self.count(pools)).await?;
                self.writes.lock().updated.insert(name.clone());
            }
            Action::Retire { pool: name, .. } | Action::Delete(name) => {
                // A delete may go on unseen for minutes after a crash, and no run may move pods back onto that pool.
                self.change.origin.record_retired(std::slice::from_ref(name), true).await?;
                self.writes.lock().retired.push(name.clone());
                port.delete(name).await?;
                self.writes.lock().deleted.insert(name.clone());
            }
            // Such a pool has no mark to set. Nodes that its autoscaler adds are cordoned as they come.
            Action::SetAside(_) | Action::Freeze(_) => {}
            Action::Resize { .. } | Action::YieldName(_) | Action::DeleteNodes { .. } => {
                unreachable!("its check allows no batches")
            }
        }
        Ok(None)
    }

    fn kubernetes(&self) -> Kubernetes {
        self.change.origin.port.kubernetes()
    }

    fn nodes(&self, pools: &Vec<Pool>, member: &str) -> Vec<PoolNodes> {
        pools.iter().filter(|pool| pool.name == member).map(|pool| pool.nodes.clone()).collect()
    }
}
