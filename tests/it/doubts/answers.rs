//! One odd answer decides nothing, and reads may lag writes.

use poolshim::sandbox::{
    digitalocean::{DigitalOcean, PROVIDER_AGENT},
    linode::{CLUSTER_RESOURCE_AGENT, Linode},
};

use super::*;
use crate::workloads::Example;

/// Makes a replacement that meets `fault`, if any, and returns the number of its writes.
async fn replace_despite<C: Cloud>(fault: Option<Fault>) -> usize {
    eprintln!("the fault is {fault:?}");
    let world = World::<C>::start("").await;
    if let Some(fault) = &fault {
        world.sandbox.inject(fault.clone());
    }
    world.resize(C::NEW).await.success().unwrap();
    world.idle().await;
    if fault.is_some() {
        world.assert_a_fault_struck();
    }
    world.assert_ends_with(C::NEW);
    let states = world.poolshim.home.states(&[]).await;
    assert!(states.iter().all(|state| !["parked", "failed", "rolled-back"].contains(&state.as_str())), "{states:?}");
    writes(&world.sandbox).len()
}

/// Strikes the first read after each write in turn, from write number `first`.
async fn after_each_write<C: Cloud>(first: usize, effect: Effect) {
    for writes in first..=replace_despite::<C>(None).await {
        replace_despite::<C>(Some(Fault { after_writes: Some(writes), ..Fault::new(effect).on("GET", "") })).await;
    }
}

/// One of the writes deletes the old pool.
async fn one_404_after_a_write_changes_nothing<C: Cloud>() {
    after_each_write::<C>(1, Effect::Status(404)).await;
}

async fn one_read_without_the_count_loses_no_node<C: Cloud>() {
    after_each_write::<C>(0, Effect::MissingField(Field::Count)).await;
}

async fn one_read_with_null_tags_erases_none<C: Cloud>() {
    after_each_write::<C>(0, Effect::NullField(Field::Tags)).await;
}

async fn one_read_with_null_labels_erases_none<C: Cloud>() {
    after_each_write::<C>(0, Effect::NullField(Field::Labels)).await;
}

/// The provider's DELETE is the one that poolshim carries out itself.
#[tokio::test]
async fn one_404_after_the_delete_of_linode_s_cluster_resource_is_no_crash() {
    let world = World::<Linode>::start("").await;
    world.sandbox.with(|cloud| {
        cloud.create_pool(&json!({"type": Linode::NEW, "count": 2, "labels": {"tier": "web"}, "tags": ["ingress"]}));
    });
    world.sandbox.inject(Fault { after_writes: Some(1), ..Fault::new(Effect::Status(404)).on("GET", "") });
    let provider = world.sdk().with_header("user-agent", CLUSTER_RESOURCE_AGENT);
    provider.delete(&world.path).await.unwrap().success().unwrap();
    world.assert_a_fault_struck();
    world.assert_ends_with(Linode::NEW);
}

/// The nodes are given up on before any read shows their pool.
async fn a_rollback_is_true_though_reads_lag<C: Cloud>() {
    let world = World::<C>::start("replace.ready_timeout = '300ms'").await;
    world.sandbox.with(C::stick);
    world.sandbox.inject(Fault::lasting(Effect::Lag(Duration::from_millis(800))));
    let resize = world.poolshim.home.run(&C::resize(&["--yes"])).await;
    world.assert_a_fault_struck();
    resize.failed_with(&["rolled back"]);
    world.assert_ends_with(C::OLD);

    world.sandbox.with(C::unstick);
    C::home(&world.sandbox, "").run(&C::resize(&["--yes"])).await.succeeded();
    world.assert_ends_with(C::NEW);
}

/// The API makes the first change itself.
async fn a_resize_keeps_the_count_that_was_just_set_though_reads_lag<C: Cloud>() {
    let world = World::<C>::start("").await;
    world.sandbox.inject(Fault::lasting(Effect::Lag(Duration::from_millis(800))));
    world.change(&json!({C::COUNT: 4})).await.success().unwrap();
    world.poolshim.home.run(&C::resize(&["--yes"])).await.succeeded();
    world.assert_a_fault_struck();
    assert_eq!(world.shapes(), [C::NEW]);
    let nodes = |cloud: &mut C| cloud.report()["ready_nodes"].clone();
    assert_eq!(world.sandbox.with(nodes), 5, "four of the pool's, and the other pool's one");
}

#[tokio::test]
async fn a_token_that_cannot_see_tags_is_not_told_that_all_is_settled() {
    let world = World::<DigitalOcean>::start("").await;
    world.flip("tags_are_readable", false);
    world.poolshim.home.run(&["ops", "wait", "digitalocean", DigitalOcean::CLUSTER]).await.failed_with(&["tag:read"]);
}

#[tokio::test]
async fn a_token_that_cannot_see_tags_replaces_nothing() {
    let world = World::<DigitalOcean>::start("").await;
    world.flip("tags_are_readable", false);
    assert_problem(&world.resize(DigitalOcean::NEW).await, 403, "missing-scope", &["tag:read"]);
    assert_eq!(writes(&world.sandbox), [""; 0]);
}

#[tokio::test]
async fn a_token_that_cannot_see_tags_holds_no_delete() {
    let world = World::<DigitalOcean>::start("cloud.deletes = 'hold'").await;
    world.flip("tags_are_readable", false);
    let (provider, (cluster, _)) =
        (world.sdk().with_header("user-agent", PROVIDER_AGENT), world.path.split_once("/node_pools").unwrap());
    let jobs = world.sandbox.with(|cloud| cloud.clusters[0].pools[1].id.clone());
    for path in [&format!("{cluster}/node_pools/{jobs}"), cluster] {
        assert_problem(&provider.delete(path).await.unwrap(), 403, "missing-scope", &["tag:read"]);
    }
    assert_eq!(writes(&world.sandbox), [""; 0]);
}

on_every_cloud!(
    one_404_after_a_write_changes_nothing,
    one_read_without_the_count_loses_no_node,
    a_rollback_is_true_though_reads_lag,
    a_resize_keeps_the_count_that_was_just_set_though_reads_lag
);
on!([digitalocean, linode]: one_read_with_null_tags_erases_none);
on!([gridscale, kubernikus]: one_read_with_null_labels_erases_none);
