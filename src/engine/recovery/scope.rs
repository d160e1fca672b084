//! What is unsettled, by the journal and, if a cloud is named, by that cloud's marks and its clusters' Leases.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::{
    entries::{identify, merge},
    machines::{Machines, Turns},
};
use crate::{
    engine::{Account, Engine, Entry, Leftover, PoolSummary, State},
    kubernetes::{Lease, Liveness, MarkedNodes, Selector},
    model::Problem,
};

const JOURNAL_POLL: Duration = Duration::from_millis(200);
const LEASES_AT_ONCE: usize = 16;

pub struct Scope {
    engine: Engine,
    cloud: Option<Cloud>,
}

struct Cloud {
    name: String,
    account: Arc<dyn Account>,
    /// Those whose marks are read.
    clusters: Vec<Cluster>,
    /// With no cluster named, the journal counts for clusters that are no longer listed too.
    is_one_cluster: bool,
}

pub(super) struct Cluster {
    pub id: String,
    /// `None` if it is gone, or another has the same name.
    pub name: Option<String>,
    pub machines: Machines,
}

impl Scope {
    pub fn of_journal(engine: &Engine) -> Self {
        Self { engine: engine.clone(), cloud: None }
    }

    /// `cluster` is an id or a name.
    pub async fn of_cloud(
        engine: &Engine,
        cloud: &str,
        account: Arc<dyn Account>,
        cluster: Option<&str>,
    ) -> Result<Self, Problem> {
        let listed = account.clusters().await.map_err(|problem| problem.during("cannot list the clusters"))?;
        let ids = match cluster {
            None => listed.iter().map(|(id, _)| id.clone()).collect(),
            Some(wanted) => {
                let journalled = engine.journal().unsettled().await?.into_iter().filter(|entry| entry.cloud == cloud);
                vec![identify(wanted, &listed, journalled.map(|entry| entry.cluster))?]
            }
        };
        let open = |id: String| {
            let name = listed.iter().find(|(other, _)| *other == id).map(|(_, name)| name.clone());
            let name = name.filter(|name| listed.iter().filter(|(_, other)| other == name).count() == 1);
            Cluster { name, machines: Machines::new(engine, cloud, &id, account.kubernetes(&id)), id }
        };
        let (clusters, is_one_cluster) = (ids.into_iter().map(open).collect(), cluster.is_some());
        Ok(Self {
            engine: engine.clone(),
            cloud: Some(Cloud { name: cloud.to_owned(), account, clusters, is_one_cluster }),
        })
    }

    pub(super) fn named_cluster(&self) -> Option<&Cluster> {
        self.cloud.as_ref().filter(|cloud| cloud.is_one_cluster).map(|cloud| &cloud.clusters[0])
    }

    /// On any machine. One that was killed moments ago may be among them.
    pub async fn running(&self) -> Result<Vec<Entry>, Problem> {
        self.running_if(Liveness::Recent).await
    }

    /// As [`Self::running`], with only those that are at least as lively as `enough`.
    pub(super) async fn running_if(&self, enough: Liveness) -> Result<Vec<Entry>, Problem> {
        let mut entries = merge(self.journalled().await?, &self.turns(enough).await?, Vec::new());
        entries.retain(|entry| entry.state == State::Running);
        Ok(entries)
    }

    /// Waits until it is worth asking again what is running.
    pub async fn pause(&self) -> Result<(), Problem> {
        let lease = self.clusters().find_map(|cluster| cluster.machines.lease());
        self.engine.sleep(lease.map_or(JOURNAL_POLL, |lease| Lease::interval(lease) / 2)).await
    }

    pub async fn unheard_failures(&self, since: Timestamp) -> Result<Vec<Entry>, Problem> {
        Ok(self.covered(self.engine.journal().unheard_failures(since).await?))
    }

    /// Of the operations that were `watched`, those of other machines that have failed, and that none has made up for.
    pub async fn failures_elsewhere(&self, watched: &[Entry]) -> Result<Vec<Entry>, Problem> {
        let mut failures = Vec::new();
        if watched.is_empty() {
            return Ok(failures);
        }
        for mut turns in self.turns(Liveness::Recent).await? {
            let has_failed = |last: &Entry| matches!(last.state, State::RolledBack | State::Failed);
            let last = turns.ended.pop().filter(|last| has_failed(last) && watched.iter().any(|it| it.id == last.id));
            if let Some(last) = last
                && self.engine.journal().find(&last.cloud, last.id.as_deref().unwrap_or_default()).await?.is_none()
            {
                failures.push(last);
            }
        }
        Ok(failures)
    }

    /// Whether a cluster's Lease has proved out of reach, so that another machine could be at work unseen.
    pub fn is_blind(&self) -> bool {
        self.clusters().any(|cluster| cluster.machines.is_out_of_reach())
    }

    /// The latest operations in this scope that have ended for good, and then those that are not settled.
    pub async fn all(&self, most_ended: u32) -> Result<Vec<Entry>, Problem> {
        let (unsettled, turns) = self.survey().await?;
        let cloud = self.cloud.as_ref().map(|cloud| cloud.name.as_str());
        let cluster = self.named_cluster().map(|cluster| cluster.id.as_str());
        let mut ended = self.engine.journal().history(cloud, cluster, most_ended).await?;
        for last in turns.into_iter().flat_map(|turns| turns.ended) {
            if ended.iter().chain(&unsettled).all(|entry| entry.id != last.id) {
                // No mark says that it is parked.
                let state = if last.state == State::Parked { State::Failed } else { last.state };
                ended.push(Entry { state, ..last });
            }
        }
        ended.sort_by_key(|entry| entry.since);
        Ok([ended, unsettled].concat())
    }

