//! Requests that remove a pool, where whatever takes over is the client's own.

use poolshim::sandbox::{
    gridscale::{self, Gridscale},
    items,
    linode::{self, CLUSTER_RESOURCE_AGENT, Linode, POOLS},
    text,
};
use serde_json::{Value, json};

use super::{clouds::gridscale_parameters, *};

fn applications() -> Vec<(&'static str, Workload)> {
    vec![("web", Workload::deployment(2)), ("database", Workload::stateful_set(2))]
}

const FLOORS: [(&str, usize); 2] = [("web", 2), ("database", 1)];

impl World<Gridscale> {
    /// Changes the list of pools, and returns the names that it has afterwards.
    async fn patch(&self, edit: impl FnOnce(&mut Vec<Value>)) -> (anyhow::Result<()>, Vec<String>) {
        let (poolshim, mut parameters) = (self.home.serve().await, gridscale_parameters(30));
        edit(parameters["pools"].as_array_mut().unwrap());
        let (client, id) =
            (gridscale::client(&poolshim.url()), self.sandbox.with(|cloud| cloud.services.keys()[0].clone()));
        let outcome = gridscale::patch_and_wait(&client, &id, &json!({"parameters": parameters})).await;
        let pools = self.sandbox.with(|cloud| cloud.services[0].parameters["pools"].clone());
        (outcome, items(&pools).iter().map(|pool| text(&pool["name"]).to_owned()).collect())
    }
}

const RENAME: fn(&mut Vec<Value>) = |pools| pools[0]["name"] = "fresh".into();

#[tokio::test]
async fn a_gridscale_pool_that_is_renamed_is_drained_first_under_either_strategy() {
    for settings in ["", "replace.strategy = 'delete-first'"] {
        let world = World::<Gridscale>::start(settings, applications()).await;
        let (outcome, names) = world.patch(RENAME).await;
        outcome.unwrap();
        assert_eq!(names, ["fresh", "pool-1"]);
        world.assert_ends_with("30", &FLOORS).await;
    }
}

#[tokio::test]
async fn a_gridscale_pool_that_cannot_take_over_is_refused_or_not_kept() {
    let world = World::<Gridscale>::start(IMPATIENT, vec![("database", crashing(Workload::stateful_set(2)))]).await;
    let (outcome, _) = world.patch(|pools| (pools[0]["name"], pools[0]["labels"]) = ("fresh".into(), json!([]))).await;
    assert_contains(&outcome.unwrap_err().to_string(), &["400", "default/database", "selects on a `tier`"]);
    let (outcome, _) = world.patch(|pools| drop(pools.remove(0))).await;
    assert_contains(&outcome.unwrap_err().to_string(), &["400", "default/database", "selects on a `tier`"]);
    world.assert_nothing_was_written();

    let (outcome, names) = world.patch(RENAME).await;
    assert_contains(&outcome.unwrap_err().to_string(), &["CrashLoopBackOff", "rolled back"]);
    assert_eq!(names, ["pool-0", "pool-1"]);
    world.assert_ends_with("30", &FLOORS[1..]).await;
}

#[tokio::test]
async fn a_gridscale_pool_is_removed_after_the_one_that_stays_has_grown() {
    let large = Workload { mebibytes: 1024, ..Workload::deployment(2) };
    let world = World::<Gridscale>::start("", vec![("large", large)]).await;
    world
        .sandbox
        .with_kubernetes(|kubernetes| kubernetes.workloads.values_mut().for_each(|workload| workload.selector.clear()));
    let (outcome, _) = world.patch(|pools| drop(pools.remove(0))).await;
    assert_contains(&outcome.unwrap_err().to_string(), &["no room for Deployment `default/large`"]);

    let (outcome, names) = world
        .patch(|pools| {
            pools.remove(0);
            pools[0]["count"] = 2.into();
        })
        .await;
    outcome.unwrap();
    assert_eq!((names, world.record("large").lowest_ready), (vec!["pool-1".to_owned()], 2));
}

#[tokio::test]
async fn a_new_gridscale_template_does_not_take_a_pool_away_undrained() {
    let world = World::<Gridscale>::start("", applications()).await;
    let (poolshim, mut parameters) = (world.home.serve().await, gridscale_parameters(30));
    parameters["pools"][0]["name"] = "fresh".into();
    let body = json!({"parameters": parameters, "paas_service_template_uuid": gridscale::POOLS_MUTABLE});
    let id = world.sandbox.with(|cloud| cloud.services.keys()[0].clone());
    let refusal = gridscale::patch(&gridscale::client(&poolshim.url()), &id, &body).await.unwrap_err();
    assert_contains(&refusal.to_string(), &["400", "`pool-0` must be drained"]);
    world.assert_nothing_was_written();
}

#[tokio::test]
async fn a_removal_that_a_budget_holds_up_leaves_no_cordon() {
    let world = World::<Gridscale>::start("replace.drain_timeout = '500ms'", applications()).await;
    world.sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true);
    let (outcome, names) = world.patch(RENAME).await;
    assert_contains(&outcome.unwrap_err().to_string(), &["disruption budget", "in service again"]);
    assert_eq!(names, ["pool-0", "pool-1", "fresh"]);
    world.sandbox.with_kubernetes(|kubernetes| {
        assert_eq!(kubernetes.leftovers(), Vec::<&String>::new());
        kubernetes.budget_is_spent = false;
    });
    world.patch(RENAME).await.0.unwrap();
    world.assert_ends_with("30", &FLOORS).await;
}

/// The provider has made the new pool, so it stays, and the pod that crashes there must be brought back.
#[tokio::test]
async fn linode_s_cluster_resource_cannot_delete_a_pool_whose_pods_fail_on_the_new_one() {
    let world = World::<Linode>::start(IMPATIENT, vec![("database", crashing(Workload::stateful_set(2)))]).await;
    let poolshim = world.home.serve().await;
    let provider = linode::client(&poolshim.url()).with_header("user-agent", CLUSTER_RESOURCE_AGENT);
    let new = json!({"type": Linode::NEW, "count": 3, "labels": {"tier": "web"}});
    provider.send("POST", POOLS, &new).await.unwrap().success().unwrap();
    let answer = provider.delete(&format!("{POOLS}/{}", Linode::POOL)).await.unwrap();
    crate::support::assert_problem(&answer, 400, "workload-failed", &["default/database-1", "CrashLoopBackOff"]);

    eventually("the pod to run again", || (world.record("database").ready == 2).then_some(())).await;
    assert_eq!((world.sandbox.with(|cloud| cloud.shapes().len()), world.record("database").lowest_ready), (2, 1));
    world.sandbox.with_kubernetes(|kubernetes| assert_eq!(kubernetes.leftovers(), Vec::<&String>::new()));
}
