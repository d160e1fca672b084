//! A damaged journal stops no traffic that starts no operation.

use std::os::unix::fs::FileExt;

use poolshim::sandbox::{gridscale, kubernikus};

use super::*;
use crate::workloads::Example;

async fn with_damaged_journal<C: Cloud>() -> World<C> {
    let world = World::<C>::start("").await;
    // With its index intact, SQLite would go on reading from its cache.
    for name in ["journal.sqlite", "journal.sqlite-wal", "journal.sqlite-shm"] {
        let file = std::fs::File::options().write(true).open(world.poolshim.home.path("state").join(name)).unwrap();
        file.write_all_at(&vec![0x5a; file.metadata().unwrap().len().try_into().unwrap()], 0).unwrap();
    }
    world
}

async fn assert_is_forwarded<C: Cloud>(world: &World<C>, path: &str) {
    let direct = C::client(&world.sandbox.url(), TOKEN).get(path).await.unwrap().success().unwrap();
    assert_eq!(world.sdk().get(path).await.unwrap().success().unwrap(), direct);
}

async fn reads_outlive_the_journal<C: Cloud>() {
    let world = with_damaged_journal::<C>().await;
    let (list, _) = world.path.rsplit_once('/').unwrap();
    assert_is_forwarded(&world, &world.path).await;
    assert_is_forwarded(&world, list).await;
}

async fn a_plain_update_outlives_the_journal<C: Cloud>() {
    let world = with_damaged_journal::<C>().await;
    world.change(&json!({C::COUNT: 3})).await.success().unwrap();
    eventually("the new node", || world.sandbox.with(|cloud| cloud.nodes().len() == 4).then_some(())).await;
}

#[tokio::test]
async fn kubernikus_s_events_outlive_the_journal() {
    let world = with_damaged_journal::<kubernikus::Kubernikus>().await;
    assert_is_forwarded(&world, &format!("{}/events", world.path)).await;
}

#[tokio::test]
async fn gridscale_s_own_requests_outlive_the_journal() {
    let world = with_damaged_journal::<gridscale::Gridscale>().await;
    let service = world.sandbox.with(|cloud| cloud.services.keys()[0].clone());
    let (direct, body) = (gridscale::client(&world.sandbox.url()), json!({"name": gridscale::Gridscale::CLUSTER}));
    let request = gridscale::patch(&direct, &service, &body).await.unwrap();
    gridscale::wait(&world.sdk(), &request).await.unwrap();
}

on_every_cloud!(reads_outlive_the_journal, a_plain_update_outlives_the_journal);