    /// What the journal knows, and what only the marks and the Leases do.
    pub async fn unsettled(&self) -> Result<Vec<Entry>, Problem> {
        Ok(self.survey().await?.0)
    }

    async fn survey(&self) -> Result<(Vec<Entry>, Vec<Turns>), Problem> {
        let mut turns = self.turns(Liveness::Recent).await?;
        let leftovers = self.leftovers().await?;
        // The marks are those of an operation that was running just before they were read, or just after.
        if !leftovers.is_empty() {
            for (before, after) in turns.iter_mut().zip(self.turns(Liveness::Recent).await?) {
                if before.running.is_empty() {
                    *before = after;
                }
            }
        }
        let cloud = self.cloud.as_ref().map_or_default(|cloud| cloud.name.as_str());
        let marked = leftovers.into_iter().map(|leftover| (cloud, leftover)).collect();
        Ok((merge(self.journalled().await?, &turns, marked), turns))
    }

    /// Adds what a person needs in order to decide: names, the present step, the cordons, and the ways on.
    pub async fn describe(&self, mut entries: Vec<Entry>) -> Result<Vec<Entry>, Problem> {
        for entry in entries.iter_mut().filter(|entry| entry.state == State::Running) {
            let steps = self.engine.journal().steps(entry.id.as_deref().unwrap_or_default()).await?;
            entry.step = steps.into_iter().next_back().map(|last| last.step).or(entry.step.take());
        }
        let Some(cloud) = &self.cloud else { return Ok(entries) };
        for cluster in &cloud.clusters {
            let mut own: Vec<_> = entries.iter_mut().filter(|entry| entry.cluster == cluster.id).collect();
            for entry in &mut own {
                entry.cluster_name.clone_from(&cluster.name);
            }
            own.retain(|entry| matches!(entry.state, State::Running | State::Parked));
            if own.is_empty() {
                continue;
            }
            let pools = cloud.account.pools(&cluster.id).await?;
            let pending = self.engine.journal().pending_creates(&cloud.name, &cluster.id).await?;
            let marked = match cluster.machines.lease() {
                Some(_) => MarkedNodes::find(cloud.account.kubernetes(&cluster.id), self.engine.settings()).await.ok(),
                None => None,
            };
            for entry in own {
                let is_meant = |pool: &&PoolSummary| pool.ids.iter().any(|id| entry.concerns(id));
                let meant: Vec<_> = pools.iter().filter(is_meant).collect();
                let nodes = Selector::Any(meant.iter().map(|pool| pool.nodes.clone()).collect());
                let is_owed = pending.iter().any(|pending| entry.concerns(&pending.pool));
                let is_gone = meant.is_empty() && !entry.pool_ids.is_empty();
                entry.cordoned = marked.as_ref().map(|found| found.iter().flat_map(|it| it.cordoned(&nodes)).collect());
                entry.can_abort = Some(!is_gone && meant.iter().all(|pool| pool.is_settled || pool.original.is_some()));
                entry.can_resume =
                    Some(is_owed || meant.iter().any(|pool| !pool.is_settled && pool.successor.is_some()));
                if !cloud.account.can_change_pools() {
                    (entry.can_abort, entry.can_resume) = (Some(entry.state == State::Running), Some(false));
                    entry.needs_terraform = entry.state == State::Parked;
                }
            }
        }
        Ok(entries)
    }

    /// Reads the cloud's marks, and corrects the journal by them.
    pub(super) async fn leftovers(&self) -> Result<Vec<Leftover>, Problem> {
        let Some(cloud) = &self.cloud else { return Ok(Vec::new()) };
        let mut all = Vec::new();
        for Cluster { id, .. } in &cloud.clusters {
            let now = Timestamp::now();
            let leftovers = cloud.account.leftovers(id).await?;
            self.engine.journal().reconcile(&cloud.name, id, leftovers.clone(), now).await?;
            all.extend(leftovers);
        }
        Ok(all)
    }

    fn clusters(&self) -> impl Iterator<Item = &Cluster> {
        self.cloud.iter().flat_map(|cloud| &cloud.clusters)
    }

    async fn turns(&self, enough: Liveness) -> Result<Vec<Turns>, Problem> {
        let reads: Vec<_> = self.clusters().map(|cluster| cluster.machines.turns(enough)).collect();
        stream::iter(reads).buffered(LEASES_AT_ONCE).try_collect().await
    }

    async fn journalled(&self) -> Result<Vec<Entry>, Problem> {
        Ok(self.covered(self.engine.journal().unsettled().await?))
    }

    fn covered(&self, mut entries: Vec<Entry>) -> Vec<Entry> {
        entries.retain(|entry| {
            self.cloud.as_ref().is_none_or(|cloud| cloud.name == entry.cloud)
                && self.named_cluster().is_none_or(|cluster| cluster.id == entry.cluster)
        });
        entries
    }
}
