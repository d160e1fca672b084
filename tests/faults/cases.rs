//! Which cases of a sweep are run, and what is said of those that fail.

use std::{
    collections::HashMap,
    fmt::Debug,
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
};

/// A sweep goes on past a failure, up to this many.
const MOST_FAILURES: usize = 5;

/// A trouble, and the call that it strikes.
#[derive(Clone, Copy, Debug)]
pub struct Case<T> {
    pub call: usize,
    /// Its row in the sweep's table of troubles.
    pub kind: usize,
    pub trouble: T,
}

pub fn is_thinned() -> bool {
    std::env::var_os("EVERY_FAULT").is_none()
}

/// Each of the `troubles` at each of the `calls`.
pub fn every<T: Copy>(calls: impl IntoIterator<Item = usize>, troubles: &[T]) -> Vec<Case<T>> {
    let at = |call| troubles.iter().enumerate().map(move |(kind, trouble)| Case { call, kind, trouble: *trouble });
    calls.into_iter().flat_map(at).collect()
}

/// The cases to run: all under `EVERY_FAULT`, or else enough to meet each call and each kind.
pub fn chosen<T: Copy>(cases: &[Case<T>]) -> Vec<Case<T>> {
    if is_thinned() { thin(cases) } else { cases.to_vec() }
}

/// At each call, the kind that has been met least. Then one case of each kind that is still unmet.
fn thin<T: Copy>(cases: &[Case<T>]) -> Vec<Case<T>> {
    let (mut kept, mut met) = (Vec::new(), HashMap::new());
    for at_one_call in cases.chunk_by(|one, other| one.call == other.call) {
        let case = at_one_call.iter().min_by_key(|case| met.get(&case.kind).copied()).unwrap();
        tally(&mut met, case.kind);
        kept.push(*case);
    }
    kept.extend(cases.iter().filter(|case| tally(&mut met, case.kind) == 1));
    kept
}

/// Counts one more of `key`, and returns how many there have been.
pub fn tally<K: Eq + Hash>(counts: &mut HashMap<K, usize>, key: K) -> usize {
    *counts.entry(key).and_modify(|count| *count += 1).or_insert(1)
}

/// Runs the cases, and fails with the names and reasons of those that failed.
pub fn try_each<T: Debug>(cases: impl IntoIterator<Item = T>, mut run: impl FnMut(&T)) {
    let failure = |case: T| {
        let panic = catch_unwind(AssertUnwindSafe(|| run(&case))).err()?;
        let reason = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        eprintln!("the case was {case:?}");
        Some(format!("{case:?}: {}", reason.unwrap_or_default()))
    };
    let failures: Vec<_> = cases.into_iter().filter_map(failure).take(MOST_FAILURES).collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

#[test]
fn a_thinned_sweep_meets_every_call_and_every_kind() {
    for (calls, kinds) in [(3, 7), (56, 7), (64, 8), (40, 13)] {
        let kept = thin(&every(0..calls, &vec![(); kinds]));
        assert_eq!(kept.len(), calls.max(kinds));
        assert!((0..calls).all(|call| kept.iter().any(|case| case.call == call)));
        assert!((0..kinds).all(|kind| kept.iter().any(|case| case.kind == kind)));
    }
}
