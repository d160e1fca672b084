//! A simulated cluster, and the controller that makes machines from its spec.

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{FLAVORS, IMAGES, Switches, VERSION, ZONES};
use crate::sandbox::{Fleet, count, items, text};

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub project: String,
    pub name: String,
    pub spec: Value,
    pub phase: &'static str,
    pub events: Vec<Value>,
    /// Each pool's size as the controller last saw it.
    pub(super) seen: IndexMap<String, usize>,
    pub(super) reconcile_at: Option<Duration>,
    /// An older spec, and until when reads show it.
    pub(super) stale: Option<(Duration, Value)>,
}

impl Cluster {
    /// Its name in the fleet.
    pub fn id(&self) -> String {
        format!("{}-{}", self.name, self.project)
    }

    /// Machines belong to a pool by name alone, so those of a pool that was removed too early stay.
    pub(super) fn reconcile(&mut self, fleet: &mut Fleet, switches: &Switches) {
        self.reconcile_at = None;
        if self.phase == "Pending" {
            self.phase = "Running";
            self.spec["version"] = self.spec["version"].as_str().unwrap_or(VERSION).into();
        }
        let id = self.id();
        for pool in items(&self.spec["nodePools"]).iter().filter(|_| self.phase == "Running") {
            let (name, size) = (text(&pool["name"]), count(&pool["size"]));
            let missing = size.saturating_sub(fleet.of(&id, name).count());
            self.seen.insert(name.to_owned(), size);
            let obstacle = [
                (!FLAVORS.contains(&text(&pool["flavor"])), "no such flavor"),
                (!IMAGES.contains(&text(&pool["image"])), "no such image"),
                (
                    !ZONES.contains(&text(&pool["availabilityZone"])) && !switches.is_from_2018,
                    "no such availability zone",
                ),
                (fleet.machines.len() + missing > switches.most_machines, "Quota exceeded for instances"),
            ];
            let obstacle = obstacle.into_iter().find(|(applies, _)| *applies && missing > 0);
            if missing > 0 {
                let (reason, kind, message) = match obstacle {
                    Some((_, cause)) => ("FailedCreateNode", "Warning", format!("Failed to created node: {cause}")),
                    None => ("SuccessfulCreateNode", "Normal", "Successfully created node".to_owned()),
                };
                let now = jiff::Timestamp::now().to_string();
                self.events.push(json!({"count": 1, "firstTimestamp": now, "lastTimestamp": now, "message": message, "reason": reason, "type": kind}));
            }
            if obstacle.is_some() {
                // A pool that fails holds up those after it.
                break;
            }
            let shape = [&pool["flavor"], &pool["image"], &pool["availabilityZone"]].map(text).join(" ");
            let is_stuck = switches.stuck_flavor.as_deref() == pool["flavor"].as_str();
            fleet.scale(&id, name, size, &shape.trim().into(), (!is_stuck).then_some(switches.boot_time));
        }
    }

    pub(super) fn render(&self, fleet: &Fleet) -> Value {
        let id = self.id();
        let progress = self.seen.iter().map(|(name, size)| {
            let (running, healthy) = (fleet.of(&id, name).count(), fleet.ready(&id, name));
            json!({"healthy": healthy, "name": name, "running": running, "schedulable": healthy, "size": size})
        });
        let mut status = json!({"nodePools": progress.collect::<Vec<_>>(), "phase": self.phase, "specVersion": 21, "version": "HEAD"});
        if self.phase != "Pending" {
            status["apiserver"] = format!("https://{id}.kubernikus.invalid").into();
            status["apiserverVersion"] = self.spec["version"].clone();
        }
        json!({"name": self.name, "spec": self.spec, "status": status})
    }

    /// As a GET shows it.
    pub(super) fn cached(&self, fleet: &Fleet) -> Value {
        let mut shown = self.render(fleet);
        if let Some((_, spec)) = self.stale.as_ref().filter(|(until, _)| *until > fleet.now()) {
            shown["spec"] = spec.clone();
        }
        shown
    }
}
