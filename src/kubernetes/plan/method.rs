//! How one workload leaves the old nodes.

use super::{Blocker, Survey, Workload, blocker::Kind};
use crate::{
    config::Drain,
    kubernetes::cluster::{Pod, Trouble},
    model::quoted,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Method {
    /// Each pod is taken from its ReplicaSet, which makes another, and is evicted once that is Ready.
    SuccessorFirst {
        at_once: u32,
    },
    /// Each pod is evicted once the last one's successor is Ready. The text says why no extra pod is started.
    OneAtATime(&'static str),
    /// The workload's pods are evicted, and nothing is waited for.
    Evict {
        reason: &'static str,
        comes_back: bool,
    },
    /// The workload's pods are left to finish.
    Wait,
    Blocked(Blocker),
}

impl Survey<'_> {
    pub fn method(&self, workload: &Workload) -> Method {
        if let Some(blocker) = workload.leaving.iter().find_map(|pod| self.blocker(workload, pod)) {
            return Method::Blocked(blocker);
        }
        let any = |is_such: &dyn Fn(&Pod) -> bool| workload.leaving.iter().any(|pod| is_such(pod));
        if any(&|pod| is_unmanaged(workload, pod)) {
            return Method::Evict { reason: "no controller brings it back", comes_back: false };
        }
        if any(&|pod| pod.runs_to_completion) {
            let is_working = |pod: &Pod| pod.trouble != Some(Trouble::Failing);
            let is_kept = any(&|pod| is_working(pod) && !pod.is_disposable && !workload.is_safe_to_evict(pod));
            return if is_kept {
                Method::Wait
            } else {
                Method::Evict { reason: "its work starts over", comes_back: true }
            };
        }
        if any(&|pod| self.volumes_of(pod).flatten().any(|volume| self.is_given_up(volume))) {
            return Method::Evict {
                reason: "its volume is given up, so it stays down until you delete the claim",
                comes_back: false,
            };
        }

        let cluster = self.view.cluster;
        let needs_hash = |pod: &Pod| {
            let mut selecting = cluster.services.in_namespace(&pod.namespace).chain(cluster.network_policies.values());
            selecting.any(|selectors| selectors.depend_on_hash_of(&pod.labels))
        };
        let has_own_disk =
            |pod: &Pod| pod.has_inline_disk || self.volumes_of(pod).any(|volume| volume.is_none_or(|it| !it.is_shared));
        Method::OneAtATime(match workload.controller.map(|controller| controller.surge) {
            None => "only a Deployment can have an extra pod",
            Some(Err(reason)) => reason,
            _ if self.view.settings.drain == Drain::Evict => "`replace.drain` is `evict`",
            _ if any(&has_own_disk) => "it has a volume that only one node can mount",
            _ if any(&needs_hash) => "a Service or NetworkPolicy selects on `pod-template-hash`",
            _ if self.view.history.cannot_surge(workload.id) => "an extra pod could not be started",
            Some(Ok(at_once)) => return Method::SuccessorFirst { at_once },
        })
    }

    fn blocker(&self, workload: &Workload, pod: &Pod) -> Option<Blocker> {
        let id = workload.id;
        if self.view.own_pod == Some(&pod.uid) {
            return Some(
                Kind::OwnPod.because(format!("poolshim itself runs in {}, and would stop halfway", pod.label())),
            );
        }
        let pinned_to = workload.controller.and_then(|controller| controller.pinned_to.as_deref());
        if let Some(node) = pinned_to.filter(|node| self.nodes.contains_key(node)) {
            return Some(Kind::Pinned.because(format!("{id} can run only on node {}", quoted(node))));
        }
        if workload.is_safe_to_evict(pod) {
            return None;
        }
        if is_unmanaged(workload, pod) && !self.view.settings.evict_unmanaged_pods {
            return Some(Kind::Unmanaged.because(format!("no controller would bring back {}", pod.label())));
        }
        // One that runs to completion is waited for, and so is never evicted.
        let is_waited_for = pod.runs_to_completion && pod.has_controller && !pod.is_disposable;
        if let Some(annotation) = pod.protected_by.filter(|_| !is_waited_for) {
            return Some(Kind::Protected.because(format!("{id} forbids an eviction with `{annotation}`")));
        }
        let on_node =
            self.volumes_of(pod).flatten().find(|volume| volume.is_local && volume.affinity.allows_any_node());
        let folder = pod.host_folder.as_ref().or(on_node.map(|volume| &volume.name));
        let folder = folder.filter(|_| pod.namespace != "kube-system" && !pod.is_disposable)?;
        Some(Kind::HostFolder.because(format!("{id} writes to {} on its node, which would be lost", quoted(folder))))
    }
}

/// A Deployment's pod has no owner while it is released, and for a moment after it is given back.
fn is_unmanaged(workload: &Workload, pod: &Pod) -> bool {
    !pod.has_controller && !pod.is_released() && workload.controller.is_none()
}
