//! One resource's pool: what a crash may have left of it, and its replacement as an operation.

use std::sync::Arc;

use futures_util::future::try_join_all;

use super::{
    Naming, Pool, Port, Sizing,
    lease_only::parked_in,
    names::generated_name,
    replacement::ByProvider,
    roles::{Names, mark_retired},
};
use crate::{
    backends::{Reads, temporary::temporary_name, whole_surge::require_whole_surge},
    config::{Drain, Strategy},
    engine::{self, Billed, Engine, Entry, Failure, Job, Leftover, LeftoverKind, Operation, Outline, State},
    kubernetes::{Lease, Queue},
    model::{Code, Goal, Problem, quoted},
};

const TURN_OFF: &str =
    "Or turn the recipe off, and Terraform replaces the pool in its own way, without moving its pods";

/// A pool as Terraform's state has it.
#[derive(Clone)]
pub struct Origin {
    pub port: Arc<dyn Port>,
    pub engine: Engine,
    /// What `poolshim ops` calls the cloud.
    pub cloud: String,
    pub cluster: String,
    pub name: String,
    /// Its id, and then values that no other pool with that id shares, such as an ARN or its machines' names, with
    /// spaces between.
    pub serial: String,
    /// Of its name, if that was generated from one.
    pub prefix: String,
}

/// What has become of a pool that a read shows as gone.
pub enum Found {
    Nothing,
    /// Its replacement is halfway, and a temporary pool has its pods.
    Temporary,
    /// The pool of this name has taken over from it.
    Successor(String),
}

/// What earlier runs have noted in the cluster's Lease.
#[derive(Default)]
struct Records {
    /// The name of the pool's successor, where that cannot be derived.
    renamed: Option<String>,
    retired: Vec<String>,
    /// The last operation on the pool stopped halfway.
    is_parked: bool,
}

/// What a plan makes of a pool.
#[derive(Clone)]
pub struct Change {
    pub origin: Origin,
    pub naming: Naming,
    pub sizing: Sizing,
    /// For people; completes "cannot ...".
    pub summary: String,
}

impl Origin {
    /// The names that only a replacement of this pool gives to another.
    fn derived_names(&self) -> [String; 2] {
        [temporary_name(&self.name), generated_name(&self.prefix, &self.name)]
    }

    pub(super) fn derives(&self, name: &str) -> bool {
        name == self.name || self.derived_names().iter().any(|derived| derived == name)
    }

    /// One read of each. Those that exist keep their order, and another resource's pool is never among them.
    pub(super) async fn find_all(&self, names: &[String]) -> Result<Vec<Pool>, Problem> {
        let own = names.iter().filter(|name| !self.port.is_another_resource(name));
        Ok(try_join_all(own.map(|name| self.port.find(name))).await?.into_iter().flatten().collect())
    }

    async fn look(&self, names: &[String]) -> Result<Vec<Pool>, Problem> {
        Reads::default().agreed(|| self.find_all(names)).await
    }

    /// Whether a replacement may have stopped halfway. Every plan asks this, so it reads each name only once.
    pub async fn is_unfinished(&self, naming: &Naming) -> Result<bool, Problem> {
        let Records { renamed, is_parked, .. } = self.glance_at_records().await;
        let [temporary, generated] = self.derived_names();
        let derived = if let Naming::Fixed(_) = naming { temporary } else { generated };
        let names: Vec<_> = renamed.into_iter().chain([derived]).collect();
        Ok(is_parked || !self.find_all(&names).await?.is_empty())
    }

    /// For commands that must work, and be quick, while the cluster is out of reach.
    async fn glance_at_records(&self) -> Records {
        let Ok(lease) = self.lease() else { return Records::default() };
        lease.glance().await.map_or_default(|queue| self.records_in(queue))
    }

    /// For a pool that a read by its id has not found.
    pub async fn trace(&self) -> Result<Found, Problem> {
        let [temporary, generated] = self.derived_names();
        let mut found = self.look(&[self.name.clone(), temporary.clone(), generated]).await?;
        // With `drain = "skip"` there is no Lease.
        if found.is_empty()
            && self.lease().is_ok()
            && let Some(renamed) = self.records().await?.renamed
        {
            found = self.look(&[renamed]).await?;
        }
        Ok(match found.into_iter().next() {
            None => Found::Nothing,
            Some(pool) if pool.name == temporary => Found::Temporary,
            Some(pool) => Found::Successor(pool.name),
        })
    }

    /// For a resource that is being destroyed. Returns whether a replacement was unfinished.
    pub async fn delete_leftovers(&self) -> Result<bool, Problem> {
        let Records { renamed, is_parked, .. } = self.glance_at_records().await;
        let names: Vec<_> = self.derived_names().into_iter().chain(renamed).collect();
        if !is_parked && self.look(&names).await?.is_empty() {
            return Ok(false);
        }
        // As an operation, it also tells the Lease and the journal that the change is no longer parked.
        let summary = format!("delete what a replacement of pool {} left", quoted(&self.name));
        let job = self.job(summary, [self.name.clone()].into_iter().chain(names.clone()).collect());
        let (origin, surveyed) = (self.clone(), self.clone());
        let work = |_| async move {
            // Another machine may have had its turn meanwhile.
            let parked = |problem| Failure::new(State::Parked, problem);
            for pool in origin.look(&names).await.map_err(parked)? {
                origin.port.delete(&pool.name).await.map_err(parked)?;
            }
            Ok(())
        };
        self.engine.run(job, Box::pin(async move { Ok(surveyed.other_leftovers().await) }), work).await?;
        Ok(true)
    }

