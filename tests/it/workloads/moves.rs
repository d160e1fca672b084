//! What does not depend on the cloud, each on one.

use std::{process::Stdio, time::Duration};

use poolshim::sandbox::{
    Effect, Fault,
    digitalocean::{DigitalOcean, NodeState},
    gridscale::{self, Gridscale},
    kubernetes::WorkloadKind,
    kubernikus::{self, Kubernikus},
    linode::Linode,
};

use super::*;

#[tokio::test]
async fn evict_never_starts_an_extra_pod() {
    let world = World::<Linode>::start("replace.drain = 'evict'", vec![("web", Workload::deployment(3))]).await;
    world.resize(&[]).await.printed(&["`replace.drain` is `evict`"]);
    world.assert_ends_with(Linode::NEW, &[("web", 2)]).await;
    assert_eq!(world.record("web").most_pods, 3);
}

#[tokio::test]
async fn a_workload_that_was_broken_before_blocks_nothing() {
    let world = World::<Linode>::start("", vec![("web", Workload::deployment(2))]).await;
    world.sandbox.with_kubernetes(|kubernetes| {
        let nodes = kubernetes.nodes()[1..].to_vec();
        kubernetes.deploy("broken", Workload { min_available: Some(2), ..Workload::deployment(2) }, &nodes);
        kubernetes.pods.iter_mut().filter(|pod| pod.name.starts_with("broken")).for_each(|pod| pod.is_ready = false);
        kubernetes.start_time = Duration::from_hours(1);
    });
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.start_time = Duration::ZERO);
    world.resize(&[]).await.printed(&["`default/broken` restarts: it is not Ready now"]);
    assert_eq!(
        (world.sandbox.with(|cloud| cloud.shapes()), world.record("web").lowest_ready),
        (vec![Linode::NEW.to_owned()], 2)
    );
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn new_nodes_that_stay_tainted_get_no_pod_and_are_not_kept() {
    let world =
        World::<DigitalOcean>::start("replace.ready_timeout = '2s'", vec![("web", Workload::deployment(2))]).await;
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.new_nodes_stay_tainted = true);
    world.resize(&[]).await.failed_with(&["still has the taint `readiness.k8s.io/", "rolled back"]);
    world.assert_ends_with(DigitalOcean::OLD, &[("web", 2)]).await;
    assert_eq!(world.sandbox.with_kubernetes(|kubernetes| kubernetes.evictions), 0);
}

/// The token may not read the sizes, so only the new nodes show how small they are.
#[tokio::test]
async fn the_new_nodes_real_capacity_is_checked_before_the_first_cordon() {
    let world =
        World::<DigitalOcean>::start("", vec![("large", Workload { mebibytes: 3072, ..Workload::deployment(2) })])
            .await;
    world.sandbox.with(|cloud| cloud.switches.account_is_readable = false);
    let old = world.sandbox.with(|cloud| cloud.clusters[0].pools[0].nodes[0].name.clone());
    let arguments = ["replace", "digitalocean", "shop", "web", "--yes", "--set", "size=s-2vcpu-2gb"];
    world.home.run(&arguments).await.failed_with(&["no room for Deployment `default/large`", "rolled back"]);
    world.assert_ends_with(DigitalOcean::OLD, &[("large", 2)]).await;
    world.sandbox.with_all_calls(|calls| assert!(calls.iter().all(|recorded| !recorded.call.path.ends_with(&old))));
}

#[tokio::test]
async fn pods_are_moved_although_the_cloud_counts_no_ready_node() {
    let world = World::<DigitalOcean>::start("", vec![("web", Workload::deployment(2))]).await;
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.old_nodes_stay_ready = true);
    world.sandbox.with(|cloud| {
        cloud.clusters[0].pools[0].nodes.iter_mut().for_each(|node| node.state = NodeState::Provisioning);
    });
    world.resize(&[]).await.succeeded();
    world.assert_ends_with(DigitalOcean::NEW, &[("web", 2)]).await;
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn one_404_or_409_from_kubernetes_skips_nothing() {
    for status in [404, 409] {
        let world = World::<DigitalOcean>::start(
            "",
            vec![("web", Workload::deployment(2)), ("database", Workload::stateful_set(2))],
        )
        .await;
        let node = world.sandbox.with(|cloud| cloud.clusters[0].pools[0].nodes[0].name.clone());
        let calls = [("GET", "/nodes"), ("GET", "/pods"), ("PATCH", &node), ("POST", "/database-1/eviction")];
        for (method, path) in calls {
            world.sandbox.inject(Fault::new(Effect::Status(status)).on(method, path));
        }
        world.resize(&[]).await.succeeded();
        world.assert_ends_with(DigitalOcean::NEW, &[("web", 2), ("database", 1)]).await;
        world
            .sandbox
            .with_all_calls(|made| assert_eq!(made.iter().filter(|call| call.fault.is_some()).count(), calls.len()));
    }
}

