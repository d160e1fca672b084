//! A credential that the cloud echoes reaches no log, journal or error.

use poolshim::sandbox::kubernikus::Kubernikus;

use super::*;
use crate::workloads::Example;

const IMPATIENT: &str = "replace.ready_timeout = '1s'\nreplace.drain_timeout = '1s'";

async fn assert_keeps_the_token<C: Cloud>(world: &World<C>, answer: &Received) {
    world.idle().await;
    // An answer that is passed on goes to the token's owner, and may show what the cloud said.
    let is_own_error = answer.header("poolshim-error").is_some();
    assert!(!(is_own_error && answer.body.to_string().contains(TOKEN)), "the token is in {}", answer.body);
    world.poolshim.assert_never_wrote(TOKEN);
}

/// From the first read, and from the first read after a write.
async fn assert_echo_is_dropped<C: Cloud>(effect: Effect) {
    for writes in [0, 1] {
        eprintln!("{effect:?} after {writes} writes");
        let world = World::<C>::start(IMPATIENT).await;
        world.sandbox.inject(Fault { after_writes: Some(writes), ..Fault::lasting(effect) });
        assert_keeps_the_token(&world, &world.resize(C::NEW).await).await;
        world.assert_a_fault_struck();
    }
}

async fn a_token_echoed_as_the_whole_body_is_written_nowhere<C: Cloud>() {
    assert_echo_is_dropped::<C>(Effect::EchoToken).await;
}

async fn a_token_echoed_in_a_field_is_written_nowhere<C: Cloud>() {
    for field in [Field::Count, Field::Shape, Field::Name] {
        assert_echo_is_dropped::<C>(Effect::EchoTokenIn(field)).await;
    }
}

#[tokio::test]
async fn a_token_echoed_in_an_event_is_written_nowhere() {
    let world = World::<Kubernikus>::start("").await;
    // While a pool has no machines, poolshim reads the events for the reason.
    world.flip("controller_delay", "1h");
    let answer = world.resize(Kubernikus::NEW).await;
    eventually("the new pool", || (world.shapes().len() == 2).then_some(())).await;
    world.flip("controller_delay", "0s");
    let message = format!("no machine for token {TOKEN}, sorry");
    let event = json!({"count": 1, "message": message, "reason": "FailedCreateNode", "type": "Warning"});
    world.sandbox.with(|cloud| cloud.clusters[0].events.push(event));
    // The log can arrive after the journal has the operation as ended.
    let is_logged = || Value::from(world.poolshim.log()).to_string().contains("no machine for").then_some(());
    eventually("the event in the log", is_logged).await;
    assert_keeps_the_token(&world, &answer).await;
}

on_every_cloud!(a_token_echoed_as_the_whole_body_is_written_nowhere, a_token_echoed_in_a_field_is_written_nowhere);
