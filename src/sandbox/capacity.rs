//! Ready nodes, or pods, over time: the measure by which a change is judged.

use std::time::Duration;

/// Each change in the number that are ready, in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Capacity(Vec<(Duration, usize)>);

impl Capacity {
    pub fn record(&mut self, now: Duration, ready: usize) {
        if self.0.last().is_none_or(|(_, last)| *last != ready) {
            self.0.push((now, ready));
        }
    }

    /// Forgets all but the present number, such as the climb from zero at creation.
    pub fn restart(&mut self) {
        self.0.drain(..self.0.len().saturating_sub(1));
    }

    pub fn lowest(&self) -> usize {
        self.counts().min().unwrap_or_default()
    }

    pub fn current(&self) -> usize {
        self.counts().last().unwrap_or_default()
    }

    pub fn counts(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|(_, ready)| *ready)
    }

    /// The lowest number in each of `slices` equal parts of the time up to `end`.
    pub fn profile(&self, end: Duration, slices: u32) -> Vec<usize> {
        let at = |time| self.0.iter().take_while(|(since, _)| *since <= time).last().map_or(0, |(_, ready)| *ready);
        let lowest_within = |from, to| {
            let changes = self.0.iter().filter(|(since, _)| from < *since && *since < to);
            changes.map(|(_, ready)| *ready).fold(at(from), usize::min)
        };
        (0..slices).map(|slice| lowest_within(end * slice / slices, end * (slice + 1) / slices)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_a_brief_dip_shows_in_the_profile() {
        let mut capacity = Capacity::default();
        for (milliseconds, ready) in [(0, 3), (1100, 0), (1101, 3), (3000, 6)] {
            capacity.record(Duration::from_millis(milliseconds), ready);
        }
        assert_eq!(capacity.profile(Duration::from_secs(4), 4), [3, 0, 3, 6]);
        assert_eq!(capacity.lowest(), 0);
    }
}
