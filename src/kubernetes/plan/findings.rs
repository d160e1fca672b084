//! All that can be said of one move. A forecast stops at what is refused; this goes on to every workload.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::{Blocker, Certainty, Migration, Outcome, Prospect, Survey, refuse};
use crate::{
    kubernetes::{View, pool::count},
    model::{Finding, Topic, Verdict},
};

impl View<'_> {
    /// Whether the leaving nodes are found, of which the cloud counts `ready`.
    pub fn node_finding(self, migration: &Migration, ready: u32) -> Finding {
        let found = count(self.nodes_of(&migration.leaving));
        let counts = format!("Kubernetes has {found} of the pool's nodes, and the cloud counts {ready} as ready");
        let finding = |verdict, effect| Finding::new(Topic::Nodes, verdict, format!("{counts}{effect}"));
        if self.recognise(migration).is_err() {
            finding(Verdict::Blocked, ", so poolshim cannot tell which pods to move")
                .hint("Check that the kubeconfig leads to this cluster, and that the nodes have joined it")
        } else if found < ready {
            finding(Verdict::Warning, "; pods on a node that is not recognised would not be moved")
        } else if found == 0 {
            finding(Verdict::Unknown, ", so nothing shows that new nodes would be recognised")
        } else if ready < self.ready_nodes(&migration.leaving) {
            finding(Verdict::Warning, "; a replacement waits until the cloud too counts the new nodes as ready")
        } else {
            finding(Verdict::Ok, "")
        }
    }

    /// What the move would do to each workload, the worst first. With `has_gap` the new nodes come only after the old
    /// ones have gone, and only what blocks the move can be foreseen.
    pub fn workload_findings(self, migration: &Migration, has_gap: bool) -> Vec<Finding> {
        let survey = Survey::new(self, &migration.leaving);
        let placement = survey.placement(migration, Certainty::Sure);
        let mut findings = of_blockers(&placement.blockers);
        let held_back: HashSet<_> = placement.blockers.iter().flat_map(|blocker| &blocker.workloads).collect();
        let others = survey.workloads.iter().filter(|workload| !held_back.contains(workload.id));
        let mut prospects: Vec<_> = others.filter_map(|workload| placement.prospect(&survey, workload)).collect();
        prospects.sort_by_key(|prospect| prospect.outcome);

        let mut smooth = Vec::new();
        for prospect in prospects {
            match prospect.outcome {
                Outcome::Wait => findings.push(of_prospect(&prospect, Verdict::Warning)),
                Outcome::Blocked => findings.push(
                    of_prospect(&prospect, Verdict::Blocked)
                        .hint("Loosen the budget, or give the workload more replicas"),
                ),
                _ if has_gap => {}
                _ if prospect.reason.is_none() => smooth.push(prospect.workload),
                _ => findings.push(of_prospect(&prospect, Verdict::Warning)),
            }
        }
        let finding = |verdict, summary: &str| Finding::new(Topic::Workloads, verdict, summary);
        if has_gap {
            let gap = "under `delete-first`, pods that fit on no other pool are down until the new nodes are ready";
            findings.push(finding(Verdict::Warning, gap));
        } else if !smooth.is_empty() {
            let summary = format!("no gap for {} of the workloads", smooth.len());
            findings.push(finding(Verdict::Ok, &summary).with_detail(format!("no gap for {}", smooth.join(", "))));
        } else if findings.is_empty() {
            findings.push(finding(Verdict::Ok, "no pod would have to move"));
        }
        findings
    }
}

/// Blockers of one kind share their remedies, which follow the last.
fn of_blockers(blockers: &[Blocker]) -> Vec<Finding> {
    let mut by_kind = IndexMap::<_, Vec<_>>::new();
    for blocker in blockers {
        let finding = Finding::new(Topic::Workloads, Verdict::Blocked, blocker.kind.summary()).with_detail(blocker);
        by_kind.entry(blocker.kind).or_default().push((blocker, finding));
    }
    for (blocker, finding) in by_kind.values_mut().filter_map(|alike| alike.last_mut()) {
        if let Err(refusal) = refuse(std::slice::from_ref(blocker)) {
            finding.hints = refusal.hints().to_vec();
        }
    }
    by_kind.into_values().flatten().map(|(_, finding)| finding).collect()
}

fn of_prospect(prospect: &Prospect, verdict: Verdict) -> Finding {
    let nameless = Prospect { outcome: prospect.outcome, workload: "a workload".to_owned(), reason: None };
    Finding::new(Topic::Workloads, verdict, nameless).with_detail(prospect)
}
