//! How many nodes a replacement pool needs.

use std::ops::RangeInclusive;

/// A fixed pool gets the count asked for. An autoscaled one gets what it has now, within the wanted
/// bounds: a count in the request is often a stale starting value, so it can raise that but never
/// lower it.
pub fn target_count(live: u32, asked: Option<u32>, autoscale: Option<RangeInclusive<u32>>) -> u32 {
    match autoscale {
        Some(bounds) => live.max(asked.unwrap_or(0)).max(*bounds.start()).min(*bounds.end()),
        None => asked.unwrap_or(live),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_autoscaled_pool_keeps_its_live_count_within_the_bounds() {
        assert_eq!(target_count(7, Some(3), Some(1..=10)), 7);
        assert_eq!(target_count(7, Some(9), Some(1..=10)), 9);
        assert_eq!(target_count(7, None, Some(1..=5)), 5);
        assert_eq!(target_count(1, None, Some(3..=5)), 3);
    }

    #[test]
    fn a_fixed_pool_gets_what_was_asked_or_else_what_it_has() {
        assert_eq!(target_count(7, Some(3), None), 3);
        assert_eq!(target_count(7, None, None), 7);
    }
}
