//! One pool as the cloud has it.

use std::collections::HashMap;

use crate::{
    backends::Reading,
    engine::{CloudNode, Member, Role},
    model::{Code, Form, Malformed, Object, PoolMarks, Problem, Schema, Spec, tag_set},
};

#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub id: String,
    /// As it is now, even where that is temporary.
    pub form: Form,
    /// Every tag, in the cloud's order. `None` if the answer does not show them, so that marks can be neither
    /// read nor written.
    pub all_tags: Option<Vec<String>>,
    /// Tags that it may have from its cluster, and that so say nothing of the pool.
    pub inherited_tags: Vec<String>,
    pub nodes: Vec<CloudNode>,
    pub ready: u32,
    /// The cloud shows that it is removing the pool.
    pub is_deleting: bool,
    pub is_locked: bool,
    /// As the cloud gave it.
    pub raw: Object,
}

/// Leaves out the raw answer, in which each node's details may change from one read to the next.
impl PartialEq for Pool {
    fn eq(&self, other: &Self) -> bool {
        self.is_equal_but_for_nodes(other) && self.nodes == other.nodes
    }
}

impl Reading for Pool {
    /// Each node, or its absence, must have been read twice.
    fn lies_between(&self, earlier: &Self, later: &Self) -> bool {
        let [before, now, after] = [earlier, self, later]
            .map(|pool| pool.nodes.iter().map(|node| (&node.id, node)).collect::<HashMap<_, _>>());
        let is_confirmed = |id| [&before, &after].iter().any(|other| other.get(id) == now.get(id));
        [earlier, later].iter().all(|other| self.is_equal_but_for_nodes(other))
            && now.keys().chain(before.keys()).all(is_confirmed)
    }
}

impl Pool {
    fn is_equal_but_for_nodes(&self, other: &Self) -> bool {
        let facts = |pool: &Self| (pool.is_deleting, pool.is_locked, pool.all_tags.is_some());
        self.id == other.id && self.form == other.form && facts(self) == facts(other)
    }

    pub fn parse(id: String, raw: Object, nodes: Vec<CloudNode>, schema: &Schema) -> Result<Self, Malformed> {
        Ok(Self {
            id,
            form: Form::parse(&raw, schema)?,
            all_tags: raw.get("tags")?,
            ready: nodes.iter().filter(|node| node.is_ready).count().try_into().unwrap_or(u32::MAX),
            nodes,
            raw,
            ..Self::default()
        })
    }

    pub fn marks(&self) -> &PoolMarks {
        &self.form.marks
    }

    pub fn role(&self) -> Role {
        match self.marks() {
            PoolMarks { replaces: Some(_), .. } => Role::Incoming,
            marks if marks.in_flight() => Role::Outgoing,
            _ => Role::Settled,
        }
    }

    /// Whether any of its tags is a mark, even one that means nothing.
    pub fn has_marks(&self, schema: &Schema) -> bool {
        self.all_tags.iter().flatten().any(|tag| schema.marks.is_mark(tag))
    }

    /// Whether its mutable fields are those of `wanted`.
    pub fn matches(&self, wanted: &Spec, schema: &Schema) -> bool {
        let (live_tags, wanted_tags) = (tag_set(&self.form.spec.tags), tag_set(&wanted.tags));
        wanted_tags.is_subset(&live_tags)
            && (&live_tags - &wanted_tags).is_subset(&tag_set(&self.inherited_tags))
            && self.form.spec.changes_to(wanted, schema).keys().next().is_none()
    }

    /// As [`Self::matches`], less a count that its autoscaler may have moved.
    pub fn matches_but_for_scaling(&self, wanted: &Spec, schema: &Schema) -> bool {
        let count = if wanted.autoscaler.is_some() { self.form.spec.count } else { wanted.count };
        self.matches(&Spec { count, ..wanted.clone() }, schema)
    }

    /// An update to `form` that says no more than it must, so as to overwrite nobody's change.
    pub fn changes_to(&self, form: &Form, schema: &Schema) -> Object {
        self.form.spec.changes_to(&form.spec, schema).with("tags", form.tags(schema))
    }

    pub fn require_unlocked(&self) -> Result<(), Problem> {
        if self.is_locked {
            let reason = format!("pool {} is locked against deletion", self.id);
            return Err(Problem::new(Code::Locked, reason).hint("Remove its lock first"));
        }
        Ok(())
    }

    /// As the engine sees it, before it is measured against a goal.
    pub(super) fn as_member(&self) -> Member {
        Member {
            id: self.id.clone(),
            role: self.role(),
            is_retired: self.marks().retired,
            is_deleting: self.is_deleting,
            autoscales: self.form.spec.autoscaler.is_some() && self.marks().max_nodes.is_none(),
            count: self.form.spec.count,
            ready: self.ready,
            batches: self.marks().batches,
            holds_name: self.marks().name.as_ref().is_none_or(|name| *name == self.form.spec.name)
                && !self.form.spec.name.is_empty(),
            nodes: self.nodes.iter().filter(|node| !node.id.is_empty()).cloned().collect(),
            ..Member::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter for each node, in upper case once it is ready.
    fn pool(nodes: &str) -> Pool {
        let node = |id: char| CloudNode {
            id: id.to_lowercase().to_string(),
            is_ready: id.is_uppercase(),
            ..CloudNode::default()
        };
        Pool { nodes: nodes.chars().map(node).collect(), ..Pool::default() }
    }

    #[test]
    fn nodes_that_come_or_go_are_believed_and_one_odd_list_of_them_is_not() {
        for (reads, is_believed) in [
            (["abc", "Abc", "ABc"], true),
            (["A", "Ab", "Abc"], true),
            (["ABC", "BC", "C"], true),
            (["Abc", "", "ABc"], false),
            (["Abc", "abc", "ABc"], false),
            (["abc", "ABC", "Abc"], false),
        ] {
            let [earlier, it, later] = reads.map(pool);
            assert_eq!(it.lies_between(&earlier, &later), is_believed, "{reads:?}");
        }
    }
}
