//! A simulated gridscale, with Kubernetes as a PaaS service, from its API description and public reports.

mod services;
mod story;
mod switches;
mod templates;

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

pub use self::{
    services::Service,
    story::{patch, patch_and_wait, wait},
    switches::Switches,
    templates::{DATABASE, FLAT_FIXED, FLAT_MUTABLE, POOLS_FIXED, POOLS_MUTABLE},
};
use super::{
    Call, Client, Field, Fleet, Kind, Playground, Reply, Sandbox, Simulated, View, count, items, kubernetes, text,
};

const NAME: &str = "gridscale";
pub const KIND: Kind =
    Kind { name: NAME, playground: || Box::pin(playground()), story: |stage| Box::pin(story::tell(stage)) };

pub const SERVICES: &str = "/objects/paas/services";
pub const USER: &str = "11111111-1111-4111-8111-111111111111";
const TIMESTAMP: &str = "2026-01-01T00:00:00Z";

/// A client with credentials.
pub fn client(url: &str) -> Client {
    Client::new(url).with_header("x-auth-userid", USER).with_header("x-auth-token", "sandbox-token")
}

/// Parameters for a template: `pool-0` of two nodes with 30 GB, and if it has a list, `pool-1` of one.
pub fn example_parameters(template: &str) -> Value {
    let pool = |name, count| json!({"cores": 2, "count": count, "name": name, "ram": 4, "rocket_storage": 0, "storage": 30, "storage_type": "storage"});
    match template {
        FLAT_FIXED | FLAT_MUTABLE => json!({
            "k8s_worker_node_cores": 2, "k8s_worker_node_count": 2, "k8s_worker_node_ram": 2,
            "k8s_worker_node_storage": 30, "k8s_worker_node_storage_type": "storage",
        }),
        DATABASE => json!({"pgaudit_log_bucket": "logs"}),
        _ => json!({"k8s_surge_node_count": 1, "pools": [pool("pool-0", 2), pool("pool-1", 1)]}),
    }
}

#[derive(Clone, PartialEq)]
pub struct Gridscale {
    pub switches: Switches,
    pub services: IndexMap<String, Service>,
    pub fleet: Fleet,
    /// The status of each request, by id.
    requests: IndexMap<String, &'static str>,
}

impl Gridscale {
    pub fn new(switches: Switches) -> Self {
        Self { switches, services: IndexMap::new(), fleet: Fleet::default(), requests: IndexMap::new() }
    }

    /// Adds an active service.
    #[must_use]
    pub fn with(mut self, name: &str, template: &str, parameters: &Value) -> Self {
        let body = json!({"name": name, "paas_service_template_uuid": template, "parameters": parameters});
        services::create(&mut self, &body, "seed").expect("a valid service");
        self.fleet.boot_all();
        self.fleet.capacity.restart();
        self.services.values_mut().for_each(|service| service.work = None);
        self
    }

    /// With cluster `shop` on a template.
    pub fn with_example(switches: Switches, template: &str) -> Self {
        Self::new(switches).with("shop", template, &example_parameters(template))
    }

    /// Gives every pool its machines, as support would after a failure.
    pub fn repair(&mut self) {
        for (id, service) in &self.services {
            for (name, pool) in services::pools(&service.parameters) {
                self.fleet.scale(id, &name, count(&pool["count"]), &services::shape(&pool), None);
            }
        }
        self.fleet.boot_all();
    }

    fn route(&mut self, call: &Call, request: &str) -> Result<Reply, Reply> {
        let token = call.header("x-auth-token").to_owned();
        if token.is_empty() || call.header("x-auth-userid").is_empty() || self.switches.revoked_tokens.contains(&token)
        {
            return Err(error(401, "Unauthorized"));
        }
        let ok = |body| Ok(Reply::json(200, body));
        let body = || call.body.as_ref().filter(|body| body.is_object()).ok_or_else(|| error(400, "Invalid JSON"));
        match (call.method.as_str(), &call.segments()[..]) {
            ("GET", ["objects", "servers"]) => ok(json!({"servers": self.servers()})),
            ("GET", ["objects", "networks"]) => ok(json!({"networks": {}})),
            ("GET", ["objects", "paas", "service_templates"]) => {
                ok(json!({"paas_service_templates": templates::all()}))
            }
            ("GET", ["objects", "paas", "services"]) => {
                let services: Map<_, _> = self
                    .services
                    .iter()
                    .map(|(id, service)| (id.clone(), service.render(id, &self.switches, call)))
                    .collect();
                ok(json!({"paas_services": services}))
            }
            ("POST", ["objects", "paas", "services"]) => services::create(self, body()?, request),
            (method, ["objects", "paas", "services", id]) if self.services.contains_key(*id) => match method {
                "GET" => ok(json!({"paas_service": self.services[*id].render(id, &self.switches, call)})),
                "PATCH" => services::update(self, id, body()?, request),
                "DELETE" => {
                    let work = self.services.shift_remove(*id).and_then(|service| service.work);
                    self.requests.extend(work.map(|work| (work.request, "failed")));
                    self.fleet.remove(|machine| machine.cluster == *id);
                    self.requests.insert(request.to_owned(), "done");
                    Ok(Reply::empty(204))
                }
                _ => Err(error(405, "Method Not Allowed")),
            },
            ("GET", ["requests", id]) if self.requests.contains_key(*id) => {
                let status = self.requests[*id];
                ok(
                    json!({*id: {"status": status, "message": if status == "failed" { "Failure" } else { "" }, "create_time": TIMESTAMP}}),
                )
            }
            _ => Err(error(404, "Not Found")),
        }
    }

