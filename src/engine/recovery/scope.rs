//! What is unsettled, by the journal and, if a cloud is named, by that cloud's marks.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    engine::{Account, Entry, Journal, Leftover, LeftoverKind, State},
    model::{Code, Problem, quoted},
};

pub struct Scope {
    journal: Journal,
    cloud: Option<Cloud>,
}

struct Cloud {
    name: String,
    account: Arc<dyn Account>,
    /// Those whose marks are read.
    clusters: Vec<String>,
    /// With no cluster named, the journal counts for clusters that are no longer listed too.
    is_one_cluster: bool,
}

impl Scope {
    pub fn of_journal(journal: &Journal) -> Self {
        Self { journal: journal.clone(), cloud: None }
    }

    /// `cluster` is an id or a name.
    pub async fn of_cloud(
        journal: &Journal,
        name: &str,
        account: Arc<dyn Account>,
        cluster: Option<&str>,
    ) -> Result<Self, Problem> {
        let listed = account.clusters().await.map_err(|problem| problem.during("cannot list the clusters"))?;
        let clusters = match cluster {
            None => listed.into_iter().map(|(id, _)| id).collect(),
            Some(wanted) => {
                let journalled = journal.unsettled().await?.into_iter().filter(|entry| entry.cloud == name);
                vec![identify(wanted, &listed, journalled.map(|entry| entry.cluster))?]
            }
        };
        let cloud = Cloud { name: name.to_owned(), account, clusters, is_one_cluster: cluster.is_some() };
        Ok(Self { journal: journal.clone(), cloud: Some(cloud) })
    }

    pub fn reads_marks(&self) -> bool {
        self.cloud.is_some()
    }

    /// The id of the cluster, if one was named.
    pub(super) fn named_cluster(&self) -> Option<&str> {
        self.cloud.as_ref().filter(|cloud| cloud.is_one_cluster).map(|cloud| cloud.clusters[0].as_str())
    }

    pub async fn running(&self) -> Result<Vec<Entry>, Problem> {
        Ok(self.journalled().await?.into_iter().filter(|entry| entry.state == State::Running).collect())
    }

    pub async fn unheard_failures(&self, since: Timestamp) -> Result<Vec<Entry>, Problem> {
        Ok(self.covered(self.journal.unheard_failures(since).await?))
    }

    /// The latest operations in this scope that have ended for good, oldest first.
    pub async fn history(&self, most: u32) -> Result<Vec<Entry>, Problem> {
        self.journal.history(self.cloud.as_ref().map(|cloud| cloud.name.as_str()), self.named_cluster(), most).await
    }

    /// What the journal knows, and what only the marks do.
    pub async fn unsettled(&self) -> Result<Vec<Entry>, Problem> {
        let leftovers = self.leftovers().await?;
        let mut entries = self.journalled().await?;
        for leftover in leftovers {
            match entries.iter_mut().find(|entry| describes(entry, &leftover)) {
                Some(entry) => entry.billed.extend(leftover.billed),
                None => entries.extend(self.cloud.as_ref().map(|cloud| entry_of(&cloud.name, leftover))),
            }
        }
        Ok(entries)
    }

    /// Reads the cloud's marks, and corrects the journal by them.
    pub(super) async fn leftovers(&self) -> Result<Vec<Leftover>, Problem> {
        let Some(cloud) = &self.cloud else { return Ok(Vec::new()) };
        let mut all = Vec::new();
        for cluster in &cloud.clusters {
            let now = Timestamp::now();
            let leftovers = cloud.account.leftovers(cluster).await?;
            self.journal.reconcile(&cloud.name, cluster, leftovers.clone(), now).await?;
            all.extend(leftovers);
        }
        Ok(all)
    }

    async fn journalled(&self) -> Result<Vec<Entry>, Problem> {
        Ok(self.covered(self.journal.unsettled().await?))
    }

    fn covered(&self, mut entries: Vec<Entry>) -> Vec<Entry> {
        entries.retain(|entry| {
            self.cloud.as_ref().is_none_or(|cloud| cloud.name == entry.cloud)
                && self.named_cluster().is_none_or(|cluster| cluster == entry.cluster)
        });
        entries
    }
}

fn entry_of(cloud: &str, leftover: Leftover) -> Entry {
    let Leftover { cluster, pool, kind, summary, billed, .. } = leftover;
    let entry = Entry { billed, ..Entry::unjournalled(State::Held, cloud, &cluster, pool, summary) };
    match kind {
        LeftoverKind::Held => entry,
        LeftoverKind::Unfinished { ids } => {
            let reason = Some("no poolshim with this journal is working on it".to_owned());
            Entry { state: State::Parked, reason, pool_ids: ids, ..entry }
        }
    }
}

fn describes(entry: &Entry, leftover: &Leftover) -> bool {
    entry.cluster == leftover.cluster
        && match entry.state {
            State::Held => leftover.kind == LeftoverKind::Held && entry.pool == leftover.pool,
            _ => leftover.is_left_of(&entry.pool_ids),
        }
}

/// The id of the cluster that the user means. One that is gone can be named by the id that the
/// journal still has, to clear it.
fn identify(
    wanted: &str,
    listed: &[(String, String)],
    journalled: impl Iterator<Item = String>,
) -> Result<String, Problem> {
    let wanted = wanted.trim();
    let mut ids = listed.iter().map(|(id, _)| id.clone()).chain(journalled);
    if let Some(id) = ids.find(|id| id.eq_ignore_ascii_case(wanted)) {
        return Ok(id);
    }
    let named: Vec<_> = listed.iter().filter(|(_, name)| name == wanted).map(|(id, _)| id.as_str()).collect();
    let wanted = quoted(wanted);
    match named[..] {
        [id] => Ok(id.to_owned()),
        [] => {
            Err(Problem::new(Code::Missing, format!("these credentials show no cluster with the id or name {wanted}")))
        }
        _ => Err(Problem::new(Code::Changed, format!("several clusters are named {wanted}"))
            .hint(format!("Give one of their ids: {}", named.join(", ")))),
    }
}
