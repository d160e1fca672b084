//! What `ops resume` and `ops abort` make of a change that was killed at any call, on its own machine or another.

use crate::{
    cases::{chosen, every, try_each},
    drill::{Drill, NEW, OLD, calm_the_autoscaler},
    life::{Life, Trouble},
    on_every_cloud,
    run::Run,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Way {
    Resume,
    Abort,
    ResumeDeleteFirst,
}

fn begin<C: Drill>(way: Way) -> Run<C> {
    let mut run = Run::new(calm_the_autoscaler);
    if way == Way::ResumeDeleteFirst {
        run.delete_first();
    }
    run
}

fn a_kill_at_any_call_can_be_resumed_or_aborted<C: Drill>() {
    let (life, mut cases) = (Life::asking_for(NEW), Vec::new());
    for ways in [&[Way::Resume, Way::Abort][..], &[Way::ResumeDeleteFirst]] {
        let all = every(0..begin::<C>(ways[0]).live(&life).calls, ways);
        eprintln!("{}, recovery by {ways:?}: {} cases", C::KIND, all.len());
        cases.extend(chosen(&all));
    }
    try_each(cases, |case| {
        let (mut run, goes_forward) = (begin::<C>(case.trouble), case.trouble != Way::Abort);
        let ending = run.live(&life.clone().with(case.call, Trouble::Kill));
        ending.assert_every_trouble_struck();
        let has = |run: &mut Run<C>, shape: usize| run.pools().iter().any(|pool| pool.shape == C::shapes()[shape]);
        let (had_old, had_new) = (has(&mut run, OLD), has(&mut run, NEW));
        // Only the journal has a pool that `delete-first` has lost.
        let journal = if case.trouble == Way::ResumeDeleteFirst || case.call % 2 == 0 { "state" } else { "other" };
        let end = match run.recover(journal, goes_forward) {
            // The drain of `delete-first` may or may not have begun, and only that says what is wanted.
            Ok(()) if case.trouble == Way::ResumeDeleteFirst && had_old && has(&mut run, NEW) => NEW,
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
