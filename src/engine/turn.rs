//! Turns among machines. The journal orders the operations that share it, and the cluster's Lease orders the rest.

use jiff::Timestamp;

use super::{Engine, Failure, Job, Operation, OutdatedState, State, operation::log_unrecorded};
use crate::{
    kubernetes::{Kubernetes, Outcome, Participant, Turn},
    model::{Code, Problem, printable},
};

/// How many renewals in a row may fail, each after its own retries, while another machine has the turn.
const MOST_FAILED_RENEWALS: u32 = 12;

impl Job {
    /// The operation with this `id`, as the Lease shows it.
    pub(super) fn participant(&self, id: &str) -> Participant {
        Participant {
            id: id.to_owned(),
            cluster: self.cluster.clone(),
            pool: self.pool.clone(),
            pool_name: self.pool_name.clone(),
            pool_ids: self.pool_ids.clone(),
            summary: self.summary.clone(),
            step: "checking the change".to_owned(),
            ..Participant::default()
        }
    }
}

impl Operation {
    /// Returns once no operation of another machine is ahead, or at once if the Lease is out of reach.
    pub(super) async fn await_turn(&self, turn: &Turn) -> Result<(), Problem> {
        let mut failures = 0;
        loop {
            match turn.renew().await {
                Ok(None) => {
                    self.take_over_from(turn).await;
                    return self.ensure_running();
                }
                Ok(Some(holder)) if self.knows_ended(&holder.id).await => {
                    turn.lease().note_end(&holder);
                    continue;
                }
                Ok(Some(Participant { runner, summary, .. })) => {
                    failures = 0;
                    let reason = format!("{runner} has the turn on this cluster, to {summary}");
                    self.report_wait(&printable(&reason)).await;
                }
                Err(problem) if !turn.has_joined() => {
                    tracing::debug!(reason = %problem, "going on without the Lease");
                    return Ok(());
                }
                Err(problem) if failures == MOST_FAILED_RENEWALS || problem.is_about_credentials() => {
                    return Err(problem.during("cannot see whether another machine's change has ended"));
                }
                Err(_) => failures += 1,
            }
            self.wait_on(tokio::time::sleep(turn.lease().interval())).await?;
        }
    }

    /// The cloud's reads may not yet show the last writes of the operation before this one.
    async fn take_over_from(&self, turn: &Turn) {
        let Some(predecessor) = turn.predecessor() else { return };
        if self.engine().note_writes_of(self.place(), &predecessor).await {
            // Even if this one writes nothing, the next goes by its word alone.
            turn.set_outdated(predecessor.outdated);
        }
    }
}

impl Engine {
    /// For a request that may be forwarded, and so would never take the Lease. A lagging read may show nothing yet of
    /// a change that another machine has begun.
    pub async fn hear_of_other_machines(&self, cloud: &str, cluster: &str, kubernetes: Kubernetes) {
        let Some(lease) = self.lease(kubernetes) else { return };
        let Some(queue) = lease.glance().await else { return };
        let running = queue.operations.first().filter(|running| !running.outdated.is_empty());
        let last = running.or(queue.last_writer().map(|last| &last.operation));
        if let Some(last) = last.filter(|last| last.cluster == cluster) {
            self.note_writes_of((cloud, cluster), last).await;
        }
    }

    /// Returns whether reads may still show what those writes have replaced.
    async fn note_writes_of(&self, (cloud, cluster): (&str, &str), operation: &Participant) -> bool {
        let age = Timestamp::now().duration_since(operation.renewed).try_into().unwrap_or_default();
        let lag = self.settings().read_lag.saturating_sub(age);
        if lag.is_zero() || operation.outdated.is_empty() {
            return false;
        }
        // The journal has its own operations' notes already.
        if !matches!(self.journal().find(cloud, &operation.id).await, Ok(Some(_))) {
            let state =
                |(pool, digest): &(String, String)| OutdatedState { pool: pool.clone(), digest: digest.clone() };
            let outdated = operation.outdated.iter().map(state).collect();
            log_unrecorded(self.journal().set_outdated_states(cloud, cluster, outdated, lag, Vec::new()).await);
        }
        true
    }
}

/// For an operation whose work was dropped because another has its turn.
pub(super) fn taken_over() -> Failure {
    let reason = "this process did not renew its Lease in time, and another poolshim has taken over the cluster";
    Failure::unmarked(Problem::new(Code::Contended, reason).hint("`poolshim ops list` shows what that one is doing"))
}

/// Says who asked, if the operation was aborted from another machine.
pub(super) fn credited(failure: Failure, turn: &Turn) -> Failure {
    match turn.aborted_by().filter(|_| failure.problem.code == Code::Aborted) {
        Some(runner) => failure.map(|problem| problem.effect(format!("The abort came from {}", printable(&runner)))),
        None => failure,
    }
}

/// Tells other machines, and the cluster's events, how the operation has ended.
pub(super) async fn leave(turn: &Turn, job: &Job, outcome: &Result<(), Failure>) {
    let (state, reason) = match outcome {
        Ok(()) => (State::Done, None),
        Err(failure) => (failure.state, Some(failure.problem.to_string())),
    };
    let event = match state {
        State::Done => "Done",
        State::RolledBack => "RolledBack",
        State::Parked => "Parked",
        _ => "Failed",
    };
    turn.announce(event, reason.as_ref().unwrap_or(&job.summary), reason.is_some());
    let changed_nothing = outcome.as_ref().is_err_and(|failure| failure.problem.changed_nothing());
    turn.leave(Outcome { state: <&str>::from(state).to_owned(), reason, changed_nothing }).await;
}
