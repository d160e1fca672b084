//! The part of the loop that follows Kubernetes. It makes no call to the cloud, so its pace is the watch's.

use super::{Run, converge::MOST_FAILED_LOOKS};
use crate::{
    engine::{
        Observation, PoolStep, Progress, Replacement,
        decide::{Decision, Policy, Step, decide, with_joined_nodes},
    },
    kubernetes::{Drainer, Restore, Round, Selector, Stage},
    model::{Code, Problem, listed},
};

/// Ends a tug of war with something that keeps lifting our cordons, or putting them back.
const MOST_CORDON_CHANGES: u32 = 100;

/// The pool whose pods were last being moved off.
pub(super) struct DrainedPool {
    pub nodes: Selector,
    /// No other nodes were there to take them, and the cloud has not yet taken a write that removes it.
    has_no_successor: bool,
}

impl<R: Replacement> Run<'_, R> {
    fn decide(&self, observation: &Observation, policy: Policy) -> (Observation, Decision) {
        match self.drainer.as_ref().filter(|drainer| drainer.is_following()) {
            None => (observation.clone(), decide(observation, policy, None)),
            Some(drainer) => drainer.look(|view| {
                let observation = with_joined_nodes(observation, policy, view, &self.nodes);
                let decision = decide(&observation, policy, Some((view, &self.nodes)));
                (observation, decision)
            }),
        }
    }

    /// Does all that is due in Kubernetes before the cloud's next step, which is `expected` by the cloud's word
    /// alone. Returns that step if nothing was due, and otherwise `None`: the look is then too old to act on.
    pub(super) async fn next_cloud_step(
        &mut self,
        expected: &Step,
        observation: &Observation,
        policy: Policy<'_>,
    ) -> Result<Option<(Step, Observation)>, Problem> {
        // Time spent on the cloud must not count against pods that an earlier run has moved.
        if !self.is_draining_for(expected) {
            self.drainer.iter_mut().for_each(Drainer::start_afresh);
        }
        let (mut is_fresh, mut has_drained) = (true, false);
        loop {
            let (joined, decision) = self.decide(observation, policy);
            let is_current = self.drainer.as_ref().is_none_or(Drainer::is_current);
            match decision {
                _ if !is_current && decision.rests_on_kubernetes(&joined) => self.follow().await?,
                Decision::Stop(problem) => return Err(problem),
                Decision::Kubernetes { pool, round, batch } => {
                    has_drained = round.stage != Stage::Uncordon;
                    self.enter_stage(&joined, &pool, round.stage, batch).await?;
                    self.play(&round).await?;
                }
                Decision::Cloud(Step::Act(action)) if has_drained && action.drains().is_some() => {
                    has_drained = false;
                    self.drainer.iter().for_each(Drainer::distrust_pods);
                }
                Decision::Cloud(step) => return Ok(is_fresh.then_some((step, joined))),
            }
            is_fresh = false;
        }
    }

    fn is_draining_for(&self, step: &Step) -> bool {
        matches!((&self.stage, step), (Some((pool, stage)), Step::Act(action))
            if *stage != Stage::Uncordon && action.drains() == Some(pool))
    }

    /// Once work has begun, a control plane that restarts is waited for.
    async fn follow(&mut self) -> Result<(), Problem> {
        let Some(drainer) = &mut self.drainer else { return Ok(()) };
        for _ in 0..MOST_FAILED_LOOKS {
            match drainer.follow().await {
                Err(problem) if problem.code == Code::CannotDrain => {
                    self.operation.report_wait(&problem.to_string()).await;
                    self.operation.pause().await?;
                }
                outcome => return outcome,
            }
        }
        drainer.follow().await
    }

    async fn enter_stage(
        &mut self,
        observation: &Observation,
        pool: &str,
        stage: Stage,
        batch: Option<u32>,
    ) -> Result<(), Problem> {
        let earlier = self.stage.replace((pool.to_owned(), stage));
        if earlier == self.stage {
            return Ok(());
        }
        self.cordon_changes += u32::from(matches!(stage, Stage::Cordon | Stage::Uncordon));
        if self.cordon_changes > MOST_CORDON_CHANGES {
            return Err(Problem::new(
                Code::Contended,
                format!("something else keeps changing the cordons of {}", self.step_pool(observation, pool).part),
            ));
        }
        let is_undoing = |stage| stage == Stage::Uncordon;
        if earlier.as_ref().is_none_or(|(other, before)| other != pool || is_undoing(*before) != is_undoing(stage)) {
            self.drainer.iter_mut().for_each(Drainer::start_afresh);
            if !is_undoing(stage) {
                self.begin_drain(observation, pool, batch).await;
            }
        }
        let is_blink = stage == Stage::Move && earlier == Some((pool.to_owned(), Stage::Soak));
        let step = match stage {
            // A pod that blinks during the soak makes it a move again, which is no news.
            _ if is_blink => return Ok(()),
            Stage::Check => PoolStep::AwaitRoom,
            Stage::Cordon => PoolStep::Cordon,
            Stage::Move => batch.map_or(PoolStep::Drain, PoolStep::DrainNodes),
            Stage::Soak => PoolStep::Soak(self.operation.settings().soak),
            Stage::Uncordon => PoolStep::Uncordon,
        };
        self.record_step(observation, pool, step).await;
        Ok(())
    }

    async fn begin_drain(&mut self, observation: &Observation, pool: &str, batch: Option<u32>) {
        let (successors, Some(pool)) = (observation.successors_of(pool), observation.pool(pool)) else { return };
        let has_no_successor = !observation.has_room_without(pool, batch.unwrap_or(pool.count));
        self.drained = Some(DrainedPool { nodes: self.nodes.staying(pool), has_no_successor });
        match successors.map(|pools| pools.iter().map(|pool| pool.ready as usize).sum()) {
            Some(0) => {}
            Some(ready) => self.operation.report(Progress::Nodes { ready, needed: ready }),
            None if batch.is_none() => self.debt.record().await,
            None => {}
        }
    }

    /// Makes a round's writes, and waits for what comes of them.
    async fn play(&mut self, round: &Round) -> Result<(), Problem> {
        let Some(drainer) = &mut self.drainer else { return Ok(()) };
        self.operation.ensure_running()?;
        drainer.perform(round).await?;
        if matches!(round.stage, Stage::Move | Stage::Soak) {
            self.operation.report(Progress::Pods { evicted: drainer.evicted(), left: round.pods_left });
        }
        if !round.waits.is_empty() {
            self.operation.report_wait(&listed(&round.waits, "; ")).await;
        }
        self.operation.wait_on(drainer.changed()).await
    }

    /// Waits for one poll, or until Kubernetes has caught up with the cloud's `observation`.
    pub(super) async fn pause_for_nodes(
        &mut self,
        observation: &Observation,
        policy: Policy<'_>,
    ) -> Result<(), Problem> {
        let operation = self.operation;
        let joined = async {
            while matches!(self.decide(observation, policy).1, Decision::Cloud(Step::AwaitReady { .. })) {
                match &mut self.drainer {
                    Some(drainer) => drainer.changed().await,
                    None => std::future::pending().await,
                }
            }
        };
        tokio::select! {
            biased;
            paused = operation.pause() => paused,
            () = joined => Ok(()),
        }
    }

    /// Whether a drain has begun, in this run or an earlier one.
    pub(super) fn has_cordoned(&self) -> bool {
        self.drainer.as_ref().is_some_and(|drainer| drainer.look(|view| view.is_marked(&self.nodes.all())))
    }

    /// For a run that has stopped with this `problem`. A released pod has no controller, so none may be left.
    pub(super) async fn give_back_pods(&mut self, problem: Problem) -> Problem {
        let nodes = self.nodes.all();
        let Some(drainer) = self.drainer.as_mut().filter(|drainer| drainer.look(|view| view.has_released_pods(&nodes)))
        else {
            return problem;
        };
        match drainer.restore(&nodes, Restore::Pods, |_| true).await {
            Ok(()) => problem,
            Err(_) => {
                problem.effect("Some pods have no controller until you repeat the request, or run `poolshim ops abort`")
            }
        }
    }

    /// The cloud has taken a write that removes it, so its cordons stay whatever happens.
    pub(super) fn give_up_drained_pool(&mut self) {
        self.drained.iter_mut().for_each(|drain| drain.has_no_successor = false);
    }

    /// For a run that has stopped and will not go back: the drained pool is where its pods are known to run.
    async fn reopen_drained_pool(&mut self) -> Result<(), Problem> {
        match self.drained.as_ref().map(|drain| drain.nodes.clone()) {
            Some(nodes) => self.reopen(&nodes).await,
            None => Ok(()),
        }
    }

    pub(super) async fn reopen(&mut self, nodes: &Selector) -> Result<(), Problem> {
        let Some(drainer) = &mut self.drainer else { return Ok(()) };
        let may_wait = |reason: &str| {
            self.operation.log_wait(reason);
            !self.operation.ensure_running().is_err_and(|stop| stop.code == Code::Interrupted)
        };
        drainer.restore(nodes, Restore::Workloads, may_wait).await
    }

    /// Cordons stay, so that pods which have moved are not moved again, unless that would leave a workload
    /// down or nothing on the cloud would account for them.
    pub(super) async fn park(&mut self, problem: Problem) -> Problem {
        let problem = match problem.code {
            Code::Aborted | Code::WorkloadFailed if !self.is_reversible => {
                problem.effect("The change is too far along to roll back")
            }
            _ => problem,
        };
        if self.drained.is_none() {
            return problem;
        }
        if problem.code != Code::WorkloadFailed && !(self.replacement.is_removal() && self.is_reversible) {
            let may_go_back = self.is_reversible && self.has_cordoned();
            return if may_go_back {
                problem.effect("The drained nodes stay cordoned").hint("`poolshim ops abort` goes back")
            } else {
                problem
            };
        }
        match self.reopen_drained_pool().await {
            Ok(()) => problem.effect("The pool that was being drained stays, and is in service again"),
            Err(second) => {
                problem.effect(format!("The drained pool stays cordoned until you run `poolshim ops abort`: {second}"))
            }
        }
    }

    /// Pods that were moved off a pool with no successor have nowhere to stay, whatever stopped the run.
    pub(super) async fn reopen_pool_with_no_successor(&mut self) -> Result<(), Problem> {
        if self.drained.as_ref().is_some_and(|drained| drained.has_no_successor) {
            self.reopen_drained_pool().await?;
            self.drained = None;
            if !self.debt.is_owed() {
                self.debt.erase().await;
            }
        }
        Ok(())
    }
}
