//! One cloud as the command line and the Terraform front use it.

use std::sync::Arc;

use async_trait::async_trait;

use super::common::detour::temporary_name;
use crate::{
    engine::{Leftover, Outline, Survey},
    kubernetes::{Kubernetes, Selector},
    model::{Code, Object, Problem},
};

/// A change to one pool, whether or not the API could make it.
#[derive(Clone, Debug)]
pub struct PoolEdit {
    pub cluster: String,
    /// Its id, or its name where pools have none.
    pub pool: String,
    /// In the API's own terms. What is left out stays as it is.
    pub fields: Object,
}

impl PoolEdit {
    /// Equal for edits that ask the same of the same pool.
    pub fn to_bytes(&self) -> Vec<u8> {
        [self.pool.as_bytes(), &self.fields.to_bytes()].concat()
    }
}

/// A pool as its client knows it.
#[derive(Clone, Debug)]
pub struct PoolSummary {
    pub name: String,
    /// The one that it has now, then any that stand or stood for it.
    pub ids: Vec<String>,
    /// No replacement of it is under way or parked.
    pub is_settled: bool,
    /// All that can be written, in the API's terms.
    pub fields: Object,
    /// The fields that undo an unfinished replacement, while that can be done.
    pub original: Option<Object>,
    /// The fields that finish it, once a new pool records them.
    pub successor: Option<Object>,
}

impl PoolSummary {
    /// What to call the pool in a [`PoolEdit`], if it is the one that a person means.
    pub fn answers_to(&self, wanted: &str) -> Option<String> {
        if self.name == wanted || self.ids.iter().any(|id| id.eq_ignore_ascii_case(wanted)) {
            return Some(self.ids[0].clone());
        }
        (self.name == temporary_name(wanted)).then(|| wanted.to_owned())
    }

    /// Only the temporary pool of a move is left, whose name does not give away the real one.
    pub fn has_lost_its_name(&self) -> bool {
        super::common::detour::is_temporary(&self.name)
    }
}

/// A cloud, with one caller's credentials.
#[async_trait]
pub trait Account: Survey {
    /// The id and name of every cluster.
    async fn clusters(&self) -> Result<Vec<(String, String)>, Problem>;

    async fn pools(&self, cluster: &str) -> Result<Vec<PoolSummary>, Problem>;

    fn kubernetes(&self, cluster: &str) -> Kubernetes;

    /// Which Kubernetes nodes are those of the cluster's pools.
    async fn nodes(&self, cluster: &str) -> Result<Selector, Problem>;

    /// Refuses what can be known to fail, or says what would be done. Writes nothing.
    async fn check(self: Arc<Self>, edit: &PoolEdit) -> Result<Outline, Problem>;

    /// Makes the change, replacing the pool if need be, and returns the id that it then has.
    async fn edit(self: Arc<Self>, edit: &PoolEdit) -> Result<String, Problem>;

    /// Its ready and wanted nodes, where no mark tells a new pool that never came up from a settled one.
    async fn unmarked_readiness(&self, _cluster: &str, _pool: &str) -> Result<Option<(u32, u32)>, Problem> {
        Ok(None)
    }

    /// What finishes each `delete-first` that was cut off, where a pool's name keeps it from being made twice.
    async fn noted_edits(&self, _cluster: &str) -> Result<Vec<PoolEdit>, Problem> {
        Ok(Vec::new())
    }

    /// Removes the marks that keep a pool's former ids alive, where they would show as drift.
    async fn forget_former_ids(self: Arc<Self>, _cluster: &str, _pool: &str) -> Result<(), Problem> {
        Ok(())
    }

    /// Carries out a held delete, if it is still held.
    async fn release(self: Arc<Self>, _held: &Leftover) -> Result<(), Problem> {
        Err(nothing_is_held())
    }

    /// Drops a held delete, and keeps the object.
    async fn keep(self: Arc<Self>, _held: &Leftover) -> Result<(), Problem> {
        Err(nothing_is_held())
    }
}

fn nothing_is_held() -> Problem {
    Problem::refusal(Code::Conflict, "no delete is ever held on this cloud")
}
