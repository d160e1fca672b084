//! Groups a cluster's pools, by their marks, into the pools that the client sees. Pure.

use std::{collections::HashMap, ops::Deref};

use indexmap::IndexMap;

use super::pool::Pool;
use crate::{
    backends::Reading,
    engine::Role,
    model::{Code, Form, Object, PoolMarks, Problem, Schema, Spec, id_order, quoted, shown},
};

/// One pool to the client. On the cloud it is that pool, and any that are being made to replace it.
#[derive(Clone, Debug, PartialEq)]
pub struct LogicalPool {
    /// Never empty. The first is the one that the client is shown.
    pub members: Vec<Pool>,
    /// Where it is listed.
    position: usize,
}

/// A cluster's pools, each where it has always been listed.
#[derive(Clone, Debug, PartialEq)]
pub struct LogicalPools(Vec<LogicalPool>);

impl Reading for LogicalPools {
    fn lies_between(&self, earlier: &Self, later: &Self) -> bool {
        let [before, now, after] =
            [earlier, self, later].map(|pools| pools.iter().flat_map(|pool| &pool.members).collect::<Vec<_>>());
        before.len() == now.len()
            && now.len() == after.len()
            && (0..now.len()).all(|index| now[index].lies_between(before[index], after[index]))
    }
}

