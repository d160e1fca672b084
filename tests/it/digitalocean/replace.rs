use futures_util::future::join_all;

use super::*;

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_new_size_replaces_that_pool_alone_however_the_unknowns_fall() {
    for flip in UNKNOWNS {
        for name in ["web", "jobs"] {
            let world = World::switched("", flip).await;
            let answer = world.resize(name, LARGE).await;
            assert_eq!(
                (answer.status, &answer.body["node_pool"]["id"]),
                (202, &json!(world.pool(name).id)),
                "{}",
                answer.body
            );
            world.assert_ends_with(name, LARGE);
        }
    }
}

fn autoscaled() -> DigitalOcean {
    let mut cloud = DigitalOcean::new(Switches { autoscaler_shrinks_idle_pools: true, ..Switches::default() });
    let pool = json!({
        "name": "grown", "size": SMALL, "count": 7, "auto_scale": true, "min_nodes": 1, "max_nodes": 10,
        "tags": ["backend", "team:blue"], "labels": {"tier": "backend", "example.com/zone": ""},
        "taints": [{"Key": "dedicated", "Value": "jobs", "Effect": "NoSchedule"}],
        "gpu_partition_mode": "AMD_PARTITION_MODE_SPX_NPS1", "future": {"ratio": 1.5, "list": [null, "x"]},
    });
    cloud.seed(&example_cluster(SMALL), &[pool]);
    cloud
}

