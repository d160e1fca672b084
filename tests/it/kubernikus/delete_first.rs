use super::*;
use crate::support::soon;

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn repeating_a_delete_first_whose_nodes_never_came_is_no_success() {
    let settings = "replace.strategy = 'delete-first'\nreplace.ready_timeout = '1s'";
    let world = World::start(settings, |switches| switches.stuck_flavor = Some(LARGE.to_owned())).await;
    let replace = async |rest: &[&str]| {
        world.poolshim.home.run(&[&["replace", "kubernikus", "shop", "pool1", "-y", "--set"], rest].concat()).await
    };
    replace(&["labels.tier=web"]).await.failed_with(&["set it as a whole, like []"]);
    replace(&["flavor=m1.large"]).await.failed_with(&["deleted first"]);
    replace(&["flavor=m1.large"]).await.failed_with(&["0 of 4 nodes ready", "deleted first"]);
    world.poolshim.home.run(&["ops", "abort", "kubernikus", "shop"]).await.succeeded();
    replace(&["flavor=m1.large"]).await.failed_with(&["0 of 4 nodes ready"]);
}

#[tokio::test]
async fn a_delete_first_whose_drain_is_held_up_gives_the_nodes_back() {
    let world = World::start("replace.strategy = 'delete-first'\nreplace.drain_timeout = '200ms'", |_| {}).await;
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true);
    let error = world.apply(&with_pool1("flavor", LARGE)).await.unwrap_err().to_string();
    assert_contains(&error, &["disruption budget", "rolled back"]);
    assert_eq!(cordons(&world), 0);
    world.assert_ends_with(SMALL);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_delete_first_that_is_killed_in_its_drain_stays_parked_until_its_cordons_are_lifted() {
    let mut world = World::start("replace.strategy = 'delete-first'", |_| {}).await;
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true);
    world.put(SHOP, &with_pool1("flavor", LARGE)).await.success().unwrap();
    eventually("the cordons", || (cordons(&world) == 4).then_some(())).await;
    world.poolshim.child.kill().await.unwrap();

    let home = &world.poolshim.home;
    home.run(&["ops", "wait", "kubernikus"]).await.failed_with(&["parked"]);
    home.run(&["ops", "resume", "kubernikus", "shop", "--pool", "pool9"]).await.failed_with(&["no pool `pool9`"]);
    let replace = ["replace", "kubernikus", "shop", "pool1", "-y", "--set", "flavor=m1.small"];
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = true);
    for way_out in [&replace[..], &["ops", "abort", "kubernikus", "shop"]] {
        home.run(way_out).await.failed_with(&["Kubernetes API is out of reach"]);
    }
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = false);
    home.run(&["ops", "wait", "kubernikus"]).await.failed_with(&["parked"]);
    home.run(&replace).await.succeeded();
    home.run(&["ops", "wait", "kubernikus"]).await.succeeded();
    assert_eq!(cordons(&world), 0);
    world.assert_ends_with(SMALL);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_delete_first_that_has_left_its_pool_empty_or_missing_stays_parked_through_a_change_of_another() {
    // Its writes empty the pool, remove it, and create it.
    for skip in [1, 2] {
        let world = World::start("replace.strategy = 'delete-first'", |_| {}).await;
        world.refuse_writes_after(skip);
        world.apply(&with_pool1("flavor", LARGE)).await.unwrap_err();
        world.sandbox.clear_faults();

        let home = &world.poolshim.home;
        home.run(&["replace", "kubernikus", "shop", "pool2", "-y", "--set", "labels=[\"a=b\"]"]).await.succeeded();
        home.run(&["ops", "wait", "kubernikus"]).await.failed_with(&["parked"]);
        world.apply(&with_pool1("flavor", LARGE)).await.unwrap();
        assert!(
            world.sandbox.with(|cloud| cloud
                .fleet
                .facts()
                .iter()
                .any(|(_, pool)| pool.starts_with("pool1: 4 x m1.large")))
        );
        home.run(&["ops", "wait", "kubernikus"]).await.succeeded();
    }
}

