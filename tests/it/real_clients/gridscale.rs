use poolshim::sandbox::gridscale::{FLAT_FIXED, FLAT_MUTABLE, POOLS_FIXED, POOLS_MUTABLE, example_parameters};
use serde_json::{Value, json};

use crate::{
    gridscale::{World, with_pool0},
    support::Finished,
};

async fn update(world: &World, parameters: &Value) -> Finished {
    Finished::of(super::python("gridscale_client.py", &world.poolshim.url()).args([&world.id, &parameters.to_string()]))
        .await
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn the_python_client_waits_for_a_split_and_a_replacement() {
    for template in [POOLS_MUTABLE, POOLS_FIXED] {
        let (world, wanted) = (World::start(template, |_| {}).await, with_pool0(&json!({"storage": 60, "count": 3})));
        update(&world, &wanted).await.succeeded();
        world.assert_ends_with(&wanted);
    }
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn the_python_client_prints_a_whole_refusal_and_a_later_failure() {
    let world = World::start(FLAT_FIXED, |_| {}).await;
    let mut wanted = example_parameters(FLAT_FIXED);
    wanted["k8s_worker_node_storage"] = 60.into();
    update(&world, &wanted).await.failed_with(&[
        "from `30` to `60`",
        "Nothing was changed",
        FLAT_MUTABLE,
        "then apply again\"}",
    ]);
    world.poolshim.logged("refused").await;
    assert_eq!(world.poolshim.log().iter().filter(|line| line["message"] == "refused").count(), 1);

    let world = World::start(POOLS_FIXED, |switches| switches.failing_storage = Some(60)).await;
    update(&world, &with_pool0(&json!({"storage": 60}))).await.failed_with(&["rolled back"]);
    world.assert_ends_with(&example_parameters(POOLS_FIXED));
}
