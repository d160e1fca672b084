//! Each cloud's side of the harness.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use poolshim::sandbox::{
    Capacity, Fleet, Received, Simulated, count,
    digitalocean::{self, CLUSTERS, DigitalOcean, NodeState, PROVIDER_AGENT},
    gridscale::{self, Gridscale, POOLS_FIXED, POOLS_MUTABLE, SERVICES},
    items,
    kubernetes::Node,
    kubernikus::{self, FLAVORS, Kubernikus, PROJECT},
    linode::{self, CLUSTER_RESOURCE_AGENT, Linode, POOLS, TYPES},
    text,
};
use serde_json::{Value, json};

use crate::drill::{BOOT_TIME, Drill, Facts, NEW, Request, Special, Target, calm_the_autoscaler};

const SIZES: [&str; 3] = ["s-1vcpu-2gb", "s-2vcpu-4gb", "s-4vcpu-8gb"];

fn is_lasting(tag: &str) -> bool {
    ["poolshim:was:", "poolshim:at:"].iter().any(|mark| tag.contains(mark))
}

fn named(mut nodes: Vec<Node>, start: &str) -> Vec<Node> {
    nodes.retain(|node| node.name.starts_with(start));
    nodes
}

fn unready_the_newest(fleet: &mut Fleet) {
    fleet.machines.last_mut().unwrap().is_ready = false;
}

fn digitalocean_cluster(size: &Value) -> Value {
    let mut cluster = digitalocean::example_cluster(text(size));
    let more = json!({"auto_scale": true, "min_nodes": 1, "max_nodes": 4, "labels": {"tier": "web"}});
    cluster["node_pools"][0].as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    cluster
}

fn digitalocean_pool(target: &Target) -> String {
    format!("{CLUSTERS}/{}/node_pools/{}", target.cluster, target.pool)
}

impl Drill for DigitalOcean {
    const KIND: &'static str = "digitalocean";
    const FIELD: &'static str = "size";
    const REQUEST: Request =
        |url, target, size, _| Box::pin(async move { Self::send(url, target, size).await?.success().map(drop) });

    fn shapes() -> [Value; 3] {
        SIZES.map(Value::from)
    }

    fn example() -> Self {
        Self::with_nodes(2).unwrap()
    }

    fn with_nodes(count: usize) -> Option<Self> {
        let mut cluster = digitalocean_cluster(&SIZES[0].into());
        cluster["node_pools"][0]["count"] = count.into();
        let mut cloud = Self::new(digitalocean::Switches {
            boot_time: BOOT_TIME,
            drain_time: Duration::from_secs(3),
            autoscaler_shrinks_idle_pools: true,
            ..Default::default()
        });
        cloud.seed(&cluster, &[digitalocean::example_pool(SIZES[0])]);
        Some(cloud)
    }

    fn target(&self) -> Target {
        Target { cluster: self.clusters[0].id.clone(), pool: self.clusters[0].pools[0].id.clone() }
    }

    fn nodes_under_test(&self) -> Vec<Node> {
        named(self.nodes(), "web-")
    }

    fn specials() -> Vec<Special<Self>> {
        let request: Request = |url, target, size, _| {
            Box::pin(async move {
                let provider = digitalocean::client(url).with_header("user-agent", PROVIDER_AGENT);
                // Once the resize is done, a plan has nothing to do.
                let cluster = provider.get(&format!("{CLUSTERS}/{}", target.cluster)).await?;
                if cluster.status != 404 && cluster.success()?["kubernetes_cluster"]["node_pools"][0]["size"] == size {
                    return Ok(());
                }
                digitalocean::provider_resize(&provider, &target.cluster, &digitalocean_cluster(&size), &[])
                    .await
                    .map(drop)
            })
        };
        vec![Special {
            name: "a provider's held delete and create",
            settings: "deletes = 'hold'",
            prepare: |_| {},
            is_in_place: false,
            request,
        }]
    }

    fn add_target(&mut self, number: usize) -> Target {
        let mut cluster = digitalocean::example_cluster(SIZES[0]);
        cluster["name"] = format!("shop{number}").into();
        let cluster = self.seed(&cluster, &[]);
        Target { cluster: cluster.id.clone(), pool: cluster.pools[0].id.clone() }
    }

