//! The Kubernikus report, a pool going from 4 nodes to 3, and a new flavor: without and with poolshim.

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{CLUSTERS, FLAVORS, IMAGES, Kubernikus, NAME, PROJECT, Switches, client, example_cluster};
use crate::sandbox::{Client, Route, Sandbox, Scene, Stage, Story, items, text};

pub async fn tell(stage: Stage) -> Result<Story> {
    // The old provider's body knows nothing of zones, and its path lacks the cluster's name.
    let old_provider = |size: u32| {
        let pool =
            |name, size| json!({"config": {}, "flavor": FLAVORS[0], "image": IMAGES[0], "name": name, "size": size});
        (
            "",
            json!({"name": "shop", "spec": {"nodePools": [pool("pool1", size), pool("pool2", 1)], "sshPublicKey": "ssh-rsa SANDBOX"}}),
        )
    };
    let mut new_flavor = example_cluster();
    new_flavor["spec"]["nodePools"][0]["flavor"] = FLAVORS[1].into();
    let scenes = [
        ("An old provider's request for 3 nodes in place of 4, without poolshim", old_provider(3), Route::Direct),
        ("The same request through poolshim", old_provider(3), Route::Through("")),
        ("The oldest provider, which sends the old size, through poolshim", old_provider(4), Route::Through("")),
        ("An SDK puts a new flavor on a pool, without poolshim", ("shop", new_flavor.clone()), Route::Direct),
        ("The same request through poolshim", ("shop", new_flavor), Route::Through("")),
    ];
    let scenes = try_join_all(scenes.map(|(title, (name, body), route)| play(stage, title, name, body, route))).await?;
    Ok(Story { change: "an old provider asks for 3 nodes in place of 4", with_poolshim: 1, scenes })
}

async fn play(stage: Stage, title: &'static str, name: &'static str, body: Value, route: Route) -> Result<Scene> {
    let switches = Switches {
        boot_time: Duration::from_millis(600),
        controller_delay: Duration::from_millis(150),
        ..Switches::default()
    };
    let sandbox = Sandbox::start(Kubernikus::new(switches).with(PROJECT, &example_cluster())).await?;
    let (url, _poolshim) = stage(NAME, sandbox.url(), route).await?;
    let client = client(&url);
    let change = async {
        client.send("PUT", &format!("{CLUSTERS}/{name}"), &body).await?.success()?;
        provider_wait(&client, "shop").await.map(drop)
    };
    Ok(Scene::of_fleet(title, change, &sandbox, |cloud| &cloud.fleet).await)
}

/// Waits as providers from 1.0.0 do, and returns the cluster that ended the wait.
pub async fn provider_wait(client: &Client, name: &str) -> Result<Value> {
    let path = format!("{CLUSTERS}/{name}");
    let look = || async {
        let cluster = client.get(&path).await?.success()?;
        let events = client.get(&format!("{path}/events")).await?.success()?;
        if let Some(event) = items(&events)
            .last()
            .filter(|event| ["Error", "Failed"].iter().any(|word| text(&event["reason"]).contains(word)))
        {
            bail!("{}", text(&event["message"]));
        }
        let (pools, progress) = (items(&cluster["spec"]["nodePools"]), items(&cluster["status"]["nodePools"]));
        let is_healthy = |pool: &Value| {
            progress.iter().all(|entry| entry["name"] != pool["name"] || entry["healthy"] == pool["size"])
        };
        let is_done =
            cluster["status"]["phase"] == "Running" && pools.len() == progress.len() && pools.iter().all(is_healthy);
        Ok(is_done.then_some(cluster))
    };
    Client::until(look).await
}
