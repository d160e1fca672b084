//! A simulated Kubernikus, from its source and the recorded answers of two of its revisions.

mod controller;
mod credentials;
mod keystone;
mod story;
mod switches;
mod writes;

use std::time::Duration;

use serde_json::{Value, json};

pub use self::{controller::Cluster, keystone::Keystone, story::provider_wait, switches::Switches};
use super::{Call, Client, Field, Fleet, Kind, Playground, Reply, Sandbox, Simulated, View, items, kubernetes, text};

const NAME: &str = "kubernikus";
pub const KIND: Kind =
    Kind { name: NAME, playground: || Box::pin(playground()), story: |stage| Box::pin(story::tell(stage)) };

pub const CLUSTERS: &str = "/api/v1/clusters";
pub const FLAVORS: [&str; 4] = ["m1.small", "m1.large", "m1.xlarge", "m1.4xlarge"];
/// The CPUs and MiB of each.
const CAPACITIES: [(usize, usize); 4] = [(2, 2048), (4, 8192), (4, 16384), (16, 65536)];
pub const IMAGES: [&str; 3] = ["flatcar-stable-amd64", "flatcar-beta-amd64", "coreos-stable-amd64"];
pub const ZONES: [&str; 2] = ["qa-1a", "qa-1b"];
pub const VERSION: &str = "1.21.5";
/// The project of a token that does not start with `PROJECT:`.
pub const PROJECT: &str = "0123456789abcdef0123456789abcdef";

/// A client with a token.
pub fn client(url: &str) -> Client {
    Client::new(url).with_header("x-auth-token", "sandbox-token")
}

/// Cluster `shop`, with `pool1` of four nodes and `pool2` of one.
pub fn example_cluster() -> Value {
    let pool = |name, size| json!({"name": name, "flavor": FLAVORS[0], "size": size, "image": IMAGES[0], "availabilityZone": ZONES[0]});
    json!({"name": "shop", "spec": {"nodePools": [pool("pool1", 4), pool("pool2", 1)], "sshPublicKey": "ssh-rsa SANDBOX"}})
}

#[derive(Clone, PartialEq)]
pub struct Kubernikus {
    pub switches: Switches,
    pub clusters: Vec<Cluster>,
    pub fleet: Fleet,
}

impl Kubernikus {
    pub fn new(switches: Switches) -> Self {
        Self { switches, clusters: Vec::new(), fleet: Fleet::default() }
    }

    /// Adds a running cluster from the body that would create it.
    #[must_use]
    pub fn with(mut self, project: &str, cluster: &Value) -> Self {
        writes::create(&mut self, project, cluster).expect("a valid cluster");
        self.clusters.last_mut().expect("just created").reconcile(&mut self.fleet, &self.switches);
        self.fleet.boot_all();
        self.fleet.capacity.restart();
        self
    }

    /// The controller tries again what has failed.
    pub fn retry(&mut self) {
        for cluster in &mut self.clusters {
            cluster.reconcile(&mut self.fleet, &self.switches);
        }
    }

    /// Brings the status in line with a spec that was edited behind the API's back.
    pub fn forget_removed_pools(&mut self) {
        for Cluster { spec, seen, .. } in &mut self.clusters {
            seen.retain(|name, _| super::items(&spec["nodePools"]).iter().any(|pool| pool["name"] == *name));
        }
    }

