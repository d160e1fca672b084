//! Whoever is on call sees, stops and finishes a change from a machine that shares nothing with its runner.

use poolshim::sandbox::kubernikus::{Keystone, Kubernikus};

use super::*;
use crate::{
    support::{Finished, Home, NOWHERE, assert_contains},
    workloads::Example,
};

impl<C: Cloud> World<C> {
    fn another_machine(&self) -> Home {
        C::home(&self.sandbox, "")
    }

    /// Starts a change whose evictions are refused, and returns once the Lease says that it is moving pods.
    async fn begin_blocked_drain(&self) -> JoinHandle<Received> {
        self.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true);
        let request = self.begin_resize(C::NEW, TOKEN);
        let lease = || self.sandbox.with_kubernetes(|kubernetes| json!(kubernetes.leases).to_string());
        eventually("the drain", || (lease().contains("move the pods") || lease().contains("budget")).then_some(()))
            .await;
        request
    }

    fn end_the_block(&self) {
        self.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = false);
    }

    #[track_caller]
    fn assert_pods_were_kept(&self) {
        self.sandbox.with_kubernetes(|kubernetes| {
            assert_eq!((kubernetes.stopped_without_eviction, kubernetes.leftovers()), (0, Vec::new()));
            assert!(kubernetes.records.values().all(|record| record.lowest_ready == 1), "{:?}", kubernetes.records);
        });
    }
}

async fn list<C: Cloud>(home: &Home) -> Vec<Value> {
    serde_json::from_str(&home.run(&["ops", "list", C::KIND, C::CLUSTER, "--json"]).await.succeeded()).unwrap()
}

/// Runs the command that an entry advises for this purpose.
async fn follow(home: &Home, entry: &Value, purpose: &str) -> Finished {
    let next = entry["next"].as_array().unwrap().iter().find(|next| next["purpose"] == purpose).unwrap();
    let words = shlex::split(next["command"].as_str().unwrap()).unwrap();
    home.run(
        &words
            .iter()
            .skip(1)
            .map(String::as_str)
            .filter(|word| !["--config", "poolshim.toml"].contains(word))
            .collect::<Vec<_>>(),
    )
    .await
}

async fn a_running_change_is_seen_and_stopped<C: Cloud>() {
    let world = World::<C>::start("").await;
    let (request, on_call) = (world.begin_blocked_drain().await, world.another_machine());
    let runner = format!("(process {})", world.poolshim.child.id().unwrap());

    let shown = on_call.run(&["ops", "list", C::KIND]).await;
    assert_contains(&shown.stderr, &["reading", &world.sandbox.url(), "from the settings"]);
    assert!(shown.stdout.lines().all(|line| line.len() <= 80 || line.starts_with("  To ")), "{}", shown.stdout);
    let heading = format!("running: pool `{}` of cluster `shop` on {}", C::POOL, C::KIND);
    shown.printed(&[&heading, &runner, "Step", "Billed 2 x", "Cordoned 2 nodes", "Abort is still possible"]);
    on_call.run(&["ops", "wait", C::KIND, "--timeout", "1ms"]).await.failed_with(&["running"]);
    on_call.run(&["ops", "resume", C::KIND, C::CLUSTER]).await.failed_with(&[&runner, "Nothing was changed"]);

    let entry = list::<C>(&on_call).await.remove(0);
    // A third machine waits with the same request, and must not begin it again.
    let queued = world.another_machine();
    let (mut replace, mut wait) = (queued.command(&C::resize(&["--yes"])), on_call.command(&["ops", "wait", C::KIND]));
    let abort = async {
        let queue = || world.sandbox.with_kubernetes(|kubernetes| json!(kubernetes.leases).to_string());
        eventually("the second runner", || (queue().matches("duration_seconds").count() == 2).then_some(())).await;
        follow(&on_call, &entry, "To stop").await
    };
    let all = async { tokio::join!(Finished::of(&mut replace), Finished::of(&mut wait), abort) };
    let (replaced, waited, aborted) = soon("the abort", all).await;
    aborted.printed(&["rolled-back", "failed", "The abort came from"]);
    replaced.failed_with(&["aborted", "Nothing was changed"]);
    waited.failed_with(&["not settled"]);
    soon("the request", request).await.unwrap();
    assert_eq!(world.poolshim.home.states(&[]).await, ["rolled-back"]);
    assert_eq!(on_call.states(&[C::KIND]).await, ["rolled-back", "failed"]);
    world.assert_ends_with(C::OLD);
    world.assert_pods_were_kept();

    let events = world.sandbox.with_kubernetes(|kubernetes| kubernetes.posted_events.join("\n"));
    let moved = format!("Step: {}: move the pods off the old pool", C::POOL);
    assert_contains(&events, &["Started: change the", &moved, "Step: roll back", "RolledBack: "]);
    let lease = world.sandbox.with_kubernetes(|kubernetes| json!(kubernetes.leases).to_string());
    assert!(!lease.contains("holderIdentity") && !format!("{lease}{events}").contains(TOKEN), "{lease}");
}

