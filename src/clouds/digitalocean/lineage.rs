//! The one pool that the client sees, of those that stand for it on the cloud.

use super::{
    marks::{DEFAULT_POOL_TAG, MARKS},
    pool::Pool,
};
use crate::{
    clouds::common::lineage::{self, Lineages, Marked},
    model::{Malformed, Object},
};

pub type Lineage = lineage::Lineage<Pool>;

pub fn group(pools: Vec<Object>) -> Result<Lineages<Pool>, Malformed> {
    Ok(Lineages::group(pools.into_iter().map(Pool::parse).collect::<Result<_, _>>()?))
}

impl Lineage {
    pub fn is_default(&self) -> bool {
        self.members.iter().any(|pool| pool.form.has_default_tag || pool.marks().default)
    }

    /// The one pool, under its own name and without marks.
    pub fn present(&self) -> Object {
        let pool = self.shown();
        let mut tags: Vec<_> = pool.all_tags.iter().map(String::as_str).filter(|tag| !MARKS.is_mark(tag)).collect();
        if tags.len() == pool.all_tags.len() {
            return pool.raw.clone();
        }
        if self.is_default() && !pool.form.has_default_tag {
            tags.push(DEFAULT_POOL_TAG);
        }
        let (shown, spec) = (pool.raw.clone().with("name", self.name()).with("tags", tags), pool.true_spec());
        match pool.marks().max_nodes {
            Some(_) => shown.with("min_nodes", spec.min_nodes).with("max_nodes", spec.max_nodes),
            None => shown,
        }
    }

    /// The body of an answer about this pool.
    pub fn document(&self) -> Object {
        Object::default().with("node_pool", self.present())
    }
}
