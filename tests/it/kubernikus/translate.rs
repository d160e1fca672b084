use super::*;

/// What the 2018 provider sends: no zones, and none of the newer fields.
fn old_body(size: u32) -> Value {
    let pool = |name, size| json!({"config": {}, "flavor": SMALL, "image": IMAGES[0], "name": name, "size": size});
    let spec = json!({"nodePools": [pool("pool1", size), pool("pool2", 1)], "openstack": {}, "sshPublicKey": "ssh-rsa SANDBOX"});
    json!({"name": "shop", "spec": spec, "status": {"nodePools": null, "specVersion": 0}})
}

fn elaborate() -> Kubernikus {
    let mut cluster = with_pool1("labels", json!(["a=b"]));
    cluster["spec"]["nodePools"][0]["taints"] = json!(["a=b:NoSchedule"]);
    cluster["spec"]["nodePools"][0]["customRootDiskSize"] = 100.into();
    cluster["spec"]["nodePools"][0]["config"] = json!({"allowReboot": false});
    (cluster["spec"]["audit"], cluster["spec"]["authenticationConfiguration"]) = ("stdout".into(), "kind: x".into());
    Kubernikus::new(Switches::default()).with(PROJECT, &cluster)
}

#[tokio::test]
async fn without_poolshim_the_old_provider_gets_405_and_a_new_flavor_500() {
    let world = World::start("", |_| {}).await;
    let direct = client(&world.sandbox.url());
    let answer = direct.send("PUT", "/api/v1/clusters/", &old_body(3)).await.unwrap();
    assert_eq!(answer.body, json!({"code": 405, "message": "method PUT is not allowed, but [GET,POST] are"}));
    assert_eq!(direct.send("PUT", SHOP, &with_pool1("flavor", LARGE)).await.unwrap().status, 500);
}

#[tokio::test]
async fn a_put_on_the_collection_updates_and_keeps_what_its_client_cannot_know() {
    let world = World::of(elaborate(), "").await;
    let mut expected = world.spec();
    for (path, size) in [("/api/v1/clusters/", 3), (CLUSTERS, 5), (SHOP, 2)] {
        let answer = world.put(path, &old_body(size)).await;
        expected["nodePools"][0]["size"] = size.into();
        assert_eq!((answer.status, &answer.body["spec"], &world.spec()), (200, &expected, &expected));
    }
}

#[tokio::test]
async fn a_put_on_the_collection_creates_an_absent_cluster_and_still_answers_200() {
    let world = World::of(Kubernikus::new(Switches::default()), "").await;
    world.sandbox.inject(Fault::lasting(Effect::Status(404)));
    assert_eq!((world.put(CLUSTERS, &example_cluster()).await.status, writes(&world.sandbox).len()), (404, 0));
    world.sandbox.clear_faults();
    assert_eq!(world.put(CLUSTERS, &example_cluster()).await.status, 200);
    assert_eq!((writes(&world.sandbox), world.pool_names().len()), (vec!["POST".to_owned()], 2));

    let escaping = json!({"name": "../shop/events"});
    assert_eq!(world.put(CLUSTERS, &escaping).await.status, 422);
    assert!(world.sandbox.calls().iter().any(|recorded| recorded.call.path.ends_with("/%2E%2E%2Fshop%2Fevents")));
}

#[tokio::test]
async fn the_oldest_provider_s_stale_put_is_refused_and_the_remedy_works() {
    for flip in UNKNOWNS {
        let world = World::start("", flip).await;
        let words = [
            "Nothing was changed",
            "Upgrade the provider",
            "clouds.kubernikus.post_updates_existing = true",
            "state rm",
        ];
        assert_problem(&world.put("/api/v1/clusters/", &old_body(4)).await, 422, "no-change", &words);
        let mut create = old_body(3);
        create["spec"]["serviceCIDR"] = "198.18.128.0/17".into();
        assert!(world.sdk().send("POST", CLUSTERS, &create).await.unwrap().status >= 409);

        let adopting = World::home(&world.sandbox, "cloud.post_updates_existing = true").serve().await;
        let answer = client(&adopting.url()).send("POST", CLUSTERS, &create).await.unwrap();
        assert_eq!((answer.status, &world.spec()["nodePools"][0]["size"]), (201, &json!(3)));
        let mut other = example_cluster();
        other["name"] = "other".into();
        assert_eq!(client(&adopting.url()).send("POST", CLUSTERS, &other).await.unwrap().status, 201);
        assert_eq!(world.sandbox.with(|cloud| cloud.clusters.len()), 2);
    }
}

#[tokio::test]
async fn patch_merges_with_pools_by_name() {
    let world = World::of(elaborate(), "").await;
    let mut expected = world.spec();
    let patch = json!({"spec": {"audit": null, "nodePools": [{"name": "pool2", "size": 2, "config": {"allowReplace": false}}]}});
    assert_eq!(world.sdk().send("PATCH", SHOP, &patch).await.unwrap().status, 200);
    expected.as_object_mut().unwrap().remove("audit");
    expected["nodePools"][1]["size"] = 2.into();
    expected["nodePools"][1]["config"]["allowReplace"] = false.into();
    assert_eq!(world.spec(), expected);

    let patch = json!({"spec": {"nodePools": [{"name": "pool1", "flavor": LARGE}]}});
    world.sdk().send("PATCH", SHOP, &patch).await.unwrap().success().unwrap();
    provider_wait(&world.sdk(), "shop").await.unwrap();
    expected["nodePools"][0]["flavor"] = LARGE.into();
    assert_eq!(world.spec(), expected);
}

