//! poolshim's record on a pool, as tags. `docs/formats.md` lists them.

use serde::{Deserialize, Serialize};

use super::{Malformed, Object};

/// How one cloud's tags carry marks.
pub struct Spelling {
    pub prefix: &'static str,
    /// Between a pool's name and the characters that a tag allows.
    pub encode_name: fn(&str) -> String,
    pub decode_name: fn(&str) -> Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolMarks {
    /// Ids that the pool had before it was replaced. Lasting.
    pub was: Vec<String>,
    /// Its place in the list of pools. Lasting.
    pub position: Option<usize>,
    /// A provider's DELETE is held.
    pub held: bool,
    /// On an outgoing pool, or an incoming one whose change is being undone in batches: its real name.
    pub name: Option<String>,
    /// On an incoming pool: the id of the pool it replaces.
    pub replaces: Option<String>,
    /// The real lower bound, while that is raised.
    pub min_nodes: Option<u32>,
    /// On a pool that is being drained: the real upper bound, while that is lowered.
    pub max_nodes: Option<u32>,
    /// On an incoming or retired pool: whichever remains is to be the cluster's default pool.
    pub default: bool,
    pub retired: bool,
    /// While it has only some of its nodes. Its autoscaler is off then, and the two bounds above are the real ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batches: Option<Batches>,
}

/// What a pool that is growing or shrinking a few nodes at a time must remember.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batches {
    /// Its count as the user set it.
    pub full_count: u32,
    /// The most nodes that the old pool and the new one may have between them.
    pub node_limit: u32,
}

impl Batches {
    fn parse(mark: &str) -> Option<Self> {
        let (full_count, node_limit) = mark.split_once(':')?;
        Some(Self { full_count: full_count.parse().ok()?, node_limit: node_limit.parse().ok()? })
    }
}

impl PoolMarks {
    /// Without those of a replacement under way.
    pub fn lasting(&self) -> Self {
        Self { was: self.was.clone(), position: self.position, held: self.held, ..Self::default() }
    }

    pub fn in_flight(&self) -> bool {
        self.name.is_some()
            || self.replaces.is_some()
            || self.max_nodes.is_some()
            || self.retired
            || self.batches.is_some()
    }
}

impl Spelling {
    pub fn is_mark(&self, tag: &str) -> bool {
        tag.get(..self.prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(self.prefix))
    }

    /// Whether a response could contain a mark, without parsing it.
    pub fn appears_in(&self, body: &[u8]) -> bool {
        memchr::memmem::find(body, self.prefix.as_bytes()).is_some()
    }

    pub fn parse(&self, tags: &[String]) -> PoolMarks {
        let mut marks = PoolMarks::default();
        for mark in tags.iter().filter_map(|tag| tag.strip_prefix(self.prefix)) {
            match mark.split_once(':').unwrap_or((mark, "")) {
                ("was", id) => marks.was.push(id.to_owned()),
                ("at", position) => marks.position = position.parse().ok(),
                ("held-pool", _) => marks.held = true,
                ("name", name) => marks.name = (self.decode_name)(name),
                ("replaces", id) => marks.replaces = Some(id.to_owned()),
                ("min", nodes) => marks.min_nodes = nodes.parse().ok(),
                ("max", nodes) => marks.max_nodes = nodes.parse().ok(),
                ("default", _) => marks.default = true,
                ("retired", _) => marks.retired = true,
                ("batches", counts) => marks.batches = Batches::parse(counts),
                // Such as a cluster's mark, which its pools may inherit.
                _ => {}
            }
        }
        marks
    }

    pub fn tags(&self, marks: &PoolMarks) -> impl Iterator<Item = String> {
        let flag = |set: bool, name: &str| set.then(|| name.to_owned());
        let single = [
            marks.position.map(|position| format!("at:{position}")),
            flag(marks.held, "held-pool"),
            marks.name.as_ref().map(|name| format!("name:{}", (self.encode_name)(name))),
            marks.replaces.as_ref().map(|id| format!("replaces:{id}")),
            marks.min_nodes.map(|nodes| format!("min:{nodes}")),
            marks.max_nodes.map(|nodes| format!("max:{nodes}")),
            flag(marks.default, "default"),
            flag(marks.retired, "retired"),
            marks.batches.map(|Batches { full_count, node_limit }| format!("batches:{full_count}:{node_limit}")),
        ];
        let was = marks.was.iter().map(|id| format!("was:{id}"));
        was.chain(single.into_iter().flatten()).map(|mark| format!("{}{mark}", self.prefix))
    }

    /// A list of tags replaces the old one, so it must bring the object's marks, and no others. Returns the
    /// request's `fields` with such a list, unless they need no change.
    pub fn kept_in(&self, fields: &Object, live_tags: &[String]) -> Result<Option<Object>, Malformed> {
        let Some(sent) = fields.get::<Vec<String>>("tags")? else { return Ok(None) };
        let live_marks = live_tags.iter().filter(|tag| self.is_mark(tag));
        let tags: Vec<_> = sent.iter().filter(|tag| !self.is_mark(tag)).chain(live_marks).collect();
        Ok((!tags.iter().copied().eq(&sent)).then(|| fields.clone().with("tags", tags)))
    }
}

#[cfg(test)]
pub mod fuzz;