async fn a_killed_change_is_seen_and_finished<C: Cloud>() {
    let mut world = World::<C>::start("").await;
    let (request, on_call) = (world.begin_blocked_drain().await, world.another_machine());
    request.abort();
    world.poolshim.child.kill().await.unwrap();
    world.end_the_block();

    let waited = on_call.run(&["ops", "wait", C::KIND, C::CLUSTER, "--json"]).await;
    waited.failed_with(&["parked"]);
    let entry = serde_json::from_str::<Value>(&waited.stdout).unwrap()[0].take();
    assert_contains(&entry.to_string(), &["the process that ran it ended", "(process ", r#""can_abort":true"#]);
    let resumed = follow(&on_call, &entry, "To finish").await;
    assert_contains(&resumed.stderr, &["poolshim run -- terraform apply"]);
    resumed.printed(&["done"]);
    world.assert_ends_with(C::NEW);
    world.assert_pods_were_kept();
}

async fn a_paused_runner_that_has_lost_its_turn_writes_nothing_more<C: Cloud>() {
    let world = World::<C>::start("").await;
    let (request, on_call) = (world.begin_stuck_resize().await, world.another_machine());
    world.poolshim.signal("STOP").await;
    world.sandbox.with(C::unstick);
    on_call.run(&["ops", "abort", C::KIND, C::CLUSTER]).await.printed(&["done", "undo"]);

    let count_writes =
        || world.sandbox.with_all_calls(|calls| calls.iter().filter(|it| !it.call.method.is_safe()).count());
    let before = count_writes();
    world.poolshim.signal("CONT").await;
    assert_contains(&world.poolshim.logged("stopped").await.to_string(), &["another poolshim has taken over"]);
    soon("the request", request).await.unwrap();
    assert_eq!(count_writes(), before);
    world.assert_ends_with(C::OLD);
    world.assert_pods_were_kept();
}

async fn no_pod_moves_without_the_lease<C: Cloud>() {
    let world = World::<C>::start("").await;
    world.sandbox.inject(Fault { path: "/leases".to_owned(), ..Fault::lasting(Effect::Status(403)) });
    world.poolshim.home.run(&C::resize(&["--yes"])).await.failed_with(&["Lease", "403", "Nothing was changed"]);
    assert_eq!(writes(&world.sandbox), [""; 0]);

    world.sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = true);
    world.poolshim.home.run(&["ops", "wait", C::KIND]).await.printed(&["as far as the marks show"]);
    world.poolshim.home.run(&["ops", "abort", C::KIND, C::CLUSTER]).await.failed_with(&["may have begun one"]);
}

/// The cloud's `Retry-After` outlasts the Lease, which the runner cannot renew meanwhile.
async fn a_write_is_not_retried_without_the_turn<C: Cloud>() {
    let world = World::<C>::start("").await;
    world.sandbox.inject(Fault::new(Effect::Throttle(2)).on(C::METHOD, ""));
    let _request = world.begin_resize(C::NEW, TOKEN);
    eventually("the first write", || (!writes(&world.sandbox).is_empty()).then_some(())).await;
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = true);
    assert_contains(&world.poolshim.logged("stopped").await.to_string(), &["taken over the cluster"]);
    assert_eq!(writes(&world.sandbox).len(), 1);
}

