//! The simulated API's POST and PATCH, and the work that they start.

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{Gridscale, Switches, TIMESTAMP, error, templates};
use crate::sandbox::{Call, Reply, count, items, text};

const SIZE: [&str; 5] = ["cores", "ram", "storage", "storage_type", "rocket_storage"];
const COUNT_WITH_RESIZE: &str = "Scale in/out (Horizontal Pool Scaling) is not allowed to be combined with updating Pool Worker \
    Resource (Vertical Pool Scaling). Please, update Pool resource; then scale out/in your Pool";

#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub name: String,
    pub template: String,
    pub labels: Value,
    pub parameters: Value,
    pub(super) work: Option<Work>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Work {
    pub request: String,
    ends: Duration,
    earlier_parameters: Value,
}

/// By name; the one flat pool is `pool-0`.
pub(super) fn pools(parameters: &Value) -> IndexMap<String, Value> {
    let flat = parameters
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key.strip_prefix("k8s_worker_node_")?, value.clone())));
    let flat = Some(flat.collect::<Value>()).filter(|pool| *pool != json!({})).map(|pool| ("pool-0".to_owned(), pool));
    items(&parameters["pools"]).iter().map(|pool| (text(&pool["name"]).to_owned(), pool.clone())).chain(flat).collect()
}

pub(super) fn shape(pool: &Value) -> Value {
    format!("{} cores, {} GB RAM, {} GB storage", pool["cores"], pool["ram"], pool["storage"]).into()
}

impl Service {
    pub(super) fn render(&self, id: &str, switches: &Switches, call: &Call) -> Value {
        let mut parameters = self.parameters.clone();
        if let Some(pools) =
            parameters.get_mut("pools").and_then(Value::as_array_mut).filter(|_| switches.lists_pools_in_reverse)
        {
            pools.reverse();
        }
        json!({
            "object_uuid": id, "name": self.name, "status": if self.work.is_some() { "in-provisioning" } else { "active" },
            "labels": self.labels, "service_template_uuid": self.template, "parameters": parameters,
            "security_zone_uuid": "00000000-0000-4000-8000-00000000005e", "listen_ports": {}, "resource_limits": [],
            "credentials": [{"type": "kubeconfig", "kubeconfig": call.kubeconfig(id), "expiration_time": "2099-01-01T00:00:00Z"}],
            "usage_in_minutes": 0, "create_time": TIMESTAMP, "change_time": TIMESTAMP,
        })
    }
}

pub fn create(cloud: &mut Gridscale, body: &Value, request: &str) -> Result<Reply, Reply> {
    let id = uuid::Uuid::new_v4().to_string();
    let blank =
        Service { name: String::new(), template: String::new(), labels: json!([]), parameters: json!({}), work: None };
    apply(cloud, &id, &blank, body, request)?;
    Ok(Reply::json(202, json!({"request_uuid": request, "object_uuid": id, "paas_service_uuid": id})))
}

pub fn update(cloud: &mut Gridscale, id: &str, body: &Value, request: &str) -> Result<Reply, Reply> {
    let before = cloud.services[id].clone();
    if before.work.is_some() {
        return Err(error(424, "The object is in the wrong status"));
    }
    apply(cloud, id, &before, body, request).and(Ok(Reply::empty(204)))
}

fn apply(cloud: &mut Gridscale, id: &str, before: &Service, body: &Value, request: &str) -> Result<(), Reply> {
    let given = |field: &str| body.get(field).filter(|value| !value.is_null());
    let mut service = before.clone();
    service.name = given("name").map_or(service.name, |name| text(name).to_owned());
    service.labels = given("labels").cloned().unwrap_or(service.labels);
    service.template = given("paas_service_template_uuid")
        .or(given("service_template_uuid"))
        .map_or(service.template, |id| text(id).to_owned());
    if let Some(Value::Object(sent)) = given("parameters") {
        let kept = before.parameters.as_object().filter(|_| cloud.switches.parameters_merge).into_iter().flatten();
        service.parameters = kept.chain(sent).map(|(key, value)| (key.clone(), value.clone())).collect();
    }
    validate(before, &service, &cloud.switches)?;

    let (wanted, switches) = (pools(&service.parameters), &cloud.switches);
    cloud.fleet.remove(|machine| machine.cluster == id && !wanted.contains_key(&machine.pool));
    for (name, pool) in &wanted {
        let fails = switches.failing_storage.is_some_and(|storage| pool["storage"] == storage);
        cloud.fleet.scale(id, name, count(&pool["count"]), &shape(pool), (!fails).then_some(switches.boot_time / 2));
    }
    cloud.requests.insert(request.to_owned(), if switches.requests_are_done_early { "done" } else { "pending" });
    let ends = cloud.fleet.after(switches.boot_time);
    service.work = Some(Work { request: request.to_owned(), ends, earlier_parameters: before.parameters.clone() });
    cloud.services.insert(id.to_owned(), service);
    Ok(())
}

