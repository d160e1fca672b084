//! The faults that alter reads, and the controls.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    Client, Dormant, Effect, Fault, Field, Sandbox, Simulated,
    digitalocean::{self, CLUSTERS, DigitalOcean},
    gridscale::{self, Gridscale},
    items,
    kubernikus::{self, Kubernikus},
    linode::{self, Linode, POOLS},
};

const POOL: &str = "/v4/lke/clusters/181234/pools/262855";

fn linode() -> Linode {
    Linode::with_example(linode::Switches { boot_time: Duration::from_mins(10), ..Default::default() })
}

async fn get(client: &Client, path: &str) -> Value {
    client.get(path).await.unwrap().success().unwrap()
}

fn struck(sandbox: &Sandbox<impl Simulated>) -> Vec<bool> {
    sandbox.calls().iter().map(|recorded| recorded.fault.is_some()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_stale_read_goes_back_past_an_earlier_read_and_a_suspension() {
    let sandbox = Dormant::new(linode()).resume().unwrap();
    let client = linode::client(&sandbox.url());
    tokio::time::advance(Duration::from_hours(1)).await;
    client.send("PUT", POOL, &json!({"count": 3})).await.unwrap().success().unwrap();
    tokio::time::advance(Duration::from_hours(1)).await;
    assert_eq!(get(&client, POOL).await["nodes"][2]["status"], "ready");

    let sandbox = sandbox.suspend().resume().unwrap();
    let client = linode::client(&sandbox.url());
    sandbox.inject(Fault::new(Effect::Lag(Duration::from_mins(90))));
    assert_eq!(get(&client, POOL).await["count"], 2);
    sandbox.inject(Fault::new(Effect::Lag(Duration::from_mins(58))));
    assert_eq!(get(&client, POOL).await["nodes"][2]["status"], "not_ready");
    assert_eq!(get(&client, POOL).await["nodes"][2]["status"], "ready");
}

#[tokio::test]
async fn lag_spares_writes_and_strikes_only_the_reads_that_it_changes() {
    let sandbox = Sandbox::start(linode()).await.unwrap();
    let client = linode::client(&sandbox.url());
    let fault = json!({"effect": {"lag": "1h"}, "times": 1000});
    client.send("POST", "/_sandbox/faults", &fault).await.unwrap().success().unwrap();
    assert_eq!(get(&client, POOL).await["count"], 2);
    assert_eq!(client.send("PUT", POOL, &json!({"count": 3})).await.unwrap().body["count"], 3);
    assert_eq!(get(&client, POOL).await["count"], 2);
    assert_eq!(struck(&sandbox), [false, false, true]);
}

/// `list` points to the pools in the answer at `path`.
async fn assert_alters(cloud: impl Simulated, client: fn(&str) -> Client, path: &str, list: &str, count: &str) {
    let sandbox = Sandbox::start(cloud).await.unwrap();
    let client = client(&sandbox.url());
    let pools = async |effect: Value| {
        client.send("POST", "/_sandbox/faults", &json!({"effect": effect})).await.unwrap().success().unwrap();
        client.get("/elsewhere").await.unwrap();
        get(&client, path).await.pointer(list).unwrap().clone()
    };
    assert_eq!(pools(json!("empty-list")).await, json!([]));
    assert_eq!(pools(json!({"missing-field": "count"})).await[1].get(count), None);
    assert_eq!(pools(json!({"null-field": "count"})).await[1].get(count), Some(&Value::Null));
    assert_eq!(struck(&sandbox), [false, true].repeat(3));
}

#[tokio::test]
async fn each_cloud_s_pools_can_go_missing_or_lose_a_field() {
    assert_alters(linode(), linode::client, POOLS, "/data", "count").await;
    let cloud = DigitalOcean::with_example(digitalocean::Switches::default());
    assert_alters(cloud, digitalocean::client, CLUSTERS, "/kubernetes_clusters/0/node_pools", "count").await;
    let cloud = Gridscale::with_example(gridscale::Switches::default(), gridscale::POOLS_FIXED);
    let path = format!("{}/{}", gridscale::SERVICES, cloud.services.keys()[0]);
    assert_alters(cloud, gridscale::client, &path, "/paas_service/parameters/pools", "count").await;
    let cloud =
        Kubernikus::new(kubernikus::Switches::default()).with(kubernikus::PROJECT, &kubernikus::example_cluster());
    assert_alters(cloud, kubernikus::client, "/api/v1/clusters/shop", "/spec/nodePools", "size").await;
}

#[tokio::test]
async fn a_fault_can_wait_for_a_write() {
    let sandbox = Sandbox::start(linode()).await.unwrap();
    let client = linode::client(&sandbox.url());
    sandbox.inject(Fault { after_writes: Some(1), ..Fault::new(Effect::NullField(Field::Tags)) });
    get(&client, POOL).await;
    client.send("PUT", POOL, &json!({"count": 3})).await.unwrap();
    get(&client, POOL).await;
    assert_eq!(struck(&sandbox), [false, false, true]);
}

#[tokio::test]
async fn digitalocean_shows_the_tag_k8s_unless_the_token_cannot_see_tags() {
    let sandbox = Sandbox::start(DigitalOcean::with_example(digitalocean::Switches::default())).await.unwrap();
    let client = digitalocean::client(&sandbox.url());
    let tags = async || {
        let cluster = get(&client, CLUSTERS).await["kubernetes_clusters"][0].take();
        [&cluster, &cluster["node_pools"][0]].map(|object| object.get("tags").cloned())
    };
    assert!(tags().await.iter().all(|tags| items(tags.as_ref().unwrap()).contains(&json!("k8s"))));
    client.send("PATCH", "/_sandbox/switches", &json!({"tags_are_readable": false})).await.unwrap().success().unwrap();
    assert_eq!(tags().await, [None, None]);
}

#[tokio::test]
async fn a_wrong_control_is_refused_in_the_cloud_s_own_shape() {
    let sandbox = Sandbox::start(linode()).await.unwrap();
    for (method, control, words) in
        [("GET", "nothing", "the controls are"), ("PUT", "report", "the controls are"), ("PATCH", "switches", "`odd`")]
    {
        let answer =
            Client::new(&sandbox.url()).send(method, &format!("/_sandbox/{control}"), &json!({"odd": 1})).await;
        let refusal = answer.unwrap().success().unwrap_err().to_string();
        assert!(refusal.starts_with("400") && refusal.contains(words), "{refusal}");
    }
}

#[tokio::test]
async fn the_client_sends_no_other_path_than_it_was_given() {
    let sandbox = Sandbox::start(linode()).await.unwrap();
    Client::new(&sandbox.url()).get("/v4/a/../linode/types").await.unwrap_err();
    assert!(sandbox.calls().is_empty());
}
