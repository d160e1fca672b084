//! The journal's SQL.

use std::{
    collections::HashSet,
    fs::DirBuilder,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, Transaction, TransactionBehavior, params};

use super::{Admission, Claim, Entry, RecordedStep, Standing, State, claim, gap};
use crate::{
    engine::{Failure, Job, Leftover, LeftoverKind},
    model::{Code, Object, Problem},
};

pub(super) const FILE: &str = "journal.sqlite";
/// Format N is reached by the first N of these.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// Clients retry a 5xx for about half a minute, and poll at least every ten seconds.
const RECENT_MILLISECONDS: i64 = 60_000;
const ENTRY_COLUMNS: &str = "id, state, cloud, cluster, pool, summary, started_at, problem ->> 'message'";

pub(super) struct Store {
    connection: Connection,
    claims: PathBuf,
}

impl Store {
    pub(super) fn open(directory: &Path) -> Result<Self> {
        let claims = directory.join("running");
        DirBuilder::new().recursive(true).mode(0o700).create(&claims)?;
        // SQLite does not wait for another process that is also switching a new file to WAL.
        let opening = std::fs::File::open(&claims)?;
        opening.lock()?;

        let mut connection = Connection::open(directory.join(FILE))?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.pragma_update(None, "journal_mode", "wal")?;
        connection.pragma_update(None, "synchronous", "normal")?;
        let transaction = write(&mut connection)?;
        let format: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(
            format as usize <= MIGRATIONS.len(),
            "it is in format {format}, from a newer poolshim; upgrade this one"
        );
        for (migration, reached) in MIGRATIONS.iter().zip(1..).skip(format as usize) {
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", reached)?;
        }
        transaction.commit()?;
        Ok(Self { connection, claims })
    }

    pub(super) fn admit(&mut self, job: &Job, client_waits: bool) -> Result<Admission> {
        let Job { cloud, cluster, pool, summary, request, .. } = job;
        let request = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, request);
        let request = request.as_ref();
        let transaction = write(&mut self.connection)?;
        park_abandoned(&transaction, &self.claims, cloud, cluster)?;

