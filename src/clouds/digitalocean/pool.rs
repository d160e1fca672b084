//! A pool as the cloud has it, and the bodies that write one.

use serde::Deserialize;

use super::{
    marks::{DEFAULT_POOL_TAG, MARKS},
    spec::{Patch, Spec},
};
use crate::{
    clouds::common::{lineage::Marked, marks::PoolMarks},
    model::{Malformed, Object},
};

#[derive(Clone, Debug)]
pub struct Pool {
    pub id: String,
    pub form: Form,
    pub raw: Object,
    /// Every tag, in the cloud's order.
    pub all_tags: Vec<String>,
    pub nodes: u32,
    pub ready: u32,
    /// A pool has no status: all its nodes leaving is the only sign that it was deleted.
    pub vanishing: bool,
}

/// All that a write sets.
#[derive(Clone, Debug)]
pub struct Form {
    pub spec: Spec,
    pub marks: PoolMarks,
    pub has_default_tag: bool,
}

#[derive(Deserialize)]
struct Node {
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: String,
}

impl Pool {
    pub fn parse(raw: Object) -> Result<Self, Malformed> {
        let all_tags: Vec<String> = raw.get("tags")?.unwrap_or_default();
        let nodes: Vec<Node> = raw.get("nodes")?.unwrap_or_default();
        let count = |wanted: fn(&str) -> bool| {
            let states = nodes.iter().map(|node| node.status.as_ref().map_or("", |status| &status.state));
            u32::try_from(states.filter(|state| wanted(state)).count()).unwrap_or(u32::MAX)
        };
        let form = Form {
            spec: Patch::parse(&raw)?.applied_to(&Spec::default()),
            marks: MARKS.parse(&all_tags),
            has_default_tag: all_tags.iter().any(|tag| tag == DEFAULT_POOL_TAG),
        };
        Ok(Self {
            id: raw.require("id")?,
            nodes: count(|_| true),
            ready: count(|state| state == "running"),
            vanishing: !nodes.is_empty() && count(|state| !matches!(state, "draining" | "deleting")) == 0,
            form,
            all_tags,
            raw,
        })
    }

    /// Its settings with what a replacement changed for the time being put back.
    pub fn true_spec(&self) -> Spec {
        let Form { spec, marks, .. } = self.form.clone();
        let min_nodes = marks.min_nodes.filter(|_| spec.auto_scale).unwrap_or(spec.min_nodes);
        let max_nodes = marks.max_nodes.filter(|_| spec.auto_scale).unwrap_or(spec.max_nodes);
        Spec { name: marks.name.unwrap_or(spec.name), min_nodes, max_nodes, ..spec }
    }

    /// A PUT that gives this pool another form. It says little else, to overwrite nobody's change.
    pub fn put_body(&self, wanted: &Form) -> Object {
        let changed = self.form.spec.differences(&wanted.spec, &[]);
        // The autoscaler may have moved the count since we looked.
        let wants_count = !wanted.spec.auto_scale || changed.contains(&"count");
        wanted.fields().filtered(|field| match field {
            "count" => wants_count,
            "labels" | "taints" => changed.contains(&field),
            _ => true,
        })
    }
}

impl Marked for Pool {
    fn id(&self) -> &str {
        &self.id
    }

    fn name(&self) -> &str {
        &self.form.spec.name
    }

    fn shape(&self) -> &str {
        &self.form.spec.size
    }

    fn marks(&self) -> &PoolMarks {
        &self.form.marks
    }

    fn count(&self) -> u32 {
        self.form.spec.count
    }

    fn ready(&self) -> u32 {
        self.ready
    }

    fn has_autoscaler(&self) -> bool {
        self.form.spec.auto_scale
    }

    fn fields(&self) -> Object {
        let form = Form { spec: self.true_spec(), marks: PoolMarks::default(), has_default_tag: false };
        form.create_body().with("gpu_partition_mode", &form.spec.gpu_partition_mode)
    }

    fn is_vanishing(&self) -> bool {
        self.vanishing
    }
}

impl Form {
    pub fn create_body(&self) -> Object {
        let mut body = self.spec.unknown.clone();
        body.overlay(self.fields());
        body.set("size", &self.spec.size);
        if !self.spec.gpu_partition_mode.is_empty() {
            body.set("gpu_partition_mode", &self.spec.gpu_partition_mode);
        }
        body
    }

    fn fields(&self) -> Object {
        let spec = &self.spec;
        let default_tag = self.has_default_tag.then(|| DEFAULT_POOL_TAG.to_owned());
        let tags: Vec<_> = spec.tags.iter().cloned().chain(default_tag).chain(MARKS.tags(&self.marks)).collect();
        Object::default()
            .with("name", &spec.name)
            .with("count", spec.count)
            .with("auto_scale", spec.auto_scale)
            .with("min_nodes", spec.min_nodes)
            .with("max_nodes", spec.max_nodes)
            .with("tags", tags)
            .with("labels", &spec.labels)
            .with("taints", &spec.taints)
    }
}
