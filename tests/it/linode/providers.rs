//! The Terraform provider's two resources, by the requests that its source makes.

use super::*;

/// What `linode_lke_node_pool` 2.20.1 sends, whatever its `type` says.
fn pool_update(count: u32, extra_tag: Option<&str>) -> Value {
    let tags: Vec<_> = ["ingress", "external"].into_iter().chain(extra_tag).collect();
    json!({"count": count, "tags": tags, "autoscaler": {"enabled": false, "min": count, "max": count}})
}

#[tokio::test]
async fn without_poolshim_a_new_type_does_nothing_and_a_swap_leaves_a_gap() {
    let world = World::start("", |_| {}).await;
    let direct = client(&world.sandbox.url());
    for body in [pool_update(2, None), json!({"type": NEW})] {
        assert_eq!(direct.send("PUT", POOL, &body).await.unwrap().success().unwrap()["type"], OLD);
    }
    cluster_resource_swap(&direct, 262_855, &json!({"type": NEW, "count": 2})).await.unwrap();
    assert_eq!(world.sandbox.with(|cloud| cloud.fleet.capacity.lowest()), 1);
}

#[tokio::test]
async fn an_affected_provider_s_empty_update_is_refused_and_its_tag_replaces_the_pool() {
    let world = World::start("", |_| {}).await;
    let put =
        async |agent: &str, body| world.sdk().with_header("user-agent", agent).send("PUT", POOL, &body).await.unwrap();
    let words = ["never send", "still `g6-standard-1`", "poolshim-type:NEW_TYPE", "2.23.1"];
    assert_problem(&put(POOL_RESOURCE_AGENT, pool_update(2, None)).await, 400, "no-change", &words);
    assert_eq!(writes(&world.sandbox), [""; 0]);
    for agent in [&POOL_RESOURCE_AGENT.replace("2.20.1", "2.23.1"), CLUSTER_RESOURCE_AGENT, "linode-cli/v5.69.0"] {
        assert_eq!(put(agent, pool_update(2, None)).await.status, 200, "{agent}");
    }

    // The second is a retry of a request that did change something.
    for _ in 0..2 {
        let answer =
            put(POOL_RESOURCE_AGENT, pool_update(2, Some("poolshim-type:g7-premium-2"))).await.success().unwrap();
        assert_eq!(answer["tags"], json!(["ingress", "external", "poolshim-type:g7-premium-2"]));
    }
    world.assert_ends_with(NEW);
}

#[tokio::test]
async fn a_retry_after_a_lost_reply_is_not_taken_for_a_lost_type() {
    let world = World::start("", |_| {}).await;
    world.sandbox.inject(Fault { times: 2, ..Fault::new(Effect::LoseReply).on("PUT", "") });
    let provider = world.sdk().with_header("user-agent", POOL_RESOURCE_AGENT);
    for expected in [502, 200] {
        assert_eq!(provider.send("PUT", POOL, &pool_update(3, None)).await.unwrap().status, expected);
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn the_cluster_resource_s_delete_waits_for_the_new_pool_however_the_unknowns_fall() {
    for flip in UNKNOWNS {
        let world = World::start("", flip).await;
        cluster_resource_swap(&world.sdk(), 262_855, &json!({"type": NEW, "count": 2})).await.unwrap();
        world.assert_ends_with(NEW);
        assert_eq!(world.poolshim.home.states(&[]).await, ["done"]);
    }
}

#[tokio::test]
async fn the_old_pool_outlives_a_new_one_that_never_comes_up_even_on_the_next_apply() {
    // An enterprise pool lists no nodes at first, which the provider takes for ready.
    let stuck = |switches: &mut Switches| (switches.stuck_type, switches.is_enterprise) = (Some(NEW.to_owned()), true);
    let mut world = World::start("replace.ready_timeout = '100ms'", stuck).await;
    let error = cluster_resource_swap(&world.sdk(), 262_855, &json!({"type": NEW, "count": 2})).await.unwrap_err();
    assert_contains(&error.to_string(), &["504", "0 of 2 nodes ready", "pool-delete"]);
    assert_eq!((&world.pools()[..2], writes(&world.sandbox)), (&world.before[..], vec!["POST".to_owned()]));

    world.start_afresh().await;
    let provider = world.sdk().with_header("user-agent", CLUSTER_RESOURCE_AGENT);
    let boot = async {
        world.poolshim.logged("step").await;
        world.sandbox.with(|cloud| cloud.fleet.boot_all());
    };
    assert_eq!(tokio::join!(provider.delete(POOL), boot).0.unwrap().body, json!({}));
    world.assert_ends_with(NEW);
}

#[tokio::test]
async fn a_locked_pool_is_refused_and_other_deletes_are_just_forwarded() {
    let world = World::start("", |switches| switches.stuck_type = Some(NEW.to_owned())).await;
    world.sandbox.with(|cloud| cloud.pools[1]["locks"] = json!(["cannot_delete"]));
    let error = cluster_resource_swap(&world.sdk(), 262_855, &json!({"type": NEW, "count": 2})).await.unwrap_err();
    assert_contains(&error.to_string(), &["409", "locked"]);

    let provider = world.sdk().with_header("user-agent", CLUSTER_RESOURCE_AGENT);
    for (client, id) in [(world.sdk(), 262_854), (provider, 262_856)] {
        assert_eq!(client.delete(&format!("{POOLS}/{id}")).await.unwrap().header("poolshim-answer"), None);
    }
    assert_eq!(world.pools().len(), 1);
}
