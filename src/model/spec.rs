//! The settings of a pool that has an id and tags, and how one cloud's API spells them.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Batches, Malformed, Object, PoolMarks, Spelling, alike, target_count};

/// The fields that every such API spells alike.
const COMMON_FIELDS: [&str; 4] = ["count", "tags", "labels", "taints"];

/// One cloud's pool, as data.
pub struct Schema {
    pub name_field: &'static str,
    pub longest_name: usize,
    /// A change to one of these takes a new pool. The first is the node size.
    pub immutable: &'static [&'static str],
    /// What an update can change, beside the name, count, autoscaler, tags, labels and taints.
    pub mutable: &'static [&'static str],
    pub read_only: &'static [&'static str],
    pub autoscaler_fields: &'static [&'static str],
    /// The autoscaler of a pool with this spec, once these fields are applied.
    pub read_autoscaler: fn(&Object, &Spec) -> Result<Option<Bounds>, Malformed>,
    pub write_autoscaler: fn(&Spec) -> Object,
    pub marks: Spelling,
    /// Whether Terraform's provider would show a lasting mark as drift.
    pub marks_are_drift: bool,
    /// How a provider recognises the pool that its cluster resource manages.
    pub default_pool_tag: Option<&'static str>,
    /// Whether the cloud adds a tag itself.
    pub is_automatic_tag: fn(&str) -> bool,
}

/// What the user sets on a pool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    /// Empty if it has none.
    pub name: String,
    pub count: u32,
    /// `None` while it is off.
    pub autoscaler: Option<Bounds>,
    /// The user's own: not the cloud's, not poolshim's, and not the default pool's.
    pub tags: Vec<String>,
    pub labels: IndexMap<String, String>,
    pub taints: Vec<Taint>,
    /// The node size and all else that can be written. Fields that poolshim does not know carry over too.
    pub other: Object,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub min: u32,
    pub max: u32,
}

/// godo sends the keys capitalised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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

/// All that a write sets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Form {
    pub spec: Spec,
    pub marks: PoolMarks,
    pub has_default_tag: bool,
}

impl Spec {
    /// With the fields that a request or an answer gives. `null` counts as not given.
    pub fn with(&self, fields: &Object, schema: &Schema) -> Result<Self, Malformed> {
        let mut next = self.clone();
        next.name = fields.get(schema.name_field)?.unwrap_or(next.name);
        next.count = fields.count("count")?.unwrap_or(next.count);
        next.labels = fields.get("labels")?.unwrap_or(next.labels);
        next.taints = fields.get("taints")?.unwrap_or(next.taints);
        next.autoscaler = (schema.read_autoscaler)(fields, &next)?;
        if let Some(tags) = fields.get::<Vec<String>>("tags")? {
            next.tags = tags.into_iter().filter(|tag| schema.is_users_tag(tag)).collect();
        }
        fields.get::<String>(schema.immutable[0])?;
        let is_other =
            |field: &str| !schema.typed_fields().chain(schema.read_only.iter().copied()).any(|own| own == field);
        next.other.overlay(fields.filtered(is_other));
        Ok(next)
    }

    /// For a pool that takes over from one with `live` nodes. `asked` is the count in the request.
    #[must_use]
    pub fn sized_for(mut self, live: u32, asked: Option<u32>) -> Self {
        self.count = target_count(live, asked, self.autoscaler.map(|bounds| bounds.min..=bounds.max));
        self
    }

    /// The node size.
    pub fn size(&self, schema: &Schema) -> String {
        self.other.text(schema.immutable[0])
    }

    /// The immutable fields in which `wanted` differs.
    pub fn immutable_changes(&self, wanted: &Self, schema: &Schema) -> impl Iterator<Item = &'static str> {
        schema.immutable.iter().copied().filter(|field| !alike(&self.other.value(field), &wanted.other.value(field)))
    }

    /// The mutable fields, tags aside, in which `wanted` differs, as an update would send them.
    pub fn changes_to(&self, wanted: &Self, schema: &Schema) -> Object {
        let mut changes = wanted.fields(schema).filtered(|field| match field {
            "count" => self.count != wanted.count,
            "labels" => self.labels != wanted.labels,
            "taints" => self.taint_set() != wanted.taint_set(),
            _ if field == schema.name_field => self.name != wanted.name,
            _ => schema.mutable.contains(&field) && !alike(&self.other.value(field), &wanted.other.value(field)),
        });
        if self.autoscaler != wanted.autoscaler {
            changes.overlay((schema.write_autoscaler)(wanted));
        }
        changes
    }

    /// Every field, in the API's terms.
    pub fn fields(&self, schema: &Schema) -> Object {
        let mut fields = Object::default().with(schema.name_field, &self.name);
        fields.overlay(self.other.clone().with("count", self.count));
        fields.overlay((schema.write_autoscaler)(self));
        fields.with("tags", &self.tags).with("labels", &self.labels).with("taints", &self.taints)
    }

    fn taint_set(&self) -> BTreeSet<(&str, &str, &str)> {
        self.taints.iter().map(|taint| (&*taint.key, &*taint.value, &*taint.effect)).collect()
    }
}

