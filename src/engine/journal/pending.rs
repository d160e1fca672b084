//! Pools that an operation may have removed ahead of their successors.

use anyhow::Result;
use rusqlite::{Connection, params};

use super::store::{Store, park_abandoned, rows, subject};
use crate::model::{NewPool, Object, Problem};

/// A pool that poolshim may owe its user. The operation that recorded it stays parked until it has gone.
#[derive(Clone, Debug)]
pub struct PendingCreate {
    /// Its id, or its name where pools have none.
    pub pool: String,
    pub operation: String,
    pub new_pool: NewPool,
}

impl PendingCreate {
    /// Adds what its user can do about a pool with these `fields` that may be missing.
    pub fn explain(problem: Problem, fields: &Object) -> Problem {
        problem
            .effect("The pool may be cordoned, emptied, gone or not ready")
            .hint("Run `poolshim ops resume CLOUD CLUSTER` to finish the change")
            .hint(format!("Or, if it is gone, create it yourself and then run `poolshim ops abort`. It has {fields}"))
    }
}

impl Store {
    /// Oldest first.
    pub(super) fn pending_creates(&self, cloud: &str, cluster: &str) -> Result<Vec<PendingCreate>> {
        park_abandoned(&self.connection, &self.claims, cloud, cluster)?;
        select(&self.connection, "pending.cloud = ? AND pending.cluster = ?", params![cloud, cluster])
    }

    /// With `None`, removes the record, whichever operation made it.
    pub(super) fn set_pending_create(&self, id: &str, pool: &str, new_pool: Option<&NewPool>) -> Result<()> {
        let (cloud, cluster) = subject(&self.connection, id)?;
        match new_pool {
            Some(new_pool) => self.connection.execute(
                "INSERT OR REPLACE INTO pending_creates VALUES (?, ?, ?, ?, ?)",
                params![cloud, cluster, pool, id, serde_json::to_string(new_pool)?],
            ),
            None => self.connection.execute(
                "DELETE FROM pending_creates WHERE cloud = ? AND cluster = ? AND pool = ?",
                params![cloud, cluster, pool],
            ),
        }?;
        Ok(())
    }

    /// Ends a parked operation, and with it the debts that it recorded.
    pub(super) fn dismiss(&self, id: &str) -> Result<()> {
        self.connection
            .execute("UPDATE operations SET state = 'superseded' WHERE id = ? AND state = 'parked'", [id])?;
        Ok(())
    }
}

pub(super) fn of_operation(connection: &Connection, id: &str) -> Result<Option<PendingCreate>> {
    Ok(select(connection, "operation = ?", params![id])?.pop())
}

fn select(connection: &Connection, condition: &str, values: &[&dyn rusqlite::ToSql]) -> Result<Vec<PendingCreate>> {
    let query = format!(
        "SELECT pending.pool, operation, new_pool FROM pending_creates pending JOIN operations ON id = operation
         WHERE {condition} AND state IN ('running', 'parked') ORDER BY turn"
    );
    let found: Vec<(String, String, String)> = rows(connection, &query, values, |row| row.try_into())?;
    let parse = |(pool, operation, json): (_, _, String)| {
        Ok(PendingCreate { pool, operation, new_pool: serde_json::from_str(&json)? })
    };
    found.into_iter().map(parse).collect()
}
