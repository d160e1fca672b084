use serde_json::{Value, json};

use crate::kubernetes::{
    Taint,
    fixture::{Fixture, merged, with_claim},
};

const NO_GAP: &str = "moves with no gap";

/// The refusal, or what is said of each workload.
fn verdict(fixture: &Fixture) -> String {
    match fixture.view().forecast(&fixture.migration()) {
        Ok(prospects) => prospects.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"),
        Err(problem) => format!("{}: {problem}", problem.code.name()),
    }
}

#[track_caller]
fn assert_says(fixture: &Fixture, words: &str) {
    assert!(verdict(fixture).contains(words), "no {words:?} in {:?}", verdict(fixture));
}

fn with(kind: &str, replicas: usize, pod: &Value) -> Fixture {
    let mut fixture = Fixture::new();
    fixture.workload(kind, "web", replicas, pod);
    fixture
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn requesting(resource: &str, amount: &str) -> Value {
    json!({"spec": {"containers": [{"name": "a", "resources": {"requests": {resource: amount}}}]}})
}

fn term(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
}

#[test]
fn each_kind_of_pod_gets_its_treatment() {
    let host_path = |path: Value, read_only| {
        let mounts = json!([{"name": "host", "mountPath": "/a", "readOnly": read_only}]);
        json!({"spec": {"volumes": [{"name": "host", "hostPath": path}], "containers": [{"name": "a", "volumeMounts": mounts}]}})
    };
    let (folder, job) = (host_path(json!({"path": "/srv"}), false), json!({"spec": {"restartPolicy": "Never"}}));
    let (autoscaler, ours) =
        ("cluster-autoscaler.kubernetes.io/safe-to-evict", annotated("poolshim/safe-to-evict", " True"));
    for (kind, pod, words) in [
        ("Deployment", json!({"spec": {"volumes": [{"name": "a", "emptyDir": {}}]}}), NO_GAP),
        ("Deployment", with_claim(), "a volume that only one node can mount"),
        ("Deployment", json!({"spec": {"tolerations": [{"operator": "Exists"}]}}), "tolerates a cordon"),
        ("Deployment", json!({"status": {"conditions": []}}), "restarts: it is not Ready now"),
        ("StatefulSet", json!({}), "one pod down at a time"),
        ("ReplicaSet", json!({}), "only a Deployment can have an extra pod"),
        ("Job", job.clone(), "holds the move up"),
        ("Job", merged(job.clone(), &annotated(autoscaler, "false")), "holds the move up"),
        ("Job", merged(job, &ours), "its work starts over"),
        ("Deployment", annotated(autoscaler, "false"), "would-lose-pods: Deployment `shop/web` forbids an eviction"),
        ("Deployment", annotated("karpenter.sh/do-not-disrupt", "true"), "`karpenter.sh/do-not-disrupt`"),
        ("Deployment", merged(annotated(autoscaler, "false"), &ours), NO_GAP),
        ("Deployment", folder.clone(), "would-lose-data: Deployment `shop/web` writes to `/srv`"),
        ("Deployment", merged(folder.clone(), &annotated(autoscaler, "true")), NO_GAP),
        ("StatefulSet", merged(folder, &json!({"metadata": {"namespace": "kube-system"}})), "one pod down"),
        ("Deployment", host_path(json!({"path": "/srv"}), true), NO_GAP),
        ("Deployment", host_path(json!({"path": "/run/a.sock", "type": "Socket"}), false), NO_GAP),
        ("StatefulSet", json!({"metadata": {"ownerReferences": null}}), "evict_unmanaged_pods"),
    ] {
        assert_says(&with(kind, 2, &pod), words);
    }
    assert_says(&with("StatefulSet", 1, &json!({})), "restarts");
    let mut fixture = with("StatefulSet", 1, &json!({"metadata": {"ownerReferences": null}}));
    fixture.settings.evict_unmanaged_pods = true;
    assert_says(&fixture, "Pod `shop/web-0` is stopped: no controller brings it back");
    for (kind, pod) in [
        ("DaemonSet", json!({})),
        ("Node", annotated("kubernetes.io/config.mirror", "a")),
        ("Job", json!({"status": {"phase": "Succeeded"}})),
    ] {
        assert_eq!(verdict(&with(kind, 2, &pod)), "");
    }
}

#[test]
fn an_extra_pod_is_started_only_where_nothing_rules_it_out() {
    for (spec, words) in [
        (json!({"strategy": {"type": "Recreate"}}), "`Recreate`"),
        (json!({"strategy": {"rollingUpdate": {"maxSurge": "0%"}}}), "`maxSurge` is 0"),
        (json!({"template": {"spec": {"containers": [], "nodeName": "old-1"}}}), "only on node `old-1`"),
    ] {
        let mut fixture = with("Deployment", 2, &json!({}));
        fixture.controller("Deployment", "web", 2, &json!({"spec": spec}));
        assert_says(&fixture, words);
    }

    let mut fixture = with("Deployment", 2, &with_claim());
    fixture.volume(&json!({"spec": {"accessModes": ["ReadWriteMany"]}}));
    fixture.service(&json!({"pod-template-hash": "abc"}));
    assert_says(&fixture, "selects on `pod-template-hash`");
    fixture.service(&json!({"pod-template-hash": "another"}));
    assert_says(&fixture, NO_GAP);
    let peer = json!({"podSelector": {"matchLabels": {"pod-template-hash": "abc"}}});
    fixture.network_policy(&json!({"podSelector": {}, "ingress": [{"from": [peer]}]}));
    assert_says(&fixture, "selects on `pod-template-hash`");

    let mut fixture = with("StatefulSet", 2, &json!({}));
    fixture.budget("web", 0);
    assert_says(&fixture, "holds the move up: disruption budget `shop/web` allows no eviction");
}

#[test]
fn only_a_pod_that_needs_what_the_new_nodes_are_sure_to_lack_is_stranded() {
    let select = |key: &str, value: &str| json!({"spec": {"nodeSelector": {key: value}}});
    let affinity = |terms: Value| json!({"spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}}});
    let by_name = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["old-1"]}]}]);
    for (pod, is_stranded) in [
        (select("tier", "web"), false),
        (select("kubernetes.io/os", "linux"), false),
        (select("gpu.cloud.example/model", "a"), false),
        (select("pool", "old"), true),
        (select("kubernetes.io/hostname", "old-1"), true),
        (select("node.kubernetes.io/instance-type", "medium"), true),
        (select("disk", "by-hand"), true),
        (select("node-role.kubernetes.io/ingress", "by-hand"), true),
        (merged(select("disk", "by-hand"), &annotated("poolshim/safe-to-evict", "true")), false),
        (merged(select("disk", "by-hand"), &json!({"status": {"conditions": []}})), false),
        (affinity(json!([term("node.kubernetes.io/instance-type", "In", &["medium", "large"])])), false),
        (affinity(json!([term("pool", "In", &["old"]), term("tier", "Exists", &[])])), false),
        (affinity(json!([term("pool", "NotIn", &["other"])])), false),
        (affinity(by_name), true),
    ] {
        let verdict = verdict(&with("Deployment", 1, &pod));
        assert_eq!(verdict.contains("could never be scheduled"), is_stranded, "{pod}: {verdict}");
    }

    let mut fixture = with("Deployment", 1, &select("disk", "by-hand"));
    fixture.node("other-1", &json!({"metadata": {"labels": {"disk": "by-hand"}}}));
    assert_says(&fixture, "no gap: it goes to another pool, since it selects on a `disk`");
}

