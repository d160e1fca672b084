//! `poolshim doctor` against a real API server's RBAC.

use poolshim::sandbox::linode::Linode;

use super::{control_plane::LIMITED_TOKEN, *};
use crate::{
    support::{Finished, assert_contains, writes},
    workloads::Example,
};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// Gives the user `poolshim` the `kind` of role that `config/clusterrole.yaml` has, as its first lines say to.
pub(super) async fn grant(api: &Api, kind: &str) {
    let roles: Vec<Value> = serde_saphyr::from_multiple(include_str!("../../../../config/clusterrole.yaml")).unwrap();
    let role = roles.into_iter().find(|role| role["kind"] == kind).unwrap();
    let namespace = role["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}"));
    let collection = format!("{RBAC}{}/{}", namespace.unwrap_or_default(), kind.to_lowercase());
    let binding = json!({
        "metadata": {"name": "poolshim"}, "subjects": [{"kind": "User", "name": "poolshim"}],
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": "poolshim"},
    });
    api.call("POST", &format!("{collection}s"), role).await;
    api.call("POST", &format!("{collection}bindings"), binding).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn the_doctor_asks_for_just_the_rights_that_the_example_grants() {
    let (plane, sandbox) = (control_plane().await, Arc::new(Sandbox::start(Linode::example()).await.unwrap()));
    let cluster = Cluster::join(&plane, sandbox, &json!({"token": LIMITED_TOKEN})).await;
    let on_pool = json!({"nodeSelector": {"tier": "web"}});
    cluster.deploy(DEPLOYMENTS, workload("web", 2, &on_pool)).await;
    cluster.deploy(STATEFUL_SETS, workload("database", 1, &on_pool)).await;
    let home = Linode::home(&cluster.sandbox, "");
    // The API server takes a moment to heed a new binding.
    let doctor_without = async |words: &str| {
        let run = || async {
            let Finished { code, stdout, .. } = home.run(&["doctor", "linode"]).await;
            let text = stdout.split_whitespace().collect::<Vec<_>>().join(" ");
            Ok((!text.contains(words)).then_some((code, text)))
        };
        poolshim::sandbox::Client::until(run).await.unwrap()
    };
    let versions = async || {
        let objects = [cluster.api.list(NODES).await, cluster.api.list(PODS).await].concat();
        objects.iter().map(|object| object["metadata"]["resourceVersion"].clone()).collect::<Vec<_>>()
    };
    let before = versions().await;

    let (code, text) = doctor_without("out of reach").await;
    assert_eq!(code, Some(1));
    assert_contains(
        &text,
        &["may not watch `pods`", "create `pods/eviction`", "list `networkpolicies`", "unknown Workloads"],
    );

    grant(&cluster.api, "ClusterRole").await;
    let (code, text) = doctor_without("`pods`").await;
    assert_eq!(code, Some(1));
    let leases = "may not create `leases` in `kube-system`, get `leases` in `kube-system`, update `leases` in `kube-system` hint";
    assert_contains(&text, &[leases, "warning Rights: the kubeconfig may not create `events`"]);

    grant(&cluster.api, "Role").await;
    let (code, text) = doctor_without("may not").await;
    assert_eq!(code, Some(0), "{text}");
    assert_contains(
        &text,
        &["ok Rights", "ok Nodes", "no gap for Deployment `default/web`", "`default/database` restarts"],
    );
    assert_eq!(writes(&cluster.sandbox), [""; 0]);
    assert_eq!(versions().await, before);
}
