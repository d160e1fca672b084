//! Groups the cloud's pools into the pools that the client sees.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::{
    marks::{self, DEFAULT_POOL_TAG},
    pool::Pool,
};
use crate::{
    engine::{Role, id_order},
    json::{Malformed, Object},
    problem::{Code, Problem},
    text::quoted,
};

/// One pool to the client: on the cloud, a pool and any that are being made to replace it.
#[derive(Clone, Debug)]
pub struct Lineage {
    /// Never empty. The first is the one shown.
    pub members: Vec<Pool>,
}

impl Lineage {
    /// The lineages of a cluster, each where its pool has always been listed.
    pub fn group(pools: Vec<Object>) -> Result<Vec<Self>, Malformed> {
        let pools = pools.into_iter().map(Pool::parse).collect::<Result<Vec<_>, _>>()?;
        // A late duplicate names a pool that is gone: it belongs with the pool that took over.
        let mut heirs = HashMap::new();
        for pool in pools.iter().filter(|pool| pool.role() != Role::Incoming) {
            heirs.extend(pool.marks().was.iter().map(|id| (id.clone(), pool.id.clone())));
        }
        for pool in &pools {
            heirs.remove(&pool.id);
        }

        let mut groups: IndexMap<String, Vec<(usize, Pool)>> = IndexMap::new();
        for (place, pool) in pools.into_iter().enumerate() {
            let origin = pool.marks().replaces.as_ref().map_or(&pool.id, |id| heirs.get(id).unwrap_or(id));
            groups.entry(origin.clone()).or_default().push((place, pool));
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        for group in &mut groups {
            // The old pool is shown for as long as it stands: an unfinished change reads as not done.
            let rank = |pool: &Pool| (pool.vanishing, pool.role() == Role::Incoming, pool.marks().retired);
            group.sort_by(|(_, one), (_, other)| {
                (rank(one), id_order(&one.id)).cmp(&(rank(other), id_order(&other.id)))
            });
        }
        groups.sort_by_key(|group| group[0].0);

        let lineages =
            groups.into_iter().map(|group| Self { members: group.into_iter().map(|(_, pool)| pool).collect() });
        let (mut placed, mut listed): (Vec<_>, Vec<_>) = lineages.partition(|lineage| lineage.position().is_some());
        placed.sort_by_key(Self::position);
        for lineage in placed {
            listed.insert(lineage.position().unwrap_or_default().min(listed.len()), lineage);
        }
        Ok(listed)
    }

    /// The lineage that has this id, or once had it.
    pub fn find<'a>(lineages: &'a [Self], id: &str) -> Result<Option<&'a Self>, Problem> {
        if let Some(current) = lineages.iter().find(|lineage| lineage.member(id).is_some()) {
            return Ok(Some(current));
        }
        let mut heirs = lineages.iter().filter(|lineage| lineage.ids().any(|known| known == id));
        match (heirs.next(), heirs.next()) {
            (Some(one), Some(other)) => {
                let (id, one, other) = (quoted(id), &one.shown().id, &other.shown().id);
                let reason =
                    format!("pools {one} and {other} both bear the tag of former pool {id}; use one of their ids");
                Err(Problem::refusal(Code::Conflict, reason))
            }
            (heir, _) => Ok(heir),
        }
    }

    pub fn shown(&self) -> &Pool {
        &self.members[0]
    }

    pub fn member(&self, id: &str) -> Option<&Pool> {
        self.members.iter().find(|pool| pool.id == id)
    }

    /// Every id that its pools have or had.
    pub fn ids(&self) -> impl Iterator<Item = &String> {
        self.members.iter().flat_map(|pool| std::iter::once(&pool.id).chain(&pool.marks().was))
    }

    pub fn name(&self) -> &str {
        self.shown().marks().name.as_ref().unwrap_or(&self.shown().form.spec.name)
    }

    pub fn is_settled(&self) -> bool {
        self.members.iter().all(|pool| pool.role() == Role::Settled)
    }

    pub fn is_default(&self) -> bool {
        self.members.iter().any(|pool| pool.form.has_default_tag || pool.marks().default)
    }

    pub fn is_held(&self) -> bool {
        self.members.iter().any(|pool| pool.marks().held)
    }

    fn position(&self) -> Option<usize> {
        self.shown().marks().position
    }

    /// The one pool, under its own name and without marks.
    pub fn present(&self) -> Object {
        let pool = self.shown();
        let mut tags: Vec<_> = pool.all_tags.iter().map(String::as_str).filter(|tag| !marks::is_mark(tag)).collect();
        if tags.len() == pool.all_tags.len() {
            return pool.raw.clone();
        }
        if self.is_default() && !pool.form.has_default_tag {
            tags.push(DEFAULT_POOL_TAG);
        }
        pool.raw.clone().with("name", self.name()).with("tags", tags)
    }

    /// The body of an answer about this pool.
    pub fn document(&self) -> Object {
        Object::default().with("node_pool", self.present())
    }
}