    fn job(&self, summary: String, pool_ids: Vec<String>) -> Job {
        Job {
            cloud: self.cloud.clone(),
            cluster: self.cluster.clone(),
            cluster_name: None,
            pool: Some(self.name.clone()),
            pool_name: Some(self.name.clone()),
            pool_ids,
            summary,
            // Another account may have a cluster and a pool of these names, so no request joins another.
            request: uuid::Uuid::new_v4().into_bytes().into(),
            kubernetes: self.port.kubernetes(),
            retries_unasked: false,
        }
    }

    fn lease(&self) -> Result<Lease, Problem> {
        self.engine.lease(self.port.kubernetes()).ok_or_else(|| {
            let reason =
                "`replace.drain` is `skip`, and on this cloud only Kubernetes can tell whether new nodes are ready";
            Problem::new(Code::InvalidChange, reason).hint("Leave that setting out").hint(TURN_OFF)
        })
    }

    async fn records(&self) -> Result<Records, Problem> {
        let advice = || self.port.kubernetes().advice(self.engine.settings());
        Ok(self.records_in(self.lease()?.read().await.map_err(|problem| problem.hint(advice()))?))
    }

    fn records_in(&self, queue: Queue) -> Records {
        // Someone may have deleted the successor since, and given its name to a pool of their own.
        let is_own =
            |(pool, name): &(String, String)| is_same_pool(pool, &self.serial) && !self.port.is_another_resource(name);
        Records {
            renamed: queue.renames.iter().rfind(|record| is_own(record)).map(|(_, name)| name.clone()),
            retired: queue.retired.clone(),
            is_parked: parked_in(queue, &self.cluster).iter().any(|operation| operation.pool_ids.contains(&self.name)),
        }
    }

    pub(super) async fn record_retired(&self, pools: &[String], are_retired: bool) -> Result<(), Problem> {
        self.lease()?.record_retired(pools, are_retired).await
    }

    pub(super) async fn record_rename(&self, successor: Option<&str>) -> Result<(), Problem> {
        self.lease()?.record_rename(&self.serial, successor).await
    }

    /// A provider cannot list a cluster's pools, so the journal's word on the other ones stands.
    async fn other_leftovers(&self) -> Vec<Leftover> {
        let is_other = |entry: &Entry| {
            (entry.state, &entry.cloud, &entry.cluster) == (State::Parked, &self.cloud, &self.cluster)
                && !entry.pool_ids.contains(&self.name)
        };
        let entries = self.engine.journal().unsettled().await.unwrap_or_default().into_iter();
        entries.filter(is_other).map(|entry| leftover(&self.cluster, entry.pool_ids, &[])).collect()
    }
}

/// A pool's machines may come and go, so one word in common after the id is enough.
fn is_same_pool(serial: &str, other: &str) -> bool {
    let (mut words, others) = (serial.split(' '), other.split(' ').collect::<Vec<_>>());
    serial == other || (words.next() == others.first().copied() && words.any(|word| others[1..].contains(&word)))
}

/// `ids` has the old pool's name first.
pub(super) fn leftover(cluster: &str, ids: Vec<String>, pools: &[Pool]) -> Leftover {
    let bill = |pool: &Pool| Billed { pool: pool.name.clone(), nodes: pool.node_count(), size: pool.size.clone() };
    Leftover {
        cluster: cluster.to_owned(),
        pool: ids.first().cloned(),
        name: ids.first().cloned().unwrap_or_default(),
        summary: "the pool's replacement is unfinished".to_owned(),
        billed: pools.iter().map(bill).collect(),
        kind: LeftoverKind::Unfinished { ids },
    }
}

impl Change {
    /// Refuses what can be known to fail, or says what would be done. It writes nothing.
    ///
    /// Also returns the pools that an earlier try keeps running, if there are any.
    pub async fn check(&self) -> Result<(Outline, Vec<Billed>), Problem> {
        let (replacement, pools) = self.begin(None).await.map_err(Problem::before_any_write)?;
        let outline = engine::preview(&replacement, &self.summary, self.origin.engine.settings()).await?;
        let leftover = self.is_unsettled(&pools).then(|| leftover(&self.origin.cluster, replacement.ids, &pools));
        Ok((outline, leftover.map_or_default(|leftover| leftover.billed)))
    }

