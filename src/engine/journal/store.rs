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
use serde::de::DeserializeOwned;

use super::{
    Claim, ClusterActivity, Enqueued, Entry, RecordedStep, State, claim,
    event::Event,
    pending::{self, PendingCreate},
};
use crate::{
    engine::{Failure, Job, Leftover, LeftoverKind},
    model::{Code, Problem},
};

pub(super) const FILE: &str = "journal.sqlite";
/// Format N is reached by the first N of these.
pub(super) const MIGRATIONS: [&str; 2] = [include_str!("format-1.sql"), include_str!("format-2.sql")];
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// Clients retry a 5xx for about half a minute, and poll at least every ten seconds.
const RECENT_MILLISECONDS: i64 = 60_000;
/// An operation that has ended for good is dropped once it is this old, unless it is among the latest few.
const KEPT_MILLISECONDS: i64 = 90 * 24 * 3_600_000;
const LATEST_KEPT: i64 = 1000;
const ENTRY_COLUMNS: &str =
    "id, state, cloud, cluster, pool, summary, started_at, problem, pool_ids, cluster_name, pool_name";

pub(super) struct Store {
    pub(super) connection: Connection,
    pub(super) claims: PathBuf,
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
        connection.pragma_update(None, "foreign_keys", true)?;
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

