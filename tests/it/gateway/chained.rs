//! One poolshim whose endpoint is another, as `run` is after `eval "$(poolshim env)"`.

use poolshim::sandbox::{
    Client, Sandbox,
    digitalocean::{self, CLUSTERS, DigitalOcean, PROVIDER_AGENT, example_pool},
    kubernikus::{self, Keystone, Kubernikus},
};
use serde_json::json;

use crate::support::{Home, Poolshim, assert_problem};

struct Chain {
    sandbox: Sandbox<DigitalOcean>,
    provider: Client,
    cluster: String,
    _poolshims: [Poolshim; 2],
}

impl Chain {
    /// A poolshim of this `kind`, in front of one that refuses a provider's deletes.
    async fn start(kind: &str, settings: &str) -> Self {
        let sandbox = Sandbox::start(DigitalOcean::with_example(digitalocean::Switches::default())).await.unwrap();
        let second = Home::new("digitalocean", &sandbox.url(), "").serve().await;
        let first = Home::new(kind, &second.url(), settings).serve().await;
        let provider = digitalocean::client(&first.url()).with_header("user-agent", PROVIDER_AGENT);
        let cluster = sandbox.with(|cloud| format!("{CLUSTERS}/{}", cloud.clusters[0].id));
        Self { sandbox, provider, cluster, _poolshims: [first, second] }
    }

    fn deleted_clusters(&self) -> usize {
        self.sandbox.with(|cloud| cloud.deleted_clusters.len())
    }
}

#[tokio::test]
async fn the_first_poolshim_says_what_a_delete_means() {
    let chain = Chain::start("digitalocean", "cloud.deletes = 'forward'").await;
    chain.provider.delete(&chain.cluster).await.unwrap().success().unwrap();
    assert_eq!(chain.deleted_clusters(), 1);
}

#[tokio::test]
async fn one_that_does_not_know_the_cloud_leaves_the_guard_standing() {
    let chain = Chain::start("generic", "").await;
    assert_problem(&chain.provider.delete(&chain.cluster).await.unwrap(), 409, "delete-refused", &[]);
    assert_eq!(chain.deleted_clusters(), 0);
}

#[tokio::test]
async fn the_second_hides_no_mark_from_the_first() {
    let chain = Chain::start("digitalocean", "cloud.deletes = 'hold'").await;
    let pools = format!("{}/node_pools", chain.cluster);
    let jobs = || chain.sandbox.with(|cloud| cloud.clusters[0].pool("jobs").unwrap().clone());
    let old = format!("{pools}/{}", jobs().id);
    chain.provider.delete(&old).await.unwrap().success().unwrap();
    assert_eq!(chain.provider.get(&old).await.unwrap().status, 404);

    chain.provider.send("POST", &pools, &example_pool("s-2vcpu-4gb")).await.unwrap().success().unwrap();
    let (jobs, lowest) = (jobs(), chain.sandbox.with(|cloud| cloud.capacity.lowest()));
    assert_eq!((jobs.size.as_str(), jobs.ready(), lowest), ("s-2vcpu-4gb", 1, 3));
}

#[tokio::test]
async fn a_password_still_goes_to_keystone_and_not_to_kubernikus() {
    let api = Sandbox::start(Kubernikus::new(kubernikus::Switches::default())).await.unwrap();
    let keystone = Sandbox::start(Keystone { kubernikus_url: api.url() }).await.unwrap();
    let serve = async |api: String, keystone: String| {
        Home::new("kubernikus", &api, &format!("cloud.keystone = '{keystone}'")).serve().await
    };
    let second = serve(api.url(), keystone.url()).await;
    let first = serve(second.url(), second.url()).await;
    let token = Client::new(&first.url()).send("POST", "/v3/auth/tokens", &json!({})).await.unwrap().success().unwrap();
    assert_eq!(token["token"]["catalog"][1]["endpoints"][0]["url"], first.url());
    assert!(api.calls().is_empty());
}
