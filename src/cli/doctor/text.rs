//! A diagnosis, for a terminal. Pure.

use super::Report;
use crate::{
    engine::{Diagnosis, PoolDiagnosis},
    model::{Finding, Verdict, printable, quoted},
};

const LINE_WIDTH: usize = 80;

pub(super) fn report(report: &Report) -> String {
    let unread = (!report.findings.is_empty()).then(|| section("The list of clusters", &report.findings));
    let mut parts = Vec::from_iter(unread);
    parts.extend(report.clusters.iter().map(|cluster| findings_of(&quoted(&cluster.name), &cluster.diagnosis)));
    parts.push(wrapped("", &conclusion(report)));
    parts.join("\n\n")
}

/// The findings on a `cluster`, and then those on each of its pools.
pub fn findings_of(cluster: &str, diagnosis: &Diagnosis) -> String {
    let pool = |PoolDiagnosis { label, size, count, verdict, findings, .. }: &PoolDiagnosis| {
        let state = if *verdict == Verdict::Blocked { "is blocked" } else { "is not blocked" };
        section(&format!("Pool {label} ({count} x {size}) {state}"), findings)
    };
    let cluster = section(&format!("Cluster {cluster}"), &diagnosis.findings);
    [cluster].into_iter().chain(diagnosis.pools.iter().map(pool)).collect::<Vec<_>>().join("\n\n")
}

fn conclusion(report: &Report) -> String {
    let verdicts = report.clusters.iter().flat_map(|cluster| &cluster.diagnosis.pools).map(|pool| pool.verdict);
    let (all, blocked) = (verdicts.clone().count(), verdicts.filter(|verdict| *verdict == Verdict::Blocked).count());
    let pools = match (blocked, report.blocked) {
        (0, true) => {
            return "Not every pool could be checked. Mend what is blocked above, and run this again.".to_owned();
        }
        (0, false) => "No pool is blocked.".to_owned(),
        (1, _) => format!("1 pool of {all} is blocked."),
        _ => format!("{blocked} pools of {all} are blocked."),
    };
    format!(
        "{pools} Each was checked for a new pool like itself. To check one change, run `poolshim replace CLOUD CLUSTER \
         POOL --set FIELD=VALUE --dry-run`."
    )
}

fn section(heading: &str, findings: &[Finding]) -> String {
    let mut lines = vec![wrapped("", heading)];
    for finding in findings {
        let label = format!("  {:<8} ", <&str>::from(finding.verdict));
        lines.push(wrapped(&label, &format!("{}: {}", finding.topic, finding.text())));
        let indent = " ".repeat(label.len());
        lines.extend(finding.hints.iter().map(|hint| wrapped(&indent, &format!("hint: {hint}"))));
    }
    lines.join("\n")
}

/// The `text` after a `label`, with its further lines indented as far. Names are not split at their hyphens.
pub fn wrapped(label: &str, text: &str) -> String {
    let indent = " ".repeat(label.len());
    let lines = textwrap::Options::new(LINE_WIDTH).initial_indent(label).subsequent_indent(&indent);
    textwrap::fill(&printable(text), lines.word_splitter(textwrap::WordSplitter::NoHyphenation))
}
