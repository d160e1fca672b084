//! A pool's number of nodes in plans and states. Pure.

use super::PoolRule;
use crate::terraform::{PathStep, Tree, Value};

fn positive(value: &Value) -> Option<u64> {
    value.as_u64().filter(|number| *number > 0)
}

impl PoolRule {
    /// How many nodes a pool had when it was read.
    pub(super) fn live_count(&self, pool: &Value) -> u64 {
        positive(&pool[self.count]).unwrap_or(pool["nodes"].items().len() as u64)
    }

    /// The count that a pool is given, if that is below what it had.
    pub(super) fn lowered_count(&self, before: &Value, after: &Value) -> Option<u64> {
        positive(&after[self.count]).filter(|count| *count < self.live_count(before))
    }

    fn count_path(&self, place: &[PathStep]) -> Vec<PathStep> {
        [place, &[self.count.into()]].concat()
    }

    /// Gives `prior` back a count that the provider has forgotten, where `next` asks for the nodes that there are.
    /// The provider would see no change in that, and whatever refers to the count would get the 0.
    pub(super) fn recall_counts(&self, prior: &mut Value, next: &Value) {
        for place in self.places(prior).into_iter().filter(|_| self.forgets_count) {
            let path = self.count_path(&place);
            if positive(prior.at(&path)).is_none()
                && positive(next.at(&path)) == Some(self.live_count(prior.at(&place)))
            {
                prior.set(&path, next.at(&path).clone());
            }
        }
    }

    /// The paths in `planned` that are not known until the apply, since a pool gains or loses nodes.
    pub(super) fn recounted(&self, prior: &Value, planned: &Value, config: &Value) -> Vec<Vec<PathStep>> {
        let is_resized = |place: &Vec<PathStep>| {
            let (before, after) = (prior.at(place), planned.at(place));
            let ([min, max], count) = ((self.bounds)(after), &after[self.count]);
            let has_new_bounds = (self.bounds)(before).iter().zip([min, max]).any(|(old, new)| !new.is_like(old));
            let asked = positive(count).filter(|_| !count.is_like(&before[self.count]));
            let is_open = count.is_unknown() && !config.at(&self.count_path(place)).is_nil();
            let live = before["nodes"].items().len() as u64;
            let is_out_of_bounds =
                positive(min).is_some_and(|min| live < min) || positive(max).is_some_and(|max| live > max);
            !before.is_nil()
                && (is_open
                    || asked.is_some_and(|asked| asked != live)
                    || (has_new_bounds && (is_out_of_bounds || min.is_unknown() || max.is_unknown())))
        };
        let places = self.places(planned).into_iter().filter(is_resized);
        let paths =
            |place: Vec<PathStep>| self.counted.iter().map(move |name| [&place[..], &[(*name).into()]].concat());
        places.flat_map(paths).collect()
    }

    /// Makes the pool at `place` in `state` say `count`, unless it has no count of its own.
    pub(super) fn set_count(&self, state: &mut Value, place: &[PathStep], count: Value) {
        let path = self.count_path(place);
        if positive(state.at(&path)).is_some() && positive(&count).is_some() {
            state.set(&path, count);
        }
    }
}
