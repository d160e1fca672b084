//! What an operation did or waited for. The journal stores these as JSON, so a variant's form never changes.

use std::{
    fmt::{self, Display},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    engine::Action,
    model::{Object, counted},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    /// A step of the engine's.
    Step {
        pool: StepPool,
        step: PoolStep,
    },
    /// Any other write, or a step from a journal in format 1, in words.
    Other {
        text: String,
    },
    /// What is holding up the step that has begun.
    Wait {
        reason: String,
    },
    RollBack,
    PendingCreate {
        fields: Object,
    },
    PendingCreateEnded,
}

/// The pool that a step is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepPool {
    /// What the user calls the pool that is being changed.
    pub name: String,
    pub part: Part,
    /// The cloud's, for its support. `None` for a pool that is being created.
    pub id: Option<String>,
}

/// The part that a real pool has in a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    Old,
    New,
    Temporary,
    /// It was made for an earlier change, which wanted something else.
    Abandoned,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PoolStep {
    SetAside,
    Create,
    Configure,
    Freeze,
    Retire,
    Delete,
    Settle,
    AwaitNodes(u32),
    AwaitRoom,
    AwaitRemoval,
    Cordon,
    Drain,
    Soak(#[serde(with = "humantime_serde")] Duration),
    Uncordon,
    BeginBatches,
    YieldName,
    Grow(u32),
    DrainNodes(u32),
    DeleteNodes(u32),
    AwaitNodeRemoval,
}

impl Event {
    pub fn other(text: impl Display) -> Self {
        Self::Other { text: text.to_string() }
    }

    /// The cloud's id for the pool that it is about.
    pub fn pool_id(&self) -> Option<&str> {
        match self {
            Self::Step { pool, .. } => pool.id.as_deref(),
            _ => None,
        }
    }
}

impl PoolStep {
    /// `count` is that of the action's pool before it.
    pub fn of(action: &Action, count: u32) -> Self {
        match action {
            Action::Resize { count: grown, .. } if *grown > count => Self::Grow(*grown),
            Action::Resize { .. } => Self::BeginBatches,
            Action::YieldName(_) => Self::YieldName,
            Action::DeleteNodes { nodes, .. } => Self::DeleteNodes(nodes.len().try_into().unwrap_or(u32::MAX)),
            Action::SetAside(_) => Self::SetAside,
            Action::Create { .. } => Self::Create,
            Action::Configure(_) => Self::Configure,
            Action::Freeze(_) => Self::Freeze,
            Action::Retire { .. } => Self::Retire,
            Action::Delete(_) => Self::Delete,
            Action::Settle(_) => Self::Settle,
        }
    }

    /// The step in words that can follow "cannot".
    pub fn describe(self, pool: Part) -> String {
        match self {
            Self::SetAside => format!("mark {pool} for replacement"),
            Self::Create => format!("create {pool}"),
            Self::Configure => format!("update {pool}"),
            Self::Freeze => format!("stop autoscaling {pool}"),
            Self::Retire => format!("mark {pool} for deletion"),
            Self::Delete => format!("delete {pool}"),
            Self::Settle => format!("give {pool} its final settings"),
            Self::AwaitNodes(needed) => format!("wait for {} in {pool}", counted(needed, "ready node")),
            Self::AwaitRoom => format!("wait until the other nodes can take the pods of {pool}"),
            Self::AwaitRemoval => format!("wait for the cloud to remove {pool}"),
            Self::Cordon => format!("cordon the nodes of {pool}"),
            Self::Drain => format!("move the pods off {pool}"),
            Self::Soak(time) => format!("see that the moved pods stay Ready for {}", humantime::format_duration(time)),
            Self::Uncordon => format!("put {pool} back in service"),
            Self::BeginBatches => format!("note the count of {pool}, and keep it from autoscaling"),
            Self::YieldName => format!("rename {pool}, so that the other can have its name"),
            Self::Grow(count) => format!("grow {pool} to {}", counted(count, "node")),
            Self::DrainNodes(count) => format!("move the pods off {} of {pool}", counted(count, "node")),
            Self::DeleteNodes(count) => format!("delete {} of {pool}", counted(count, "node")),
            Self::AwaitNodeRemoval => format!("wait for the cloud to remove the deleted nodes of {pool}"),
        }
    }
}

impl Display for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Old => "the old pool",
            Self::New => "the new pool",
            Self::Temporary => "the temporary pool",
            Self::Abandoned => "the pool that the unfinished change made",
        })
    }
}

impl Display for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Step { pool, step } => write!(formatter, "{}: {}", pool.name, step.describe(pool.part)),
            Self::Other { text } => text.fmt(formatter),
            Self::Wait { reason } => write!(formatter, "wait: {reason}"),
            Self::RollBack => write!(formatter, "roll back"),
            Self::PendingCreate { fields } => write!(formatter, "note the pool to create: {fields}"),
            Self::PendingCreateEnded => write!(formatter, "see that the noted pool exists"),
        }
    }
}
