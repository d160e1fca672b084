//! States of pools that recent writes have replaced, and that a lagging read may still show.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use rusqlite::params;

use super::store::{Store, now, rows};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct OutdatedState {
    pub pool: String,
    /// Of the state, which says whose it is.
    pub digest: String,
}

impl Store {
    /// Each with how much longer a read may show it.
    pub(super) fn outdated_states(&self, cloud: &str, cluster: &str) -> Result<HashMap<OutdatedState, Duration>> {
        let query =
            "SELECT pool, digest, until - ?1 FROM outdated_states WHERE cloud = ?2 AND cluster = ?3 AND until > ?1";
        let state = |row: &rusqlite::Row| {
            let left = Duration::from_millis(row.get::<_, i64>(2)?.unsigned_abs());
            Ok((OutdatedState { pool: row.get(0)?, digest: row.get(1)? }, left))
        };
        Ok(rows(&self.connection, query, params![now(), cloud, cluster], state)?.into_iter().collect())
    }

    pub(super) fn set_outdated_states(
        &mut self,
        (cloud, cluster): (&str, &str),
        outdated: &[OutdatedState],
        lag: Duration,
        current: &[OutdatedState],
    ) -> Result<()> {
        let (transaction, until) =
            (super::store::write(&mut self.connection)?, now() + i64::try_from(lag.as_millis())?);
        transaction.execute("DELETE FROM outdated_states WHERE until <= ?", [now()])?;
        for OutdatedState { digest, .. } in current {
            let delete = "DELETE FROM outdated_states WHERE cloud = ? AND cluster = ? AND digest = ?";
            transaction.execute(delete, params![cloud, cluster, digest])?;
        }
        for OutdatedState { pool, digest } in outdated {
            let insert = "INSERT OR REPLACE INTO outdated_states VALUES (?, ?, ?, ?, ?)";
            transaction.execute(insert, params![cloud, cluster, digest, pool, until])?;
        }
        Ok(transaction.commit()?)
    }
}
