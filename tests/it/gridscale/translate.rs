use super::*;

fn flat(storage: u32, count: u32) -> Value {
    let mut parameters = example_parameters(FLAT_FIXED);
    (parameters["k8s_worker_node_storage"], parameters["k8s_worker_node_count"]) = (storage.into(), count.into());
    parameters
}

/// A 400, which no client retries, that the Python client prints whole.
#[track_caller]
fn assert_refused(world: &World, answer: &Received, code: &str, words: &[&str]) {
    assert_problem(answer, 400, code, &[words, &["Nothing was changed"]].concat());
    assert!(
        answer.body["description"].is_string() && answer.bytes.len() < 256,
        "{} bytes: {}",
        answer.bytes.len(),
        answer.body
    );
    assert_eq!(writes(&world.sandbox), [""; 0]);
}

#[tokio::test]
async fn without_poolshim_the_reports_changes_are_refused() {
    for (template, parameters, reason) in [
        (FLAT_FIXED, flat(60, 2), "Parameter k8s_worker_node_storage is immutable"),
        (POOLS_MUTABLE, with_pool0(&json!({"storage": 60, "count": 3})), "is not allowed to be combined"),
    ] {
        let world = World::start(template, |_| {}).await;
        let error = patch_and_wait(&client(&world.sandbox.url()), &world.id, &json!({"parameters": parameters}))
            .await
            .unwrap_err();
        assert_contains(&error.to_string(), &["400", reason]);
    }
}

#[tokio::test]
async fn a_one_pool_template_s_immutable_field_is_refused_with_a_way_out_that_works() {
    let world = World::start(FLAT_FIXED, |_| {}).await;
    let words =
        ["`k8s_worker_node_storage` cannot change from `30` to `60`", "1.19.4-gs1", FLAT_MUTABLE, "1.19.10-gs0"];
    assert_refused(&world, &world.patch(&flat(60, 2)).await, "immutable", &words);

    patch_and_wait(&world.sdk(), &world.id, &json!({"service_template_uuid": FLAT_MUTABLE, "parameters": flat(30, 2)}))
        .await
        .unwrap();
    world.apply(&flat(60, 2)).await.unwrap();
    assert_eq!((world.parameters(), writes(&world.sandbox).len()), (flat(60, 2), 2));
}

#[tokio::test]
async fn other_refusals_come_before_any_write() {
    let mut parameters = with_pool0(&json!({"rocket_storage": 100}));
    parameters["k8s_cluster_cidr"] = "10.244.0.0/16".into();
    let world = World::of(Gridscale::new(Switches::default()).with("shop", POOLS_FIXED, &parameters), "").await;
    for (pointer, value, code, word) in [
        ("/pools/0/storage", json!(60), "would-lose-data", "rocket storage"),
        ("/pools/1/storage", json!(2000), "invalid-change", "must be at most 1024"),
        ("/pools/1/storage_type", json!("fast"), "invalid-change", "storage_insane"),
        ("/pools/1/name", json!("pool-0"), "malformed-body", "listed twice"),
        ("/k8s_cluster_cidr", json!("10.245.0.0/16"), "immutable", "`-replace` would destroy"),
    ] {
        let mut wanted = parameters.clone();
        *wanted.pointer_mut(pointer).unwrap() = value;
        assert_refused(&world, &world.patch(&wanted).await, code, &[word]);
    }
}

#[tokio::test]
async fn what_the_template_allows_and_other_services_pass_untouched() {
    for (template, parameters, status) in [
        (POOLS_MUTABLE, with_pool0(&json!({"storage": 60})), 204),
        (POOLS_FIXED, with_pool0(&json!({"count": 3})), 204),
        (FLAT_FIXED, flat(30, 3), 204),
        (FLAT_MUTABLE, flat(60, 2), 204),
        (DATABASE, json!({"pgaudit_log_bucket": "other"}), 400),
    ] {
        let world = World::start(template, |_| {}).await;
        let answer = world.patch(&parameters).await;
        assert_eq!((answer.status, answer.header("poolshim-answer")), (status, None), "{template}");
        let sent = world.sandbox.calls().pop().unwrap();
        assert_eq!((sent.call.body, writes(&world.sandbox).len()), (Some(json!({"parameters": parameters})), 1));
        assert_eq!(world.sdk().get(&world.path()).await.unwrap().header("poolshim-answer"), None);
        let request = world.sdk().get(&format!("/requests/{}", answer.header("x-request-id").unwrap())).await.unwrap();
        assert_eq!((request.status, request.header("poolshim-answer")), (if status == 204 { 200 } else { 404 }, None));
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_count_with_a_resize_becomes_two_patches_in_order_however_the_unknowns_fall() {
    for flip in UNKNOWNS {
        let listed = [with_pool0(&json!({"storage": 60})), with_pool0(&json!({"storage": 60, "count": 3}))];
        for (template, [resized, wanted]) in [(POOLS_MUTABLE, listed), (FLAT_MUTABLE, [flat(60, 2), flat(60, 3)])] {
            let world = World::start(template, flip).await;
            let body = json!({"name": "renamed", "labels": ["a"], "parameters": wanted});
            patch_and_wait(&world.sdk(), &world.id, &body).await.unwrap();
            let patches: Vec<_> = world.sandbox.calls().into_iter().filter_map(|recorded| recorded.call.body).collect();
            assert_eq!((patches.len(), &patches[1], &world.parameters()), (2, &body, &wanted));
            let is_reversed = world.sandbox.with(|cloud| cloud.switches.lists_pools_in_reverse);
            assert!(is_reversed || patches[0] == json!({"parameters": resized}), "{}", patches[0]);
            assert!(
                world.sandbox.with(|cloud| cloud.fleet.machines[0].id == 1
                    && cloud.fleet.machines.iter().all(|machine| machine.is_ready))
            );
        }
    }
}

#[tokio::test]
async fn a_renamed_pool_is_added_before_the_old_one_is_removed() {
    let (world, wanted) = (World::start(POOLS_MUTABLE, |_| {}).await, with_pool0(&json!({"name": "front"})));
    world.apply(&wanted).await.unwrap();
    world.assert_ends_with(&wanted);
}

#[tokio::test]
async fn a_count_from_a_client_that_omits_rocket_storage_is_not_taken_for_a_resize() {
    let world = World::start(POOLS_MUTABLE, |_| {}).await;
    let mut sent = with_pool0(&json!({"count": 3}));
    sent["pools"][0].as_object_mut().unwrap().remove("rocket_storage");
    world.apply(&sent).await.unwrap();
    world.assert_ends_with(&with_pool0(&json!({"count": 3})));
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_split_that_is_cut_short_is_not_settled_and_a_repeat_carries_on() {
    let mut world =
        World::start(POOLS_MUTABLE, |switches| switches.boot_time = std::time::Duration::from_secs(2)).await;
    let wanted = with_pool0(&json!({"storage": 60, "count": 3}));
    world.patch(&wanted).await.success().unwrap();
    eventually("the resize", || (writes(&world.sandbox).len() == 1).then_some(())).await;
    world.poolshim.child.kill().await.unwrap();
    world.sandbox.with(|cloud| cloud.switches.boot_time = std::time::Duration::ZERO);
    world.poolshim = world.poolshim.home.serve().await;
    world.poolshim.home.run(&["ops", "wait", "gridscale"]).await.failed_with(&["failed: mend the cause"]);

    world.apply(&wanted).await.unwrap();
    world.assert_ends_with(&wanted);
    world.poolshim.home.run(&["ops", "wait", "gridscale"]).await.succeeded();
}
