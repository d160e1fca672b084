//! What the journal shows people.

use jiff::Timestamp;
use rusqlite::{
    ToSql,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};
use serde::Serialize;

use crate::engine::Billed;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum State {
    /// Under way, or waiting for its turn.
    #[default]
    Running,
    /// Stopped halfway. Repeating the request carries on.
    Parked,
    /// A DELETE that was answered and not carried out.
    Held,
    Done,
    RolledBack,
    /// Refused or stopped, with nothing left over.
    Failed,
    /// It was parked, and a later operation or a person has dealt with that.
    Superseded,
}

/// An operation or a held delete.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Entry {
    pub id: Option<String>,
    pub state: State,
    pub cloud: String,
    pub cluster: String,
    pub cluster_name: Option<String>,
    pub pool: Option<String>,
    pub pool_name: Option<String>,
    /// See [`Job::pool_ids`](crate::engine::Job::pool_ids).
    #[serde(skip)]
    pub pool_ids: Vec<String>,
    pub summary: String,
    pub since: Option<Timestamp>,
    pub reason: Option<String>,
    /// It stopped before its first write.
    #[serde(skip)]
    pub changed_nothing: bool,
    /// The user, host and process that run it or ran it last. Known only from the cluster's Lease.
    pub runner: Option<String>,
    /// When that process last renewed the Lease.
    pub renewed: Option<Timestamp>,
    /// What it is doing, or was doing when its process died.
    pub step: Option<String>,
    /// Known only once the cloud's marks have been read.
    pub billed: Vec<Billed>,
    /// The nodes that poolshim has cordoned. This and the next two are known only once the cluster has been looked at.
    pub cordoned: Option<Vec<String>>,
    /// Whether the old pool can still be kept.
    pub can_abort: Option<bool>,
    /// Whether anything records what was wanted.
    pub can_resume: Option<bool>,
    /// Only the cloud's Terraform provider can finish or undo it once it is parked.
    #[serde(skip)]
    pub needs_terraform: bool,
}

impl Entry {
    /// For something that the journal has no operation for.
    pub fn unjournalled(state: State, cloud: &str, cluster: &str, pool: Option<String>, summary: String) -> Self {
        let (cloud, cluster, pool_ids) = (cloud.to_owned(), cluster.to_owned(), Vec::from_iter(pool.clone()));
        Self { state, cloud, cluster, pool, pool_ids, summary, ..Self::default() }
    }

    /// Whether it is about the pool with this id or name.
    pub fn concerns(&self, pool: &str) -> bool {
        self.pool_ids.iter().any(|id| id == pool)
    }

    /// Whether only the journal says that it is parked, once the cloud's marks have been read.
    pub fn is_parked_without_marks(&self) -> bool {
        self.state == State::Parked && self.billed.is_empty()
    }
}

/// One write or wait of an operation.
#[derive(Clone, Debug, Serialize)]
pub struct RecordedStep {
    pub at: Option<Timestamp>,
    pub step: String,
    /// The cloud's ids for the pool and the call, which its support can look up.
    pub pool_id: Option<String>,
    pub request_id: Option<String>,
}

impl ToSql for State {
    fn to_sql(&self, target: Assign) -> rusqlite::Result<()> {
        <&str>::from(self).to_sql(target)
    }
}

impl FromSql for State {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map_err(|error| FromSqlError::Other(Box::new(error)))
    }
}
