//! How fast poolshim's own calls may go. They spend the caller's rate limit, so all the operations that use
//! one token share one budget.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::HeaderMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

/// How many calls may be made at once by a token that has been idle. A fast replacement needs fewer.
const BURST: u32 = 80;
/// The longest window of any cloud. A later reset is a wrong clock.
const LONGEST_WAIT: Duration = Duration::from_hours(1);
/// A shorter poll interval is for a simulated cloud, which needs no budget.
const SHORTEST_PACED_POLL: Duration = Duration::from_secs(1);

/// A cloud's rate-limit headers.
pub struct RateLimit {
    pub remaining: &'static str,
    /// When more calls are allowed, counted from 1970 in `unit`.
    pub reset: &'static str,
    pub unit: Duration,
}

/// The budget of each token that has been used lately. Tokens are known by a keyed hash.
#[derive(Default)]
pub struct Budgets {
    hasher: RandomState,
    by_token: Mutex<HashMap<u64, Budget>>,
}

struct Budget {
    /// When the calls so far will have been paid for, at the steady rate.
    paid_at: Instant,
    /// Until when the cloud has said that its own limit is spent.
    spent_until: Instant,
}

/// One request's share in its token's budget.
pub struct Pace {
    budgets: Arc<Budgets>,
    token: u64,
    /// Between two calls, at the steady rate.
    spacing: Duration,
    is_enforced: AtomicBool,
}

impl RateLimit {
    /// How long until the next call is allowed, if none is now.
    fn wait(&self, headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
        let number = |name| headers.get(name)?.to_str().ok()?.trim().parse::<u64>().ok();
        let reset =
            u128::from(number(self.reset).filter(|_| number(self.remaining) == Some(0))?) * self.unit.as_millis();
        let wait = reset.checked_sub(u128::try_from(now.as_millisecond()).ok()?)?;
        Some(Duration::from_millis(wait.try_into().unwrap_or(u64::MAX)).min(LONGEST_WAIT))
    }
}

impl Pace {
    pub(super) fn new(budgets: Arc<Budgets>, token: impl Hash, calls_a_minute: u32, poll_interval: Duration) -> Self {
        let spacing = if poll_interval < SHORTEST_PACED_POLL { Duration::ZERO } else { Duration::from_mins(1) };
        let token = budgets.hasher.hash_one(token);
        Self { budgets, token, spacing: spacing / calls_a_minute, is_enforced: AtomicBool::new(false) }
    }

    /// From now on, reads wait for the budget. Before an operation begins, calls only use up the burst: someone
    /// is waiting for a plan or a listing, and many of those must not leave the next operation hours in debt.
    pub fn enforce(&self) {
        self.is_enforced.store(true, Ordering::Relaxed);
    }

    /// Counts a call, and returns once it may be made. A write never waits, since it rests on the read before it.
    pub(super) async fn take_turn(&self, is_read: bool) {
        let (is_enforced, now) = (self.is_enforced.load(Ordering::Relaxed), Instant::now());
        let end_of_burst = now + self.spacing * BURST;
        let paid_at = self.with_budget(|budget| {
            if is_enforced || budget.paid_at < end_of_burst {
                budget.paid_at = budget.paid_at.max(now) + self.spacing;
            }
            budget.paid_at
        });
        if is_read && is_enforced && paid_at > end_of_burst {
            tokio::time::sleep(paid_at - end_of_burst).await;
        }
    }

    pub(super) fn note(&self, headers: &HeaderMap, limit: Option<&RateLimit>) {
        let wait = limit.and_then(|limit| limit.wait(headers, Timestamp::now())).unwrap_or_default();
        self.with_budget(|budget| budget.spent_until = Instant::now() + wait);
    }

    /// How long the cloud has said that the token's limit stays spent.
    pub fn spent_for(&self) -> Duration {
        self.with_budget(|budget| budget.spent_until - Instant::now())
    }

    fn with_budget<T>(&self, visit: impl FnOnce(&mut Budget) -> T) -> T {
        let (mut budgets, now) = (self.budgets.by_token.lock(), Instant::now());
        if budgets.len() == budgets.capacity() {
            budgets.retain(|_, budget| budget.paid_at.max(budget.spent_until) > now);
        }
        visit(budgets.entry(self.token).or_insert(Budget { paid_at: now, spent_until: now }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn reads_outside_an_operation_leave_it_no_debt() {
        let (pace, start) = (Pace::new(Arc::default(), "token", 60, Duration::from_secs(5)), Instant::now());
        for _ in 0..10_000 {
            pace.take_turn(true).await;
        }
        pace.enforce();
        pace.take_turn(true).await;
        assert_eq!(start.elapsed(), Duration::from_secs(1));
    }
}
