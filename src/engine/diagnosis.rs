//! Whether each of a cluster's pools could be replaced now, and what that would do to its workloads. It writes nothing.

use serde::Serialize;

use super::{
    Account, Overlap,
    examination::{Allowance, Examination, ExaminedPool, Moves, Quota, Rehearsal},
};
use crate::{
    config::{Replace, Strategy},
    kubernetes::Drainer,
    model::{Finding, PoolEdit, Problem, Shape, Topic, Verdict},
};

/// As with a [`Finding`], what is serialised has no name or id.
#[derive(Serialize)]
pub struct Diagnosis {
    /// What the pools have in common.
    pub findings: Vec<Finding>,
    pub pools: Vec<PoolDiagnosis>,
}

#[derive(Serialize)]
pub struct PoolDiagnosis {
    #[serde(skip)]
    pub label: String,
    pub size: String,
    pub count: u32,
    /// The worst of its own findings, and of those of the cluster that bear on it.
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    fields: Shape,
}

impl Diagnosis {
    /// Of the one pool that `edit` changes, or else of each pool, as if it were to be replaced by one like it.
    pub async fn of(account: &dyn Account, cluster: &str, edit: Option<&PoolEdit>, settings: &Replace) -> Self {
        let Examination { allowance: Allowance { scopes, quota }, pools } = match account.examine(cluster, edit).await {
            Ok(examination) => examination,
            Err(problem) => return Self { findings: vec![Finding::blocked_by(&problem)], pools: Vec::new() },
        };
        let mut drainer = Drainer::new(account.kubernetes(cluster), settings);
        let access = match &mut drainer {
            _ if !pools.iter().any(needs_kubernetes) => Vec::new(),
            Some(drainer) => drainer.examine().await,
            None => {
                let skipped = "`replace.drain` is `skip`, so nodes would be deleted under their pods";
                vec![Finding::new(Topic::Kubernetes, Verdict::Warning, skipped)]
            }
        };
        let drainer = drainer.filter(Drainer::is_current);
        let diagnose = |pool: ExaminedPool| {
            let findings = judge(&pool, &quota, drainer.as_ref(), settings.strategy);
            let shared = scopes.iter().chain(access.iter().filter(|_| needs_kubernetes(&pool)));
            let verdict = shared.chain(&findings).map(|finding| finding.verdict).max().unwrap_or(Verdict::Unknown);
            let ExaminedPool { label, size, count, shape, .. } = pool;
            PoolDiagnosis { label, size, count, verdict, findings, fields: shape }
        };
        let pools: Vec<_> = pools.into_iter().map(diagnose).collect();
        let mut findings = [scopes, access].concat();
        if pools.is_empty() {
            findings.push(Finding::new(Topic::Answers, Verdict::Warning, "the cloud shows no pool in this cluster"));
        }
        findings.sort_by_key(|finding| finding.topic);
        Self { findings, pools }
    }

    /// Whether a pool is blocked, or the pools could not be read.
    pub fn is_blocked(&self) -> bool {
        let is_unread = self.pools.is_empty() && self.findings.iter().any(Finding::is_blocked);
        is_unread || self.pools.iter().any(|pool| pool.verdict == Verdict::Blocked)
    }
}

fn needs_kubernetes(pool: &ExaminedPool) -> bool {
    pool.rehearsal.as_ref().is_some_and(|rehearsal| !matches!(rehearsal.moves, Moves::Nothing))
}

/// `drainer` is `None` unless it shows the cluster.
fn judge(pool: &ExaminedPool, quota: &Quota, drainer: Option<&Drainer>, strategy: Strategy) -> Vec<Finding> {
    let mut findings = pool.shape.judge(&pool.expected);
    if !pool.is_settled {
        let unfinished = Finding::new(Topic::State, Verdict::Warning, "a replacement of this pool is unfinished");
        findings.push(unfinished.hint("`poolshim ops list CLOUD CLUSTER` says how it stands"));
    }
    let Some(Rehearsal { new_pool, moves }) = &pool.rehearsal else {
        let in_place = "the cloud changes this pool in place, so poolshim would replace nothing and move no pod";
        findings.push(Finding::new(Topic::State, Verdict::Warning, in_place));
        return findings;
    };
    findings.extend(new_pool.iter().flat_map(|checked| of_new_pool(checked, quota)));
    let unjudged = |topic, reason| Finding::new(topic, Verdict::Unknown, format!("not checked, since {reason}"));
    let both_unjudged = |reason| [Topic::Nodes, Topic::Workloads].map(|topic| unjudged(topic, reason));
    match (moves, drainer) {
        (Moves::Nothing, _) => findings.push(Finding::new(Topic::Workloads, Verdict::Ok, "the pool has no nodes")),
        (Moves::Unforeseen, _) => findings.extend(both_unjudged("the new pool is refused")),
        (Moves::Pods { .. }, None) => findings.extend(both_unjudged("Kubernetes was not read")),
        (Moves::Pods { migration, ready }, Some(drainer)) => drainer.look(|view| {
            let (nodes, has_gap) =
                (view.node_finding(migration, *ready), strategy == Strategy::DeleteFirst && new_pool.is_some());
            if matches!(nodes.verdict, Verdict::Blocked | Verdict::Unknown) {
                findings.push(unjudged(Topic::Workloads, "the pool's nodes were not found"));
            } else {
                findings.extend(view.workload_findings(migration, has_gap));
            }
            findings.push(nodes);
        }),
    }
    findings.sort_by_key(|finding| finding.topic);
    findings
}

fn of_new_pool(checked: &Result<Overlap, Problem>, quota: &Quota) -> Vec<Finding> {
    let refusal = checked.as_ref().err().map(Finding::blocked_by);
    let (verdict, room) = match (&refusal, quota) {
        (Some(refusal), _) if refusal.topic == Topic::Quota => return vec![refusal.clone()],
        (_, Quota::Unknown(reason)) => (Verdict::Unknown, (*reason).to_owned()),
        (Some(_), Quota::Free(_)) => (Verdict::Unknown, "not checked, since the new pool is refused".to_owned()),
        (None, Quota::Free(free)) => (Verdict::Ok, format!("the change fits, with {free} left of the account's limit")),
    };
    let overlap = checked.iter().map(|overlap| Finding::new(Topic::Quota, Verdict::Ok, overlap));
    refusal.into_iter().chain([Finding::new(Topic::Quota, verdict, room)]).chain(overlap).collect()
}
