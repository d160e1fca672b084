//! Serves the simulated cloud that `CLOUD` names to a benchmark, with as many pools as `POOLS` says.
#![expect(clippy::unwrap_used, clippy::print_stdout, reason = "a failure should end the benchmark")]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/pools/mod.rs"]
mod pools;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/it/real_clients/recipes/clouds.rs"]
mod vendors;
mod support {
    pub const TOKEN: &str = "any-token";
}

use std::{collections::BTreeMap, env, io, time::Duration};

use percent_encoding::percent_decode_str;
use poolshim::sandbox::{Call, Reply, Sandbox, Simulated, digitalocean, gridscale, kubernikus, linode, text};
use serde_json::{Value, json};

use self::{
    pools::{Api, CLUSTER, Cloud, Pool, Pools},
    vendors::{EKS_TOKEN, Eks},
};

/// EKS, with resources that have no recipe.
#[derive(Clone, PartialEq)]
struct WithAccessEntries;

impl Api for WithAccessEntries {
    fn handle(cloud: &mut Pools, call: &Call) -> Reply {
        let principal = match call.segments()[..] {
            ["clusters", CLUSTER, "access-entries"] => text(&call.body.as_ref().unwrap()["principalArn"]).into(),
            ["clusters", CLUSTER, "access-entries", principal] => percent_decode_str(principal).decode_utf8_lossy(),
            _ => return Eks::handle(cloud, call),
        };
        let entry = json!({
            "clusterName": CLUSTER, "principalArn": principal, "type": "STANDARD", "username": "user",
            "createdAt": 1_767_225_600, "modifiedAt": 1_767_225_600,
        });
        Reply::json(200, json!({"accessEntry": entry}))
    }

    fn labels(pool: &Pool) -> BTreeMap<String, String> {
        Eks::labels(pool)
    }
}

/// Prints a line with the cloud's URL, and the method, path and body that give its first pool a new size. Returns at the
/// end of standard input.
async fn announce(cloud: impl Simulated, method: &str, path: &str, body: &Value) {
    let sandbox = Sandbox::start(cloud).await.unwrap();
    sandbox.with_kubernetes(|kubernetes| kubernetes.token_prefix = Some(EKS_TOKEN.to_owned()));
    println!("\n{} {method} {path} {body}", sandbox.url());
    tokio::task::spawn_blocking(|| io::read_to_string(io::stdin())).await.unwrap().unwrap();
}

#[tokio::test]
#[ignore = "the benchmarks run this"]
async fn serve() {
    let count: usize = env::var("POOLS").map_or(0, |count| count.parse().unwrap());
    let pools = |first: &Value, key: &str| -> Vec<_> {
        let named = |number| {
            let mut pool = first.clone();
            pool[key] = format!("pool{number}").into();
            pool
        };
        (0..count).map(named).collect()
    };
    let (boot_time, room) = (Duration::from_millis(100), 2 * count);
    match &*env::var("CLOUD").unwrap() {
        "digitalocean" => {
            let switches = digitalocean::Switches { boot_time, droplet_limit: room, ..Default::default() };
            let mut cloud = digitalocean::DigitalOcean::new(switches);
            let separate = pools(&digitalocean::example_pool("s-1vcpu-2gb"), "name");
            let cluster = cloud.seed(&digitalocean::example_cluster("s-1vcpu-2gb"), &separate);
            let path = format!("{}/{}/node_pools/{}", digitalocean::CLUSTERS, cluster.id, cluster.pools[1].id);
            announce(cloud, "PATCH", &path, &json!({"size": "s-2vcpu-4gb"})).await;
        }
        "linode" => {
            let switches = linode::Switches { boot_time, most_linodes: room, ..Default::default() };
            let cloud =
                linode::Linode::with_pools(switches, &pools(&json!({"type": "g6-standard-1", "count": 1}), "label"));
            announce(cloud, "PUT", &format!("{}/262854", linode::POOLS), &json!({"type": "g7-premium-2"})).await;
        }
        "gridscale" => {
            let mut parameters = gridscale::example_parameters(gridscale::POOLS_FIXED);
            parameters["pools"] = pools(&parameters["pools"][1], "name").into();
            let switches = gridscale::Switches { boot_time, ..Default::default() };
            let cloud = gridscale::Gridscale::new(switches).with("shop", gridscale::POOLS_FIXED, &parameters);
            let path = format!("{}/{}", gridscale::SERVICES, cloud.services.keys()[0]);
            parameters["pools"][0]["storage"] = 60.into();
            announce(cloud, "PATCH", &path, &json!({"parameters": parameters})).await;
        }
        "kubernikus" => {
            let mut cluster = kubernikus::example_cluster();
            cluster["spec"]["nodePools"] = pools(&cluster["spec"]["nodePools"][1], "name").into();
            let switches = kubernikus::Switches { boot_time, most_machines: room, ..Default::default() };
            let cloud = kubernikus::Kubernikus::new(switches).with(kubernikus::PROJECT, &cluster);
            let patch = json!({"spec": {"nodePools": [{"name": "pool0", "flavor": "m1.large"}]}});
            announce(cloud, "PATCH", &format!("{}/shop", kubernikus::CLUSTERS), &patch).await;
        }
        "eks" => announce(Cloud::<WithAccessEntries>::default(), "", "", &Value::Null).await,
        other => panic!("no cloud is named {other}"),
    }
}
