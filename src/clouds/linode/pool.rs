//! A pool as the cloud has it, its settings, and the bodies that write them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    clouds::common::{
        lineage::{self, Marked},
        marks::{PoolMarks, Spelling},
    },
    kubernetes::Template,
    model::{Code, Malformed, Object, Problem, alike, is_blank},
};

/// A label has at most 32 characters, all of which a tag allows.
pub const MARKS: Spelling =
    Spelling { prefix: "poolshim:", encode_name: str::to_owned, decode_name: |name| Some(name.to_owned()) };
pub const IMMUTABLE: [&str; 4] = ["type", "disks", "disk_encryption", "isolation"];
/// Beside `count`, `tags` and `autoscaler`.
const OTHER_MUTABLE: [&str; 6] = ["label", "labels", "taints", "firewall_id", "k8s_version", "update_strategy"];
const READ_ONLY: [&str; 3] = ["id", "nodes", "locks"];

pub type Lineage = lineage::Lineage<Pool>;

#[derive(Clone, Debug)]
pub struct Pool {
    pub id: String,
    pub raw: Object,
    pub all_tags: Vec<String>,
    /// As they are now, even where that is temporary.
    pub settings: Settings,
    label: String,
    node_type: String,
    marks: PoolMarks,
    ready: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub count: u32,
    /// `None` while it is off, when the cloud's bounds mean nothing.
    pub autoscaler: Option<Bounds>,
    /// The user's own.
    pub tags: Vec<String>,
    /// All else that can be written, known to us or not.
    pub other: Object,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Bounds {
    pub min: u32,
    pub max: u32,
}

#[derive(Deserialize)]
struct Autoscaler {
    enabled: Option<bool>,
    min: Option<u32>,
    max: Option<u32>,
}

#[derive(Deserialize)]
struct Node {
    status: String,
    #[serde(default)]
    instance_id: Value,
}

impl Settings {
    /// These settings with the fields that a request gives. `null` counts as not given.
    pub fn with(&self, fields: &Object) -> Result<Self, Malformed> {
        let mut next = self.clone();
        next.count = fields.get("count")?.unwrap_or(self.count);
        if let Some(Autoscaler { enabled, min, max }) = fields.get("autoscaler")? {
            let before = self.autoscaler.unwrap_or(Bounds { min: next.count, max: next.count });
            let bounds = Bounds { min: min.unwrap_or(before.min), max: max.unwrap_or(before.max) };
            next.autoscaler = enabled.unwrap_or(self.autoscaler.is_some()).then_some(bounds);
        }
        if let Some(tags) = fields.get::<Vec<String>>("tags")? {
            next.tags = tags.into_iter().filter(|tag| !MARKS.is_mark(tag)).collect();
        }
        fields.get::<String>("type")?;
        next.other.overlay(
            fields.filtered(|key| !READ_ONLY.contains(&key) && !matches!(key, "count" | "autoscaler" | "tags")),
        );
        Ok(next)
    }

    /// The immutable fields in which `wanted` differs.
    pub fn reshaped_by(&self, wanted: &Self) -> impl Iterator<Item = &'static str> {
        IMMUTABLE.into_iter().filter(|field| !alike(&self.other.value(field), &wanted.other.value(field)))
    }

    /// A PUT with the mutable fields, tags aside, in which `wanted` differs.
    fn changes_to(&self, wanted: &Self) -> Object {
        let is_changed = |field: &str| {
            let (mut now, mut then) = (self.other.value(field), wanted.other.value(field));
            for list in [&mut now, &mut then].into_iter().filter_map(Value::as_array_mut) {
                list.sort_by_key(|taint| (taint["key"].to_string(), taint["effect"].to_string()));
            }
            !alike(&now, &then)
        };
        let mut changes = wanted.other.filtered(|field| OTHER_MUTABLE.contains(&field) && is_changed(field));
        if self.count != wanted.count {
            changes.set("count", wanted.count);
        }
        if self.autoscaler != wanted.autoscaler {
            changes.set("autoscaler", wanted.autoscaler_field());
        }
        changes
    }

    /// Whether the mutable fields are as `wanted`. Tags have no order and no letter case.
    pub fn matches(&self, wanted: &Self) -> bool {
        let set = |tags: &[String]| tags.iter().map(|tag| tag.to_lowercase()).collect::<BTreeSet<_>>();
        self.changes_to(wanted).keys().next().is_none() && set(&self.tags) == set(&wanted.tags)
    }

    /// The cloud validates the bounds even while they are off.
    fn autoscaler_field(&self) -> Object {
        let Bounds { min, max } = self.autoscaler.unwrap_or(Bounds { min: self.count.max(1), max: self.count.max(1) });
        Object::default().with("enabled", self.autoscaler.is_some()).with("min", min).with("max", max)
    }

    fn tags_with(&self, marks: &PoolMarks) -> Vec<String> {
        self.tags.iter().cloned().chain(MARKS.tags(marks)).collect()
    }

