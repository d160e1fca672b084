//! Which pools of a resource change, and what that makes of its states. Pure.

use super::{PoolIdentity, PoolRule, pairing::name_of};
use crate::{
    engine::PoolSummary,
    model::{PoolEdit, PoolMarks, quoted},
    terraform::{PathStep, ResourceChange, Tree, UNKNOWN, Value},
};

/// A pool that the engine is to work on.
pub struct Slot {
    /// In the planned state and the configuration.
    pub place: Vec<PathStep>,
    /// As the cloud knows it.
    pub id: String,
    pub name: Option<String>,
    /// The first immutable attribute that changes. With none, an earlier replacement is unfinished.
    pub reshaped: Option<&'static str>,
    /// Its prior state. Null if only its stand-in is left.
    pub before: Value,
}

impl Slot {
    /// For people.
    pub fn label(&self) -> String {
        quoted(self.name.as_ref().unwrap_or(&self.id))
    }

    /// Whether the pool is to have another value of an attribute. What the provider has yet to compute is no wish of
    /// the user's.
    pub fn changes(&self, name: &str, after: &Value, configured: &Value) -> bool {
        let is_computed = after[name].is_unknown() && configured[name].is_nil();
        !(self.before.is_nil() || is_computed || after[name].is_like(&self.before[name]))
    }

    pub fn attribute(&self, name: &str) -> Vec<PathStep> {
        [&self.place[..], &[name.into()]].concat()
    }

    /// Where a diagnostic points.
    pub fn path(&self) -> Vec<PathStep> {
        self.reshaped.map_or_else(|| self.place.clone(), |name| self.attribute(name))
    }

    pub fn loses_id(&self, planned: &Value) -> bool {
        planned.at(&self.attribute("id")).is_unknown()
    }

    pub fn is_unsettled(&self, pools: &[PoolSummary]) -> bool {
        pools.iter().any(|pool| !pool.is_settled && pool.ids.contains(&self.id))
    }
}

/// As a number, where the state has it so.
pub fn set_id(state: &mut Value, place: &[PathStep], id: &str) {
    let path = [place, &["id".into()]].concat();
    let number = id.parse::<u64>().ok().filter(|_| state.at(&path).is_number());
    state.set(&path, number.map_or_else(|| id.into(), Into::into));
}