    async fn send(url: &str, target: &Target, size: Value) -> anyhow::Result<Received> {
        digitalocean::client(url).send("PUT", &digitalocean_pool(target), &json!({"size": size})).await
    }

    async fn delete(url: &str, target: &Target) -> anyhow::Result<Received> {
        digitalocean::client(url).delete(&digitalocean_pool(target)).await
    }

    async fn shown(url: &str, target: &Target) -> Value {
        digitalocean::client(url).get(&digitalocean_pool(target)).await.unwrap().body["node_pool"]["size"].take()
    }

    fn pools(&self) -> Option<Vec<Facts>> {
        let cluster = self.clusters.first().filter(|_| self.deleted_clusters.is_empty())?;
        assert_eq!(cluster.pool("jobs").map(|pool| (pool.count, pool.size.as_str())), Some((1, SIZES[0])));
        let facts = |pool: &digitalocean::Pool| {
            let tags: Vec<_> = pool.tags.iter().filter(|tag| !is_lasting(tag)).chain(&cluster.tags).collect();
            let settings =
                json!([pool.name, pool.count, pool.auto_scale, pool.min_nodes, pool.max_nodes, pool.labels, tags]);
            Facts { shape: pool.size.as_str().into(), ready: pool.ready(), place: None, settings }
        };
        Some(cluster.pools.iter().filter(|pool| pool.name != "jobs").map(facts).collect())
    }

    fn capacity(&mut self) -> &mut Capacity {
        &mut self.capacity
    }

    fn stick(&mut self) {
        self.switches.stuck_size = Some(SIZES[NEW].to_owned());
    }

    fn limit_quota(&mut self) {
        self.switches.droplet_limit = self.nodes().len() + 1;
    }

    fn falter(&mut self) {
        let nodes = self.clusters[0].pools.iter_mut().flat_map(|pool| &mut pool.nodes);
        if let Some(newest) = nodes.filter(|node| node.state == NodeState::Running).last() {
            newest.state = NodeState::Provisioning;
        }
    }

    fn heal(&mut self) {
        self.switches.droplet_limit = 100;
        self.unstick();
    }

    fn delete_by_hand(&mut self, is_newest: bool) -> bool {
        let pools = &mut self.clusters[0].pools;
        let places: Vec<_> =
            (0..pools.len()).filter(|place| pools[*place].name != "jobs" && !pools[*place].deleted).collect();
        let [oldest, newest] = places[..] else { return false };
        pools.remove(if is_newest { newest } else { oldest });
        true
    }
}

fn linode_pool(node_type: &str) -> Value {
    json!({"type": node_type, "count": 2, "label": "web", "tags": ["ingress"], "autoscaler": {"enabled": true, "min": 1, "max": 4}})
}

impl Drill for Linode {
    const KIND: &'static str = "linode";
    const FIELD: &'static str = "type";
    const REQUEST: Request = |url, target, node_type, _| {
        Box::pin(async move { Self::send(url, target, node_type).await?.success().map(drop) })
    };

    fn shapes() -> [Value; 3] {
        [0, 1, 2].map(|index| TYPES[index].into())
    }

    fn example() -> Self {
        Self::with_nodes(2).unwrap()
    }

    fn with_nodes(count: usize) -> Option<Self> {
        let mut pool = linode_pool(TYPES[0]);
        pool["count"] = count.into();
        let switches =
            linode::Switches { boot_time: BOOT_TIME, autoscaler_shrinks_idle_pools: true, ..Default::default() };
        Some(Self::with_pools(switches, &[json!({"type": TYPES[0], "count": 1}), pool]))
    }

    fn target(&self) -> Target {
        Target { cluster: linode::CLUSTER.to_owned(), pool: self.pools[1]["id"].to_string() }
    }

    fn nodes_under_test(&self) -> Vec<Node> {
        named(self.nodes(), &format!("node-{}-", self.target().pool))
    }

    fn specials() -> Vec<Special<Self>> {
        let request: Request = |url, target, _, _| {
            Box::pin(async move {
                let provider = linode::client(url).with_header("user-agent", CLUSTER_RESOURCE_AGENT);
                let answer = provider.delete(&format!("{POOLS}/{}", target.pool)).await?;
                if answer.status == 404 { Ok(()) } else { answer.success().map(drop) }
            })
        };
        let prepare = |cloud: &mut Self| {
            calm_the_autoscaler(cloud);
            cloud.create_pool(&linode_pool(TYPES[NEW]));
        };
        vec![Special {
            name: "the cluster resource's delete after its create",
            settings: "",
            prepare,
            is_in_place: false,
            request,
        }]
    }

