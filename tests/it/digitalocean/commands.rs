//! `poolshim replace`, and `ops show`, `resume` and `abort`, beside a running `serve`.

use std::process::Stdio;

use super::*;
use crate::support::{Finished, signal};

const SET_LARGE: &str = "size=s-2vcpu-4gb";

async fn replace(world: &World, pool: &str, rest: &[&str]) -> Finished {
    world.poolshim.home.run(&[&["replace", "digitalocean", "shop", pool], rest].concat()).await
}

async fn ops(world: &World, arguments: &[&str]) -> Vec<Value> {
    serde_json::from_str(&world.poolshim.home.run(&[&["ops", "--json"], arguments].concat()).await.succeeded()).unwrap()
}

/// A resize of `jobs` that has stopped in its drain, where nothing is in the way any more.
async fn parked() -> World {
    let world = World::start("replace.drain_timeout = '1s'").await;
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true);
    assert_problem(&world.resize("jobs", LARGE).await, 504, "not-drained", &[]);
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = false);
    world
}

#[tokio::test]
async fn replace_writes_nothing_in_a_dry_run_or_without_consent() {
    let world = World::start("").await;
    let outline = replace(&world, "web", &["--set", SET_LARGE, "--dry-run"]).await.succeeded();
    assert_contains(outline.split("\n\n").next().unwrap(), &["Terraform", LARGE]);
    assert_contains(
        &outline,
        &["1. ", "move its pods", "no gap for Deployment `default/app-0`", "Extra nodes needed meanwhile: 2"],
    );
    assert!(!replace(&world, "jobs", &["--set", SET_LARGE, "--dry-run"]).await.succeeded().contains("Terraform"));

    replace(&world, "web", &["--set", SET_LARGE]).await.failed_with(&["--yes"]);
    replace(&world, "wbe", &["--set", SET_LARGE, "--yes"]).await.failed_with(&["no pool `wbe`", "`web`"]);
    replace(&world, "web", &["--set", "szie=x", "--yes"]).await.failed_with(&["`size`"]);
    assert_eq!(world.writes(), [""; 0]);
}

#[tokio::test]
async fn replace_says_what_terraform_needs_only_if_the_pool_has_a_new_id() {
    let (world, advice) = (World::start("").await, "run `poolshim run -- terraform apply` next");
    for (change, has_new_id) in [("labels.tier=batch", false), (SET_LARGE, true)] {
        let finished = replace(&world, "jobs", &["--set", change, "--yes"]).await;
        assert_eq!((finished.code, finished.stderr.contains(advice)), (Some(0), has_new_id), "{finished:?}");
    }
    world.assert_ends_with("jobs", LARGE);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_change_is_refused_while_kubernetes_is_out_of_reach_although_the_cloud_would_drain() {
    let world = World::start("").await;
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = true);
    let arguments = ["replace", "digitalocean", "shop", "jobs", "--set", SET_LARGE, "--dry-run"];
    world.poolshim.home.run(&arguments).await.failed_with(&["out of reach", "replace.kubeconfig", "skip"]);
    assert_problem(&world.resize("jobs", LARGE).await, 409, "cannot-drain", &["Nothing was changed"]);
    assert_eq!(world.writes(), [""; 0]);

    let outline = home(&world.sandbox, "replace.drain = 'skip'").run(&arguments).await.succeeded();
    assert!(!outline.contains("move its pods") && outline.contains("`replace.drain` is `skip`"), "{outline}");
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_dry_run_on_a_parked_change_lists_only_what_is_left() {
    let world = parked().await;
    for (field, steps) in [
        (SET_LARGE, &["keep the new", "cordon the old", "stay Ready", "delete the old"][..]),
        ("size=s-1vcpu-2gb", &["keep the old", "cordon the pool that", "stay Ready", "delete the pool that"]),
        ("count=3", &["update the pool in place"]),
        (
            "size=s-4vcpu-8gb",
            &[
                "keep the old",
                "cordon the pool",
                "stay Ready",
                "delete the pool",
                "create",
                "wait",
                "cordon the old",
                "stay Ready",
                "delete the old",
            ],
        ),
    ] {
        let outline = replace(&world, "jobs", &["--set", field, "--dry-run"]).await.succeeded();
        let listed: Vec<_> = outline
            .lines()
            .filter(|line| line.trim_start().split_once(". ").is_some_and(|(number, _)| number.len() == 1))
            .collect();
        assert!(
            listed.len() == steps.len() && listed.iter().zip(steps).all(|(line, step)| line.contains(step)),
            "{outline}"
        );
        assert_contains(&outline, &["meanwhile: 0"]);
    }
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn undoing_needs_kubernetes_and_if_that_is_skipped_warns_of_cordons() {
    let world = parked().await;
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = true);
    assert_problem(&world.resize("jobs", SMALL).await, 409, "cannot-drain", &["Nothing was changed"]);

    let skipping = home(&world.sandbox, "replace.drain = 'skip'");
    let aborted = skipping.run(&["ops", "abort", "digitalocean", "shop"]).await;
    assert_contains(&aborted.stderr, &["cordons from an earlier try stay"]);
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = false);
    ops(&world, &["abort", "digitalocean", "shop"]).await;
    assert!(world.sandbox.with_kubernetes(|kubernetes| kubernetes.cordoned.is_empty()));
    world.assert_ends_with("jobs", SMALL);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_count_and_bounds_that_are_set_while_a_change_is_parked_outlast_its_resume() {
    let world = World::start("replace.drain_timeout = '1s'").await;
    world.put("jobs", json!({"auto_scale": true, "min_nodes": 1, "max_nodes": 5})).await.success().unwrap();
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true);
    assert_eq!(world.resize("jobs", LARGE).await.status, 504);
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = false);

    for field in ["count=4", "max_nodes=8"] {
        replace(&world, "jobs", &["-y", "--set", field]).await.printed(&["stays parked"]);
    }
    ops(&world, &["resume", "digitalocean", "shop"]).await;
    let pool = world.pool("jobs");
    assert_eq!((pool.size.as_str(), pool.count, pool.min_nodes, pool.max_nodes), (LARGE, 4, 1, 8));
}