on_every_cloud!(
    a_running_change_is_seen_and_stopped,
    a_killed_change_is_seen_and_finished,
    a_paused_runner_that_has_lost_its_turn_writes_nothing_more,
    no_pod_moves_without_the_lease,
    a_write_is_not_retried_without_the_turn
);

#[tokio::test]
async fn a_command_reads_the_endpoint_that_the_cloud_s_clients_would() {
    type Linode = clouds::kind!(linode);
    let world = World::<Linode>::start("").await;
    let _request = world.begin_stuck_resize().await;
    let home = || Home::new("linode", NOWHERE, "").with_variable("LINODE_TOKEN", TOKEN);
    // A gateway shows its clients one pool, and must show this command the marks.
    for url in [world.sandbox.url(), world.poolshim.url()] {
        let shown = home().with_variable("LINODE_URL", &url).run(&["ops", "list", "linode"]).await;
        assert_contains(&shown.stderr, &[&format!("reading linode at {url} (from `LINODE_URL`)")]);
        shown.printed(&["running", "Billed 2 x"]);
    }
    // The variable names these settings' own gateway, which is down.
    let own = Linode::home(&world.sandbox, "").with_variable("POOLSHIM_CLOUDS__LINODE__LISTEN", "127.0.0.1:1");
    own.with_variable("LINODE_URL", NOWHERE).run(&["ops", "list", "linode"]).await.printed(&["running"]);
}

#[tokio::test]
async fn kubernikus_is_found_in_keystone_s_catalog_with_no_settings() {
    let world = World::<Kubernikus>::start("").await;
    let _request = world.begin_stuck_resize().await;
    let keystone = Sandbox::start(Keystone { kubernikus_url: world.sandbox.url() }).await.unwrap();
    let password = [("OS_USERNAME", "me"), ("OS_PASSWORD", "hunter2"), ("OS_PROJECT_ID", "p")];
    for credentials in [&password[..], &[("OS_TOKEN", TOKEN)]] {
        let home = Home::new("linode", NOWHERE, "").with_variable("OS_AUTH_URL", &format!("{}/v3", keystone.url()));
        let home = credentials.iter().fold(home, |home, (name, value)| home.with_variable(name, value));
        home.run(&["ops", "list", "kubernikus"]).await.failed_with(&["`OS_REGION_NAME`", "`qa-1`, `qa-2`"]);
        let shown = home.with_variable("OS_REGION_NAME", "qa-1").run(&["ops", "list", "kubernikus", "shop"]).await;
        assert_contains(&shown.stderr, &[&world.sandbox.url(), "from Keystone's catalog"]);
        assert!(!shown.stderr.contains("hunter2") && !shown.stderr.contains(TOKEN));
        shown.printed(&["running"]);
    }
    assert!(!format!("{:?}", world.sandbox.calls()).contains("hunter2"));
}

async fn a_change_waits_for_the_cluster_s_upgrade<C: Cloud>(set_upgrading: fn(&mut C, bool)) {
    let world = World::<C>::start("").await;
    world.sandbox.with(|cloud| set_upgrading(cloud, true));
    let request = world.begin_resize(C::NEW, TOKEN);
    eventually("many polls", || (world.sandbox.calls().len() > 20).then_some(())).await;
    assert_eq!(writes(&world.sandbox), [""; 0]);
    world.sandbox.with(|cloud| set_upgrading(cloud, false));
    soon("the request", request).await.unwrap().success().unwrap();
    world.idle().await;
    world.assert_ends_with(C::NEW);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_change_waits_for_an_upgrade_of_the_cluster() {
    a_change_waits_for_the_cluster_s_upgrade::<clouds::kind!(digitalocean)>(|cloud, is_upgrading| {
        cloud.clusters[0].state = if is_upgrading { "upgrading" } else { "running" };
    })
    .await;
    a_change_waits_for_the_cluster_s_upgrade::<Kubernikus>(|cloud, is_upgrading| {
        cloud.clusters[0].phase = if is_upgrading { "Upgrading" } else { "Running" };
    })
    .await;
}
