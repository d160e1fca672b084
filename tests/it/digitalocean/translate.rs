use super::*;

fn last_call(world: &World) -> (String, Value) {
    let call = world.sandbox.calls().pop().unwrap().call;
    (call.method.to_string(), call.body.unwrap())
}

#[tokio::test]
async fn a_change_that_the_api_can_make_is_just_forwarded() {
    let world = World::start("").await;
    let body = json!({"name": "web", "count": 3, "size": SMALL, "taints": [], "future": null});
    let answer = world.put("web", body.clone()).await;
    assert_eq!((answer.status, answer.header("poolshim-answer")), (202, None));
    assert_eq!((last_call(&world), world.writes().len()), (("PUT".to_owned(), body), 1));
    assert_eq!(world.poolshim.home.states(&[]).await, [""; 0]);
}

#[tokio::test]
async fn a_read_with_nothing_to_hide_costs_no_extra_call() {
    let world = World::start(HOLD).await;
    for path in [CLUSTERS.to_owned(), world.cluster_path(), world.pool_path("web")] {
        let (through, direct) =
            (world.provider().get(&path).await.unwrap(), client(&world.sandbox.url()).get(&path).await.unwrap());
        assert_eq!((through.header("poolshim-answer"), &through.bytes), (None, &direct.bytes));
    }
    assert_eq!(world.sandbox.calls().len(), 6);
}

#[tokio::test]
async fn a_pool_patch_becomes_the_put_that_the_api_has() {
    let world = World::start("").await;
    let patch = async |body| world.sdk().send("PATCH", &world.pool_path("jobs"), &body).await.unwrap().status;
    assert_eq!(patch(json!({"labels": {"zone": "a"}})).await, 202);
    let merged = json!({"name": "jobs", "count": 1, "labels": {"tier": "backend", "zone": "a"}});
    assert_eq!(last_call(&world), ("PUT".to_owned(), merged));

    assert_eq!(patch(json!({"count": 2, "labels": {"tier": null}, "tags": null})).await, 202);
    let pool = world.pool("jobs");
    assert_eq!(
        (&pool.id, pool.count, json!(pool.labels), pool.tags.len()),
        (&world.before.pools[1].id, 2, json!({"zone": "a"}), 0)
    );
}

#[tokio::test]
async fn a_cluster_patch_loses_nothing_that_it_does_not_name() {
    let world = World::switched("", |switches| switches.cluster_put_resets_flags = true).await;
    let patch = json!({"maintenance_policy": {"day": "monday"}});
    assert_eq!(world.sdk().send("PATCH", &world.cluster_path(), &patch).await.unwrap().status, 202);
    let mut expected = world.before.settings.clone();
    expected["maintenance_policy"]["day"] = "monday".into();
    assert_eq!(world.cluster().settings, expected);
}

#[tokio::test]
async fn a_client_cannot_forge_a_mark() {
    let world = World::start("").await;
    world.put("jobs", json!({"tags": ["backend", "terraform:poolshim:held-pool"]})).await.success().unwrap();
    assert_eq!(world.pool("jobs").tags, ["backend"]);
}
