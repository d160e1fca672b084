//! One change, once, and the last request wins: operations on a cluster take turns, a repeated request joins
//! the last one in the queue, and a client that hangs up cancels nothing.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use super::{
    ClusterActivity, Failure, Journal, Operation, Progress,
    account::Leftover,
    journal::{Claim, Enqueued},
    operation::CancelPolicy,
};
use crate::{
    config::Replace,
    model::{Code, Problem},
    upstream::{Budgets, Pace},
};

/// The target of the line that says why an operation stopped.
pub const FAILURE_LOG: &str = "poolshim::failure";
/// How soon another process's progress is noticed. This process's own is announced.
const JOURNAL_POLL: Duration = Duration::from_millis(250);

/// What an operation is about.
#[derive(Clone)]
pub struct Job {
    pub cloud: String,
    pub cluster: String,
    /// `None` if it changes several pools, or none.
    pub pool: Option<String>,
    /// Every id or name that stands for a pool that it replaces or removes.
    pub pool_ids: Vec<String>,
    /// For people; completes "cannot ...".
    pub summary: String,
    /// Equal for requests that ask the same of the same pool. Stored as a hash.
    pub request: Vec<u8>,
    /// Limits the calls that the work makes.
    pub pace: Arc<Pace>,
    /// The client is a program that sends a request again after a 5xx.
    pub retries_unasked: bool,
}

/// Reads the cluster's marks once the work has ended.
pub type Survey = BoxFuture<'static, Result<Vec<Leftover>, Problem>>;

#[derive(Clone)]
pub struct Engine {
    journal: Journal,
    settings: Arc<Replace>,
    budgets: Arc<Budgets>,
    /// Parks every operation.
    stop: CancellationToken,
    /// Rolls back the operations that this handle started, or parks those that are too far along.
    abort: CancellationToken,
    tasks: TaskTracker,
    ended: watch::Sender<()>,
    progress: watch::Sender<Option<Progress>>,
    /// By cloud and cluster, as this process last left them. See [`Self::activity`].
    own_activity: Arc<Mutex<HashMap<(String, String), ClusterActivity>>>,
}

impl Engine {
    pub fn new(journal: Journal, settings: Replace, stop: CancellationToken) -> Self {
        let (abort, tasks) = (CancellationToken::new(), TaskTracker::new());
        tasks.close();
        Self {
            journal,
            settings: Arc::new(settings),
            budgets: Arc::default(),
            stop,
            abort,
            tasks,
            ended: watch::Sender::new(()),
            progress: watch::Sender::new(None),
            own_activity: Arc::default(),
        }
    }

