use k8s_openapi::api::core::v1;
use serde_json::{Value, json};

use super::{PodWrite, Refusal, Restore, Write};
use crate::kubernetes::{
    Next,
    fixture::{Fixture, merged, selector, with_claim},
};

fn unready(reason: Option<&str>) -> Value {
    let container = json!({"name": "", "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": {"reason": reason}}});
    json!({"status": {"conditions": [], "containerStatuses": [container]}})
}

fn unschedulable(message: &str) -> Value {
    json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}]}})
}

fn released() -> Value {
    json!({"metadata": {"labels": {"pod-template-hash": null}, "annotations": {"poolshim/pod-template-hash": "abc"}, "ownerReferences": null}})
}

/// Such as "Move: evict web-0 | why it waits".
fn describe(next: Next) -> String {
    let write = |write: &Write| match write {
        Write::Mark { node, to, .. } => format!("{} {node}", if to.cordon.is_some() { "cordon" } else { "open" }),
        Write::Pod(PodWrite::Release { .. }, pod) => format!("release {}", pod.name),
        Write::Pod(PodWrite::Return { .. }, pod) => format!("return {}", pod.name),
        Write::Pod(PodWrite::Evict, pod) => format!("evict {}", pod.name),
    };
    match next {
        Ok(Some(round)) => {
            let writes: Vec<_> = round.writes.iter().map(write).collect();
            format!("{:?}: {} | {}", round.stage, writes.join(", "), Vec::from_iter(round.waits).join("; "))
        }
        Ok(None) => "Done".to_owned(),
        Err(problem) => format!("{}: {problem}", problem.code.name()),
    }
}

impl Fixture {
    /// With the new nodes up, and the old ones cordoned as a run would have left them.
    fn draining(kind: &str, replicas: usize, pod: &Value) -> Self {
        let mut fixture = Self::new();
        fixture.workload(kind, "web", replicas, pod);
        for name in ["new-1", "new-2"] {
            fixture.node(name, &json!({}));
        }
        fixture.mark_old_nodes(&json!({format!("{kind}/shop/web"): replicas}), &json!({}));
        fixture
    }

    fn mark_old_nodes(&mut self, record: &Value, changes: &Value) {
        let annotations = json!({"poolshim/cordoned": "true", "poolshim/workloads": record.to_string()});
        let marked =
            merged(json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}}), changes);
        for name in ["old-1", "old-2"] {
            self.node(name, &marked);
        }
    }

    fn remove(&mut self, pod: &str) {
        self.cluster.remove::<v1::Pod>(&format!("shop/{pod}"), self.now);
    }

    #[track_caller]
    fn assert_next(&self, start: &str) {
        let next = describe(self.view().drain(&self.migration(), None, true));
        assert!(next.starts_with(start), "{next}");
    }

    /// The next round is one eviction, which Kubernetes refuses.
    fn refuse(&mut self) {
        let writes = self.view().drain(&self.migration(), None, true).unwrap().unwrap().writes;
        assert!(matches!(writes[..], [Write::Pod(PodWrite::Evict, _)]), "{writes:?}");
        self.history.note(&writes[0], Err(Refusal { reason: String::new(), is_final: false }), self.now, self.now);
    }

    /// Notes the next round's writes as made.
    fn perform(&mut self) {
        for write in self.view().drain(&self.migration(), None, true).unwrap().unwrap().writes {
            self.history.note(&write, Ok(()), self.now, self.now);
        }
    }
}

#[test]
fn a_pod_is_evicted_only_once_its_successor_counts_as_available() {
    let mut it = Fixture::draining("Deployment", 5, &json!({}));
    it.controller("Deployment", "web", 5, &json!({"spec": {"minReadySeconds": 10}}));
    it.assert_next("Move: release web-0, release web-1 |");
    it.pod("Deployment", "web-0", "old-1", &released());
    it.pod("Deployment", "web-1", "old-2", &released());
    it.assert_next("Move:  | Deployment `shop/web`: its controller has made no new pod");
    it.pod("Deployment", "web-a", "new-1", &json!({}));
    it.pod("Deployment", "web-b", "new-2", &unready(None));
    it.assert_next("Move:  |");
    it.wait(10);
    it.assert_next("Move: evict web-0 |");
    it.budget("web", 0);
    it.refuse();
    it.assert_next("Move:  | Deployment `shop/web`: disruption budget `shop/web` allows no eviction");
}

