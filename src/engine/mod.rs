//! Replaces pools, on any cloud.
//!
//! [`decide`] says what to do next from what the cloud and Kubernetes show, and [`runner`] does it through a cloud's
//! [`Change`], moving the pods before each delete. [`turns`] runs each request once, as an
//! [`operation`], with the [`journal`] as witness.

mod admission;
mod change;
mod decide;
mod failure;
mod journal;
mod operation;
mod outline;
mod runner;
mod sizing;
mod turns;

use async_trait::async_trait;

use crate::model::Problem;

#[cfg(test)]
pub use self::decide::{Policy, Step, next_step};
pub use self::{
    admission::{forecast, preview},
    change::{Aim, Change, require_another_pool},
    decide::{Action, Member, Observation, Role, id_order},
    failure::Failure,
    journal::{Entry, Journal, RecordedStep, Standing, State},
    operation::{Operation, Progress},
    outline::Outline,
    runner::replace,
    sizing::target_count,
    turns::{Engine, FAILURE_LOG, Job},
};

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

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Billed {
    pub pool: String,
    pub nodes: u32,
    pub size: String,
}

/// Such as "2 x `small` and 2 x `large`".
pub fn describe_billed<'a>(billed: impl IntoIterator<Item = &'a Billed>) -> String {
    let describe = |Billed { nodes, size, .. }: &Billed| format!("{nodes} x {}", crate::model::quoted(size));
    billed.into_iter().map(describe).collect::<Vec<_>>().join(" and ")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LeftoverKind {
    Held,
    /// A replacement, with every id that its pool has had; none where operations name no pool.
    Unfinished {
        ids: Vec<String>,
    },
}

/// One cloud's marks, as one caller may read them.
#[async_trait]
pub trait Survey: Send + Sync {
    /// What is unsettled on one cluster; nothing if the cluster is gone.
    async fn leftovers(&self, cluster: &str) -> Result<Vec<Leftover>, Problem>;
}
