//! A pool's settings, and a request's changes to them.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::marks::{self, DEFAULT_POOL_TAG};
use crate::{
    engine::target_count,
    kubernetes::{self, Template},
    model::{Malformed, Object},
};

pub const IMMUTABLE: [&str; 2] = ["size", "gpu_partition_mode"];
const MUTABLE: [&str; 8] = ["name", "count", "auto_scale", "min_nodes", "max_nodes", "tags", "labels", "taints"];
const READ_ONLY: [&str; 2] = ["id", "nodes"];

pub type Labels = IndexMap<String, Value>;

#[derive(Clone, Debug, Default)]
pub struct Spec {
    pub name: String,
    pub size: String,
    /// Empty if there is none.
    pub gpu_partition_mode: String,
    pub count: u32,
    pub auto_scale: bool,
    pub min_nodes: u32,
    pub max_nodes: u32,
    /// The user's own: not the cloud's, not ours, and not the default pool's.
    pub tags: Vec<String>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// Fields that we do not know, and carry over as they are.
    pub unknown: Object,
}

/// godo sends the keys capitalised.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Taint {
    #[serde(alias = "Key")]
    pub key: String,
    #[serde(default, alias = "Value")]
    pub value: String,
    #[serde(alias = "Effect")]
    pub effect: String,
    #[serde(flatten)]
    unknown: IndexMap<String, Value>,
}

/// The fields that a request or a response gives. `null` counts as not given.
#[derive(Clone, Debug, Default)]
pub struct Patch {
    pub name: Option<String>,
    pub size: Option<String>,
    pub gpu_partition_mode: Option<String>,
    pub count: Option<u32>,
    pub auto_scale: Option<bool>,
    pub min_nodes: Option<u32>,
    pub max_nodes: Option<u32>,
    pub tags: Option<Vec<String>>,
    pub labels: Option<Labels>,
    pub taints: Option<Vec<Taint>>,
    unknown: Object,
}

impl Patch {
    pub fn parse(fields: &Object) -> Result<Self, Malformed> {
        let is_users =
            |tag: &String| !marks::is_automatic(tag) && !marks::MARKS.is_mark(tag) && tag != DEFAULT_POOL_TAG;
        Ok(Self {
            name: fields.get("name")?,
            size: fields.get("size")?,
            gpu_partition_mode: fields.get("gpu_partition_mode")?,
            count: fields.get("count")?,
            auto_scale: fields.get("auto_scale")?,
            min_nodes: fields.get("min_nodes")?,
            max_nodes: fields.get("max_nodes")?,
            tags: fields.get::<Vec<String>>("tags")?.map(|tags| tags.into_iter().filter(is_users).collect()),
            labels: fields.get("labels")?,
            taints: fields.get("taints")?,
            unknown: fields
                .filtered(|key| !IMMUTABLE.iter().chain(&MUTABLE).chain(&READ_ONLY).any(|known| *known == key)),
        })
    }

    pub fn names_an_immutable_field(&self) -> bool {
        self.size.is_some() || self.gpu_partition_mode.is_some()
    }

    /// The settings with these changes, exactly as given.
    pub fn applied_to(&self, base: &Spec) -> Spec {
        let (patch, mut base) = (self.clone(), base.clone());
        base.unknown.overlay(patch.unknown);
        let auto_scale = patch.auto_scale.unwrap_or(base.auto_scale);
        // The API reads bounds as 0 while autoscaling is off.
        let bound = |given: Option<u32>, base| if auto_scale { given.unwrap_or(base) } else { 0 };
        Spec {
            name: patch.name.unwrap_or(base.name),
            size: patch.size.unwrap_or(base.size),
            gpu_partition_mode: patch.gpu_partition_mode.unwrap_or(base.gpu_partition_mode),
            count: patch.count.unwrap_or(base.count),
            auto_scale,
            min_nodes: bound(patch.min_nodes, base.min_nodes),
            max_nodes: bound(patch.max_nodes, base.max_nodes),
            tags: patch.tags.unwrap_or(base.tags),
            labels: patch.labels.unwrap_or(base.labels),
            taints: patch.taints.unwrap_or(base.taints),
            unknown: base.unknown,
        }
    }

    /// The settings of a pool that is to take over from one with `live` nodes.
    pub fn successor_of(&self, base: &Spec, live: u32) -> Spec {
        let spec = self.applied_to(base);
        let bounds = spec.auto_scale.then_some(spec.min_nodes..=spec.max_nodes);
        Spec { count: target_count(live, self.count, bounds), ..spec }
    }
}

impl Spec {
    /// Whether one pool can be turned into the other without replacing it.
    pub fn has_shape_of(&self, other: &Self) -> bool {
        self.size == other.size && self.gpu_partition_mode == other.gpu_partition_mode
    }

    /// The mutable fields that differ. Pools may inherit `cluster_tags`, so those tell nothing.
    pub fn differences(&self, wanted: &Self, cluster_tags: &[String]) -> Vec<&'static str> {
        let (live_tags, wanted_tags) = (tag_set(&self.tags), tag_set(&wanted.tags));
        let same_tags =
            wanted_tags.is_subset(&live_tags) && (&live_tags - &wanted_tags).is_subset(&tag_set(cluster_tags));
        let alike = [
            self.name == wanted.name,
            self.count == wanted.count,
            self.auto_scale == wanted.auto_scale,
            self.min_nodes == wanted.min_nodes,
            self.max_nodes == wanted.max_nodes,
            same_tags,
            self.labels == wanted.labels,
            self.taint_set() == wanted.taint_set(),
        ];
        MUTABLE.into_iter().zip(alike).filter(|(_, alike)| !alike).map(|(field, _)| field).collect()
    }

    /// What it gives its nodes, less their capacity.
    pub fn template(&self) -> Template {
        let label = |(key, value): (&String, &Value)| (key.clone(), value.as_str().unwrap_or_default().to_owned());
        let taint = |Taint { key, value, effect, .. }| kubernetes::Taint { key, value, effect };
        let template = Template {
            labels: self.labels.iter().map(label).collect(),
            taints: self.taints.iter().cloned().map(taint).collect(),
            most_nodes: self.count.max(self.max_nodes),
            ..Template::default()
        };
        template
            .with_instance_type(&self.size)
            .with_label("doks.digitalocean.com/node-pool", &self.name)
            .with_label("doks.digitalocean.com/node-id", Template::NEW_VALUE)
    }

    fn taint_set(&self) -> BTreeSet<(&str, &str, &str)> {
        self.taints.iter().map(|taint| (&*taint.key, &*taint.value, &*taint.effect)).collect()
    }
}

/// The cloud ignores order, and keeps the letter case with which a tag was first used.
pub fn tag_set(tags: &[String]) -> BTreeSet<String> {
    tags.iter().map(|tag| tag.to_lowercase()).collect()
}