#[tokio::test]
async fn what_the_server_would_ignore_or_answer_with_500_is_a_4xx_before_any_write() {
    let world = World::start("", |_| {}).await;
    let pool1 = example_cluster()["spec"]["nodePools"][0].take();
    for (field, value, status, code, word) in [
        (
            "serviceCIDR",
            json!("10.0.0.0/17"),
            422,
            "ignored-change",
            "`spec.serviceCIDR` from `198.18.128.0/17` to `10.0.0.0/17`",
        ),
        ("backup", json!("off"), 422, "ignored-change", "`spec.backup`"),
        ("openstack", json!({"routerID": "r2"}), 422, "ignored-change", "`spec.openstack.routerID`"),
        ("name", json!("other"), 422, "ignored-change", "`spec.name`"),
        (
            "nodePools",
            json!([pool1]),
            409,
            "pool-has-nodes",
            "`pool2`, which has nodes. Nothing was changed. Set its size to 0 first",
        ),
        ("nodePools", json!([pool1, pool1]), 400, "malformed-body", "listed twice"),
    ] {
        let mut body = example_cluster();
        body["spec"][field] = value;
        let answer = world.put(SHOP, &body).await;
        assert_problem(&answer, status, code, &[word, "Nothing was changed"]);
        assert_eq!(answer.body["code"], status);
    }
    assert_problem(
        &world.put(SHOP, &with_pool1("flavor", "m1.larg")).await,
        422,
        "unknown-size",
        &["did you mean `m1.large`"],
    );
    assert_problem(
        &world.put(SHOP, &with_pool1("availabilityZone", "qa-9z")).await,
        422,
        "invalid-change",
        &["`qa-9z`"],
    );
    world.sandbox.with(|cloud| cloud.switches.member_tokens = vec![TOKEN.to_owned()]);
    assert_problem(&world.put(SHOP, &with_pool1("flavor", LARGE)).await, 403, "cloud-refused", &["kubernetes_admin"]);
    world.sandbox.with(|cloud| cloud.clusters[0].phase = "Terminating");
    assert_problem(&world.put(SHOP, &with_pool1("flavor", LARGE)).await, 409, "cluster-not-running", &["Terminating"]);
    assert_eq!(writes(&world.sandbox), [""; 0]);
}

#[tokio::test]
async fn a_500_for_a_mistake_that_a_stale_read_hid_becomes_a_4xx_too() {
    let world = World::start("", |switches| switches.cache_lag = Duration::from_hours(1)).await;
    let mut grown = example_cluster();
    grown["spec"]["nodePools"].as_array_mut().unwrap().push(with_pool1("name", "pool3")["spec"]["nodePools"][0].take());
    // Not through poolshim, which would know of the write.
    let direct = client(&world.sandbox.url());
    direct.send("PUT", SHOP, &grown).await.unwrap().success().unwrap();
    assert_problem(&world.put(SHOP, &example_cluster()).await, 409, "conflict", &["cannot be deleted: pool3"]);
}

#[tokio::test]
async fn a_pool_is_not_removed_while_its_machines_would_stay_behind() {
    let world = World::start("", |switches| switches.controller_delay = Duration::from_hours(1)).await;
    let mut body = with_pool1("size", 0);
    world.put(SHOP, &body).await.success().unwrap();
    body["spec"]["nodePools"].as_array_mut().unwrap().remove(0);
    assert_problem(&world.put(SHOP, &body).await, 409, "pool-has-nodes", &["Wait until they are gone"]);
}

#[tokio::test]
async fn the_newer_provider_s_three_puts_pass_through_untouched() {
    let world = World::start("", |_| {}).await;
    let pool = |mut cluster: Value, index: usize| cluster["spec"]["nodePools"][index].take();
    let (emptied, pool2) = (pool(with_pool1("size", 0), 0), pool(example_cluster(), 1));
    for pools in [json!([pool2, emptied]), json!([pool2]), json!([pool(with_pool1("flavor", LARGE), 0), pool2])] {
        let body = json!({"name": "shop", "spec": {"advertisePort": 0, "backup": "on", "nodePools": pools, "openstack": {}, "version": "1.21.5"}});
        world.apply(&body).await.unwrap();
        let sent = world.sandbox.calls().into_iter().rfind(|recorded| recorded.call.method == "PUT").unwrap().call.body;
        assert_eq!(sent, Some(body));
    }
    assert_eq!((writes(&world.sandbox).len(), world.poolshim.home.states(&[]).await.len()), (3, 0));
    assert!(world.poolshim.log().iter().all(|line| line["message"] != "translated"));
}

#[tokio::test]
async fn a_misspelt_or_misplaced_field_is_not_accepted_and_ignored() {
    let world = World::start("", |_| {}).await;
    for (body, code, word) in [
        (
            json!({"spec": {"nodePools": [{"name": "pool1", "flavour": LARGE}]}}),
            "ignored-change",
            "did you mean `flavor`",
        ),
        (json!({"spec": {"nodepools": []}}), "ignored-change", "did you mean `nodePools`"),
        (json!({"nodePools": []}), "ignored-change", "belongs in `spec`"),
        (json!({"spec": {"nodePools": [{"name": "pol1", "flavor": LARGE}]}}), "invalid-change", "did you mean `pool1`"),
    ] {
        assert_problem(&world.sdk().send("PATCH", SHOP, &body).await.unwrap(), 422, code, &[word]);
    }
    assert_eq!(writes(&world.sandbox), [""; 0]);
}
