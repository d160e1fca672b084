//! `poolshim replace` on each cloud, with each kind of credentials.

use std::process::Stdio;

use poolshim::sandbox::{digitalocean::DigitalOcean, gridscale::Gridscale, kubernikus::Kubernikus, linode::Linode};

use super::{control_plane::LIMITED_TOKEN, *};
use crate::{
    support::{Finished, Home, writes},
    workloads::Example,
};

/// The pool under test has the label `tier=web`, which these pods select.
async fn start<C: Example>(plane: &ControlPlane, user: &Value) -> (Cluster<C>, Value) {
    let sandbox = Arc::new(Sandbox::start(C::example()).await.unwrap());
    (Cluster::join(plane, sandbox, user).await, json!({"nodeSelector": {"tier": "web"}}))
}

fn home<C: Example>(cluster: &Cluster<C>, settings: &str) -> Home {
    C::home(&cluster.sandbox, &format!("replace.poll_interval = '100ms'\nreplace.soak = '300ms'\n{settings}"))
}

async fn resize<C: Example>(home: &Home) -> Finished {
    Finished::of(&mut home.command(&C::resize(&["--yes"]))).await
}

async fn moves_every_workload<C: Example>(plane: &ControlPlane, user: &Value) {
    let (cluster, on_pool) = start::<C>(plane, user).await;
    cluster.deploy(DEPLOYMENTS, workload("web", 2, &on_pool)).await;
    cluster.api.call("POST", BUDGETS, budget("web", json!({"maxUnavailable": 0}))).await;
    cluster.deploy(STATEFUL_SETS, workload("database", 2, &on_pool)).await;
    resize::<C>(&home(&cluster, "")).await.succeeded();
    assert_eq!(cluster.sandbox.with(|cloud| cloud.shapes()), [C::NEW]);
    cluster.assert_kept_serving(&[("web", 2, 2), ("database", 2, 1)]).await;
    cluster.clear().await;
    cluster.api.call("DELETE", NODES, Value::Null).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn on_every_cloud_pods_move_past_a_budget_that_allows_no_eviction() {
    let (plane, token) = (control_plane().await, json!({"token": ADMIN_TOKEN}));
    moves_every_workload::<DigitalOcean>(&plane, &token).await;
    moves_every_workload::<Linode>(&plane, &token).await;
    moves_every_workload::<Gridscale>(&plane, &plane.certificate).await;
    moves_every_workload::<Kubernikus>(&plane, &plane.certificate).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn the_cluster_role_is_enough_through_a_crash_a_quota_and_anti_affinity() {
    let plane = control_plane().await;
    let (cluster, on_pool) = start::<Linode>(&plane, &json!({"token": "the cloud's is never used"})).await;
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": LIMITED_TOKEN}});
    let exec = json!({"apiVersion": credential["apiVersion"], "command": "/bin/echo", "args": [credential.to_string()], "interactiveMode": "Never"});
    let fresh_home = || {
        let home = home(&cluster, "replace.kubeconfig = 'kubeconfig'");
        std::fs::write(home.path("kubeconfig"), plane.kubeconfig(&json!({"exec": exec}))).unwrap();
        home
    };
    resize::<Linode>(&fresh_home()).await.failed_with(&["may not watch `pods`", "clusterrole.yaml"]);
    assert_eq!(writes(&cluster.sandbox), [""; 0]);
    for kind in ["ClusterRole", "Role"] {
        doctor::grant(&cluster.api, kind).await;
    }

    // Its successor never becomes Ready, so a pod is still released when poolshim is killed.
    let mut fragile = workload("fragile", 2, &on_pool);
    fragile["spec"]["template"]["metadata"]["annotations"] = json!({CRASHES: "true"});
    cluster.deploy(DEPLOYMENTS, fragile).await;
    let home = fresh_home();
    let mut killed =
        home.command(&Linode::resize(&["--yes"])).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("a successor", || (cluster.kubelets.record("fragile").most_pods == 3).then_some(())).await;
    killed.kill().await.unwrap();
    fresh_home().run(&["ops", "abort", "linode", Linode::CLUSTER]).await.succeeded();
    assert_eq!(cluster.sandbox.with(|cloud| cloud.shapes()), [Linode::OLD]);
    cluster.assert_kept_serving(&[("fragile", 2, 2)]).await;
    cluster.clear().await;

    // No second pod may run on nodes of one `tier`, and the quota allows none beyond those that run.
    let apart = json!({"topologyKey": "tier", "labelSelector": {"matchLabels": {"app": "apart"}}});
    let (mut alone, mut capped) = (on_pool.clone(), on_pool);
    alone["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    capped["containers"] = json!([{"name": "app", "image": "app", "resources": {"requests": {"cpu": "100m"}}}]);
    cluster.deploy(DEPLOYMENTS, workload("apart", 1, &alone)).await;
    cluster.deploy(DEPLOYMENTS, workload("capped", 2, &capped)).await;
    let quota = json!({"hard": {"pods": 2}, "scopes": ["NotBestEffort"]});
    cluster.api.call("POST", QUOTAS, json!({"metadata": {"name": "capped"}, "spec": quota})).await;
    let finished = resize::<Linode>(&fresh_home()).await;
    assert!(!finished.stderr.contains(LIMITED_TOKEN));
    finished.succeeded();
    assert_eq!(cluster.sandbox.with(|cloud| cloud.shapes()), [Linode::NEW]);
    cluster.assert_kept_serving(&[("apart", 1, 0), ("capped", 2, 1)]).await;
}
