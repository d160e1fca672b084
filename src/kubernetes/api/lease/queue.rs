//! What the Lease says: the operations on a cluster, from every machine, in the order of their turns. Pure.
//!
//! `docs/architecture.md` describes how it is stored.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::kubernetes::cluster::annotation;

const ANNOTATION: &str = "poolshim/queue";
/// How far another machine's clock may be behind this one's before its operation is taken for dead.
const CLOCK_SKEW: Duration = Duration::from_mins(1);
/// Anyone who may write the Lease can put any duration there.
const LONGEST_DURATION: Duration = Duration::from_mins(5);
const MOST_ENDED: usize = 8;
const MOST_RECORDED_POOLS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Queue {
    /// The first has the turn, and the others wait for it.
    pub operations: Vec<Participant>,
    /// The last few that have left, oldest first.
    pub ended: Vec<Ended>,
    /// The last few pools whose successors have names that cannot be derived, each with that name. Oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub renames: Vec<(String, String)>,
    /// The names of the last few pools whose delete may be under way, on a cloud where a pool can bear no mark.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<String>,
}

/// One operation, as other machines see it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Participant {
    pub id: String,
    /// The user, host and process that run it.
    pub runner: String,
    /// The cluster's id, since `replace.kubeconfig` may lead to the Lease of another.
    pub cluster: String,
    pub pool: Option<String>,
    pub pool_name: Option<String>,
    pub pool_ids: Vec<String>,
    pub summary: String,
    pub step: String,
    pub since: Timestamp,
    pub renewed: Timestamp,
    /// How long it keeps its place without a renewal.
    pub duration_seconds: u32,
    /// The states that its writes have replaced, and that a lagging read may still show: each a pool and a digest.
    pub outdated: Vec<(String, String)>,
    /// The runner that has asked it to abort.
    pub aborted_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub operation: Participant,
    /// `None` if it stopped renewing in its turn, and another process took it out of the queue.
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// As `ops list` calls it.
    pub state: String,
    pub reason: Option<String>,
    pub changed_nothing: bool,
}

/// Whether an operation's process is still at work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Liveness {
    Dead,
    /// Its clock and this one's disagree, or it has died. Watching it will tell.
    Unknown,
    /// By its own clock, it has missed no renewal.
    Recent,
    /// It has been seen to renew.
    Alive,
}

/// When this process first saw each operation's latest renewal. An operation that stays silent for its whole duration
/// is dead by this alone, whatever the two clocks say.
#[derive(Default)]
pub struct Renewals(HashMap<String, Sighting>);

struct Sighting {
    renewed: Timestamp,
    at: Instant,
    liveness: Option<Liveness>,
}

impl Participant {
    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.duration_seconds.into()).min(LONGEST_DURATION)
    }
}

impl Queue {
    /// An annotation that cannot be read names nobody.
    pub fn of(lease: &Lease) -> Self {
        annotation(&lease.metadata, ANNOTATION).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// The `spec` repeats who has the turn, for `kubectl get lease`.
    pub fn store_in(&self, lease: &mut Lease) {
        let text = serde_json::to_string(self).expect("it has only text and numbers");
        lease.metadata.annotations.get_or_insert_default().insert(ANNOTATION.to_owned(), text);
        let time =
            |time: Timestamp| k8s_openapi::jiff::Timestamp::from_microsecond(time.as_microsecond()).ok().map(MicroTime);
        let spec = |holder: &Participant| LeaseSpec {
            holder_identity: Some(holder.runner.clone()),
            acquire_time: time(holder.since),
            renew_time: time(holder.renewed),
            lease_duration_seconds: holder.duration().as_secs().max(1).try_into().ok(),
            ..LeaseSpec::default()
        };
        lease.spec = Some(self.operations.first().map_or_default(spec));
    }

    /// The last operation that may have written anything, and has ended.
    pub fn last_writer(&self) -> Option<&Ended> {
        self.ended.iter().rfind(|ended| ended.outcome.as_ref().is_none_or(|outcome| !outcome.changed_nothing))
    }

    /// `None` drops the record.
    pub fn record_rename(&mut self, pool: &str, successor: Option<&str>) {
        self.renames.retain(|(other, _)| other != pool);
        self.renames.extend(successor.map(|successor| (pool.to_owned(), successor.to_owned())));
        self.renames.drain(..self.renames.len().saturating_sub(MOST_RECORDED_POOLS));
    }

    pub fn record_retired(&mut self, pools: &[String], are_retired: bool) {
        self.retired.retain(|other| !pools.contains(other));
        self.retired.extend(pools.iter().filter(|_| are_retired).cloned());
        self.retired.drain(..self.retired.len().saturating_sub(MOST_RECORDED_POOLS));
    }

    pub fn find(&self, id: &str) -> Option<&Participant> {
        self.operations.iter().find(|operation| operation.id == id)
    }

    /// Brings an operation's entry up to date, or adds it at the end. A request to abort it stays.
    pub fn put(&mut self, operation: &Participant) {
        match self.operations.iter_mut().find(|entry| entry.id == operation.id) {
            Some(entry) => *entry = Participant { aborted_by: entry.aborted_by.take(), ..operation.clone() },
            None => self.operations.push(operation.clone()),
        }
    }

    /// Takes an operation out. One that died while it waited leaves no trace, since it has changed nothing.
    pub fn remove(&mut self, id: &str, outcome: Option<&Outcome>) {
        let Some(place) = self.operations.iter().position(|operation| operation.id == id) else { return };
        let operation = self.operations.remove(place);
        if place == 0 || outcome.is_some() {
            self.ended.drain(..self.ended.len().saturating_sub(MOST_ENDED - 1));
            self.ended.push(Ended { operation, outcome: outcome.cloned() });
        }
    }
}

impl Renewals {
    /// Takes in an operation's entry as it has just been read.
    pub fn judge(&mut self, operation: &Participant, now: Instant, wall_clock: Timestamp) -> Liveness {
        self.0.retain(|_, sighting| now - sighting.at < LONGEST_DURATION * 2);
        let first = Sighting { renewed: operation.renewed, at: now, liveness: None };
        let sighting = self.0.entry(operation.id.clone()).or_insert(first);
        if sighting.renewed != operation.renewed && sighting.liveness != Some(Liveness::Dead) {
            *sighting = Sighting { renewed: operation.renewed, at: now, liveness: Some(Liveness::Alive) };
        }
        let (age, duration) = (wall_clock.duration_since(operation.renewed), operation.duration());
        match sighting.liveness {
            _ if now - sighting.at >= duration => Liveness::Dead,
            Some(known) => known,
            None if age.unsigned_abs() < duration / 4 => Liveness::Recent,
            None if age.is_positive() && age.unsigned_abs() > duration + CLOCK_SKEW => Liveness::Dead,
            None => Liveness::Unknown,
        }
    }

