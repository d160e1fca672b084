use std::{sync::Arc, time::Duration};

use poolshim::sandbox::{
    Sandbox,
    digitalocean::{CLUSTERS, Cluster, DigitalOcean, Pool, Switches, client},
};
use serde_json::json;

use super::workspace::Workspace;
use crate::{
    digitalocean::{HOLD, LARGE, SMALL, home, node_ids},
    support::{Finished, Poolshim, TOKEN, eventually},
};

pub const CLUSTER: &str = "digitalocean_kubernetes_cluster.shop";
pub const LARGE_WEB: &str = "-var=web_size=s-2vcpu-4gb";
pub const LARGE_JOBS: &str = "-var=jobs_size=s-2vcpu-4gb";

/// `tests/clients/terraform/main.tf`, applied without poolshim, its autoscaled pool since grown to three.
pub struct Project {
    pub workspace: Workspace,
    pub sandbox: Arc<Sandbox<DigitalOcean>>,
    pub before: Cluster,
}

pub async fn sandbox() -> Sandbox<DigitalOcean> {
    let switches =
        Switches { boot_time: Duration::from_secs(1), autoscaler_shrinks_idle_pools: true, ..Switches::default() };
    Sandbox::start(DigitalOcean::new(switches)).await.unwrap()
}

impl Project {
    pub async fn applied(program: &str) -> Self {
        let sandbox = sandbox().await;
        let workspace = Workspace::new(program, &sandbox.url());
        workspace.write("main.tf", include_str!("../../clients/terraform/main.tf"));
        workspace.set_up().await;

        let cluster = || sandbox.with(|cloud| cloud.clusters[0].clone());
        let jobs = format!("{CLUSTERS}/{}/node_pools/{}", cluster().id, cluster().pools[1].id);
        sandbox.with(|cloud| cloud.clusters[0].pools[1].idle = false);
        client(&sandbox.url()).send("PUT", &jobs, &json!({"count": 3})).await.unwrap().success().unwrap();
        eventually("the pool to grow", || (cluster().pools[1].ready() == 3).then_some(())).await;
        sandbox.with(|cloud| cloud.capacity.restart());
        Self { workspace, before: cluster(), sandbox: Arc::new(sandbox) }
    }

    async fn serve(&self, settings: &str) -> Poolshim {
        home(&self.sandbox, &format!("{settings}\nreplace.poll_interval = '200ms'")).serve().await
    }

    async fn apply(&self, url: &str, arguments: &[&str]) -> Finished {
        self.through(url, &[&["apply", "-auto-approve"], arguments].concat()).await
    }

    async fn through(&self, url: &str, arguments: &[&str]) -> Finished {
        Finished::of(self.workspace.plain_command(arguments).env("DIGITALOCEAN_API_URL", url)).await
    }

    async fn assert_plan_is_empty(&self, poolshim: &Poolshim, arguments: &[&str]) {
        for url in [poolshim.url(), self.sandbox.url()] {
            self.through(&url, &[&["plan", "-detailed-exitcode"], arguments].concat()).await.succeeded();
        }
        poolshim.home.run(&["ops", "wait", "digitalocean"]).await.succeeded();
        poolshim.assert_never_wrote(TOKEN);
    }

    pub fn cluster(&self) -> Cluster {
        self.sandbox.with(|cloud| cloud.clusters[0].clone())
    }

    /// The same cluster, never short of nodes; a pool that keeps its size keeps its id and nodes.
    #[track_caller]
    pub fn assert_sizes(&self, sizes: [&str; 2]) {
        let cluster = self.cluster();
        assert_eq!((&cluster.id, cluster.pools.len()), (&self.before.id, 2));
        for (old, size) in self.before.pools.iter().zip(sizes) {
            let now = cluster.pool(&old.name).unwrap();
            assert_eq!((now.size.as_str(), now.ready()), (size, old.ready()));
            assert_eq!((now.id == old.id, node_ids(now) == node_ids(old)), (size == old.size, size == old.size));
        }
        let (lowest, deleted) = self.sandbox.with(|cloud| (cloud.capacity.lowest(), cloud.deleted_clusters.len()));
        assert_eq!((lowest, deleted), (self.before.pools.iter().map(Pool::ready).sum(), 0));
    }