#[test]
fn a_stateful_set_loses_one_pod_at_a_time_from_the_highest_ordinal() {
    let mut it = Fixture::draining("StatefulSet", 11, &json!({}));
    it.assert_next("Move: evict web-10 |");
    it.pod("StatefulSet", "web-10", "old-1", &json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    it.assert_next("Move:  | StatefulSet `shop/web`: pod `shop/web-10` is stopping");
    // However long it took to stop, its successor has its own time to come.
    it.wait(1200);
    it.remove("web-10");
    it.assert_next("Move:  | StatefulSet `shop/web`: its controller has made no new pod");
    it.pod("StatefulSet", "web-10", "new-1", &unready(None));
    it.pod("StatefulSet", "web-3", "old-2", &unready(None));
    it.assert_next("Move:  |");
    it.pod("StatefulSet", "web-10", "new-1", &json!({}));
    it.assert_next("Move: evict web-3 |");
}

#[test]
fn a_failing_successor_gets_a_minute_and_a_slow_one_ten() {
    for (node, pod, most_nodes, seconds, reason) in [
        ("new-1", unready(Some("ImagePullBackOff")), 2, 60, "ImagePullBackOff"),
        ("", unschedulable("Insufficient cpu"), 2, 60, "Unschedulable: Insufficient cpu"),
        // The autoscaler may yet add a node.
        ("", unschedulable("Insufficient cpu"), 3, 600, "Unschedulable: Insufficient cpu"),
        ("new-1", unready(Some("ContainerCreating")), 2, 600, "Running"),
    ] {
        let mut it = Fixture::draining("Deployment", 1, &released());
        it.template.most_nodes = most_nodes;
        it.pod("Deployment", "web-a", node, &pod);
        it.wait(seconds - 1);
        it.assert_next("Move:  |");
        it.wait(1);
        let start = "workload-failed: a workload that was healthy does not run on the new nodes: Deployment `shop/web`";
        it.assert_next(&format!("{start}: pod `shop/web-a` is not Ready ({reason})"));
    }
}

#[test]
fn pods_that_were_broken_before_neither_fail_the_move_nor_hide_a_dip() {
    let mut it = Fixture::draining("Deployment", 1, &json!({}));
    it.controller("Deployment", "web", 3, &json!({}));
    it.node("other-1", &json!({}));
    it.pod("Deployment", "web-x", "other-1", &unready(Some("CrashLoopBackOff")));
    it.pod("Deployment", "web-y", "old-2", &unready(Some("CrashLoopBackOff")));
    it.wait(3600);
    it.assert_next("Move: release web-0, evict web-y |");
    it.perform();
    it.remove("web-y");
    it.pod("Deployment", "web-0", "old-1", &released());
    it.pod("Deployment", "web-a", "new-1", &unready(None));
    it.assert_next("Move:  | Deployment `shop/web`: pod `shop/web-a` is not Ready");
    it.pod("Deployment", "web-a", "new-1", &json!({}));
    it.assert_next("Move: evict web-0 |");
}

#[test]
fn a_workload_that_is_scaled_meanwhile_keeps_its_new_number() {
    let mut it = Fixture::draining("Deployment", 1, &json!({}));
    it.controller("Deployment", "web", 2, &json!({}));
    it.pod("Deployment", "web-a", "new-1", &json!({}));
    let round = it.view().drain(&it.migration(), None, true).unwrap().unwrap();
    let [Write::Mark { to, .. }] = &round.writes[..] else { panic!("{round:?}") };
    assert_eq!(json!(to.workloads), json!({"Deployment/shop/web": 2}));

    it.pod("Deployment", "web-0", "old-1", &released());
    it.controller("Deployment", "web", 0, &json!({}));
    it.assert_next("Move: evict web-0 |");
}

#[test]
fn a_successor_that_its_own_rules_or_a_quota_keep_out_gives_way_to_an_eviction() {
    let over_quota = json!({"status": {"conditions": [{"type": "ReplicaFailure", "status": "True", "message": "pods is forbidden: exceeded quota: all"}]}});
    for is_over_quota in [true, false] {
        let mut it = Fixture::draining("Deployment", 1, &released());
        if is_over_quota {
            it.controller("Deployment", "web", 1, &over_quota);
        } else {
            it.pod("Deployment", "web-a", "", &unschedulable("2 node(s) didn't match pod anti-affinity rules"));
        }
        it.assert_next("Move: return web-0 |");
        it.perform();
        it.remove("web-a");
        // The ReplicaSet has not taken it back yet.
        it.pod("Deployment", "web-0", "old-1", &json!({"metadata": {"ownerReferences": null}}));
        it.assert_next("Move: evict web-0 |");
    }
}

#[test]
fn a_pod_that_tolerates_the_cordon_is_moved_once() {
    let tolerant = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    let mut it = Fixture::draining("StatefulSet", 1, &tolerant);
    it.assert_next("Move: evict web-0 |");
    it.perform();
    it.wait(1);
    it.pod("StatefulSet", "web-0", "old-2", &merged(tolerant, &json!({"metadata": {"uid": "next"}})));
    it.assert_next("Soak:");
}

#[test]
fn the_soak_starts_over_for_a_pod_that_blinks_and_ends_only_once_volumes_are_detached() {
    let mut it = Fixture::draining("StatefulSet", 1, &with_claim());
    it.volume(&json!({"spec": {"csi": {"driver": "disks", "volumeHandle": "7"}}}));
    it.pod("StatefulSet", "web-0", "new-1", &with_claim());
    it.assert_next("Soak: cordon old-1, cordon old-2 |");
    let record = json!({"StatefulSet/shop/web": 1});
    let excluded = json!({"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": "true"}}});
    let attached = json!({"status": {"volumesAttached": [{"name": "kubernetes.io/csi/disks^7", "devicePath": ""}]}});
    it.mark_old_nodes(&record, &merged(excluded.clone(), &attached));
    it.wait(59);
    it.pod("StatefulSet", "web-0", "new-1", &merged(with_claim(), &unready(None)));
    it.pod("StatefulSet", "web-0", "new-1", &with_claim());
    it.wait(59);
    it.assert_next("Soak:  | StatefulSet `shop/web` must stay Ready for 1m");
    it.wait(1);
    it.assert_next("Soak:  | volume `disk` is still attached");
    it.mark_old_nodes(&record, &excluded);
    it.assert_next("Done");
}

