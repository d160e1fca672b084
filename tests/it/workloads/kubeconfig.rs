//! `replace.kubeconfig`.

use std::fs;

use poolshim::sandbox::{digitalocean::DigitalOcean, kubernetes, kubernikus::Kubernikus, linode::Linode};
use serde_json::json;

use super::*;

const SETTING: &str = "replace.kubeconfig = 'kubeconfig'";

fn kubeconfig(server: &str, user: &serde_json::Value) -> String {
    json!({
        "current-context": "a",
        "clusters": [{"name": "a", "cluster": {"server": server}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "users": [{"name": "a", "user": user}],
    })
    .to_string()
}

#[tokio::test]
async fn a_file_as_windows_saves_it_stands_in_for_the_cloud_s() {
    let world = World::<Linode>::start(SETTING, vec![("web", Workload::deployment(2))]).await;
    let text = kubernetes::kubeconfig(world.sandbox.url().trim_start_matches("http://"), Linode::CLUSTER);
    fs::write(world.home.path("kubeconfig"), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    world.resize(&[]).await.succeeded();
    world.assert_ends_with(Linode::NEW, &[("web", 2)]).await;
    assert!(world.sandbox.calls().iter().all(|recorded| !recorded.call.path.ends_with("/kubeconfig")));
}

#[tokio::test]
async fn a_file_that_cannot_be_used_is_named_and_never_quoted() {
    const SECRET: &str = "hunter2-hunter2";
    let world = World::<Linode>::start(SETTING, Vec::new()).await;
    world.resize(&[]).await.failed_with(&["the file `kubeconfig` (`replace.kubeconfig`) cannot be read"]);

    let api = format!("{}{}", world.sandbox.url(), kubernetes::PREFIX);
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/echo", "args": [SECRET]});
    for (text, words) in [
        (format!("users: {SECRET}"), "is not valid"),
        (kubeconfig(&api, &json!({"exec": exec})), "`/bin/echo`, which gave no usable credentials"),
        (kubeconfig(&format!("{api}another"), &json!({"token": kubernetes::TOKEN})), "can be told to be the pool's"),
    ] {
        fs::write(world.home.path("kubeconfig"), text).unwrap();
        let refused = world.resize(&[]).await;
        refused.failed_with(&[words]);
        assert!(!refused.stderr.contains(SECRET));
    }
    world.assert_nothing_was_written();
}

#[tokio::test]
async fn an_abort_leaves_the_cordons_of_another_cluster_that_the_file_leads_to() {
    let parked =
        World::<Linode>::start("replace.drain_timeout = '200ms'", vec![("web", Workload::deployment(2))]).await;
    parked.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true);
    parked.resize(&[]).await.failed_with(&["parked"]);

    let other = World::<DigitalOcean>::start(SETTING, Vec::new()).await;
    let text = kubernetes::kubeconfig(parked.sandbox.url().trim_start_matches("http://"), Linode::CLUSTER);
    fs::write(other.home.path("kubeconfig"), text).unwrap();
    other.home.run(&["ops", "abort", "digitalocean", "shop"]).await.succeeded();
    assert_eq!(parked.sandbox.with_kubernetes(|kubernetes| kubernetes.cordoned.len()), 2);
}

/// Its nodes bear only their pool's name, which another cluster may have too. The refusal comes before any connection.
#[tokio::test]
async fn a_file_for_another_kubernikus_cluster_is_refused() {
    let world = World::<Kubernikus>::start(SETTING, Vec::new()).await;
    fs::write(world.home.path("kubeconfig"), kubeconfig("https://shop-staging.kubernikus.invalid", &json!({})))
        .unwrap();
    world.resize(&[]).await.failed_with(&["is for `shop-staging.kubernikus.invalid`"]);
    world.assert_nothing_was_written();
}
