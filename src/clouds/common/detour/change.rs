//! One pool of a list, as the engine sees and changes it.

use std::sync::atomic::{AtomicU32, Ordering};

use async_trait::async_trait;

use super::{
    PoolList, name_of,
    roles::{assign_roles, member},
    successor_template, temporary_name,
};
use crate::{
    config::Strategy,
    engine::{Action, Aim, Change, Observation},
    kubernetes::{Kubernetes, PoolNodes, Template},
    model::{Object, Problem},
};

pub struct Detour<'a, List> {
    list: &'a List,
    wanted: &'a Object,
    target: AtomicU32,
    /// The request leaves the count as it is, so the target follows an old pool that grows.
    keeps_count: bool,
    deletes_first: bool,
    position: usize,
    name: String,
    temporary: String,
}

impl<'a, List: PoolList> Detour<'a, List> {
    /// `wanted` is to end at this `position`. `old` is the pool that has its name now.
    pub fn new(list: &'a List, position: usize, wanted: &'a Object, old: Option<&Object>, strategy: Strategy) -> Self {
        let (name, target) = (name_of(wanted), count::<List>(wanted));
        Self {
            list,
            wanted,
            target: target.into(),
            keeps_count: old.is_some_and(|old| count::<List>(old) == target),
            deletes_first: strategy == Strategy::DeleteFirst,
            position,
            temporary: temporary_name(&name),
            name,
        }
    }

    fn wanted(&self) -> Object {
        self.wanted.clone().with(List::COUNT, self.target.load(Ordering::Relaxed))
    }
}

fn count<List: PoolList>(pool: &Object) -> u32 {
    pool.whole_number(List::COUNT)
}

#[async_trait]
impl<List: PoolList> Change for Detour<'_, List> {
    type Seen = List::Document;

    const DELETED_POOLS_MAY_LINGER_UNSEEN: bool = false;

    async fn look(&self) -> Result<Self::Seen, Problem> {
        let document = self.list.read().await?;
        let is_old = |pool: &&Object| name_of(pool) == self.name && !self.list.same_shape(pool, self.wanted);
        if let Some(old) = self.list.pools(&document).iter().find(is_old).filter(|_| self.keeps_count) {
            self.target.fetch_max(count::<List>(old), Ordering::Relaxed);
        }
        Ok(document)
    }

    fn assess(&self, document: &Self::Seen, aim: Aim) -> Observation {
        let find = |name: &str| self.list.pools(document).iter().find(|pool| name_of(pool) == name);
        let (real, temporary) = (find(&self.name), find(&self.temporary));
        let wanted = &real.filter(|_| aim == Aim::Original).cloned().unwrap_or_else(|| self.wanted());
        let target = count::<List>(wanted);
        let member = |pool: &Object| {
            member(
                pool,
                wanted,
                List::COUNT,
                self.list.same_shape(pool, wanted),
                self.list.machines(document, pool).ready,
            )
        };
        let mut members: Vec<_> = [real, temporary].into_iter().flatten().map(member).collect();
        let reversible = assign_roles(&mut members, &self.name, aim, target);
        if let [only] = &mut members[..] {
            only.retired = self.deletes_first && !only.fits && only.count == 0;
        }
        for (member, pool) in members.iter_mut().zip([real, temporary].into_iter().flatten()) {
            member.vanishing = member.retired && !self.list.machines(document, pool).are_gone;
        }
        Observation { members, target, reversible, stalled: self.list.stalled(document) }
    }

    /// These clients are answered before the work begins, so their adapters have checked by now.
    async fn check(&self, document: &Self::Seen, strategy: Strategy) -> Result<Vec<Template>, Problem> {
        Ok(vec![successor_template(
            self.list.template(&self.wanted()),
            &self.list.nodes(document, &self.name),
            strategy,
        )])
    }

    async fn perform(&self, document: &Self::Seen, _: Aim, action: &Action) -> Result<Option<String>, Problem> {
        let mut pools = self.list.pools(document).to_vec();
        let has = |name: &str| self.list.pools(document).iter().any(|pool| name_of(pool) == name);
        let mut scale = |name: &str, count: u32| {
            pools.iter_mut().filter(|pool| name_of(pool) == name).for_each(|pool| pool.set(List::COUNT, count));
        };
        match action {
            Action::Configure(name) => scale(name, count::<List>(&self.wanted())),
            Action::Retire { pool, .. } if List::EMPTIES_FIRST => scale(pool, 0),
            Action::Retire { pool: name, .. } | Action::Delete(name) => pools.retain(|pool| name_of(pool) != *name),
            // Last, because a pool that fails can hold up those after it.
            Action::Create { .. } if has(&self.name) => {
                pools.push(self.wanted().with("name", &self.temporary));
            }
            Action::Create { .. } => {
                pools.insert(self.position.min(pools.len() - usize::from(has(&self.temporary))), self.wanted());
            }
            Action::SetAside(_) | Action::Settle(_) | Action::Freeze(_) => {
                unreachable!("there is no mark to set or clear, and no autoscaler")
            }
        }
        self.list.write(document, pools).await
    }

    fn successor(&self, _: &Self::Seen) -> Object {
        self.wanted()
    }

    fn kubernetes(&self) -> Kubernetes {
        self.list.kubernetes()
    }

    fn nodes(&self, document: &Self::Seen, member: &str) -> Vec<PoolNodes> {
        let listed = self.list.pools(document).iter().filter(|pool| name_of(pool) == member);
        listed
            .map(|pool| PoolNodes { selector: self.list.nodes(document, member), template: self.list.template(pool) })
            .collect()
    }
}