    fn route(&mut self, call: &Call) -> Result<Reply, Reply> {
        let (method, segments) = (call.method.as_str(), call.segments());
        let allowed = match &segments[..] {
            ["info"] if method == "GET" => {
                return Ok(Reply::json(200, json!({"availableClusterVersions": [VERSION, "1.22.4"]})));
            }
            ["api", "v1", "clusters"] => "GET,POST",
            ["api", "v1", "clusters", _] => "GET,PUT,DELETE",
            ["api", "v1", "clusters", _, "events" | "credentials"] => "GET",
            ["api", "v1", "openstack", "metadata"] if self.switches.has_metadata => "GET",
            _ => return Err(error(404, &format!("path {} was not found", call.path))),
        };
        if !allowed.split(',').any(|name| name == method) {
            return Err(error(405, &format!("method {method} is not allowed, but [{allowed}] are"))
                .with_header("allow", allowed));
        }
        let project = self.authorize(call)?;
        let body = || match (call.header("content-type"), &call.body) {
            (kind, _) if !kind.starts_with("application/json") => {
                Err(error(415, &format!("unsupported media type {kind:?}, only [application/json] are allowed")))
            }
            (_, Some(body)) if body.is_object() => Ok(body),
            _ => Err(error(400, "parsing body body from \"\" failed, because unexpected EOF")),
        };
        let find =
            |name: &str| self.clusters.iter().position(|cluster| cluster.project == project && cluster.name == name);
        let named = |names: &[&str]| names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>();
        let ok = |body| Ok(Reply::json(200, body));
        match (method, &segments[2..]) {
            (_, ["openstack", _]) => {
                let flavor = |(name, (vcpus, ram))| json!({"name": name, "vcpus": vcpus, "ram": ram});
                let flavors: Vec<_> = FLAVORS.into_iter().zip(CAPACITIES).map(flavor).collect();
                ok(json!({"flavors": flavors, "availabilityZones": named(&ZONES)}))
            }
            ("POST", _) => writes::create(self, &project, body()?),
            (_, [_]) => ok(self
                .clusters
                .iter()
                .filter(|cluster| cluster.project == project)
                .map(|cluster| cluster.cached(&self.fleet))
                .collect()),
            ("PUT", [_, name]) => {
                let body = writes::validated(body()?, &self.switches)?;
                let missing = || error(404, &format!("klusters.kubernikus.sap.cc \"{name}-{project}\" not found"));
                writes::update(self, find(name).ok_or_else(missing)?, &body)
            }
            (_, [_, name, below @ ..]) => {
                let index = find(name).ok_or_else(|| error(404, "Not found"))?;
                match (method, below) {
                    ("DELETE", _) => {
                        let id = self.clusters.remove(index).id();
                        self.fleet.remove(|machine| machine.cluster == id);
                        Ok(Reply::empty(202))
                    }
                    (_, ["events"]) => ok(json!(self.clusters[index].events)),
                    (_, ["credentials"]) => {
                        let own = Some(self.switches.kubeconfig.clone()).filter(|own| !own.is_empty());
                        let usual = || credentials::kubeconfig(call.header("host"), &self.clusters[index].id());
                        ok(json!({"kubeconfig": own.or(call.other_kubeconfig.clone()).unwrap_or_else(usual)}))
                    }
                    _ => ok(self.clusters[index].cached(&self.fleet)),
                }
            }
            _ => Err(error(404, "Not found")),
        }
    }

    /// Returns the token's project.
    fn authorize(&self, call: &Call) -> Result<String, Reply> {
        let token = call.header("x-auth-token").to_owned();
        if token.is_empty() {
            return Err(error(401, "unauthenticated for invalid credentials"));
        }
        if self.switches.revoked_tokens.contains(&token) {
            return Err(error(401, "auth failed"));
        }
        if (!call.method.is_safe() || call.path.ends_with("/metadata")) && self.switches.member_tokens.contains(&token)
        {
            return Err(error(403, "Authorization failed for user tester for operation UpdateCluster"));
        }
        Ok(token.split_once(':').map_or(PROJECT, |(project, _)| project).to_owned())
    }
}

fn error(status: u16, message: &str) -> Reply {
    Reply::json(status, json!({"code": status, "message": message}))
}