#[test]
fn new_nodes_get_time_for_what_agents_add_and_none_for_what_nothing_will() {
    for (key, at_once) in [("nvidia.com/gpu.present", "Check:"), ("disk", "would-lose-pods:")] {
        let mut it = Fixture::new();
        it.workload("Deployment", "web", 1, &json!({"spec": {"nodeSelector": {key: "true"}}}));
        it.node("new-1", &json!({}));
        it.assert_next(at_once);
        it.wait(600);
        it.assert_next("would-lose-pods:");
        it.node("new-1", &json!({"metadata": {"labels": {key: "true"}}}));
        it.assert_next("Cordon: cordon old-1, cordon old-2 |");
    }
}

#[test]
fn only_a_move_that_stands_still_is_parked() {
    let mut it = Fixture::draining("StatefulSet", 2, &json!({}));
    it.wait(7200);
    it.assert_next("Move: evict web-1 |");
    it.budget("web", 0);
    it.refuse();
    it.assert_next(
        "not-drained: nothing has moved for 30m (`replace.drain_timeout`): StatefulSet `shop/web`: disruption",
    );
}

#[test]
fn a_released_pod_gets_its_label_back_unless_a_rollout_has_superseded_it() {
    let restore = |it: &Fixture| describe(it.view().restore(&selector("old"), Restore::Marks));
    let mut it = Fixture::draining("Deployment", 1, &released());
    assert_eq!(restore(&it), "Uncordon: return web-0, open old-1, open old-2 | ");
    let owner = json!([{"apiVersion": "", "kind": "ReplicaSet", "name": "web-new", "uid": "", "controller": true}]);
    it.pod(
        "Deployment",
        "web-a",
        "new-1",
        &json!({"metadata": {"labels": {"pod-template-hash": "new"}, "ownerReferences": owner}}),
    );
    assert_eq!(restore(&it), "Uncordon: evict web-0, open old-1, open old-2 | ");
}