#[tokio::test]
async fn replace_tells_its_progress_in_lines_and_changes_mutable_fields_in_place() {
    let world = World::start("").await;
    let finished = replace(&world, "web", &["--set", SET_LARGE, "--yes"]).await;
    assert_contains(&finished.stderr, &["of 2 nodes ready", "2 of 2 pods moved"]);
    finished.printed(&[&format!("Its id is now {}", world.pool("web").id)]);
    world.assert_ends_with("web", LARGE);

    replace(&world, "jobs", &["--set", "count=3", "labels.tier=batch", "--yes"]).await.succeeded();
    let jobs = world.pool("jobs");
    assert_eq!((&jobs.id, jobs.count), (&world.before.pool("jobs").unwrap().id, 3));
    assert_eq!(json!(jobs.labels)["tier"], "batch");
}

#[tokio::test]
async fn ctrl_c_rolls_replace_back() {
    let world = World::switched("", |switches| switches.stuck_size = Some(LARGE.to_owned())).await;
    let mut command =
        world.poolshim.home.command(&["replace", "digitalocean", "shop", "web", "-y", "--set", SET_LARGE]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the new pool", || (world.cluster().pools.len() == 3).then_some(())).await;
    signal("INT", &child.id().unwrap().to_string()).await;
    Finished::from(child.wait_with_output().await.unwrap()).failed_with(&["rolled back"]);
    world.assert_ends_with("web", SMALL);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn show_has_the_steps_and_the_cost_and_resume_finishes_by_id() {
    let world = parked().await;
    let id = ops(&world, &["list"]).await[0]["id"].as_str().unwrap()[..8].to_owned();
    let shown = ops(&world, &["show", &id]).await.remove(0);
    let created = world.sandbox.calls().into_iter().find(|recorded| recorded.call.method == "POST").unwrap();
    let request_id = created.reply.unwrap().headers.into_iter().find(|(name, _)| *name == "x-request-id").unwrap().1;
    assert_eq!(shown["steps"][1]["request_id"], request_id, "{shown:#}");
    assert!(shown["steps"][1]["at"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    world.poolshim.home.run(&["ops", "show", &id]).await.printed(&[&request_id, "are billed", SMALL, LARGE]);

    ops(&world, &["resume", &id]).await;
    world.assert_ends_with("jobs", LARGE);
    world.poolshim.home.run(&["ops", "wait"]).await.succeeded();
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn with_an_empty_journal_the_marks_are_enough_to_resume_or_abort() {
    for (verb, size) in [("resume", LARGE), ("abort", SMALL)] {
        let mut world = parked().await;
        world.start_afresh("").await;
        let found = ops(&world, &["show", "digitalocean", "shop"]).await;
        assert_eq!((&found[0]["state"], found[0]["billed"].as_array().unwrap().len()), (&json!("parked"), 2));
        ops(&world, &[verb, "digitalocean", "shop"]).await;
        world.assert_ends_with("jobs", size);
        assert!(world.sandbox.with_kubernetes(|kubernetes| kubernetes.cordoned.is_empty()));
    }
}

#[tokio::test]
async fn abort_rolls_back_what_serve_is_running_and_its_client_hears() {
    let world = World::start("").await;
    let request = world.begin_stuck_resize("web").await;
    assert_eq!(ops(&world, &["abort", "digitalocean", "shop"]).await[0]["state"], "rolled-back");
    assert_problem(&request.await.unwrap().unwrap(), 409, "aborted", &["rolled back"]);
    world.assert_ends_with("web", SMALL);
}

#[tokio::test]
async fn a_journal_that_takes_no_write_refuses_a_new_change_and_does_not_stop_a_running_one() {
    let world = World::start("").await;
    let request = world.begin_stuck_resize("web").await;
    // Fails each write as a full or read-only disk would, which a test that runs as root cannot arrange.
    let journal = rusqlite::Connection::open(world.poolshim.home.path("state/journal.sqlite")).unwrap();
    for (table, write) in [("operations", "INSERT"), ("operations", "UPDATE"), ("events", "INSERT")] {
        let refusal = "BEGIN SELECT RAISE(FAIL, 'database or disk is full'); END";
        journal.execute_batch(&format!("CREATE TRIGGER {table}_{write} BEFORE {write} ON {table} {refusal}")).unwrap();
    }
    world.sandbox.with(DigitalOcean::unstick);
    request.await.unwrap().unwrap().success().unwrap();
    world.poolshim.logged("the outcome is not in the journal").await;

    let writes = world.writes();
    assert_contains(&world.resize("jobs", LARGE).await.body.to_string(), &["disk is full", "Nothing was changed"]);
    assert_eq!(world.writes(), writes);
    world.assert_ends_with("web", LARGE);
}

#[tokio::test]
#[ignore = "takes long: .ci/run"]
async fn a_pool_that_delete_first_left_missing_stays_parked_until_it_is_resumed_or_dismissed() {
    for (is_killed, way_out) in [(false, "abort"), (true, "abort"), (false, "resume"), (true, "resume")] {
        // A refused create is tried for that long if the deleted pool was never seen going.
        let settings = "replace.strategy = 'delete-first'\nreplace.drain_timeout = '5s'";
        let mut world = World::switched(settings, |switches| switches.drains_are_blocked = is_killed).await;
        world.sandbox.inject(Fault { times: usize::MAX, ..Fault::new(Effect::Status(422)).on("POST", "/node_pools") });
        let (sdk, path) = (world.sdk(), world.pool_path("jobs"));
        let request = tokio::spawn(async move { sdk.send("PUT", &path, &json!({"size": LARGE})).await });
        if is_killed {
            eventually("the delete", || world.writes().contains(&"DELETE".to_owned()).then_some(())).await;
            world.poolshim.child.kill().await.unwrap();
        }
        assert_ne!(request.await.unwrap().map(|answer| answer.status).ok(), Some(202));
        world.sandbox.with(|cloud| cloud.clusters[0].pools.retain(|pool| !pool.deleted));
        assert_eq!(world.cluster().pools.len(), 1);

        let home = &world.poolshim.home;
        home.run(&["ops", "wait", "digitalocean"]).await.failed_with(&["parked"]);
        home.run(&["ops", "resume", "digitalocean", "shop"]).await.failed_with(&["cannot create the new pool", "422"]);
        let description = format!(r#""size":"{LARGE}""#);
        home.run(&["ops", "show", "digitalocean", "shop"]).await.printed(&[&description, "ops abort"]);
        world.sandbox.clear_faults();
        ops(&world, &[way_out, "digitalocean", "shop"]).await;
        home.run(&["ops", "wait", "digitalocean"]).await.succeeded();
        assert_eq!(world.cluster().pool("jobs").map(|pool| &*pool.size), (way_out == "resume").then_some(LARGE));
    }
}
