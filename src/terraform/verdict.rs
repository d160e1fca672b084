//! What the checks at plan time make of a change.

use crate::{
    model::{Code, Problem},
    terraform::{
        Connection, Diagnostic, ResourceChange,
        report::{Action, Check, PlannedChange},
    },
};

pub enum Verdict<T> {
    Passed(T),
    /// Only the apply can tell, for a reason that is given if it is news to the user.
    Deferred(Option<String>),
    /// The apply would be refused.
    Refused(Problem),
}

impl<T> Verdict<T> {
    pub fn of(outcome: Result<T, Problem>) -> Self {
        match outcome {
            Ok(passed) => Self::Passed(passed),
            Err(problem) if is_final(&problem) => Self::Refused(problem),
            Err(problem) => Self::Deferred(Some(problem.to_string())),
        }
    }

    pub fn passed(&self) -> Option<&T> {
        if let Self::Passed(passed) = self { Some(passed) } else { None }
    }

    /// An entry for the report, with nothing in it yet of the pool's attributes, nodes or workloads.
    pub fn entry(&self, action: Action, request: &ResourceChange, cluster: String, pool: String) -> PlannedChange {
        let (check, reason) = match self {
            Self::Passed(_) => (Check::Passed, None),
            Self::Deferred(reason) => (Check::Deferred, reason.clone()),
            Self::Refused(problem) => (Check::Refused, Some(problem.to_string())),
        };
        let (name, attributes, nodes, overlap, workloads, resource_digest) = Default::default();
        let resource_type = request.resource_type().to_owned();
        PlannedChange {
            action,
            resource_type,
            cluster,
            pool,
            name,
            attributes,
            nodes,
            overlap,
            check,
            reason,
            workloads,
            resource_digest,
        }
    }

    /// `refused` and `deferred` are the summaries.
    pub fn diagnostic(&self, provider: &Connection, refused: &str, deferred: &str) -> Option<Diagnostic> {
        match self {
            Self::Passed(_) | Self::Deferred(None) => None,
            Self::Deferred(Some(reason)) => Some(Diagnostic::warning(deferred, reason).passing()),
            // A `-replace` would destroy the resource, and then fail to create it.
            Self::Refused(problem) if problem.code == Code::UnknownSize => Some(Diagnostic::error(refused, problem)),
            Self::Refused(problem) => Some(provider.objection(Diagnostic::error(refused, problem))),
        }
    }
}

/// Whether the apply would be refused too, later and perhaps on another runner.
fn is_final(problem: &Problem) -> bool {
    problem.status().is_client_error()
        && !problem.is_about_credentials()
        && !matches!(problem.code, Code::ClusterNotRunning | Code::ClusterBusy | Code::Aborted | Code::CannotDrain)
}
