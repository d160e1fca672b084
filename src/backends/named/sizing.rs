//! How many nodes the pool that stays is to have. Pure.

use super::Pool;

/// What the plan says of the pool's count, which is for each zone where a pool has several.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sizing {
    /// In Terraform's state.
    pub prior: Option<u32>,
    /// `None` if the configuration leaves it to the cloud.
    pub planned: Option<u32>,
    /// The autoscaler's.
    pub least: Option<u32>,
    pub most: Option<u32>,
}

impl Sizing {
    /// Whether the plan shows the count as changing, so that its user means it.
    pub fn is_changed(self) -> bool {
        self.planned.is_some() && self.planned != self.prior
    }

    /// `source` is the pool that the pods come from, and `own` the one that stays, if that exists already.
    pub(super) fn count(self, source: Option<&Pool>, own: Option<&Pool>) -> u32 {
        let [source, own] = [source, own].map(|pool| pool.map(|pool| pool.count));
        // A pool whose count is not configured may have been created with fewer nodes than it needs.
        let live = if self.planned.is_none() { source.max(own) } else { own.or(source) };
        match live.filter(|live| !self.is_changed() && Some(*live) != self.planned) {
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
            let sizing = Sizing { prior: Some(prior), planned, least: None, most };
            let [source, own] = [Some(source), own].map(|count| count.map(|count| Pool { count, ..pool("web") }));
            assert_eq!(sizing.count(source.as_ref(), own.as_ref()), expected, "{sizing:?}");
        }
    }
}
