//! Replaces and removes pools, on any cloud.
//!
//! [`decide`] says what to do next from an [`observation`] of the cloud and Kubernetes, and [`runner`] does it
//! through a back end's [`Replacement`]. [`queue`] runs each request once, as an [`operation`] in its [`turn`],
//! and the [`journal`] records it. [`recovery`] finishes or undoes what was left halfway.

mod account;
mod activity;
mod checks;
mod decide;
mod diagnosis;
mod examination;
mod failure;
mod journal;
mod observation;
mod operation;
mod outline;
mod planning;
mod queue;
mod recovery;
mod replacement;
mod runner;
mod turn;

#[cfg(test)]
pub use self::decide::{Policy, Step, next_step};
pub use self::{
    account::{Account, Billed, Holds, Leftover, LeftoverKind, PoolSummary, describe_billed},
    checks::{SURGE_HINT, forecast, preview, require_another_pool},
    decide::Action,
    diagnosis::{Diagnosis, PoolDiagnosis},
    examination::{Allowance, Examination, ExaminedPool, Moves, Quota, Rehearsal, rehearse},
    failure::Failure,
    journal::{
        ClusterActivity, Entry, Event, Journal, OutdatedState, Part, PendingCreate, PoolStep, RecordedStep, State,
        StepPool,
    },
    observation::{CloudNode, Member, Observation, Role},
    operation::{Operation, Progress},
    outline::{NodeCounts, Outline, Overlap},
    planning::{Planning, PoolRemoval, RenumberedPool},
    queue::{Engine, FAILURE_LOG, Job, Survey},
    recovery::{Recovery, Scope, identify as identify_cluster},
    replacement::{NewNodes, Replacement},
    runner::carry_out,
};
