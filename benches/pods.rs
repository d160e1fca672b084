//! The driver of `benches/pods`. It prints figures as `benches/common` reads them, and fails if a move does.
#![expect(clippy::unwrap_used, clippy::print_stdout, reason = "a failure should end the benchmark")]

#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/it/real_clients/kubernetes/control_plane/mod.rs"]
mod control_plane;

use std::{
    env,
    path::PathBuf,
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant},
};

use poolshim::sandbox::{
    Sandbox, Simulated,
    digitalocean::{self, CLUSTERS, DigitalOcean, Switches},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use self::control_plane::{ADMIN_TOKEN, BUDGETS, ControlPlane, DEPLOYMENTS, Kubelets, budget, workload};

const SIZES: [&str; 2] = ["s-4vcpu-8gb", "s-8vcpu-16gb"];
const PODS_IN_A_NAMESPACE: usize = 100;
/// How long a pod takes to start, and to stop.
const POD_TIMES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(1)];

#[derive(Clone, Copy)]
struct Load<'a> {
    nodes: usize,
    deployments: usize,
    replicas: usize,
    /// Each Deployment's `maxUnavailable`.
    budget: &'a Value,
}

struct Cluster {
    sandbox: Arc<Sandbox<DigitalOcean>>,
    kubelets: Kubelets,
    directory: TempDir,
    apps: Vec<String>,
    replicas: usize,
    _plane: ControlPlane,
}

fn programs() -> PathBuf {
    env::var_os("PROGRAMS").expect("run benches/pods").into()
}

async fn until(condition: impl Fn() -> bool) {
    let mut ticks = tokio::time::interval(Duration::from_millis(50));
    while !condition() {
        ticks.tick().await;
    }
}

impl Cluster {
    async fn running(load: Load<'_>) -> Self {
        let (plane, directory) = (ControlPlane::start(&programs()).await, tempfile::tempdir().unwrap());
        let (mut cloud, mut cluster) = (
            DigitalOcean::new(Switches { droplet_limit: 1000, ..Switches::default() }),
            digitalocean::example_cluster(SIZES[0]),
        );
        cluster["node_pools"][0]["count"] = load.nodes.into();
        cloud.seed(&cluster, &[]);
        let (sandbox, kubeconfig) =
            (Arc::new(Sandbox::start(cloud).await.unwrap()), plane.kubeconfig(&json!({"token": ADMIN_TOKEN})));
        std::fs::write(directory.path().join("kubeconfig"), &kubeconfig).unwrap();
        sandbox.with_kubernetes(|kubernetes| {
            (kubernetes.kubeconfig, kubernetes.workloads) = (Some(kubeconfig), [].into());
        });
        let cloud = sandbox.clone();
        let kubelets = Kubelets::start(&plane.api, POD_TIMES, move || {
            cloud.with_kubernetes(|kubernetes| kubernetes.nodes().to_vec())
        });
        until(|| kubelets.are_idle(&sandbox.with(|cloud| cloud.nodes()))).await;

        let apps: Vec<_> = (0..load.deployments).map(|number| format!("app-{number}")).collect();
        // Kubernetes's own controllers slow down with the square of a namespace's size.
        for apps in apps.chunks(PODS_IN_A_NAMESPACE / load.replicas) {
            plane.api.call("POST", "/api/v1/namespaces", json!({"metadata": {"name": apps[0]}})).await;
            let there = |collection: &str| collection.replace("default", &apps[0]);
            for app in apps {
                plane.api.call("POST", &there(DEPLOYMENTS), workload(app, load.replicas, &json!({}))).await;
                plane.api.call("POST", &there(BUDGETS), budget(app, json!({"maxUnavailable": load.budget}))).await;
            }
        }
        let cluster = Self { sandbox, kubelets, directory, apps, replicas: load.replicas, _plane: plane };
        until(|| cluster.is_whole()).await;
        cluster.kubelets.start_counting();
        cluster
    }

    fn is_whole(&self) -> bool {
        self.apps.iter().all(|app| self.kubelets.ready(app) == self.replicas)
    }

    /// From now until no pod is on an old node, and all are Ready.
    async fn time_the_move(&self) -> f64 {
        let began = Instant::now();
        until(|| self.kubelets.pods_on_old_nodes() == 0 && self.is_whole()).await;
        began.elapsed().as_secs_f64()
    }