#[tokio::test]
async fn an_autoscaled_pool_that_has_grown_keeps_its_nodes_and_every_field() {
    let world = World::of(autoscaled(), "").await;
    let old = world.get(&world.pool_path("grown")).await["node_pool"].take();
    // The count is the stale one from when the pool was made.
    let mut new =
        world.put("grown", json!({"name": "grown", "count": 2, "size": LARGE})).await.success().unwrap()["node_pool"]
            .take();
    world.assert_ends_with("grown", LARGE);
    assert_eq!((&new["count"], new["nodes"].as_array().unwrap().len()), (&json!(7), 7));
    for field in ["id", "nodes", "size"] {
        new[field] = old[field].clone();
    }
    assert_eq!(new, old);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn the_new_pool_follows_an_old_one_that_grows_meanwhile() {
    let world = World::of(autoscaled(), "").await;
    let request = world.begin_stuck_resize("grown").await;
    client(&world.sandbox.url())
        .send("PUT", &world.pool_path("grown"), &json!({"count": 9}))
        .await
        .unwrap()
        .success()
        .unwrap();
    world.sandbox.with(DigitalOcean::unstick);
    request.await.unwrap().unwrap().success().unwrap();
    let pool = world.pool("grown");
    assert_eq!((pool.ready(), pool.min_nodes, pool.max_nodes), (9, 1, 10));
}

#[tokio::test]
async fn mutable_changes_come_along() {
    let world = World::start("").await;
    let taints = json!([{"key": "a", "value": "", "effect": "NoExecute"}]);
    let body =
        json!({"name": "front", "count": 3, "size": LARGE, "tags": ["new"], "labels": {"a": "b"}, "taints": taints});
    world.put("web", body).await.success().unwrap();
    let pool = world.pool("front");
    assert_eq!((pool.ready(), without_lasting_marks(&pool.tags)), (3, vec!["new".to_owned(), DEFAULT_TAG.to_owned()]));
    assert_eq!((json!(pool.labels), json!(pool.taints), world.cluster().pools.len()), (json!({"a": "b"}), taints, 2));
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn any_immutable_field_in_any_spelling_of_the_request_replaces() {
    let world = World::start("").await;
    for (method, body) in [
        ("PATCH", format!(r#"{{"size": "{LARGE}"}}"#)),
        ("PUT", format!("\u{feff}{{\r\n  \"Size\": \"{HUGE}\"\r\n}}\r\n")),
        ("PUT", r#"{"gpu_partition_mode": "AMD_PARTITION_MODE_DPX_NPS2"}"#.to_owned()),
    ] {
        let old = world.pool("jobs").id;
        world.sdk().send_bytes(method, &world.pool_path("jobs"), body.into()).await.unwrap().success().unwrap();
        assert_ne!(world.pool("jobs").id, old);
    }
    world.assert_ends_with("jobs", HUGE);
    assert_eq!(world.pool("jobs").other["gpu_partition_mode"], "AMD_PARTITION_MODE_DPX_NPS2");
}

#[tokio::test]
async fn reads_show_one_pool_in_its_place_and_the_cloud_always_has_a_default() {
    let world = World::start("").await;
    let (cluster, pool) = (world.cluster_path(), world.pool_path("web"));
    let mut request = world.begin_stuck_resize("web").await;
    let mut sizes = Vec::new();
    loop {
        let is_last = request.is_finished();
        let lists = [
            world.get(CLUSTERS).await["kubernetes_clusters"][0]["node_pools"].take(),
            world.get(&cluster).await["kubernetes_cluster"]["node_pools"].take(),
            world.get(&format!("{cluster}/node_pools")).await["node_pools"].take(),
            json!([world.get(&pool).await["node_pool"], world.get(&world.pool_path("jobs")).await["node_pool"]]),
        ];
        for pools in lists {
            let names: Vec<_> = pools.as_array().unwrap().iter().map(|pool| &pool["name"]).collect();
            assert_eq!(names, ["web", "jobs"]);
            assert!(
                pools[0]["tags"].to_string().contains(DEFAULT_TAG) && !pools.to_string().contains("poolshim"),
                "{pools}"
            );
            sizes.push(pools[0]["size"].clone());
        }
        assert!(world.cluster().pools.iter().any(|pool| pool.tags.iter().any(|tag| tag == DEFAULT_TAG)));
        if is_last {
            break;
        } else if sizes.len() == 4 {
            world.sandbox.with(DigitalOcean::unstick);
        }
    }
    sizes.dedup();
    assert_eq!(sizes, [SMALL, LARGE]);
    assert_eq!((&mut request).await.unwrap().unwrap().status, 202);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn the_first_id_works_after_two_replacements_new_tags_and_an_empty_journal() {
    let mut world = World::start("").await;
    let path = world.pool_path("jobs");
    world.resize("jobs", LARGE).await.success().unwrap();
    assert_contains(
        &world.poolshim.logged("the pool has a new id").await.to_string(),
        &["terraform import", &world.pool("jobs").id],
    );
    let answer = world.put("jobs", json!({"count": 2, "tags": ["mine"]})).await.success().unwrap();
    assert!(!answer.to_string().contains("poolshim"), "{answer}");
    world.resize("jobs", HUGE).await.success().unwrap();
    world.start_afresh("").await;

    let pool = world.pool("jobs");
    assert_eq!(world.get(&path).await["node_pool"]["id"], pool.id);
    assert_eq!(world.sdk().send_bytes("HEAD", &path, "".into()).await.unwrap().status, 200);
    assert_eq!(world.sdk().delete(&format!("{path}/nodes/{}?replace=1", pool.nodes[0].id)).await.unwrap().status, 202);
    assert_eq!((world.pool("jobs").count, world.pool("jobs").nodes.last().unwrap().id == pool.nodes[1].id), (2, false));
    assert_eq!(world.sdk().delete(&path).await.unwrap().status, 204);
    assert!(world.cluster().pool("jobs").is_none());
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_pool_with_our_temporary_name_or_copied_marks_is_left_alone() {
    let mut cloud = DigitalOcean::new(Switches::default());
    let (name, lookalike) = ("a".repeat(55), format!("{}-old", "a".repeat(51)));
    let pool = |name| json!({"name": name, "size": SMALL, "count": 1});
    cloud.seed(&example_cluster(SMALL), &[pool(&name), pool(&lookalike)]);
    let world = World::of(cloud, "").await;
    world.resize(&name, LARGE).await.success().unwrap();
    world.assert_ends_with(&name, LARGE);

    let clone = json!({"name": "clone", "size": SMALL, "count": 1, "tags": world.pool(&name).tags});
    let pools = format!("{}/node_pools", world.cluster_path());
    client(&world.sandbox.url()).send("POST", &pools, &clone).await.unwrap().success().unwrap();
    assert_problem(
        &world.sdk().delete(&world.pool_path(&name)).await.unwrap(),
        409,
        "conflict",
        &["both bear the tag"],
    );
    world
        .sdk()
        .send("PUT", &format!("{pools}/{}", world.pool(&name).id), &json!({"size": HUGE}))
        .await
        .unwrap()
        .success()
        .unwrap();
    assert_eq!(world.get(&pools).await["node_pools"].as_array().unwrap().len(), 4);
    assert_eq!(world.pool("clone").size, SMALL);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn identical_requests_to_processes_with_one_journal_make_one_change() {
    let world = World::start("").await;
    let second = world.poolshim.home.serve().await;
    let (clients, path, body) = ([world.sdk(), client(&second.url())], world.pool_path("web"), json!({"size": LARGE}));
    for answer in join_all(clients.iter().cycle().take(50).map(|client| client.send("PUT", &path, &body))).await {
        assert_eq!(answer.unwrap().success().unwrap()["node_pool"]["size"], LARGE);
    }
    world.assert_ends_with("web", LARGE);
    assert_eq!(world.creates(), 1);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn processes_with_separate_journals_converge() {
    for names_are_unique in [true, false] {
        let world = World::switched("", |switches| switches.pool_names_are_unique = names_are_unique).await;
        let second = home(&world.sandbox, "").serve().await;
        let (clients, path, body) =
            ([world.sdk(), client(&second.url())], world.pool_path("web"), json!({"size": LARGE}));
        for answer in join_all(clients.iter().map(|client| client.send("PUT", &path, &body))).await {
            assert_eq!(answer.unwrap().success().unwrap()["node_pool"]["size"], LARGE);
        }
        world.assert_ends_with("web", LARGE);
    }
}

#[tokio::test]
async fn operations_on_one_cluster_take_turns() {
    // There is room for one replacement at a time.
    let world = World::switched("", |switches| switches.droplet_limit = 5).await;
    let (web, jobs) = tokio::join!(world.resize("web", LARGE), world.resize("jobs", LARGE));
    assert_eq!((web.status, jobs.status), (202, 202));
    assert_eq!([world.pool("web").size, world.pool("jobs").size], [LARGE, LARGE]);
}

#[tokio::test]
async fn a_client_that_hangs_up_cancels_nothing_and_no_timeout_does() {
    let world = World::start("timeouts.client_idle = '300ms'\ntimeouts.client_headers = '300ms'").await;
    world.begin_stuck_resize("web").await.abort();
    let running = world.poolshim.home.run(&["ops", "wait", "--timeout", "400ms"]).await;
    running.failed_with(&["running"]);
    assert_eq!(
        world.poolshim.admin("/settled").await.body,
        json!({"settled": false, "running": 1, "parked": 0, "held": 0, "failed": 0})
    );

    world.sandbox.with(DigitalOcean::unstick);
    assert!(
        world
            .poolshim
            .home
            .run(&["ops", "wait"])
            .await
            .succeeded()
            .starts_with("settled, as far as this journal knows")
    );
    world.assert_ends_with("web", LARGE);
    assert_eq!(world.poolshim.admin("/settled").await.status, 200);
    assert_eq!(world.poolshim.home.states(&[]).await, ["done"]);
    world.poolshim.assert_never_wrote(TOKEN);
}

#[tokio::test]
async fn joining_takes_credentials_that_the_cloud_accepts() {
    let world = World::switched("", |switches| switches.revoked_tokens = vec!["stolen".to_owned()]).await;
    let _request = world.begin_stuck_resize("web").await;
    let stranger = world.sdk().with_header("authorization", "Bearer stolen");
    let answer = stranger.send("PUT", &world.pool_path("web"), &json!({"size": LARGE})).await.unwrap();
    assert_eq!(
        (answer.status, &answer.body["id"], answer.header("poolshim-error")),
        (401, &json!("unauthorized"), None)
    );
}
