//! The next writes for one workload.

use super::{
    health::Room,
    write::{PodWrite, Write},
};
use crate::{
    kubernetes::{
        cluster::{Controller, HASH_LABEL, Pod, Trouble},
        plan::{Method, Survey, Workload},
        pool::count,
    },
    model::quoted,
};

/// What the scheduler's message says when the workload's own pods are in the way.
const OWN_PODS_IN_THE_WAY: [&str; 2] = ["anti-affinity", "topology spread"];

#[derive(Default)]
pub struct Moves<'a> {
    pub writes: Vec<Write>,
    /// Pods that serve nothing. They are evicted if that is allowed, and otherwise go with their node.
    pub broken: Vec<&'a Pod>,
    /// What keeps the next pod from going, other than a successor that is starting.
    pub obstacle: Option<String>,
}

impl<'a> Survey<'a> {
    pub(super) fn moves(&self, workload: &Workload<'a>, method: &Method, room: Room) -> Moves<'a> {
        let id = workload.id;
        let Some(first) = workload.leaving.first() else { return Moves::default() };
        let held = |obstacle| Moves { obstacle: Some(obstacle), ..Moves::default() };
        let (broken, serving): (Vec<&Pod>, Vec<&Pod>) =
            workload.leaving.iter().partition(|pod| self.is_broken(workload, pod));
        // Far more than it had, so something binds its pods to the old nodes in spite of their cordon.
        let keeps_returning =
            self.view.history.evictions(id) > 3 * count(workload.pods.iter()).max(workload.recorded) + 3;
        let moves = match method {
            Method::Blocked(blocker) => return held(blocker.to_string()),
            Method::Wait => return held(format!("{id}: {} is still running", first.label())),
            _ if keeps_returning => return held(format!("{id}: its pods keep coming back to the old nodes")),
            Method::Evict { .. } => self.evict(serving),
            Method::SuccessorFirst { at_once } => self.successor_first(workload, &serving, *at_once),
            // Taken for broken, it would not be missed if it then failed on the new nodes.
            Method::OneAtATime(_) => match broken.iter().find(|pod| self.is_starting_up(pod)) {
                Some(pod) => return held(format!("{id}: {} is not Ready ({})", pod.label(), pod.status)),
                // It may run elsewhere, and the workload then keeps a Ready pod while the others move.
                None if broken.iter().any(|pod| self.view.history.refused(&Write::evict(pod)).is_none()) => {
                    Moves::default()
                }
                None => self.one_at_a_time(workload, &serving, room),
            },
        };
        Moves { broken, ..moves }
    }

    /// Returns whether a pod is broken. One that fails while its workload is short of pods may only miss the peer that
    /// is moving, so it waits its turn.
    fn is_broken(&self, workload: &Workload, pod: &Pod) -> bool {
        let is_on_a_dead_node = self.node_of(pod).is_some_and(|node| !node.is_ready);
        !pod.is_ready && (!pod.has_been_ready || is_on_a_dead_node || self.available(workload) >= self.needed(workload))
    }

    /// Counts the workload's available pods, released ones included.
    fn available(&self, workload: &Workload) -> u32 {
        count(workload.pods.iter().filter(|pod| self.is_available(workload, pod)))
    }

    fn successor_first(&self, workload: &Workload, leaving: &[&'a Pod], at_once: u32) -> Moves<'a> {
        let (released, owned): (Vec<&Pod>, Vec<&Pod>) = leaving.iter().partition(|pod| pod.is_released());
        let spare = self.available(workload).saturating_sub(self.needed(workload)) as usize;
        if spare == 0 && !released.is_empty() && leaves_no_room_for_a_successor(workload) {
            return Moves { writes: released.into_iter().filter_map(Write::give_back).collect(), ..Moves::default() };
        }
        let release =
            |pod: &Pod| Some(Write::to_pod(PodWrite::Release { hash: pod.labels.get(HASH_LABEL)?.clone() }, pod));
        let places = (at_once as usize).saturating_sub(released.len());
        let mut moves = self.evict(released.into_iter().take(spare));
        moves.writes.extend(owned.into_iter().take(places).filter_map(release));
        moves
    }

    fn one_at_a_time(&self, workload: &Workload, leaving: &[&'a Pod], room: Room) -> Moves<'a> {
        let returns: Vec<_> =
            leaving.iter().filter(|pod| pod.is_released()).filter_map(|pod| self.view.take_back(pod)).collect();
        let Some(next) = leaving.iter().copied().min_by_key(|pod| pod.is_ready).filter(|_| returns.is_empty()) else {
            return Moves { writes: returns, ..Moves::default() };
        };
        let is_ordered = workload.controller.is_some_and(|controller| controller.is_ordered);
        let is_unready = |pod: &&Pod| pod.uid != next.uid && !self.is_available(workload, pod);
        let is_in_the_way = |pod: &&Pod| !self.is_hopeless(pod, room) || (is_ordered && pod.ordinal() < next.ordinal());
        let has_kubelet = |pod: &Pod| {
            pod.node.as_ref().and_then(|node| self.view.cluster.nodes.get(node)).is_some_and(|node| node.is_ready)
        };
        let obstacle = if let Some(pod) = workload.pods.iter().find(|pod| pod.is_terminating && has_kubelet(pod)) {
            format!("{} is stopping", pod.label())
        } else if let Some(pod) = workload.owned().filter(is_unready).find(is_in_the_way) {
            format!("{} is not Ready ({})", pod.label(), pod.status)
        } else if let Some(failure) =
            workload.controller.filter(|it| !it.is_over_quota()).and_then(|it| it.create_failure.as_ref())
        {
            format!("it cannot make a pod ({failure})")
        } else if self.awaited_pods(workload) > 0 {
            "its controller has made no new pod".to_owned()
        } else if self.available(workload) + u32::from(!next.is_ready) < self.needed(workload) {
            "it is short of Ready pods".to_owned()
        } else {
            return self.evict([next]);
        };
        Moves { obstacle: Some(format!("{}: {obstacle}", workload.id)), ..Moves::default() }
    }

    /// Evicts as many of the pods as their budget allows. A budget that never allows one is still tried once: some
    /// operators, such as Strimzi's, take a refused eviction as their cue to move the pod themselves.
    pub(super) fn evict(&self, pods: impl IntoIterator<Item = &'a Pod>) -> Moves<'a> {
        let mut pods = pods.into_iter().peekable();
        let Some(first) = pods.peek().copied() else { return Moves::default() };
        match self.budget_of(first).filter(|_| first.is_ready) {
            Some(budget) if budget.allowed == 0 => {
                let obstacle =
                    format!("disruption budget {} allows no eviction of {}", quoted(&budget.name), first.label());
                let cue = Some(Write::evict(first))
                    .filter(|cue| budget.is_always_spent && self.view.history.refused(cue).is_none());
                Moves {
                    writes: cue.into_iter().collect(),
                    obstacle: Some(format!("{}: {obstacle}", first.workload)),
                    broken: Vec::new(),
                }
            }
            budget => {
                let most = budget.map_or(usize::MAX, |budget| budget.allowed as usize);
                Moves { writes: pods.take(most).map(Write::evict).collect(), ..Moves::default() }
            }
        }
    }
}

/// Whether a quota, or the workload's own rules, keep a successor from running beside the pod that it follows.
fn leaves_no_room_for_a_successor(workload: &Workload) -> bool {
    let is_crowded_out = |pod: &Pod| {
        pod.trouble == Some(Trouble::Unschedulable)
            && OWN_PODS_IN_THE_WAY.iter().any(|words| pod.status.contains(words))
    };
    let is_over_quota = workload.controller.is_some_and(Controller::is_over_quota);
    // A pod that is stopping still counts for both.
    workload.stopping.is_empty() && (is_over_quota || workload.owned().any(is_crowded_out))
}
