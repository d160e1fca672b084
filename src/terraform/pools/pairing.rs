//! Which block is which pool. Pure.
//!
//! Terraform and the providers pair blocks by position, so to them a list without its first block is a change to every
//! pool. The provider is therefore shown both lists in an order in which that pairing is right.

use std::cmp::Reverse;

use super::{PoolIdentity, PoolRule};
use crate::terraform::{PathStep, ResourceChange, Tree, Value};

/// Positions in the two lists. Those that are pairs come first, side by side.
#[derive(Default)]
pub struct Pairing {
    /// `None` if the lists stay as they are.
    block: Option<&'static str>,
    /// It leaves out the blocks that are not, or no longer, pools of this resource.
    prior: Vec<usize>,
    next: Vec<usize>,
}

impl PoolRule {
    /// Whether the list of blocks stays as it is. Under `ignore_changes` it may then have anything in it.
    pub(super) fn keeps_blocks(&self, prior: &Value, next: &Value) -> bool {
        self.block.is_some_and(|block| next[block].is_like(&prior[block]))
    }

    /// `next` is the configuration in a plan, and the planned state in an apply. Both give the same pairs.
    pub(super) fn pair(&self, prior: &Value, next: &Value) -> Pairing {
        let block = self.block.filter(|block| !next[*block].is_unknown() && !self.keeps_blocks(prior, next));
        let Some(block) = block else { return Pairing::default() };
        let (before, after, external) = (prior[block].items(), next[block].items(), self.external_tags_of(next));
        let is_own = |pool: &Value| self.id(pool).is_some() && !pool["tags"].texts().any(|tag| external.contains(&tag));
        let own: Vec<_> = (0..before.len()).filter(|old| is_own(&before[*old])).collect();

        let mut candidates: Vec<_> = own.iter().flat_map(|old| (0..after.len()).map(|new| (*old, new))).collect();
        candidates.sort_by_cached_key(|&(old, new)| {
            (Reverse(self.likeness(&before[old], &after[new], before.len() > after.len())), old.abs_diff(new))
        });
        let mut pairs: Vec<(usize, usize)> = Vec::new();
        for (old, new) in candidates {
            if pairs.iter().all(|pair| pair.0 != old && pair.1 != new) {
                pairs.push((old, new));
            }
        }
        pairs.sort_by_key(|(_, new)| *new);
        let (mut prior, mut next): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
        prior.extend(own.into_iter().filter(|old| pairs.iter().all(|pair| pair.0 != *old)));
        next.extend((0..after.len()).filter(|new| pairs.iter().all(|pair| pair.1 != *new)));
        Pairing { block: Some(block), prior, next }
    }

    /// Greater for a better match. If some pool `must_go`, what a pool is for comes before its shape, and a tie goes to
    /// the pool that need not be replaced too.
    fn likeness(&self, old: &Value, new: &Value, must_go: bool) -> (bool, bool, [usize; 3]) {
        let has_id = self.id(new).is_some_and(|id| Some(id) == self.id(old));
        let PoolIdentity::Id { role, shape } = self.identity else { return (has_id, false, [0; 3]) };
        let alike = |names: &[&str]| names.iter().filter(|name| new[**name].is_like(&old[**name])).count();
        let has_name = name_of(new).is_some_and(|name| Some(name) == name_of(old));
        let (role, shape, size) = (alike(role), alike(shape), alike(&self.immutable[..1]));
        (has_id, has_name, if must_go { [role, shape, size] } else { [role + shape, 0, 0] })
    }

    pub(super) fn external_tags_of(&self, resource: &Value) -> Vec<String> {
        self.external_tags.iter().flat_map(|name| resource[*name].texts()).collect()
    }
}

/// What its user calls a pool.
pub fn name_of(pool: &Value) -> Option<String> {
    pool["name"].text().or_else(|| pool["label"].text())
}

impl Pairing {
    /// Whether any block has another pool than the one that Terraform shows in its place.
    pub fn is_shifted(&self) -> bool {
        self.prior.iter().zip(&self.next).any(|(old, new)| old != new)
    }

    pub fn prior(&self, state: &Value) -> Value {
        self.picked(state, &self.prior)
    }

    pub fn next(&self, state: &Value) -> Value {
        self.picked(state, &self.next)
    }

    /// The request with each pair at one position.
    pub fn aligned(&self, request: &ResourceChange) -> ResourceChange {
        let mut aligned = request.clone();
        (aligned.prior, aligned.next) = (self.prior(&request.prior), self.next(&request.next));
        aligned.config = self.next(&request.config);
        aligned
    }

    /// As [`Self::aligned`], for a plan. Terraform has filled each block's computed attributes in from the wrong pool.
    pub fn proposed(&self, request: &ResourceChange) -> ResourceChange {
        let mut aligned = self.aligned(request);
        let Some(block) = self.block else { return aligned };
        for index in (0..self.next.len()).filter(|index| self.prior.get(*index) != Some(&self.next[*index])) {
            let place = [block.into(), PathStep::Index(index)];
            let proposed = refilled(aligned.next.at(&place), aligned.config.at(&place), aligned.prior.at(&place));
            aligned.next.set(&place, proposed);
        }
        aligned
    }