    /// What it gives its nodes, less their capacity.
    pub fn template(&self) -> Template {
        let template = Template {
            labels: self.other.get("labels").ok().flatten().unwrap_or_default(),
            taints: self.other.get("taints").ok().flatten().unwrap_or_default(),
            most_nodes: self.autoscaler.map_or(self.count, |bounds| bounds.max.max(self.count)),
            ..Template::default()
        };
        template.with_instance_type(self.other.value("type").as_str().unwrap_or_default())
    }

    pub fn create_body(&self, marks: &PoolMarks) -> Object {
        let is_set = |field: &str| field == "isolation" || !is_blank(&self.other.value(field));
        let body = self.other.filtered(is_set).with("count", self.count).with("tags", self.tags_with(marks));
        if self.autoscaler.is_some() { body.with("autoscaler", self.autoscaler_field()) } else { body }
    }
}

impl Pool {
    pub fn parse(raw: Object) -> Result<Self, Malformed> {
        let all_tags: Vec<String> = raw.get("tags")?.unwrap_or_default();
        let nodes: Vec<Node> = raw.get("nodes")?.unwrap_or_default();
        let ready = nodes.iter().filter(|node| node.status == "ready" && !node.instance_id.is_null()).count();
        Ok(Self {
            id: raw.require::<u64>("id")?.to_string(),
            label: raw.get("label")?.unwrap_or_default(),
            node_type: raw.require("type")?,
            settings: Settings::default().with(&raw)?,
            marks: MARKS.parse(&all_tags),
            ready: u32::try_from(ready).unwrap_or(u32::MAX),
            all_tags,
            raw,
        })
    }

    /// Its settings with what a replacement changed for the time being put back.
    pub fn true_settings(&self) -> Settings {
        let mut settings = self.settings.clone();
        if let Some(label) = self.marks.name.as_ref().filter(|label| !label.is_empty()) {
            settings.other.set("label", label);
        }
        if let Some(Bounds { min, max }) = &mut settings.autoscaler {
            (*min, *max) = (self.marks.min_nodes.unwrap_or(*min), self.marks.max_nodes.unwrap_or(*max));
        }
        settings
    }

    /// A PUT that says no more than it must, to overwrite nobody's change.
    pub fn put_body(&self, wanted: &Settings, marks: &PoolMarks) -> Object {
        self.settings.changes_to(wanted).with("tags", wanted.tags_with(marks))
    }

    pub fn require_unlocked(&self) -> Result<(), Problem> {
        if is_blank(&self.raw.value("locks")) {
            return Ok(());
        }
        Err(Problem::new(Code::Locked, format!("pool {} is locked against deletion; remove its lock first", self.id)))
    }
}

impl Marked for Pool {
    fn id(&self) -> &str {
        &self.id
    }

    fn name(&self) -> &str {
        &self.label
    }

    fn shape(&self) -> &str {
        &self.node_type
    }

    fn marks(&self) -> &PoolMarks {
        &self.marks
    }

    fn count(&self) -> u32 {
        self.settings.count
    }

    fn ready(&self) -> u32 {
        self.ready
    }

    fn has_autoscaler(&self) -> bool {
        self.settings.autoscaler.is_some()
    }

    fn fields(&self) -> Object {
        let settings = self.true_settings();
        let fields = settings.other.clone().with("count", settings.count).with("tags", &settings.tags);
        fields.with("autoscaler", settings.autoscaler_field())
    }

    /// Nodes are only ever `ready` or `not_ready`.
    fn is_vanishing(&self) -> bool {
        false
    }
}

impl Lineage {
    /// The one pool, under its own label and without marks.
    pub fn present(&self) -> Object {
        let pool = self.shown();
        let mut shown = pool.raw.clone();
        if pool.settings.tags.len() != pool.all_tags.len() {
            shown.set("tags", &pool.settings.tags);
        }
        if shown.has("label") && pool.marks.name.is_some() {
            shown.set("label", self.name());
        }
        if pool.marks.max_nodes.is_some() {
            shown.set("autoscaler", pool.true_settings().autoscaler_field());
        }
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' clusters carry these: the literals may gain company, and never change.
    #[test]
    fn format_1_is_read_and_written_to_the_letter_and_fits_in_a_tag() {
        for label in [String::new(), "a".repeat(32)] {
            let tags = ["was:262855", "at:1", &format!("name:{label}"), "replaces:262855", "min:1", "retired"]
                .map(|mark| format!("poolshim:{mark}"));
            let id = "262855".to_owned();
            let marks = PoolMarks {
                was: vec![id.clone()],
                position: Some(1),
                name: Some(label),
                replaces: Some(id),
                min_nodes: Some(1),
                retired: true,
                ..PoolMarks::default()
            };
            assert_eq!((MARKS.parse(&tags), MARKS.tags(&marks).collect::<Vec<_>>()), (marks, tags.to_vec()));
            assert!(tags.iter().all(|tag| tag.len() <= 50));
        }
    }
}