    /// Returns the name of the pool that now stands for the resource.
    pub async fn carry_out(&self) -> Result<String, Problem> {
        let origin = &self.origin;
        let names = self.known_names();
        let job = origin.job(self.summary.clone(), names.clone());
        let (change, surveyed, (done, name)) = (self.clone(), self.clone(), tokio::sync::oneshot::channel());
        let work = |operation: Operation| async move {
            let (replacement, _) = change.begin(Some(&operation)).await.map_err(Problem::before_any_write)?;
            let outcome = engine::carry_out(&replacement, Goal::Wanted, &operation).await;
            let remaining = match &outcome {
                Ok(()) => Some(&replacement.names.wanted),
                Err(failure) => (failure.state == State::RolledBack).then_some(&replacement.names.old),
            };
            if let Some(remaining) = remaining {
                change.origin.record_retired(&replacement.ids, false).await.ok();
                // A rename that is done stays on record, since Terraform may die before it has saved its state.
                if change.origin.derives(remaining) {
                    change.origin.record_rename(None).await.ok();
                }
            }
            done.send(replacement.names.wanted).ok();
            outcome
        };
        origin.engine.run(job, Box::pin(async move { surveyed.survey(names).await }), work).await?;
        name.await.map_err(|_| Problem::new(Code::Internal, "the operation ended without a pool"))
    }

    /// The name of a pool that Terraform's state may have after a failure. It is never the temporary one, which plain
    /// Terraform would delete ahead of its successor.
    pub async fn name_for_state(&self) -> Option<String> {
        match self.origin.trace().await {
            Ok(Found::Successor(name)) => Some(name),
            _ => None,
        }
    }

    /// The name that the configuration gives the old pool's successor.
    fn successor(&self) -> String {
        match &self.naming {
            Naming::Fixed(name) => name.clone(),
            Naming::Generated(prefix) => generated_name(prefix, &self.origin.name),
        }
    }

    fn known_names(&self) -> Vec<String> {
        let others = self.origin.derived_names().into_iter().chain([self.successor()]);
        indexmap::IndexSet::<_>::from_iter([self.origin.name.clone()].into_iter().chain(others)).into_iter().collect()
    }

    /// Finds out which pools belong to the change.
    async fn begin<'a>(&'a self, operation: Option<&'a Operation>) -> Result<(ByProvider<'a>, Vec<Pool>), Problem> {
        let (origin, settings) = (&self.origin, self.origin.engine.settings());
        if settings.strategy == Strategy::DeleteFirst && settings.drain != Drain::Skip {
            let reason = "`replace.strategy` is `delete-first`, which this cloud's recipe cannot do";
            return Err(Problem::new(Code::InvalidChange, reason).hint("Leave that setting out").hint(TURN_OFF));
        }
        let Records { renamed, retired, .. } = origin.records().await?;
        let (successor, mut ids) = (self.successor(), self.known_names());
        ids.extend(renamed.clone().filter(|renamed| !ids.contains(renamed)));
        let mut pools = origin.look(&ids).await?;
        mark_retired(&mut pools, &retired);
        let exists = |name: &String| pools.iter().any(|pool| pool.name == *name);
        if origin.port.is_another_resource(&successor) {
            let reason = format!("another resource has a pool named {}", quoted(&successor));
            return Err(Problem::new(Code::InvalidChange, reason).hint("Give one of the two another name"));
        }
        if exists(&successor) && !origin.derives(&successor) && renamed.as_ref() != Some(&successor) {
            let reason =
                format!("a pool named {} exists already, and nothing shows that poolshim made it", quoted(&successor));
            return Err(Problem::new(Code::InvalidChange, reason)
                .hint("Choose another name")
                .hint("Or, if it is this resource's pool, run `terraform state rm` and `terraform import` for it"));
        }
        let keeps_prefix = self.naming == Naming::Generated(origin.prefix.clone());
        let names = Names::new(&origin.name, successor, keeps_prefix, &pools);
        let may_come = |name: &String| *name == names.wanted || (*name == names.temporary && names.moves_twice());
        ids.retain(|name| *name == origin.name || exists(name) || may_come(name));
        Ok((ByProvider::new(self, operation, names, ids, retired), pools))
    }

    fn is_unsettled(&self, pools: &[Pool]) -> bool {
        pools.len() > 1 || pools.iter().any(|pool| pool.name == temporary_name(&self.origin.name))
    }

    async fn survey(&self, names: Vec<String>) -> Result<Vec<Leftover>, Problem> {
        let (origin, pools) = (&self.origin, self.origin.look(&names).await?);
        let own = self.is_unsettled(&pools).then(|| leftover(&origin.cluster, names, &pools));
        Ok(origin.other_leftovers().await.into_iter().chain(own).collect())
    }

    pub(super) fn require_whole_surge(&self, nodes: u32) -> Result<(), Problem> {
        require_whole_surge(&self.origin.name, nodes, self.origin.engine.settings())
    }
}

#[cfg(test)]
mod tests {
    use super::is_same_pool;

    #[test]
    fn a_pool_is_known_by_any_of_its_machines() {
        assert!(is_same_pool("web a b", "web b c") && is_same_pool("web", "web"));
        assert!(!is_same_pool("web a b", "web c d") && !is_same_pool("web a", "jobs a"));
    }
}
