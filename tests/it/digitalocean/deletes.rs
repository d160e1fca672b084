use super::*;

const CLUSTER_ROUTES: [&str; 3] =
    ["", "/destroy_with_associated_resources/dangerous", "/destroy_with_associated_resources/selective"];

fn selection() -> Value {
    json!({"load_balancers": ["4de7ac8b"], "volumes": ["ba49449a", "ba49449b"], "volume_snapshots": []})
}

#[tokio::test]
async fn by_default_a_provider_s_delete_is_refused_on_every_route() {
    let world = World::start("").await;
    let paths = CLUSTER_ROUTES.map(|route| world.cluster_path() + route);
    for agent in [PROVIDER_AGENT, "Terraform/0.11+compatible godo/1.36.0", "pulumi-digitalocean/4"] {
        for path in paths.iter().chain([&world.pool_path("jobs")]) {
            let answer = world.sdk().with_header("user-agent", agent).delete(path).await.unwrap();
            assert_problem(
                &answer,
                409,
                "delete-refused",
                &["Nothing was changed", "--deletes hold", "--deletes forward"],
            );
        }
    }
    assert!(world.sandbox.calls().is_empty());
}

#[tokio::test]
async fn other_clients_deletes_and_all_under_forward_go_through() {
    let doctl = "doctl/1.166.0 godo/1.202.0";
    for (settings, agent) in [("", doctl), (HOLD, doctl), ("cloud.deletes = 'forward'", PROVIDER_AGENT)] {
        let world = World::start(settings).await;
        let client = world.sdk().with_header("user-agent", agent);
        assert_eq!(client.delete(&world.pool_path("jobs")).await.unwrap().status, 204);
        assert!(world.cluster().pool("jobs").is_none());
        assert_eq!(client.delete(&world.cluster_path()).await.unwrap().status, 204);
        assert_eq!(world.writes(), ["DELETE", "DELETE"]);
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_held_cluster_goes_only_on_release_and_then_as_was_asked() {
    for (route, flip) in CLUSTER_ROUTES.into_iter().cycle().zip(UNKNOWNS) {
        let mut world = World::switched(HOLD, flip).await;
        let (path, body) = (world.cluster_path() + route, route.ends_with("selective").then(selection));
        let sent = body.as_ref().map_or_default(Value::to_string);
        assert_eq!(world.provider().send_bytes("DELETE", &path, sent.into()).await.unwrap().status, 204);
        assert_eq!(world.provider().get(&world.cluster_path()).await.unwrap().status, 404);
        assert!(!world.get(&world.cluster_path()).await.to_string().contains("poolshim"));
        assert_eq!(world.poolshim.admin("/settled").await.status, 409);
        world.poolshim.signal("TERM").await;
        world.poolshim.exit().await;
        world.poolshim.home.run(&["ops", "wait"]).await.failed_with(&["held", "ops release"]);
        assert_eq!((world.writes(), &world.cluster().settings), (vec!["PUT".to_owned()], &world.before.settings));

        // The marks are enough.
        let elsewhere = home(&world.sandbox, "");
        let release = ["ops", "release", "digitalocean", "shop", "--yes", "--destroy-cluster"];
        elsewhere.run(&release[..5]).await.failed_with(&["itself is held", "--destroy-cluster"]);
        elsewhere.run(&release).await.succeeded();
        assert_eq!(
            world.sandbox.with(|cloud| (cloud.clusters.len(), cloud.deleted_clusters.clone())),
            (0, vec![(path, body)])
        );
        elsewhere.run(&["ops", "wait"]).await.succeeded();
        world.poolshim.home.run(&["ops", "wait", "digitalocean", &world.before.id]).await.succeeded();
    }
}

#[tokio::test]
async fn release_needs_a_hold_a_yes_and_credentials_that_may_delete() {
    let world = World::switched(HOLD, |switches| switches.read_only_tokens = vec!["reader".to_owned()]).await;
    let (home, release) = (&world.poolshim.home, ["ops", "release", "digitalocean", "shop", "--yes"]);
    assert_eq!(home.run(&release).await.succeeded(), "nothing is held\n");
    world.provider().delete(&world.pool_path("jobs")).await.unwrap().success().unwrap();

    home.run(&release[..4]).await.failed_with(&["This will delete pool `jobs`", "--yes"]);
    home.run(&[&release[..], &["--pool", &world.before.pools[0].id]].concat()).await.failed_with(&["0 held pools"]);
    home.clone().with_variable("DIGITALOCEAN_TOKEN", "").run(&release).await.failed_with(&["DIGITALOCEAN_TOKEN"]);
    home.clone().with_variable("DIGITALOCEAN_TOKEN", "reader").run(&release).await.failed_with(&["403"]);
    assert_eq!(world.pool("jobs").ready(), 1);

    home.run(&[&release[..], &["--pool", "jobs"]].concat()).await.succeeded();
    assert_eq!(world.cluster().pools.iter().map(|pool| &pool.name).collect::<Vec<_>>(), ["web"]);
    home.run(&["ops", "wait"]).await.succeeded();
}

#[tokio::test]
async fn a_journal_row_alone_never_starts_a_delete() {
    let world = World::start(HOLD).await;
    world.provider().delete(&world.cluster_path()).await.unwrap().success().unwrap();
    world.sandbox.with(|cloud| cloud.clusters[0].tags.clear());
    let home = &world.poolshim.home;
    assert_eq!(home.run(&["ops", "release", "digitalocean", "shop", "--yes"]).await.succeeded(), "nothing is held\n");
    world.assert_ends_with("web", SMALL);
    home.run(&["ops", "wait"]).await.succeeded();
}

#[tokio::test]
async fn a_delete_that_cannot_be_marked_is_not_answered_as_done() {
    let world = World::start(HOLD).await;
    for (method, path) in
        [("GET", world.cluster_path()), ("PUT", world.cluster_path()), ("PUT", world.pool_path("jobs"))]
    {
        world.sandbox.inject(Fault::new(Effect::Status(403)).on(method, ""));
        assert_eq!(world.provider().delete(&path).await.unwrap().status, 403);
    }
    world.assert_ends_with("web", SMALL);
}

#[tokio::test]
async fn a_held_object_that_someone_really_deletes_is_forgotten() {
    let world = World::start(HOLD).await;
    for path in [world.pool_path("jobs"), world.cluster_path()] {
        world.provider().delete(&path).await.unwrap().success().unwrap();
        world.sdk().delete(&path).await.unwrap().success().unwrap();
        assert_eq!(world.poolshim.admin("/settled").await.status, 200);
    }
}

#[tokio::test]
async fn without_hold_a_held_object_is_neither_imported_nor_doubled_until_its_hold_is_aborted() {
    let mut world = World::switched(HOLD, |switches| switches.pool_names_are_unique = false).await;
    let objects = [world.pool_path("jobs"), world.cluster_path()];
    for path in &objects {
        world.provider().delete(path).await.unwrap().success().unwrap();
    }
    world.start_afresh("").await;
    let (provider, pools) = (world.provider(), format!("{}/node_pools", world.cluster_path()));
    for answer in [
        provider.get(&objects[0]).await,
        provider.get(&objects[1]).await,
        provider.send("POST", &pools, &example_pool(LARGE)).await,
        provider.send("POST", CLUSTERS, &example_cluster(LARGE)).await,
    ] {
        assert_problem(&answer.unwrap(), 409, "needs-release", &["--deletes hold", "ops abort", "ops release"]);
    }

    world.poolshim.home.run(&["ops", "abort", "digitalocean", "shop"]).await.succeeded();
    world.assert_ends_with("web", SMALL);
    assert_eq!(provider.get(&objects[0]).await.unwrap().status, 200);
    world.poolshim.home.run(&["ops", "wait", "digitalocean"]).await.succeeded();
}
