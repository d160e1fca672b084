//! What a plan says of DigitalOcean's pools, and that the apply does just that.

use poolshim::sandbox::{
    Effect, Fault,
    digitalocean::{CLUSTERS, client},
};
use serde_json::json;

use super::*;

const JOBS: (&str, &str) = ("doks.digitalocean.com/node-pool", "jobs");
const WEB: (&str, &str) = ("doks.digitalocean.com/node-pool", "web");
const JOBS_RESOURCE: &str = "digitalocean_kubernetes_node_pool.jobs";

fn ready(project: &Project, pool: &str) -> (String, usize) {
    let cluster = project.cluster();
    cluster.pool(pool).map(|pool| (pool.size.clone(), pool.ready())).unwrap()
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_count_below_the_autoscaler_s_is_announced_checked_and_never_cut_undrained() {
    let project = Project::applied("terraform").await;
    let (workspace, sandbox) = (&project.workspace, &project.sandbox);
    workspace.edit("main.tf", "max_nodes  = 5", "max_nodes = 9\n node_count = 2");
    let jobs = format!("{CLUSTERS}/{}/node_pools/{}", project.before.id, project.before.pools[1].id);
    client(&sandbox.url()).send("PUT", &jobs, &json!({"count": 7, "max_nodes": 9})).await.unwrap().success().unwrap();
    eventually("the pool to grow", || (ready(&project, "jobs").1 == 7).then_some(())).await;
    let web = |mebibytes| {
        let [(name, workload)] = pinned(("tier", "backend"));
        [(name, Workload { mebibytes, replicas: 7, ..workload })]
    };

    deploy(sandbox, JOBS, &web(1400));
    let (refused, changes) = reported(workspace, &["plan", LARGE_JOBS]).await;
    refused.failed_with(&["no room for Deployment `default/web`", "from 7 nodes to 2", "`ignore_changes`"]);
    assert_eq!(changes[0]["check"], "refused");

    deploy(sandbox, JOBS, &web(100));
    let earlier = sandbox.calls().len();
    workspace.apply(&[LARGE_JOBS]).await.printed(&["The pool goes from 7 nodes to 2"]);
    let calls = sandbox.calls().into_iter().skip(earlier);
    let created = calls.filter(|recorded| recorded.call.method == "POST").map(|recorded| recorded.call.body.unwrap());
    assert_eq!(created.map(|body| body["count"].clone()).collect::<Vec<_>>(), [2]);
    assert_eq!(ready(&project, "jobs").0, LARGE);
    assert_kept_serving(sandbox, 7);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn nodes_that_the_autoscaler_adds_during_the_move_are_not_cut_afterwards() {
    let project = Project::applied("terraform").await;
    let (workspace, sandbox) = (&project.workspace, &project.sandbox);
    workspace.edit("main.tf", "max_nodes  = 5", "max_nodes = 5\n node_count = 2");
    sandbox.with(|cloud| {
        cloud.switches.autoscaler_shrinks_idle_pools = false;
        cloud.switches.stuck_size = Some(LARGE.to_owned());
    });
    let autoscaler = async {
        let new = eventually("the new pool", || project.cluster().pools.get(2).map(|pool| pool.id.clone())).await;
        let path = format!("{CLUSTERS}/{}/node_pools/{new}", project.before.id);
        client(&sandbox.url()).send("PUT", &path, &json!({"count": 4})).await.unwrap().success().unwrap();
        sandbox.with(poolshim::sandbox::digitalocean::DigitalOcean::unstick);
    };
    tokio::join!(workspace.apply(&[LARGE_JOBS]), autoscaler).0.succeeded();
    assert_eq!(ready(&project, "jobs"), (LARGE.to_owned(), 4));
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_resource_that_may_be_recreated_is_promised_nothing_and_one_that_is_gets_a_correction() {
    let project = Project::applied("terraform").await;
    let workspace = &project.workspace;
    assert!(!workspace.wrapped(&["plan", LARGE_JOBS]).await.succeeded().contains("replace_triggered_by"));
    workspace.write("trigger.tf", "resource \"terraform_data\" \"size\" { input = var.jobs_size }");
    workspace.apply(&[]).await.succeeded();
    workspace.edit(
        "main.tf",
        "  auto_scale",
        "  lifecycle { replace_triggered_by = [terraform_data.size] }\n  auto_scale",
    );

    let (planned, changes) = reported(workspace, &["plan", LARGE_JOBS, LARGE_WEB]).await;
    assert_contains(&planned.stderr, &["pods of pool `jobs` to new nodes: Terraform destroys it"]);
    assert!(!planned.stderr.contains("pool `web`"), "{}", planned.stderr);
    planned.printed(&["1 to destroy", "If the plan shows this resource as replaced, for `replace_triggered_by`"]);
    assert_eq!([&changes[0]["action"], &changes[1]["action"]], ["replace", "recreate"]);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn an_output_on_a_node_that_is_yet_to_come_takes_one_apply() {
    let project = Project::applied("terraform").await;
    let workspace = &project.workspace;
    workspace.edit("main.tf", "min_nodes  = 1", "min_nodes = 1\n node_count = 5");
    let web = "digitalocean_kubernetes_cluster.shop.node_pool[0]";
    let nodes = format!("[{web}.nodes[4].status, {JOBS_RESOURCE}.nodes[4].status, {web}.actual_node_count]");
    workspace.write("outputs.tf", &format!("output \"fifth\" {{ value = join(\" \", {nodes}) }}"));
    project.sandbox.with(|cloud| cloud.switches.autoscaler_shrinks_idle_pools = false);
    workspace.apply(&["-var=web_count=5"]).await.printed(&["fifth = \"running running 5\""]);
    workspace.assert_plan_is_empty(&["-var=web_count=5"]).await;
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_default_pool_s_count_that_a_plain_refresh_forgets_is_warned_of_and_brought_back() {
    let project = Project::applied("terraform").await;
    let workspace = &project.workspace;
    let count = "digitalocean_kubernetes_cluster.shop.node_pool[0].node_count";
    workspace.write("counted.tf", &format!("resource \"terraform_data\" \"each\" {{ count = {count} }}"));
    workspace.apply(&[LARGE_WEB]).await.printed(&["reads its `node_count` as 0", "use `actual_node_count`", "2 added"]);
    workspace.plain(&["plan", LARGE_WEB]).await.printed(&["2 to destroy"]);
    workspace.wrapped(&["plan", "-detailed-exitcode", LARGE_WEB]).await.succeeded();

    workspace.plain(&["apply", "-refresh-only", "-auto-approve", LARGE_WEB]).await.succeeded();
    workspace.apply(&[LARGE_WEB]).await.printed(&["0 added, 1 changed, 0 destroyed"]);
    project.assert_sizes([LARGE, SMALL]);
    workspace.wrapped(&["plan", "-detailed-exitcode", LARGE_WEB]).await.succeeded();
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_parked_change_is_shown_as_it_stands_and_not_warned_of_once_it_is_done() {
    let project = Project::applied("terraform").await;
    let workspace = &project.workspace;
    for (size, is_saved) in [(LARGE, true), (SMALL, false)] {
        let variable = format!("-var=web_size={size}");
        // The old pool is set aside and the new one made, and then the token may write no more.
        project.sandbox.inject(Fault { skip: 1, times: usize::MAX, ..Fault::new(Effect::Status(403)).on("PUT", "") });
        workspace.apply(&[&variable]).await.failed_with(&["parked"]);
        project.sandbox.clear_faults();

        let (planned, changes) = reported(workspace, &["plan", "-out=saved", &variable]).await;
        planned.printed(&["The new pool exists already", &format!("and 2 x `{size}`"), "delete the old pool"]);
        assert_eq!(changes[0]["action"], "finish");
        let applied =
            if is_saved { workspace.wrapped(&["apply", "saved"]).await } else { workspace.apply(&[&variable]).await };
        assert_eq!(applied.stderr.contains("The new pool exists already"), !is_saved, "{}", applied.stderr);
        let output = applied.succeeded();
        assert!(!output.contains("Warning"), "{output}");
        assert_eq!((ready(&project, "web"), project.cluster().pools.len()), ((size.to_owned(), 2), 2));
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn the_warning_and_the_report_name_what_restarts_under_either_strategy() {
    let mut project = Project::applied("terraform").await;
    deploy(&project.sandbox, WEB, &applications());
    let (planned, changes) = reported(&project.workspace, &["plan", LARGE_WEB]).await;
    planned.printed(&["StatefulSet `default/database` restarts", "No gap for Deployment `default/web`"]);
    let mut workloads = changes[0]["workloads"].as_array().unwrap().clone();
    workloads.sort_by_key(|workload| workload["workload"].to_string());
    assert_eq!(workloads[0], json!({"outcome": "no-gap", "workload": "Deployment `default/web`", "reason": null}));
    assert_eq!(workloads[1]["outcome"], "restart");
    let expected = json!([{
        "action": "replace", "resource_type": "digitalocean_kubernetes_cluster", "cluster": project.before.id,
        "pool": project.before.pools[0].id, "name": "web", "attributes": [{"name": "size", "from": SMALL, "to": LARGE}],
        "nodes": {"before": 2, "after": 2}, "overlap": {"batches": 1, "most_nodes": 4},
        "check": "passed", "reason": null, "workloads": changes[0]["workloads"],
    }]);
    assert_eq!(changes, expected);
    assert_eq!(reported(&project.workspace, &["plan"]).await.1, json!([]));

    let held = Workload { min_available: Some(2), ..Workload::stateful_set(2) };
    deploy(&project.sandbox, WEB, &[("database", held)]);
    let (planned, changes) = reported(&project.workspace, &["plan", LARGE_WEB]).await;
    planned.printed(&["allows no eviction", "stop halfway"]);
    assert_eq!([&changes[0]["check"], &changes[0]["workloads"][0]["outcome"]], ["blocked"; 2]);

    deploy(&project.sandbox, WEB, &applications());
    project.workspace.variables.push(("POOLSHIM_REPLACE__STRATEGY", "delete-first".to_owned()));
    project
        .workspace
        .wrapped(&["plan", LARGE_WEB])
        .await
        .printed(&["Deployment `default/web` restarts: it is down until"]);
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn a_pool_with_a_new_id_is_followed_or_else_taken_back() {
    let project = Project::applied("terraform").await;
    let (workspace, url) = (&project.workspace, project.sandbox.url());
    workspace.write("outputs.tf", &format!("output \"id\" {{ value = {JOBS_RESOURCE}.id }}"));
    let huge = "s-4vcpu-8gb";
    for (by_hand_size, is_dropped, size) in [(LARGE, false, LARGE), (SMALL, true, SMALL), (LARGE, true, huge)] {
        let (change, variable) = (format!("size={by_hand_size}"), format!("-var=jobs_size={size}"));
        by_hand(workspace, &url, &["replace", "digitalocean", "shop", "jobs", "--set", &change, "--yes"])
            .await
            .succeeded();
        if is_dropped {
            workspace.plain(&["apply", "-refresh-only", "-auto-approve"]).await.succeeded();
        }
        let output = workspace.apply(&[&variable]).await.succeeded();
        let said = ["pool `jobs` exists already", "pool `jobs` will be replaced"].map(|words| output.contains(words));
        assert_eq!(said, [is_dropped, size != by_hand_size], "{output}");
        let cluster = project.cluster();
        assert_contains(&output, &[&format!("id = \"{}\"", cluster.pool("jobs").unwrap().id)]);
        assert_eq!((ready(&project, "jobs"), cluster.pools.len()), ((size.to_owned(), 3), 2));
        workspace.assert_plan_is_empty(&[&variable]).await;
    }
}
