//! A cloud's past, for reads that lag.

use std::{collections::VecDeque, time::Duration};

use super::Simulated;

/// A read that lags by more changes than this shows the oldest state that is kept.
const MOST_STATES: usize = 256;

/// The cloud as each change left it. What time did in between is worked out again on demand, so only writes cost.
pub(super) struct History<C>(VecDeque<(Duration, C)>);

impl<C: Simulated> History<C> {
    pub fn new(cloud: C) -> Self {
        Self(VecDeque::from([(Duration::ZERO, cloud)]))
    }

    pub fn record(&mut self, now: Duration, cloud: &C) {
        if self.0.len() == MOST_STATES {
            self.0.pop_front();
        }
        self.0.push_back((now, cloud.clone()));
    }

    /// The cloud as it was `lag` before `now`.
    pub fn before(&self, now: Duration, lag: Duration) -> C {
        let Some(then) = now.checked_sub(lag) else { return self.0[0].1.clone() };
        let (since, cloud) = self.0.iter().rfind(|(since, _)| *since <= then).unwrap_or(&self.0[0]);
        let mut cloud = cloud.clone();
        cloud.advance(then.max(*since));
        cloud
    }
}
