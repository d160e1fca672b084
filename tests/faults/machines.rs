//! Two machines, each with its own journal, that take turns through the cluster's Lease.

use poolshim::sandbox::{Effect, Fault};

use crate::{
    cases::{chosen, every, try_each},
    drill::{Drill, NEW, OLD, THIRD, calm_the_autoscaler},
    life::{Front, Life, Processes, Trouble},
    on_every_cloud,
    run::Run,
};

/// The abort's word is true, and the runner does not carry on behind it.
fn an_abort_from_another_machine_at_any_call_stops_the_change<C: Drill>() {
    let life = Life { front: Front::Account, ..Life::asking_for(NEW) };
    let calls = Run::<C>::new(calm_the_autoscaler).live(&life).calls;
    let mut rolled_back = 0;
    try_each(chosen(&every(0..calls, &[Trouble::AbortFromAnotherMachine])), |case| {
        let mut run = Run::<C>::new(calm_the_autoscaler);
        let ending = run.live(&life.clone().with(case.call, case.trouble));
        ending.assert_every_trouble_struck();
        match (ending.abort.clone().unwrap(), ending.is_success()) {
            (Ok(stopped), false) => {
                assert!(stopped > 0 && ending.told[0].as_ref().unwrap_err().contains("The abort came from"));
                rolled_back += 1;
                run.assert_ends_with(OLD);
            }
            // It had not begun, or had ended.
            (Ok(stopped), true) => {
                assert_eq!(stopped, 0);
                run.assert_ends_with(NEW);
            }
            (Err(refusal), _) if refusal.contains("came too late") => run.assert_ends_with(NEW),
            (Err(refusal), is_success) => {
                assert!(!is_success && refusal.contains("too far along"), "{refusal}");
                run.recover("other", true).unwrap();
                run.assert_ends_with(NEW);
            }
        }
    });
    assert!(rolled_back > calls / 5, "only {rolled_back} of {calls} were rolled back");
}

fn a_fault_at_any_call_to_the_lease_keeps_the_turns<C: Drill>() {
    const EFFECTS: [Effect; 5] =
        [Effect::Status(500), Effect::Status(404), Effect::Status(409), Effect::Reset, Effect::LoseReply];
    let life = Life { front: Front::Account, processes: Processes::TwoWithTheirOwn, ..Life::asking_for(NEW) };
    let alone = Run::<C>::new(|_| {}).live(&Life { processes: Processes::One, ..life.clone() }).writes;
    // Both processes try to create it. The later calls are alike.
    for (path, calls) in [("/leases", 2), ("/leases/poolshim", 12)] {
        try_each(chosen(&every(0..calls, &EFFECTS)), |case| {
            let mut run = Run::<C>::new(|_| {});
            let fault = Fault { path: path.to_owned(), skip: case.call, ..Fault::new(case.trouble) };
            run.during(async |_, sandbox| sandbox.inject(fault));
            let ending = run.live(&life);
            assert!(ending.is_success(), "{:?}", ending.told);
            assert!(ending.faults_left == 0 || path == "/leases" && case.call == 1, "it never struck");
            // On a cloud with listed pools the second operation still writes the list, as it is.
            assert!(ending.writes <= alone + usize::from(run.has_pool_list()), "{} writes", ending.writes);
            run.assert_ends_with(NEW);
        });
    }
}

fn another_machine_s_later_request_waits_and_wins<C: Drill>() {
    let life = Life { front: Front::Account, processes: Processes::TwoWithTheirOwn, ..Life::asking_for(NEW) };
    let calls = Run::<C>::new(|_| {}).live(&Life { processes: Processes::One, ..life.clone() }).calls;
    try_each([(calls / 2, OLD), (calls / 2, THIRD)], |(call, shape)| {
        let mut run = Run::<C>::new(|_| {});
        let ending = run.live(&life.clone().with(*call, Trouble::OtherRequest(*shape)));
        assert!(ending.is_success(), "{:?}", ending.told);
        run.assert_ends_with(*shape);
    });
}

on_every_cloud!(
    an_abort_from_another_machine_at_any_call_stops_the_change,
    a_fault_at_any_call_to_the_lease_keeps_the_turns,
    another_machine_s_later_request_waits_and_wins
);
