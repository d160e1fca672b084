//! One cloud as the command line, recovery and the Terraform front use it. Each back end implements it once.

use async_trait::async_trait;
use serde::Serialize;

use super::{Examination, Outline};
use crate::{
    kubernetes::{Kubernetes, Selector},
    model::{Object, PoolEdit, Problem, quoted},
};

/// A cloud, with one caller's credentials.
#[async_trait]
pub trait Account: super::Planning {
    /// The id and name of every cluster.
    async fn clusters(&self) -> Result<Vec<(String, String)>, Problem>;

    async fn pools(&self, cluster: &str) -> Result<Vec<PoolSummary>, Problem>;

    /// What the cluster's marks say is not settled; nothing if the cluster is gone.
    async fn leftovers(&self, cluster: &str) -> Result<Vec<Leftover>, Problem>;

    fn kubernetes(&self, cluster: &str) -> Kubernetes;

    /// If not, only Terraform can finish or undo a change that is parked.
    fn can_change_pools(&self) -> bool {
        true
    }

    /// Refuses what can be known to fail, or says what would be done. It writes nothing.
    async fn check(&self, edit: &PoolEdit) -> Result<Outline, Problem>;

    /// Reads what a [`Diagnosis`](super::Diagnosis) rests on: of the pool that `edit` changes, or else of every pool.
    async fn examine(&self, cluster: &str, edit: Option<&PoolEdit>) -> Result<Examination, Problem>;

    /// Makes the change, replacing the pool if need be, and returns the id that it then has.
    async fn edit(&self, edit: &PoolEdit) -> Result<String, Problem>;

    /// Called once the client has the pool's new id, to remove any mark that would show as drift.
    async fn forget_former_ids(&self, _cluster: &str, _pool: &str) -> Result<(), Problem> {
        Ok(())
    }
}

/// For a cloud on which a provider's DELETE can be held.
#[async_trait]
pub trait Holds: Send + Sync {
    /// Carries the delete out, if it is still held.
    async fn release(&self, held: &Leftover) -> Result<(), Problem>;

    /// Drops the delete, and keeps the object.
    async fn keep(&self, held: &Leftover) -> Result<(), Problem>;
}

/// A pool as its client knows it.
#[derive(Clone, Debug)]
pub struct PoolSummary {
    pub name: String,
    /// The id that it has now, then any that stand or stood for it.
    pub ids: Vec<String>,
    /// No replacement of it is under way or parked.
    pub is_settled: bool,
    /// All that can be written, in the API's terms.
    pub fields: Object,
    /// The fields that undo an unfinished replacement, while that can be done.
    pub original: Option<Object>,
    /// The fields that finish it, once something records them.
    pub successor: Option<Object>,
    /// Its Kubernetes nodes, with those of any pool that stands for it.
    pub nodes: Selector,
    /// Its ready and wanted nodes, if it is short of some and nothing else would tell that a change has failed.
    pub shortfall: Option<(u32, u32)>,
    /// Set if only a temporary pool is left. That has a name of its own, which this derives from the real one.
    pub temporary_name: Option<fn(&str) -> String>,
}

impl PoolSummary {
    /// What to call the pool in a [`PoolEdit`], if it is the one that a person means by `wanted`.
    pub fn answers_to(&self, wanted: &str) -> Option<String> {
        if self.name == wanted || self.ids.iter().any(|id| id.eq_ignore_ascii_case(wanted)) {
            return Some(self.ids[0].clone());
        }
        self.temporary_name.filter(|derive| derive(wanted) == self.name).map(|_| wanted.to_owned())
    }

    /// Its name, or its id if it has none, as it appears in a message.
    pub fn label(&self) -> String {
        quoted(if self.name.is_empty() { &self.ids[0] } else { &self.name })
    }
}

/// Something that marks on the cloud say is not settled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leftover {
    pub cluster: String,
    /// `None` for the cluster itself.
    pub pool: Option<String>,
    /// Of the pool, or the cluster.
    pub name: String,
    pub kind: LeftoverKind,
    pub summary: String,
    /// The pools that an unfinished replacement keeps running.
    pub billed: Vec<Billed>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LeftoverKind {
    Held,
    /// A replacement, with every id or name that stands or stood for its pool.
    Unfinished {
        ids: Vec<String>,
    },
}

impl Leftover {
    /// Whether this is left of a change to the pools with these `ids`. With none, that may be any pool.
    pub fn is_left_of(&self, ids: &[String]) -> bool {
        matches!(&self.kind, LeftoverKind::Unfinished { ids: own } if ids.is_empty() || ids.iter().any(|id| own.contains(id)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Billed {
    pub pool: String,
    pub nodes: u32,
    pub size: String,
}

/// Such as "2 x `small` and 2 x `large`".
pub fn describe_billed<'a>(billed: impl IntoIterator<Item = &'a Billed>) -> String {
    let describe = |Billed { nodes, size, .. }: &Billed| format!("{nodes} x {}", quoted(size));
    billed.into_iter().map(describe).collect::<Vec<_>>().join(" and ")
}
