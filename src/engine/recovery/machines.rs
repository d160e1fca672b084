//! What a cluster's Lease says of the operations of every machine.

use std::sync::OnceLock;

use crate::{
    engine::{Engine, Entry, State},
    kubernetes::{Ended, Kubernetes, Lease, Liveness, Participant},
    model::Problem,
};

/// One cluster's Lease, as one command follows it.
pub(super) struct Machines {
    engine: Engine,
    cloud: String,
    cluster: String,
    /// `None` under `drain = "skip"`.
    lease: Option<Lease>,
    /// It is not asked again, since each try may take as long as a firewall makes it.
    out_of_reach: OnceLock<Problem>,
}

#[derive(Default)]
pub(super) struct Turns {
    /// In the order of their turns.
    pub running: Vec<Entry>,
    /// The last few, oldest first. One whose process died is `Parked`.
    pub ended: Vec<Entry>,
}

impl Turns {
    /// The last operation that may have written anything, and has ended.
    pub fn last_writer(&self) -> Option<&Entry> {
        self.ended.iter().rfind(|entry| !entry.changed_nothing)
    }
}

impl Machines {
    pub fn new(engine: &Engine, cloud: &str, cluster: &str, kubernetes: Kubernetes) -> Self {
        let (lease, out_of_reach) = (engine.lease(kubernetes), OnceLock::new());
        Self { engine: engine.clone(), cloud: cloud.to_owned(), cluster: cluster.to_owned(), lease, out_of_reach }
    }

    /// The Lease, unless that is not used or has proved out of reach.
    pub fn lease(&self) -> Option<&Lease> {
        self.lease.as_ref().filter(|_| self.out_of_reach.get().is_none())
    }

    /// Whether another machine could be at work unseen.
    pub fn is_out_of_reach(&self) -> bool {
        self.out_of_reach.get().is_some()
    }

    /// Watches the Lease until each operation in it is dead, or is at least as lively as `enough`.
    pub async fn turns(&self, enough: Liveness) -> Result<Turns, Problem> {
        let mut has_waited = false;
        while let Some(lease) = self.lease() {
            let queue = match lease.read().await {
                Ok(queue) => queue,
                Err(problem) => {
                    let reason = self.out_of_reach.get_or_init(|| problem).description();
                    tracing::warn!(cluster = self.cluster, reason, "cannot see what other machines are doing");
                    break;
                }
            };
            let is_own = |operation: &Participant| operation.cluster.eq_ignore_ascii_case(&self.cluster);
            let mut judged = Vec::new();
            for operation in queue.operations.into_iter().filter(is_own) {
                judged.push((self.liveness(lease, &operation).await?, operation));
            }
            let Some((_, doubtful)) = judged.iter().find(|(life, _)| *life != Liveness::Dead && *life < enough) else {
                let died = judged.first().filter(|(life, _)| *life == Liveness::Dead);
                let died = died.map(|(_, operation)| Ended { operation: operation.clone(), outcome: None });
                let ended = queue.ended.into_iter().filter(|ended| is_own(&ended.operation)).chain(died);
                let ended = ended.map(|ended| self.ended(ended)).collect();
                judged.retain(|(life, _)| *life != Liveness::Dead);
                return Ok(Turns { running: judged.into_iter().map(|(_, live)| self.entry(live)).collect(), ended });
            };
            if !std::mem::replace(&mut has_waited, true) {
                let (runner, seconds) = (&doubtful.runner, doubtful.duration().as_secs());
                tracing::info!("waiting up to {seconds} seconds to see whether {runner} is still at work");
            }
            self.engine.sleep(lease.interval() / 2).await?;
        }
        Ok(Turns::default())
    }

    /// The journal knows exactly whether one of its own operations is running.
    async fn liveness(&self, lease: &Lease, operation: &Participant) -> Result<Liveness, Problem> {
        Ok(match self.engine.journal().find(&self.cloud, &operation.id).await? {
            Some(entry) if entry.state == State::Running => Liveness::Alive,
            Some(_) => Liveness::Dead,
            None => lease.liveness(operation),
        })
    }

    fn entry(&self, operation: Participant) -> Entry {
        let Participant { id, runner, pool, pool_name, pool_ids, summary, step, since, renewed, .. } = operation;
        Entry {
            id: Some(id),
            pool_name,
            pool_ids,
            since: Some(since),
            runner: Some(runner),
            renewed: Some(renewed),
            step: Some(step),
            ..Entry::unjournalled(State::Running, &self.cloud, &self.cluster, pool, summary)
        }
    }

    fn ended(&self, Ended { operation, outcome }: Ended) -> Entry {
        let entry = self.entry(operation);
        match outcome {
            Some(outcome) => Entry {
                state: outcome.state.parse().ok().filter(|state| *state != State::Running).unwrap_or(State::Failed),
                reason: outcome.reason,
                changed_nothing: outcome.changed_nothing,
                step: None,
                ..entry
            },
            None => Entry { state: State::Parked, reason: Some("the process that ran it ended".to_owned()), ..entry },
        }
    }
}
