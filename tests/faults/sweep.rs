//! Each fault at each call of each operation. The calls are counted from a clean run, so a new step
//! is covered unasked.

use poolshim::sandbox::Effect;

use crate::{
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

pub struct Operation<C> {
    name: &'static str,
    front: Front,
    shape: Shape,
    settings: String,
    prepare: fn(&mut C),
    request: Request,
    /// It begins with a change that is parked in its drain.
    undoes: bool,
    deletes_first: bool,
    is_in_place: bool,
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
            deletes_first: false,
            is_in_place: false,
        }
    }

    fn all() -> Vec<Self> {
        let mut all = vec![
            Self::plain("a replacement through the HTTP front"),
            Self { front: Front::Account, ..Self::plain("a replacement by `run` or `replace`") },
            Self { shape: OLD, undoes: true, ..Self::plain("undoing a parked replacement") },
            Self {
                settings: "replace.strategy = 'delete-first'".into(),
                deletes_first: true,
                prepare: calm_the_autoscaler,
                ..Self::plain("delete-first")
            },
        ];
        all.extend(C::specials().into_iter().map(|special| Self {
            settings: special.settings.lines().flat_map(|line| ["cloud.", line, "\n"]).collect(),
            prepare: special.prepare,
            request: special.request,
            is_in_place: special.is_in_place,
            ..Self::plain(special.name)
        }));
        all
    }

    pub fn begin(&self) -> (Run<C>, Life) {
        let mut run = Run::new(self.prepare);
        (run.request, run.settings) = (self.request, self.settings.clone());
        run.may_lose_nodes = self.deletes_first || self.is_in_place;
        if self.undoes {
            assert!(!run.live(&Life::asking_for(NEW).with(0, Trouble::BudgetIsSpent)).is_success());
            run.heal();
        }
        (run, Life { front: self.front, ..Life::asking_for(self.shape) })
    }

    pub fn calls(&self) -> usize {
        let (mut run, life) = self.begin();
        let ending = run.live(&life);
        assert!(ending.is_success(), "{}: {:?}", self.name, ending.told);
        run.assert_ends_with(self.shape);
        ending.calls
    }

    fn strike(&self, call: usize, (fault, keeps_journal): (Trouble, bool)) {
        let (mut run, life) = self.begin();
        let ending = run.live(&life.clone().with(call, fault));
        assert_ne!(ending.struck, 0);
        let is_cut_off = matches!(fault, Trouble::Kill | Trouble::ExpiredToken);
        if self.deletes_first && is_cut_off && run.pools_at_rest().is_empty() {
            run.assert_describes_the_missing_pool(self.shape, keeps_journal);
            if !run.has_pool_list() {
                // Neither the cloud nor the request has the whole pool.
                return;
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

/// One case in this many is run. Each call and each fault is still met.
pub fn thinning() -> usize {
    if std::env::var_os("EVERY_FAULT").is_some() { 1 } else { 8 }
}

fn any_fault_at_any_call_ends_with_the_wanted_pool<C: Drill>() {
    for operation in Operation::<C>::all() {
        let cases: Vec<_> = (0..operation.calls()).flat_map(|call| FAULTS.map(|fault| (call, fault))).collect();
        for (call, fault) in cases.iter().step_by(thinning()) {
            let _named = crate::simulation::Named(format!("{}: {fault:?} at call {call}", operation.name));
            operation.strike(*call, *fault);
        }
        eprintln!("{}, {}: {} cases", C::KIND, operation.name, cases.len());
    }
}

on_every_cloud!(any_fault_at_any_call_ends_with_the_wanted_pool);
