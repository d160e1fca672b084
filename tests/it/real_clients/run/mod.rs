//! `poolshim run` with real Terraform and OpenTofu. Only DigitalOcean's provider is the real one: the
//! others are the stand-ins in `tests/clients/providers`.

mod closed;
mod digitalocean;
mod digitalocean_plans;
mod gridscale;
mod kubernikus;
mod linode;
mod linode_plans;
mod threefold;

use poolshim::sandbox::{Sandbox, Simulated, kubernetes::Workload};
use serde_json::Value;

use super::{
    terraform::{CLUSTER, LARGE_JOBS, LARGE_WEB, Project},
    workspace::Workspace,
};
use crate::{
    digitalocean::{LARGE, SMALL},
    support::{Finished, assert_contains, eventually, signal, writes},
};

pub const IN_PLACE: &str = "0 to add, 1 to change, 0 to destroy";

/// Makes these the only workloads, all Ready on the nodes that have a value of this label.
pub fn deploy(sandbox: &Sandbox<impl Simulated>, (label, value): (&str, &str), workloads: &[(&str, Workload)]) {
    sandbox.with_kubernetes(|kubernetes| {
        let nodes = kubernetes.nodes().iter().filter(|node| node.labels.get(label).is_some_and(|own| own == value));
        let nodes: Vec<_> = nodes.cloned().collect();
        assert!(!nodes.is_empty(), "no node has {label}={value}");
        kubernetes.workloads.clear();
        kubernetes.pods.clear();
        kubernetes.records.clear();
        for (name, workload) in workloads {
            kubernetes.deploy(name, workload.clone(), &nodes);
        }
    });
}

pub fn applications() -> [(&'static str, Workload); 2] {
    [("web", Workload::deployment(2)), ("database", Workload::stateful_set(1))]
}

/// A workload that can run only on nodes with this label.
pub fn pinned((label, value): (&str, &str)) -> [(&'static str, Workload); 1] {
    [("web", Workload { selector: [(label.to_owned(), value.to_owned())].into(), ..Workload::deployment(2) })]
}

/// `web` never had fewer Ready pods than this, no pod was stopped with its node, and no cordon is left.
#[track_caller]
pub fn assert_kept_serving(sandbox: &Sandbox<impl Simulated>, pods: usize) {
    sandbox.with_kubernetes(|kubernetes| {
        let outcome = (kubernetes.records["web"].lowest_ready, kubernetes.stopped_without_eviction);
        assert_eq!((outcome, kubernetes.leftovers()), ((pods, 0), Vec::new()));
    });
}

/// Runs Terraform with `--report`, and returns the changes in that too.
pub async fn reported(workspace: &Workspace, arguments: &[&str]) -> (Finished, Value) {
    let mut command = workspace.command(env!("CARGO_BIN_EXE_poolshim"));
    command.args(["run", "--report", "report.json", "--", &workspace.program]).args(arguments);
    let finished = Finished::of(&mut command).await;
    let report: Value = serde_json::from_str(&workspace.read("report.json")).unwrap();
    assert_eq!((&report["format"], report["exit_code"].as_i64()), (&1.into(), finished.code.map(Into::into)));
    (finished, report["plans"][0]["changes"].clone())
}

/// `poolshim WORDS`, for the sandbox at this URL.
async fn by_hand(workspace: &Workspace, url: &str, words: &[&str]) -> Finished {
    let mut command = workspace.command(env!("CARGO_BIN_EXE_poolshim"));
    command.env(format!("POOLSHIM_CLOUDS__{}__UPSTREAM", words[1].to_uppercase()), url);
    Finished::of(command.args(words)).await
}
