//! What an `ops` command looks at: the journal, and one cloud's marks if a cloud is named.

use std::sync::Arc;

use anyhow::{Context, bail};
use jiff::Timestamp;

use crate::{
    cli::variable,
    clouds::{Account, Configured},
    config::Settings,
    engine::{Engine, Entry, Journal, Leftover, LeftoverKind, State},
    model::quoted,
};

pub struct Scope {
    pub journal: Journal,
    pub cloud: Option<Cloud>,
}

pub struct Cloud {
    pub name: String,
    pub account: Arc<dyn Account>,
    /// Those whose marks are read.
    clusters: Vec<String>,
    /// No cluster was named, so the journal counts for clusters that are no longer listed too.
    is_whole: bool,
}

impl Scope {
    pub async fn open(
        engine: &Engine,
        settings: &Settings,
        cloud: Option<&str>,
        cluster: Option<&str>,
    ) -> anyhow::Result<Self> {
        let journal = engine.journal().clone();
        let Some(name) = cloud else { return Ok(Self { journal, cloud: None }) };

        let configured = Configured::all(settings)?;
        let Some(cloud) = configured.iter().find(|cloud| cloud.name.eq_ignore_ascii_case(name)) else {
            let names: Vec<_> = configured.iter().map(|cloud| cloud.name.as_str()).collect();
            bail!("the settings have no cloud {}; they have {}", quoted(name), names.join(", "));
        };
        let account = cloud.connect(settings, engine.clone(), None)?.1.sign_in(&variable)?;

        let listed = account.clusters().await.context("cannot list the clusters")?;
        let clusters = match cluster {
            None => listed.into_iter().map(|(id, _)| id).collect(),
            Some(wanted) => {
                let journalled = journal.unsettled().await?.into_iter().filter(|entry| entry.cloud == cloud.name);
                vec![identify(wanted, &listed, journalled.map(|entry| entry.cluster))?]
            }
        };
        Ok(Self {
            journal,
            cloud: Some(Cloud { name: cloud.name.clone(), account, clusters, is_whole: cluster.is_none() }),
        })
    }

    fn covers(&self, entry: &Entry) -> bool {
        self.cloud.as_ref().is_none_or(|cloud| {
            cloud.name == entry.cloud && (cloud.is_whole || cloud.clusters.contains(&entry.cluster))
        })
    }

    async fn journalled(&self) -> anyhow::Result<Vec<Entry>> {
        Ok(self.journal.unsettled().await?.into_iter().filter(|entry| self.covers(entry)).collect())
    }

    pub async fn running(&self) -> anyhow::Result<Vec<Entry>> {
        Ok(self.journalled().await?.into_iter().filter(|entry| entry.state == State::Running).collect())
    }

    pub async fn unheard_failures(&self, since: Timestamp) -> anyhow::Result<Vec<Entry>> {
        Ok(self.journal.unheard_failures(since).await?.into_iter().filter(|entry| self.covers(entry)).collect())
    }

    pub async fn history(&self, most: u32) -> anyhow::Result<Vec<Entry>> {
        Ok(self.journal.history(most).await?.into_iter().filter(|entry| self.covers(entry)).collect())
    }

    /// Reads the cloud's marks, and corrects the journal by them.
    pub async fn leftovers(&self) -> anyhow::Result<Vec<Leftover>> {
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

    /// What the journal knows, and what only the marks do.
    pub async fn unsettled(&self) -> anyhow::Result<Vec<Entry>> {
        let leftovers = self.leftovers().await?;
        let mut entries = self.journalled().await?;
        for leftover in leftovers {
            match entries.iter_mut().find(|entry| describes(entry, &leftover)) {
                Some(entry) => entry.billed.extend(leftover.billed),
                None => entries.extend(self.cloud.as_ref().map(|cloud| cloud.entry(leftover))),
            }
        }
        Ok(entries)
    }
}

impl Cloud {
    /// The one that was named.
    pub fn cluster(&self) -> &str {
        &self.clusters[0]
    }

    /// Something that a command has just done on that cluster.
    pub fn done(&self, pool: Option<String>, summary: String) -> Entry {
        let (cloud, cluster) = (self.name.clone(), self.cluster().to_owned());
        Entry {
            id: None,
            state: State::Done,
            cloud,
            cluster,
            pool,
            summary,
            since: None,
            reason: None,
            billed: Vec::new(),
        }
    }

    pub fn entry(&self, leftover: Leftover) -> Entry {
        let (state, reason) = match leftover.kind {
            LeftoverKind::Held => (State::Held, None),
            LeftoverKind::Unfinished { .. } => {
                (State::Parked, Some("no poolshim with this journal is working on it".to_owned()))
            }
        };
        let Leftover { cluster, pool, summary, billed, .. } = leftover;
        Entry { id: None, state, cloud: self.name.clone(), cluster, pool, summary, since: None, reason, billed }
    }
}

fn describes(entry: &Entry, leftover: &Leftover) -> bool {
    entry.cluster == leftover.cluster
        && match &leftover.kind {
            LeftoverKind::Held => entry.state == State::Held && entry.pool == leftover.pool,
            LeftoverKind::Unfinished { ids } => {
                entry.state != State::Held && entry.pool.as_ref().map_or(ids.is_empty(), |pool| ids.contains(pool))
            }
        }
}

/// The id of the cluster that the user means. One that is gone can be named by the id that the
/// journal still has, to clear it.
fn identify(
    wanted: &str,
    listed: &[(String, String)],
    journalled: impl Iterator<Item = String>,
) -> anyhow::Result<String> {
    let wanted = wanted.trim();
    if let Some(id) =
        listed.iter().map(|(id, _)| id.clone()).chain(journalled).find(|id| id.eq_ignore_ascii_case(wanted))
    {
        return Ok(id);
    }
    match &listed.iter().filter(|(_, name)| name == wanted).map(|(id, _)| id.as_str()).collect::<Vec<_>>()[..] {
        [id] => Ok((*id).to_owned()),
        [] => bail!("these credentials show no cluster with the id or name {}", quoted(wanted)),
        ids => bail!("several clusters are named {}; give one of their ids: {}", quoted(wanted), ids.join(", ")),
    }
}