#[test]
fn a_pod_whose_successor_cannot_even_be_made_is_never_evicted() {
    let condition = json!({"type": "ReplicaFailure", "status": "True", "message": "serviceaccount not found"});
    let mut it = Fixture::draining("Deployment", 1, &released());
    it.controller("Deployment", "web", 1, &json!({"status": {"conditions": [condition]}}));
    it.assert_next("Move:  | Deployment `shop/web`: it cannot make a pod (serviceaccount not found)");
    it.wait(60);
    it.assert_next("workload-failed:");
}

#[test]
fn a_pending_pod_gets_its_chance_on_the_last_node_that_the_autoscaler_adds() {
    let mut it = Fixture::draining("Deployment", 1, &released());
    it.template.most_nodes = 3;
    it.pod("Deployment", "web-a", "", &unschedulable("Insufficient cpu"));
    for taints in [json!([{"key": "starting", "effect": "NoSchedule"}]), json!([])] {
        it.wait(120);
        it.node("new-3", &json!({"spec": {"taints": taints}}));
        it.assert_next("Move:  |");
    }
    it.wait(60);
    it.assert_next("workload-failed:");
}

#[test]
fn a_stuck_rollout_s_pod_is_not_taken_for_the_successor() {
    let mut it = Fixture::draining("Deployment", 1, &json!({}));
    it.pod("Deployment", "web-x", "new-1", &unready(Some("ImagePullBackOff")));
    it.wait(3600);
    it.perform();
    it.pod("Deployment", "web-0", "old-1", &released());
    it.assert_next("Move:  |");
}

#[test]
fn another_kind_of_controller_owes_a_successor_and_may_scale_down() {
    let mut it = Fixture::draining("ReplicaSet", 3, &json!({}));
    it.assert_next("Move: evict web-0 |");
    it.perform();
    it.remove("web-0");
    it.assert_next("Move:  | ReplicaSet `shop/web`: its controller has made no new pod");
    it.wait(1);
    it.pod("ReplicaSet", "web-a", "new-1", &json!({}));
    it.remove("web-a");
    it.assert_next("Move: evict web-1 |");
}

#[test]
fn a_released_pod_goes_with_its_deployment() {
    let mut it = Fixture::draining("Deployment", 1, &released());
    it.cluster.remove::<k8s_openapi::api::apps::v1::Deployment>("shop/web", it.now);
    it.assert_next("Move: evict web-0 |");
}

#[test]
fn a_pod_s_safe_to_evict_holds_for_its_successor_and_not_for_its_peers() {
    let protected = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}});
    let stopping =
        json!({"annotations": {"poolshim/safe-to-evict": "true"}, "deletionTimestamp": "2026-01-01T00:00:00Z"});
    let mut it = Fixture::draining("StatefulSet", 2, &protected);
    it.wait(1);
    it.pod("StatefulSet", "web-1", "old-2", &json!({"metadata": stopping}));
    it.pod("StatefulSet", "web-1", "old-2", &merged(protected, &json!({"metadata": {"uid": "next"}})));
    it.assert_next("Move:  | StatefulSet `shop/web` forbids an eviction");
    it.pod("StatefulSet", "web-0", "new-1", &json!({}));
    it.assert_next("Move: evict web-1 |");
}

#[test]
fn a_job_that_cannot_start_is_not_waited_for_and_one_that_comes_and_goes_is_no_progress() {
    let job = json!({"spec": {"restartPolicy": "Never"}});
    let mut it = Fixture::draining("Job", 0, &job);
    it.pod("Job", "web-0", "old-1", &merged(job.clone(), &unready(Some("ImagePullBackOff"))));
    it.assert_next("Move: evict web-0 |");
    it.pod("Job", "web-0", "old-1", &job);
    it.wait(1800);
    it.pod("Job", "cron-0", "old-1", &job);
    it.remove("cron-0");
    it.assert_next("not-drained:");
}
