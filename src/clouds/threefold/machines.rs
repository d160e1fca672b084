//! What an update does to a cluster's master and workers, which are matched by name. Pure.
//!
//! The provider matches them by position, so removing one gives those after it a neighbour's address.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{
    model::quoted,
    terraform::{Diagnostic, PathStep, Tree, UNKNOWN, Value},
};

pub const WORKERS: &str = "workers";
pub const DEPLOYMENTS: &str = "node_deployment_id";
pub const RANGES: &str = "nodes_ip_range";
const MASTER: &str = "master";
/// Of any release. Each has some of them.
const COMPUTED: [&str; 10] = [
    "ip",
    "computedip",
    "computedip6",
    "ygg_ip",
    "planetary_ip",
    "mycelium_ip",
    "console_url",
    "network_name",
    "ssh_key",
    "token",
];
/// Part of the virtual machine, which no node can update.
const FIXED: [&str; 4] = ["cpu", "memory", "flist", "planetary"];
const FIXED_IN_EVERY_MACHINE: [&str; 3] = ["ssh_key", "token", "network_name"];

/// A block of the planned state.
pub struct Machine<'a> {
    list: &'static str,
    index: usize,
    planned: &'a Value,
    /// The prior block of the same name.
    namesake: Option<&'a Value>,
}

impl<'a> Machine<'a> {
    pub fn label(&self) -> String {
        let role = if self.list == MASTER { "master" } else { "worker" };
        format!("{role} {}", quoted(&self.planned["name"].text().unwrap_or_default()))
    }

    pub fn path(&self, attribute: &str) -> Vec<PathStep> {
        vec![self.list.into(), PathStep::Index(self.index), attribute.into()]
    }

    /// Its prior block, if it stays the same virtual machine.
    fn kept(&self) -> Option<&'a Value> {
        self.namesake.filter(|before| before["node"].is_like(&self.planned["node"]))
    }
}

fn machines<'a>(prior: &'a Value, planned: &'a Value) -> impl Iterator<Item = Machine<'a>> {
    [MASTER, WORKERS].into_iter().flat_map(move |list| {
        let by_name: HashMap<_, _> =
            prior[list].items().iter().filter_map(|block| Some((block["name"].text()?, block))).collect();
        planned[list].items().iter().enumerate().map(move |(index, planned)| {
            let namesake = planned["name"].text().and_then(|name| by_name.get(&name).copied());
            Machine { list, index, planned, namesake }
        })
    })
}

fn blocks(state: &Value) -> impl Iterator<Item = &Value> {
    state[MASTER].items().iter().chain(state[WORKERS].items())
}

/// Known to differ.
fn changes(before: &Value, after: &Value) -> bool {
    after.known().is_some() && !after.is_like(before)
}

/// Whether the set of nodes in use changes, or may.
pub fn changes_nodes(prior: &Value, planned: &Value) -> bool {
    let nodes = |state| blocks(state).map(|block| block["node"].text()).collect::<BTreeSet<_>>();
    planned[WORKERS].is_unknown() || planned[MASTER].is_unknown() || nodes(prior) != nodes(planned)
}

/// The first machine on a node where the cluster has no contract.
pub fn on_a_new_node<'a>(prior: &'a Value, planned: &'a Value) -> Option<Machine<'a>> {
    machines(prior, planned)
        .find(|machine| machine.planned["node"].text().is_some_and(|node| !prior[DEPLOYMENTS].mentions(&node)))
}

/// The plan with each machine's own results, or unknowns for a new one.
pub fn planned_by_name(prior: &Value, planned: &Value, config: &Value) -> Value {
    let mut mended = planned.clone();
    for machine in machines(prior, planned) {
        for name in COMPUTED.into_iter().filter(|name| config.at(&machine.path(name)).is_nil()) {
            // Releases with `ygg_ip` store a worker's IPv6 address here, until the next refresh.
            let is_overwritten = name == "computedip"
                && machine.list == WORKERS
                && machine.planned.mentions("ygg_ip")
                && has_public_address(machine.planned);
            let kept = machine.kept().filter(|_| !is_overwritten);
            mended.set(&machine.path(name), kept.map_or_else(UNKNOWN, |before| before[name].clone()));
        }
    }
    if changes_nodes(prior, planned) {
        for name in [DEPLOYMENTS, RANGES].into_iter().filter(|name| config[*name].is_nil()) {
            mended.set(&[name.into()], UNKNOWN());
        }
    }
    mended
}

/// The prior and planned states to hand to the provider. An empty address means "what this position
/// had", so each position has its own machine's prior block, or a blank one.
pub fn aligned(prior: &Value, planned: &Value) -> (Value, Value) {
    let (mut before, mut after) = (prior.clone(), planned.clone());
    let mut workers = Vec::new();
    for machine in machines(prior, planned).filter(|machine| machine.list == WORKERS) {
        let blank = || Value::Map(machine.planned.attributes().map(|(name, _)| (name.into(), Value::Nil)).collect());
        workers.push(machine.kept().map_or_else(blank, Clone::clone));
        for name in COMPUTED.into_iter().filter(|name| machine.planned[*name].is_unknown()) {
            after.set(&machine.path(name), machine.kept().map_or_else(UNKNOWN, |kept| kept[name].clone()));
        }
    }
    workers.extend(removed(prior, planned).cloned());
    before.set(&[WORKERS.into()], workers.into());
    (before, after)
}

