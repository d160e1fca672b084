//! The wait between the last pod leaving and its node going.

use std::collections::HashSet;

use tokio::time::Instant;

use super::{Next, Round, Stage, Write, does_not_run};
use crate::{
    kubernetes::{
        cluster::{NodeMarks, WorkloadId},
        plan::Survey,
    },
    model::{listed, quoted},
};

impl Survey<'_> {
    /// Decides the soak, once the old nodes are empty. `whole` has each moved workload, and since when it has had all
    /// its Ready pods. With `has_unplaced_pods`, some pods have no node until the old ones are gone, so a soak would
    /// only lengthen their gap.
    pub(super) fn soak(&self, whole: &[(&WorkloadId, Instant)], has_unplaced_pods: bool) -> Next {
        let (view, settings) = (self.view, self.view.settings);
        // Not before now: with `externalTrafficPolicy: Local`, a node's pods get traffic only through it.
        let serving = || self.emptied_nodes().filter(|node| node.is_ready);
        let included = serving().filter(|node| node.excluded_since.is_none());
        let exclusions = included.map(|node| Write::mark(node, NodeMarks { is_excluded: true, ..node.marks.clone() }));
        let mut round = Round::of(Stage::Soak, view, exclusions);
        if !round.is_idle() {
            return view.unless_late(round);
        }

        let is_recent = |since: Instant| !has_unplaced_pods && view.now - since < settings.soak;
        let soak = humantime::format_duration(settings.soak);
        let unproven: Vec<_> = whole.iter().filter(|(_, since)| is_recent(*since)).map(|(id, _)| id).collect();
        if !unproven.is_empty() {
            if view.has_given_up() {
                return Err(does_not_run(&[format!("{} never stays Ready for {soak}", listed(unproven, ", "))]));
            }
            round.waits.insert(format!("{} must stay Ready for {soak}", listed(unproven, ", ")));
            return Ok(Some(round));
        }
        if serving().filter_map(|node| node.excluded_since).any(is_recent) {
            round.waits.insert(format!("the old nodes get {soak} to leave load balancers"));
            return Ok(Some(round));
        }
        round.waits.extend(self.attached_volumes());
        if round.is_idle() { Ok(None) } else { view.unless_late(round) }
    }

    /// Returns the moved pods' volumes that are still attached to an old node. Deleting such a node can stall the pod
    /// for minutes.
    fn attached_volumes(&self) -> Vec<String> {
        let serving = self.emptied_nodes().filter(|node| node.is_ready);
        let attached: HashSet<_> = serving.flat_map(|node| &node.attached_volumes).collect();
        let pods = || self.view.cluster.pods.values().filter(|pod| !attached.is_empty() && !pod.is_finished);
        let in_use: HashSet<_> = pods().filter(|pod| self.node_of(pod).is_some()).flat_map(|pod| &pod.claims).collect();
        let moved =
            pods().flat_map(|pod| self.volumes_of(pod).flatten()).filter(|volume| !in_use.contains(&volume.claim));
        let held = moved.filter(|volume| volume.attachment.as_ref().is_some_and(|name| attached.contains(name)));
        held.map(|volume| format!("volume {} is still attached to an old node", quoted(&volume.name))).collect()
    }
}