    /// Nothing has gone and the job cannot end well, until `ops release`.
    async fn assert_held_until_released(&self, poolshim: &Poolshim) {
        self.assert_sizes([SMALL, SMALL]);
        poolshim.home.run(&["ops", "wait"]).await.failed_with(&["held"]);
        poolshim
            .home
            .run(&["ops", "release", "digitalocean", &self.before.id, "--yes", "--destroy-cluster"])
            .await
            .succeeded();
        poolshim.home.run(&["ops", "wait"]).await.succeeded();
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn without_poolshim_a_new_size_destroys_the_cluster() {
    let project = Project::applied("terraform").await;
    project.apply(&project.sandbox.url(), &[LARGE_WEB]).await.succeeded();
    assert_ne!(project.cluster().id, project.before.id);
    assert_eq!(project.sandbox.with(|cloud| cloud.capacity.lowest()), 0);
}

async fn resize_the_default_pool(program: &str) {
    let project = Project::applied(program).await;
    let poolshim = project.serve(HOLD).await;
    project.apply(&poolshim.url(), &[LARGE_WEB]).await.succeeded();
    project.assert_sizes([LARGE, SMALL]);
    project.assert_plan_is_empty(&poolshim, &[LARGE_WEB]).await;

    // State has the new pool's own id, so a change without poolshim reaches it.
    project.apply(&project.sandbox.url(), &[LARGE_WEB, "-var=web_count=3"]).await.succeeded();
    assert_eq!(project.cluster().pool("web").unwrap().ready(), 3);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn hold_resizes_the_default_pool_in_one_apply() {
    resize_the_default_pool("terraform").await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn hold_does_the_same_for_opentofu() {
    resize_the_default_pool("tofu").await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn hold_resizes_a_separate_pool_without_a_gap() {
    let project = Project::applied("terraform").await;
    let poolshim = project.serve(HOLD).await;
    project.apply(&poolshim.url(), &[LARGE_JOBS]).await.succeeded();
    project.assert_sizes([SMALL, LARGE]);
    project.assert_plan_is_empty(&poolshim, &[LARGE_JOBS]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_misspelt_size_fails_clearly_and_a_new_poolshim_applies_the_correction() {
    let project = Project::applied("terraform").await;
    let mut poolshim = project.serve(HOLD).await;
    for (mistake, correction, sizes) in [
        (vec!["-var=web_size=s-2vpcu-4gb"], vec![LARGE_WEB], [LARGE, SMALL]),
        (vec![LARGE_WEB, "-var=jobs_size=s-2vpcu-4gb"], vec![LARGE_WEB, LARGE_JOBS], [LARGE, LARGE]),
    ] {
        project.apply(&poolshim.url(), &mistake).await.failed_with(&["did you mean `s-2vcpu-4gb`", "still held"]);
        poolshim.home.run(&["ops", "wait"]).await.failed_with(&["held"]);
        poolshim = project.serve(HOLD).await;
        project.apply(&poolshim.url(), &correction).await.succeeded();
        project.assert_sizes(sizes);
        project.assert_plan_is_empty(&poolshim, &correction).await;
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn an_apply_whose_poolshim_is_killed_halfway_is_finished_by_the_next() {
    let project = Project::applied("terraform").await;
    let mut poolshim = project.serve(HOLD).await;
    project.sandbox.with(|cloud| cloud.switches.stuck_size = Some(LARGE.to_owned()));
    let url = poolshim.url();
    let kill = async {
        eventually("the new pool", || (project.cluster().pools.len() == 3).then_some(())).await;
        poolshim.child.kill().await.unwrap();
    };
    tokio::join!(project.apply(&url, &[LARGE_WEB]), kill).0.failed_with(&["Error creating Kubernetes cluster"]);

    project.sandbox.with(DigitalOcean::unstick);
    let poolshim = project.serve(HOLD).await;
    project.apply(&poolshim.url(), &[LARGE_WEB]).await.succeeded();
    project.assert_sizes([LARGE, SMALL]);
    project.assert_plan_is_empty(&poolshim, &[LARGE_WEB]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn under_hold_destroy_deletes_nothing_until_release() {
    let project = Project::applied("terraform").await;
    let poolshim = project.serve(HOLD).await;
    project.apply(&poolshim.url(), &["-destroy"]).await.succeeded();
    project.assert_held_until_released(&poolshim).await;
    assert!(project.sandbox.with(|cloud| cloud.clusters.is_empty()));
}

async fn recreate_the_cluster(argument: &str, words: &[&str]) {
    let project = Project::applied("terraform").await;
    let poolshim = project.serve(HOLD).await;
    project.apply(&poolshim.url(), &[argument]).await.failed_with(&[words, &["poolshim ops release"]].concat());
    project.assert_held_until_released(&poolshim).await;
    project.apply(&poolshim.url(), &[argument]).await.succeeded();
    assert_ne!(project.cluster().id, project.before.id);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn under_hold_a_region_change_deletes_nothing_until_release() {
    recreate_the_cluster("-var=region=fra1", &["`region` from `sgp1` to `fra1`"]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn under_hold_replace_deletes_nothing_until_release() {
    recreate_the_cluster(&format!("-replace={CLUSTER}"), &["-replace"]).await;
}

/// Sets `create_before_destroy` on the cluster, with more of its arguments.
fn create_before_destroy(project: &Project, arguments: &str) {
    let lifecycle = format!("  {arguments}\n  lifecycle {{ create_before_destroy = true }}\n");
    project.workspace.edit("main.tf", "  name    = \"shop\"\n", &lifecycle);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn under_hold_create_before_destroy_with_the_same_name_deletes_nothing_until_release() {
    let project = Project::applied("terraform").await;
    let poolshim = project.serve(HOLD).await;
    create_before_destroy(&project, "name = \"shop\"");
    project.apply(&poolshim.url(), &[LARGE_WEB]).await.failed_with(&["already exists"]);
    project.assert_held_until_released(&poolshim).await;
    assert_eq!(project.cluster().pools.iter().map(|pool| &pool.name).collect::<Vec<_>>(), ["web"]);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn under_hold_create_before_destroy_with_a_new_name_keeps_the_old_cluster_until_release() {
    let project = Project::applied("terraform").await;
    let poolshim = project.serve(HOLD).await;
    create_before_destroy(&project, "name = \"shop-2\"");
    project.apply(&poolshim.url(), &[LARGE_WEB]).await.succeeded();
    project.assert_held_until_released(&poolshim).await;
    assert_eq!(
        project.sandbox.with(|cloud| (cloud.clusters.len(), cloud.clusters[0].name.clone())),
        (1, "shop-2".to_owned())
    );
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn by_default_a_size_change_stops_with_advice_and_other_changes_work() {
    let project = Project::applied("terraform").await;
    let poolshim = project.serve("").await;
    for argument in [LARGE_WEB, LARGE_JOBS, "-destroy"] {
        project.apply(&poolshim.url(), &[argument]).await.failed_with(&[
            "Nothing was changed",
            "--deletes hold",
            "--deletes forward",
        ]);
        project.assert_sizes([SMALL, SMALL]);
    }
    project.assert_plan_is_empty(&poolshim, &[]).await;
    project.apply(&poolshim.url(), &["-var=web_count=3"]).await.succeeded();
    assert_eq!(project.cluster().pool("web").unwrap().ready(), 3);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn under_forward_destroy_destroys() {
    let project = Project::applied("terraform").await;
    let poolshim = project.serve("cloud.deletes = 'forward'").await;
    project.apply(&poolshim.url(), &["-destroy"]).await.succeeded();
    assert!(project.sandbox.with(|cloud| cloud.clusters.is_empty()));
}