    pub(super) fn enqueue(&mut self, job: &Job, client_waits: bool) -> Result<Enqueued> {
        let Job { cloud, cluster, cluster_name, pool, pool_name, pool_ids, summary, request, .. } = job;
        let request = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, request);
        let request = request.as_ref();
        let transaction = write(&mut self.connection)?;
        // Joining an earlier one would let a request that came between have the last word.
        let last = park_abandoned(&transaction, &self.claims, cloud, cluster)?.pop();
        let same = "SELECT id FROM operations
            WHERE id = ? AND request = ?";
        // Each retry would otherwise wait out `ready_timeout` again.
        let rolled_back = "SELECT problem FROM operations
            WHERE cloud = ? AND cluster = ? AND ended_at > ? AND request = ?
            AND state = 'rolled-back' AND problem ->> 'code' = 'not-ready'";
        let recently = now() - RECENT_MILLISECONDS;
        let enqueued = if let Some(id) = text(&transaction, same, params![last, request])? {
            Enqueued::Joined(id)
        } else if let Some(problem) = text(&transaction, rolled_back, params![cloud, cluster, recently, request])?
            .filter(|_| client_waits && job.retries_unasked)
        {
            let problem: Problem = serde_json::from_str(&problem)?;
            Enqueued::JustFailed(problem.hint("For a minute after that, the same request gets this answer again"))
        } else {
            let claim = Claim::take(&self.claims)?;
            transaction.execute(
                "INSERT INTO operations (id, cloud, cluster, pool, summary, request, state, started_at, detached, pool_ids,
                     cluster_name, pool_name)
                 VALUES (?, ?, ?, ?, ?, ?, 'running', ?, ?, ?, ?, ?)",
                params![
                    claim.id(), cloud, cluster, pool, summary, request, now(), !client_waits,
                    serde_json::to_string(pool_ids)?, cluster_name, pool_name
                ],
            )?;
            Enqueued::Claimed(claim)
        };
        transaction.commit()?;
        Ok(enqueued)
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
            let event = from_json::<Event>(row, 1)?;
            Ok(RecordedStep {
                at: Timestamp::from_millisecond(row.get(0)?).ok(),
                step: event.as_ref().map_or_default(Event::to_string),
                pool_id: event.as_ref().and_then(Event::pool_id).map(str::to_owned),
                request_id: row.get(2)?,
            })
        };
        rows(
            &self.connection,
            "SELECT at, event, request_id FROM events WHERE operation = ? ORDER BY rowid",
            params![id],
            step,
        )
    }

    pub(super) fn request_abort(&self, id: &str) -> Result<()> {
        Ok(claim::request_abort(&self.claims, id)?)
    }

    pub(super) fn activity(&self, cloud: &str, cluster: &str) -> Result<ClusterActivity> {
        if !park_abandoned(&self.connection, &self.claims, cloud, cluster)?.is_empty() {
            return Ok(ClusterActivity::Running);
        }
        let last = "SELECT problem FROM operations WHERE cloud = ? AND cluster = ? AND ended_at > ?
            ORDER BY turn DESC LIMIT 1";
        let failure = text(&self.connection, last, params![cloud, cluster, now() - RECENT_MILLISECONDS])?;
        let failure = failure.map(|json| serde_json::from_str::<Problem>(&json)).transpose()?;
        Ok(failure.map_or(ClusterActivity::Quiet, |problem| ClusterActivity::JustFailed(problem.to_string())))
    }

    pub(super) fn running(&self, cloud: &str, cluster: &str) -> Result<Vec<Entry>> {
        park_abandoned(&self.connection, &self.claims, cloud, cluster)?;
        let query = format!(
            "SELECT {ENTRY_COLUMNS} FROM operations WHERE state = 'running' AND cloud = ? AND cluster = ? ORDER BY turn"
        );
        rows(&self.connection, &query, params![cloud, cluster], entry)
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

    pub(super) fn record(&self, id: &str, event: &Event, request_id: Option<&str>) -> Result<()> {
        let event = serde_json::to_string(event)?;
        self.connection.execute("INSERT INTO events VALUES (?, ?, ?, ?)", params![id, now(), event, request_id])?;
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
                 AND NOT EXISTS (SELECT 1 FROM pending_creates WHERE operation = operations.id)",
                params![id, cloud, cluster],
            )?;
        }
        transaction.execute(
            "DELETE FROM operations WHERE ended_at < ? AND +state NOT IN ('running', 'parked')
             AND +turn <= (SELECT max(turn) FROM operations) - ?",
            [now() - KEPT_MILLISECONDS, LATEST_KEPT],
        )?;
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

    pub(super) fn unsettled(&mut self) -> Result<Vec<Entry>> {
        let busy = "SELECT DISTINCT cloud, cluster FROM operations WHERE state = 'running'";
        for (cloud, cluster) in rows::<(String, String)>(&self.connection, busy, params![], |row| row.try_into())? {
            park_abandoned(&self.connection, &self.claims, &cloud, &cluster)?;
        }
        let query = format!(
            "SELECT {ENTRY_COLUMNS} FROM operations WHERE state IN ('running', 'parked')
             UNION ALL SELECT NULL, 'held', cloud, cluster, nullif(pool, ''), summary, since, NULL, json_array(pool), NULL, NULL
             FROM holds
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

    pub(super) fn history(&self, cloud: Option<&str>, cluster: Option<&str>, most: u32) -> Result<Vec<Entry>> {
        let query = format!(
            "SELECT {ENTRY_COLUMNS} FROM operations WHERE state NOT IN ('running', 'parked')
             AND cloud = coalesce(?, cloud) AND cluster = coalesce(?, cluster) ORDER BY turn DESC LIMIT ?"
        );
        Ok(rows(&self.connection, &query, params![cloud, cluster, most], entry)?.into_iter().rev().collect())
    }
}

/// Parks the cluster's operations whose process died, and returns the rest in the order of their turns.
pub(super) fn park_abandoned(
    connection: &Connection,
    claims: &Path,
    cloud: &str,
    cluster: &str,
) -> Result<Vec<String>> {
    let query = "SELECT id FROM operations WHERE state = 'running' AND cloud = ? AND cluster = ? ORDER BY turn";
    let mut running = Vec::new();
    for id in rows::<String>(connection, query, params![cloud, cluster], |row| row.get(0))? {
        if claim::is_held(claims, &id)? {
            running.push(id);
        } else {
            let problem = Problem::new(Code::Interrupted, "the process that ran it ended");
            let problem = match pending::of_operation(connection, &id)? {
                Some(pending) => PendingCreate::explain(problem, &pending.new_pool.fields),
                None => problem.hint("Repeat the request to carry on"),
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

/// The cloud is the record: holds and parked operations last exactly as long as their marks, or a debt.
fn reconcile(connection: &Connection, cloud: &str, cluster: &str, leftovers: &[Leftover]) -> Result<()> {
    let mut held = HashSet::new();
    for leftover in leftovers.iter().filter(|leftover| leftover.kind == LeftoverKind::Held) {
        let pool = leftover.pool.as_deref().unwrap_or_default();
        held.insert(pool);
        connection.execute(
            "INSERT INTO holds VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET summary = excluded.summary",
            params![cloud, cluster, pool, leftover.summary, now()],
        )?;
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
    let parked = format!(
        "SELECT {ENTRY_COLUMNS} FROM operations WHERE state = 'parked' AND cloud = ? AND cluster = ?
         AND NOT EXISTS (SELECT 1 FROM pending_creates WHERE operation = id)"
    );
    for Entry { id, pool_ids, .. } in rows(connection, &parked, params![cloud, cluster], entry)? {
        if !leftovers.iter().any(|leftover| leftover.is_left_of(&pool_ids)) {
            connection.execute(
                "UPDATE operations SET state = iif(problem IS NULL, 'done', 'superseded') WHERE id = ?",
                [id],
            )?;
        }
    }
    Ok(())
}

pub(super) fn subject(connection: &Connection, id: &str) -> Result<(String, String)> {
    Ok(connection.query_row("SELECT cloud, cluster FROM operations WHERE id = ?", [id], |row| row.try_into())?)
}

fn entry(row: &Row) -> rusqlite::Result<Entry> {
    let problem = from_json::<Problem>(row, 7)?;
    Ok(Entry {
        id: row.get(0)?,
        state: row.get(1)?,
        cloud: row.get(2)?,
        cluster: row.get(3)?,
        pool: row.get(4)?,
        summary: row.get(5)?,
        since: Timestamp::from_millisecond(row.get(6)?).ok(),
        reason: problem.as_ref().map(Problem::to_string),
        changed_nothing: problem.as_ref().is_some_and(Problem::changed_nothing),
        pool_ids: from_json(row, 8)?.unwrap_or_default(),
        cluster_name: row.get(9)?,
        pool_name: row.get(10)?,
        ..Entry::default()
    })
}

fn from_json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<Option<T>> {
    let json: Option<String> = row.get(column)?;
    let failure =
        |error| rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, Box::new(error));
    json.map(|json| serde_json::from_str(&json)).transpose().map_err(failure)
}

/// Takes the write lock at once; a deferred transaction would fail instead of waiting for it.
pub(super) fn write(connection: &mut Connection) -> rusqlite::Result<Transaction<'_>> {
    connection.transaction_with_behavior(TransactionBehavior::Immediate)
}

fn text(connection: &Connection, query: &str, values: &[&dyn rusqlite::ToSql]) -> Result<Option<String>> {
    Ok(connection.prepare_cached(query)?.query_row(values, |row| row.get(0)).optional()?.flatten())
}

pub(super) fn rows<T>(
    connection: &Connection,
    query: &str,
    values: &[&dyn rusqlite::ToSql],
    read: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> Result<Vec<T>> {
    Ok(connection.prepare_cached(query)?.query_map(values, read)?.collect::<Result<_, _>>()?)
}

pub(super) fn now() -> i64 {
    Timestamp::now().as_millisecond()
}