fn validate(before: &Service, after: &Service, switches: &Switches) -> Result<(), Reply> {
    let schema = templates::all()[&after.template]["parameters_schema"].clone();
    let (old, new, has_list) = (pools(&before.parameters), pools(&after.parameters), schema["pools"].is_object());
    if schema.is_null() {
        return Err(error(400, "Unknown service template"));
    }
    if has_list && items(&after.parameters["pools"]).is_empty() {
        return Err(error(400, "Parameter pools is required"));
    }
    check_rules(&schema, &before.parameters, &after.parameters)?;
    for (name, pool) in new.iter().filter(|_| has_list) {
        check_rules(&schema["pools"]["schema"]["schema"], old.get(name).unwrap_or(&Value::Null), pool)?;
    }

    // An absent field differs from a zero.
    let changes = new.iter().filter_map(|(name, pool)| {
        let was = old.get(name)?;
        Some((was["count"] != pool["count"], SIZE.iter().any(|field| was[field] != pool[field])))
    });
    let changes: Vec<_> = changes.collect();
    let (scales, resizes) = (changes.iter().any(|change| change.0), changes.iter().any(|change| change.1));
    let combines = if switches.count_rule_spans_pools { scales && resizes } else { changes.contains(&(true, true)) };
    if combines && (has_list || switches.count_rule_holds_for_one_pool) {
        return Err(error(400, COUNT_WITH_RESIZE));
    }
    let kinds = [changes.len() < new.len(), changes.len() < old.len(), scales || resizes];
    if switches.adds_and_removals_stand_alone && kinds.iter().filter(|kind| **kind).count() > 1 {
        return Err(error(400, "Adding or removing a Pool is not allowed to be combined with other changes"));
    }
    Ok(())
}

fn check_rules(rules: &Value, before: &Value, after: &Value) -> Result<(), Reply> {
    for (key, value) in after.as_object().into_iter().flatten() {
        let rule = &rules[key];
        if rule["immutable"] == true && !before[key].is_null() && before[key] != *value {
            return Err(error(400, &format!("Parameter {key} is immutable")));
        }
        let is_in_bounds = rule["min"].is_null() || (count(&rule["min"])..=count(&rule["max"])).contains(&count(value));
        if !is_in_bounds || rule["allowed"].as_array().is_some_and(|allowed| !allowed.contains(value)) {
            return Err(error(400, &format!("Parameter {key} is invalid")));
        }
    }
    Ok(())
}

/// Ends the requests that are due. A resize recycles nodes one by one, with a spare, so it costs no capacity.
pub fn finish_work(cloud: &mut Gridscale) {
    for (id, service) in &mut cloud.services {
        let has_failed = cloud.fleet.machines.iter().any(|machine| machine.cluster == *id && !machine.is_ready);
        let is_over = |work: &mut Work| work.ends <= cloud.fleet.now() && !(has_failed && cloud.switches.failures_hang);
        let Some(work) = service.work.take_if(is_over) else { continue };
        if has_failed {
            cloud.fleet.remove(|machine| machine.cluster == *id && !machine.is_ready);
            if !cloud.switches.failures_keep_parameters {
                service.parameters = work.earlier_parameters;
            }
        }
        let pools = pools(&service.parameters);
        for machine in cloud.fleet.machines.iter_mut().filter(|machine| machine.cluster == *id) {
            machine.shape = pools.get(&machine.pool).map_or_default(shape);
        }
        if cloud.requests.get(&work.request) == Some(&"pending") {
            cloud.requests.insert(work.request, if has_failed { "failed" } else { "done" });
        }
    }
}
