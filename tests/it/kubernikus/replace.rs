use super::*;

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_new_flavor_image_or_zone_replaces_that_pool_and_the_provider_s_wait_ends_with_the_work() {
    let changes =
        [("flavor", LARGE), ("image", IMAGES[1])].into_iter().flat_map(|change| UNKNOWNS.map(|flip| (change, flip)));
    for ((field, value), flip) in changes.chain([(("availabilityZone", ZONES[1]), UNKNOWNS[0])]) {
        let world = World::start("", flip).await;
        let mut expected = world.spec();
        expected["nodePools"][0][field] = value.into();
        let shown = world.apply(&with_pool1(field, value)).await.unwrap();
        world.assert_ends_with(value);
        assert_eq!((&world.spec(), &shown["spec"]), (&expected, &expected));
        assert_eq!(world.poolshim.admin("/settled").await.status, 200);
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn the_answer_comes_at_once_and_reads_show_the_wanted_pool_short_of_nodes() {
    let world = World::start("", |_| {}).await;
    world.begin_stuck_change().await;
    // A client that sends back what it reads joins in, and undoes nothing.
    let read = world.sdk().get(SHOP).await.unwrap().body;
    let answers = [world.put(SHOP, &read).await.body, read, world.sdk().get(CLUSTERS).await.unwrap().body[0].take()];
    for cluster in answers {
        let (pools, progress) = (&cluster["spec"]["nodePools"], &cluster["status"]["nodePools"]);
        assert_eq!(
            (items(pools).len(), &pools[0]["flavor"], &pools[0]["config"]["allowReboot"]),
            (2, &json!(LARGE), &json!(true))
        );
        assert_eq!(
            (items(progress).len(), &progress[0]["name"], &progress[0]["healthy"]),
            (2, &json!("pool1"), &json!(0))
        );
    }
    world.unstick();
    provider_wait(&world.sdk(), "shop").await.unwrap();
    world.assert_ends_with(LARGE);
    world.poolshim.assert_never_wrote(TOKEN);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn other_changes_in_the_same_put_come_along() {
    let world = World::start("", |_| {}).await;
    let mut body = with_pool1("flavor", LARGE);
    (body["spec"]["nodePools"][0]["size"], body["spec"]["sshPublicKey"]) = (2.into(), "ssh-rsa NEW".into());
    body["spec"]["nodePools"][1]["image"] = IMAGES[1].into();
    world.apply(&body).await.unwrap();
    let (facts, lowest) = world.sandbox.with(|cloud| (cloud.fleet.facts(), cloud.fleet.capacity.lowest()));
    let facts: Vec<_> = facts.into_iter().map(|(_, fact)| fact).collect();
    assert_eq!(
        facts,
        ["pool1: 2 x m1.large flatcar-stable-amd64 qa-1a", "pool2: 1 x m1.small flatcar-beta-amd64 qa-1a"]
    );
    assert_eq!((lowest, &world.spec()["sshPublicKey"]), (3, &json!("ssh-rsa NEW")));
}

#[tokio::test]
async fn a_failure_after_the_answer_rolls_back_and_ends_the_provider_s_wait_with_the_reason() {
    let stuck = |switches: &mut Switches| switches.stuck_flavor = Some(LARGE.to_owned());
    let world = World::start("replace.ready_timeout = '200ms'", stuck).await;
    assert_contains(
        &world.apply(&with_pool1("flavor", LARGE)).await.unwrap_err().to_string(),
        &["0 of 4 nodes ready", "rolled back"],
    );
    world.assert_ends_with(SMALL);

    // The next update's wait is not ended by that.
    assert_eq!(world.apply(&with_pool1("size", 5)).await.unwrap()["status"]["nodePools"][0]["healthy"], 5);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn machines_that_cannot_be_made_are_not_waited_for() {
    for (body, most_machines, cause) in
        [(with_pool1("image", "no-such"), 100, "no such image"), (with_pool1("flavor", LARGE), 6, "Quota")]
    {
        let world = World::start("", |switches| switches.most_machines = most_machines).await;
        assert_contains(&world.apply(&body).await.unwrap_err().to_string(), &[cause]);
        // A provider that does not wait would never know.
        world.poolshim.home.run(&["ops", "wait", "kubernikus"]).await.failed_with(&["rolled back: mend the cause"]);
        assert_eq!(world.poolshim.admin("/settled").await.body["failed"], 1);
        world.assert_ends_with(SMALL);
        assert_eq!(world.poolshim.home.states(&[]).await, ["rolled-back"]);

        world.sandbox.with(|cloud| cloud.switches.most_machines = 100);
        world.put(SHOP, &with_pool1("flavor", LARGE)).await.success().unwrap();
        world.poolshim.home.run(&["ops", "wait"]).await.succeeded();
        world.assert_ends_with(LARGE);
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_parked_change_reads_as_not_done_and_gives_way_to_any_next_request() {
    for flavor in [LARGE, SMALL, FLAVORS[2]] {
        let mut world = World::start("", |_| {}).await;
        world.begin_stuck_change().await;
        world.start_afresh().await;
        world.unstick();
        let pools = world.sdk().get(SHOP).await.unwrap().body["spec"]["nodePools"].take();
        assert_eq!((items(&pools).len(), &pools[0]["flavor"]), (2, &json!(SMALL)));
        assert_contains(&provider_wait(&world.sdk(), "shop").await.unwrap_err().to_string(), &["parked"]);
        assert_eq!(world.poolshim.home.states(&["kubernikus", "shop"]).await, ["parked"]);

        world.apply(&with_pool1("flavor", flavor)).await.unwrap();
        world.assert_ends_with(flavor);
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn two_projects_clusters_of_one_name_share_no_lock_and_no_operation() {
    let cloud =
        Kubernikus::new(Switches::default()).with(PROJECT, &example_cluster()).with("other", &example_cluster());
    let world = World::of(cloud, "").await;
    world.begin_stuck_change().await;
    world.sandbox.with(|cloud| cloud.switches.stuck_flavor = None);

    let other = world.sdk().with_header("x-auth-token", "other:token");
    assert_eq!(other.get(SHOP).await.unwrap().header("poolshim-answer"), None);
    other.send("PUT", SHOP, &with_pool1("flavor", LARGE)).await.unwrap().success().unwrap();
    assert_eq!(provider_wait(&other, "shop").await.unwrap()["spec"]["nodePools"][0]["flavor"], LARGE);
    assert_eq!(world.poolshim.home.states(&[]).await, ["done", "running"]);
    assert_eq!(world.spec()["nodePools"][0]["flavor"], SMALL);
}

#[tokio::test]
async fn what_others_change_meanwhile_is_kept() {
    let world = World::start("", |_| {}).await;
    world.begin_stuck_change().await;
    let mut spec = world.spec();
    (spec["nodePools"][0]["size"], spec["nodePools"][1]["size"]) = (5.into(), 3.into());
    let added = with_pool1("name", "pool3")["spec"]["nodePools"][0].take();
    spec["nodePools"].as_array_mut().unwrap().push(added);
    client(&world.sandbox.url())
        .send("PUT", SHOP, &json!({"name": "shop", "spec": spec}))
        .await
        .unwrap()
        .success()
        .unwrap();
    world.unstick();
    world.poolshim.home.run(&["ops", "wait"]).await.succeeded();

    let pools = world.spec()["nodePools"].take();
    let pools: Vec<_> = items(&pools)
        .iter()
        .map(|pool| format!("{} {} {}", text(&pool["name"]), pool["size"], text(&pool["flavor"])))
        .collect();
    assert_eq!(pools, ["pool1 5 m1.large", "pool2 3 m1.small", "pool3 4 m1.small"]);
}

async fn patch(world: &World, spec: Value) {
    world.sdk().send("PATCH", SHOP, &json!({"spec": spec})).await.unwrap().success().unwrap();
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn wherever_a_change_is_parked_no_later_request_costs_a_node() {
    let flavor = |flavor| json!({"nodePools": [{"name": "pool1", "flavor": flavor}]});
    let instant =
        |switches: &mut Switches| (switches.boot_time, switches.controller_delay) = (Duration::ZERO, Duration::ZERO);
    // After each of the double move's writes but the last, which leaves nothing to park.
    for (writes_made, next) in (1..6).flat_map(|writes| [Some(LARGE), Some(SMALL), None].map(|next| (writes, next))) {
        let mut world = World::start("", instant).await;
        world.sandbox.inject(Fault {
            skip: writes_made,
            times: usize::MAX,
            ..Fault::new(Effect::Status(403)).on("PUT", "")
        });
        patch(&world, flavor(LARGE)).await;
        world.poolshim.home.run(&["ops", "wait"]).await.failed_with(&["parked"]);
        world.start_afresh().await;
        world.sandbox.clear_faults();

        // A request that names no shape leaves it parked.
        let parked = world.spec()["nodePools"].take();
        patch(&world, json!({"sshPublicKey": "ssh-rsa NEW"})).await;
        world.poolshim.home.run(&["ops", "wait", "kubernikus"]).await.failed_with(&["parked"]);
        assert_eq!((&world.spec()["nodePools"], &world.spec()["sshPublicKey"]), (&parked, &json!("ssh-rsa NEW")));

        if let Some(next) = next {
            patch(&world, flavor(next)).await;
            world.poolshim.home.run(&["ops", "wait", "kubernikus"]).await.succeeded();
            let mut names = world.pool_names();
            names.sort();
            assert_eq!(names, ["pool1", "pool2"], "after {writes_made} writes");
            assert!(world.sandbox.with(|cloud| cloud.fleet.facts()[0].1.starts_with(&format!("pool1: 4 x {next}"))));
        } else {
            let mut read = world.sdk().get(SHOP).await.unwrap().body;
            if read["spec"]["nodePools"][2]["size"] == 4 {
                assert_problem(&world.put(SHOP, &read).await, 400, "malformed-body", &["leave that pool out"]);
                read["spec"]["nodePools"].as_array_mut().unwrap().pop();
            }
            world.put(SHOP, &read).await.success().unwrap();
            world.poolshim.home.run(&["ops", "wait"]).await.succeeded();
        }
        assert_eq!(
            world.sandbox.with(|cloud| (cloud.fleet.capacity.lowest(), cloud.fleet.machines.len())),
            (5, 5),
            "after {writes_made} writes"
        );
    }
}

#[tokio::test]
async fn a_patch_that_waits_its_turn_does_not_share_the_fate_of_the_change_before_it() {
    let world = World::start("replace.ready_timeout = '1s'", |_| {}).await;
    world.begin_stuck_change().await;
    patch(&world, json!({"nodePools": [{"name": "pool2", "size": 3}]})).await;
    world.poolshim.home.run(&["ops", "wait"]).await.failed_with(&["rolled back"]);
    assert_eq!(world.poolshim.home.states(&[]).await, ["rolled-back", "done"]);
    assert_eq!(
        (&world.spec()["nodePools"][0]["flavor"], &world.spec()["nodePools"][1]["size"]),
        (&json!(SMALL), &json!(3))
    );
}

#[tokio::test]
async fn a_cluster_that_is_deleted_meanwhile_is_not_called_parked() {
    let world = World::start("", |_| {}).await;
    world.begin_stuck_change().await;
    world.sdk().delete(SHOP).await.unwrap().success().unwrap();
    let waited = world.poolshim.home.run(&["ops", "wait", "kubernikus"]).await;
    assert!(waited.stdout.contains("is gone") && !waited.stdout.contains("parked"), "{waited:?}");
}

#[tokio::test]
async fn a_dry_run_of_a_half_finished_move_shows_its_second_half() {
    let world = World::start("", |_| {}).await;
    world.refuse_writes_after(3);
    let replace = ["replace", "kubernikus", "shop", "pool1", "--set", "flavor=m1.large"];
    world.poolshim.home.run(&[&replace[..], &["--yes"]].concat()).await.failed_with(&["parked"]);
    world.poolshim.home.run(&[&replace[..], &["--dry-run"]].concat()).await.printed(&["move its pods", "meanwhile: 4"]);
}

/// Takes a pool out of the spec with its machines, behind poolshim's back.
fn delete_by_hand(world: &World, place: usize) {
    world.sandbox.with(|cloud| {
        let pool = cloud.clusters[0].spec["nodePools"].as_array_mut().unwrap().remove(place);
        cloud.fleet.remove(|machine| machine.pool == pool["name"]);
        cloud.forget_removed_pools();
    });
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn cordons_that_outlive_the_temporary_pool_go_with_an_abort_or_a_request_for_the_old_flavor() {
    for aborts in [true, false] {
        let mut world = World::start("replace.drain_timeout = '200ms'", |_| {}).await;
        world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true);
        world.apply(&with_pool1("flavor", LARGE)).await.unwrap_err();
        world.start_afresh().await;
        delete_by_hand(&world, 2);
        assert_eq!(cordons(&world), 4);

        if aborts {
            world.poolshim.home.run(&["ops", "abort", "kubernikus", "shop"]).await.printed(&["uncordon 4"]);
        } else {
            world.apply(&example_cluster()).await.unwrap();
        }
        assert_eq!(cordons(&world), 0);
        world.assert_ends_with(SMALL);
    }
}

#[tokio::test]
async fn an_update_that_the_server_can_make_passes_while_kubernetes_is_out_of_reach() {
    let world = World::start("", |_| {}).await;
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = true);
    world.apply(&with_pool1("size", 5)).await.unwrap();
    assert!(world.sandbox.with(|cloud| cloud.fleet.facts()[0].1.starts_with("pool1: 5 x")));
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn the_size_of_a_retired_temporary_pool_is_not_taken_for_the_user_s() {
    let world = World::start("", |_| {}).await;
    world.refuse_writes_after(5);
    let replace = ["replace", "kubernikus", "shop", "pool1", "--yes", "--set", "flavor=m1.large"];
    let parked = world.poolshim.home.run(&[&["--log-format", "text"], &replace[..]].concat()).await;
    assert_eq!(parked.stderr.matches("The change is parked").count(), 1, "{parked:?}");
    world.sandbox.clear_faults();
    delete_by_hand(&world, 0);

    world.poolshim.home.run(&replace).await.failed_with(&["Give its `size` too"]);
    let resume = ["ops", "resume", "kubernikus", "shop", "--pool", "pool1"];
    world.poolshim.home.run(&resume).await.failed_with(&["Repeat the request"]);
    world.poolshim.home.run(&[&replace[..], &["size=4"]].concat()).await.succeeded();
    assert!(world.sandbox.with(|cloud| cloud.fleet.facts()[0].1.starts_with("pool1: 4 x m1.large")));
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn three_pools_change_in_one_request() {
    let mut cluster = example_cluster();
    cluster["spec"]["nodePools"]
        .as_array_mut()
        .unwrap()
        .push(with_pool1("name", "pool3")["spec"]["nodePools"][0].take());
    let world = World::of(Kubernikus::new(Switches::default()).with(PROJECT, &cluster), "").await;
    cluster["spec"]["nodePools"].as_array_mut().unwrap().iter_mut().for_each(|pool| pool["flavor"] = LARGE.into());
    world.apply(&cluster).await.unwrap();

    assert_eq!(world.pool_names(), ["pool1", "pool2", "pool3"]);
    let (machines, lowest) = world.sandbox.with(|cloud| (cloud.fleet.machines.clone(), cloud.fleet.capacity.lowest()));
    assert!(machines.iter().all(|machine| machine.is_ready && text(&machine.shape).starts_with(LARGE)));
    assert_eq!((machines.len(), lowest), (9, 9));
    assert_eq!(world.sandbox.with_kubernetes(|kubernetes| kubernetes.stopped_without_eviction), 0);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_size_that_is_set_while_a_change_is_parked_outlasts_its_resume() {
    let world = World::start("replace.drain_timeout = '1s'", |_| {}).await;
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true);
    world.apply(&with_pool1("flavor", LARGE)).await.unwrap_err();
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = false);
    world.poolshim.home.run(&["replace", "kubernikus", "shop", "pool1", "-y", "--set", "size=6"]).await.succeeded();
    world.poolshim.home.run(&["ops", "resume", "kubernikus", "shop"]).await.succeeded();
    assert!(world.sandbox.with(|cloud| cloud.fleet.facts()[0].1.starts_with("pool1: 6 x m1.large")));
}
