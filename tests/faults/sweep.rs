//! Each fault at each call of each operation. The calls are counted from a clean run, so a new step
//! is covered unasked.

use std::fmt;

use poolshim::sandbox::{Effect, Fault, Recorded};

use crate::{
    cases::{chosen, every, try_each},
    drill::{Drill, NEW, OLD, Request, Shape, calm_the_autoscaler},
    life::{Front, Life, Trouble},
    on_every_cloud,
    run::Run,
};

/// With whether the journal is there afterwards.
const FAULTS: [(Trouble, bool); 7] = [
    (Trouble::Fault(Effect::Status(500)), true),
    (Trouble::Fault(Effect::Status(429)), true),
    (Trouble::Fault(Effect::Reset), true),
    (Trouble::Fault(Effect::LoseReply), true),
    (Trouble::ExpiredToken, true),
    (Trouble::Kill, true),
    (Trouble::Kill, false),
];

#[derive(Clone, Copy, PartialEq)]
enum Pace {
    Whole,
    /// The cloud refuses any node beyond one extra.
    InBatches,
    DeleteFirst,
}

pub struct Operation<C> {
    pub name: &'static str,
    front: Front,
    shape: Shape,
    settings: String,
    prepare: fn(&mut C),
    request: Request,
    /// It begins with a change that is parked in its drain, or in batches after the first of them.
    undoes: bool,
    pace: Pace,
    /// In the pool under test, if not as in the example.
    nodes: Option<usize>,
    is_in_place: bool,
}

impl<C> fmt::Debug for Operation<C> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

impl<C: Drill> Operation<C> {
    pub fn plain(name: &'static str) -> Self {
        Self {
            name,
            front: Front::Http,
            shape: NEW,
            settings: String::new(),
            prepare: |_| {},
            request: C::REQUEST,
            undoes: false,
            pace: Pace::Whole,
            nodes: None,
            is_in_place: false,
        }
    }

    pub fn all() -> Vec<Self> {
        let mut all = vec![
            Self::plain("a replacement through the HTTP front"),
            Self { front: Front::Account, ..Self::plain("a replacement by `run` or `replace`") },
            Self { shape: OLD, undoes: true, ..Self::plain("undoing a parked replacement") },
            Self { pace: Pace::DeleteFirst, prepare: calm_the_autoscaler, ..Self::plain("delete-first") },
        ];
        if C::with_nodes(1).is_some() {
            let in_batches =
                |name| Self { pace: Pace::InBatches, nodes: Some(3), prepare: C::limit_quota, ..Self::plain(name) };
            all.extend([
                in_batches("a replacement in batches"),
                Self { shape: OLD, undoes: true, ..in_batches("undoing a replacement in batches") },
                Self {
                    pace: Pace::DeleteFirst,
                    nodes: Some(1),
                    prepare: calm_the_autoscaler,
                    ..Self::plain("delete-first of one node")
                },
            ]);
        }
        all.extend(C::specials().into_iter().map(|special| Self {
            settings: special.settings.lines().flat_map(|line| ["cloud.", line, "\n"]).collect(),
            prepare: special.prepare,
            request: special.request,
            is_in_place: special.is_in_place,
            ..Self::plain(special.name)
        }));
        all
    }

    /// One for each way in which a pool is replaced.
    pub fn recoverable() -> Vec<Self> {
        let mut all = Self::all();
        all.retain(|operation| operation.pace != Pace::Whole && !operation.undoes);
        all.push(Self { prepare: calm_the_autoscaler, ..Self::plain("a replacement") });
        all
    }

    pub fn begin(&self) -> (Run<C>, Life) {
        let mut run = Run::of(self.nodes.and_then(C::with_nodes).unwrap_or_else(C::example), self.prepare);
        (run.request, run.settings) = (self.request, self.settings.clone());
        match self.pace {
            Pace::Whole => {}
            Pace::InBatches => run.in_batches(),
            Pace::DeleteFirst => run.delete_first(),
        }
        if self.is_in_place {
            run.let_the_cloud_remove_a_node();
        }
        if self.undoes && self.pace == Pace::InBatches {
            let second_delete = Fault { skip: 1, ..Fault::lasting(Effect::Status(403)).on("DELETE", "") };
            run.during(async |_, sandbox| sandbox.inject(second_delete));
            assert!(!run.live(&Life::asking_for(NEW)).is_success() && run.pools().len() == 2);
        } else if self.undoes {
            assert!(!run.live(&Life::asking_for(NEW).with(0, Trouble::BudgetIsSpent)).is_success());
            run.heal();
        }
        (run, Life { front: self.front, ..Life::asking_for(self.shape) })
    }

    /// Those of a clean run.
    pub fn calls(&self) -> Vec<Recorded> {
        self.clean_run().1
    }

    pub fn clean_run(&self) -> (Run<C>, Vec<Recorded>) {
        let (mut run, life) = self.begin();
        let ending = run.live(&life);
        assert!(ending.is_success(), "{}: {:?}", self.name, ending.told);
        run.assert_ends_with(self.shape);
        let calls = run.calls_of(&ending);
        (run, calls)
    }

    /// Whether the cloud has no record of the pool for a moment.
    pub fn may_lose_its_pool(&self, run: &Run<C>) -> bool {
        self.pace == Pace::DeleteFirst && (run.has_pool_list() || self.nodes == Some(1))
    }

    fn strike(&self, call: usize, (fault, keeps_journal): (Trouble, bool)) {
        let (mut run, mut life) = self.begin();
        run.live(&life.clone().with(call, fault)).assert_every_trouble_struck();
        let is_cut_off = matches!(fault, Trouble::Kill | Trouble::ExpiredToken);
        if self.may_lose_its_pool(&run) && is_cut_off && run.pools_at_rest().is_empty() {
            run.assert_describes_the_missing_pool(self.shape, keeps_journal);
            if !run.has_pool_list() {
                // Neither the cloud nor the request has the whole pool. Only the journal does.
                if !keeps_journal {
                    return;
                }
                life.front = Front::Account;
            }
        }
        if !keeps_journal && self.shape == NEW {
            run.assert_reads_as_not_done();
        }
        let again = run.live(&Life { keeps_journal, ..life });
        assert!(again.is_success(), "the repeated request failed: {:?}", again.told);
        run.assert_ends_with(self.shape);
    }
}

fn any_fault_at_any_call_ends_with_the_wanted_pool<C: Drill>() {
    let (operations, mut all) = (Operation::<C>::all(), Vec::new());
    for operation in &operations {
        let cases = every(0..operation.calls().len(), &FAULTS);
        eprintln!("{}, {}: {} cases", C::KIND, operation.name, cases.len());
        all.extend(chosen(&cases).into_iter().map(|case| (operation, case)));
    }
    try_each(all, |(operation, case)| operation.strike(case.call, case.trouble));
}

/// A thinned sweep may pass over these few cases.
fn a_pool_that_delete_first_lost_comes_back_from_the_journal<C: Drill>() {
    let operation =
        Operation::<C>::all().into_iter().find(|operation| operation.may_lose_its_pool(&operation.begin().0)).unwrap();
    let is_write = |(_, recorded): &(_, Recorded)| !recorded.call.is_to_kubernetes() && !recorded.call.method.is_safe();
    let writes = operation.calls().into_iter().enumerate().filter(is_write);
    try_each(writes.map(|(call, _)| call), |call| operation.strike(*call, (Trouble::Kill, true)));
}

on_every_cloud!(
    any_fault_at_any_call_ends_with_the_wanted_pool,
    a_pool_that_delete_first_lost_comes_back_from_the_journal
);
