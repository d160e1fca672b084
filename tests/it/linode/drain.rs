//! Draining, on a cloud that does none itself.

use poolshim::sandbox::kubernetes::{Kubernetes, Pod};

use super::*;

const POOL_LABEL: &str = "lke.linode.com/pool-id";

/// One of the pods on the pool under test.
fn pod(kubernetes: &mut Kubernetes) -> &mut Pod {
    kubernetes.pods.last_mut().unwrap()
}

async fn change(settings: &str, prepare: impl FnOnce(&mut Kubernetes)) -> (World, Received) {
    let world = World::start(settings, |_| {}).await;
    world.sandbox.with_kubernetes(prepare);
    let answer = world.put(json!({"type": NEW})).await;
    (world, answer)
}

/// Evictions, and pods that were stopped without one.
fn moves(world: &World) -> (usize, usize) {
    world.sandbox.with_kubernetes(|kubernetes| (kubernetes.evictions, kubernetes.stopped_without_eviction))
}

#[track_caller]
fn assert_refused((world, answer): &(World, Received), code: &str, words: &[&str]) {
    assert_problem(answer, 409, code, words);
    world.sandbox.with_all_calls(|calls| assert!(calls.iter().all(|recorded| recorded.call.method.is_safe())));
}

#[tokio::test]
async fn an_unreachable_api_is_refused_before_the_first_write_unless_the_drain_is_skipped() {
    let unplug = |kubernetes: &mut Kubernetes| kubernetes.is_unreachable = true;
    assert_refused(&change("", unplug).await, "cannot-drain", &[r#"drain = \"skip\""#]);

    let (world, answer) = change("replace.drain = 'skip'", unplug).await;
    answer.success().unwrap();
    world.assert_ends_with(NEW);
    assert_eq!(moves(&world), (0, 2));
}

#[tokio::test]
async fn a_pod_with_no_controller_is_refused_unless_a_setting_allows_it() {
    let orphan = |kubernetes: &mut Kubernetes| pod(kubernetes).is_unmanaged = true;
    assert_refused(&change("", orphan).await, "would-lose-pods", &["default/app-", "evict_unmanaged_pods"]);

    let (world, answer) = change("replace.evict_unmanaged_pods = true", orphan).await;
    answer.success().unwrap();
    assert_eq!(moves(&world), (2, 0));
}

#[tokio::test]
async fn a_pod_that_selects_on_the_pool_s_id_is_refused() {
    let pin = |kubernetes: &mut Kubernetes| {
        kubernetes.workloads.get_mut("app-2").unwrap().selector = [(POOL_LABEL.into(), "262855".into())].into();
    };
    assert_refused(&change("", pin).await, "would-lose-pods", &[POOL_LABEL, "could never be scheduled"]);
}

#[tokio::test]
async fn a_command_in_the_kubeconfig_is_never_run() {
    let directory = tempfile::tempdir().unwrap();
    let proof = directory.path().join("ran");
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/usr/bin/touch", "args": [proof]});
    let kubeconfig = json!({
        "current-context": "a",
        "clusters": [{"name": "a", "cluster": {"server": "http://127.0.0.1:1"}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "users": [{"name": "a", "user": {"exec": exec}}],
    });
    let outcome = change("", |kubernetes| kubernetes.kubeconfig = Some(kubeconfig.to_string())).await;
    assert_refused(&outcome, "cannot-drain", &["names a command"]);
    assert!(!proof.exists());
}

#[tokio::test]
async fn nodes_that_only_the_cloud_calls_ready_get_no_pods() {
    let (world, answer) =
        change("replace.ready_timeout = '2s'", |kubernetes| kubernetes.new_nodes_never_join = true).await;
    assert_contains(&answer.body.to_string(), &["Kubernetes has 0 of 2", "rolled back"]);
    world.assert_ends_with(OLD);
    assert_eq!(moves(&world), (0, 0));
}

#[tokio::test]
async fn a_spent_budget_parks_with_the_old_pool_frozen_and_a_repeat_carries_on() {
    let world = World::start("replace.drain_timeout = '1s'", |_| {}).await;
    let autoscaler = json!({"enabled": true, "min": 1, "max": 5});
    world.put(json!({"autoscaler": autoscaler})).await.success().unwrap();
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true);

    let answer = world.put(json!({"type": NEW})).await;
    let words = ["default/app-", "disruption budget app", "drain_timeout", "are billed"];
    assert_problem(&answer, 504, "not-drained", &words);
    let pools = world.pools();
    assert_eq!((pools.len(), &pools[1]["autoscaler"]), (3, &json!({"enabled": true, "min": 2, "max": 2})));
    assert_eq!(world.get(POOL).await["autoscaler"], autoscaler);
    assert_eq!(world.sandbox.with_kubernetes(|kubernetes| kubernetes.cordoned.len()), 2);

    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = false);
    world.put(json!({"type": NEW})).await.success().unwrap();
    world.assert_ends_with(NEW);
    assert_eq!((moves(&world), &world.pools()[1]["autoscaler"]), ((2, 0), &autoscaler));
}

#[tokio::test]
async fn delete_first_checks_beforehand_and_is_refused_for_the_only_pool() {
    let cloud = Linode::with_pools(Switches::default(), &[json!({"type": OLD, "count": 1})]);
    let world = World::of(cloud, "replace.strategy = 'delete-first'").await;
    let path = format!("{POOLS}/{}", world.before[0]["id"]);
    for (node_type, reason) in [(NEW, "only pool"), ("g7-premium-3", "g7-premium-3")] {
        let answer = world.sdk().send("PUT", &path, &json!({"type": node_type})).await.unwrap();
        assert_eq!(answer.status, 400);
        assert_contains(&answer.body.to_string(), &[reason]);
    }
    assert_eq!(writes(&world.sandbox), [""; 0]);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn marks_stay_for_as_long_as_cordons_cannot_be_lifted() {
    let (world, answer) =
        change("replace.drain_timeout = '200ms'", |kubernetes| kubernetes.budget_is_spent = true).await;
    assert_eq!(answer.status, 504);
    let new_pool = format!("{POOLS}/{}", world.pools()[2]["id"]);
    world.sdk().delete(&new_pool).await.unwrap().success().unwrap();

    world.sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = true);
    assert_problem(&world.put(json!({"type": OLD})).await, 409, "cannot-drain", &["Nothing was changed"]);
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = false);
    world.put(json!({"type": OLD})).await.success().unwrap();
    world.assert_ends_with(OLD);
    assert!(world.sandbox.with_kubernetes(|kubernetes| kubernetes.cordoned.is_empty()));
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_count_and_bounds_that_are_set_while_a_change_is_parked_outlast_its_resume() {
    let world = World::start("replace.drain_timeout = '1s'", |_| {}).await;
    let bounds = |max| json!({"enabled": true, "min": 1, "max": max});
    world.put(json!({"autoscaler": bounds(5)})).await.success().unwrap();
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true);
    assert_eq!(world.put(json!({"type": NEW})).await.status, 504);
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = false);

    world.put(json!({"count": 4})).await.success().unwrap();
    assert_eq!(world.pools()[1]["autoscaler"], bounds(5));
    world.put(json!({"autoscaler": bounds(8)})).await.success().unwrap();
    world.poolshim.home.run(&["ops", "resume", "linode", CLUSTER]).await.succeeded();
    let pool = &world.pools()[1];
    assert_eq!(json!([pool["type"], pool["count"], pool["autoscaler"]]), json!([NEW, 4, bounds(8)]));
}
