//! How each workload on a pool would move, and what stands in the way. Pure.

mod blocker;
mod capacity;
mod findings;
mod method;
mod placement;
#[cfg(test)]
mod tests;
mod workload;

use std::{collections::HashMap, fmt};

use serde::Serialize;

use super::{PoolNodes, Selector, View, cluster::WorkloadId, pool::count};
use crate::model::{Code, Problem, listed, quoted};

pub(super) use self::{
    blocker::{Blocker, refuse},
    method::Method,
    placement::Certainty,
    workload::{Survey, Workload},
};

const MOST_LINES: usize = 20;

/// Pods that are to leave some nodes.
#[derive(Clone, Debug)]
pub struct Migration {
    pub leaving: Selector,
    /// Whether the cloud reports any of the leaving nodes as ready.
    pub is_running: bool,
    /// The pools that take over, with the nodes that they have so far. The cluster's other nodes may take pods too.
    pub arriving: Vec<PoolNodes>,
}

/// What a move will do to one workload.
#[derive(Clone, Debug, Serialize)]
pub struct Prospect {
    pub outcome: Outcome,
    /// Such as "Deployment `shop/web`".
    pub workload: String,
    /// Why the workload is affected, and anything else that the user would not expect.
    pub reason: Option<String>,
}

/// The variants are ordered from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// Nothing starts the workload again.
    Stop,
    /// The move cannot end until someone loosens a disruption budget, so the change would be parked.
    Blocked,
    /// The move cannot end until the workload has.
    Wait,
    /// The workload has no Ready pod for a while.
    Restart,
    /// One of the workload's pods is down at a time.
    OneAtATime,
    NoGap,
}

impl View<'_> {
    /// Refuses a move that is sure to strand a pod or lose data, or says what it will do to each workload.
    pub fn forecast(self, migration: &Migration) -> Result<Vec<Prospect>, Problem> {
        self.recognise(migration)?;
        let survey = Survey::new(self, &migration.leaving);
        let placement = survey.placement(migration, Certainty::Sure);
        refuse(&placement.blockers)?;
        Ok(survey.workloads.iter().filter_map(|workload| placement.prospect(&survey, workload)).collect())
    }

    /// Fails if a running pool's nodes cannot be found, which must not pass for a finished drain. If the same kind of
    /// selector finds another pool's nodes, then this pool's have really never joined.
    pub(super) fn recognise(self, migration: &Migration) -> Result<(), Problem> {
        let mut pools = migration.arriving.iter().map(|pool| &pool.selector).chain([&migration.leaving]);
        if migration.is_running && !pools.any(|pool| self.has_nodes(pool)) {
            let label = migration.leaving.label().map_or_default(|label| format!(", since none has the label {label}"));
            let reason = format!("none of the cluster's Kubernetes nodes can be told to be the pool's{label}");
            return Err(Problem::new(Code::CannotDrain, reason));
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Placement<'a> {
    pub blockers: Vec<Blocker>,
    /// The workloads that only other pools would take, each with why the new one would not.
    displaced: HashMap<&'a WorkloadId, String>,
}

impl Placement<'_> {
    fn prospect(&self, survey: &Survey, workload: &Workload) -> Option<Prospect> {
        let mut prospect = survey.prospect(workload)?;
        if let Some(cause) = self.displaced.get(workload.id) {
            let reasons = prospect.reason.into_iter().chain([format!("it goes to another pool, since {cause}")]);
            prospect.reason = Some(reasons.collect::<Vec<_>>().join("; "));
        }
        Some(prospect)
    }
}

impl<'a> Survey<'a> {
    pub fn placement(&self, migration: &Migration, certainty: Certainty) -> Placement<'a> {
        let blocked = self.workloads.iter().filter_map(|workload| match self.method(workload) {
            Method::Blocked(blocker) => Some(blocker),
            _ => None,
        });
        let Placement { blockers: misfits, displaced } = self.misfits(migration, certainty);
        Placement {
            blockers: self.doomed_volumes(migration).into_iter().chain(blocked).chain(misfits).collect(),
            displaced,
        }
    }

    fn prospect(&self, workload: &Workload) -> Option<Prospect> {
        let first = workload.leaving.first()?;
        let is_alone = count(workload.pods.iter().filter(|pod| pod.is_live() && pod.is_ready)) <= 1;
        let dip = if is_alone { Outcome::Restart } else { Outcome::OneAtATime };
        let spent_budget = self.budget_of(first).filter(|budget| budget.is_always_spent);
        let (outcome, reason) = match (self.method(workload), spent_budget) {
            (Method::Blocked(_), _) => return None,
            (Method::Wait, _) => (Outcome::Wait, "an eviction would lose its work".to_owned()),
            (Method::Evict { reason, comes_back }, _) => {
                (if comes_back { Outcome::Restart } else { Outcome::Stop }, reason.to_owned())
            }
            _ if workload.leaving.iter().all(|pod| !pod.is_ready) => {
                (Outcome::Restart, "it is not Ready now".to_owned())
            }
            (Method::OneAtATime(_), Some(budget)) => {
                (Outcome::Blocked, format!("disruption budget {} allows no eviction", quoted(&budget.name)))
            }
            (Method::OneAtATime(reason), None) => (dip, reason.to_owned()),
            (Method::SuccessorFirst { .. }, _) if first.tolerates_cordon => (
                dip,
                "it tolerates a cordon, so its successor may land on an old node and restart when that goes".into(),
            ),
            (Method::SuccessorFirst { .. }, _) => {
                return Some(Prospect { outcome: Outcome::NoGap, workload: workload.id.to_string(), reason: None });
            }
        };
        Some(Prospect { outcome, workload: workload.id.to_string(), reason: Some(reason) })
    }
}

impl Prospect {
    /// A forecast is of a move to ready nodes. This is what becomes of it if the old nodes go before those come.
    #[must_use]
    pub fn with_no_new_nodes(self) -> Self {
        if self.outcome < Outcome::Restart {
            return self;
        }
        let reason = "it is down until the new nodes are ready, unless other nodes have room for it".to_owned();
        Self { outcome: Outcome::Restart, reason: Some(reason), ..self }
    }
}

impl fmt::Display for Prospect {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outcome = match self.outcome {
            Outcome::Stop => "is stopped",
            Outcome::Blocked | Outcome::Wait => "holds the move up",
            Outcome::Restart => "restarts",
            Outcome::OneAtATime => "has one pod down at a time",
            Outcome::NoGap => "moves with no gap",
        };
        write!(formatter, "{} {outcome}", self.workload)?;
        self.reason.iter().try_for_each(|reason| write!(formatter, ": {reason}"))
    }
}

/// Returns lines for the user: one for each of the worst affected workloads, and one for all that move with no gap.
pub fn summarise(prospects: &[Prospect]) -> Vec<String> {
    let (smooth, mut others): (Vec<_>, Vec<_>) = prospects.iter().partition(|prospect| prospect.reason.is_none());
    others.sort_by_key(|prospect| prospect.outcome);
    let mut lines: Vec<_> = others.iter().take(MOST_LINES).map(ToString::to_string).collect();
    lines.extend(
        (others.len() > MOST_LINES).then(|| format!("{} more, no worse off than that", others.len() - MOST_LINES)),
    );
    let names = listed(smooth.iter().map(|prospect| &prospect.workload), ", ");
    lines.extend((!smooth.is_empty()).then(|| format!("No gap for {names}")));
    lines
}