    fn lowest_ready(&self) -> usize {
        self.apps.iter().map(|app| self.kubelets.record(app).lowest_ready).min().unwrap()
    }

    /// Returns the seconds from the cordon on, and poolshim's CPU seconds and peak megabytes.
    async fn move_with_poolshim(&self) -> [f64; 3] {
        let mut command = Command::new("/usr/bin/time");
        command.args(["--output", "usage", "--format", "%U %S %M"]).arg(env::var_os("POOLSHIM").unwrap());
        command.args(["--state-dir", "state", "replace", "digitalocean", "shop", "web", "--yes", "--set"]);
        command.arg(format!("size={}", SIZES[1])).current_dir(&self.directory).env_clear().kill_on_drop(true);
        command
            .env("POOLSHIM_CLOUDS__DIGITALOCEAN__UPSTREAM", self.sandbox.url())
            .env("DIGITALOCEAN_TOKEN", "any-token");
        // Only the cloud is polled, and the soak comes after the move.
        command.env("POOLSHIM_REPLACE__POLL_INTERVAL", "500ms").env("POOLSHIM_REPLACE__SOAK", "1s");
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap());
        let mut line = String::new();
        while !line.contains("cordon the nodes of") {
            assert_ne!(log.read_line(&mut line).await.unwrap(), 0, "{line}");
        }
        let ended = async {
            let mut rest = Vec::new();
            tokio::io::copy(&mut log, &mut rest).await.unwrap();
            assert!(child.wait().await.unwrap().success(), "{}", String::from_utf8_lossy(&rest));
        };
        let (seconds, ()) = tokio::join!(self.time_the_move(), ended);
        assert_eq!(self.lowest_ready(), self.replicas, "ready pods dipped");

        let usage = std::fs::read_to_string(self.directory.path().join("usage")).unwrap();
        let usage: Vec<f64> = usage.split_whitespace().map(|figure| figure.parse().unwrap()).collect();
        [seconds, usage[0] + usage[1], usage[2] / 1024.0]
    }

    async fn move_with_kubectl(&self, nodes: usize) -> f64 {
        let path = format!("{CLUSTERS}/{}/node_pools", self.sandbox.with(|cloud| cloud.clusters[0].id.clone()));
        let pool = json!({"name": "new", "size": SIZES[1], "count": nodes});
        digitalocean::client(&self.sandbox.url()).send("POST", &path, &pool).await.unwrap().success().unwrap();
        until(|| self.kubelets.are_idle(&self.sandbox.with(|cloud| cloud.nodes()))).await;

        let mut command = Command::new(programs().join("kubectl"));
        command.args([
            "--kubeconfig",
            "kubeconfig",
            "drain",
            "--ignore-daemonsets",
            "--selector",
            "doks.digitalocean.com/node-pool=web",
        ]);
        command.current_dir(&self.directory).env_clear().env("HOME", self.directory.path()).kill_on_drop(true);
        let drained = async {
            let output = command.output().await.unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        };
        tokio::join!(self.time_the_move(), drained).0
    }
}

#[tokio::test]
#[ignore = "a benchmark: benches/pods"]
async fn speed() {
    for (deployments, budget) in [(10, json!(1)), (4, json!("25%")), (50, json!(1))] {
        let load = Load { nodes: 8, deployments, replicas: 100 / deployments, budget: &budget };
        let row = format!("{deployments} x {}, budget {}", load.replicas, budget.to_string().trim_matches('"'));
        let cluster = Cluster::running(load).await;
        println!("\n{row} (s)\tkubectl\t{}", cluster.move_with_kubectl(load.nodes).await);
        println!("{row}: lowest\tkubectl\t{}", cluster.lowest_ready());
        drop(cluster);
        let cluster = Cluster::running(load).await;
        println!("{row} (s)\tpoolshim\t{}", cluster.move_with_poolshim().await[0]);
        println!("{row}: lowest\tpoolshim\t{}", cluster.lowest_ready());
    }
}

#[tokio::test]
#[ignore = "a benchmark: benches/pods"]
async fn growth() {
    for pods in [1000, 10_000] {
        let load = Load { nodes: pods / 80, deployments: pods / 10, replicas: 10, budget: &json!(1) };
        let figures = Cluster::running(load).await.move_with_poolshim().await;
        for (row, figure) in ["the move (s)", "CPU (s)", "peak memory (MB)"].iter().zip(figures) {
            println!("\n{row}\t{pods}\t{figure}");
        }
    }
}
