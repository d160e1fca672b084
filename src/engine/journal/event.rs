//! What an operation did or waited for. The journal stores these as JSON, so a variant's form never changes.

use std::{
    fmt::{self, Display},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{engine::Action, model::Object};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    /// A step of the engine's.
    Write(Action),
    /// Any other write, or a step from a journal in format 1, in words.
    Other {
        text: String,
    },
    AwaitNodes {
        pool: String,
        needed: u32,
    },
    AwaitRoom {
        pool: String,
    },
    AwaitRemoval {
        pool: String,
    },
    /// What is holding up the step that has begun.
    Wait {
        reason: String,
    },
    Cordon {
        pool: String,
    },
    Drain {
        pool: String,
    },
    Soak {
        pool: String,
        #[serde(with = "humantime_serde")]
        time: Duration,
    },
    Uncordon {
        pool: String,
    },
    RollBack,
    PendingCreate {
        fields: Object,
    },
    PendingCreateEnded,
}

impl Event {
    pub fn other(text: impl Display) -> Self {
        Self::Other { text: text.to_string() }
    }
}

impl Display for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(action) => action.fmt(formatter),
            Self::Other { text } => text.fmt(formatter),
            Self::AwaitNodes { pool, needed } => write!(formatter, "wait for {needed} ready nodes in pool {pool}"),
            Self::AwaitRoom { pool } => write!(formatter, "wait until the new nodes can take the pods of pool {pool}"),
            Self::AwaitRemoval { pool } => write!(formatter, "wait for the cloud to remove pool {pool}"),
            Self::Wait { reason } => write!(formatter, "wait: {reason}"),
            Self::Cordon { pool } => write!(formatter, "cordon pool {pool}"),
            Self::Drain { pool } => write!(formatter, "drain pool {pool}"),
            Self::Soak { pool, time } => {
                write!(
                    formatter,
                    "see that the pods from pool {pool} stay Ready for {}",
                    humantime::format_duration(*time)
                )
            }
            Self::Uncordon { pool } => write!(formatter, "put pool {pool} back in service"),
            Self::RollBack => write!(formatter, "roll back"),
            Self::PendingCreate { fields } => write!(formatter, "note the pool to create: {fields}"),
            Self::PendingCreateEnded => write!(formatter, "see that the noted pool exists"),
        }
    }
}