        let running = "SELECT id FROM operations
            WHERE state = 'running' AND cloud = ? AND cluster = ? AND pool IS ? AND request = ?";
        // Each retry would otherwise wait out `ready_timeout` again.
        let rolled_back = "SELECT problem FROM operations
            WHERE cloud = ? AND cluster = ? AND ended_at > ? AND pool IS ? AND request = ?
            AND state = 'rolled-back' AND problem ->> 'code' = 'not-ready'";
        let recently = now() - RECENT_MILLISECONDS;
        let admission = if let Some(id) = text(&transaction, running, params![cloud, cluster, pool, request])? {
            Admission::Joined(id)
        } else if let Some(problem) = text(&transaction, rolled_back, params![cloud, cluster, recently, pool, request])?
            .filter(|_| client_waits && job.retries_unasked)
        {
            let problem: Problem = serde_json::from_str(&problem)?;
            Admission::JustFailed(problem.and("For a minute after that, the same request gets this answer again"))
        } else {
            let claim = Claim::take(&self.claims)?;
            transaction.execute(
                "INSERT INTO operations (id, cloud, cluster, pool, summary, request, state, started_at, detached)
                 VALUES (?, ?, ?, ?, ?, ?, 'running', ?, ?)",
                params![claim.id(), cloud, cluster, pool, summary, request, now(), !client_waits],
            )?;
            Admission::Claimed(claim)
        };
        transaction.commit()?;
        Ok(admission)
    }

    pub(super) fn find(&self, cloud: &str, id: &str) -> Result<Option<Entry>> {
        let query = format!("SELECT {ENTRY_COLUMNS} FROM operations WHERE id = ? AND cloud = ?");
        let read = || Ok::<_, anyhow::Error>(rows(&self.connection, &query, params![id, cloud], entry)?.pop());
        let Some(found) = read()? else { return Ok(None) };
        park_abandoned(&self.connection, &self.claims, cloud, &found.cluster)?;
        read()
    }

    pub(super) fn starting_with(&mut self, start: &str) -> Result<Vec<Entry>> {
        self.unsettled()?;
        let query = format!("SELECT {ENTRY_COLUMNS} FROM operations WHERE id >= ?1 AND id < ?1 || '~' LIMIT 10");
        rows(&self.connection, &query, params![start], entry)
    }

    pub(super) fn steps(&self, id: &str) -> Result<Vec<RecordedStep>> {
        let step = |row: &Row| {
            Ok(RecordedStep {
                at: Timestamp::from_millisecond(row.get(0)?).ok(),
                step: row.get(1)?,
                request_id: row.get(2)?,
            })
        };
        rows(
            &self.connection,
            "SELECT at, step, request_id FROM steps WHERE operation = ? ORDER BY rowid",
            params![id],
            step,
        )
    }

    pub(super) fn request_abort(&self, id: &str) -> Result<()> {
        Ok(claim::request_abort(&self.claims, id)?)
    }

    pub(super) fn standing(&self, cloud: &str, cluster: &str) -> Result<Standing> {
        if !park_abandoned(&self.connection, &self.claims, cloud, cluster)?.is_empty() {
            return Ok(Standing::Running);
        }
        let last = "SELECT problem ->> 'message' FROM operations WHERE cloud = ? AND cluster = ? AND ended_at > ?
            ORDER BY turn DESC LIMIT 1";
        let failure = text(&self.connection, last, params![cloud, cluster, now() - RECENT_MILLISECONDS])?;
        Ok(failure.map_or(Standing::Quiet, Standing::JustFailed))
    }

    pub(super) fn has_turn(&self, id: &str) -> Result<bool> {
        let (cloud, cluster) = subject(&self.connection, id)?;
        let running = park_abandoned(&self.connection, &self.claims, &cloud, &cluster)?;
        // Its turn would never come.
        ensure!(running.iter().any(|other| other == id), "this operation's lock file in `running` was removed");
        Ok(running[0] == id)
    }

    pub(super) fn outcome(&self, id: &str) -> Result<Option<Result<(), Problem>>> {
        let (cloud, cluster) = subject(&self.connection, id)?;
        if park_abandoned(&self.connection, &self.claims, &cloud, &cluster)?.iter().any(|running| running == id) {
            return Ok(None);
        }
        Ok(Some(match text(&self.connection, "SELECT problem FROM operations WHERE id = ?", params![id])? {
            Some(problem) => Err(serde_json::from_str(&problem)?),
            None => Ok(()),
        }))
    }

    pub(super) fn record_step(&self, id: &str, step: &str, request_id: Option<&str>) -> Result<()> {
        self.connection.execute("INSERT INTO steps VALUES (?, ?, ?, ?)", params![id, now(), step, request_id])?;
        Ok(())
    }

    pub(super) fn finish(
        &mut self,
        id: &str,
        outcome: &Result<(), Failure>,
        leftovers: Option<&[Leftover]>,
    ) -> Result<()> {
        let transaction = write(&mut self.connection)?;
        match (outcome, leftovers) {
            (Ok(()), Some(_)) => end(&transaction, id, State::Done, None)?,
            // The work succeeded, but may have left a hold that the journal now does not know.
            (Ok(()), None) => end(&transaction, id, State::Parked, None)?,
            (Err(failure), _) => end(&transaction, id, failure.state, Some(&failure.problem))?,
        }
        if let Some(leftovers) = leftovers {
            let (cloud, cluster) = subject(&transaction, id)?;
            reconcile(&transaction, &cloud, &cluster, leftovers)?;
            // It found nothing left over of its own, or it now stands for the earlier tries.
            transaction
                .execute("UPDATE operations SET state = 'failed' WHERE id = ? AND state = 'superseded'", [id])?;
            transaction.execute(
                "UPDATE operations SET state = 'superseded' WHERE state = 'parked' AND cloud = ?2 AND cluster = ?3 AND id != ?1
                 AND EXISTS (SELECT 1 FROM operations own WHERE own.id = ?1 AND own.state = 'parked' AND own.pool IS operations.pool
                     AND own.started_at >= operations.ended_at)
                 AND NOT EXISTS (SELECT 1 FROM steps WHERE operation = ?1 AND step = ?4)",
                params![id, cloud, cluster, gap::STAYS_OPEN],
            )?;
        }
        Ok(transaction.commit()?)
    }

    pub(super) fn reconcile_if_quiet(
        &mut self,
        cloud: &str,
        cluster: &str,
        leftovers: &[Leftover],
        read_since: Timestamp,
    ) -> Result<()> {
        let transaction = write(&mut self.connection)?;
        let later = "SELECT id FROM operations WHERE cloud = ? AND cluster = ? AND ended_at > ?";
        let is_outdated = text(&transaction, later, params![cloud, cluster, read_since.as_millisecond()])?.is_some();
        if park_abandoned(&transaction, &self.claims, cloud, cluster)?.is_empty() && !is_outdated {
            reconcile(&transaction, cloud, cluster, leftovers)?;
        }
        Ok(transaction.commit()?)
    }

    pub(super) fn noted_pool(&self, id: &str) -> Result<Option<String>> {
        Ok(gap::noted(&self.connection, id)?)
    }

    pub(super) fn noted_pools(&self, cloud: &str, cluster: &str) -> Result<Vec<Object>> {
        park_abandoned(&self.connection, &self.claims, cloud, cluster)?;
        let mut pools = Vec::new();
        for (parked, _) in parked(&self.connection, cloud, cluster)? {
            if let Some(description) = self.noted_pool(&parked)? {
                pools.push(serde_json::from_str(&description)?);
            }
        }
        Ok(pools)
    }

    pub(super) fn dismiss(&self, id: &str) -> Result<bool> {
        let update = "UPDATE operations SET state = 'superseded' WHERE id = ? AND state = 'parked'";
        Ok(gap::is_open(&self.connection, id)? && self.connection.execute(update, [id])? > 0)
    }

    pub(super) fn unsettled(&mut self) -> Result<Vec<Entry>> {
        let busy = "SELECT DISTINCT cloud, cluster FROM operations WHERE state = 'running'";
        for (cloud, cluster) in rows::<(String, String)>(&self.connection, busy, params![], |row| row.try_into())? {
            park_abandoned(&self.connection, &self.claims, &cloud, &cluster)?;
        }
        let query = format!(
            "SELECT {ENTRY_COLUMNS} FROM operations WHERE state IN ('running', 'parked')
             UNION ALL SELECT NULL, 'held', cloud, cluster, nullif(pool, ''), summary, since, NULL FROM holds
             ORDER BY started_at"
        );
        rows(&self.connection, &query, params![], entry)
    }

    pub(super) fn unheard_failures(&self, since: Timestamp) -> Result<Vec<Entry>> {
        let query = format!(
            "SELECT {ENTRY_COLUMNS} FROM operations failure
             WHERE detached AND ended_at > ? AND problem IS NOT NULL AND state != 'parked' AND NOT EXISTS (
                 SELECT 1 FROM operations later WHERE later.cloud = failure.cloud AND later.cluster = failure.cluster
                 AND later.started_at >= failure.ended_at AND later.turn > failure.turn)
             ORDER BY turn"
        );
        let mut failures =
            rows(&self.connection, &query, params![since.as_millisecond() - RECENT_MILLISECONDS], entry)?;
        // Nothing has made up for these, whatever became of their marks.
        failures
            .iter_mut()
            .filter(|entry| entry.state == State::Superseded)
            .for_each(|entry| entry.state = State::Failed);
        Ok(failures)
    }

    pub(super) fn history(&self, most: u32) -> Result<Vec<Entry>> {
        let query = format!(
            "SELECT {ENTRY_COLUMNS} FROM operations WHERE state NOT IN ('running', 'parked') ORDER BY turn DESC LIMIT ?"
        );
        Ok(rows(&self.connection, &query, params![most], entry)?.into_iter().rev().collect())
    }
}

