//! One change, once, and the last request wins: operations on a cluster take turns, a repeated request joins
//! the last one in the queue, and a client that hangs up cancels nothing.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use super::{
    ClusterActivity, Failure, Journal, Operation, Progress, State,
    account::Leftover,
    activity::OwnActivity,
    journal::{Claim, Enqueued},
    operation::CancelPolicy,
    turn,
};
use crate::{
    config::Replace,
    kubernetes::{Kubernetes, Lease, Renewals, Turn},
    model::{Code, Problem},
    upstream::Budgets,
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
    /// What its user calls the cluster, if that is known.
    pub cluster_name: Option<String>,
    /// `None` if it changes several pools, or none.
    pub pool: Option<String>,
    pub pool_name: Option<String>,
    /// Every id or name that stands for a pool that it replaces or removes.
    pub pool_ids: Vec<String>,
    /// For people; completes "cannot ...".
    pub summary: String,
    /// Equal for requests that ask the same of the same pool. Stored as a hash.
    pub request: Vec<u8>,
    /// The cluster's, for its Lease. Its `api` is the one that the work calls.
    pub kubernetes: Kubernetes,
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
    own_activity: Arc<OwnActivity>,
    renewals: Arc<Mutex<Renewals>>,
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
            renewals: Arc::default(),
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

    /// What a cluster's operations are doing.
    pub async fn activity(&self, cloud: &str, cluster: &str) -> ClusterActivity {
        match self.journal.activity(cloud, cluster).await {
            Ok(ClusterActivity::Quiet) => {
                self.own_activity.forget_failure(cloud, cluster);
                ClusterActivity::Quiet
            }
            Ok(activity) => activity,
            Err(problem) => {
                tracing::error!(reason = %problem, "going on with what this process knows");
                self.own_activity.tell(cloud, cluster)
            }
        }
    }

    /// `None` under `drain = "skip"`.
    pub fn lease(&self, kubernetes: Kubernetes) -> Option<Lease> {
        Lease::new(kubernetes, &self.settings, self.renewals.clone())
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
                Enqueued::Joined(id) => {
                    engine.own_activity.set_joined(&job);
                    Ok(id)
                }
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
        let abort = self.abort.child_token();
        let lease = self.lease(job.kubernetes.clone());
        let turn = lease.map(|lease| Turn::new(lease, job.participant(claim.id()), abort.clone()));
        let operation = Operation::new(self.aborted_by(abort), &claim, job.clone(), turn.clone());
        let (outcome, leftovers) = match self.await_turn(&operation, job, &claim, turn.as_deref()).await {
            Ok(()) => {
                tracing::info!(summary = job.summary, "started");
                let work = Box::pin(async { (work(operation).await, survey.await.ok()) });
                match &turn {
                    Some(turn) => {
                        turn.announce("Started", &job.summary, false);
                        turn.hold(work).await.unwrap_or_else(|| (Err(turn::taken_over()), None))
                    }
                    None => work.await,
                }
            }
            Err(problem) => (Err(Failure::new(State::Failed, problem.before_any_write())), None),
        };
        let mut outcome = outcome.map_err(|failure| failure.explained(job, leftovers.as_deref()));
        if let Some(turn) = &turn {
            outcome = outcome.map_err(|failure| turn::credited(failure, turn));
            turn::leave(turn, job, &outcome).await;
        }
        let failure = outcome.as_ref().err().map(|failure| ClusterActivity::JustFailed(failure.problem.to_string()));
        self.own_activity.set(job, failure.unwrap_or_default());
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

    /// Waits for the earlier operations of this journal, and then for those of other machines.
    async fn await_turn(
        &self,
        operation: &Operation,
        job: &Job,
        claim: &Claim,
        turn: Option<&Turn>,
    ) -> Result<(), Problem> {
        self.until(|| async { operation.ensure_running().and(self.journal.turn(claim).await) }).await?;
        job.kubernetes.api().iter().for_each(|api| api.pace().enforce());
        self.own_activity.set(job, ClusterActivity::Running);
        match turn {
            Some(turn) => operation.await_turn(turn).await,
            None => Ok(()),
        }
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
