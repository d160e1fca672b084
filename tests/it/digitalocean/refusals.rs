use super::*;

/// A refusal in DigitalOcean's shape, before any write.
#[track_caller]
fn assert_refused(world: &World, answer: &Received, status: u16, code: &str, words: &[&str]) {
    assert_problem(answer, status, code, &[words, &["Nothing was changed"]].concat());
    assert!(answer.body["id"].is_string() && answer.body["message"].as_str().unwrap().starts_with("poolshim: "));
    assert_eq!((world.writes(), answer.header("retry-after")), (vec![], None));
}

#[tokio::test]
async fn an_unknown_size_is_refused_with_the_nearest_one() {
    let world = World::start("").await;
    let words = ["from `s-1vcpu-2gb` to `s-2vpcu-4gb`", "did you mean `s-2vcpu-4gb`"];
    assert_refused(&world, &world.resize("web", "s-2vpcu-4gb").await, 422, "unknown-size", &words);

    let answer = world.resize("web", &format!("\u{1b}[2J\n{}", "x".repeat(100_000))).await;
    assert_refused(&world, &answer, 422, "unknown-size", &[]);
    let listed = world.poolshim.home.run(&["ops", "list"]).await.succeeded();
    assert!(answer.bytes.len() < 1000 && !listed.contains('\u{1b}') && listed.len() < 1500, "{listed}");
}

#[tokio::test]
async fn a_pool_that_does_not_fit_the_quota_is_refused() {
    let world = World::switched("", |switches| switches.droplet_limit = 3).await;
    assert_refused(&world, &world.resize("web", LARGE).await, 422, "no-quota", &["even one new node", "delete-first"]);
    let autoscaled = json!({"size": LARGE, "auto_scale": true, "min_nodes": 1, "max_nodes": 5});
    assert_refused(&world, &world.put("jobs", autoscaled).await, 422, "no-quota", &["Lower its autoscaler"]);

    // A token that cannot read the account learns of the limit from the create.
    world.sandbox.with(|cloud| cloud.switches.account_is_readable = false);
    assert_refused(&world, &world.put("web", json!({"size": LARGE, "count": 512})).await, 422, "no-quota", &["512"]);
    assert_problem(&world.resize("web", LARGE).await, 422, "cloud-refused", &["droplet limit", "rolled back"]);
    world.assert_ends_with("web", SMALL);
}

#[tokio::test]
async fn a_cluster_that_is_not_running_is_left_alone() {
    let world = World::start("replace.ready_timeout = '100ms'").await;
    for state in ["upgrading", "degraded", "error"] {
        world.sandbox.with(|cloud| cloud.clusters[0].state = state);
        assert_refused(&world, &world.resize("web", LARGE).await, 409, "cluster-not-running", &[state]);
    }
}

#[tokio::test]
async fn fields_that_the_cloud_would_reject_are_refused_first() {
    let world = World::start("").await;
    for (mut body, word) in [
        (json!({"name": "a".repeat(56)}), "`name`"),
        (json!({"auto_scale": true, "min_nodes": 3, "max_nodes": 2}), "`max_nodes`"),
        (json!({"tags": ["no spaces"]}), "`no spaces`"),
        (json!({"taints": [{"key": "a", "effect": "Never"}]}), "`Never`"),
    ] {
        body["size"] = LARGE.into();
        assert_refused(&world, &world.put("web", body).await, 422, "invalid-change", &[word]);
    }
}

