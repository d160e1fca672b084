//! What a running operation can do: wait, try again, record a step, and notice that it is to stop.

use std::{path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Engine,
    journal::{Claim, gap},
    turns::aborted,
};
use crate::{
    config::Replace,
    model::{Code, Problem},
    upstream::Pace,
};

const MOST_ATTEMPTS: u32 = 4;
const LEAST_TIME_TO_SHOW: Duration = Duration::from_secs(2);
/// A wait that is over sooner than this after a step is not worth a line.
const TIME_BEFORE_A_WAIT: Duration = Duration::from_secs(1);
const TIME_BETWEEN_WAITS: Duration = Duration::from_secs(3);

/// How far a wait has come.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    Nodes { ready: usize, needed: usize },
    Pods { evicted: usize, left: usize },
}

/// What may end an operation early.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Heed {
    Everything,
    /// An abort does not stop the rollback that it asked for.
    Shutdown,
    Nothing,
}

/// The work's handle on its own operation.
pub struct Operation {
    engine: Engine,
    id: String,
    /// Another process asks for an abort by creating this file.
    abort_request: PathBuf,
    pace: Arc<Pace>,
    heed: Mutex<Heed>,
    /// The last wait that was reported, and when the next may be.
    last_wait: Mutex<(String, Instant)>,
}

impl Operation {
    pub(super) fn new(engine: Engine, claim: &Claim, pace: Arc<Pace>) -> Self {
        Self {
            engine,
            id: claim.id().to_owned(),
            abort_request: claim.abort_request(),
            pace,
            heed: Mutex::new(Heed::Everything),
            last_wait: Mutex::new((String::new(), Instant::now())),
        }
    }

    pub fn settings(&self) -> &Replace {
        self.engine.settings()
    }

    pub fn ensure_running(&self) -> Result<(), Problem> {
        let heed = *self.heed.lock();
        if heed == Heed::Everything && self.abort_request.exists() {
            return Err(aborted());
        }
        self.engine.ensure_running(heed)
    }

    pub(super) fn heed(&self, heed: Heed) {
        *self.heed.lock() = heed;
    }

    pub(super) fn report(&self, progress: Progress) {
        self.engine.report(progress);
    }

    /// Logs what is being waited for, unless that is no news or would flood the log. Returns whether it did.
    pub(super) fn log_wait(&self, reason: &str) -> bool {
        let (mut last, now) = (self.last_wait.lock(), Instant::now());
        let is_news = last.0 != reason && now >= last.1;
        if is_news {
            *last = (reason.to_owned(), now + TIME_BETWEEN_WAITS);
            tracing::info!(reason, "waiting");
        }
        is_news
    }

    /// As [`Self::log_wait`], and for `ops show` too.
    pub(super) async fn report_wait(&self, reason: &str) {
        if self.log_wait(reason) {
            self.journal(&format!("wait: {reason}"), None).await;
        }
    }

    /// Waits until the next poll, or fails at shutdown or an abort.
    pub async fn pause(&self) -> Result<(), Problem> {
        self.sleep(self.pace.pause(self.settings().poll_interval)).await
    }

    /// Waits until the caller's rate limit has room for another step, unless this is no place to stop.
    pub(super) async fn make_room(&self) -> Result<(), Problem> {
        match self.pace.until_room(self.settings().poll_interval) {
            wait if wait.is_zero() || *self.heed.lock() == Heed::Nothing => self.ensure_running(),
            wait => self.sleep(wait).await,
        }
    }

    async fn sleep(&self, time: Duration) -> Result<(), Problem> {
        if time > self.settings().poll_interval * 2 {
            tracing::info!(seconds = time.as_secs(), "waiting, to spare the token's rate limit");
        }
        self.wait_on(tokio::time::sleep(time)).await
    }

    /// Fails at shutdown or an abort.
    pub(super) async fn wait_on(&self, event: impl Future) -> Result<(), Problem> {
        let heed = *self.heed.lock();
        self.engine.wait(heed, event).await;
        self.ensure_running()
    }

    /// Polls until `read` has something. `None` if `limit` passes first.
    pub async fn poll<T, Read>(&self, limit: Duration, read: impl Fn() -> Read) -> Result<Option<T>, Problem>
    where
        Read: Future<Output = Result<Option<T>, Problem>>,
    {
        let start = Instant::now();
        loop {
            let found = read().await?;
            if found.is_some() || start.elapsed() >= limit {
                return Ok(found);
            }
            self.pause().await?;
        }
    }

    /// Polls for up to `ready_timeout`. `shortfall` says what is the matter if that passes.
    pub async fn wait_for<T, Read>(&self, shortfall: &str, read: impl Fn() -> Read) -> Result<T, Problem>
    where
        Read: Future<Output = Result<Option<T>, Problem>>,
    {
        let late = || Problem::new(Code::NotReady, format!("{shortfall} after `replace.ready_timeout`"));
        self.poll(self.settings().ready_timeout, read).await?.ok_or_else(late)
    }

    /// Tries again after a passing fault. `attempt` must start from a fresh read.
    pub async fn persist<T, Attempt>(&self, attempt: impl Fn() -> Attempt) -> Result<T, Problem>
    where
        Attempt: Future<Output = Result<T, Problem>>,
    {
        self.make_room().await?;
        for _ in 1..MOST_ATTEMPTS {
            match attempt().await {
                Err(problem) if problem.is_transient() => self.pause().await?,
                outcome => return outcome,
            }
        }
        attempt().await
    }

    /// Reads a write back, allowing the cloud a few polls to show it.
    pub async fn confirm<Asked>(&self, is_shown: impl Fn() -> Asked + Sync) -> Result<(), Problem>
    where
        Asked: Future<Output = Result<bool, Problem>>,
    {
        let limit = (self.settings().poll_interval * 3).max(LEAST_TIME_TO_SHOW);
        let shown = self.poll(limit, || async { Ok(is_shown().await?.then_some(())) }).await?;
        shown.ok_or_else(|| Problem::new(Code::NotApplied, "the cloud accepted the update, but does not show it"))
    }

    /// Waits for the `outcome` of a write that the cloud has taken, and returns its id for the caller
    /// to record. If that fails or is cut short, the write is recorded here.
    pub async fn see_through(
        &self,
        request_id: Option<String>,
        outcome: impl Future<Output = Result<(), Problem>>,
    ) -> Result<Option<String>, Problem> {
        let Err(problem) = outcome.await else { return Ok(request_id) };
        self.record("send a change that was not seen to succeed", request_id).await;
        Err(problem)
    }

    /// Keeps a `delete-first` that was cut off parked, whatever becomes of this operation.
    pub async fn leave_noted_pool_missing(&self) {
        self.record(gap::STAYS_OPEN, None).await;
    }

    /// Logs and journals a step. The cloud is the record, so a failing journal stops nothing.
    pub async fn record(&self, step: &str, request_id: Option<String>) {
        tracing::info!(step, request_id, "step");
        *self.last_wait.lock() = (String::new(), Instant::now() + TIME_BEFORE_A_WAIT);
        self.journal(step, request_id).await;
    }

    async fn journal(&self, step: &str, request_id: Option<String>) {
        if let Err(problem) = self.engine.journal().record_step(&self.id, step, request_id).await {
            tracing::error!(reason = problem.message, "a step is not in the journal");
        }
    }
}
