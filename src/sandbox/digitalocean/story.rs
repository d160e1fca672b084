//! The DigitalOcean report: a new node size, by Terraform and by SDK, without and with poolshim.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{CLUSTERS, Cluster, DigitalOcean, PROVIDER_AGENT, Switches, client, example_cluster, example_pool};
use crate::sandbox::{Client, Received, Route, Sandbox, Scene, Stage, Story, items};

const NEW_SIZE: &str = "s-2vcpu-4gb";

#[derive(Clone, Copy)]
enum Actor {
    Terraform,
    Sdk,
}

pub async fn tell(stage: Stage) -> Result<Story> {
    let scenes = [
        ("Terraform's requests for a new default pool size, without poolshim", Actor::Terraform, Route::Direct),
        (
            "The same requests through poolshim with `deletes = \"hold\"`",
            Actor::Terraform,
            Route::Through("deletes = 'hold'"),
        ),
        ("An SDK puts a new `size` on the pool, without poolshim", Actor::Sdk, Route::Direct),
        ("The same request through poolshim", Actor::Sdk, Route::Through("")),
    ];
    let scenes = try_join_all(scenes.map(|(title, actor, route)| play(stage, title, actor, route))).await?;
    Ok(Story { change: "Terraform gives the default pool a new size", with_poolshim: 1, scenes })
}

async fn play(stage: Stage, title: &'static str, actor: Actor, route: Route) -> Result<Scene> {
    let switches = Switches {
        boot_time: Duration::from_millis(900),
        drain_time: Duration::from_millis(400),
        ..Switches::default()
    };
    let sandbox = Sandbox::start(DigitalOcean::with_example(switches)).await?;
    let before = sandbox.with(|cloud| cloud.clusters[0].clone());
    let (url, _poolshim) = stage(super::NAME, sandbox.url(), route).await?;

    let outcome = match actor {
        Actor::Terraform => {
            let provider = client(&url).with_header("user-agent", PROVIDER_AGENT);
            let separate = [(before.pools[1].id.clone(), example_pool(&before.pools[1].size))];
            provider_resize(&provider, &before.id, &example_cluster(NEW_SIZE), &separate).await.map(drop)
        }
        Actor::Sdk => {
            let path = format!("{CLUSTERS}/{}/node_pools/{}", before.id, before.pools[0].id);
            client(&url)
                .send("PUT", &path, &json!({"name": "web", "count": 2, "size": NEW_SIZE}))
                .await?
                .success()
                .map(drop)
        }
    };

    let (after, capacity) = sandbox.with(|cloud| (cloud.clusters.last().cloned(), cloud.capacity.clone()));
    let after = after.context("no cluster is left")?;
    Ok(Scene::new(title, &outcome, [facts(&before, &before), facts(&before, &after)], capacity, &sandbox))
}

fn facts(before: &Cluster, after: &Cluster) -> Vec<(&'static str, String)> {
    let fate = if before.id == after.id { "kept" } else { "DESTROYED and created anew" };
    let mut pools: Vec<_> = after.pools.iter().collect();
    pools.sort_by_key(|pool| before.pools.iter().position(|old| old.name == pool.name));
    let pools = pools.into_iter().map(|pool| {
        let fate = if before.pools.iter().any(|old| old.id == pool.id) { "kept" } else { "replaced" };
        ("pool", format!("{}: {} x {}, {fate}", pool.name, pool.ready(), pool.size))
    });
    [("cluster", format!("{}: {fate}", after.name))].into_iter().chain(pools).collect()
}

/// The requests with which provider 2.99.1 replaces a cluster that has separate pools, given by id
/// and body. Returns the id of the cluster that it ends up with.
pub async fn provider_resize(
    provider: &Client,
    cluster: &str,
    wanted: &Value,
    separate: &[(String, Value)],
) -> Result<String> {
    let path = format!("{CLUSTERS}/{cluster}");
    // After a 404 in the refresh, the plan only creates.
    let refreshed = provider.get(&path).await?;
    let exists = refreshed.status != 404;
    if exists {
        refreshed.success()?;
    }
    for (id, _) in separate.iter().filter(|_| exists) {
        let path = format!("{path}/node_pools/{id}");
        provider.get(&path).await?.success()?;
        provider.delete(&path).await?.success()?;
        provider.poll(&path, |answer| answer.status == 404).await?;
    }
    if exists {
        provider.delete(&path).await?.success()?;
    }

    let is_running = |cluster: &Value| cluster["status"]["state"] == "running";
    let cluster = create(provider, CLUSTERS, "kubernetes_cluster", wanted, is_running).await?;
    provider.get(&format!("{CLUSTERS}/{cluster}/credentials?expiry_seconds=0")).await?.success()?;
    for (_, body) in separate {
        let is_ready = |pool: &Value| {
            let nodes = items(&pool["nodes"]);
            pool["count"] == nodes.len() && nodes.iter().all(|node| node["status"]["state"] == "running")
        };
        create(provider, &format!("{CLUSTERS}/{cluster}/node_pools"), "node_pool", body, is_ready).await?;
    }
    Ok(cluster)
}

/// POST, poll until ready or an error, then read once more.
async fn create(
    provider: &Client,
    collection: &str,
    root: &str,
    body: &Value,
    is_ready: impl Fn(&Value) -> bool,
) -> Result<String> {
    let created = provider.send("POST", collection, body).await?.success()?;
    let Some(id) = created[root]["id"].as_str() else { bail!("no id in {created}") };
    let path = format!("{collection}/{id}");
    provider.poll(&path, |answer: &Received| answer.status != 200 || is_ready(&answer.body[root])).await?.success()?;
    provider.get(&path).await?.success()?;
    Ok(id.to_owned())
}
