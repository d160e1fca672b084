//! How fast poolshim calls the cloud, at the default poll interval.

use std::time::Duration;

use futures_util::future::join_all;
use poolshim::sandbox::{Effect, Fault};

use crate::{
    drill::{Drill, NEW, calm_the_autoscaler, flip},
    life::{Life, is_own},
    on_every_cloud,
    run::{Run, idle, url},
};

const BURST: usize = 80;
const OPERATIONS: usize = 12;
/// A request's first reads come before its operation, and do not wait for the budget.
const READS_BEFORE_AN_OPERATION: usize = 6;
const ALL_ADMITTED: Duration = Duration::from_secs(10);
/// The poll interval, and a little for the hops.
const LONGEST_PAUSE: Duration = Duration::from_millis(6500);

fn with_nodes_that_take<C: Drill>(time: &str) -> Run<C> {
    let mut run = Run::<C>::new(calm_the_autoscaler);
    (run.hop, run.has_default_timeouts) = (Duration::from_millis(20), true);
    run.during(async |_, sandbox| {
        sandbox.with(|cloud| ["boot_time", "drain_time"].map(|switch| flip(cloud, switch, time)));
    });
    run
}

/// Slow nodes make for many polls, and fast ones for many steps.
fn operations_with_one_token_share_one_budget<C: Drill>() {
    let a_minute = if C::KIND == "digitalocean" { 40 } else { 60 };
    for time in ["3m", "0s"] {
        let own: Vec<_> = with_nodes_that_take::<C>(time).during(async |run, sandbox| {
            let targets: Vec<_> =
                (0..OPERATIONS).map(|number| sandbox.with(|cloud| cloud.add_target(number))).collect();
            let gateways = [run.start(sandbox, "state")];
            let (url, shape) = (url::<C>(&gateways[0]), &C::shapes()[NEW]);
            for answer in join_all(targets.iter().map(|target| C::send(&url, target, shape.clone()))).await {
                answer.unwrap().success().unwrap();
            }
            idle(&gateways).await;
            let calls = sandbox.calls();
            for target in &targets {
                assert_eq!(&C::shown(&url, target).await, shape);
            }
            calls.iter().filter(|recorded| is_own(&recorded.call)).map(|recorded| recorded.at).collect()
        });
        assert!(own.len() > BURST, "{} calls do not try the budget", own.len());
        for (first, start) in own.iter().enumerate() {
            let unpaced = if *start < ALL_ADMITTED { OPERATIONS * READS_BEFORE_AN_OPERATION } else { 0 };
            for (made, end) in (1..).zip(&own[first..]) {
                // The extra seconds make up for the time between a call's leaving and its arrival.
                let seconds = usize::try_from(end.abs_diff(*start).as_secs()).unwrap() + 2;
                assert!(made <= BURST + unpaced + seconds * a_minute / 60, "{made} calls from {start:?} to {end:?}");
            }
        }
    }
}

fn one_replacement_on_a_fast_cloud_never_waits_for_the_budget<C: Drill>() {
    let mut run = with_nodes_that_take::<C>("0s");
    let ending = run.live(&Life::asking_for(NEW));
    assert!(ending.is_success(), "{:?}", ending.told);
    let calls = run.calls_of(&ending);
    let own = calls.iter().filter(|recorded| is_own(&recorded.call)).count();
    assert!(own <= BURST, "it takes {own} calls");
    let pause = calls.windows(2).map(|pair| pair[1].at.abs_diff(pair[0].at)).max().unwrap();
    assert!(pause <= LONGEST_PAUSE, "it paused for {pause:?}");
}

fn a_spent_rate_limit_is_waited_out<C: Drill>() {
    for seconds in [30, 600] {
        let mut run = Run::<C>::new(|_| {});
        run.has_default_timeouts = true;
        // Kubernikus has no such headers.
        let (effect, least) =
            if C::KIND == "kubernikus" { (Effect::Throttle(30), 30) } else { (Effect::SpendLimit(seconds), seconds) };
        run.during(async |_, sandbox| ["PUT", "PATCH"].map(|method| sandbox.inject(Fault::new(effect).on(method, ""))));
        assert!(run.live(&Life::asking_for(NEW)).is_success());
        let calls = run.during(async |_, sandbox| sandbox.calls());
        let spent = calls.iter().position(|recorded| recorded.fault.is_some()).unwrap();
        assert!(calls[spent + 1].at.abs_diff(calls[spent].at) >= Duration::from_secs(u64::from(least) - 2));
        run.assert_ends_with(NEW);
    }
}

on_every_cloud!(
    operations_with_one_token_share_one_budget,
    one_replacement_on_a_fast_cloud_never_waits_for_the_budget,
    a_spent_rate_limit_is_waited_out
);
