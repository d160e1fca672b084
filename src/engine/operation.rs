//! What a running operation can do: wait, try again, record a step, and notice that it is to stop.

use std::{path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Engine, Job, State,
    journal::{Claim, Event, PendingCreate},
    queue::aborted,
};
use crate::{
    config::Replace,
    kubernetes::Turn,
    model::{Code, NewPool, Problem},
};

const MOST_ATTEMPTS: u32 = 4;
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
pub(super) enum CancelPolicy {
    /// A shutdown or an abort.
    Any,
    ShutdownOnly,
    Never,
}

/// The work's handle on its own operation.
pub struct Operation {
    engine: Engine,
    id: String,
    job: Job,
    /// Another process asks for an abort by creating this file.
    abort_request: PathBuf,
    /// `None` under `drain = "skip"`.
    turn: Option<Arc<Turn>>,
    cancel_policy: Mutex<CancelPolicy>,
    /// The last wait that was reported, and when the next may be.
    last_wait: Mutex<(String, Instant)>,
}

impl Operation {
    pub(super) fn new(engine: Engine, claim: &Claim, job: Job, turn: Option<Arc<Turn>>) -> Self {
        Self {
            engine,
            id: claim.id().to_owned(),
            abort_request: claim.abort_request(),
            job,
            turn,
            cancel_policy: Mutex::new(CancelPolicy::Any),
            last_wait: Mutex::new((String::new(), Instant::now())),
        }
    }

    pub fn settings(&self) -> &Replace {
        self.engine.settings()
    }

    pub fn ensure_running(&self) -> Result<(), Problem> {
        let cancel_policy = *self.cancel_policy.lock();
        if cancel_policy == CancelPolicy::Any && self.abort_request.exists() {
            return Err(aborted());
        }
        self.engine.ensure_running(cancel_policy)
    }

    pub(super) fn set_cancel_policy(&self, cancel_policy: CancelPolicy) {
        *self.cancel_policy.lock() = cancel_policy;
        self.turn.iter().for_each(|turn| turn.write_even_if_out_of_reach(cancel_policy == CancelPolicy::Never));
    }

    /// Whether this journal has the operation with this `id`, and knows that it is no longer running.
    pub(super) async fn knows_ended(&self, id: &str) -> bool {
        matches!(self.engine.journal().find(&self.job.cloud, id).await, Ok(Some(entry)) if entry.state != State::Running)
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
    pub async fn report_wait(&self, reason: &str) {
        if self.log_wait(reason) {
            self.journal(Event::Wait { reason: reason.to_owned() }, None).await;
        }
    }

    /// Waits until the next poll, or fails at shutdown or an abort.
    pub async fn pause(&self) -> Result<(), Problem> {
        self.sleep(self.settings().poll_interval.max(self.rate_limit_spent_for())).await
    }

    /// Waits while the cloud says that the token's rate limit is spent, unless this is no place to stop.
    pub(super) async fn await_rate_limit(&self) -> Result<(), Problem> {
        match self.rate_limit_spent_for() {
            wait if wait.is_zero() || *self.cancel_policy.lock() == CancelPolicy::Never => Ok(()),
            wait => self.sleep(wait).await,
        }
    }

    fn rate_limit_spent_for(&self) -> Duration {
        self.job.kubernetes.api().map_or_default(|api| api.pace().spent_for())
    }

    async fn sleep(&self, time: Duration) -> Result<(), Problem> {
        if time > self.settings().poll_interval * 2 {
            let reason = format!("the token's rate limit is spent for {} more seconds", time.as_secs());
            tracing::info!(reason, "waiting");
        }
        self.wait_on(tokio::time::sleep(time)).await
    }

    /// Fails at shutdown or an abort.
    pub(super) async fn wait_on(&self, event: impl Future) -> Result<(), Problem> {
        let cancel_policy = *self.cancel_policy.lock();
        self.engine.wait(cancel_policy, event).await;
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
        self.await_rate_limit().await?;
        for _ in 1..MOST_ATTEMPTS {
            match attempt().await {
                Err(problem) if problem.may_pass() => self.pause().await?,
                outcome => return outcome,
            }
        }
        attempt().await
    }

    /// Reads a write back, for as long as the cloud's reads may lag.
    pub async fn confirm<Asked>(&self, is_shown: impl Fn() -> Asked + Sync) -> Result<(), Problem>
    where
        Asked: Future<Output = Result<bool, Problem>>,
    {
        let shown = self.poll(self.settings().read_lag, || async { Ok(is_shown().await?.then_some(())) }).await?;
        shown.ok_or_else(|| Problem::new(Code::NotApplied, "the cloud accepted the update, but does not show it"))
    }

    /// The pools that earlier operations on this cluster may owe. None if the journal cannot be read.
    pub async fn pending_creates(&self) -> Vec<PendingCreate> {
        self.engine.journal().pending_creates(&self.job.cloud, &self.job.cluster).await.unwrap_or_else(|problem| {
            tracing::error!(reason = %problem, "cannot see whether an earlier operation has left a pool missing");
            Vec::new()
        })
    }

    /// Records that `pool` may have to be created, or with `None` that it no longer has to.
    pub async fn record_pending_create(&self, pool: &str, new_pool: Option<&NewPool>) {
        let event =
            new_pool.map_or(Event::PendingCreateEnded, |new| Event::PendingCreate { fields: new.fields.clone() });
        self.record(event, None).await;
        log_unrecorded(self.engine.journal().set_pending_create(&self.id, pool, new_pool.cloned()).await);
    }

    pub(super) fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Its cloud and cluster.
    pub(super) fn place(&self) -> (&str, &str) {
        (&self.job.cloud, &self.job.cluster)
    }

    /// Logs and journals a step.
    pub async fn record(&self, event: Event, request_id: Option<String>) {
        tracing::info!(step = %event, pool_id = event.pool_id(), request_id, "step");
        self.turn.iter().for_each(|turn| turn.announce("Step", &event.to_string(), false));
        *self.last_wait.lock() = (String::new(), Instant::now() + TIME_BEFORE_A_WAIT);
        self.journal(event, request_id).await;
    }

    async fn journal(&self, event: Event, request_id: Option<String>) {
        self.turn.iter().for_each(|turn| turn.set_step(&event.to_string()));
        log_unrecorded(self.engine.journal().record(&self.id, event, request_id).await);
    }
}

/// The cloud is the record, so a failing journal stops nothing.
pub(super) fn log_unrecorded(outcome: Result<(), Problem>) {
    if let Err(problem) = outcome {
        tracing::error!(reason = %problem, "a step is not in the journal");
    }
}
