//! Each cloud's side of these tests.

use std::collections::BTreeSet;

use poolshim::sandbox::{
    Client,
    digitalocean::{self, DigitalOcean},
    gridscale::{self, Gridscale},
    items,
    kubernikus::{self, Kubernikus},
    linode::{self, Linode},
    text,
};
use serde_json::{Value, json};

use crate::workloads::Example;

macro_rules! kind {
    (digitalocean) => {
        poolshim::sandbox::digitalocean::DigitalOcean
    };
    (linode) => {
        poolshim::sandbox::linode::Linode
    };
    (gridscale) => {
        poolshim::sandbox::gridscale::Gridscale
    };
    (kubernikus) => {
        poolshim::sandbox::kubernikus::Kubernikus
    };
}
pub(super) use kind;

pub trait Cloud: Example {
    const METHOD: &'static str = "PUT";
    /// The immutable field that changes.
    const FIELD: &'static str;
    const COUNT: &'static str = "count";
    /// The pool beside the one under test.
    const OTHER_POOL: &'static str;
    /// Words that are no field of a pool, though their plurals are.
    const SINGULARS: &'static [&'static str];

    fn client(url: &str, token: &str) -> Client;

    /// Gives the pool under test tags, where the example has none.
    fn prepare(&mut self) {}

    /// Where a change to the pool under test is sent.
    fn path(&self) -> String;

    /// The request that gives it these fields.
    fn body(fields: &Value) -> Value {
        fields.clone()
    }

    /// The fields that ask for a shape.
    fn sized(shape: &str) -> Value {
        json!({Self::FIELD: shape.parse::<u32>().map_or_else(|_| Value::from(shape), Value::from)})
    }

    /// What its user set on the pool under test, less its shape.
    fn settings(&self) -> Value;

    /// Nodes of the new shape never become ready.
    fn stick(&mut self);

    fn unstick(&mut self);
}

fn bearing(url: &str, token: &str) -> Client {
    Client::new(url).with_header("authorization", &format!("Bearer {token}"))
}

fn without_marks<'a>(tags: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    tags.filter(|tag| !tag.contains("poolshim:")).collect()
}

impl Cloud for DigitalOcean {
    const FIELD: &'static str = "size";
    const OTHER_POOL: &'static str = "jobs";
    const SINGULARS: &'static [&'static str] = &["taint", "tag", "label"];

    fn client(url: &str, token: &str) -> Client {
        bearing(url, token)
    }

    fn prepare(&mut self) {
        self.clusters[0].pools[0].tags.push("ingress".to_owned());
    }

    fn path(&self) -> String {
        format!("{}/{}/node_pools/{}", digitalocean::CLUSTERS, self.clusters[0].id, self.clusters[0].pools[0].id)
    }

    fn settings(&self) -> Value {
        let pool = self.clusters[0].pools.iter().find(|pool| pool.name != Self::OTHER_POOL).unwrap();
        json!([pool.name, pool.count, pool.labels, without_marks(pool.tags.iter().map(String::as_str))])
    }

    fn stick(&mut self) {
        self.switches.stuck_size = Some(Self::NEW.to_owned());
    }

    fn unstick(&mut self) {
        // The sandbox's own method.
        DigitalOcean::unstick(self);
    }
}

impl Cloud for Linode {
    const FIELD: &'static str = "type";
    const OTHER_POOL: &'static str = "262854";
    const SINGULARS: &'static [&'static str] = &["taint", "tag"];

    fn client(url: &str, token: &str) -> Client {
        bearing(url, token)
    }

    fn prepare(&mut self) {
        self.pools[1]["tags"] = json!(["ingress"]);
    }

    fn path(&self) -> String {
        format!("{}/{}", linode::POOLS, Self::POOL)
    }

    fn settings(&self) -> Value {
        let pool = &self.pools[1];
        json!([pool["count"], pool["labels"], without_marks(items(&pool["tags"]).iter().map(text))])
    }

    fn stick(&mut self) {
        self.switches.stuck_type = Some(Self::NEW.to_owned());
    }

    fn unstick(&mut self) {
        self.switches.stuck_type = None;
        self.fleet.boot_all();
    }
}

/// The list, with these fields on its first pool.
fn with_first(pools: &Value, fields: &Value) -> Value {
    let mut pools = pools.clone();
    json_patch::merge(&mut pools[0], fields);
    pools
}

impl Cloud for Gridscale {
    const METHOD: &'static str = "PATCH";
    const FIELD: &'static str = "storage";
    const OTHER_POOL: &'static str = "pool-1";
    const SINGULARS: &'static [&'static str] = &["taint", "label"];

    fn client(url: &str, token: &str) -> Client {
        gridscale::client(url).with_header("x-auth-token", token)
    }

    fn path(&self) -> String {
        format!("{}/{}", gridscale::SERVICES, self.services.keys()[0])
    }

    fn body(fields: &Value) -> Value {
        let mut parameters = Self::example().services[0].parameters.clone();
        parameters["pools"] = with_first(&parameters["pools"], fields);
        json!({"parameters": parameters})
    }

    fn settings(&self) -> Value {
        with_first(&self.services[0].parameters["pools"], &json!({Self::FIELD: null}))
    }

    fn stick(&mut self) {
        self.switches.failing_storage = Self::NEW.parse().ok();
    }

    fn unstick(&mut self) {
        self.switches.failing_storage = None;
        self.fleet.boot_all();
    }
}

impl Cloud for Kubernikus {
    const FIELD: &'static str = "flavor";
    const COUNT: &'static str = "size";
    const OTHER_POOL: &'static str = "pool2";
    const SINGULARS: &'static [&'static str] = &["taint", "label"];

    fn client(url: &str, token: &str) -> Client {
        Client::new(url).with_header("x-auth-token", token)
    }

    fn path(&self) -> String {
        format!("{}/{}", kubernikus::CLUSTERS, Self::CLUSTER)
    }

    fn body(fields: &Value) -> Value {
        let mut cluster = kubernikus::example_cluster();
        cluster["spec"]["nodePools"] = with_first(&Self::example().clusters[0].spec["nodePools"], fields);
        cluster
    }

    fn settings(&self) -> Value {
        with_first(&self.clusters[0].spec["nodePools"], &json!({Self::FIELD: null}))
    }

    fn stick(&mut self) {
        self.switches.stuck_flavor = Some(Self::NEW.to_owned());
    }

    fn unstick(&mut self) {
        self.switches.stuck_flavor = None;
        self.fleet.boot_all();
    }
}
