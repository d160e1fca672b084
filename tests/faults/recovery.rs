//! What `ops resume` and `ops abort` make of a change that was killed at any call, on its own machine or another.

use crate::{
    cases::{chosen, every, try_each},
    drill::{Drill, NEW, OLD},
    life::{Life, Trouble},
    on_every_cloud,
    run::Run,
    sweep::Operation,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Resume,
    Abort,
}

fn a_kill_at_any_call_can_be_resumed_or_aborted<C: Drill>() {
    let (life, operations, mut cases) = (Life::asking_for(NEW), Operation::<C>::recoverable(), Vec::new());
    for operation in &operations {
        // Nothing can go back to a pool that has gone whole.
        let ways = if operation.may_lose_its_pool(&operation.begin().0) {
            &[Way::Resume][..]
        } else {
            &[Way::Resume, Way::Abort]
        };
        let all = every(0..operation.calls().len(), ways);
        eprintln!("{}, recovery of {operation:?}: {} cases", C::KIND, all.len());
        cases.extend(chosen(&all).into_iter().map(|case| (operation, case)));
    }
    try_each(cases, |(operation, case)| {
        let (mut run, goes_forward) = (operation.begin().0, case.trouble == Way::Resume);
        let needs_journal = operation.may_lose_its_pool(&run);
        let ending = run.live(&life.clone().with(case.call, Trouble::Kill));
        ending.assert_every_trouble_struck();
        let has = |run: &mut Run<C>, shape: usize| run.pools().iter().any(|pool| pool.shape == C::shapes()[shape]);
        let (had_old, had_new) = (has(&mut run, OLD), has(&mut run, NEW));
        // Only the journal has a pool that `delete-first` has lost.
        let journal = if needs_journal || case.call % 2 == 0 { "state" } else { "other" };
        let end = match run.recover(journal, goes_forward) {
            // The drain of `delete-first` may or may not have begun, and only that says what is wanted.
            Ok(()) if needs_journal && had_old && has(&mut run, NEW) => NEW,
            Ok(()) if had_old && !(goes_forward && had_new) => OLD,
            Ok(()) => NEW,
            Err(refusal) => {
                let (reason, end) = if goes_forward { ("has no new pool", OLD) } else { ("too far along", NEW) };
                assert!(refusal.contains(reason), "{refusal}");
                run.recover(journal, !goes_forward).unwrap();
                end
            }
        };
        run.assert_ends_with(end);
    });
}

on_every_cloud!(a_kill_at_any_call_can_be_resumed_or_aborted);
