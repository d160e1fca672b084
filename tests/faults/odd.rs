//! Answers that are wrong or late, of which none may decide anything by itself.

use std::{collections::HashMap, time::Duration};

use poolshim::sandbox::{Effect, Field, Recorded, Sandbox};

use crate::{
    cases::{Case, chosen, tally, try_each},
    drill::{Drill, NEW},
    life::{Front, Life, Trouble},
    on_every_cloud,
    run::Run,
    simulation::finish,
    sweep::Operation,
};

pub const LAGS: [Duration; 2] = [Duration::from_secs(20), Duration::from_mins(1)];

/// Each kind of odd answer, with its variants.
pub fn kinds() -> [Vec<Trouble>; 6] {
    let fields = Field::ALL.into_iter().flat_map(|field| [Effect::MissingField(field), Effect::NullField(field)]);
    [
        vec![Trouble::Fault(Effect::Status(404))],
        vec![Trouble::Fault(Effect::Status(409))],
        LAGS.map(|lag| Trouble::Fault(Effect::Lag(lag))).into(),
        LAGS.map(Trouble::ReadsLag).into(),
        vec![Trouble::Fault(Effect::EmptyList)],
        fields.map(Trouble::Fault).collect(),
    ]
}

/// Each kind at each call that it can affect. The variants take turns, from one that differs with `offset`.
fn cases(sandbox: &Sandbox<impl Drill>, calls: &[Recorded], offset: usize) -> Vec<Case<Trouble>> {
    let (mut cases, mut turns, kinds) = (Vec::new(), HashMap::new(), kinds());
    for (call, recorded) in calls.iter().enumerate() {
        for (kind, variants) in kinds.iter().enumerate() {
            let can_strike = |trouble: &&Trouble| sandbox.could_strike(trouble.fault().unwrap().effect, recorded);
            let open: Vec<_> = variants.iter().filter(can_strike).collect();
            if !open.is_empty() {
                let turn = offset + tally(&mut turns, kind);
                cases.push(Case { call, kind, trouble: *open[turn % open.len()] });
            }
        }
    }
    cases
}

fn an_odd_answer_at_any_call_decides_nothing<C: Drill>() {
    let mut all = Vec::new();
    let operations = Operation::<C>::all();
    for (number, operation) in operations.iter().enumerate() {
        let (mut run, calls) = operation.clean_run();
        let cases = run.during(async |_, sandbox| cases(sandbox, &calls, number * Field::ALL.len()));
        eprintln!("{}, odd answers in {}: {} cases", C::KIND, operation.name, cases.len());
        all.extend(chosen(&cases).into_iter().map(|case| (operation, case)));
    }
    try_each(all, |(operation, case)| {
        let (mut run, life) = operation.begin();
        let ending = run.live(&life.clone().with(case.call, case.trouble));
        ending.assert_every_trouble_struck();
        if ending.were_faults_on_own_calls || matches!(case.trouble, Trouble::ReadsLag(_)) {
            assert!(ending.is_success(), "the first request failed: {:?}", ending.told);
            run.assert_ends_with(life.shape);
        }
        let again = run.live(&life);
        assert!(again.is_success(), "the repeated request failed: {:?}", again.told);
        run.assert_ends_with(life.shape);
    });
}

/// The numbers of the calls that `is_meant`, in a life with no further trouble.
fn calls_of<C: Drill>(life: &Life, is_meant: impl Fn(&Recorded) -> bool) -> Vec<usize> {
    let mut run = Run::<C>::new(|_| {});
    let ending = run.live(life);
    run.calls_of(&ending).iter().enumerate().filter(|(_, call)| is_meant(call)).map(|(number, _)| number).collect()
}

/// `trouble` at each call that `is_meant`, with each lag from the start.
fn under_lag<C: Drill>(front: Front, trouble: Trouble, is_meant: fn(&Recorded) -> bool) -> Vec<Life> {
    let mut lives = Vec::new();
    for (number, lag) in LAGS.into_iter().enumerate() {
        let life = Life { front, ..Life::asking_for(NEW) }.with(0, Trouble::ReadsLag(lag));
        let calls = calls_of::<C>(&life, is_meant).into_iter().skip(number).step_by(LAGS.len());
        lives.extend(calls.map(|call| life.clone().with(call, trouble)));
    }
    eprintln!("{}, {trouble:?} under lag: {} cases", C::KIND, lives.len());
    lives
}