    fn add_target(&mut self, _: usize) -> Target {
        self.create_pool(&json!({"type": TYPES[0], "count": 1}));
        self.fleet.boot_all();
        Target { pool: self.pools.last().unwrap()["id"].to_string(), ..self.target() }
    }

    async fn send(url: &str, target: &Target, node_type: Value) -> anyhow::Result<Received> {
        linode::client(url).send("PUT", &format!("{POOLS}/{}", target.pool), &json!({"type": node_type})).await
    }

    async fn delete(url: &str, target: &Target) -> anyhow::Result<Received> {
        linode::client(url).delete(&format!("{POOLS}/{}", target.pool)).await
    }

    async fn shown(url: &str, target: &Target) -> Value {
        linode::client(url).get(&format!("{POOLS}/{}", target.pool)).await.unwrap().body["type"].take()
    }

    fn pools(&self) -> Option<Vec<Facts>> {
        assert_eq!((&self.pools[0]["count"], &self.pools[0]["type"]), (&json!(1), &json!(TYPES[0])));
        let facts = |pool: &Value| {
            let tags: Vec<_> = items(&pool["tags"]).iter().filter(|tag| !is_lasting(text(tag))).collect();
            let settings = json!([pool["label"], pool["count"], pool["autoscaler"], tags]);
            Facts {
                shape: pool["type"].clone(),
                ready: self.fleet.ready(linode::CLUSTER, &pool["id"].to_string()),
                place: None,
                settings,
            }
        };
        Some(self.pools[1..].iter().map(facts).collect())
    }

    fn capacity(&mut self) -> &mut Capacity {
        &mut self.fleet.capacity
    }

    fn stick(&mut self) {
        self.switches.stuck_type = Some(TYPES[NEW].to_owned());
    }

    fn limit_quota(&mut self) {
        self.switches.most_linodes = self.fleet.machines.len() + 1;
    }

    fn falter(&mut self) {
        unready_the_newest(&mut self.fleet);
    }

    fn heal(&mut self) {
        (self.switches.stuck_type, self.switches.most_linodes) = (None, 100);
        self.fleet.boot_all();
    }

    fn delete_by_hand(&mut self, is_newest: bool) -> bool {
        if self.pools.len() != 3 {
            return false;
        }
        let id = self.pools.remove(1 + usize::from(is_newest))["id"].to_string();
        self.fleet.remove(|machine| machine.pool == id);
        true
    }
}

/// For clouds whose pools are a list: those that are not `other`.
fn listed(pools: &Value, other: &str, field: &str, ready: impl Fn(&str, &Value) -> usize) -> Vec<Facts> {
    assert_eq!(items(pools).iter().filter(|pool| pool["name"] == other).count(), 1);
    let facts = |(place, pool): (usize, &Value)| {
        let mut settings = pool.clone();
        let shape = settings[field].take();
        Facts { ready: ready(text(&pool["name"]), &shape), shape, place: Some(place), settings }
    };
    items(pools).iter().enumerate().filter(|(_, pool)| pool["name"] != other).map(facts).collect()
}

fn delete_listed(pools: &mut Value, fleet: &mut Fleet, other: &str, is_newest: bool) -> bool {
    let mut machines =
        fleet.machines.iter().filter(|machine| machine.pool != other).map(|machine| machine.pool.clone());
    let Some((oldest, newest)) = machines.next().zip(machines.next_back()).filter(|(one, other)| one != other) else {
        return false;
    };
    let victim = if is_newest { newest } else { oldest };
    pools.as_array_mut().unwrap().retain(|pool| pool["name"] != victim);
    fleet.remove(|machine| machine.pool == victim);
    true
}

/// A copy of the first pool under its temporary `name`. Returns whether that was missing.
fn put_back(pools: &mut Value, name: &str, count: (&str, usize)) -> bool {
    let mut pool = pools[0].clone();
    (pool["name"], pool[count.0]) = (name.into(), count.1.into());
    let is_missing = items(pools).iter().all(|pool| pool["name"] != name);
    pools.as_array_mut().unwrap().extend(is_missing.then_some(pool));
    is_missing
}