#[tokio::test]
async fn a_malformed_or_oversized_body_is_refused_with_its_cause() {
    let world = World::start("").await;
    for (body, status, code, word) in [
        (String::new(), 400, "malformed-body", "EOF"),
        ("[]".to_owned(), 400, "malformed-body", "expected a map"),
        (r#"{"size": "a",}"#.to_owned(), 400, "malformed-body", "line 1 column 14"),
        (r#"{"size": 4}"#.to_owned(), 400, "malformed-body", "field `size`"),
        (r#"{"count": -1}"#.to_owned(), 400, "malformed-body", "field `count`"),
        (r#"{"size": "a", "SIZE": "b"}"#.to_owned(), 400, "malformed-body", "twice"),
        (format!(r#"{{"a": {}"#, "[".repeat(100_000)), 400, "malformed-body", "recursion limit"),
        (format!(r#"{{"a": "{}"}}"#, "x".repeat(2 << 20)), 413, "body-too-large", "2097152"),
    ] {
        let answer = world.sdk().send_bytes("PUT", &world.pool_path("web"), body.into()).await.unwrap();
        assert_refused(&world, &answer, status, code, &[word]);
    }
}

#[tokio::test]
async fn a_verb_with_no_translation_gets_405_with_allow() {
    let world = World::start("").await;
    let pools = format!("{}/node_pools", world.cluster_path());
    for (method, path, allow) in [
        ("PUT", CLUSTERS, "GET, HEAD, POST"),
        ("DELETE", &pools, "GET, HEAD, POST"),
        ("POST", &world.cluster_path(), "GET, HEAD, PUT, PATCH, DELETE"),
    ] {
        let answer = world.sdk().send(method, path, &json!({})).await.unwrap();
        assert_refused(&world, &answer, 405, "method-not-allowed", &[method]);
        assert_eq!(answer.header("allow"), Some(allow));
    }
}

#[tokio::test]
async fn a_cluster_put_that_the_api_would_ignore_is_refused_by_field() {
    let world = World::start("").await;
    world.sandbox.with(|cloud| cloud.clusters[0].settings["ha"] = true.into());
    let read = world.get(&world.cluster_path()).await["kubernetes_cluster"].take();
    for (pointer, value, words) in [
        ("/region", json!("fra1"), ["`region` from `sgp1` to `fra1`", "new cluster"]),
        ("/ha", json!(false), ["`ha`", "new cluster"]),
        ("/version", json!(VERSIONS[2]), ["`version`", "/upgrade"]),
        ("/node_pools/0/size", json!(LARGE), ["`node_pools`", "/node_pools/{id}"]),
        ("/node_pools/1/count", json!(5), ["`node_pools`", "/node_pools/{id}"]),
        ("/node_pools", json!([]), ["`node_pools`", "/node_pools/{id}"]),
    ] {
        let mut body = read.clone();
        *body.pointer_mut(pointer).unwrap() = value;
        assert_refused(
            &world,
            &world.sdk().send("PUT", &world.cluster_path(), &body).await.unwrap(),
            422,
            "ignored-change",
            &words,
        );
    }

    let mut body = read;
    body["auto_upgrade"] = true.into();
    assert_eq!(world.sdk().send("PUT", &world.cluster_path(), &body).await.unwrap().status, 202);
    assert_eq!(world.cluster().settings["auto_upgrade"], true);
}

#[tokio::test]
async fn a_provider_is_not_allowed_to_take_a_missing_pool_for_success() {
    let world = World::start("").await;
    let (path, body) = (format!("{}/node_pools/unknown", world.cluster_path()), json!({"count": 3}));
    assert_refused(&world, &world.provider().send("PUT", &path, &body).await.unwrap(), 409, "conflict", &["refresh"]);
    assert_refused(&world, &world.sdk().send("PUT", &path, &body).await.unwrap(), 404, "gone", &[]);
}

#[tokio::test]
async fn a_misplaced_or_misspelt_size_is_not_accepted_and_ignored() {
    let world = World::start("").await;
    for (path, body, word) in [
        (world.pool_path("web"), json!({"node_pool": {"size": LARGE}}), "top level"),
        (world.pool_path("web"), json!({"szie": LARGE}), "did you mean `size`? Nothing"),
        (world.cluster_path(), json!({"size": LARGE}), "/node_pools/{id}"),
    ] {
        assert_refused(&world, &world.sdk().send("PATCH", &path, &body).await.unwrap(), 422, "ignored-change", &[word]);
    }
}
