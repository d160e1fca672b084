//! Between the delete and the create of `delete-first`, a pool exists only in its operation's steps, and
//! on some clouds nothing else tells of the drain before that either. With no mark on the cloud to go
//! by, an operation that ends there stays parked.

use rusqlite::{Connection, OptionalExtension, Result};

/// How the step begins that describes the pool. `docs/formats.md` lists both.
pub const OPENS: &str = "note the pool to create: ";
pub const CLOSES: &str = "see that the noted pool exists";
pub const DISMISSAL: &str = "Then clear this with `poolshim ops abort`";

/// Whether the operation ended in the gap, and no later one on its pool has succeeded.
pub(super) fn is_open(connection: &Connection, id: &str) -> Result<bool> {
    let query = "SELECT step != ?3 AND NOT EXISTS (
            SELECT 1 FROM operations later WHERE later.state = 'done' AND later.cloud = own.cloud
            AND later.cluster = own.cluster AND later.pool IS own.pool AND later.turn > own.turn)
        FROM steps JOIN operations own ON own.id = operation
        WHERE operation = ?1 AND (instr(step, ?2) = 1 OR step = ?3) ORDER BY steps.rowid DESC LIMIT 1";
    Ok(connection.prepare_cached(query)?.query_row([id, OPENS, CLOSES], |row| row.get(0)).optional()?.unwrap_or(false))
}