/// Parks the cluster's operations whose process died, and returns the rest in the order of their turns.
fn park_abandoned(connection: &Connection, claims: &Path, cloud: &str, cluster: &str) -> Result<Vec<String>> {
    let query = "SELECT id FROM operations WHERE state = 'running' AND cloud = ? AND cluster = ? ORDER BY turn";
    let mut running = Vec::new();
    for id in rows::<String>(connection, query, params![cloud, cluster], |row| row.get(0))? {
        if claim::is_held(claims, &id)? {
            running.push(id);
        } else {
            let mut problem = Problem::new(Code::Interrupted, "the process that ran it ended");
            problem = if gap::is_open(connection, &id)? {
                problem
                    .and(gap::IF_LISTED)
                    .and("If it is gone, create the new one as `poolshim ops show` describes it")
                    .and(gap::DISMISSAL)
            } else {
                problem.and("Repeat the request to carry on")
            };
            end(connection, &id, State::Parked, Some(&problem))?;
        }
    }
    Ok(running)
}

/// Does nothing to an operation that has ended meanwhile.
fn end(connection: &Connection, id: &str, state: State, problem: Option<&Problem>) -> Result<()> {
    connection.execute(
        "UPDATE operations SET state = ?, problem = ?, ended_at = ? WHERE id = ? AND state = 'running'",
        params![state, problem.map(serde_json::to_string).transpose()?, now(), id],
    )?;
    Ok(())
}

