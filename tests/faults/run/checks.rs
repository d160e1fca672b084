//! What must hold when a client is answered, and at the end of a run.

use std::fs;

use poolshim::sandbox::{Effect, Recorded, Sandbox, kubernetes};

use super::{DATABASE, Run, TOKEN, WEB};
use crate::{
    drill::{BOOT_TIME, Drill, Facts, Shape},
    life,
};

impl<C: Drill> Run<C> {
    /// A life that began with settled pools has those pools. Any other has one.
    pub(super) fn assert_rollback_is_true(&self, sandbox: &Sandbox<C>, before: &[Facts]) {
        let pools = sandbox.with(|cloud| cloud.pools()).unwrap();
        // A held delete outlasts the rollback of the resize that followed it.
        let is_held = |pool: &Facts| pool.settings.to_string().contains("poolshim:held");
        let is_settled = |pool: &Facts| pool.settings == self.original.settings;
        let is_true = if !before.is_empty() && before.iter().all(is_settled) {
            pools.iter().map(|pool| &pool.shape).eq(before.iter().map(|pool| &pool.shape))
                && pools.iter().all(|pool| is_settled(pool) || is_held(pool))
        } else {
            pools.len() == 1
        };
        assert!(is_true, "a false rollback, which left {pools:?}");
    }

    /// One pool of this shape and otherwise as it was, nothing left over, and nothing lost on the way.
    pub fn assert_ends_with(&mut self, shape: Shape) {
        let pools = self.pools();
        let place = pools.first().filter(|_| self.may_reorder).unwrap_or(&self.original).place;
        assert_eq!(pools, [Facts { shape: C::shapes()[shape].clone(), place, ..self.original.clone() }]);
        let (nodes, losses) = (self.nodes, self.losses);
        self.during(async |_, sandbox| {
            assert_eq!(sandbox.with(|cloud| cloud.nodes().len()), nodes, "machines are left over");
            let lowest = sandbox.with(|cloud| cloud.capacity().lowest());
            let floor = nodes.saturating_sub(losses.nodes);
            assert!(lowest >= floor, "ready nodes fell to {lowest}, below {floor}");
            tokio::time::advance(BOOT_TIME).await;
            assert_applications_kept_serving(sandbox);
            sandbox.with_kubernetes(|kubernetes| {
                assert!(kubernetes.leftovers().is_empty(), "marks are left over on {:?}", kubernetes.leftovers());
                assert!(
                    kubernetes.pods.len() == 4 && kubernetes.pods.iter().all(|pod| pod.is_ready),
                    "{:?}",
                    kubernetes.pods
                );
                let stopped = kubernetes.stopped_without_eviction;
                assert!(
                    stopped <= losses.pods,
                    "{stopped} pods were stopped without eviction, and the run accounts for {}",
                    losses.pods
                );
            });
        });
    }

    pub(super) fn assert_no_credential_was_written(&self) {
        let files = walkdir::WalkDir::new(self.directory.path())
            .into_iter()
            .flatten()
            .filter_map(|entry| fs::read(entry.path()).ok());
        for written in files.chain([self.log.0.lock().clone()]) {
            assert!(
                [TOKEN, kubernetes::TOKEN]
                    .iter()
                    .all(|secret| memchr::memmem::find(&written, secret.as_bytes()).is_none())
            );
        }
    }
}

/// A Deployment never dips, and a StatefulSet by one pod, beyond the pods that went down with a node.
pub fn assert_applications_kept_serving(sandbox: &Sandbox<impl poolshim::sandbox::Simulated>) {
    sandbox.with_kubernetes(|kubernetes| {
        for (name, floor) in [(WEB, 2), (DATABASE, 1)] {
            let record = &kubernetes.records[name];
            let pods: Vec<_> = kubernetes.pods.iter().map(|pod| (&pod.name, &pod.node, &pod.trouble)).collect();
            assert!(
                record.lowest_ready + record.lost_with_nodes >= floor,
                "ready pods fell: {name} has {record:?} among {pods:?}"
            );
        }
    });
}

pub(super) fn assert_success_is_true<C: Drill>(sandbox: &Sandbox<C>, shape: Shape, first_call: usize) {
    // A client that the cloud itself has told 404 may take its delete for done.
    let misleads = |Recorded { call, fault, .. }: &Recorded| {
        *fault == Some(Effect::Status(404))
            && call.method == "DELETE"
            && !life::is_own(call)
            && !call.is_to_kubernetes()
    };
    if !sandbox.with_all_calls(|calls| calls.iter().skip(first_call).any(misleads)) {
        let shapes = sandbox.with(|cloud| cloud.pools()).unwrap().into_iter().map(|pool| pool.shape);
        assert_eq!(shapes.collect::<Vec<_>>(), [C::shapes()[shape].clone()], "a false success");
    }
}