    /// An aligned state, in the order of the configuration.
    pub fn as_configured(&self, state: &Value) -> Value {
        self.put_back(state, &self.next)
    }

    /// An aligned state, in the order of the prior one.
    pub fn as_before(&self, state: &Value) -> Value {
        self.put_back(state, &self.prior)
    }

    /// Where the configuration has what is at this aligned `path`.
    pub fn configured_path(&self, mut path: Vec<PathStep>) -> Vec<PathStep> {
        if let [_, PathStep::Index(index), ..] = &mut path[..] {
            *index = self.next.get(*index).copied().unwrap_or(*index);
        }
        path
    }

    fn picked(&self, state: &Value, order: &[usize]) -> Value {
        self.with_blocks(state, |blocks| order.iter().filter_map(|index| blocks.get(*index).cloned()).collect())
    }

    fn put_back(&self, state: &Value, order: &[usize]) -> Value {
        self.with_blocks(state, |blocks| {
            let mut placed: Vec<_> = order.iter().copied().chain(std::iter::repeat(usize::MAX)).zip(blocks).collect();
            placed.sort_by_key(|(position, _)| *position);
            placed.into_iter().map(|(_, block)| block.clone()).collect()
        })
    }

    fn with_blocks(&self, state: &Value, change: impl FnOnce(&[Value]) -> Vec<Value>) -> Value {
        let mut changed = state.clone();
        if let Some(block) = self.block.filter(|block| state[*block].is_array()) {
            changed.set(&[block.into()], change(state[block].items()).into());
        }
        changed
    }
}

/// What is `proposed` and not in the `config` is computed, and is taken from the `prior` value.
fn refilled(proposed: &Value, config: &Value, prior: &Value) -> Value {
    match proposed {
        Value::Nil => Value::Nil,
        _ if config.is_nil() => prior.clone(),
        Value::Map(_) => {
            let refill = |(name, value): (&str, _)| (name.into(), refilled(value, &config[name], &prior[name]));
            Value::Map(proposed.attributes().map(refill).collect())
        }
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| refilled(item, &config[index], &prior[index])).collect()
        }
        _ => proposed.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Object;

    const RULE: PoolRule = PoolRule {
        block: Some("pool"),
        cluster: "id",
        identity: PoolIdentity::Id { role: &["tags"], shape: &["type", "count"] },
        immutable: &["type"],
        renewed: &[],
        count: "count",
        bounds: |_| [&Value::Nil; 2],
        counted: &[],
        forgets_count: false,
        drains_removed: true,
        external_tags: None,
        drifting_marks: None,
        fields: |_, _| Object::default(),
    };

    /// Each word is a type's letter, a count of one digit, and any tag. With ids, the pools are numbered from 1.
    fn resource(pools: &str, has_ids: bool) -> Value {
        let block = |(id, word): (u64, &str)| {
            let id = ("id".into(), if has_ids { id.into() } else { Value::Nil });
            let parts = [("type", &word[..1]), ("count", &word[1..2]), ("tags", &word[2..])];
            Value::Map(parts.into_iter().map(|(name, text)| (name.into(), text.into())).chain([id]).collect())
        };
        Value::Map(vec![("pool".into(), (1..).zip(pools.split(' ')).map(block).collect())])
    }

    #[test]
    fn each_block_gets_the_pool_that_it_is_most_like_and_else_the_one_in_its_place() {
        for (before, after, expected) in [
            ("a1 b2 c3", "b2 c3", "2 3"),
            ("a1 b2 c3", "b4 c3", "2 3"),
            ("a1 b2", "n5 a1 b2", "- 1 2"),
            ("a1 b2", "b2 a1", "2 1"),
            ("a1 b2", "b1 c2", "1 2"),
            ("a1 b2", "b2 b2", "1 2"),
            ("a3 b2", "b3", "2"),
            ("a1 a1 a1", "a1 a1", "1 2"),
            ("a3web b2db", "a3db", "2"),
            ("a3web b2db", "a3db b2web", "1 2"),
        ] {
            let (prior, config) = (resource(before, true), resource(after, false));
            let pairing = RULE.pair(&prior, &config);
            let mut ids = pairing.prior(&prior)["pool"].items().to_vec();
            ids.resize(config["pool"].items().len(), Value::Nil);
            let ids = pairing.as_configured(&Value::Map(vec![("pool".into(), ids.into())]));
            let ids: Vec<_> = ids["pool"].items().iter().map(|pool| pool["id"].text().unwrap_or("-".into())).collect();
            assert_eq!(ids.join(" "), expected, "{before} to {after}");
            assert_eq!(pairing.as_before(&pairing.prior(&prior)), prior);
        }
    }
}
