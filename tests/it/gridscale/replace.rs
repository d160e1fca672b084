use super::*;

fn bigger() -> Value {
    with_pool0(&json!({"storage": 60}))
}

/// Starts a replacement whose nodes hang, and returns its request's id once they exist.
async fn begin_hanging(world: &World) -> String {
    world.sandbox.with(|cloud| (cloud.switches.failing_storage, cloud.switches.failures_hang) = (Some(60), true));
    let answer = world.patch(&bigger()).await;
    assert_eq!((answer.status, &answer.body), (202, &json!({})));
    eventually("the temporary pool", || (items(&world.parameters()["pools"]).len() == 3).then_some(())).await;
    answer.header("x-request-id").unwrap().to_owned()
}

fn unstick(world: &World) {
    world.sandbox.with(|cloud| {
        cloud.switches.failing_storage = None;
        cloud.fleet.boot_all();
    });
}

async fn request(world: &World, id: &str) -> Value {
    world.sdk().get(&format!("/requests/{id}")).await.unwrap().success().unwrap()[id].take()
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn an_immutable_field_replaces_that_pool_in_its_place_however_the_unknowns_fall() {
    for flip in UNKNOWNS {
        let (world, wanted) =
            (World::start(POOLS_FIXED, flip).await, with_pool0(&json!({"storage": 60, "count": 3, "cores": 4})));
        world.apply(&wanted).await.unwrap();
        world.assert_ends_with(&wanted);
        assert!(world.sandbox.with(|cloud| cloud.fleet.machines[0].id == 3), "the other pool was touched");
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_service_that_turns_busy_just_before_any_write_is_waited_for() {
    for skip in 0..5 {
        let world = World::start(POOLS_FIXED, |_| {}).await;
        world.sandbox.inject(Fault { skip, ..Fault::new(Effect::Status(424)).on("PATCH", &world.id) });
        world.apply(&bigger()).await.unwrap();
        assert!(world.sandbox.calls().iter().any(|recorded| recorded.fault.is_some()));
        world.assert_ends_with(&bigger());
    }
}

#[tokio::test]
async fn fields_that_the_request_leaves_out_move_with_the_pool() {
    let extras = json!({"taints": [{"key": "a", "value": "b", "effect": "NoSchedule"}], "labels": [{"key": "a", "value": "b"}], "future": 1});
    let mut expected = with_pool0(&extras);
    let world = World::of(Gridscale::new(Switches::default()).with("shop", POOLS_FIXED, &expected), "").await;
    world.apply(&bigger()).await.unwrap();
    expected["pools"][0]["storage"] = 60.into();
    world.assert_ends_with(&expected);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn reads_show_the_wanted_pools_and_a_repeat_joins() {
    let world = World::start(POOLS_FIXED, |switches| switches.revoked_tokens = vec!["stolen".to_owned()]).await;
    let id = begin_hanging(&world).await;
    assert_eq!(world.patch(&bigger()).await.header("x-request-id"), Some(id.as_str()));
    let pending = request(&world, &id).await;
    assert_eq!(
        (&pending["status"], text(&pending["create_time"]).len()),
        (&json!("pending"), "2026-01-01T00:00:00Z".len())
    );
    assert_eq!(
        world.sdk().with_header("x-auth-token", "stolen").get(&format!("/requests/{id}")).await.unwrap().status,
        401
    );
    let listed = world.sdk().get(SERVICES).await.unwrap().body["paas_services"][&world.id].take();
    for service in [listed, world.sdk().get(&world.path()).await.unwrap().body["paas_service"].take()] {
        assert_eq!((&service["parameters"], &service["status"]), (&bigger(), &json!("in-provisioning")));
    }

    // Another change takes its turn.
    let more = with_pool0(&json!({"storage": 60, "count": 3}));
    let queued = world.patch(&more).await;
    unstick(&world);
    world.poolshim.home.run(&["ops", "wait", "gridscale", "shop"]).await.succeeded();
    assert_eq!(request(&world, queued.header("x-request-id").unwrap()).await["status"], "done");
    world.assert_ends_with(&more);
    world.poolshim.assert_never_wrote(TOKEN);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn request_ids_outlive_a_restart() {
    let mut world = World::start(POOLS_FIXED, |_| {}).await;
    let interrupted = begin_hanging(&world).await;
    world.poolshim.child.kill().await.unwrap();
    world.poolshim = world.poolshim.home.serve().await;
    assert_contains(&request(&world, &interrupted).await.to_string(), &["failed", "Repeat the request"]);
    assert_eq!(
        world.sdk().get(&world.path()).await.unwrap().body["paas_service"]["parameters"],
        example_parameters(POOLS_FIXED)
    );

    unstick(&world);
    let finished = world.patch(&bigger()).await.header("x-request-id").unwrap().to_owned();
    world.poolshim.home.run(&["ops", "wait"]).await.succeeded();
    world.poolshim.child.kill().await.unwrap();
    world.poolshim = world.poolshim.home.serve().await;
    assert_eq!(request(&world, &finished).await["status"], "done");
    assert_eq!(request(&world, &interrupted).await["status"], "failed");
    world.assert_ends_with(&bigger());
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_pool_that_fails_to_come_up_is_rolled_back_though_it_is_listed() {
    for flip in UNKNOWNS {
        let mut switches = Switches { failing_storage: Some(60), ..Switches::default() };
        flip(&mut switches);
        let world = World::of(Gridscale::with_example(switches, POOLS_FIXED), "replace.ready_timeout = '1s'").await;
        assert_contains(
            &world.apply(&bigger()).await.unwrap_err().to_string(),
            &["failed with error poolshim", "rolled back"],
        );
        let mut expected = example_parameters(POOLS_FIXED);
        expected["pools"] = world.parameters()["pools"].take();
        assert!(items(&expected["pools"]).iter().all(|pool| pool["storage"] == 30));
        world.assert_ends_with(&expected);
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_fresh_poolshim_does_not_trust_a_temporary_pool_that_has_no_servers() {
    let mut world = World::start(POOLS_FIXED, |_| {}).await;
    begin_hanging(&world).await;
    world.poolshim.child.kill().await.unwrap();
    world.sandbox.with(|cloud| cloud.switches.failures_hang = false);
    world.poolshim = World::home(&world.sandbox, "replace.ready_timeout = '500ms'").serve().await;
    assert_contains(&world.apply(&bigger()).await.unwrap_err().to_string(), &["0 of 2 nodes ready", "rolled back"]);
    world.assert_ends_with(&example_parameters(POOLS_FIXED));
}

#[tokio::test]
async fn a_count_that_the_autoscaler_sets_meanwhile_is_kept() {
    let world = World::start(POOLS_FIXED, |_| {}).await;
    begin_hanging(&world).await;
    world.sandbox.with(|cloud| cloud.services[0].parameters["pools"][1]["count"] = 4.into());
    unstick(&world);
    world.poolshim.home.run(&["ops", "wait"]).await.succeeded();
    let mut expected = bigger();
    expected["pools"][1]["count"] = 4.into();
    world.assert_ends_with(&expected);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn wherever_a_change_is_parked_a_different_request_costs_no_node() {
    for (writes_made, storage) in (1..4).flat_map(|writes| [(writes, 30), (writes, 90)]) {
        let mut world = World::start(POOLS_FIXED, |switches| switches.boot_time = std::time::Duration::ZERO).await;
        world.sandbox.inject(Fault {
            skip: writes_made,
            times: usize::MAX,
            ..Fault::new(Effect::Status(403)).on("PATCH", "")
        });
        assert_contains(&world.apply(&bigger()).await.unwrap_err().to_string(), &["parked"]);
        world.start_afresh().await;
        world.sandbox.clear_faults();

        let wanted = with_pool0(&json!({"storage": storage}));
        world.apply(&wanted).await.unwrap();
        world.assert_ends_with(&wanted);
    }
}

#[tokio::test]
async fn a_pool_that_the_request_lists_under_our_temporary_name_is_refused_and_never_deleted() {
    let world = World::start(POOLS_FIXED, |_| {}).await;
    let mut parameters = example_parameters(POOLS_FIXED);
    (parameters["pools"][0]["name"], parameters["pools"][1]["name"]) = ("pool1".into(), "shim2fb4dbf59739".into());
    world.sandbox.with(|cloud| cloud.services[0].parameters = parameters.clone());
    parameters["pools"][0]["storage"] = 60.into();
    assert_problem(&world.patch(&parameters).await, 400, "malformed-body", &["shim2fb4dbf59739", "reserved"]);
    assert_eq!(writes(&world.sandbox), [""; 0]);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn three_pools_change_in_one_request() {
    let world = World::start(POOLS_FIXED, |_| {}).await;
    let mut parameters = example_parameters(POOLS_FIXED);
    parameters["pools"].as_array_mut().unwrap().push(with_pool0(&json!({"name": "pool-2"}))["pools"][0].take());
    world.apply(&parameters).await.unwrap();

    parameters["pools"].as_array_mut().unwrap().iter_mut().for_each(|pool| pool["storage"] = 60.into());
    world.apply(&parameters).await.unwrap();
    world.assert_ends_with(&parameters);
    assert_eq!(world.sandbox.with_kubernetes(|kubernetes| kubernetes.stopped_without_eviction), 0);
}

#[tokio::test]
async fn a_write_that_the_cloud_fails_is_in_the_steps_with_its_request_id() {
    let world = World::start(POOLS_FIXED, |switches| switches.failing_storage = Some(60)).await;
    let operation = world.patch(&bigger()).await.header("x-request-id").unwrap().to_owned();
    world.poolshim.home.run(&["ops", "wait"]).await.failed_with(&["rolled back"]);
    let shown = world.poolshim.home.run(&["ops", "show", "--json", &operation]).await;
    let first = &serde_json::from_str::<Value>(&shown.stdout).unwrap()[0]["steps"][0];
    assert!(text(&first["step"]).contains("not seen to succeed") && first["request_id"].is_string(), "{first}");
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn an_edit_that_names_no_size_or_another_pool_leaves_a_change_parked() {
    let cloud = Gridscale::with_example(Switches::default(), POOLS_FIXED);
    let world = World::of(cloud, "replace.drain_timeout = '200ms'").await;
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true);
    assert_contains(&world.apply(&bigger()).await.unwrap_err().to_string(), &["parked"]);
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = false);

    let replace = async |pool, field| {
        world.poolshim.home.run(&["replace", "gridscale", "shop", pool, "-y", "--set", field]).await
    };
    replace("pool-0", "count=3").await.printed(&["in place", "stays parked"]);
    replace("pool-1", "storage=90").await.succeeded();
    let pools = world.parameters()["pools"].take();
    let pools: Vec<_> = items(&pools).iter().map(|pool| json!([pool["count"], pool["storage"]])).collect();
    assert_eq!(pools, [json!([3, 30]), json!([1, 90]), json!([3, 60])]);
}

#[tokio::test]
async fn resume_creates_the_pool_that_a_delete_first_has_left_missing() {
    let cloud = Gridscale::with_example(Switches::default(), POOLS_FIXED);
    let world = World::of(cloud, "replace.strategy = 'delete-first'").await;
    world.sandbox.inject(Fault {
        skip: 1,
        times: usize::MAX,
        ..Fault::new(Effect::Status(403)).on("PATCH", &world.id)
    });
    world.apply(&bigger()).await.unwrap_err();
    world.sandbox.clear_faults();
    assert_eq!(items(&world.parameters()["pools"]).len(), 1);

    world.poolshim.home.run(&["ops", "resume", "gridscale", &world.id]).await.succeeded();
    assert_eq!(world.parameters()["pools"][1], bigger()["pools"][0]);
    assert_eq!(world.sandbox.with(|cloud| cloud.fleet.ready(&world.id, "pool-0")), 2);
    world.poolshim.home.run(&["ops", "wait", "gridscale"]).await.succeeded();
}

#[tokio::test]
async fn a_shutdown_that_cannot_wait_for_a_delete_first_describes_the_missing_pool() {
    let switches = Switches { boot_time: std::time::Duration::from_hours(1), ..Switches::default() };
    let settings = "replace.strategy = 'delete-first'\ntimeouts.shutdown = '200ms'";
    let world = World::of(Gridscale::with_example(switches, POOLS_FIXED), settings).await;
    world.patch(&bigger()).await.success().unwrap();
    eventually("the delete", || (items(&world.parameters()["pools"]).len() == 1).then_some(())).await;
    world.poolshim.signal("TERM").await;
    assert_contains(text(&world.poolshim.logged("a pool may be missing").await["pool"]), &["pool-0", "60"]);
}
