//! Between the delete and the create of `delete-first`, a pool exists only in its operation's steps, and
//! on some clouds nothing else tells of the drain before that or the wait for nodes after it. With no
//! mark on the cloud to go by, an operation that ends there stays parked.

use rusqlite::{Connection, OptionalExtension, Result};

/// How the step begins that describes the pool. `docs/formats.md` lists all three.
pub const OPENS: &str = "note the pool to create: ";
pub const CLOSES: &str = "see that the noted pool exists";
/// Where operations name no pool: this one's success does not make up for an earlier one's gap.
pub const STAYS_OPEN: &str = "leave a noted pool missing";
pub const IF_LISTED: &str = "If the pool is listed, it may be cordoned, emptied or not ready: repeat the request";
pub const DISMISSAL: &str = "Then clear this with `poolshim ops abort`";

/// The pool's description, if the operation ended in the gap and no later one on its pool has made up for that.
pub(super) fn noted(connection: &Connection, id: &str) -> Result<Option<String>> {
    let query = "SELECT step, EXISTS (
            SELECT 1 FROM operations later WHERE later.state = 'done' AND later.cloud = own.cloud
            AND later.cluster = own.cluster AND later.pool IS own.pool AND later.turn > own.turn
            AND NOT EXISTS (SELECT 1 FROM steps WHERE operation = later.id AND step = ?4))
        FROM steps JOIN operations own ON own.id = operation
        WHERE operation = ?1 AND (instr(step, ?2) = 1 OR step = ?3) ORDER BY steps.rowid DESC LIMIT 1";
    let last: Option<(String, bool)> = connection
        .prepare_cached(query)?
        .query_row([id, OPENS, CLOSES, STAYS_OPEN], |row| row.try_into())
        .optional()?;
    Ok(last.filter(|(_, is_made_up)| !is_made_up).and_then(|(step, _)| Some(step.strip_prefix(OPENS)?.to_owned())))
}

pub(super) fn is_open(connection: &Connection, id: &str) -> Result<bool> {
    Ok(noted(connection, id)?.is_some())
}
