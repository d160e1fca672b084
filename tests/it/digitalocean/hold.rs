use super::*;

async fn post(world: &World, body: &Value) -> Received {
    world.provider().send("POST", CLUSTERS, body).await.unwrap()
}

fn is_held(world: &World) -> bool {
    world.cluster().tags.iter().any(|tag| tag == "terraform:poolshim:held-cluster")
}

async fn held(settings: &str) -> World {
    let world = World::start(&format!("{HOLD}\n{settings}")).await;
    world.provider().delete(&world.cluster_path()).await.unwrap().success().unwrap();
    world
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn the_provider_s_delete_and_create_resizes_one_pool_however_the_unknowns_fall() {
    for flip in UNKNOWNS {
        let world = World::switched(HOLD, flip).await;
        assert_eq!(world.provider_apply(&example_cluster(LARGE)).await.unwrap(), world.before.id);
        world.assert_ends_with("web", LARGE);
        assert_eq!(world.cluster().settings, world.before.settings);
        assert_eq!(world.poolshim.admin("/settled").await.status, 200);
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn adoption_applies_the_other_changes_too() {
    for flip in UNKNOWNS {
        let world = World::switched(HOLD, flip).await;
        let mut wanted = example_cluster(LARGE);
        (wanted["tags"], wanted["auto_upgrade"], wanted["version"]) =
            (json!(["prod"]), json!(true), json!(VERSIONS[2]));
        wanted["node_pools"][0]["name"] = "front".into();
        wanted["node_pools"][0]["count"] = 3.into();
        world.provider_apply(&wanted).await.unwrap();

        let cluster = world.cluster();
        assert_eq!(
            (&cluster.id, cluster.state, &cluster.tags[..]),
            (&world.before.id, "running", &["prod".to_owned()][..])
        );
        assert_eq!(
            (&cluster.settings["auto_upgrade"], &cluster.settings["version"]),
            (&json!(true), &json!(VERSIONS[2]))
        );
        assert_eq!((world.pool("front").ready(), cluster.pools.iter().filter(|pool| !pool.deleted).count()), (3, 2));
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn what_a_post_leaves_out_is_cleared_only_if_the_provider_could_have_sent_it() {
    for (agent, taints_left) in [(PROVIDER_AGENT, 0), ("Terraform/1.11.4 godo/1.36.0", 1)] {
        let world = World::start(HOLD).await;
        world
            .put("jobs", json!({"taints": [{"key": "a", "value": "b", "effect": "NoSchedule"}]}))
            .await
            .success()
            .unwrap();
        let provider = world.sdk().with_header("user-agent", agent);
        provider.delete(&world.pool_path("jobs")).await.unwrap().success().unwrap();
        let pools = format!("{}/node_pools", world.cluster_path());
        assert_eq!(provider.send("POST", &pools, &json!({"name": "jobs", "size": LARGE})).await.unwrap().status, 201);
        let pool = world.pool("jobs");
        assert_eq!((pool.taints.len(), pool.ready(), pool.labels), (taints_left, 1, None));
    }
}

#[tokio::test]
async fn the_mark_stays_until_the_provider_has_seen_success() {
    let mut world = held("").await;
    assert_eq!(post(&world, &example_cluster(LARGE)).await.status, 201);
    world.get(&world.cluster_path()).await;
    assert!(is_held(&world));

    // The job dies before its first poll, so Terraform has no id and posts again.
    world.start_afresh(HOLD).await;
    assert_eq!(world.provider().get(&world.cluster_path()).await.unwrap().status, 404);
    assert_eq!(post(&world, &example_cluster(LARGE)).await.status, 201);
    assert_eq!(world.provider().get(&world.cluster_path()).await.unwrap().status, 200);
    world.assert_ends_with("web", LARGE);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn after_a_failure_any_poolshim_adopts_again() {
    let mut world = held("replace.ready_timeout = '100ms'").await;
    assert_problem(&post(&world, &example_cluster("s-2vpcu-4gb")).await, 422, "unknown-size", &["still held"]);
    world.sandbox.with(|cloud| cloud.switches.stuck_size = Some(HUGE.to_owned()));
    assert_problem(&post(&world, &example_cluster(HUGE)).await, 504, "not-ready", &["rolled back", "still held"]);

    world.start_afresh(HOLD).await;
    assert_eq!(post(&world, &example_cluster(LARGE)).await.body["kubernetes_cluster"]["id"], world.before.id);
}

#[tokio::test]
async fn a_post_that_needs_a_new_cluster_names_release_and_writes_nothing() {
    let world = held("").await;
    let release = format!("`poolshim ops release digitalocean {} --destroy-cluster`", world.before.id);
    for (field, value) in [
        ("region", json!("fra1")),
        ("version", json!(VERSIONS[0])),
        ("vpc_uuid", json!("other")),
        ("isolated_workers", json!(true)),
    ] {
        let mut wanted = example_cluster(LARGE);
        wanted[field] = value;
        assert_problem(&post(&world, &wanted).await, 409, "needs-release", &[field, &release]);
    }
    let mut wanted = example_cluster(LARGE);
    wanted["version"] = "1.99.0-do.0".into();
    assert_problem(&post(&world, &wanted).await, 422, "invalid-change", &["cannot be upgraded"]);
    assert_eq!(world.writes(), ["PUT"]);
}

#[tokio::test]
async fn recreating_with_no_change_is_refused_once_and_then_keeps_the_object() {
    let world = held("").await;
    assert_problem(
        &post(&world, &example_cluster(SMALL)).await,
        409,
        "needs-release",
        &["-replace", "ops release", "apply again"],
    );
    assert_eq!(post(&world, &example_cluster(SMALL)).await.status, 201);
    world.provider().get(&world.cluster_path()).await.unwrap().success().unwrap();

    let (provider, pools) = (world.provider(), format!("{}/node_pools", world.cluster_path()));
    provider.delete(&world.pool_path("jobs")).await.unwrap().success().unwrap();
    assert_problem(
        &provider.send("POST", &pools, &example_pool(SMALL)).await.unwrap(),
        409,
        "needs-release",
        &["--pool"],
    );
    assert_eq!(provider.send("POST", &pools, &example_pool(SMALL)).await.unwrap().status, 201);
    provider.get(&world.pool_path("jobs")).await.unwrap().success().unwrap();
    world.assert_ends_with("web", SMALL);
}

#[tokio::test]
async fn only_a_held_object_is_adopted_and_only_by_a_provider() {
    let world = World::start(HOLD).await;
    let pools = format!("{}/node_pools", world.cluster_path());
    assert_eq!(post(&world, &example_cluster(LARGE)).await.body["message"], "a cluster with this name already exists");
    assert_eq!(world.provider().send("POST", &pools, &example_pool(LARGE)).await.unwrap().status, 422);

    world.provider().delete(&world.cluster_path()).await.unwrap().success().unwrap();
    assert_eq!(world.sdk().send("POST", CLUSTERS, &example_cluster(LARGE)).await.unwrap().status, 422);
    assert_eq!(world.pool("web").size, SMALL);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_held_cluster_is_found_beyond_the_first_page_and_keeps_its_mark_through_a_put() {
    let mut cloud = DigitalOcean::new(Switches { droplet_limit: 1000, ..Switches::default() });
    for number in 0..200 {
        let mut other = example_cluster(SMALL);
        other["name"] = format!("other-{number}").into();
        cloud.seed(&other, &[]);
    }
    let id = cloud.seed(&example_cluster(SMALL), &[]).id.clone();
    let (world, path) = (World::of(cloud, HOLD).await, format!("{CLUSTERS}/{id}"));
    world.provider().delete(&path).await.unwrap().success().unwrap();
    world.sdk().send("PUT", &path, &json!({"name": "shop", "tags": ["mine"]})).await.unwrap().success().unwrap();
    assert_eq!(post(&world, &example_cluster(LARGE)).await.body["kubernetes_cluster"]["id"], id);
}