fn removed<'a>(prior: &'a Value, planned: &Value) -> impl Iterator<Item = &'a Value> + use<'a> {
    let names: BTreeSet<_> = planned[WORKERS].items().iter().map(|worker| worker["name"].text()).collect();
    prior[WORKERS].items().iter().filter(move |worker| !names.contains(&worker["name"].text()))
}

fn has_public_address(block: &Value) -> bool {
    ["publicip", "publicip6"].iter().any(|name| !block[*name].is_like(&Value::Nil))
}

/// Warnings for workers that are destroyed and made anew.
pub fn losses(prior: &Value, planned: &Value) -> Vec<Diagnostic> {
    const LOSS: &str = "Its disk and the data on it are lost, its addresses change, and nothing drains it first";
    let moved = machines(prior, planned)
        .filter(|machine| machine.list == WORKERS && machine.namesake.is_some() && machine.kept().is_none());
    let warn = |machine: Machine| {
        let detail = format!("a worker that moves to another node is destroyed and created there. {LOSS}");
        Diagnostic::warning(&format!("{} will lose its disk", machine.label()), detail).at(machine.path("node"))
    };
    let mut warnings: Vec<_> = moved.map(warn).collect();
    // The plan shows these by position, as if they were only renamed.
    let gone: Vec<_> = removed(prior, planned).filter_map(|worker| Some(quoted(&worker["name"].text()?))).collect();
    if !gone.is_empty() && planned[WORKERS].is_array() {
        let detail = format!(
            "workers are matched by name, so a new name is a new worker. These go, with their disks: {}",
            gone.join(", ")
        );
        warnings.push(Diagnostic::warning("workers will be destroyed", detail));
    }
    warnings
}

/// Errors for what the nodes would refuse halfway, or would cost the cluster its data.
pub fn refused_by_nodes(prior: &Value, planned: &Value) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    for name in FIXED_IN_EVERY_MACHINE.into_iter().filter(|name| changes(&prior[*name], &planned[*name])) {
        let detail = "it is part of every machine, and a node cannot update a machine. Undo the change, or recreate the \
                      cluster with `-replace`";
        errors.push(Diagnostic::error(&format!("`{name}` cannot change"), detail).at(vec![name.into()]));
    }
    for machine in machines(prior, planned) {
        errors.extend(refusal(&machine, &prior[MASTER][0]));
    }

    let addresses = |state| {
        let public = blocks(state).filter(|block| block["publicip"].as_bool() == Some(true));
        public.filter_map(|block| block["node"].text()).fold(BTreeMap::new(), |mut counts, node| {
            *counts.entry(node).or_insert(0_usize) += 1;
            counts
        })
    };
    let before = addresses(prior);
    for (node, count) in addresses(planned) {
        if prior[DEPLOYMENTS].mentions(&node) && count > before.get(&node).copied().unwrap_or_default() {
            let detail = "a contract cannot reserve more public IPv4 addresses than it began with. Put the worker on a \
                          node that the cluster does not use yet";
            errors.push(Diagnostic::error(&format!("node {node} cannot get another public address"), detail));
        }
    }
    errors
}

fn refusal(machine: &Machine, master: &Value) -> Option<Diagnostic> {
    let (planned, label) = (machine.planned, machine.label());
    // A master whose contract has ended reads as blank, and may be put anywhere.
    if machine.list == MASTER && master["name"].text().is_some() {
        let moved = ["name", "node"].into_iter().find(|name| changes(&master[*name], &planned[*name]));
        if let Some(name) = moved {
            let detail = "a master with a new name or node is a new machine, and the cluster's data would be lost. Undo \
                          the change, or recreate the cluster with `-replace`";
            return Some(Diagnostic::error("the master cannot move", detail).at(machine.path(name)));
        }
    }
    let before = machine.kept()?;
    let gains_or_loses_address = planned["publicip"].known().zip(planned["publicip6"].known()).is_some()
        && has_public_address(before) != has_public_address(planned);
    let fixed = FIXED.into_iter().find(|name| changes(&before[*name], &planned[*name]));
    let (name, reason) = match fixed.or(gains_or_loses_address.then_some("publicip")) {
        Some(name) => (name, "a node cannot update a machine"),
        None if planned["disk_size"].as_u64().is_some_and(|size| Some(size) < before["disk_size"].as_u64()) => {
            ("disk_size", "a disk cannot shrink")
        }
        None => return None,
    };
    let way_on = if machine.list == MASTER {
        "Undo the change, or recreate the cluster with `-replace`"
    } else {
        "Give the worker a new name too: it is then made anew, with an empty disk"
    };
    Some(
        Diagnostic::error(&format!("the `{name}` of {label} cannot change"), format!("{reason}. {way_on}"))
            .at(machine.path(name)),
    )
}