fn a_rollback_for_nodes_that_never_come_is_true_under_lag<C: Drill>() {
    let life = Life::asking_for(NEW).with(0, Trouble::NodesNeverReady);
    let mut cases = Vec::new();
    for (kind, lag) in LAGS.into_iter().enumerate() {
        // A lag that never starts gives the run the timeouts, and so the calls, that the cases will have.
        let mut run = Run::<C>::new(|_| {});
        let ending = run.live(&life.clone().with(usize::MAX, Trouble::ReadsLag(lag)));
        let calls = run.calls_of(&ending);
        run.during(async |_, sandbox| {
            let open = (0..calls.len()).filter(|call| sandbox.could_strike(Effect::Lag(lag), &calls[*call]));
            cases.extend(open.map(|call| Case { call, kind, trouble: lag }));
        });
    }
    cases.sort_by_key(|case| case.call);
    eprintln!("{}, lag in a rollback: {} cases", C::KIND, cases.len());
    try_each(chosen(&cases), |case| {
        let mut run = Run::<C>::new(|_| {});
        let ending = run.live(&life.clone().with(case.call, Trouble::ReadsLag(case.trouble)));
        ending.assert_every_trouble_struck();
        assert!(ending.is_rolled_back(), "it was not rolled back: {:?}", ending.told);
        finish(&mut run, &life);
    });
}

fn a_rollback_for_ctrl_c_is_true_under_lag<C: Drill>() {
    let mut rollbacks = 0;
    try_each(under_lag::<C>(Front::Account, Trouble::Abort, |_| true), |life| {
        let mut run = Run::<C>::new(|_| {});
        let ending = run.live(life);
        // One that comes before the first write leaves no read to lag.
        assert!(!ending.missed.contains(&Trouble::Abort), "it never struck");
        rollbacks += usize::from(ending.is_rolled_back());
        finish(&mut run, life);
    });
    assert_ne!(rollbacks, 0);
}

fn two_deletes_that_cross_under_lag_leave_a_pool<C: Drill>() {
    let lagging = Life::asking_for(NEW).with(0, Trouble::ReadsLag(LAGS[0]));
    for call in calls_of::<C>(&lagging, |recorded| recorded.call.method == "DELETE") {
        let (mut run, life) = (Run::<C>::new(|_| {}), lagging.clone().with(call - 1, Trouble::UserDeletesNewPool));
        run.live(&life).assert_every_trouble_struck();
        finish(&mut run, &life);
    }
}

#[test]
fn a_pool_that_is_deleted_unseen_is_made_again() {
    two_deletes_that_cross_under_lag_leave_a_pool::<poolshim::sandbox::digitalocean::DigitalOcean>();
    two_deletes_that_cross_under_lag_leave_a_pool::<poolshim::sandbox::linode::Linode>();
}

fn a_write_whose_reply_is_lost_is_made_once_under_lag<C: Drill>() {
    let is_write = |recorded: &Recorded| !recorded.call.is_to_kubernetes() && !recorded.call.method.is_safe();
    let lagging = LAGS.map(|lag| Life::asking_for(NEW).with(0, Trouble::ReadsLag(lag)));
    let lives = lagging.iter().flat_map(|life| {
        calls_of::<C>(life, is_write).into_iter().map(|call| life.clone().with(call, Trouble::Fault(Effect::LoseReply)))
    });
    let lives: Vec<_> = lives.collect();
    eprintln!("{}, lost replies under lag: {} cases", C::KIND, lives.len());
    try_each(lives, |life| {
        let mut run = Run::<C>::new(|_| {});
        let ending = run.live(life);
        ending.assert_every_trouble_struck();
        assert!(ending.is_success(), "the first request failed: {:?}", ending.told);
        run.assert_ends_with(NEW);
    });
}

on_every_cloud!(
    an_odd_answer_at_any_call_decides_nothing,
    a_rollback_for_nodes_that_never_come_is_true_under_lag,
    a_rollback_for_ctrl_c_is_true_under_lag,
    a_write_whose_reply_is_lost_is_made_once_under_lag
);
