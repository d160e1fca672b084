//! What a plan tells its reader of each pool.

use super::{Connection, Diagnostic, report::Action, verdict::Verdict};
use crate::{
    config::{Drain, Replace, Strategy},
    engine::{Billed, NodeCounts, Outline, Overlap, describe_billed},
    kubernetes::{self, Prospect, WorkloadOutcome},
};

pub const REFUSED: &str = "the pool cannot be replaced";
const DEFERRED: &str = "the new pool is not checked until the apply";
const STOPPED: &str = "Its pods are stopped with their nodes, and data on those nodes' own disks is lost";

/// What the cloud and Kubernetes say of a replacement.
pub struct Forecast {
    pub outline: Outline,
    /// The pools that an unfinished try at it keeps running.
    pub billed: Vec<Billed>,
    /// Whether the plan gives the pool a count below the one that it has.
    pub lowers_count: bool,
    /// Whether the provider will forget the new pool's count.
    pub loses_count: bool,
}

/// The pool that a plan replaces.
pub struct Subject<'a> {
    /// As it appears in a message.
    pub label: String,
    /// An attribute whose change takes a new pool. `None` if the plan only finishes a replacement.
    pub reshaped: Option<String>,
    pub moves_twice: bool,
    /// The attribute with its number of nodes.
    pub count: &'a str,
}

impl Subject<'_> {
    pub fn action(&self, forecast: Option<&Forecast>) -> Action {
        let is_new = self.reshaped.is_some() && forecast.is_none_or(|forecast| forecast.billed.is_empty());
        if is_new { Action::Replace } else { Action::Finish }
    }

    pub fn diagnostics(&self, provider: &Connection, verdict: &Verdict<Forecast>) -> Vec<Diagnostic> {
        let objection = verdict.diagnostic(provider, REFUSED, DEFERRED);
        let notice = || self.notice(verdict.passed(), &provider.proxy.settings().replace, provider.recreator());
        let notice = (!objection.as_ref().is_some_and(Diagnostic::is_error)).then(notice);
        objection.into_iter().chain(notice).collect()
    }

    /// `recreator` is what may make Terraform destroy the resource instead, which a provider is not told.
    fn notice(&self, forecast: Option<&Forecast>, settings: &Replace, recreator: Option<&str>) -> Diagnostic {
        let (label, billed) = (&self.label, forecast.map_or(&[][..], |forecast| &forecast.billed));
        let overlap = forecast.and_then(|forecast| forecast.outline.overlap);
        let new_shape = self.reshaped.as_ref().filter(|_| billed.is_empty());
        let (summary, course) = match new_shape {
            Some(attribute) => {
                (format!("pool {label} will be replaced"), self.whole_course(attribute, overlap, settings))
            }
            None => (format!("the replacement of pool {label} is unfinished"), rest_of_course(forecast)),
        };
        let mut sentences = vec![recreator.map_or(course.clone(), |recreator| {
            format!(
                "if the plan shows this resource as replaced, for {recreator}, Terraform destroys it and creates it \
                 again, and nothing below holds. If the plan shows an update in-place, then {course}"
            )
        })];
        if let Some(NodeCounts { before, after }) = forecast.and_then(|forecast| forecast.outline.nodes)
            && after < before
        {
            sentences.push(format!("The pool goes from {before} nodes to {after}, as the configuration says"));
            sentences.extend(
                forecast.filter(|forecast| forecast.lowers_count).map(|_| how_to_keep(self.count, before.into())),
            );
        }
        if forecast.is_some_and(|forecast| forecast.loses_count) {
            sentences.push(format!(
                "The cloud may then list this pool after the others, and without poolshim the provider then reads its \
                 `{0}` as 0. Wherever the configuration refers to that, use `actual_{0}`",
                self.count
            ));
        }
        let workloads = forecast.map_or(&[][..], |forecast| &forecast.outline.workloads);
        let notice = Diagnostic::warning(&summary, format!("{}.{}", sentences.join(". "), listed(workloads)));
        if new_shape.is_some() { notice } else { notice.passing() }
    }

    fn whole_course(&self, attribute: &str, overlap: Option<Overlap>, settings: &Replace) -> String {
        let order = match (settings.strategy, overlap.is_some_and(|overlap| overlap.batches > 1)) {
            (Strategy::Surge, false) => {
                "It creates the new pool, waits until its nodes are ready, and then removes the old one"
            }
            (Strategy::Surge, true) => {
                "It adds a few new nodes, waits until they are ready, removes old ones, and repeats that"
            }
            (Strategy::DeleteFirst, false) => {
                "Under `delete-first` no spare node is made, so old nodes may go before the new ones are created"
            }
            (Strategy::DeleteFirst, true) => "Under `delete-first` an old node goes before each new one is created",
        };
        let order = overlap.map_or_else(|| order.to_owned(), |overlap| format!("{order}: {overlap}"));
        let moves = match (settings.drain, self.moves_twice, settings.strategy) {
            (Drain::Skip, ..) => STOPPED,
            (_, true, Strategy::Surge) => "Its pods move twice, by way of a temporary pool",
            _ => "Its pods move before their nodes go",
        };
        format!("for the change of `{attribute}`, poolshim replaces only this pool. {order}. {moves}")
    }
}

pub fn how_to_keep(count: &str, nodes: u64) -> String {
    format!("To keep {nodes}, raise `{count}`, or put it under `ignore_changes`")
}

fn rest_of_course(forecast: Option<&Forecast>) -> String {
    let Some(Forecast { outline, billed, .. }) = forecast.filter(|forecast| !forecast.billed.is_empty()) else {
        return "two pools may be billed. An apply that updates this resource brings the pool to what the configuration \
                says"
            .to_owned();
    };
    let exists = if billed.len() > 1 { "the new pool exists already" } else { "an earlier change stopped halfway" };
    let steps = if outline.nodes.is_some() { outline.steps.join("; ") } else { "clear poolshim's marks".to_owned() };
    format!(
        "{exists}, and you are billed for {}. The apply carries on from there, to what the configuration says: {steps}",
        describe_billed(billed)
    )
}

/// `unless` is what would make it untrue.
pub fn removal_notice(pools: &str, unless: &[String], workloads: &[Prospect], settings: &Replace) -> Diagnostic {
    let course = match settings.drain {
        Drain::Skip => STOPPED,
        _ => "poolshim moves its pods to the cluster's other pools, and deletes it once they run there",
    };
    let unless = if unless.is_empty() {
        String::new()
    } else {
        format!(". The pool is not removed in this way if {}", unless.join(", or "))
    };
    Diagnostic::warning(&format!("pool {pools} will be removed"), format!("{course}{unless}.{}", listed(workloads)))
}

fn listed(workloads: &[Prospect]) -> String {
    const BLOCKED: &str = "\nAs the cluster is now, the apply would wait for that budget, and then stop halfway. Loosen the \
                           budget first, or give the workload more replicas.";
    let blocked = workloads.iter().any(|prospect| prospect.outcome == WorkloadOutcome::Blocked).then_some(BLOCKED);
    kubernetes::summarise(workloads).iter().flat_map(|line| ["\n  - ", line]).chain(blocked).collect()
}