#[tokio::test]
async fn poolshim_refuses_to_evict_itself() {
    let mut world = World::<Linode>::start("", vec![("atlantis", Workload::stateful_set(1))]).await;
    world.home = world.home.with_variable("HOSTNAME", "atlantis-0");
    world.resize(&[]).await.failed_with(&["poolshim itself runs in pod `default/atlantis-0`"]);
    world.assert_nothing_was_written();
}

#[tokio::test]
async fn old_nodes_leave_load_balancers_only_after_their_pods_and_go_only_after_the_soak() {
    const SOAK: Duration = Duration::from_millis(700);
    let world = World::<Linode>::start("replace.soak = '700ms'", vec![("web", Workload::deployment(2))]).await;
    world.resize(&[]).await.succeeded();
    let calls: Vec<_> = world.sandbox.with_all_calls(|calls| calls.iter().cloned().collect());
    let last_eviction = calls.iter().rposition(|found| found.call.path.ends_with("/eviction")).unwrap();
    let excludes = |body: &serde_json::Value| {
        body["metadata"]["labels"]["node.kubernetes.io/exclude-from-external-load-balancers"] == "true"
    };
    let exclusions: Vec<_> =
        (0..calls.len()).filter(|index| calls[*index].call.body.as_ref().is_some_and(excludes)).collect();
    let delete = calls.iter().find(|found| found.call.method == "DELETE").unwrap();
    assert!(exclusions.len() == 2 && exclusions[0] > last_eviction && delete.at >= calls[exclusions[1]].at + SOAK);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_large_cluster_is_listed_in_pages_and_then_watched() {
    let world = World::<Linode>::start("", vec![("web", Workload::deployment(2))]).await;
    world.sandbox.with_kubernetes(|kubernetes| {
        let other = kubernetes.nodes()[..1].to_vec();
        // It sorts before `web`, whose pods are then on the second page.
        kubernetes.deploy("bystander", Workload::deployment(600), &other);
    });
    world.resize(&[]).await.succeeded();
    world.assert_ends_with(Linode::NEW, &[("web", 2), ("bystander", 600)]).await;
    let reads = |word| {
        world.sandbox.with_all_calls(|calls| {
            calls.iter().filter(|found| found.call.path.ends_with("/pods") && found.call.query.contains(word)).count()
        })
    };
    // For the checks, for the change, and once more before the delete.
    assert_eq!((reads("limit=500"), reads("continue=")), (6, 3));
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn each_front_says_by_name_what_it_waits_for() {
    const WAIT: &str = "Job `default/backup`: pod `default/backup-";
    let job = || vec![("backup", Workload { kind: WorkloadKind::Job, ..Workload::default() })];
    let says = |answer: &poolshim::sandbox::Received| answer.body.to_string().contains(WAIT);

    let world = World::<Gridscale>::start("", job()).await;
    let (poolshim, id) = (world.home.serve().await, world.sandbox.with(|cloud| cloud.services.keys()[0].clone()));
    let (client, body) =
        (gridscale::client(&poolshim.url()), serde_json::json!({"parameters": clouds::gridscale_parameters(60)}));
    let request = gridscale::patch(&client, &id, &body).await.unwrap();
    client.poll(&format!("/requests/{request}"), says).await.unwrap();
    assert_contains(&world.home.run(&["ops", "show", &request]).await.succeeded(), &[WAIT]);
    assert!(poolshim.log().iter().any(|line| line["message"] == "waiting" && line.to_string().contains(WAIT)));
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.workloads.clear());
    gridscale::wait(&client, &request).await.unwrap();
    assert_eq!(world.sandbox.with_kubernetes(|kubernetes| kubernetes.evictions), 0);

    let world = World::<Kubernikus>::start("", job()).await;
    let poolshim = world.home.serve().await;
    let url = poolshim.url();
    let client = kubernikus::client(&url);
    tokio::select! {
        ended = Kubernikus::request(&url, &world.sandbox) => panic!("{ended:?}"),
        events = client.poll("/api/v1/clusters/shop/events", says) => events.unwrap(),
    };

    let world = World::<Linode>::start("replace.drain_timeout = '2s'", job()).await;
    let parked = world.resize(&[]).await;
    assert_contains(&parked.stdout, &["Job `default/backup` holds the move up"]);
    assert!(parked.stderr.lines().any(|line| line.contains("\"waiting\"") && line.contains(WAIT)), "{}", parked.stderr);
    parked.failed_with(&["replace.drain_timeout", "parked"]);
}

/// Another poolshim may give the pod back between this one's look and its eviction.
#[tokio::test]
async fn a_released_pod_is_evicted_only_as_it_was_last_seen() {
    let world = World::<Linode>::start("", vec![("web", Workload::deployment(2))]).await;
    world.resize(&[]).await.succeeded();
    let versions: Vec<_> = world.sandbox.with_all_calls(|calls| {
        let bodies = calls.iter().filter_map(|recorded| recorded.call.body.as_ref()?.get("deleteOptions"));
        bodies.map(|options| options["preconditions"]["resourceVersion"].is_string()).collect()
    });
    assert_eq!(versions, [true, true]);
}

#[tokio::test]
async fn a_stop_gives_released_pods_back() {
    let world = World::<Linode>::start("", vec![("web", crashing(Workload::deployment(2)))]).await;
    let mut poolshim = world.home.serve().await;
    let released =
        || world.sandbox.with_kubernetes(|kubernetes| kubernetes.pods.iter().filter(|pod| pod.is_released).count());
    let (url, stop) = (poolshim.url(), async {
        eventually("a released pod", || (released() == 1).then_some(())).await;
        poolshim.signal("TERM").await;
    });
    assert!(tokio::join!(Linode::request(&url, &world.sandbox), stop).0.is_err());
    poolshim.exit().await;
    assert_eq!((released(), world.record("web").lowest_ready), (0, 2));
}

#[tokio::test]
async fn a_failing_pod_is_sent_back_even_if_a_dead_old_node_stops_the_rollback() {
    let world = World::<Linode>::start(IMPATIENT, Vec::new()).await;
    world.sandbox.with_kubernetes(|kubernetes| {
        let alive = kubernetes.nodes()[1..2].to_vec();
        let selector = [("tier".to_owned(), "web".to_owned())].into();
        kubernetes.deploy("database", crashing(Workload { selector, ..Workload::stateful_set(1) }), &alive);
    });
    world.sandbox.with(|cloud| cloud.fleet.machines[2].is_ready = false);
    world.resize(&[]).await.failed_with(&["CrashLoopBackOff", "The rollback stopped too"]);
    eventually("the pod to run again", || (world.record("database").ready == 1).then_some(())).await;
}

#[tokio::test]
async fn a_rollback_brings_back_a_pod_that_fails_on_a_third_pool() {
    let world = World::<Linode>::start(IMPATIENT, Vec::new()).await;
    // One for each of the two new nodes, and one for the other pool's.
    let floors = [("first", 0), ("second", 0), ("third", 0)];
    world.sandbox.with_kubernetes(|kubernetes| {
        let on_pool = kubernetes.nodes()[1..].to_vec();
        for (name, _) in floors {
            kubernetes.deploy(name, crashing(Workload::stateful_set(1)), &on_pool);
        }
    });
    // As another machine, the other pool's node is one on which they crash too.
    world.sandbox.with(|cloud| cloud.fleet.machines[0].id += 1000);
    let failed = world.resize(&[]).await;
    failed.failed_with(&["CrashLoopBackOff", "rolled back"]);
    world.assert_ends_with(Linode::OLD, &floors).await;
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn an_abort_that_comes_too_late_still_gives_released_pods_back() {
    let mut world = World::<Kubernikus>::start("", vec![("web", Workload::deployment(2))]).await;
    // Held up where only the temporary pool is left, so that the second move is the one that never ends.
    world.sandbox.inject(Fault { skip: 3, times: usize::MAX, ..Fault::new(Effect::Status(403)).on("PUT", "") });
    world.resize(&[]).await.failed_with(&["parked"]);
    world.sandbox.clear_faults();
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.start_time = Duration::from_hours(1));
    let released = |world: &World<_>| {
        world.sandbox.with_kubernetes(|kubernetes| kubernetes.pods.iter().any(|pod| pod.is_released))
    };
    let mut killed = world
        .home
        .command(&Kubernikus::resize(&["--yes"]))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually("a released pod", || released(&world).then_some(())).await;
    killed.kill().await.unwrap();

    world.home = Kubernikus::home(&world.sandbox, "");
    world
        .home
        .run(&["ops", "abort", "kubernikus", "shop"])
        .await
        .failed_with(&["too far along", "ops resume kubernikus shop"]);
    assert_eq!((released(&world), world.record("web").lowest_ready), (false, 2));
}
