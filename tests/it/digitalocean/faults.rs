use std::time::{Duration, Instant};

use super::*;

const INSTANT: fn(&mut Switches) =
    |switches| (switches.boot_time, switches.drain_time) = (Duration::ZERO, Duration::ZERO);

/// With instant nodes a replacement makes the same calls each time, so each can be struck in turn.
async fn calls_in_a_replacement() -> usize {
    let world = World::switched("", INSTANT).await;
    world.resize("web", LARGE).await.success().unwrap();
    world.sandbox.calls().len()
}

#[tokio::test]
async fn a_create_of_unknown_outcome_is_looked_for_and_not_repeated() {
    let world = World::switched("", |switches| switches.pool_names_are_unique = false).await;
    world.sandbox.inject(Fault::new(Effect::LoseReply).on("POST", "/node_pools"));
    world.resize("web", LARGE).await.success().unwrap();
    assert_eq!(world.creates(), 1);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn own_calls_honour_retry_after_and_give_up_in_the_end() {
    let world = World::start("").await;
    world.sandbox.inject(Fault { times: usize::MAX, ..Fault::new(Effect::Status(503)).on("GET", "/options") });
    assert_problem(&world.resize("web", LARGE).await, 502, "upstream-failed", &["503", "Nothing was changed"]);
    assert_eq!(world.sandbox.calls().iter().filter(|recorded| recorded.fault.is_some()).count(), 5);

    world.sandbox.clear_faults();
    world.sandbox.inject(Fault::new(Effect::Throttle(1)).on("POST", "/node_pools"));
    let start = Instant::now();
    world.resize("web", LARGE).await.success().unwrap();
    assert!(start.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn nodes_that_never_come_up_are_rolled_back_and_a_retry_does_not_start_over() {
    for flip in UNKNOWNS {
        let world = World::switched("replace.ready_timeout = '100ms'", flip).await;
        world.sandbox.with(|cloud| cloud.switches.stuck_size = Some(LARGE.to_owned()));
        for _ in 0..2 {
            assert_problem(&world.resize("web", LARGE).await, 504, "not-ready", &["0 of 2 nodes ready", "rolled back"]);
        }
        world.assert_ends_with("web", SMALL);
        assert_eq!((world.creates(), world.poolshim.home.states(&[]).await), (1, vec!["rolled-back".to_owned()]));
    }
}

#[tokio::test]
async fn a_rollback_leaves_no_mark_even_on_a_pool_with_no_tags() {
    for empty_tags_clear in [true, false] {
        let mut cloud = DigitalOcean::new(Switches {
            sold_out_size: Some(LARGE.to_owned()),
            empty_tags_clear,
            ..Switches::default()
        });
        cloud.seed(&example_cluster(SMALL), &[json!({"name": "bare", "size": SMALL, "count": 1})]);
        let world = World::of(cloud, "").await;
        assert_problem(
            &world.resize("bare", LARGE).await,
            422,
            "cloud-refused",
            &["insufficient capacity", "rolled back"],
        );
        world.assert_ends_with("bare", SMALL);
        assert_eq!(world.pool("bare").tags.is_empty(), empty_tags_clear);
    }
}

#[tokio::test]
async fn a_rollback_keeps_new_nodes_that_serve_while_old_ones_do_not() {
    let world = World::start("replace.ready_timeout = '1s'").await;
    let request = world.begin_stuck_resize("web").await;
    world.sandbox.with(|cloud| {
        cloud.clusters[0].pools[0].nodes[0].state = NodeState::Provisioning;
        cloud.clusters[0].pools[2].nodes[0].state = NodeState::Running;
    });
    assert_problem(&request.await.unwrap().unwrap(), 504, "not-ready", &["so the new one stays", "parked"]);
    assert!(!world.writes().contains(&"DELETE".to_owned()));
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn the_old_pool_stays_if_the_new_one_falters_just_before_the_delete() {
    let world = World::start("replace.ready_timeout = '500ms'").await;
    world.sandbox.inject(Fault::new(Effect::Status(403)).on("DELETE", ""));
    assert_problem(&world.resize("web", LARGE).await, 403, "cloud-refused", &["parked"]);
    world.sandbox.with(|cloud| cloud.clusters[0].pools[2].nodes[0].state = NodeState::Provisioning);
    assert_problem(&world.resize("web", LARGE).await, 504, "not-ready", &["1 of 2 nodes ready", "parked"]);
    assert_eq!(world.cluster().pools[0].ready(), 2);

    world.sandbox.with(DigitalOcean::unstick);
    world.resize("web", LARGE).await.success().unwrap();
    world.assert_ends_with("web", LARGE);
}

#[tokio::test]
async fn a_drain_that_never_ends_parks_and_forces_nothing() {
    let blocked =
        |switches: &mut Switches| (switches.drains_are_blocked, switches.drains_have_a_time_limit) = (true, false);
    let world = World::switched("replace.drain_timeout = '100ms'", blocked).await;
    assert_problem(&world.resize("web", LARGE).await, 504, "not-drained", &["replace.drain_timeout", "parked"]);
    assert_eq!(world.resize("web", LARGE).await.status, 504);
    assert_eq!(world.poolshim.home.states(&[]).await, ["superseded", "parked"]);
    world.poolshim.home.run(&["ops", "wait"]).await.failed_with(&["parked"]);
    world.sandbox.with(DigitalOcean::unstick);
    world.resize("web", LARGE).await.success().unwrap();
    world.assert_ends_with("web", LARGE);
    world.poolshim.home.run(&["ops", "wait"]).await.succeeded();
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_killed_or_terminated_poolshim_leaves_the_change_parked() {
    for signal in ["KILL", "TERM"] {
        let mut world = World::start("").await;
        let request = world.begin_stuck_resize("web").await;
        world.poolshim.signal(signal).await;
        world.poolshim.exit().await;
        if signal == "TERM" {
            assert_problem(&request.await.unwrap().unwrap(), 503, "interrupted", &["parked"]);
            assert_eq!(world.poolshim.logged("not settled").await["state"], "parked");
        }
        assert_eq!(world.poolshim.home.states(&[]).await, ["parked"]);
        home(&world.sandbox, "").run(&["ops", "wait", "digitalocean", "shop"]).await.failed_with(&["parked"]);

        world.sandbox.with(DigitalOcean::unstick);
        world.poolshim = world.poolshim.home.serve().await;
        world.resize("web", LARGE).await.success().unwrap();
        world.assert_ends_with("web", LARGE);
        assert_eq!(
            (world.creates(), world.poolshim.home.states(&[]).await.join(" ")),
            (1, "superseded done".to_owned())
        );
    }
}

async fn parked() -> World {
    let mut world = World::start("").await;
    world.begin_stuck_resize("web").await;
    world.start_afresh("").await;
    world.sandbox.with(DigitalOcean::unstick);
    world
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_parked_change_gives_way_to_the_old_size_or_a_third() {
    for size in [SMALL, HUGE] {
        let world = parked().await;
        assert_problem(&world.resize("web", "s-2vpcu").await, 422, "unknown-size", &[]);
        assert_eq!(world.cluster().pools.len(), 3);
        world.resize("web", size).await.success().unwrap();
        world.assert_ends_with("web", size);
    }
}

#[tokio::test]
async fn a_mark_alone_never_starts_a_delete() {
    let world = parked().await;
    let answer = world.put("web", json!({"name": "front", "count": 3, "tags": [DEFAULT_TAG]})).await.success().unwrap();
    assert_eq!((&answer["node_pool"]["name"], &answer["node_pool"]["size"]), (&json!("front"), &json!(SMALL)));
    assert!(!world.writes().contains(&"DELETE".to_owned()));

    world.resize("web", LARGE).await.success().unwrap();
    assert_eq!(
        (world.pool("front").ready(), world.pool("front").size.as_str(), world.cluster().pools.len()),
        (3, LARGE, 2)
    );
}

#[tokio::test]
async fn deleting_the_shown_pool_takes_the_hidden_one_but_not_the_other_way_round() {
    let world = parked().await;
    let hidden = format!("{}/node_pools/{}", world.cluster_path(), world.cluster().pools[2].id);
    world.sdk().delete(&hidden).await.unwrap().success().unwrap();
    assert!(!world.cluster().pools[0].deleted);

    let world = parked().await;
    world.sdk().delete(&world.pool_path("web")).await.unwrap().success().unwrap();
    let cluster = world.cluster();
    assert_eq!(cluster.pools.iter().filter(|pool| !pool.deleted).map(|pool| &pool.name).collect::<Vec<_>>(), ["jobs"]);
}

#[tokio::test]
async fn the_user_may_delete_either_pool_meanwhile() {
    for victim in [0, 2] {
        let world = World::start("").await;
        let request = world.begin_stuck_resize("web").await;
        // A new pool that poolshim never sees is a create that had no effect, and ends in a rollback.
        // A look counts only once two reads agree.
        let is_seen = || world.sandbox.calls().iter().rev().take(4).all(|it| it.call.method.is_safe()).then_some(());
        eventually("a look at the new pool", is_seen).await;
        let path = format!("{}/node_pools/{}", world.cluster_path(), world.cluster().pools[victim].id);
        client(&world.sandbox.url()).delete(&path).await.unwrap().success().unwrap();
        world.sandbox.with(DigitalOcean::unstick);
        request.await.unwrap().unwrap().success().unwrap();
        let pool = world.pool("web");
        assert_eq!((pool.size.as_str(), pool.ready(), world.cluster().pools.len()), (LARGE, 2, 2));
        assert_eq!(without_lasting_marks(&pool.tags), [DEFAULT_TAG]);
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn wherever_a_change_is_cut_off_a_different_request_costs_no_node() {
    for (skip, size) in (1..calls_in_a_replacement().await).flat_map(|skip| [(skip, SMALL), (skip, HUGE)]) {
        let mut world = World::switched("", INSTANT).await;
        world.sandbox.inject(Fault { skip, times: usize::MAX, ..Fault::new(Effect::Status(401)) });
        world.resize("web", LARGE).await;
        world.start_afresh("").await;
        world.sandbox.clear_faults();

        world.put("web", json!({"labels": {"a": "b"}})).await.success().unwrap();
        assert_eq!(world.resize("web", size).await.status, 202, "cut off at call {skip}");
        let (pool, lowest) = (world.pool("web"), world.sandbox.with(|cloud| cloud.capacity.lowest()));
        assert_eq!(
            (pool.size.as_str(), pool.ready(), world.cluster().pools.len(), lowest),
            (size, 2, 2, 3),
            "cut off at call {skip}"
        );
        assert_eq!(
            (json!(pool.labels), without_lasting_marks(&pool.tags)),
            (json!({"a": "b"}), vec![DEFAULT_TAG.to_owned()]),
            "at {skip}"
        );
    }
}
