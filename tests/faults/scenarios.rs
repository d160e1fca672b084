//! Troubles that are not one call's, each struck at call after call.

use poolshim::sandbox::{Recorded, gridscale::Gridscale, kubernikus::Kubernikus};

use crate::{
    cases::{chosen, every, try_each},
    drill::{Drill, NEW, OLD, calm_the_autoscaler},
    life::{Front, Life, Processes, Trouble},
    on_every_cloud,
    run::Run,
    simulation::finish,
    sweep::Operation,
};

fn any_trouble_at_any_call_leaves_the_wanted_pool_or_the_original<C: Drill>() {
    strike_each_trouble(|| Run::<C>::new(|_| {}));
    if C::with_nodes(1).is_some() {
        strike_each_trouble(|| {
            let mut run = Run::<C>::new(|_| {});
            run.in_batches();
            run
        });
    }
}

fn strike_each_trouble<C: Drill>(begin: impl Fn() -> Run<C>) {
    let others: Vec<_> = Trouble::OTHERS.into_iter().filter(|trouble| *trouble != Trouble::Abort).collect();
    let (http, account) = (Life::asking_for(NEW), Life { front: Front::Account, ..Life::asking_for(NEW) });
    let calls = |life| 0..begin().live(life).calls;
    // A rollback can begin between any two calls, so Ctrl-C is never thinned.
    let (cases, aborts) = (every(calls(&http), &others), every(calls(&account), &[Trouble::Abort]));
    eprintln!("{}, other troubles: {} cases", C::KIND, cases.len() + aborts.len());
    try_each([chosen(&cases), aborts].concat(), |case| {
        let mut run = begin();
        let life = if case.trouble == Trouble::Abort { &account } else { &http }.clone().with(case.call, case.trouble);
        let ending = run.live(&life);
        ending.assert_every_trouble_struck();
        if ending.is_rolled_back() && !ending.has_taken_nodes {
            run.assert_ends_with(OLD);
        }
        finish(&mut run, &life);
    });
}

/// A delete by hand needs two pools, so in a sweep it can come to nothing. Here it cannot.
fn the_user_can_take_nodes_away_halfway<C: Drill>() {
    let is_eviction = |recorded: &Recorded| recorded.call.path.ends_with("/eviction");
    let call = Operation::<C>::plain("").calls().iter().position(is_eviction).unwrap();
    try_each([Trouble::UserDeletesNewPool, Trouble::UserDeletesOldPool, Trouble::NodeUnreadyAgain], |trouble| {
        let (mut run, life) = (Run::<C>::new(|_| {}), Life::asking_for(NEW).with(call, *trouble));
        assert!(run.live(&life).has_taken_nodes);
        finish(&mut run, &life);
    });
}

/// At one of these calls the two deletes cross, and there is no pool to stop with.
fn a_stop_just_as_the_user_deletes_the_new_pool_loses_no_pool<C: Drill>() {
    try_each(1..Operation::<C>::plain("").calls().len(), |call| {
        let mut run = Run::<C>::new(|_| {});
        let life = Life::asking_for(NEW).with(call - 1, Trouble::UserDeletesNewPool).with(*call, Trouble::Sigterm);
        run.live(&life).assert_every_trouble_struck();
        finish(&mut run, &life);
    });
}

/// The last two calls are the look that success rests on, and the journal's reading of the marks.
fn a_temporary_pool_that_is_put_back_is_removed_again<C: Drill>() {
    let life = Life { front: Front::Account, ..Life::asking_for(NEW) };
    try_each(0..Run::<C>::new(|_| {}).live(&life).calls - 2, |call| {
        let mut run = Run::<C>::new(|_| {});
        let ending = run.live(&life.clone().with(*call, Trouble::TemporaryPoolIsPutBack));
        ending.assert_every_trouble_struck();
        match &ending.told[0] {
            Ok(()) => run.assert_ends_with(NEW),
            // Right after its delete, that looks like a write that the cloud has ignored.
            Err(error) if error.contains("does not show it. The change is parked") => finish(&mut run, &life),
            Err(error) => panic!("{error}"),
        }
    });
}

#[test]
fn a_stale_list_is_mended_on_kubernikus() {
    a_temporary_pool_that_is_put_back_is_removed_again::<Kubernikus>();
}

#[test]
fn a_stale_list_is_mended_on_gridscale() {
    a_temporary_pool_that_is_put_back_is_removed_again::<Gridscale>();
}

fn a_dry_run_of_an_undo_needs_kubernetes_as_the_undo_does<C: Drill>() {
    let mut run = Run::<C>::new(|_| {});
    assert!(!run.live(&Life::asking_for(NEW).with(0, Trouble::BudgetIsSpent)).is_success());
    run.dry_run(OLD).unwrap();
    run.during(async |_, sandbox| sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = true));
    let refusal = run.dry_run(OLD).unwrap_err().to_string();
    assert!(refusal.contains("drain = \"skip\""), "{refusal}");
}

fn a_delete_first_whose_nodes_never_join_is_no_success<C: Drill>() {
    let mut run = Run::<C>::new(calm_the_autoscaler);
    run.delete_first();
    let set = |run: &mut Run<C>, never| {
        run.during(async |_, sandbox| sandbox.with_kubernetes(|kubernetes| kubernetes.new_nodes_never_join = never));
    };
    let life = Life { front: Front::Account, ..Life::asking_for(NEW) };
    set(&mut run, true);
    for _ in 0..2 {
        let told = run.live(&life).told.remove(0).unwrap_err();
        assert!(told.contains("ready_timeout"), "{told}");
    }
    set(&mut run, false);
    finish(&mut run, &life);
}

fn many_clients_and_two_processes_make_the_change_once<C: Drill>() {
    let alone = Run::<C>::new(|_| {}).live(&Life::asking_for(NEW)).writes;
    for (processes, copies) in
        [(Processes::One, 50), (Processes::TwoWithOneJournal, 3), (Processes::TwoWithTheirOwn, 1)]
    {
        let mut run = Run::<C>::new(|_| {});
        let ending = run.live(&Life { processes, copies, ..Life::asking_for(NEW) });
        assert!(ending.is_success(), "{processes:?}: {:?}", ending.told);
        // With a journal of its own, the second operation writes a list of pools once more, as it is.
        let again = usize::from(processes == Processes::TwoWithTheirOwn && run.has_pool_list());
        assert!((alone..=alone + again).contains(&ending.writes), "{processes:?}: {} writes", ending.writes);
        run.assert_ends_with(NEW);
    }
}

on_every_cloud!(
    any_trouble_at_any_call_leaves_the_wanted_pool_or_the_original,
    the_user_can_take_nodes_away_halfway,
    a_stop_just_as_the_user_deletes_the_new_pool_loses_no_pool,
    a_dry_run_of_an_undo_needs_kubernetes_as_the_undo_does,
    a_delete_first_whose_nodes_never_join_is_no_success,
    many_clients_and_two_processes_make_the_change_once
);
