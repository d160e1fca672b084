//! Real Terraform under `poolshim run` resizes DigitalOcean's default pool.

use poolshim::sandbox::digitalocean::{self, CLUSTERS, DigitalOcean};

use super::{super::terraform::Project, *};
use crate::support::{Finished, assert_contains, writes};

const SIZES: [&str; 3] = ["s-1vcpu-2gb", "s-2vcpu-4gb", "s-4vcpu-8gb"];

struct World {
    project: Project,
    cluster: Cluster<DigitalOcean>,
    _plane: ControlPlane,
}

/// A pod spec that keeps to the pool, with `more`.
fn on_web(more: &Value) -> Value {
    let mut spec = json!({"nodeSelector": {"doks.digitalocean.com/node-pool": "web"}});
    json_patch::merge(&mut spec, more);
    spec
}

impl World {
    async fn start() -> Self {
        Self::with_nodes(3).await
    }

    /// The pool has the middle size.
    async fn with_nodes(count: u32) -> Self {
        let (mut project, plane) = tokio::join!(Project::applied("terraform"), control_plane());
        project.workspace.variables.push(("TF_VAR_web_count", count.to_string()));
        let cluster = Cluster::join(&plane, project.sandbox.clone(), &json!({"token": ADMIN_TOKEN})).await;
        let world = Self { project, cluster, _plane: plane };
        world.apply(SIZES[1]).await.succeeded();
        world.cluster.settle().await;
        world
    }

    async fn apply(&self, size: &str) -> Finished {
        let finished = self.project.workspace.apply(&[&format!("-var=web_size={size}")]).await;
        assert!(!finished.stderr.contains(ADMIN_TOKEN));
        finished
    }

    fn pool(&self) -> digitalocean::Pool {
        let cluster = self.project.cluster();
        assert_eq!(cluster.pools.len(), 2, "{cluster:#?}");
        cluster.pool("web").unwrap().clone()
    }

    async fn assert_plan_is_refused(&self, size: &str, words: &[&str]) {
        let before = writes(&self.project.sandbox).len();
        self.project.workspace.wrapped(&["plan", &format!("-var=web_size={size}")]).await.failed_with(words);
        self.apply(size).await.failed_with(words);
        assert_eq!(writes(&self.project.sandbox).len(), before);
    }

    async fn assert_is_rolled_back(&self, words: &[&str]) -> Finished {
        let (before, finished) = (self.pool(), self.apply(SIZES[2]).await);
        finished.failed_with(&[words, &["rolled back"]].concat());
        assert_eq!((self.pool().id, self.pool().ready()), (before.id, 3));
        finished
    }

