//! What the plans of one `poolshim run` do to pools, for a program to read. `docs/formats.md` has the format.

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use serde::Serialize;

use super::{notice::Forecast, whole_plan::WholePlan};
use crate::{
    config::{Drain, Replace, Strategy},
    engine::{NodeCounts, Overlap},
    kubernetes::{Prospect, WorkloadOutcome},
};

const FORMAT: u32 = 1;

/// One Terraform's working directory and plan.
type Seen = (PathBuf, Arc<WholePlan>);

#[derive(Clone, Default)]
pub struct Plans(Arc<Mutex<Vec<Seen>>>);

#[derive(Serialize)]
pub struct Report {
    format: u32,
    /// Of the command. `None` if a signal ended it.
    exit_code: Option<i32>,
    strategy: Strategy,
    drain: Drain,
    plans: Vec<Plan>,
}

#[derive(Serialize)]
struct Plan {
    directory: String,
    changes: Vec<PlannedChange>,
}

/// What a plan does to one pool's nodes.
#[derive(Clone, Serialize)]
pub struct PlannedChange {
    pub action: Action,
    pub resource_type: String,
    pub cluster: String,
    /// Its id, or its name where pools have none.
    pub pool: String,
    pub name: Option<String>,
    pub attributes: Vec<AttributeChange>,
    pub nodes: Option<NodeCounts>,
    pub overlap: Option<Overlap>,
    pub check: Check,
    /// Why the check has not passed.
    pub reason: Option<String>,
    pub workloads: Vec<Prospect>,
    /// Tells the resource again when Terraform plans to create it anew.
    #[serde(skip)]
    pub resource_digest: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Replace,
    /// A replacement that has begun is brought to an end.
    Finish,
    Remove,
    /// Terraform destroys the resource and creates it again.
    Recreate,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Passed,
    Deferred,
    /// The apply would begin, and then be parked.
    Blocked,
    Refused,
}

#[derive(Clone, Serialize)]
pub struct AttributeChange {
    pub name: String,
    pub from: Option<serde_json::Value>,
    /// `None` until the apply, if it is unknown.
    pub to: Option<serde_json::Value>,
}

impl PlannedChange {
    pub(super) fn with_forecast(self, forecast: Option<&Forecast>) -> Self {
        let Some(Forecast { outline, .. }) = forecast else { return self };
        Self { nodes: outline.nodes, overlap: outline.overlap, ..self }.with_workloads(outline.workloads.clone())
    }

    /// With what the move will do to each workload.
    pub(super) fn with_workloads(mut self, workloads: Vec<Prospect>) -> Self {
        if let Some(blocker) = workloads.iter().find(|prospect| prospect.outcome == WorkloadOutcome::Blocked) {
            (self.check, self.reason) = (Check::Blocked, Some(blocker.to_string()));
        }
        Self { workloads, ..self }
    }

    /// Drops the forecast, which was of a replacement by poolshim. Returns what people call the pool.
    pub(super) fn recreated(&mut self) -> String {
        let reason = "Terraform destroys the resource and creates it again".to_owned();
        (self.action, self.check, self.reason) = (Action::Recreate, Check::Deferred, Some(reason));
        (self.nodes, self.overlap, self.workloads) = (None, None, Vec::new());
        self.name.as_ref().unwrap_or(&self.pool).clone()
    }
}

impl Plans {
    pub(super) fn add(&self, directory: PathBuf, plan: Arc<WholePlan>) {
        self.0.lock().push((directory, plan));
    }

    pub fn report(&self, settings: &Replace, exit_code: Option<i32>) -> Report {
        let describe = |(directory, plan): &Seen| Plan {
            directory: directory.components().collect::<PathBuf>().to_string_lossy().into_owned(),
            changes: plan.changes(),
        };
        let plans = self.0.lock().iter().map(describe).collect();
        Report { format: FORMAT, exit_code, strategy: settings.strategy, drain: settings.drain, plans }
    }
}
