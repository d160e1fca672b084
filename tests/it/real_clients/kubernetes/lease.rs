//! The Lease and its Events on a real API server, as `kubectl` shows them.

use poolshim::sandbox::linode::Linode;
use tokio::process::Command;

use super::*;
use crate::{support::Finished, workloads::Example};

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn another_machine_stops_a_change_and_kubectl_shows_its_steps() {
    let (plane, user) = (control_plane().await, json!({"token": ADMIN_TOKEN}));
    let cluster = Cluster::join(&plane, Arc::new(Sandbox::start(Linode::example()).await.unwrap()), &user).await;
    cluster.deploy(DEPLOYMENTS, workload("web", 2, &json!({"nodeSelector": {"tier": "web"}}))).await;
    let [runner, on_call] =
        [(); 2].map(|()| Linode::home(&cluster.sandbox, "replace.poll_interval = '100ms'\nreplace.soak = '3s'"));
    std::fs::write(on_call.path("kubeconfig"), plane.kubeconfig(&user)).unwrap();
    let kubectl = async |arguments: &[&str]| {
        let mut command = Command::new(crate::real_clients::tools().join("kubernetes/bin/kubectl"));
        command.env_clear().env("HOME", on_call.path("")).env("KUBECONFIG", on_call.path("kubeconfig"));
        Finished::of(command.args(["--namespace", "kube-system"]).args(arguments)).await.stdout
    };

    let mut replace = runner.command(&Linode::resize(&["--yes"]));
    let abort = async {
        while !kubectl(&["events", "--for", "lease/poolshim"]).await.contains("move the pods off the old pool") {}
        assert!(kubectl(&["get", "lease", "poolshim"]).await.contains("(process "));
        on_call.run(&["ops", "abort", "linode", "shop"]).await
    };
    let (replaced, aborted) = soon("the abort", async { tokio::join!(Finished::of(&mut replace), abort) }).await;
    aborted.printed(&["rolled-back"]);
    replaced.failed_with(&["The abort came from", "rolled back"]);
    assert!(kubectl(&["describe", "lease", "poolshim"]).await.contains("RolledBack"));
    assert_eq!(cluster.sandbox.with(|cloud| cloud.shapes()), [Linode::OLD]);
    cluster.assert_kept_serving(&[("web", 2, 2)]).await;
}
