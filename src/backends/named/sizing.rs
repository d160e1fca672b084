//! How many nodes the pool that stays is to have. Pure.

use super::Pool;

/// What the plan says of the pool's count, which is for each zone where a pool has several.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sizing {
    /// In Terraform's state.
    pub prior: Option<u32>,
    /// `None` if the configuration leaves it to the cloud.
    pub planned: Option<u32>,
    /// What a create starts with, where that is not the count.
    pub initial: Option<u32>,
    /// The autoscaler's.
    pub least: Option<u32>,
    pub most: Option<u32>,
    /// The plan changes a bound, so the count must be brought within it. Otherwise the bounds may not be in use.
    pub has_new_bounds: bool,
}

impl Sizing {
    /// Whether the plan shows the count as changing, so that its user means it.
    pub fn is_changed(self) -> bool {
        self.planned.is_some() && self.planned != self.prior
    }

    /// `source` is the pool that the pods come from, and `own` the one that stays, if that exists already.
    pub(super) fn count(self, source: Option<&Pool>, own: Option<&Pool>) -> u32 {
        // An autoscaler fills zones unevenly, and the provider rounds their mean down.
        let is_rounded = |pool: &Pool| pool.zones > 1 && !pool.fits && self.planned.is_none() && self.least.is_some();
        let (source, own) = (source.map(|pool| pool.count + u32::from(is_rounded(pool))), own.map(|pool| pool.count));
        // Unless the create takes the planned count, a pool may start with fewer nodes than it needs.
        let live = match (self.planned, self.initial) {
            (None, initial) => source.max(own).max(initial),
            (Some(_), Some(_)) => source.max(own),
            (Some(_), None) => own.or(source),
        };
        match live.filter(|live| !self.is_changed() && (self.has_new_bounds || Some(*live) != self.planned)) {
            Some(live) => live.min(self.most.unwrap_or(u32::MAX)).max(self.least.unwrap_or_default()),
            None => self.planned.or(self.prior).unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::roles::tests::pool, *};

    #[test]
    fn the_live_count_survives_unless_the_plan_changes_it() {
        for (prior, planned, most, source, own, expected) in [
            (2, Some(2), None, 4, None, 4),
            (2, Some(2), Some(3), 4, None, 3),
            (2, Some(2), Some(1), 2, None, 2),
            (4, Some(2), None, 4, None, 2),
            (2, Some(2), None, 9, Some(2), 2),
            (3, None, None, 3, Some(1), 3),
            (3, None, None, 3, Some(5), 5),
        ] {
            let sizing = Sizing { prior: Some(prior), planned, most, ..Sizing::default() };
            let [source, own] = [Some(source), own].map(|count| count.map(|count| Pool { count, ..pool("web") }));
            assert_eq!(sizing.count(source.as_ref(), own.as_ref()), expected, "{sizing:?}");
        }
    }

    #[test]
    fn an_ignored_count_is_brought_within_new_bounds() {
        let ignored = Sizing { prior: Some(2), planned: Some(2), has_new_bounds: true, ..Sizing::default() };
        assert_eq!(Sizing { most: Some(1), ..ignored }.count(Some(&pool("web")), None), 1);
        assert_eq!(Sizing { least: Some(3), ..ignored }.count(Some(&pool("web")), None), 3);
    }

    #[test]
    fn an_ignored_count_outlasts_a_smaller_initial_one() {
        let sizing = Sizing { prior: Some(4), planned: Some(4), initial: Some(2), ..Sizing::default() };
        assert_eq!(sizing.count(Some(&Pool { count: 4, ..pool("web") }), Some(&pool("new"))), 4);
    }

    #[test]
    fn an_autoscaled_pool_in_several_zones_loses_no_node_to_rounding() {
        let old = Pool { count: 0, zones: 3, fits: false, ..pool("web") };
        let temporary = Pool { count: 1, fits: true, ..old.clone() };
        let autoscaled = Sizing { least: Some(0), ..Sizing::default() };
        assert_eq!([&old, &temporary].map(|source| autoscaled.count(Some(source), None)), [1, 1]);
        assert_eq!(Sizing::default().count(Some(&old), None), 0);
        assert_eq!(Sizing { initial: Some(5), ..autoscaled }.count(Some(&old), None), 5);
    }
}