impl Form {
    /// From a whole pool. A missing count or size is an error: written back, it would do harm.
    pub fn parse(fields: &Object, schema: &Schema) -> Result<Self, Malformed> {
        for field in ["count", schema.immutable[0]] {
            fields.require::<Value>(field)?;
        }
        let tags: Vec<String> = fields.get("tags")?.unwrap_or_default();
        Ok(Self {
            spec: Spec::default().with(fields, schema)?,
            marks: schema.marks.parse(&tags),
            has_default_tag: tags.iter().any(|tag| schema.default_pool_tag == Some(tag)),
        })
    }

    /// The spec as the user set it, without what a replacement has changed for the time being.
    pub fn users_spec(&self) -> Spec {
        let Self { mut spec, marks, .. } = self.clone();
        spec.name = marks.name.unwrap_or(spec.name);
        if let Some(batches) = marks.batches {
            spec.count = batches.full_count;
            spec.autoscaler = marks.min_nodes.zip(marks.max_nodes).map(|(min, max)| Bounds { min, max });
        }
        if let Some(Bounds { min, max }) = &mut spec.autoscaler {
            (*min, *max) = (marks.min_nodes.unwrap_or(*min), marks.max_nodes.unwrap_or(*max));
        }
        spec
    }

    /// With the lower bound raised to the count, or the autoscaler would shrink a pool that has no pods yet.
    #[must_use]
    pub fn kept_from_shrinking(mut self) -> Self {
        let count = self.spec.count;
        self.marks.min_nodes = self.spec.autoscaler.as_mut().map(|bounds| std::mem::replace(&mut bounds.min, count));
        self.marks.max_nodes = None;
        self
    }

    /// With both bounds pinned to the count, or the autoscaler would answer a drain with new nodes.
    #[must_use]
    pub fn frozen(mut self) -> Self {
        let (bounds, count) = (self.users_spec().autoscaler, self.spec.count);
        (self.marks.min_nodes, self.marks.max_nodes) = bounds.map(|Bounds { min, max }| (min, max)).unzip();
        self.spec.autoscaler = Some(Bounds { min: count, max: count });
        self
    }

    /// With only `count` nodes, and no autoscaler to bring the others back or take these away.
    #[must_use]
    pub fn in_batches(mut self, count: u32, batches: Batches) -> Self {
        let bounds = self.users_spec().autoscaler;
        (self.marks.min_nodes, self.marks.max_nodes) = bounds.map(|Bounds { min, max }| (min, max)).unzip();
        (self.spec.count, self.spec.autoscaler, self.marks.batches) = (count, None, Some(batches));
        self
    }

    /// This form, which has the user's own count and bounds, for a pool that is `live` now. If that is in batches, it
    /// stays so with the nodes that it has.
    pub fn batched_like(mut self, live: &Self) -> Option<Self> {
        let batches = Batches { full_count: self.spec.count, ..live.marks.batches? };
        (self.marks.min_nodes, self.marks.max_nodes, self.marks.batches) = (None, None, None);
        Some(self.in_batches(live.spec.count, batches))
    }

    /// The form of a new pool with this `spec`, while the old one is still there.
    #[must_use]
    pub fn incoming_with(&self, spec: Spec) -> Self {
        let form = Self { spec, marks: PoolMarks { name: None, ..self.marks.clone() }, ..self.clone() };
        form.clone().batched_like(self).unwrap_or_else(|| form.kept_from_shrinking())
    }

    /// The user's tags, then the default pool's, then the marks.
    pub fn tags(&self, schema: &Schema) -> Vec<String> {
        let default_tag = schema.default_pool_tag.filter(|_| self.has_default_tag).map(str::to_owned);
        self.spec.tags.iter().cloned().chain(default_tag).chain(schema.marks.tags(&self.marks)).collect()
    }

    /// Every field, in the API's terms.
    pub fn fields(&self, schema: &Schema) -> Object {
        self.spec.fields(schema).with("tags", self.tags(schema))
    }
}

impl Schema {
    /// Every field that poolshim knows a pool to have.
    pub fn known_fields(&self) -> Vec<&'static str> {
        self.typed_fields()
            .chain([self.immutable, self.mutable, self.read_only].into_iter().flatten().copied())
            .collect()
    }

    pub fn names_an_immutable_field(&self, fields: &Object) -> bool {
        self.immutable.iter().any(|field| fields.has(field))
    }

    fn typed_fields(&self) -> impl Iterator<Item = &'static str> {
        COMMON_FIELDS.into_iter().chain([self.name_field]).chain(self.autoscaler_fields.iter().copied())
    }

    pub fn is_users_tag(&self, tag: &str) -> bool {
        !(self.marks.is_mark(tag) || (self.is_automatic_tag)(tag) || self.default_pool_tag == Some(tag))
    }
}

/// The clouds ignore the order of tags, and keep the letter case with which each was first used.
pub fn tag_set(tags: &[String]) -> BTreeSet<String> {
    tags.iter().map(|tag| tag.to_lowercase()).collect()
}