impl PoolRule {
    pub(super) fn places(&self, state: &Value) -> Vec<Vec<PathStep>> {
        let in_block = |block: &'static str| {
            (0..state[block].items().len()).map(move |index| vec![PathStep::from(block), PathStep::Index(index)])
        };
        self.block.map_or_else(|| vec![Vec::new()], |block| in_block(block).collect())
    }

    pub(super) fn id(&self, pool: &Value) -> Option<String> {
        match self.identity {
            PoolIdentity::Id { .. } => pool["id"].text(),
            PoolIdentity::Name(_) => pool["name"].text(),
        }
    }

    /// The pool of `state` that is, or was, the one at `place` with this id.
    pub(super) fn find<'a>(&self, state: &'a Value, place: &[PathStep], id: Option<&str>) -> &'a Value {
        match self.identity {
            PoolIdentity::Id { .. } => state.at(place),
            PoolIdentity::Name(_) => {
                let pools = state[self.block.unwrap_or_default()].items();
                pools.iter().find(|pool| id.is_some() && self.id(pool).as_deref() == id).unwrap_or(&Value::Nil)
            }
        }
    }

    pub(super) fn stand_in(&self, id: &str) -> Option<String> {
        let PoolIdentity::Name(derive) = self.identity else { return None };
        Some(derive(id))
    }

    /// Whether the configuration has a pool of its own under the name of this slot's stand-in.
    pub(super) fn claims_stand_in(&self, planned: &Value, slot: &Slot) -> bool {
        self.stand_in(&slot.id).is_some_and(|name| !self.find(planned, &slot.place, Some(&name)).is_nil())
    }

    /// The pools with a new shape, those with a stand-in, and any other that `is_unfinished`.
    pub(super) fn slots(
        &self,
        prior: &Value,
        planned: &Value,
        config: &Value,
        is_unfinished: impl Fn(&Slot) -> bool,
    ) -> Vec<Slot> {
        let slot = |place: Vec<PathStep>| {
            let (after, configured) = (planned.at(&place), config.at(&place));
            let before = self.find(prior, &place, self.id(after).as_deref());
            let id = self.id(if matches!(self.identity, PoolIdentity::Id { .. }) { before } else { after })?;
            let has_stand_in = self.stand_in(&id).is_some_and(|name| !self.find(prior, &place, Some(&name)).is_nil());
            let name = name_of(before).or_else(|| name_of(after));
            let mut slot = Slot { reshaped: None, name, before: before.clone(), place, id };
            slot.reshaped = self.immutable.iter().copied().find(|name| slot.changes(name, after, configured));
            (slot.reshaped.is_some() || has_stand_in || is_unfinished(&slot)).then_some(slot)
        };
        self.places(planned).into_iter().filter_map(slot).collect()
    }

    pub(super) fn edit(&self, prior: &Value, planned: &Value, slot: &Slot) -> PoolEdit {
        let fields = (self.fields)(&slot.before, planned.at(&slot.place));
        PoolEdit { cluster: self.cluster_of(prior), pool: slot.id.clone(), fields }
    }

    /// The request as if no pool's shape changed.
    pub(super) fn masked(&self, request: &ResourceChange, slots: &[Slot]) -> ResourceChange {
        let mut masked = request.clone();
        for slot in slots.iter().filter(|slot| slot.reshaped.is_some()) {
            for name in self.immutable {
                let (path, old) = (slot.attribute(name), &slot.before[*name]);
                masked.next.set(&path, old.clone());
                masked.config.set(&path, if old.text().is_some() { old.clone() } else { Value::Nil });
            }
        }
        masked
    }

    /// Puts the new shape, from the provider's `first` plan, into the plan for the masked request.
    pub(super) fn unmask(&self, planned: &mut Value, first: &Value, config: &Value, slot: &Slot) {
        for path in self.immutable.iter().map(|name| slot.attribute(name)) {
            if !first.at(&path).is_like(planned.at(&path)) {
                planned.set(&path, first.at(&path).clone());
            }
        }
        for path in self.renewed.iter().map(|name| slot.attribute(name)).filter(|path| config.at(path).is_nil()) {
            planned.set(&path, UNKNOWN());
        }
    }

    /// Whether these paths are about pools' immutable attributes and nothing else.
    pub(super) fn are_all_immutable(&self, paths: &[Vec<PathStep>]) -> bool {
        let is_immutable = |path: &Vec<PathStep>| match (self.block, &path[..]) {
            (None, [PathStep::Name(name)]) => self.immutable.contains(&name.as_str()),
            (Some(block), [PathStep::Name(first), _, PathStep::Name(name)]) => {
                first == block && self.immutable.contains(&name.as_str())
            }
            _ => false,
        };
        !paths.is_empty() && paths.iter().all(is_immutable)
    }

    pub(super) fn with_current_ids(&self, state: &Value, pools: &[PoolSummary]) -> Value {
        let mut current = state.clone();
        for place in self.places(state) {
            let id = self.id(state.at(&place)).unwrap_or_default();
            if let Some(pool) = pools.iter().find(|pool| pool.ids.contains(&id)) {
                set_id(&mut current, &place, &pool.ids[0]);
            }
        }
        current
    }

    /// Puts the marks of former ids among the tags, so that the next apply updates the resource. Only then is the new id
    /// sure to be saved, and can the marks be removed.
    pub(super) fn show_former_ids(&self, state: &mut Value, pools: &[PoolSummary]) {
        let Some(spelling) = self.drifting_marks else { return };
        for place in self.places(state) {
            let (id, path) = (self.id(state.at(&place)), [&place[..], &["tags".into()]].concat());
            if let Some(pool) =
                pools.iter().find(|pool| pool.is_settled && pool.ids.len() > 1 && id.as_ref() == pool.ids.first())
            {
                let marks = PoolMarks { was: pool.ids[1..].to_vec(), ..PoolMarks::default() };
                let tags = state.at(&path).texts().chain(spelling.tags(&marks));
                state.set(&path, tags.map(Value::from).collect());
            }
        }
    }

    /// The prior and planned states for the rest of an apply. Only the replaced pools are taken from
    /// the `fresh` state: the provider would undo anything else that has changed since the plan.
    pub(super) fn after_replacing(
        &self,
        mut prior: Value,
        planned: &Value,
        fresh: &Value,
        slots: &[Slot],
    ) -> (Value, Value) {
        let mut planned = planned.clone();
        for slot in slots {
            let new = self.find(fresh, &slot.place, Some(&slot.id));
            for name in self.renewed {
                if planned.at(&slot.attribute(name)).is_unknown() {
                    planned.set(&slot.attribute(name), new[*name].clone());
                }
            }
            match (self.block, self.stand_in(&slot.id)) {
                (Some(block), Some(stand_in)) => {
                    let is_other = |pool: &&Value| self.id(pool).is_none_or(|id| id != slot.id && id != stand_in);
                    let mut pools: Vec<_> = prior[block].items().iter().filter(is_other).cloned().collect();
                    let position = fresh[block].items().iter().position(|pool| pool == new).unwrap_or_default();
                    pools.insert(position.min(pools.len()), new.clone());
                    prior.set(&[block.into()], pools.into());
                }
                _ => prior.set(&slot.place, new.clone()),
            }
        }
        (prior, planned)
    }
}