#[test]
fn a_taint_strands_the_pods_that_do_not_tolerate_it() {
    for (effect, toleration, words) in [
        ("NoSchedule", json!({"key": "other", "operator": "Exists"}), "taint `dedicated`"),
        ("NoSchedule", json!({"key": "dedicated", "value": "cpu"}), "taint `dedicated`"),
        ("NoExecute", json!({"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}), "taint `dedicated`"),
        ("NoExecute", json!({"key": "dedicated", "value": "gpu"}), NO_GAP),
        ("PreferNoSchedule", json!({"key": "other"}), NO_GAP),
    ] {
        let mut fixture = with("Deployment", 1, &json!({"spec": {"tolerations": [toleration]}}));
        fixture.template.taints.push(Taint { key: "dedicated".into(), value: "gpu".into(), effect: effect.into() });
        assert_says(&fixture, words);
    }
}

#[test]
fn requests_are_refused_only_if_no_packing_could_hold_them() {
    for (replicas, resource, amount, words) in [
        (2, "memory", "4Gi", NO_GAP),
        (1, "memory", "4097Mi", ": 0 of "),
        (3, "memory", "2500Mi", "2 of 3 pods that request 2500Mi of `memory` or more would fit"),
        (5, "cpu", "1", "4 of 5 pods"),
        (2, "nvidia.com/gpu", "1", NO_GAP),
    ] {
        assert_says(&with("Deployment", replicas, &requesting(resource, amount)), words);
    }

    for (priority, words) in [(0, "1 of 2 pods"), (-1, NO_GAP)] {
        let mut fixture = with("Deployment", 2, &requesting("memory", "3Gi"));
        fixture.node("new-1", &json!({}));
        let squatter = merged(requesting("memory", "3Gi"), &json!({"spec": {"priority": priority}}));
        fixture.pod("Deployment", "squatter-0", "new-1", &squatter);
        assert_says(&fixture, words);
    }

    let mut fixture = with("Deployment", 2, &requesting("memory", "3Gi"));
    fixture.workload("Deployment", "cache", 3, &requesting("memory", "1Gi"));
    assert_says(&fixture, "need 9Gi of `memory`, and the nodes that are left would have 8Gi");
    fixture.template.most_nodes = 3;
    assert_says(&fixture, NO_GAP);
    // A node of the new type shows that less than the whole machine is there for pods.
    let model = json!({"metadata": {"labels": {"node.kubernetes.io/instance-type": "large"}}, "status": {"allocatable": {"memory": "2Gi"}}});
    fixture.node("other-1", &model);
    assert_says(&fixture, ": 0 of ");
}

#[test]
fn a_volume_that_only_the_old_nodes_have_is_refused_whether_or_not_a_pod_uses_it() {
    let on = |term: Value, more: Value| {
        merged(json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}}), &more)
    };
    let (host, local) = (term("kubernetes.io/hostname", "In", &["old-1"]), json!({"spec": {"local": {"path": "/a"}}}));
    for (volume, is_doomed) in [
        (on(host.clone(), local.clone()), true),
        (on(host.clone(), json!({})), true),
        (on(term("tier", "In", &["web"]), local.clone()), true),
        (on(term("kubernetes.io/hostname", "In", &["other-1"]), local), false),
        (on(term("tier", "In", &["web"]), json!({})), false),
        (on(host.clone(), json!({"status": {"phase": "Available"}})), false),
        (on(host, annotated("poolshim/safe-to-delete", "true")), false),
    ] {
        let mut fixture = Fixture::new();
        fixture.volume(&volume);
        assert_eq!(verdict(&fixture).starts_with("would-lose-data: volume `disk`"), is_doomed, "{volume}");
    }

    let mut fixture = with("StatefulSet", 1, &with_claim());
    fixture.volume(&on(term("topology.kubernetes.io/zone", "In", &["a"]), json!({})));
    assert_says(&fixture, "restarts");
    fixture.template.labels.insert("topology.kubernetes.io/zone".into(), "b".into());
    assert_says(&fixture, "its volume needs a `topology.kubernetes.io/zone`");
}
