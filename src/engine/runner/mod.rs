//! Works until the goal is reached, or else rolls back or parks.

mod attempts;
mod converge;
mod debt;
mod pods;

use self::{debt::Debt, pods::DrainedPool};
use super::{
    decide::{Nodes, goes_back},
    operation::CancelPolicy,
};
use crate::{
    engine::{Event, Failure, Observation, Operation, Part, PoolStep, Replacement, State, StepPool},
    kubernetes::{Drainer, Stage},
    model::{Code, Goal, Problem},
};

/// Succeeds only once the cloud shows the `goal`: exactly one pool, as wanted, or none if it is to be removed.
pub async fn carry_out<R: Replacement>(replacement: &R, goal: Goal, operation: &Operation) -> Result<(), Failure> {
    let mut run = Run {
        replacement,
        operation,
        name: replacement.ids()[0].clone(),
        first_goal: goal,
        drainer: Drainer::new(replacement.kubernetes(), operation.settings()),
        nodes: Nodes::default(),
        stage: None,
        cordon_changes: 0,
        has_begun: false,
        is_reversible: true,
        has_moved_a_batch: None,
        deleted_unseen: Vec::new(),
        drained: None,
        debt: Debt::recall(replacement.ids(), operation).await,
    };
    let outcome = match run.converge(goal).await {
        Ok(()) => Ok(()),
        Err(problem) => run.stop(problem).await,
    };
    operation.set_cancel_policy(CancelPolicy::Any);
    outcome
}

struct Run<'a, R> {
    replacement: &'a R,
    operation: &'a Operation,
    /// What its user calls the pool.
    name: String,
    /// The request's, as opposed to that of a rollback.
    first_goal: Goal,
    /// `None` under `drain = "skip"`.
    drainer: Option<Drainer>,
    /// As of the last look.
    nodes: Nodes,
    /// What was last done in Kubernetes, and to which pool.
    stage: Option<(String, Stage)>,
    cordon_changes: u32,
    /// Whether the checks have passed, so that writes may have been made.
    has_begun: bool,
    is_reversible: bool,
    /// See [`Observation::has_moved_a_batch`].
    has_moved_a_batch: Option<bool>,
    /// The cloud has accepted the deletion of these pools, and has not been seen removing them.
    deleted_unseen: Vec<String>,
    drained: Option<DrainedPool>,
    debt: Debt<'a>,
}

impl<R: Replacement> Run<'_, R> {
    /// The observed pool with this `id`, as a step names it.
    fn step_pool(&self, observation: &Observation, id: &str) -> StepPool {
        let part = observation.pool(id).map_or(Part::Old, |pool| observation.part_of(pool));
        StepPool { name: self.name.clone(), part, id: Some(id.to_owned()) }
    }

    async fn record_step(&self, observation: &Observation, pool: &str, step: PoolStep) {
        self.operation.record(Event::Step { pool: self.step_pool(observation, pool), step }, None).await;
    }

    /// Leaves the cluster as safe as it can after this `problem`, and says how.
    async fn stop(&mut self, problem: Problem) -> Result<(), Failure> {
        if !self.has_begun {
            return Err(Failure::new(State::Failed, problem.before_any_write()));
        }
        let reopened = self.reopen_pool_with_no_successor().await;
        if self.debt.is_owed() {
            // The debt's own hints cover a pool that stays cordoned.
            return Err(self.debt.failure(problem));
        }
        if let Err(second) = reopened {
            let problem = problem
                .effect(format!("The pool cannot be uncordoned: {second}"))
                .hint("Its nodes stay cordoned until you repeat the request, or run `poolshim ops abort`");
            return Err(Failure::unmarked(problem));
        }
        if !self.is_reversible
            || !goes_back(problem.code, self.has_moved_a_batch.unwrap_or_else(|| self.has_cordoned()))
        {
            return Err(Failure::new(State::Parked, self.park(problem).await));
        }
        self.roll_back(problem).await
    }

    async fn roll_back(&mut self, problem: Problem) -> Result<(), Failure> {
        let drained = self.drained.as_ref().filter(|_| problem.code == Code::WorkloadFailed);
        let known_good = drained.map(|drained| drained.nodes.clone());
        self.operation.record(Event::RollBack, None).await;
        let Err(second) = self.converge(Goal::Original).await else {
            let problem = problem.effect("The change was rolled back, and the pool is as it was");
            return Err(Failure::new(State::RolledBack, problem));
        };
        if let Some(nodes) = known_good {
            // The failing pods must not stay where they are. The hint below covers a failure here.
            self.reopen(&nodes).await.ok();
        }
        if !self.debt.is_owed() {
            let problem = problem.effect(format!("The rollback stopped too: {}", self.park(second).await));
            let hint =
                if self.is_reversible { "`poolshim ops abort` tries it again" } else { "The only way is forward" };
            return Err(Failure::new(State::Parked, problem.hint(hint)));
        }
        // Someone deleted the old pool as the rollback deleted the new. Forward is the only way to have one.
        let Err(third) = self.converge(Goal::Wanted).await else { return Ok(()) };
        let problem = problem
            .effect(format!("The rollback stopped too: {second}"))
            .effect(format!("Making the new pool again stopped too: {third}"));
        Err(self.debt.failure(problem))
    }
}
