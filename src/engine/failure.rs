//! How an operation ended, if not well. Pure.

use super::{
    account::{Leftover, LeftoverKind, describe_billed},
    journal::State,
    queue::Job,
};
use crate::model::Problem;

#[derive(Clone, Debug)]
pub struct Failure {
    pub state: State,
    pub problem: Problem,
    /// It has left a pool missing or cordoned, which may be more than marks can show.
    is_unmarked: bool,
}

impl Failure {
    pub fn new(state: State, problem: Problem) -> Self {
        Self { state, problem, is_unmarked: false }
    }

    /// Parked, whatever the marks say.
    pub(super) fn unmarked(problem: Problem) -> Self {
        Self { state: State::Parked, problem, is_unmarked: true }
    }

    #[must_use]
    pub fn map(self, change: impl FnOnce(Problem) -> Problem) -> Self {
        Self { problem: change(self.problem), ..self }
    }

    /// `leftovers` are the cluster's marks afterwards, if they could be read.
    pub(super) fn explained(self, job: &Job, leftovers: Option<&[Leftover]>) -> Self {
        let failure = self.map(|problem| problem.during(format!("cannot {}", job.summary)));
        if failure.state != State::Parked {
            return failure;
        }
        let is_unfinished = |leftover: &Leftover| leftover.kind != LeftoverKind::Held;
        let cost = match leftovers {
            Some(leftovers) if leftovers.iter().any(is_unfinished) => {
                format!("{} are billed", describe_billed(leftovers.iter().flat_map(|leftover| &leftover.billed)))
            }
            _ if failure.is_unmarked => return failure,
            Some(_) => return Self { state: State::Failed, ..failure },
            None => "two pools may be billed".to_owned(),
        };
        failure.map(|problem| {
            problem.effect(format!("The change is parked, and {cost}")).hint("Repeat the request to carry on")
        })
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        // After a transient fault a write may have happened: unsettled, until marks show otherwise.
        Self::new(if problem.is_transient() { State::Parked } else { State::Failed }, problem)
    }
}