/// Machines that are ready, and really have the pool's shape.
fn ready_as(fleet: &Fleet, pool: &str, shape: &str) -> usize {
    fleet
        .machines
        .iter()
        .filter(|machine| machine.pool == pool && machine.is_ready && text(&machine.shape).contains(shape))
        .count()
}

fn gridscale_request(storage: Value, nodes: u32) -> Value {
    let mut parameters = gridscale::example_parameters(POOLS_FIXED);
    (parameters["pools"][0]["storage"], parameters["pools"][0]["count"]) = (storage, nodes.into());
    json!({"parameters": parameters})
}

impl Drill for Gridscale {
    const KIND: &'static str = "gridscale";
    const FIELD: &'static str = "storage";
    const REQUEST: Request = |url, target, storage, idle| {
        Box::pin(async move {
            let client = gridscale::client(url);
            let body = gridscale_request(storage, 2);
            // Real clients send a request again after a 424, which says that the service is busy.
            let request = (|| gridscale::patch(&client, &target.cluster, &body))
                .retry(ConstantBuilder::new().with_delay(BOOT_TIME))
                .when(|error| error.to_string().contains("424"))
                .await?;
            idle.await;
            gridscale::wait(&client, &request).await
        })
    };

    fn shapes() -> [Value; 3] {
        [30, 60, 90].map(Value::from)
    }

    fn example() -> Self {
        Self::with_example(gridscale::Switches { boot_time: BOOT_TIME, ..Default::default() }, POOLS_FIXED)
    }

    fn target(&self) -> Target {
        Target { cluster: self.services.keys()[0].clone(), pool: "pool-0".to_owned() }
    }

    fn nodes_under_test(&self) -> Vec<Node> {
        named(self.nodes(), "node-pool-0-")
    }

    fn specials() -> Vec<Special<Self>> {
        let prepare = |cloud: &mut Self| {
            let (id, service) = cloud.services.get_index_mut(0).unwrap();
            (service.template, service.parameters["pools"][0]["count"]) = (POOLS_MUTABLE.to_owned(), 3.into());
            let shape = cloud.fleet.machines[0].shape.clone();
            cloud.fleet.scale(id, "pool-0", 3, &shape, Some(Duration::ZERO));
        };
        vec![Special {
            name: "a resize and a new count, split in two",
            settings: "",
            prepare,
            is_in_place: true,
            request: Self::REQUEST,
        }]
    }

    fn add_target(&mut self, number: usize) -> Target {
        *self = self.clone().with(&format!("shop{number}"), POOLS_FIXED, &gridscale::example_parameters(POOLS_FIXED));
        Target { cluster: self.services.last().unwrap().0.clone(), ..self.target() }
    }

    async fn send(url: &str, target: &Target, storage: Value) -> anyhow::Result<Received> {
        let path = format!("{SERVICES}/{}", target.cluster);
        gridscale::client(url).send("PATCH", &path, &gridscale_request(storage, 2)).await
    }

    async fn shown(url: &str, target: &Target) -> Value {
        let service = gridscale::client(url).get(&format!("{SERVICES}/{}", target.cluster)).await.unwrap().body;
        service["paas_service"]["parameters"]["pools"][0]["storage"].clone()
    }

    fn pools(&self) -> Option<Vec<Facts>> {
        let pools = &self.services.first()?.1.parameters["pools"];
        Some(listed(pools, "pool-1", Self::FIELD, |pool, storage| {
            ready_as(&self.fleet, pool, &format!(" {} GB storage", count(storage)))
        }))
    }

    fn capacity(&mut self) -> &mut Capacity {
        &mut self.fleet.capacity
    }

    fn stick(&mut self) {
        self.switches.failing_storage = Some(60);
    }

    /// gridscale tells of it as of any other failure.
    fn limit_quota(&mut self) {
        self.stick();
    }

    fn falter(&mut self) {
        unready_the_newest(&mut self.fleet);
    }

    fn heal(&mut self) {
        self.switches.failing_storage = None;
        self.repair();
    }

    fn delete_by_hand(&mut self, is_newest: bool) -> bool {
        delete_listed(&mut self.services[0].parameters["pools"], &mut self.fleet, "pool-1", is_newest)
    }