    /// The same engine, for a caller who may change their mind.
    #[must_use]
    pub fn aborted_by(&self, abort: CancellationToken) -> Self {
        Self { abort, ..self.clone() }
    }

    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty()
    }

    /// Returns once this process runs no operation.
    pub async fn idle(&self) {
        self.tasks.wait().await;
    }

    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    pub fn settings(&self) -> &Replace {
        &self.settings
    }

    /// The call budgets of every token that this process calls a cloud with.
    pub fn budgets(&self) -> Arc<Budgets> {
        self.budgets.clone()
    }

    /// The progress of whichever operation reported last.
    pub fn progress(&self) -> watch::Receiver<Option<Progress>> {
        self.progress.subscribe()
    }

    /// What a cluster's operations are doing. If the journal fails, this process still knows of its own: a client
    /// that was answered early must not take a failure for success.
    pub async fn activity(&self, cloud: &str, cluster: &str) -> ClusterActivity {
        self.journal.activity(cloud, cluster).await.unwrap_or_else(|problem| {
            tracing::error!(reason = %problem, "going on with what this process knows");
            self.own_activity.lock().get(&(cloud.to_owned(), cluster.to_owned())).cloned().unwrap_or_default()
        })
    }

    fn set_activity(&self, job: &Job, activity: ClusterActivity) {
        self.own_activity.lock().insert((job.cloud.clone(), job.cluster.clone()), activity);
    }

    pub(super) fn report(&self, progress: Progress) {
        self.progress.send_replace(Some(progress));
    }

    /// Runs `work` in the cluster's turn, or joins an operation that is doing the same.
    ///
    /// The caller must have seen the cloud accept the client's credentials for this cluster.
    /// Dropping the future does not stop the work.
    pub async fn run<Work, Outcome>(&self, job: Job, survey: Survey, work: Work) -> Result<(), Problem>
    where
        Work: FnOnce(Operation) -> Outcome + Send + 'static,
        Outcome: Future<Output = Result<(), Failure>> + Send,
    {
        let engine = self.clone();
        let task = async move {
            loop {
                let id = match engine.enqueue(&job, true).await? {
                    Enqueued::Claimed(claim) => return engine.execute(&job, claim, survey, work).await,
                    Enqueued::Joined(id) => id,
                    Enqueued::JustFailed(problem) => return Err(problem),
                };
                match engine.until(|| engine.journal.outcome(&id)).await? {
                    // Neither is a verdict on this request.
                    Err(problem) if problem.is_about_credentials() || problem.code == Code::Interrupted => {}
                    outcome => return outcome,
                }
            }
        };
        self.tasks.spawn(task.in_current_span()).await.unwrap_or_else(|_| Err(crashed()))
    }

    /// As [`run`](Self::run), but returns the operation's id as soon as the journal has it.
    pub async fn start<Work, Outcome>(&self, job: Job, survey: Survey, work: Work) -> Result<String, Problem>
    where
        Work: FnOnce(Operation) -> Outcome + Send + 'static,
        Outcome: Future<Output = Result<(), Failure>> + Send,
    {
        let engine = self.clone();
        let enqueued = async move {
            match engine.enqueue(&job, false).await? {
                Enqueued::Claimed(claim) => {
                    let id = claim.id().to_owned();
                    engine
                        .tasks
                        .clone()
                        .spawn(async move { engine.execute(&job, claim, survey, work).await }.in_current_span());
                    Ok(id)
                }
                Enqueued::Joined(id) => Ok(id),
                Enqueued::JustFailed(problem) => Err(problem),
            }
        };
        self.tasks.spawn(enqueued.in_current_span()).await.unwrap_or_else(|_| Err(crashed()))
    }

    /// `client_waits`: it will hear how the operation ends.
    async fn enqueue(&self, job: &Job, client_waits: bool) -> Result<Enqueued, Problem> {
        self.ensure_running(CancelPolicy::Any).map_err(Problem::before_any_write)?;
        let enqueued = self.journal.enqueue(job.clone(), client_waits).await.map_err(Problem::before_any_write)?;
        if let Enqueued::Joined(id) = &enqueued {
            tracing::info!(operation = id, cloud = job.cloud, cluster = job.cluster, "joined the same request");
        }
        Ok(enqueued)
    }

    #[tracing::instrument(level = "error", name = "operation", skip_all, fields(id = %claim.id(), cloud = job.cloud, cluster = job.cluster))]
    async fn execute<Outcome: Future<Output = Result<(), Failure>>>(
        &self,
        job: &Job,
        claim: Claim,
        survey: Survey,
        work: impl FnOnce(Operation) -> Outcome,
    ) -> Result<(), Problem> {
        let operation = Operation::new(self.clone(), &claim, job.clone());
        let turn = || async { operation.ensure_running().and(self.journal.turn(&claim).await) };
        let (outcome, leftovers) = match self.until(turn).await {
            Ok(()) => {
                tracing::info!(summary = job.summary, "started");
                job.pace.enforce();
                self.set_activity(job, ClusterActivity::Running);
                (work(operation).await, survey.await.ok())
            }
            Err(problem) => (Err(problem.before_any_write().into()), None),
        };
        let outcome = outcome.map_err(|failure| failure.explained(job, leftovers.as_deref()));
        let failure = outcome.as_ref().err().map(|failure| ClusterActivity::JustFailed(failure.problem.to_string()));
        self.set_activity(job, failure.unwrap_or_default());
        match &outcome {
            Ok(()) => tracing::info!(summary = job.summary, "done"),
            // The client may be gone or already answered, so this cannot wait for a response's log line.
            Err(Failure { state, problem, .. }) => {
                tracing::warn!(target: FAILURE_LOG, state = <&str>::from(state), reason = %problem, "stopped");
            }
        }
        if let Err(problem) = self.journal.finish(claim, outcome.clone(), leftovers).await {
            tracing::error!(reason = %problem, "the outcome is not in the journal");
        }
        self.ended.send_replace(());
        outcome.map_err(|failure| failure.problem)
    }

    /// Asks the journal until it has an answer.
    async fn until<T, Asked>(&self, ask: impl Fn() -> Asked) -> Result<T, Problem>
    where
        Asked: Future<Output = Result<Option<T>, Problem>>,
    {
        let mut ended = self.ended.subscribe();
        loop {
            if let Some(answer) = ask().await? {
                return Ok(answer);
            }
            self.wait(CancelPolicy::Any, tokio::time::timeout(JOURNAL_POLL, ended.changed())).await;
            self.ensure_running(CancelPolicy::Any)?;
        }
    }

    /// Fails at shutdown or an abort.
    pub async fn sleep(&self, time: Duration) -> Result<(), Problem> {
        self.wait(CancelPolicy::Any, tokio::time::sleep(time)).await;
        self.ensure_running(CancelPolicy::Any)
    }

    pub(super) async fn wait(&self, policy: CancelPolicy, wait: impl Future) {
        tokio::select! {
            _ = wait => {}
            () = self.stop.cancelled(), if policy != CancelPolicy::Never => {}
            () = self.abort.cancelled(), if policy == CancelPolicy::Any => {}
        }
    }

    pub(super) fn ensure_running(&self, policy: CancelPolicy) -> Result<(), Problem> {
        if self.stop.is_cancelled() && policy != CancelPolicy::Never {
            return Err(Problem::new(Code::Interrupted, "poolshim is shutting down"));
        }
        if self.abort.is_cancelled() && policy == CancelPolicy::Any {
            return Err(aborted());
        }
        Ok(())
    }
}

pub(super) fn aborted() -> Problem {
    Problem::new(Code::Aborted, "it was aborted")
}

fn crashed() -> Problem {
    Problem::new(Code::Internal, "the operation crashed; repeat the request")
}