#[tokio::test]
async fn a_pool_that_a_delete_first_has_emptied_is_not_taken_for_one_of_size_0() {
    let world = World::start("", |_| {}).await;
    let (home, replace) = (&world.poolshim.home, ["replace", "kubernikus", "shop", "pool1", "-y", "--set"]);
    world.refuse_writes_after(1);
    let cut_off = home.run(&[&replace[..], &["flavor=m1.large", "--strategy", "delete-first"]].concat()).await;
    cut_off.failed_with(&["emptied", "poolshim ops resume"]);
    world.sandbox.clear_faults();

    for flavor in [LARGE, SMALL] {
        home.run(&[&replace[..], &[&format!("flavor={flavor}")]].concat()).await.failed_with(&["was to be 4"]);
        let patch = json!({"spec": {"nodePools": [{"name": "pool1", "flavor": flavor}]}});
        assert_eq!(world.sdk().send("PATCH", SHOP, &patch).await.unwrap().status, 422);
    }
    home.run(&["ops", "wait", "kubernikus"]).await.failed_with(&["parked"]);
    let dismissed = home.run(&["ops", "abort", "kubernikus", "shop"]).await;
    assert_contains(&dismissed.stderr, &["brings back no pool"]);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_delete_first_stays_parked_until_its_new_nodes_are_ready() {
    let stuck = |switches: &mut Switches| switches.stuck_flavor = Some(LARGE.to_owned());
    let world = World::start("replace.strategy = 'delete-first'\nreplace.ready_timeout = '300ms'", stuck).await;
    let (home, wait) = (&world.poolshim.home, ["ops", "wait", "kubernikus"]);
    for _ in 0..2 {
        world.put(SHOP, &with_pool1("flavor", LARGE)).await.success().unwrap();
        home.run(&wait).await.failed_with(&["parked"]);
    }
    home.run(&["replace", "kubernikus", "shop", "pool2", "-y", "--set", "size=2"]).await.succeeded();
    home.run(&wait).await.failed_with(&["parked"]);

    world.unstick();
    world.apply(&with_pool1("flavor", LARGE)).await.unwrap();
    home.run(&wait).await.succeeded();
}

#[tokio::test]
async fn a_delete_first_whose_first_write_is_refused_gives_the_nodes_back() {
    let world = World::start("replace.strategy = 'delete-first'", |_| {}).await;
    world.refuse_writes_after(0);
    world.apply(&with_pool1("flavor", LARGE)).await.unwrap_err();
    assert_eq!(cordons(&world), 0);
    world.assert_ends_with(SMALL);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn resume_finishes_a_delete_first_wherever_it_was_cut_off() {
    for skip in 0..4 {
        let world = World::start("replace.strategy = 'delete-first'", |_| {}).await;
        world.refuse_writes_after(skip);
        world.apply(&with_pool1("flavor", LARGE)).await.unwrap_err();
        world.sandbox.clear_faults();
        world.poolshim.home.run(&["ops", "resume", "kubernikus", "shop"]).await.succeeded();
        let pools = world.sandbox.with(|cloud| cloud.fleet.facts());
        assert!(pools.len() == 2 && pools.iter().any(|(_, pool)| pool.starts_with("pool1: 4 x m1.large")), "{pools:?}");
        assert_eq!(
            (world.sandbox.with(|cloud| cloud.fleet.ready(&cloud.clusters[0].id(), "pool1")), cordons(&world)),
            (4, 0)
        );
    }
}

#[tokio::test]
async fn an_abort_after_the_create_leaves_it_parked_and_a_repeat_waits_for_the_nodes() {
    let world =
        World::start("replace.strategy = 'delete-first'", |switches| switches.stuck_flavor = Some(LARGE.to_owned()))
            .await;
    world.put(SHOP, &with_pool1("flavor", LARGE)).await.success().unwrap();
    eventually("the new pool", || (world.spec()["nodePools"][0]["flavor"] == LARGE).then_some(())).await;
    let home = &world.poolshim.home;
    home.run(&["ops", "abort", "kubernikus", "shop"]).await.succeeded();
    home.run(&["ops", "wait", "kubernikus"]).await.failed_with(&["parked"]);

    let nodes_come = async {
        let is_running = async { while !home.states(&[]).await.contains(&"running".to_owned()) {} };
        soon("the repeat to run", is_running).await;
        world.unstick();
    };
    let repeat = home.run(&["replace", "kubernikus", "shop", "pool1", "-y", "--set", "flavor=m1.large"]);
    tokio::join!(repeat, nodes_come).0.succeeded();
    home.run(&["ops", "wait", "kubernikus"]).await.succeeded();
}

#[tokio::test]
async fn resume_does_not_shrink_a_pool_that_its_user_has_made_again_and_larger() {
    let world = World::start("replace.strategy = 'delete-first'", |_| {}).await;
    world.refuse_writes_after(2);
    let mut by_hand = with_pool1("flavor", LARGE);
    world.apply(&by_hand).await.unwrap_err();
    world.sandbox.clear_faults();
    by_hand["spec"]["nodePools"][0]["size"] = 6.into();
    client(&world.sandbox.url()).send("PUT", SHOP, &by_hand).await.unwrap().success().unwrap();

    world.poolshim.home.run(&["ops", "resume", "kubernikus", "shop"]).await.succeeded();
    assert_eq!(world.spec()["nodePools"][0]["size"], 6);
}
