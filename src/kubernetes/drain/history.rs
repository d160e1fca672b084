//! What this process has tried, and when. A run that starts without it only waits longer.

use std::collections::HashMap;

use tokio::time::{Duration, Instant};

use super::write::{PodWrite, Refusal, Write};
use crate::kubernetes::cluster::{Pod, WorkloadId};

const FIRST_RETRY: Duration = Duration::from_millis(100);

pub struct History {
    began: Instant,
    last_write: Instant,
    moves: HashMap<WorkloadId, WorkloadHistory>,
    /// The refused writes, by [`Write::describe`].
    refusals: HashMap<String, Refused>,
}

struct WorkloadHistory {
    first: Instant,
    last: Instant,
    evictions: u32,
    last_eviction: Option<Instant>,
    cannot_surge: bool,
}

pub struct Refused {
    pub refusal: Refusal,
    at: Instant,
    pub times: u32,
}

impl History {
    pub fn new(now: Instant) -> Self {
        Self { began: now, last_write: now, moves: HashMap::new(), refusals: HashMap::new() }
    }

    /// `decided` is when the write was decided on, which is before anything that it causes.
    pub fn note(&mut self, write: &Write, outcome: Result<(), Refusal>, decided: Instant, now: Instant) {
        let is_forbidden = outcome.as_ref().is_err_and(|refusal| refusal.is_final);
        if let Write::Pod(write, target) = write
            && (outcome.is_ok() || (is_forbidden && *write != PodWrite::Evict))
        {
            let first =
                WorkloadHistory { first: decided, last: now, evictions: 0, last_eviction: None, cannot_surge: false };
            let moves = self.moves.entry(target.workload.clone()).or_insert(first);
            moves.last = now;
            if *write == PodWrite::Evict {
                (moves.evictions, moves.last_eviction) = (moves.evictions + 1, Some(decided));
            }
            moves.cannot_surge |= is_forbidden || matches!(write, PodWrite::Return { .. });
        }
        let earlier = self.refusals.remove(&write.describe());
        match outcome {
            Ok(()) => self.last_write = now,
            Err(refusal) => {
                let times = earlier.map_or(0, |earlier| earlier.times) + 1;
                self.refusals.insert(write.describe(), Refused { refusal, at: now, times });
            }
        }
    }

    /// How the last try of this write ended, if not well.
    pub fn refused(&self, write: &Write) -> Option<&Refused> {
        if self.refusals.is_empty() { None } else { self.refusals.get(&write.describe()) }
    }

    pub fn last_write(&self) -> Instant {
        self.last_write
    }

    pub fn last_move(&self, workload: &WorkloadId) -> Option<Instant> {
        self.moves.get(workload).map(|moves| moves.last)
    }

    pub fn last_eviction(&self, workload: &WorkloadId) -> Option<Instant> {
        self.moves.get(workload)?.last_eviction
    }

    pub fn began(&self) -> Instant {
        self.began
    }

    pub fn evictions(&self, workload: &WorkloadId) -> u32 {
        self.moves.get(workload).map_or(0, |moves| moves.evictions)
    }

    pub fn all_evictions(&self) -> usize {
        self.moves.values().map(|moves| moves.evictions as usize).sum()
    }

    pub fn cannot_surge(&self, workload: &WorkloadId) -> bool {
        self.moves.get(workload).is_some_and(|moves| moves.cannot_surge)
    }

    /// Returns whether the pod is a successor that landed on an old node despite its cordon. It is not moved, because
    /// each further successor could do the same.
    pub fn leaves_with_node(&self, pod: &Pod) -> bool {
        pod.tolerates_cordon && self.moves.get(&pod.workload).is_some_and(|moves| pod.first_seen > moves.first)
    }
}

impl Refused {
    /// Returns whether the write may be tried again. Each refusal doubles the pause, up to `longest`.
    pub fn is_due(&self, now: Instant, longest: Duration) -> bool {
        now - self.at >= FIRST_RETRY.saturating_mul(2_u32.saturating_pow(self.times - 1)).min(longest)
    }
}
