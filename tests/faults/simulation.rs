//! Troubles mixed at random. `RUNS` says how many on each cloud, and `SEED` where they start.

use fastrand::Rng;
use poolshim::sandbox::Effect;

use crate::{
    drill::{Drill, NEW, OLD, THIRD},
    life::{Front, Life, Processes, Trouble},
    odd, on_every_cloud,
    run::Run,
    sweep::Operation,
};

const FAULTS: [Trouble; 7] = [
    Trouble::Fault(Effect::Status(500)),
    Trouble::Fault(Effect::Throttle(7)),
    Trouble::Fault(Effect::Reset),
    Trouble::Fault(Effect::LoseReply),
    Trouble::ExpiredToken,
    Trouble::Kill,
    Trouble::Kill,
];

/// A long run goes on past a failure, up to this many.
const MOST_FAILURES: usize = 20;

fn life(random: &mut Rng, calls: usize) -> Life {
    let processes =
        [Processes::One, Processes::One, Processes::TwoWithOneJournal, Processes::TwoWithTheirOwn][random.usize(..4)];
    let all = [&FAULTS[..], &Trouble::OTHERS, &[Trouble::AbortFromAnotherMachine]].concat();
    let mut troubles: Vec<_> =
        (0..random.usize(1..4)).map(|_| (random.usize(..calls), all[random.usize(..all.len())])).collect();
    // Two odd answers could bear each other out, so a life has one at most.
    if random.bool() {
        let variants = random.choice(odd::kinds()).unwrap();
        troubles.push((random.usize(..calls), random.choice(variants).unwrap()));
    }
    Life {
        shape: [NEW, NEW, NEW, OLD, THIRD][random.usize(..5)],
        front: if random.bool() { Front::Http } else { Front::Account },
        processes,
        copies: if random.u8(..8) == 0 { 3 } else { 1 },
        keeps_journal: random.bool(),
        names_count: false,
        troubles,
    }
}

/// The user deletes one pool just as poolshim deletes the other, and poolshim cannot look again or make one.
fn may_leave_no_pool(life: &Life) -> bool {
    let meets = |kinds: &[Trouble]| life.troubles.iter().any(|(_, trouble)| kinds.contains(trouble));
    meets(&[Trouble::UserDeletesNewPool, Trouble::UserDeletesOldPool])
        && meets(&[Trouble::Kill, Trouble::ExpiredToken, Trouble::QuotaRunsOut])
}

/// Once the trouble is over, one more request settles it.
pub fn finish<C: Drill>(run: &mut Run<C>, life: &Life) {
    run.heal();
    run.age_rollbacks();
    let last = Life { front: life.front, ..Life::asking_for(life.shape) };
    let names_count = run.has_lost_its_count();
    let ending = run.live(&Life { names_count, ..last });
    assert!(ending.is_success(), "the last request failed: {:?}", ending.told);
    if names_count {
        // Nothing waits for the nodes of a pool that merely grows.
        run.heal();
    }
    run.assert_ends_with(life.shape);
}

/// Returns whether it went on to its end.
fn simulate<C: Drill>(seed: u64, calls: usize) -> bool {
    let (mut random, mut run) = (Rng::with_seed(seed), Run::<C>::new(|_| {}));
    let lives: Vec<_> = (0..random.usize(1..3)).map(|_| life(&mut random, calls)).collect();
    if !run.has_pool_list() && random.u8(..3) == 0 {
        run.in_batches();
    }
    for life in &lives {
        run.live(life);
        if may_leave_no_pool(life) && run.pools().is_empty() {
            return false;
        }
        if random.bool() {
            run.heal();
        }
    }
    finish(&mut run, lives.last().unwrap());
    true
}

fn any_mix_of_troubles_ends_with_the_wanted_pool<C: Drill>() {
    let number = |name, usual| std::env::var(name).map_or(usual, |given| given.parse().unwrap());
    let (first, calls): (u64, _) = (number("SEED", 0), Operation::<C>::plain("").calls().len());
    let (runs, mut ended_early) = (number("RUNS", 25), Vec::new());
    let fails = |seed: &u64| {
        let outcome = std::panic::catch_unwind(|| simulate::<C>(*seed, calls));
        ended_early.extend(matches!(outcome, Ok(false)).then_some(*seed));
        outcome.inspect_err(|_| eprintln!("the case was SEED={seed} RUNS=1")).is_err()
    };
    let failed: Vec<_> = (first..first + runs).filter(fails).take(MOST_FAILURES).collect();
    eprintln!("{}: of {runs} runs, these ended early with no pool: {ended_early:?}", C::KIND);
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

on_every_cloud!(any_mix_of_troubles_ends_with_the_wanted_pool);
