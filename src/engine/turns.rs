//! One change, once: a repeated request joins the running one, operations on a cluster take turns,
//! and a client that hangs up cancels nothing.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use super::{
    Failure, Journal, Operation, Progress, Survey,
    journal::{Admission, Claim},
    operation::Heed,
};
use crate::{
    config::Replace,
    model::{Code, NOTHING_CHANGED, Problem},
    upstream::Pace,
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
    pub pool: Option<String>,
    /// For people; completes "cannot ...".
    pub summary: String,
    /// Equal for requests that ask the same of the same cluster and pool. Stored as a hash.
    pub request: Vec<u8>,
    /// Of the calls that the work makes.
    pub pace: Arc<Pace>,
    /// The client is a program that sends a request again after a 5xx.
    pub retries_unasked: bool,
}

#[derive(Clone)]
pub struct Engine {
    journal: Journal,
    settings: Arc<Replace>,
    /// Parks every operation.
    stop: CancellationToken,
    /// Rolls back the operations that this handle started, or parks those that are too far along.
    abort: CancellationToken,
    tasks: TaskTracker,
    ended: watch::Sender<()>,
    progress: watch::Sender<Option<Progress>>,
}

impl Engine {
    pub fn new(journal: Journal, settings: Replace, stop: CancellationToken) -> Self {
        let (abort, tasks) = (CancellationToken::new(), TaskTracker::new());
        tasks.close();
        Self {
            journal,
            settings: Arc::new(settings),
            stop,
            abort,
            tasks,
            ended: watch::Sender::new(()),
            progress: watch::Sender::new(None),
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

    /// Of whichever operation reported last.
    pub fn progress(&self) -> watch::Receiver<Option<Progress>> {
        self.progress.subscribe()
    }

    pub(super) fn report(&self, progress: Progress) {
        self.progress.send_replace(Some(progress));
    }

    /// Runs `work` in the cluster's turn, or joins an operation that is doing the same.
    ///
    /// The caller must have seen the cloud accept the client's credentials for this cluster.
    /// Dropping the future does not stop the work.
    pub async fn run<Work, Outcome>(&self, job: Job, survey: Arc<dyn Survey>, work: Work) -> Result<(), Problem>
    where
        Work: FnOnce(Operation) -> Outcome + Send + 'static,
        Outcome: Future<Output = Result<(), Failure>> + Send,
    {
        let engine = self.clone();
        let task = async move {
            loop {
                let id = match engine.admit(&job, true).await? {
                    Admission::Claimed(claim) => return engine.carry_out(&job, claim, &*survey, work).await,
                    Admission::Joined(id) => id,
                    Admission::JustFailed(problem) => return Err(problem),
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
    pub async fn start<Work, Outcome>(&self, job: Job, survey: Arc<dyn Survey>, work: Work) -> Result<String, Problem>
    where
        Work: FnOnce(Operation) -> Outcome + Send + 'static,
        Outcome: Future<Output = Result<(), Failure>> + Send,
    {
        let engine = self.clone();
        let admission = async move {
            match engine.admit(&job, false).await? {
                Admission::Claimed(claim) => {
                    let id = claim.id().to_owned();
                    engine
                        .tasks
                        .clone()
                        .spawn(async move { engine.carry_out(&job, claim, &*survey, work).await }.in_current_span());
                    Ok(id)
                }
                Admission::Joined(id) => Ok(id),
                Admission::JustFailed(problem) => Err(problem),
            }
        };
        self.tasks.spawn(admission.in_current_span()).await.unwrap_or_else(|_| Err(crashed()))
    }

    /// `client_waits`: it will hear how the operation ends.
    async fn admit(&self, job: &Job, client_waits: bool) -> Result<Admission, Problem> {
        self.ensure_running(Heed::Everything).map_err(|problem| problem.and(NOTHING_CHANGED))?;
        let admission =
            self.journal.admit(job.clone(), client_waits).await.map_err(|problem| problem.and(NOTHING_CHANGED))?;
        if let Admission::Joined(id) = &admission {
            tracing::info!(operation = id, cloud = job.cloud, cluster = job.cluster, "joined the same request");
        }
        Ok(admission)
    }

    #[tracing::instrument(level = "error", name = "operation", skip_all, fields(id = %claim.id(), cloud = job.cloud, cluster = job.cluster))]
    async fn carry_out<Outcome: Future<Output = Result<(), Failure>>>(
        &self,
        job: &Job,
        claim: Claim,
        survey: &dyn Survey,
        work: impl FnOnce(Operation) -> Outcome,
    ) -> Result<(), Problem> {
        let operation = Operation::new(self.clone(), &claim, job.pace.clone());
        let turn = || async { operation.ensure_running().and(self.journal.turn(&claim).await) };
        let (outcome, leftovers) = match self.until(turn).await {
            Ok(()) => {
                tracing::info!(summary = job.summary, "started");
                (work(operation).await, survey.leftovers(&job.cluster).await.ok())
            }
            Err(problem) => (Err(problem.and(NOTHING_CHANGED).into()), None),
        };
        let outcome = outcome.map_err(|failure| failure.explained(job, leftovers.as_deref()));
        match &outcome {
            Ok(()) => tracing::info!(summary = job.summary, "done"),
            // The client may be gone or already answered, so this cannot wait for a response's log line.
            Err(Failure { state, problem, .. }) => {
                tracing::warn!(target: FAILURE_LOG, state = <&str>::from(state), reason = problem.message, "stopped");
            }
        }
        if let Err(problem) = self.journal.finish(claim, outcome.clone(), leftovers).await {
            tracing::error!(reason = problem.message, "the outcome is not in the journal");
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
            self.wait(Heed::Everything, tokio::time::timeout(JOURNAL_POLL, ended.changed())).await;
            self.ensure_running(Heed::Everything)?;
        }
    }

    pub(super) async fn wait(&self, heed: Heed, wait: impl Future) {
        tokio::select! {
            _ = wait => {}
            () = self.stop.cancelled(), if heed != Heed::Nothing => {}
            () = self.abort.cancelled(), if heed == Heed::Everything => {}
        }
    }

    pub(super) fn ensure_running(&self, heed: Heed) -> Result<(), Problem> {
        if self.stop.is_cancelled() && heed != Heed::Nothing {
            return Err(Problem::new(Code::Interrupted, "poolshim is shutting down"));
        }
        if self.abort.is_cancelled() && heed == Heed::Everything {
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
