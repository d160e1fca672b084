//! Whether a workload runs as well as it did before the move.

use tokio::time::{Duration, Instant};

use crate::kubernetes::{
    cluster::{Pod, Trouble},
    plan::{Survey, Workload},
    pool::count,
};

/// A pod that Kubernetes reports as failing gets this fraction of `start_timeout`. It gets some time because it may
/// only be waiting for another workload that is moving too.
const SHARE_FOR_FAILING_PODS: u32 = 10;

pub enum Health {
    /// The workload has had all the Ready pods that it needs since this moment, if it needs any.
    Whole(Option<Instant>),
    /// The workload may still get its Ready pods. The text says what is awaited.
    Starting(String),
    /// The text says what Kubernetes finds wrong.
    Failed(String),
}

/// Whether the new pool may still gain room for a pod that cannot be scheduled.
#[derive(Clone, Copy, Default)]
pub struct Room {
    /// The pool's autoscaler may add a node, or a node has yet to become usable.
    pub may_grow: bool,
    /// When one of the pool's nodes last became Ready or lost a taint.
    pub last_grew: Option<Instant>,
}

impl Survey<'_> {
    /// How many Ready pods the workload must have: as many as before, unless it has been scaled down.
    pub(super) fn needed(&self, workload: &Workload) -> u32 {
        // A StatefulSet replaces a pod only once it is gone, which on a dead node is when the node is.
        let is_stuck =
            |pod: &&&Pod| workload.id.is_stateful_set() && self.node_of(pod).is_some_and(|node| !node.is_ready);
        workload.recorded.min(workload.replicas.saturating_sub(count(workload.pods.iter().filter(is_stuck))))
    }

    pub(super) fn is_available(&self, workload: &Workload, pod: &Pod) -> bool {
        let least = workload.controller.map_or_default(|controller| controller.min_ready);
        pod.is_live() && pod.is_ready && (self.node_of(pod).is_some() || self.view.now - pod.since >= least)
    }

    pub(super) fn patience(&self) -> Duration {
        self.view.settings.start_timeout / SHARE_FOR_FAILING_PODS
    }

    /// Whether a pod on an old node is not Ready only because it is new, as far as can be told.
    pub(super) fn is_starting_up(&self, pod: &Pod) -> bool {
        let is_young = !pod.has_been_ready && self.view.now - pod.first_seen < self.patience();
        is_young && pod.trouble.is_none() && self.node_of(pod).is_some_and(|node| node.is_ready)
    }

    /// Whether a pod has had its time to become Ready.
    pub(super) fn is_hopeless(&self, pod: &Pod, room: Room) -> bool {
        let failing_since = match pod.trouble {
            Some(Trouble::Failing) => pod.troubled_since,
            Some(Trouble::Unschedulable) if !room.may_grow => pod.troubled_since.max(room.last_grew),
            _ => None,
        };
        let is_failing = failing_since.is_some_and(|since| self.view.now - since >= self.patience());
        !pod.is_ready && (is_failing || self.view.now - pod.since >= self.view.settings.start_timeout)
    }

    /// Returns how long the workload's controller has had to react since a pod was last released or removed.
    fn quiet_for(&self, workload: &Workload) -> Duration {
        let (view, id) = (self.view, workload.id);
        let departure = view.cluster.workloads.get(id).and_then(|seen| seen.last_departure);
        view.now - view.history.last_move(id).max(departure).unwrap_or(view.history.began())
    }

    /// Returns how many pods the workload's controller has yet to make, while it can still be expected to make them.
    pub(super) fn awaited_pods(&self, workload: &Workload) -> u32 {
        let is_failing = workload.controller.is_some_and(|controller| controller.create_failure.is_some());
        let limit = if is_failing { self.patience() } else { self.view.settings.start_timeout };
        let missing = workload.replicas.saturating_sub(count(workload.owned()));
        if self.quiet_for(workload) < limit || !workload.stopping.is_empty() { missing } else { 0 }
    }

    /// Judges a workload's health. Released pods do not count, because they are about to go.
    pub(super) fn health(&self, workload: &Workload, room: Room) -> Health {
        let (needed, id) = (self.needed(workload) as usize, workload.id);
        let (available, mut unready): (Vec<_>, Vec<_>) =
            workload.owned().partition(|pod| self.is_available(workload, pod));
        if available.len() >= needed {
            let mut since: Vec<_> = available.iter().map(|pod| pod.since).collect();
            since.sort_unstable();
            return Health::Whole(since[..needed].last().copied());
        }

        unready.sort_by_key(|pod| std::cmp::Reverse(pod.first_seen));
        // A pod on an old node has not been tried on the new ones.
        let (hopeless, starting): (Vec<&Pod>, Vec<&Pod>) =
            unready.iter().partition(|pod| self.node_of(pod).is_none() && self.is_hopeless(pod, room));
        // In a rollout it has more pods than replicas, so one that is missing does not show.
        let may_recover = available.len() + starting.len() + self.awaited_pods(workload) as usize >= needed
            || self.quiet_for(workload) < self.patience();
        let rejected =
            workload.pods.iter().filter(|pod| pod.is_finished && !pod.is_terminating).max_by_key(|pod| pod.first_seen);
        let example = if may_recover { starting.first() } else { hopeless.first().or(rejected) };
        let cause = match (example, workload.controller.and_then(|controller| controller.create_failure.as_ref())) {
            (Some(pod), _) if pod.is_ready => format!("{} must stay Ready for `minReadySeconds`", pod.label()),
            (Some(pod), _) => format!("{} is not Ready ({})", pod.label(), pod.status),
            (None, Some(failure)) => format!("it cannot make a pod ({failure})"),
            (None, None) => "its controller has made no new pod".to_owned(),
        };
        if may_recover { Health::Starting(format!("{id}: {cause}")) } else { Health::Failed(format!("{id}: {cause}")) }
    }
}
