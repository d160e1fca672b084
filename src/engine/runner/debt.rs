//! The pool that a run owes its user once it has removed the old one ahead of its successor.
//!
//! `delete-first` does that on purpose. It also happens when someone deletes the new pool just as poolshim
//! deletes the old, since no cloud takes a conditional delete. Either way the cloud may then show nothing of
//! the pool, so its description is kept in the journal, and the operation stays parked while it is there.

use crate::{
    engine::{Failure, Observation, Operation, PendingCreate, Role, State},
    model::{NewPool, Problem},
};

pub(super) struct Debt<'a> {
    operation: &'a Operation,
    /// The id under which the journal has the pool, or will have.
    pool: String,
    /// The wanted pool, from the last look that could describe it.
    new_pool: Option<NewPool>,
    /// What the journal has, and whether it is this operation that put it there.
    recorded: Option<(NewPool, bool)>,
    is_owed: bool,
    has_successor: bool,
}

impl<'a> Debt<'a> {
    /// Takes over what an earlier operation owed on the pool with these `ids`.
    pub async fn recall(ids: &[String], operation: &'a Operation) -> Self {
        let earlier = operation.pending_creates().await.into_iter().find(|pending| ids.contains(&pending.pool));
        let (pool, new_pool) = earlier.map(|pending| (pending.pool, pending.new_pool)).unzip();
        Self {
            operation,
            pool: pool.unwrap_or_else(|| ids[0].clone()),
            recorded: new_pool.clone().map(|new_pool| (new_pool, false)),
            is_owed: new_pool.is_some(),
            new_pool,
            has_successor: false,
        }
    }

    pub fn is_owed(&self) -> bool {
        self.is_owed
    }

    /// Whether stopping now would leave the user with no pool.
    pub fn is_uncovered(&self) -> bool {
        self.is_owed && !self.has_successor
    }

    pub fn new_pool(&self) -> Option<&NewPool> {
        self.new_pool.as_ref()
    }

    /// Takes in a look, measured against the request's goal.
    pub fn observe(&mut self, observation: &Observation, has_begun: bool) {
        self.new_pool = observation.new_pool.clone().or(self.new_pool.take());
        self.has_successor = observation.kept().is_some_and(|kept| kept.fits);
        // The earlier operation got no further than its drain.
        if !has_begun && observation.kept().is_some_and(|old| !old.fits && old.count > 0) {
            self.is_owed = false;
        }
    }

    /// To be called before the write that may leave no pool, or on seeing that one has.
    pub async fn incur(&mut self) {
        self.is_owed = true;
        self.has_successor = false;
        self.record().await;
    }

    /// Puts the pool's description in the journal. Where pools bear no marks, only that keeps a run parked
    /// that dies in its drain.
    pub async fn record(&mut self) {
        let Some(new_pool) = &self.new_pool else { return };
        if self.recorded.as_ref().is_none_or(|(recorded, is_own)| !is_own || recorded != new_pool) {
            self.operation.record_pending_create(&self.pool, Some(new_pool)).await;
            self.recorded = Some((new_pool.clone(), true));
        }
    }

    /// Keeps the journal's record until the successor is marked or ready, and so tells of the change itself.
    pub async fn review(&mut self, observation: &Observation) {
        match observation.kept().filter(|kept| kept.fits) {
            _ if !self.is_owed => {}
            Some(new) if new.role == Role::Incoming || new.ready >= observation.target => self.erase().await,
            _ => self.record().await,
        }
    }

    pub async fn erase(&mut self) {
        if self.recorded.take().is_some() {
            self.operation.record_pending_create(&self.pool, None).await;
        }
    }

    /// For a run that stops in debt.
    pub fn failure(&self, problem: Problem) -> Failure {
        let warning = "The old pool was deleted first, so its pods may have no nodes until the new ones are ready";
        match (&self.recorded, self.has_successor) {
            (None, _) => Failure::new(State::Parked, problem.effect(warning)),
            (Some(_), true) => Failure::unmarked(
                problem
                    .effect(warning)
                    .hint("Repeat the request to wait for them, or clear this with `poolshim ops abort`"),
            ),
            (Some((new_pool, _)), false) => Failure::unmarked(PendingCreate::explain(problem, &new_pool.fields)),
        }
    }
}