    async fn set_taints(&self, taints: Value) {
        let path = format!("{CLUSTERS}/{}/node_pools/{}", self.project.before.id, self.pool().id);
        let cloud = digitalocean::client(&self.project.sandbox.url());
        cloud.send("PUT", &path, &json!({"taints": taints})).await.unwrap().success().unwrap();
        self.cluster.settle().await;
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn applications_keep_serving_while_their_pool_is_resized() {
    let world = World::start().await;
    let (cluster, plain) = (&world.cluster, on_web(&json!({})));
    let with_strategy = |name, strategy| {
        let mut deployment = workload(name, 3, &plain);
        deployment["spec"]["strategy"] = strategy;
        deployment
    };
    for deployment in [
        workload("three", 3, &plain),
        workload("one", 1, &plain),
        workload("budgeted", 1, &plain),
        workload("tolerant", 1, &on_web(&json!({"tolerations": [{"operator": "Exists"}]}))),
        with_strategy("recreate", json!({"type": "Recreate"})),
        with_strategy("no-surge", json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}})),
    ] {
        cluster.deploy(DEPLOYMENTS, deployment).await;
    }
    cluster.api.call("POST", BUDGETS, budget("budgeted", json!({"minAvailable": 1}))).await;
    cluster.deploy(STATEFUL_SETS, workload("database", 3, &plain)).await;
    let specs = async || {
        let deployments = cluster.api.list(DEPLOYMENTS).await;
        deployments.iter().map(|found| json!([found["spec"], found["metadata"]["generation"]])).collect::<Vec<_>>()
    };
    let before = specs().await;

    world.apply(SIZES[2]).await.printed(&[
        "0 added, 1 changed, 0 destroyed",
        "StatefulSet `default/database` has one pod down at a time",
        "its strategy is `Recreate`",
        "No gap for Deployment `default/budgeted`, Deployment `default/one`, Deployment `default/three`",
    ]);
    assert_eq!(world.pool().size, SIZES[2]);
    let floors = [
        ("three", 3, 3),
        ("one", 1, 1),
        ("budgeted", 1, 1),
        ("database", 3, 2),
        ("recreate", 3, 2),
        ("no-surge", 3, 2),
    ];
    cluster.assert_kept_serving(&floors).await;
    assert_eq!(["recreate", "no-surge", "three"].map(|name| cluster.kubelets.record(name).most_pods), [3, 3, 4]);
    eventually("the pod that tolerates every taint", || (cluster.kubelets.ready("tolerant") == 1).then_some(())).await;
    assert_eq!(specs().await, before);
    world.project.workspace.assert_plan_is_empty(&["-var=web_size=s-4vcpu-8gb"]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_pool_that_cannot_run_the_applications_is_refused_or_rolled_back() {
    let mut world = World::start().await;
    let cluster = &world.cluster;
    let requests =
        json!({"containers": [{"name": "app", "image": "app", "resources": {"requests": {"memory": "3Gi"}}}]});
    cluster.deploy(DEPLOYMENTS, workload("large", 3, &requests)).await;
    world.assert_plan_is_refused(SIZES[0], &["no room for Deployment `default/large`", "3Gi of `memory`"]).await;

    world.set_taints(json!([{"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}])).await;
    world.assert_plan_is_refused(SIZES[2], &["default/large", "does not tolerate", "`dedicated`"]).await;
    world.set_taints(json!([])).await;
    cluster.assert_kept_serving(&[("large", 3, 3)]).await;
    cluster.clear().await;

    let node = world.pool().nodes[0].name.clone();
    cluster.api.call("PATCH", &format!("{NODES}/{node}"), json!({"metadata": {"labels": {"disk": "fast"}}})).await;
    for (key, value) in [("node.kubernetes.io/instance-type", SIZES[1]), ("disk", "fast")] {
        cluster.deploy(DEPLOYMENTS, workload("choosy", 1, &json!({"nodeSelector": {key: value}}))).await;
        world.assert_plan_is_refused(SIZES[2], &["default/choosy", "could never be scheduled", key]).await;
        cluster.assert_kept_serving(&[("choosy", 1, 1)]).await;
        cluster.clear().await;
    }

    let on_node = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let (storage, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteOnce"]));
    let volume = json!({"capacity": storage, "accessModes": modes, "local": {"path": "/mnt/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}}});
    cluster.api.call("POST", VOLUMES, json!({"metadata": {"name": "disk"}, "spec": volume})).await;
    let mut stateful = workload("local", 1, &json!({}));
    stateful["spec"]["volumeClaimTemplates"] =
        json!([{"metadata": {"name": "data"}, "spec": {"accessModes": modes, "resources": {"requests": storage}}}]);
    cluster.deploy(STATEFUL_SETS, stateful).await;
    world
        .assert_plan_is_refused(SIZES[2], &["volume `disk`", "StatefulSet `default/local`", "poolshim/safe-to-delete"])
        .await;
    cluster.assert_kept_serving(&[("local", 1, 1)]).await;
    cluster.clear().await;

    world.project.workspace.variables.push(("POOLSHIM_REPLACE__START_TIMEOUT", "50s".into()));
    let cluster = &world.cluster;
    let crashing = |name| {
        let mut crashing = workload(name, 3, &on_web(&json!({})));
        crashing["spec"]["template"]["metadata"]["annotations"] = json!({CRASHES: "true"});
        crashing
    };
    cluster.deploy(DEPLOYMENTS, workload("sound", 2, &on_web(&json!({})))).await;
    cluster.deploy(DEPLOYMENTS, crashing("fragile")).await;
    cluster.deploy(STATEFUL_SETS, crashing("brittle")).await;
    let failed = world.assert_is_rolled_back(&["does not run on the new nodes", "CrashLoopBackOff"]).await;
    assert_contains(&failed.stderr, &["poolshim: waiting: ", "pod `default/brittle-2` is not Ready"]);
    let floors = [("sound", 2, 2), ("fragile", 3, 3), ("brittle", 3, 2)];
    cluster.assert_kept_serving(&floors).await;

    world.project.workspace.variables.push(("POOLSHIM_REPLACE__READY_TIMEOUT", "10s".into()));
    world.project.sandbox.with_kubernetes(|kubernetes| kubernetes.new_nodes_stay_tainted = true);
    world.assert_is_rolled_back(&["still has the taint `readiness.k8s.io/"]).await;
    world.cluster.assert_kept_serving(&floors).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn six_nodes_are_replaced_in_an_account_with_room_for_two_more() {
    let world = World::with_nodes(6).await;
    let (cluster, sandbox) = (&world.cluster, &world.project.sandbox);
    cluster.deploy(DEPLOYMENTS, workload("web", 6, &on_web(&json!({})))).await;
    cluster.api.call("POST", BUDGETS, budget("web", json!({"maxUnavailable": 0}))).await;
    cluster.deploy(STATEFUL_SETS, workload("database", 3, &on_web(&json!({})))).await;
    let all = cluster.machines().len();
    sandbox.with(|cloud| {
        cloud.switches.droplet_limit = all + 2;
        cloud.capacity.restart();
    });

    world.apply(SIZES[2]).await.printed(&["0 added, 1 changed, 0 destroyed", "3 batches", "at most 8 nodes"]);
    assert_eq!((world.pool().size.as_str(), world.pool().ready()), (SIZES[2], 6));
    let ready = sandbox.with(|cloud| (cloud.capacity.lowest(), cloud.capacity.counts().max()));
    assert_eq!(ready, (all, Some(all + 2)));
    cluster.assert_kept_serving(&[("web", 6, 6), ("database", 3, 2)]).await;
    let plan = ["plan", "-detailed-exitcode", &format!("-var=web_size={}", SIZES[2])];
    world.project.workspace.wrapped(&plan).await.succeeded();
}
