//! Whether a cluster's Kubernetes API is reached, and with the rights that a replacement needs.

use super::{
    Drainer,
    rights::{ADVICE, Right},
};
use crate::model::{Finding, Problem, Topic, Verdict};

impl Drainer {
    /// Follows the cluster if that can be done, and says how it went. It writes nothing.
    pub async fn examine(&mut self) -> Vec<Finding> {
        let missing = match self.client.missing_rights().await {
            Ok(missing) => missing,
            Err(problem) => return vec![self.out_of_reach(&problem)],
        };
        let mut findings = judge(missing);
        let source = if self.settings.kubeconfig.is_some() { "`replace.kubeconfig`" } else { "the cloud's kubeconfig" };
        findings.push(match self.follow().await {
            // Where rights are lacking, they are the reason.
            Err(problem) if !findings.iter().any(Finding::is_blocked) => self.out_of_reach(&problem),
            _ => Finding::new(Topic::Kubernetes, Verdict::Ok, format!("its API is reached with {source}")),
        });
        findings
    }

    fn out_of_reach(&self, problem: &Problem) -> Finding {
        Finding::blocked_by(problem).hint(self.advice())
    }
}

fn judge(missing: Vec<Right>) -> Vec<Finding> {
    if missing.is_empty() {
        return vec![Finding::new(Topic::Rights, Verdict::Ok, "the kubeconfig has every right that poolshim needs")];
    }
    let (required, optional): (Vec<_>, Vec<_>) = missing.into_iter().partition(|right| right.is_required());
    let lacks = [(required, Verdict::Blocked, ""), (optional, Verdict::Warning, ", so no step is posted as an Event")];
    let lacks = lacks.into_iter().filter(|(rights, ..)| !rights.is_empty());
    lacks
        .map(|(rights, verdict, effect)| {
            let rights = rights.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            Finding::new(Topic::Rights, verdict, format!("the kubeconfig may not {rights}{effect}")).hint(ADVICE)
        })
        .collect()
}