/// The cloud is the record: holds and parked operations last exactly as long as their marks.
fn reconcile(connection: &Connection, cloud: &str, cluster: &str, leftovers: &[Leftover]) -> Result<()> {
    let (mut held, mut unfinished) = (HashSet::new(), HashSet::new());
    for leftover in leftovers {
        match &leftover.kind {
            LeftoverKind::Unfinished { ids } if ids.is_empty() => drop(unfinished.insert(None)),
            LeftoverKind::Unfinished { ids } => unfinished.extend(ids.iter().map(Some)),
            LeftoverKind::Held => {
                let pool = leftover.pool.as_deref().unwrap_or_default();
                held.insert(pool);
                connection.execute(
                    "INSERT INTO holds VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET summary = excluded.summary",
                    params![cloud, cluster, pool, leftover.summary, now()],
                )?;
            }
        }
    }
    let holds = "SELECT pool FROM holds WHERE cloud = ? AND cluster = ?";
    for pool in rows::<String>(connection, holds, params![cloud, cluster], |row| row.get(0))? {
        if !held.contains(pool.as_str()) {
            connection.execute(
                "DELETE FROM holds WHERE cloud = ? AND cluster = ? AND pool = ?",
                params![cloud, cluster, pool],
            )?;
        }
    }
    for (id, pool) in parked(connection, cloud, cluster)? {
        if !unfinished.contains(&pool.as_ref()) && !gap::is_open(connection, &id)? {
            connection.execute(
                "UPDATE operations SET state = iif(problem IS NULL, 'done', 'superseded') WHERE id = ?",
                [id],
            )?;
        }
    }
    Ok(())
}

/// Each one's id and pool.
fn parked(connection: &Connection, cloud: &str, cluster: &str) -> Result<Vec<(String, Option<String>)>> {
    let query = "SELECT id, pool FROM operations WHERE state = 'parked' AND cloud = ? AND cluster = ? ORDER BY turn";
    rows(connection, query, params![cloud, cluster], |row| row.try_into())
}

fn subject(connection: &Connection, id: &str) -> Result<(String, String)> {
    Ok(connection.query_row("SELECT cloud, cluster FROM operations WHERE id = ?", [id], |row| row.try_into())?)
}

fn entry(row: &Row) -> rusqlite::Result<Entry> {
    Ok(Entry {
        id: row.get(0)?,
        state: row.get(1)?,
        cloud: row.get(2)?,
        cluster: row.get(3)?,
        pool: row.get(4)?,
        summary: row.get(5)?,
        since: Timestamp::from_millisecond(row.get(6)?).ok(),
        reason: row.get(7)?,
        billed: Vec::new(),
    })
}

/// Takes the write lock at once; a deferred transaction would fail instead of waiting for it.
fn write(connection: &mut Connection) -> rusqlite::Result<Transaction<'_>> {
    connection.transaction_with_behavior(TransactionBehavior::Immediate)
}

fn text(connection: &Connection, query: &str, values: &[&dyn rusqlite::ToSql]) -> Result<Option<String>> {
    Ok(connection.prepare_cached(query)?.query_row(values, |row| row.get(0)).optional()?.flatten())
}

fn rows<T>(
    connection: &Connection,
    query: &str,
    values: &[&dyn rusqlite::ToSql],
    read: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    Ok(connection.prepare_cached(query)?.query_map(values, read)?.collect::<Result<_, _>>()?)
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}
