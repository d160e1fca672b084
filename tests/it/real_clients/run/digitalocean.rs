use poolshim::sandbox::{
    Effect, Fault,
    digitalocean::{CLUSTERS, DigitalOcean, client},
};
use serde_json::json;

use super::{super::terraform::sandbox, *};
use crate::support::TOKEN;

const PROVIDER: (&str, &str) = ("digitalocean/digitalocean", "1.20.0");
const OUTPUTS: &str = "output \"ids\" {\n value = [digitalocean_kubernetes_cluster.shop.node_pool[0].id, digitalocean_kubernetes_node_pool.jobs.id]\n}";

async fn assert_outputs_have_the_real_ids(project: &Project) {
    let ids: Vec<String> =
        serde_json::from_str(&project.workspace.plain(&["output", "-json", "ids"]).await.succeeded()).unwrap();
    assert_eq!(ids, ["web", "jobs"].map(|name| project.cluster().pool(name).unwrap().id.clone()));
}

async fn resize_each_pool(program: &str) {
    let project = Project::applied(program).await;
    let workspace = &project.workspace;
    workspace.write("outputs.tf", OUTPUTS);
    let notice = "poolshim: pool `web` will be replaced";
    workspace.wrapped(&["plan", LARGE_WEB]).await.printed(&[IN_PLACE, notice, "(known after apply)"]);
    project.assert_sizes([SMALL, SMALL]);

    for (arguments, sizes) in [(&[LARGE_WEB][..], [LARGE, SMALL]), (&[LARGE_WEB, LARGE_JOBS], [LARGE, LARGE])] {
        let applied = workspace.apply(arguments).await;
        assert_contains(&applied.stderr, &["poolshim: step", ": create the new pool", ": delete the old pool"]);
        applied.printed(&[IN_PLACE, "0 added, 1 changed, 0 destroyed"]);
        project.assert_sizes(sizes);
        assert_outputs_have_the_real_ids(&project).await;
        workspace.assert_plan_is_empty(arguments).await;
    }

    // The default pool is no longer first in the cloud's list, which makes the provider forget its count.
    workspace.plain(&["apply", "-refresh-only", "-auto-approve", LARGE_WEB, LARGE_JOBS]).await.succeeded();
    let huge = ["-var=web_size=s-4vcpu-8gb", "-var=jobs_size=s-4vcpu-8gb"];
    workspace.apply(&huge).await.printed(&["0 to add, 2 to change, 0 to destroy"]);
    project.assert_sizes(["s-4vcpu-8gb"; 2]);
    workspace.assert_plan_is_empty(&huge).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_new_size_is_an_update_that_replaces_only_its_pool() {
    resize_each_pool("terraform").await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn so_it_is_with_opentofu() {
    resize_each_pool("tofu").await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_saved_plan_applies_in_another_run_with_its_other_changes_and_clean_json() {
    let project = Project::applied("terraform").await;
    let (workspace, arguments) = (&project.workspace, [LARGE_WEB, "-var=web_count=3"]);
    workspace.edit("main.tf", "[\"prod\"]", "[\"prod\", \"eu\"]");
    workspace.wrapped(&[&["plan", "-out=saved"], &arguments[..]].concat()).await.printed(&[IN_PLACE]);
    let lines = workspace.wrapped(&["apply", "-json", "saved"]).await.succeeded();
    assert!(lines.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()), "{lines}");

    let cluster = project.cluster();
    let web = cluster.pool("web").unwrap();
    assert_eq!((&cluster.id, web.size.as_str(), web.ready()), (&project.before.id, LARGE, 3));
    assert!(cluster.tags.contains(&"eu".to_owned()));
    workspace.assert_plan_is_empty(&arguments).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn an_unknown_size_fails_at_plan_time_and_does_not_stop_a_destroy() {
    let project = Project::applied("terraform").await;
    let (calls, misspelt) = (writes(&project.sandbox).len(), "-var=web_size=s-2vpcu-4gb");
    for refresh in ["-refresh=true", "-refresh=false"] {
        project
            .workspace
            .wrapped(&["plan", refresh, misspelt])
            .await
            .failed_with(&["did you mean `s-2vcpu-4gb`", "main.tf line"]);
    }
    project.workspace.apply(&[misspelt, "-replace", CLUSTER]).await.failed_with(&["did you mean"]);
    assert_eq!(writes(&project.sandbox).len(), calls);
    project.workspace.wrapped(&["destroy", "-auto-approve", misspelt]).await.succeeded();
    assert!(project.sandbox.with(|cloud| cloud.clusters.is_empty()));
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_count_whose_changes_are_ignored_stays_as_the_cloud_has_it() {
    let mut project = Project::applied("terraform").await;
    project.workspace.edit(
        "main.tf",
        "  node_pool {",
        "  lifecycle { ignore_changes = [node_pool[0].node_count] }\n  node_pool {",
    );
    let web = format!("{CLUSTERS}/{}/node_pools/{}", project.before.id, project.before.pools[0].id);
    client(&project.sandbox.url()).send("PUT", &web, &json!({"count": 5})).await.unwrap().success().unwrap();
    eventually("the pool to grow", || (project.cluster().pools[0].ready() == 5).then_some(())).await;
    project.sandbox.with(|cloud| cloud.capacity.restart());
    project.before = project.cluster();

    project.workspace.apply(&[LARGE_WEB]).await.succeeded();
    project.assert_sizes([LARGE, SMALL]);
    project.workspace.assert_plan_is_empty(&[LARGE_WEB]).await;
}

async fn recreates_the_cluster(project: Project, arguments: &[&str]) {
    project
        .workspace
        .wrapped(&[&["plan", "-out=saved", LARGE_WEB], arguments].concat())
        .await
        .printed(&["2 to destroy"]);
    project.workspace.wrapped(&["apply", "saved"]).await.succeeded();
    assert_ne!(project.cluster().id, project.before.id);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_new_region_still_replaces_the_cluster() {
    recreates_the_cluster(Project::applied("terraform").await, &["-var=region=fra1"]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn replace_still_replaces_the_cluster() {
    recreates_the_cluster(Project::applied("terraform").await, &["-replace", CLUSTER]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_taint_still_replaces_the_cluster() {
    let project = Project::applied("terraform").await;
    project.workspace.wrapped(&["taint", CLUSTER]).await.succeeded();
    recreates_the_cluster(project, &[]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn aliases_keep_their_own_endpoints_and_tokens_in_modules_with_for_each_and_chdir() {
    let (sandboxes, tokens) = ([sandbox().await, sandbox().await], [TOKEN, "another-token"]);
    let workspace = Workspace::of("http://127.0.0.1:1", PROVIDER, "");
    let required = workspace.read("main.tf");
    let alias = |index: usize| {
        format!(
            "provider \"digitalocean\" {{\n alias = \"a{index}\"\n api_endpoint = \"{}\"\n token = \"{}\"\n}}\n\
             module \"m{index}\" {{\n source = \"./cluster\"\n for_each = toset([\"eu\", \"us\"])\n name = each.key\n \
             size = var.size\n providers = {{ digitalocean = digitalocean.a{index} }}\n}}\n",
            sandboxes[index].url(),
            tokens[index]
        )
    };
    workspace.write(
        "infra/main.tf",
        &format!("{required}variable \"size\" {{ default = \"{SMALL}\" }}\n{}{}", alias(0), alias(1)),
    );
    let cluster = "variable \"name\" {}\nvariable \"size\" {}\nresource \"digitalocean_kubernetes_cluster\" \"this\" {\n \
                   name = var.name\n region = \"sgp1\"\n version = \"1.31.1-do.0\"\n node_pool {\n name = \"web\"\n \
                   size = var.size\n node_count = 2\n }\n}";
    workspace.write("infra/cluster/main.tf", &format!("{required}{cluster}"));

    // In one script, so that `init` meets the wrapper too.
    let script = format!(
        "set -e; t='terraform -chdir=infra'; $t init; $t apply -auto-approve; $t apply -auto-approve -var size={LARGE}"
    );
    Finished::of(&mut workspace.run_command(&["sh", "-c", &script]))
        .await
        .printed(&["0 to add, 4 to change, 0 to destroy"]);
    workspace.plain(&["-chdir=infra", "plan", "-detailed-exitcode", &format!("-var=size={LARGE}")]).await.succeeded();
    for (sandbox, token) in sandboxes.iter().zip(tokens) {
        let (clusters, deleted) = sandbox.with(|cloud| (cloud.clusters.clone(), cloud.deleted_clusters.len()));
        let pools: Vec<_> =
            clusters.iter().flat_map(|cluster| &cluster.pools).map(|pool| (pool.size.as_str(), pool.ready())).collect();
        assert_eq!((pools, deleted), (vec![(LARGE, 2); 2], 0));
        assert!(
            sandbox.calls().iter().all(|recorded| recorded.call.header("authorization") == format!("Bearer {token}"))
        );
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn terragrunt_initialises_and_resizes() {
    let sandbox = sandbox().await;
    let mut workspace = Workspace::new("terragrunt", &sandbox.url());
    workspace.write("module/main.tf", include_str!("../../../clients/terraform/main.tf"));
    workspace.write("live/terragrunt.hcl", "terraform {\n source = \"../module\"\n}");
    workspace.variables.push(("TG_WORKING_DIR", "live".to_owned()));
    workspace.apply(&[]).await.succeeded();
    let before = sandbox.with(|cloud| cloud.clusters[0].id.clone());
    workspace.apply(&[LARGE_WEB]).await.printed(&[IN_PLACE]);

    workspace.variables.push(("TG_TF_PATH", super::super::tools().join("cli/bin/tofu").display().to_string()));
    workspace.apply(&[LARGE_WEB, LARGE_JOBS]).await.printed(&[IN_PLACE]);
    let cluster = sandbox.with(|cloud| cloud.clusters[0].clone());
    assert!(cluster.id == before && cluster.pools.iter().all(|pool| pool.size == LARGE), "{cluster:#?}");
}

/// Starts a resize whose nodes are stuck, in a process group of its own as under a shell.
async fn begin_stuck_apply(project: &Project, argument: &str) -> tokio::process::Child {
    project.sandbox.with(|cloud| cloud.switches.stuck_size = Some(LARGE.to_owned()));
    let child = project
        .workspace
        .run_command(&["terraform", "apply", "-auto-approve", argument])
        .process_group(0)
        .spawn()
        .unwrap();
    eventually("the new pool", || (project.cluster().pools.len() == 3).then_some(())).await;
    child
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn ctrl_c_rolls_back_and_leaves_the_state_true() {
    let project = Project::applied("terraform").await;
    for (name, group) in [("INT", "-"), ("TERM", "")] {
        let child = begin_stuck_apply(&project, LARGE_WEB).await;
        signal(name, &format!("{group}{}", child.id().unwrap())).await;
        Finished::from(child.wait_with_output().await.unwrap()).failed_with(&["aborted", "rolled back"]);
        project.assert_sizes([SMALL, SMALL]);
        project.workspace.assert_plan_is_empty(&["-refresh=false"]).await;
    }
}

/// The providers that run from a workspace's directory.
async fn providers(workspace: &Workspace) -> usize {
    let listed = Finished::of(tokio::process::Command::new("ps").args(["-A", "-ww", "-o", "args"])).await.succeeded();
    listed.lines().filter(|line| line.starts_with(workspace.path(".terraform").to_str().unwrap())).count()
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn no_provider_outlives_a_killed_poolshim_and_a_fresh_runner_finishes() {
    let project = Project::applied("terraform").await;
    let child = begin_stuck_apply(&project, LARGE_JOBS).await;
    assert_ne!(providers(&project.workspace).await, 0);
    let private =
        std::fs::read_dir(project.workspace.path("tmp")).unwrap().map(|entry| entry.unwrap().metadata().unwrap());
    assert_eq!(private.map(|entry| std::os::unix::fs::MetadataExt::mode(&entry) & 0o777).collect::<Vec<_>>(), [0o700]);

    signal("KILL", &child.id().unwrap().to_string()).await;
    // Terraform has the pipes, so this waits for it too.
    child.wait_with_output().await.unwrap();
    poolshim::sandbox::Client::until(|| async { Ok((providers(&project.workspace).await == 0).then_some(())) })
        .await
        .unwrap();

    std::fs::remove_dir_all(project.workspace.path(".local")).unwrap();
    project.sandbox.with(DigitalOcean::unstick);
    project.workspace.apply(&[LARGE_JOBS]).await.printed(&[IN_PLACE]);
    project.assert_sizes([SMALL, LARGE]);
    project.workspace.assert_plan_is_empty(&[LARGE_JOBS]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_replacement_that_stops_after_its_delete_is_finished_by_the_next_apply() {
    let project = Project::applied("terraform").await;
    project.workspace.write("outputs.tf", OUTPUTS);
    // Set aside, freeze and retire go through, and settle does not.
    project.sandbox.inject(Fault { skip: 3, times: usize::MAX, ..Fault::new(Effect::Status(403)).on("PUT", "") });
    project.workspace.apply(&[LARGE_JOBS]).await.failed_with(&["parked"]);
    project.sandbox.clear_faults();

    project.workspace.wrapped(&["plan", LARGE_JOBS]).await.printed(&[IN_PLACE, "is unfinished"]);
    project.workspace.apply(&[LARGE_JOBS]).await.succeeded();
    project.assert_sizes([SMALL, LARGE]);
    assert!(!project.cluster().pool("jobs").unwrap().tags.iter().any(|tag| tag.contains("replaces")));
    assert_outputs_have_the_real_ids(&project).await;
    project.workspace.assert_plan_is_empty(&[LARGE_JOBS]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn three_pools_of_one_cluster_change_in_one_apply() {
    let mut project = Project::applied("terraform").await;
    let third = "resource \"digitalocean_kubernetes_node_pool\" \"batch\" {\n name = \"batch\"\n size = var.jobs_size\n \
                 node_count = 1\n cluster_id = digitalocean_kubernetes_cluster.shop.id\n}";
    project.workspace.write("batch.tf", third);
    project.workspace.apply(&[]).await.succeeded();
    project.sandbox.with(|cloud| {
        cloud.capacity.restart();
        // Room for the largest pool's successor, and not for all at once.
        cloud.switches.droplet_limit = 11;
    });
    project.before = project.cluster();

    project.workspace.apply(&[LARGE_WEB, LARGE_JOBS]).await.printed(&["0 added, 3 changed, 0 destroyed"]);
    let cluster = project.cluster();
    let pools = ["web", "jobs", "batch"].map(|name| cluster.pool(name).map(|pool| (pool.size.as_str(), pool.ready())));
    assert_eq!(pools, [2, 3, 1].map(|ready| Some((LARGE, ready))));
    let lowest = project.sandbox.with(|cloud| cloud.capacity.lowest());
    assert_eq!((&cluster.id, cluster.pools.len(), lowest), (&project.before.id, 3, 6));
    project.workspace.assert_plan_is_empty(&[LARGE_WEB, LARGE_JOBS]).await;
}

/// `tests/faults` strikes each call of the same engine. This is about what Terraform's state makes of it.
#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn cut_off_after_any_write_a_fresh_runner_refreshes_plans_and_finishes() {
    let mut project = Project::applied("terraform").await;
    for (writes_made, size) in (1..).zip([LARGE, SMALL].into_iter().cycle()) {
        project.before = project.cluster();
        project.before.pools.sort_by_key(|pool| pool.name != "web");
        let (workspace, variable) = (&project.workspace, format!("-var=web_size={size}"));
        let earlier = writes(&project.sandbox).len();
        let mut calls = project.sandbox.call_count();
        let expire_the_token = async {
            while writes(&project.sandbox).len() < earlier + writes_made {
                calls.changed().await.unwrap();
            }
            project.sandbox.inject(Fault { times: usize::MAX, ..Fault::new(Effect::Status(401)) });
            std::future::pending().await
        };
        let arguments = [variable.as_str()];
        let cut_off: Finished =
            tokio::select! { never = expire_the_token => never, applied = workspace.apply(&arguments) => applied };
        project.sandbox.clear_faults();
        if cut_off.code == Some(0) {
            assert!(writes_made > 5, "only {writes_made} writes");
            return project.assert_sizes([size, SMALL]);
        }

        std::fs::remove_dir_all(workspace.path(".local")).unwrap();
        workspace.wrapped(&["apply", "-refresh-only", "-auto-approve", &variable]).await.succeeded();
        workspace.wrapped(&["plan", "-out=saved", &variable]).await.succeeded();
        workspace.wrapped(&["apply", "saved"]).await.succeeded();
        project.assert_sizes([size, SMALL]);
        workspace.assert_plan_is_empty(&arguments).await;
    }
}
