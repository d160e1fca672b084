//! For each cloud, a pool of two nodes with the label `tier=web` and at least 4 GiB, beside one node of 2 GiB.

use futures_util::future::BoxFuture;
use poolshim::sandbox::{
    Sandbox, Simulated,
    digitalocean::{self, CLUSTERS, DigitalOcean},
    gridscale::{self, Gridscale, POOLS_FIXED},
    items,
    kubernikus::{self, Kubernikus},
    linode::{self, Linode},
    text,
};
use serde_json::{Value, json};

use crate::support::{Home, TOKEN};

pub trait Example: Simulated + Sized {
    const KIND: &'static str;
    const CLUSTER: &'static str = "shop";
    const POOL: &'static str;
    /// The immutable field's values.
    const OLD: &'static str;
    const NEW: &'static str;
    /// Arguments of `--set`: the change to `NEW`, one to nodes of 2 GiB, and a taint.
    const CHANGES: [&'static str; 3];

    fn example() -> Self;

    /// Of all pools but the other one.
    fn shapes(&self) -> Vec<String>;

    /// An SDK's request for `NEW`, and its wait.
    fn request<'a>(url: &'a str, sandbox: &'a Sandbox<Self>) -> BoxFuture<'a, anyhow::Result<()>>;

    fn home(sandbox: &Sandbox<Self>, settings: &str) -> Home {
        let tokens = ["DIGITALOCEAN_TOKEN", "LINODE_TOKEN", "GRIDSCALE_TOKEN", "OS_AUTH_TOKEN"];
        let home = Home::new(Self::KIND, &sandbox.url(), settings).with_variable("GRIDSCALE_UUID", gridscale::USER);
        tokens.iter().fold(home, |home, name| home.with_variable(name, TOKEN))
    }

    /// The arguments of the command, with `more`.
    fn resize<'a>(more: &[&'a str]) -> Vec<&'a str> {
        [&["replace", Self::KIND, Self::CLUSTER, Self::POOL, "--set", Self::CHANGES[0]], more].concat()
    }
}

fn shapes(pools: &Value, other: &str, field: &str) -> Vec<String> {
    let shape = |pool: &Value| pool[field].as_str().map_or_else(|| pool[field].to_string(), str::to_owned);
    items(pools).iter().filter(|pool| pool["name"] != other).map(shape).collect()
}

impl Example for DigitalOcean {
    const KIND: &'static str = "digitalocean";
    const POOL: &'static str = "web";
    const OLD: &'static str = "s-2vcpu-4gb";
    const NEW: &'static str = "s-4vcpu-8gb";
    const CHANGES: [&'static str; 3] = [
        "size=s-4vcpu-8gb",
        "size=s-1vcpu-2gb",
        r#"taints=[{"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}]"#,
    ];

    fn example() -> Self {
        let (mut cloud, mut cluster) =
            (Self::new(digitalocean::Switches::default()), digitalocean::example_cluster(Self::OLD));
        cluster["node_pools"][0]["labels"] = json!({"tier": "web"});
        cloud.seed(&cluster, &[digitalocean::example_pool("s-1vcpu-2gb")]);
        cloud
    }

    fn shapes(&self) -> Vec<String> {
        self.clusters[0].pools.iter().filter(|pool| pool.name != "jobs").map(|pool| pool.size.clone()).collect()
    }

    fn request<'a>(url: &'a str, sandbox: &'a Sandbox<Self>) -> BoxFuture<'a, anyhow::Result<()>> {
        let path = sandbox
            .with(|cloud| format!("{CLUSTERS}/{}/node_pools/{}", cloud.clusters[0].id, cloud.clusters[0].pools[0].id));
        Box::pin(async move {
            digitalocean::client(url).send("PUT", &path, &json!({"size": Self::NEW})).await?.success().map(drop)
        })
    }
}

