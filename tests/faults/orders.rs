//! Up to three requests for one pool, in every order. The last must win.

use std::time::Duration;

use futures_util::future::{Either, join_all, select};
use poolshim::sandbox::{Recorded, Sandbox};
use tokio::sync::watch;

use crate::{
    cases::{is_thinned, try_each},
    drill::{BOOT_TIME, Drill, NEW, OLD, Shape, THIRD, calm_the_autoscaler},
    on_every_cloud,
    run::{Run, idle, url},
    sweep::Operation,
};

/// From the second request to the third: long enough for their order to be beyond doubt.
const GAP: Duration = Duration::from_secs(5);
/// gridscale's answer to a change of a busy service. The request is not taken.
const BUSY: u16 = 424;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ask {
    Size(Shape),
    /// By the id that the pool had at the start.
    Delete,
}

/// Every sequence of two or three that starts with a size.
fn sequences(can_delete: bool) -> Vec<Vec<Ask>> {
    let sizes = [OLD, NEW, THIRD].map(Ask::Size);
    let later = || sizes.into_iter().chain(can_delete.then_some(Ask::Delete));
    let pairs: Vec<_> = sizes.into_iter().flat_map(|first| later().map(move |second| vec![first, second])).collect();
    let triples = pairs.iter().flat_map(|pair| later().map(move |third| [pair, &[third][..]].concat()));
    triples.chain(pairs.clone()).collect()
}

/// Calls of a clean replacement: one in its checks, the last before its first write, each write, and the look after the last.
/// One of the writes starts the removal of the old nodes.
fn moments(calls: &[Recorded]) -> Vec<usize> {
    let is_write = |call: &usize| !calls[*call].call.is_to_kubernetes() && !calls[*call].call.method.is_safe();
    let writes: Vec<_> = (0..calls.len()).filter(is_write).collect();
    let mut moments =
        [&[writes[0] / 2, writes[0] - 1, calls.len() / 2, writes[writes.len() - 1] + 1], &writes[..]].concat();
    moments.sort_unstable();
    moments.dedup();
    moments
}

/// Sends the second request at `call`, or once the first is done, and returns each one's status.
async fn send_all<C: Drill>(run: &mut Run<C>, sandbox: &Sandbox<C>, asks: &[Ask], call: usize) -> Vec<u16> {
    let gateways = [run.start(sandbox, "state")];
    let (url, is_first_done) = (url::<C>(&gateways[0]), watch::Sender::new(false));
    let send = async |ask: Ask| {
        tracing::info!(target: "poolshim", "=== {ask:?}");
        let answer = match ask {
            Ask::Size(shape) => C::send(&url, &run.target, C::shapes()[shape].clone()).await,
            Ask::Delete => C::delete(&url, &run.target).await,
        };
        let answer = answer.unwrap();
        tracing::info!(target: "poolshim", "=== {ask:?} was told {}: {}", answer.status, answer.body);
        answer.status
    };
    let first = async {
        let status = send(asks[0]).await;
        idle(&gateways).await;
        is_first_done.send_replace(true);
        status
    };
    let later = async {
        let (mut count, mut is_done) = (sandbox.call_count(), is_first_done.subscribe());
        let arrival = select(Box::pin(count.wait_for(|count| *count > call)), Box::pin(is_done.wait_for(|done| *done)));
        let is_in_time = matches!(arrival.await, Either::Left(_));
        assert!(is_in_time || asks[0] == Ask::Size(OLD), "the first request ended before call {call}");
        let (start, send) = (tokio::time::Instant::now(), &send);
        join_all(asks[1..].iter().zip(0..).map(async |(ask, place)| {
            tokio::time::sleep_until(start + GAP * place).await;
            send(*ask).await
        }))
        .await
    };
    let (first, later) = tokio::join!(first, later);
    let mut statuses = [vec![first], later].concat();
    idle(&gateways).await;
    if let Some(last @ &mut BUSY) = statuses.last_mut() {
        tokio::time::advance(BOOT_TIME).await;
        *last = send(asks[asks.len() - 1]).await;
        idle(&gateways).await;
    }
    statuses
}

fn the_last_request_wins<C: Drill>() {
    let moments = moments(&Operation::<C>::plain("").calls());
    let mut cases = Vec::new();
    for (number, asks) in sequences(!Run::<C>::new(|_| {}).has_pool_list()).into_iter().enumerate() {
        let is_always_swept = asks == [NEW, OLD, NEW].map(Ask::Size) || asks == [Ask::Size(NEW), Ask::Delete];
        // A first request for the old size is done at once.
        let has_one_moment = asks[0] == Ask::Size(OLD) || (is_thinned() && !is_always_swept);
        let calls = if has_one_moment { &moments[number % moments.len()..][..1] } else { &moments };
        cases.extend(calls.iter().map(|call| (asks.clone(), *call)));
    }
    eprintln!("{}, orders of requests: {} cases", C::KIND, cases.len());
    try_each(cases, |(asks, call)| {
        let mut run = Run::<C>::new(calm_the_autoscaler);
        let statuses = run.during(async |run, sandbox| send_all(run, sandbox, asks, *call).await);
        // No later request brings a deleted pool back.
        let winner = asks.iter().position(|ask| *ask == Ask::Delete).unwrap_or(asks.len() - 1);
        assert!(statuses[winner] < 300, "the last request was refused: {statuses:?}");
        let pools = run.pools_at_rest();
        match asks[winner] {
            Ask::Size(shape) => run.assert_ends_with(shape),
            Ask::Delete => assert_eq!(pools, [], "the pool outlived its delete"),
        }
    });
}

on_every_cloud!(the_last_request_wins);
