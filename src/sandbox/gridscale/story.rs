//! The gridscale report, worker storage from 30 to 60, on each kind of template.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{FLAT_FIXED, Gridscale, NAME, POOLS_FIXED, POOLS_MUTABLE, SERVICES, Switches, client, example_parameters};
use crate::sandbox::{Client, Route, Sandbox, Scene, Stage, Story, text};

pub async fn tell(stage: Stage) -> Result<Story> {
    let scenes = [
        ("Storage from 30 to 60 on the report's one-pool template, without poolshim", FLAT_FIXED, Route::Direct),
        ("The same request through poolshim", FLAT_FIXED, Route::Through("")),
        ("More storage and one more node at once, without poolshim", POOLS_MUTABLE, Route::Direct),
        ("The same request through poolshim", POOLS_MUTABLE, Route::Through("")),
        ("More storage where it is immutable in a list of pools, through poolshim", POOLS_FIXED, Route::Through("")),
    ];
    let scenes = try_join_all(scenes.map(|(title, template, route)| play(stage, title, template, route))).await?;
    Ok(Story { change: "a client asks for more storage on each node", with_poolshim: 1, scenes })
}

async fn play(stage: Stage, title: &'static str, template: &'static str, route: Route) -> Result<Scene> {
    let switches = Switches { boot_time: Duration::from_millis(500), ..Switches::default() };
    let sandbox = Sandbox::start(Gridscale::with_example(switches, template)).await?;
    let id = sandbox.with(|cloud| cloud.services.keys()[0].clone());
    let (url, _poolshim) = stage(NAME, sandbox.url(), route).await?;

    let mut parameters = example_parameters(template);
    match template {
        FLAT_FIXED => parameters["k8s_worker_node_storage"] = 60.into(),
        _ => parameters["pools"][0]["storage"] = 60.into(),
    }
    if template == POOLS_MUTABLE {
        parameters["pools"][0]["count"] = 3.into();
    }
    let (client, body) = (client(&url), json!({"parameters": parameters}));
    Ok(Scene::of_fleet(title, patch_and_wait(&client, &id, &body), &sandbox, |cloud| &cloud.fleet).await)
}

/// As the Go client does it.
pub async fn patch_and_wait(client: &Client, service: &str, body: &Value) -> Result<()> {
    wait(client, &patch(client, service, body).await?).await
}

/// Returns the id of the request.
pub async fn patch(client: &Client, service: &str, body: &Value) -> Result<String> {
    let answer = client.send("PATCH", &format!("{SERVICES}/{service}"), body).await?;
    let id = answer.header("x-request-id").map(str::to_owned);
    answer.success()?;
    id.context("'id' is invalid")
}

pub async fn wait(client: &Client, id: &str) -> Result<()> {
    let request =
        client.poll(&format!("/requests/{id}"), |answer| answer.body[id]["status"] != "pending").await?.success()?;
    ensure!(request[id]["status"] == "done", "request {id} failed with error {}", text(&request[id]["message"]));
    Ok(())
}