    fn servers(&self) -> Map<String, Value> {
        let visible = self.fleet.machines.iter().filter(|_| self.switches.servers_are_visible);
        let server = |machine: &super::Machine| {
            let pool_label = self.switches.servers_have_pool_labels.then(|| format!("#gsk-pool#{}", machine.pool));
            let labels: Vec<_> = [format!("#gsk#{}", machine.cluster)].into_iter().chain(pool_label).collect();
            let (id, name) =
                (uuid::Uuid::from_u128(machine.id.into()).to_string(), format!("node-{}-{}", machine.pool, machine.id));
            let status = if machine.is_ready { "active" } else { "provisioning" };
            (
                id.clone(),
                json!({"object_uuid": id, "name": name, "labels": labels, "status": status, "power": machine.is_ready}),
            )
        };
        visible.map(server).collect()
    }
}

/// The API wraps its reason in the text of a Python dictionary.
fn error(status: u16, reason: &str) -> Reply {
    let description =
        format!("{{'type': 'HTTPError', 'status_code': {status}, 'message': \"({status}, '{reason}')\"}}");
    let title = http::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
    Reply::json(status, json!({"title": title, "description": description}))
}

async fn playground() -> std::io::Result<Playground> {
    let switches = Switches { boot_time: Duration::from_secs(3), ..Switches::default() };
    let others = [("one-pool", FLAT_FIXED), ("resizable", POOLS_MUTABLE)];
    let cloud = others.iter().fold(Gridscale::with_example(switches, POOLS_FIXED), |cloud, (name, template)| {
        cloud.with(name, template, &example_parameters(template))
    });
    let mut parameters = example_parameters(POOLS_FIXED);
    parameters["pools"][0]["storage"] = 60.into();
    let suggestions = format!(
        "export GRIDSCALE_URL={{url}} GRIDSCALE_UUID={USER} GRIDSCALE_TOKEN=any-token\n\
         curl -i -X PATCH -H 'X-Auth-UserId: {USER}' -H 'X-Auth-Token: any-token' \\\n  -d '{}' \\\n  {{url}}{SERVICES}/{}",
        json!({"parameters": parameters}),
        cloud.services.keys()[0]
    );
    let sandbox = Sandbox::start(cloud).await?;
    Ok(Playground { url: sandbox.url(), identity_url: None, suggestions, keep: Box::new(sandbox) })
}

impl Simulated for Gridscale {
    type Switches = Switches;

    fn switches(&mut self) -> &mut Switches {
        &mut self.switches
    }

    fn advance(&mut self, now: Duration) {
        self.fleet.advance(now);
        services::finish_work(self);
    }

    fn handle(&mut self, call: &Call) -> Reply {
        let request = uuid::Uuid::new_v4().to_string();
        self.route(call, &request).unwrap_or_else(|error| error).with_header("x-request-id", request)
    }

    fn view(path: &[&str]) -> Option<View> {
        Some(match path {
            ["objects", "servers"] => View { lists: &["servers"], pools: &[] },
            // A template with one pool has that pool's fields among the parameters.
            ["objects", "paas", "services"] => View {
                lists: &["paas_services/*/parameters/pools"],
                pools: &["paas_services/*/parameters/pools/*", "paas_services/*/parameters"],
            },
            ["objects", "paas", "services", _] => View {
                lists: &["paas_service/parameters/pools"],
                pools: &["paas_service/parameters/pools/*", "paas_service/parameters"],
            },
            _ => return None,
        })
    }

    fn keys(field: Field) -> &'static [&'static str] {
        match field {
            Field::Count => &["count", "k8s_worker_node_count"],
            Field::Shape => &["storage", "k8s_worker_node_storage"],
            Field::Labels => &["labels"],
            Field::Name => &["name"],
            Field::Tags | Field::Autoscaler | Field::Nodes => &[],
        }
    }

    fn error(&self, status: u16, message: &str) -> Reply {
        error(status, message)
    }

    fn with_limit_spent(&self, reply: Reply, until: jiff::Timestamp) -> Reply {
        reply.with_header("ratelimit-remaining", 0).with_header("ratelimit-reset", until.as_millisecond())
    }

    fn report(&self) -> Value {
        let service = |(id, service): (&String, &Service)| json!({"id": id, "name": service.name, "parameters": service.parameters});
        self.fleet.report(self.services.iter().map(service).collect::<Vec<_>>())
    }

    fn nodes(&self) -> Vec<kubernetes::Node> {
        let pools: IndexMap<_, _> =
            self.services.iter().map(|(id, service)| (id, services::pools(&service.parameters))).collect();
        self.fleet.nodes(
            |id| format!("gridscale.io://{}", uuid::Uuid::from_u128(id.into())),
            |machine| {
                let pool =
                    pools.get(&machine.cluster).and_then(|pools| pools.get(&machine.pool)).unwrap_or(&Value::Null);
                let label = |label: &Value| (text(&label["key"]).to_owned(), text(&label["value"]).to_owned());
                kubernetes::Node {
                    labels: items(&pool["labels"]).iter().map(label).collect(),
                    taints: items(&pool["taints"]).to_vec(),
                    size: kubernetes::Size { cpus: count(&pool["cores"]), mebibytes: count(&pool["ram"]) * 1024 },
                    ..kubernetes::Node::default()
                }
            },
        )
    }
}