    /// For an operation that is known to have ended, so that nobody waits for its duration.
    pub fn note_end(&mut self, operation: &Participant, now: Instant) {
        let sighting = Sighting { renewed: operation.renewed, at: now, liveness: Some(Liveness::Dead) };
        self.0.insert(operation.id.clone(), sighting);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn operation(id: &str, renewed: i64) -> Participant {
        let renewed = Timestamp::from_second(renewed).unwrap();
        Participant { id: id.into(), runner: format!("host-{id}"), renewed, duration_seconds: 30, ..Default::default() }
    }

    #[test]
    fn an_operation_is_dead_once_it_is_silent_for_its_duration_whatever_its_clock_says() {
        let (start, wall_clock) = (Instant::now(), Timestamp::from_second(1000).unwrap());
        let after = |seconds| start + Duration::from_secs(seconds);
        for (renewed, at_first) in
            [(995, Liveness::Recent), (990, Liveness::Unknown), (950, Liveness::Unknown), (9000, Liveness::Unknown)]
        {
            let mut renewals = Renewals::default();
            let mut judge = |renewed, seconds| renewals.judge(&operation("a", renewed), after(seconds), wall_clock);
            assert_eq!([judge(renewed, 0), judge(renewed, 29)], [at_first; 2]);
            assert_eq!([judge(renewed + 1, 29), judge(renewed + 1, 58)], [Liveness::Alive; 2]);
            assert_eq!(judge(renewed + 1, 59), Liveness::Dead);
        }
        assert_eq!(Renewals::default().judge(&operation("a", 900), start, wall_clock), Liveness::Dead);
    }

    #[test]
    fn a_renewal_keeps_its_place_and_a_request_to_abort() {
        let mut queue = Queue::default();
        queue.put(&operation("a", 1));
        queue.put(&operation("b", 1));
        queue.operations[0].aborted_by = Some("on-call".into());
        queue.put(&operation("a", 2));
        let renewed = Participant { aborted_by: Some("on-call".into()), ..operation("a", 2) };
        assert_eq!(queue.operations, [renewed.clone(), operation("b", 1)]);

        queue.remove("a", None);
        queue.remove("b", Some(&Outcome { state: "failed".into(), reason: None, changed_nothing: true }));
        assert_eq!((queue.operations.len(), queue.ended.len()), (0, 2));
        assert_eq!(queue.last_writer(), Some(&Ended { operation: renewed, outcome: None }));
    }

    #[test]
    fn the_lease_names_the_holder_and_reads_back_the_same() {
        let (mut lease, queue) =
            (Lease::default(), Queue { operations: vec![operation("a", 1), operation("b", 2)], ..Queue::default() });
        queue.store_in(&mut lease);
        assert_eq!(Queue::of(&lease), queue);
        assert_eq!(lease.spec.unwrap().holder_identity.as_deref(), Some("host-a"));
    }
}