async fn playground() -> std::io::Result<Playground> {
    let switches = Switches { boot_time: Duration::from_secs(3), ..Switches::default() };
    let sandbox = Sandbox::start(Kubernikus::new(switches).with(PROJECT, &example_cluster())).await?;
    let keystone = Sandbox::start(Keystone { kubernikus_url: sandbox.url() }).await?;
    let suggestions = format!(
        "export OS_AUTH_URL={{url}}/v3 OS_AUTH_TOKEN=any-token\n\
         curl -X PATCH -H 'X-Auth-Token: any-token' -d '{{\"spec\": {{\"nodePools\": [{{\"name\": \"pool1\", \"flavor\": \"m1.large\"}}]}}}}' \\\n  \
         {{url}}{CLUSTERS}/shop"
    );
    Ok(Playground {
        url: sandbox.url(),
        identity_url: Some(keystone.url()),
        suggestions,
        keep: Box::new((sandbox, keystone)),
    })
}

impl Simulated for Kubernikus {
    type Switches = Switches;

    fn switches(&mut self) -> &mut Switches {
        &mut self.switches
    }

    fn advance(&mut self, now: Duration) {
        for cluster in &mut self.clusters {
            if let Some(due) = cluster.reconcile_at.filter(|due| *due <= now) {
                self.fleet.advance(due);
                cluster.reconcile(&mut self.fleet, &self.switches);
            }
        }
        self.fleet.advance(now);
    }

    fn handle(&mut self, call: &Call) -> Reply {
        self.route(call).unwrap_or_else(|error| error)
    }

    fn view(path: &[&str]) -> Option<View> {
        Some(match path {
            ["api", "v1", "clusters"] => View {
                lists: &["*/spec/nodePools", "*/status/nodePools"],
                pools: &["*/spec/nodePools/*", "*/status/nodePools/*"],
            },
            ["api", "v1", "clusters", _] => View {
                lists: &["spec/nodePools", "status/nodePools"],
                pools: &["spec/nodePools/*", "status/nodePools/*"],
            },
            _ => return None,
        })
    }

    fn keys(field: Field) -> &'static [&'static str] {
        match field {
            Field::Count => &["size"],
            Field::Shape => &["flavor"],
            Field::Labels => &["labels"],
            Field::Nodes => &["running", "healthy", "schedulable"],
            Field::Name => &["name"],
            Field::Tags | Field::Autoscaler => &[],
        }
    }

    fn error(&self, status: u16, message: &str) -> Reply {
        error(status, message)
    }

    fn report(&self) -> Value {
        self.fleet.report(self.clusters.iter().map(|cluster| cluster.render(&self.fleet)).collect::<Vec<_>>())
    }

    fn nodes(&self) -> Vec<kubernetes::Node> {
        let pools = self.clusters.iter().flat_map(|cluster| {
            items(&cluster.spec["nodePools"]).iter().map(|pool| ((cluster.id(), text(&pool["name"]).to_owned()), pool))
        });
        let pools: std::collections::HashMap<_, _> = pools.collect();
        self.fleet.nodes(
            |id| format!("openstack://{}", uuid::Uuid::from_u128(id.into())),
            |machine| {
                let pool = pools.get(&(machine.cluster.clone(), machine.pool.clone())).copied().unwrap_or(&Value::Null);
                let flavor = text(&machine.shape).split(' ').next().unwrap_or_default();
                let mut node = kubernetes::Node::of_type(flavor, &FLAVORS, &CAPACITIES);
                let pairs = |field: &str| items(&pool[field]).iter().filter_map(|pair| text(pair).split_once('='));
                node.labels.extend(pairs("labels").map(|(key, value)| (key.to_owned(), value.to_owned())));
                let taints = pairs("taints").filter_map(|(key, rest)| Some((key, rest.split_once(':')?)));
                node.taints = taints
                    .map(|(key, (value, effect))| json!({"key": key, "value": value, "effect": effect}))
                    .collect();
                node.with_label("ccloud.sap.com/nodepool", &machine.pool)
            },
        )
    }
}