    fn put_back_temporary_pool(&mut self) {
        const NAME: &str = "shim6c6afab7c2cf";
        let (id, service) = self.services.get_index_mut(0).unwrap();
        if put_back(&mut service.parameters["pools"], NAME, (Self::COUNT, 2)) {
            let shape = self.fleet.of(id, "pool-0").next().unwrap().shape.clone();
            self.fleet.scale(id, NAME, 2, &shape, Some(Duration::ZERO));
        }
    }
}

fn kubernikus_cluster(name: &str, flavor: Value) -> Value {
    let mut cluster = kubernikus::example_cluster();
    cluster["name"] = name.into();
    let pool = &mut cluster["spec"]["nodePools"][0];
    (pool["flavor"], pool["size"], pool["labels"]) = (flavor, 2.into(), json!(["tier=web"]));
    cluster
}

impl Drill for Kubernikus {
    const KIND: &'static str = "kubernikus";
    const FIELD: &'static str = "flavor";
    const COUNT: &'static str = "size";
    const REQUEST: Request = |url, target, flavor, idle| {
        Box::pin(async move {
            Self::send(url, target, flavor).await?.success()?;
            idle.await;
            kubernikus::provider_wait(&kubernikus::client(url), &target.cluster).await.map(drop)
        })
    };

    fn shapes() -> [Value; 3] {
        [0, 1, 2].map(|index| FLAVORS[index].into())
    }

    fn example() -> Self {
        let switches = kubernikus::Switches {
            boot_time: BOOT_TIME,
            controller_delay: Duration::from_secs(1),
            ..Default::default()
        };
        Self::new(switches).with(PROJECT, &kubernikus_cluster("shop", FLAVORS[0].into()))
    }

    fn target(&self) -> Target {
        Target { cluster: "shop".to_owned(), pool: "pool1".to_owned() }
    }

    fn nodes_under_test(&self) -> Vec<Node> {
        named(self.nodes(), "node-pool1-")
    }

    fn specials() -> Vec<Special<Self>> {
        Vec::new()
    }

    fn add_target(&mut self, number: usize) -> Target {
        let target = Target { cluster: format!("shop{number}"), ..self.target() };
        *self = self.clone().with(PROJECT, &kubernikus_cluster(&target.cluster, FLAVORS[0].into()));
        target
    }

    async fn send(url: &str, target: &Target, flavor: Value) -> anyhow::Result<Received> {
        let path = format!("{}/{}", kubernikus::CLUSTERS, target.cluster);
        kubernikus::client(url).send("PUT", &path, &kubernikus_cluster(&target.cluster, flavor)).await
    }

    async fn shown(url: &str, target: &Target) -> Value {
        let path = format!("{}/{}", kubernikus::CLUSTERS, target.cluster);
        kubernikus::client(url).get(&path).await.unwrap().body["spec"]["nodePools"][0]["flavor"].take()
    }

    fn pools(&self) -> Option<Vec<Facts>> {
        let pools = &self.clusters.first()?.spec["nodePools"];
        Some(listed(pools, "pool2", Self::FIELD, |pool, flavor| ready_as(&self.fleet, pool, text(flavor))))
    }

    fn capacity(&mut self) -> &mut Capacity {
        &mut self.fleet.capacity
    }

    fn stick(&mut self) {
        self.switches.stuck_flavor = Some(FLAVORS[NEW].to_owned());
    }

    fn limit_quota(&mut self) {
        self.switches.most_machines = self.fleet.machines.len() + 1;
    }

    fn falter(&mut self) {
        unready_the_newest(&mut self.fleet);
    }

    fn heal(&mut self) {
        (self.switches.stuck_flavor, self.switches.most_machines) = (None, 100);
        // They expire. Until then the provider's wait fails on an old failure, with or without poolshim.
        self.clusters[0].events.clear();
        self.retry();
        self.fleet.boot_all();
    }

    fn delete_by_hand(&mut self, is_newest: bool) -> bool {
        let is_deleted = delete_listed(&mut self.clusters[0].spec["nodePools"], &mut self.fleet, "pool2", is_newest);
        self.forget_removed_pools();
        is_deleted
    }

    /// As the write that retires it.
    fn put_back_temporary_pool(&mut self) {
        put_back(&mut self.clusters[0].spec["nodePools"], "shim2fb4dbf59739", (Self::COUNT, 0));
    }
}