impl Example for Linode {
    const KIND: &'static str = "linode";
    const CLUSTER: &'static str = linode::CLUSTER;
    const POOL: &'static str = "262855";
    const OLD: &'static str = "g6-standard-2";
    const NEW: &'static str = "g6-standard-4";
    const CHANGES: [&'static str; 3] = ["type=g6-standard-4", "type=g6-standard-1", DigitalOcean::CHANGES[2]];

    fn example() -> Self {
        let pools = [
            json!({"type": "g6-standard-1", "count": 1}),
            json!({"type": Self::OLD, "count": 2, "labels": {"tier": "web"}}),
        ];
        Self::with_pools(linode::Switches::default(), &pools)
    }

    fn shapes(&self) -> Vec<String> {
        self.pools[1..].iter().map(|pool| text(&pool["type"]).to_owned()).collect()
    }

    fn request<'a>(url: &'a str, _: &'a Sandbox<Self>) -> BoxFuture<'a, anyhow::Result<()>> {
        let path = format!("{}/{}", linode::POOLS, Self::POOL);
        Box::pin(async move {
            linode::client(url).send("PUT", &path, &json!({"type": Self::NEW})).await?.success().map(drop)
        })
    }
}

pub fn gridscale_parameters(storage: u32) -> Value {
    let mut parameters = gridscale::example_parameters(POOLS_FIXED);
    let pools = &mut parameters["pools"];
    json_patch::merge(
        &mut pools[0],
        &json!({"storage": storage, "labels": [{"key": "tier", "value": "web"}], "taints": []}),
    );
    pools[1]["ram"] = 2.into();
    parameters
}

impl Example for Gridscale {
    const KIND: &'static str = "gridscale";
    const POOL: &'static str = "pool-0";
    const OLD: &'static str = "30";
    const NEW: &'static str = "60";
    const CHANGES: [&'static str; 3] = ["storage=60", "ram=2", DigitalOcean::CHANGES[2]];

    fn example() -> Self {
        Self::new(gridscale::Switches::default()).with("shop", POOLS_FIXED, &gridscale_parameters(30))
    }

    fn shapes(&self) -> Vec<String> {
        shapes(&self.services[0].parameters["pools"], "pool-1", "storage")
    }

    fn request<'a>(url: &'a str, sandbox: &'a Sandbox<Self>) -> BoxFuture<'a, anyhow::Result<()>> {
        let (id, body) =
            (sandbox.with(|cloud| cloud.services.keys()[0].clone()), json!({"parameters": gridscale_parameters(60)}));
        Box::pin(async move { gridscale::patch_and_wait(&gridscale::client(url), &id, &body).await })
    }
}

fn kubernikus_cluster(flavor: &str) -> Value {
    let mut cluster = kubernikus::example_cluster();
    json_patch::merge(
        &mut cluster["spec"]["nodePools"][0],
        &json!({"flavor": flavor, "size": 2, "labels": ["tier=web"]}),
    );
    cluster
}

impl Example for Kubernikus {
    const KIND: &'static str = "kubernikus";
    const POOL: &'static str = "pool1";
    const OLD: &'static str = "m1.large";
    const NEW: &'static str = "m1.xlarge";
    const CHANGES: [&'static str; 3] =
        ["flavor=m1.xlarge", "flavor=m1.small", r#"taints=["dedicated=gpu:NoSchedule"]"#];

    fn example() -> Self {
        Self::new(kubernikus::Switches::default()).with(kubernikus::PROJECT, &kubernikus_cluster(Self::OLD))
    }

    fn shapes(&self) -> Vec<String> {
        shapes(&self.clusters[0].spec["nodePools"], "pool2", "flavor")
    }

    fn request<'a>(url: &'a str, _: &'a Sandbox<Self>) -> BoxFuture<'a, anyhow::Result<()>> {
        Box::pin(async move {
            let client = kubernikus::client(url);
            client.send("PUT", "/api/v1/clusters/shop", &kubernikus_cluster(Self::NEW)).await?.success()?;
            kubernikus::provider_wait(&client, "shop").await.map(drop)
        })
    }
}