impl Deref for LogicalPools {
    type Target = [LogicalPool];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl LogicalPools {
    pub fn group(pools: Vec<Pool>) -> Self {
        // A late duplicate names a pool that is gone: it belongs with the pool that took over.
        let mut successors = HashMap::new();
        for pool in pools.iter().filter(|pool| pool.role() != Role::Incoming) {
            successors.extend(pool.marks().was.iter().map(|id| (id.clone(), pool.id.clone())));
        }
        for pool in &pools {
            successors.remove(&pool.id);
        }
        let mut groups: IndexMap<String, Vec<(usize, Pool)>> = IndexMap::new();
        for (place, pool) in pools.into_iter().enumerate() {
            let origin = pool.marks().replaces.as_ref().map_or(&pool.id, |id| successors.get(id).unwrap_or(id));
            groups.entry(origin.clone()).or_default().push((place, pool));
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        for group in &mut groups {
            // The old pool is shown for as long as it stands: an unfinished change reads as not done.
            let rank = |pool: &Pool| (pool.is_deleting, pool.role() == Role::Incoming, pool.marks().retired);
            group.sort_by(|(_, one), (_, other)| {
                (rank(one), id_order(&one.id)).cmp(&(rank(other), id_order(&other.id)))
            });
        }
        groups.sort_by_key(|group| group[0].0);
        let groups = groups.into_iter().map(|group| group.into_iter().map(|(_, pool)| pool).collect::<Vec<_>>());
        let marked_position = |members: &Vec<Pool>| members[0].marks().position;
        let (mut placed, mut listed): (Vec<_>, Vec<_>) = groups.partition(|members| marked_position(members).is_some());
        placed.sort_by_key(marked_position);
        for members in placed {
            listed.insert(marked_position(&members).unwrap_or_default().min(listed.len()), members);
        }
        Self(listed.into_iter().enumerate().map(|(position, members)| LogicalPool { members, position }).collect())
    }

    /// The pool that has this id, or once had it.
    pub fn find(&self, id: &str) -> Result<Option<&LogicalPool>, Problem> {
        if let Some(current) = self.iter().find(|pool| pool.member(id).is_some()) {
            return Ok(Some(current));
        }
        let mut successors = self.iter().filter(|pool| pool.had_id(id));
        match (successors.next(), successors.next()) {
            (Some(one), Some(other)) => {
                let (id, one, other) = (quoted(id), &one.shown().id, &other.shown().id);
                let reason = format!("pools {one} and {other} both bear the tag of former pool {id}");
                Err(Problem::refusal(Code::Changed, reason).hint("Use one of their ids"))
            }
            (successor, _) => Ok(successor),
        }
    }

    /// For a pool that was there when the request began.
    pub fn existing(&self, id: &str) -> Result<&LogicalPool, Problem> {
        self.find(id)?.ok_or_else(|| Problem::new(Code::Missing, format!("pool {} is gone", quoted(id))))
    }

    /// As [`Self::find`], unless `id` is that of a new pool that the client has not been shown. Whoever names
    /// that is tidying up by hand, and means that pool alone.
    pub fn known_to_client(&self, id: &str) -> Result<Option<&LogicalPool>, Problem> {
        Ok(self.find(id)?.filter(|pool| pool.shown().id == id || pool.had_id(id)))
    }

    /// Every pool that the cloud has.
    pub fn members(&self) -> impl Iterator<Item = &Pool> {
        self.iter().flat_map(|pool| &pool.members)
    }

    /// A name for an outgoing pool that no other has. Only marks say whose a pool is, never its name.
    pub(super) fn name_aside(&self, pool: &Pool, longest: usize) -> String {
        let name = pool.marks().name.as_ref().unwrap_or(&pool.form.spec.name);
        let others = || self.members().filter(|other| other.id != pool.id);
        let mut candidates = (1..=others().count() + 1).map(|attempt| {
            let suffix = if attempt == 1 { "-old".to_owned() } else { format!("-old{attempt}") };
            name.chars().take(longest - suffix.len()).collect::<String>() + &suffix
        });
        let is_free = |candidate: &String| others().all(|other| other.form.spec.name != *candidate);
        candidates.find(is_free).filter(|_| !name.is_empty()).unwrap_or_default()
    }
}

impl LogicalPool {
    pub fn shown(&self) -> &Pool {
        &self.members[0]
    }

    pub fn member(&self, id: &str) -> Option<&Pool> {
        self.members.iter().find(|pool| pool.id == id)
    }

    /// Every id that its pools have or had, first the one that it has now.
    pub fn ids(&self) -> Vec<String> {
        self.members.iter().flat_map(|pool| [&pool.id].into_iter().chain(&pool.marks().was)).cloned().collect()
    }

    fn had_id(&self, id: &str) -> bool {
        self.members.iter().any(|pool| pool.marks().was.iter().any(|former| former == id))
    }

    /// As the user set it.
    pub fn spec(&self) -> Spec {
        self.shown().form.users_spec()
    }

    /// As the user set it.
    pub fn name(&self) -> &str {
        self.shown().marks().name.as_ref().unwrap_or(&self.shown().form.spec.name)
    }

    /// Its name, or its id if it has none, as it appears in a message.
    pub fn label(&self) -> String {
        if self.name().is_empty() { self.shown().id.clone() } else { quoted(self.name()) }
    }

    pub fn is_settled(&self) -> bool {
        self.members.iter().all(|pool| pool.role() == Role::Settled)
    }

    /// For a change that would leave it parked. Its client would wait for a count of nodes that does not come.
    pub(super) fn require_no_batches(&self) -> Result<(), Problem> {
        if self.members.iter().all(|member| member.marks().batches.is_none()) {
            return Ok(());
        }
        Err(self.halfway("takes no other change"))
    }

    /// Refuses a request, since the pool is halfway through its batches and so, as the `rest` of the sentence says.
    pub(super) fn halfway(&self, rest: &str) -> Problem {
        Problem::refusal(
            Code::Changed,
            format!("pool {} is halfway through a replacement in batches, and {rest}", self.label()),
        )
        .hint("First finish it with `poolshim ops resume`, or undo it with `poolshim ops abort`")
    }

    pub fn is_held(&self) -> bool {
        self.members.iter().any(|pool| pool.marks().held)
    }

    /// Whether it is the pool that a provider's cluster resource manages.
    pub fn is_default(&self) -> bool {
        self.members.iter().any(|pool| pool.form.has_default_tag || pool.marks().default)
    }

    /// Whether a request can go straight to the API. While the pool is among the [`busy`](super::Cluster::peek_pools)
    /// ones, it must take its turn, even if it asks for what the pool still seems to be.
    pub fn is_at_rest(&self, busy: &[String]) -> bool {
        self.is_settled() && self.ids().iter().all(|id| !busy.contains(id))
    }

    /// Whether the API itself can take it to `wanted` now.
    pub fn can_be_updated_to(&self, wanted: &Spec, busy: &[String], schema: &Schema) -> bool {
        self.is_at_rest(busy) && self.spec().immutable_changes(wanted, schema).next().is_none()
    }

    /// The change to `wanted`, for people. It completes "cannot ...".
    pub fn describe_change(&self, wanted: &Spec, schema: &Schema) -> String {
        let (live, pool) = (self.spec(), self.label());
        let Some(field) = live.immutable_changes(wanted, schema).next() else { return format!("update pool {pool}") };
        let [from, to] = [&live, wanted].map(|spec| shown(&spec.other.value(field)));
        format!("change the {field} of pool {pool} from {from} to {to}")
    }

    /// As [`Self::describe_change`]. To ask a pool that is being replaced for its old size is no mere update.
    pub fn describe_edit(&self, wanted: &Spec, fields: &Object, schema: &Schema) -> String {
        let keeps_size = self.spec().immutable_changes(wanted, schema).next().is_none();
        if keeps_size && schema.names_an_immutable_field(fields) && !self.is_settled() && self.original().is_some() {
            return format!("undo the change of pool {}", self.label());
        }
        self.describe_change(wanted, schema)
    }

    /// The cloud's answer for the one pool, under its own name and without marks.
    pub fn present(&self, schema: &Schema) -> Object {
        let (pool, mut answer) = (self.shown(), self.shown().raw.clone());
        if pool.has_marks(schema) {
            let unmarked = pool.all_tags.iter().flatten().map(String::as_str).filter(|tag| !schema.marks.is_mark(tag));
            let default_tag = schema.default_pool_tag.filter(|_| self.is_default() && !pool.form.has_default_tag);
            answer.set("tags", unmarked.chain(default_tag).collect::<Vec<_>>());
        }
        if pool.marks().name.is_some() && answer.has(schema.name_field) {
            answer.set(schema.name_field, self.name());
        }
        if pool.marks().batches.is_some() {
            answer.set("count", self.spec().count);
        }
        if pool.marks().max_nodes.is_some() {
            answer.overlay((schema.write_autoscaler)(&self.spec()));
        }
        answer
    }

    /// The form of a member, with this `spec`, once it is the only one.
    pub(super) fn settled_form(&self, member: &Pool, spec: Spec) -> Form {
        let marks = PoolMarks { held: self.is_held(), ..member.marks().lasting() };
        Form { spec, marks, has_default_tag: self.is_default() }
    }

    /// The marks of a new pool that is to replace the one shown.
    pub(super) fn incoming_marks(&self) -> PoolMarks {
        let from = self.shown();
        let mut marks = PoolMarks { held: self.is_held(), default: self.is_default(), ..from.marks().lasting() };
        marks.was.push(from.id.clone());
        // Processes that have each lost a new pool of their own must still take their next ones for twins.
        let origin = from.marks().replaces.as_ref().unwrap_or(&from.id);
        PoolMarks { replaces: Some(origin.clone()), position: Some(self.position), ..marks }
    }

    /// The old pool, unless it is on its way out.
    pub(super) fn original(&self) -> Option<&Pool> {
        self.staying().find(|pool| pool.role() != Role::Incoming)
    }

    /// The new pools that are not on their way out. A resume goes by the fields of the first.
    pub(super) fn successors(&self) -> impl Iterator<Item = &Pool> {
        self.staying().filter(|pool| pool.role() == Role::Incoming)
    }

    fn staying(&self) -> impl Iterator<Item = &Pool> {
        self.members.iter().filter(|pool| !pool.marks().retired && !pool.is_deleting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(id: u32, marks: PoolMarks) -> Pool {
        Pool { id: id.to_string(), form: Form { marks, ..Form::default() }, ..Pool::default() }
    }

    fn successor(id: u32, of: Pool) -> Pool {
        pool(id, LogicalPools::group(vec![of])[0].incoming_marks())
    }

    #[test]
    fn successors_of_two_lost_twins_are_one_pool_to_the_client() {
        let twins = [2, 3].map(|id| successor(id, pool(1, PoolMarks::default())));
        let successors = (4..).zip(twins).map(|(id, twin)| successor(id, twin));
        assert_eq!(LogicalPools::group(successors.collect()).existing("1").unwrap().members.len(), 2);
    }

    #[test]
    fn the_client_knows_the_old_id_throughout_and_the_new_one_only_once_it_is_shown() {
        let (old, new) = (pool(1, PoolMarks::default()), successor(2, pool(1, PoolMarks::default())));
        for (is_deleting, known) in [(false, [true, false]), (true, [true, true])] {
            let pools = LogicalPools::group(vec![Pool { is_deleting, ..old.clone() }, new.clone()]);
            assert_eq!(["1", "2"].map(|id| pools.known_to_client(id).unwrap().is_some()), known);
        }
    }
}
