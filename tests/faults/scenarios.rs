//! Troubles that are not one call's, each struck at call after call, and the pace of an operation.

use std::time::Duration;

use poolshim::sandbox::{Effect, Fault, gridscale::Gridscale, kubernikus::Kubernikus};

use crate::{
    drill::{Drill, NEW, OLD, calm_the_autoscaler, flip},
    life::{Front, Life, Processes, Trouble},
    on_every_cloud,
    run::Run,
    simulation::{Named, finish},
    sweep::{Operation, thinning},
};

fn any_trouble_at_any_call_leaves_the_wanted_pool_or_the_original<C: Drill>() {
    // A rollback can begin between any two calls, so each is tried.
    let is_run =
        |(number, (_, trouble)): &(usize, (usize, Trouble))| number % thinning() == 0 || *trouble == Trouble::Abort;
    let cases: Vec<_> = (0..Operation::<C>::plain("").calls())
        .flat_map(|call| Trouble::OTHERS.map(|trouble| (call, trouble)))
        .collect();
    for (_, (call, trouble)) in cases.iter().copied().enumerate().filter(is_run) {
        let (mut run, _named) = (Run::<C>::new(|_| {}), Named(format!("{trouble:?} at call {call}")));
        let front = if trouble == Trouble::Abort { Front::Account } else { Front::Http };
        let life = Life { front, ..Life::asking_for(NEW) }.with(call, trouble);
        let ending = run.live(&life);
        if ending.told.iter().any(|told| told.as_ref().is_err_and(|error| error.contains("rolled back")))
            && !run.may_lose_nodes
        {
            run.assert_ends_with(OLD);
        }
        finish(&mut run, &life);
    }
    eprintln!("{}, other troubles: {} cases", C::KIND, cases.len());
}

/// At one of these calls the two deletes cross, and there is no pool to stop with.
fn a_stop_just_as_the_user_deletes_the_new_pool_loses_no_pool<C: Drill>() {
    for call in 0..Operation::<C>::plain("").calls() {
        let (mut run, _named) = (Run::<C>::new(|_| {}), Named(format!("at call {call}")));
        let life = Life::asking_for(NEW).with(call, Trouble::UserDeletesNewPool).with(call + 1, Trouble::Sigterm);
        run.live(&life);
        finish(&mut run, &life);
    }
}

/// The last two calls are the look that success rests on, and the journal's reading of the marks.
fn a_temporary_pool_that_is_put_back_is_removed_again<C: Drill>() {
    let life = Life { front: Front::Account, ..Life::asking_for(NEW) };
    for call in 0..Run::<C>::new(|_| {}).live(&life).calls - 2 {
        let (mut run, _named) = (Run::<C>::new(|_| {}), Named(format!("at call {call}")));
        let ending = run.live(&life.clone().with(call, Trouble::TemporaryPoolIsPutBack));
        assert_eq!(ending.struck, 1);
        match &ending.told[0] {
            Ok(()) => run.assert_ends_with(NEW),
            // Right after its delete, that looks like a write that the cloud has ignored.
            Err(error) if error.contains("does not show it. The change is parked") => finish(&mut run, &life),
            Err(error) => panic!("{error}"),
        }
    }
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
    (run.settings, run.may_lose_nodes) = ("replace.strategy = 'delete-first'".into(), true);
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
        assert!(
            processes == Processes::TwoWithTheirOwn || ending.writes == alone,
            "{processes:?}: {} writes",
            ending.writes
        );
        run.assert_ends_with(NEW);
    }
}

/// With nodes that take minutes, as real ones do.
fn own_calls_stay_under_twenty_a_minute<C: Drill>() {
    let mut run = Run::<C>::new(|cloud| {
        flip(cloud, "boot_time", "3m");
        flip(cloud, "drain_time", "3m");
    });
    (run.hop, run.has_default_timeouts) = (Duration::from_millis(20), true);
    assert!(run.live(&Life::asking_for(NEW)).is_success());
    let calls = run.during(async |_, sandbox| sandbox.calls());
    let own: Vec<_> = calls
        .iter()
        .filter(|recorded| recorded.call.header("user-agent").starts_with("poolshim"))
        .map(|recorded| recorded.at)
        .collect();
    let in_a_minute =
        |start: &Duration| own.iter().filter(|at| (*start..*start + Duration::from_mins(1)).contains(*at)).count();
    let busiest = own.iter().map(in_a_minute).max().unwrap();
    assert!((8..20).contains(&busiest), "{busiest} calls in one minute: {own:?}");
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
    any_trouble_at_any_call_leaves_the_wanted_pool_or_the_original,
    a_stop_just_as_the_user_deletes_the_new_pool_loses_no_pool,
    a_dry_run_of_an_undo_needs_kubernetes_as_the_undo_does,
    a_delete_first_whose_nodes_never_join_is_no_success,
    many_clients_and_two_processes_make_the_change_once,
    own_calls_stay_under_twenty_a_minute,
    a_spent_rate_limit_is_waited_out
);
