//! The Linode report: a new pool type, without and with poolshim.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::{CLUSTER_RESOURCE_AGENT, Linode, NAME, POOL_RESOURCE_AGENT, POOLS, Switches, client};
use crate::sandbox::{Client, Route, Sandbox, Scene, Stage, Story};

const NEW_TYPE: &str = "g7-premium-2";

#[derive(Clone, Copy)]
enum Actor {
    PoolResource { tagged: bool },
    ClusterResource,
}

pub async fn tell(stage: Stage) -> Result<Story> {
    let scenes = [
        (
            "Provider 2.20.1's request for a new pool type, without poolshim",
            Actor::PoolResource { tagged: false },
            Route::Direct,
        ),
        ("The same request through poolshim", Actor::PoolResource { tagged: false }, Route::Through("")),
        ("Through poolshim, with the tag that it asks for", Actor::PoolResource { tagged: true }, Route::Through("")),
        (
            "The cluster resource's requests for a new pool type, without poolshim",
            Actor::ClusterResource,
            Route::Direct,
        ),
        ("The same requests through poolshim", Actor::ClusterResource, Route::Through("")),
    ];
    let scenes = try_join_all(scenes.map(|(title, actor, route)| play(stage, title, actor, route))).await?;
    Ok(Story { change: "Terraform gives a pool a new type, which poolshim reads from a tag", with_poolshim: 2, scenes })
}

async fn play(stage: Stage, title: &'static str, actor: Actor, route: Route) -> Result<Scene> {
    let sandbox =
        Sandbox::start(Linode::with_example(Switches { boot_time: Duration::from_millis(900), ..Switches::default() }))
            .await?;
    let (url, _poolshim) = stage(NAME, sandbox.url(), route).await?;
    let change = async {
        match actor {
            Actor::PoolResource { tagged } => {
                let tag = format!("poolshim-type:{NEW_TYPE}");
                let tags: Vec<_> = ["external", "ingress"].into_iter().chain(tagged.then_some(&*tag)).collect();
                let body = json!({"count": 2, "tags": tags, "autoscaler": {"enabled": false, "min": 2, "max": 2}});
                let provider = client(&url).with_header("user-agent", POOL_RESOURCE_AGENT);
                provider.send("PUT", &format!("{POOLS}/262855"), &body).await?.success().map(drop)
            }
            Actor::ClusterResource => {
                cluster_resource_swap(&client(&url), 262_855, &json!({"type": NEW_TYPE, "count": 2})).await
            }
        }
    };
    Ok(Scene::of_fleet(title, change, &sandbox, |cloud| &cloud.fleet).await)
}

/// The requests with which `linode_lke_cluster` gives a pool block another type.
pub async fn cluster_resource_swap(client: &Client, old: u64, wanted: &Value) -> Result<()> {
    let provider = client.clone().with_header("user-agent", CLUSTER_RESOURCE_AGENT);
    let created = provider.send("POST", POOLS, wanted).await?.success()?;
    provider.delete(&format!("{POOLS}/{old}")).await?.success()?;
    let is_ready =
        |pool: &Value| pool["nodes"].as_array().into_iter().flatten().all(|node| node["status"] != "not_ready");
    provider.poll(&format!("{POOLS}/{}", created["id"]), |answer| is_ready(&answer.body)).await?.success().map(drop)
}
