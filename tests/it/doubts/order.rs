//! The last request wins, and a command touches only the pool that it names.

use super::*;

async fn a_request_repeated_after_another_is_not_joined_to_the_first<C: Cloud>() {
    let world = World::<C>::start("").await;
    let mut requests = vec![world.begin_stuck_resize().await];
    for (shape, token) in [(C::OLD, "second-token"), (C::NEW, "third-token")] {
        let request = world.begin_resize(shape, token);
        world.wait_until_taken(&request, token).await;
        requests.push(request);
    }
    world.sandbox.with(C::unstick);
    let mut answers = soon("the answers", futures_util::future::try_join_all(requests)).await.unwrap();
    answers.pop().unwrap().success().unwrap();
    world.idle().await;
    world.assert_ends_with(C::NEW);
}

async fn a_delete_by_the_old_id_while_the_old_nodes_go_deletes_the_pool<C: Cloud>() {
    const DELETER: &str = "second-token";
    let world = World::<C>::start("").await;
    // DigitalOcean's old pool stays until it is let go, and Linode's for a while.
    world.flip("drains_are_blocked", true);
    world.flip("drains_have_a_time_limit", false);
    world.flip("deleted_pools_stay_readable", true);
    world.flip("linger_time", "2s");
    let resize = world.begin_resize(C::NEW, TOKEN);
    eventually("the old pool's delete", || writes(&world.sandbox).contains(&"DELETE".to_owned()).then_some(())).await;

    let (client, path) = (C::client(&world.poolshim.url(), DELETER), world.path.clone());
    let delete = tokio::spawn(async move { client.delete(&path).await.unwrap() });
    world.wait_until_taken(&delete, DELETER).await;
    world.sandbox.with(C::unstick);
    soon("the delete", delete).await.unwrap().success().unwrap();
    soon("the resize", resize).await.unwrap();
    world.idle().await;
    // DigitalOcean lists a deleted pool until its nodes have drained.
    world.sandbox.with(C::unstick);
    assert_eq!(world.shapes(), [""; 0], "the pool outlived its delete");
}

async fn a_delete_while_delete_first_has_no_pool_deletes_the_successor<C: Cloud>() {
    delete_before_delete_first_creates::<C>(1, 0).await;
}

async fn a_delete_while_delete_first_has_shrunk_the_pool_deletes_both<C: Cloud>() {
    delete_before_delete_first_creates::<C>(2, 1).await;
}

async fn delete_before_delete_first_creates<C: Cloud>(nodes: u32, pools_left: usize) {
    let world = World::<C>::start("replace.strategy = 'delete-first'").await;
    let scaled = C::body(&serde_json::json!({"count": nodes}));
    world.sdk().send(C::METHOD, &world.path, &scaled).await.unwrap().success().unwrap();
    world.sandbox.inject(Fault::new(Effect::Status(503)).on("POST", "pools"));
    let resize = world.begin_resize(C::NEW, TOKEN);
    let has_struck = || world.sandbox.calls().iter().any(|recorded| recorded.fault.is_some()).then_some(());
    eventually("the create that fails", has_struck).await;
    assert_eq!(world.shapes().len(), pools_left);

    soon("the delete", world.sdk().delete(&world.path)).await.unwrap().success().unwrap();
    soon("the resize", resize).await.unwrap();
    world.idle().await;
    world.sandbox.with(C::unstick);
    assert_eq!(world.shapes(), [""; 0], "the pool outlived its delete");
}

async fn an_abort_of_another_pool_fails_and_leaves_the_change_to_finish<C: Cloud>() {
    let world = World::<C>::start("").await;
    let resize = world.begin_stuck_resize().await;
    let arguments = ["ops", "abort", C::KIND, C::CLUSTER, "--pool", C::OTHER_POOL];
    // An abort that wrongly went ahead would wait for gridscale, which is busy until it is let go.
    let abort = tokio::time::timeout(Duration::from_secs(20), world.poolshim.home.run(&arguments)).await;
    abort.expect("it waits for the other pool's change").failed_with(&[]);
    world.sandbox.with(C::unstick);
    soon("the resize", resize).await.unwrap().success().unwrap();
    world.idle().await;
    world.assert_ends_with(C::NEW);
}

on_every_cloud!(
    a_request_repeated_after_another_is_not_joined_to_the_first,
    an_abort_of_another_pool_fails_and_leaves_the_change_to_finish
);
on!([digitalocean, linode]:
    a_delete_by_the_old_id_while_the_old_nodes_go_deletes_the_pool,
    a_delete_while_delete_first_has_no_pool_deletes_the_successor,
    a_delete_while_delete_first_has_shrunk_the_pool_deletes_both
);
