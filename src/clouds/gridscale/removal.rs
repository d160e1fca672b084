//! An update that leaves pools out. To the engine, the pools that it adds replace them.
//!
//! A pool has no id, so a new name is such an update too.

use async_trait::async_trait;

use super::{
    list::{Document, Update},
    nodes,
};
use crate::{
    clouds::common::detour::{PoolList, name_of},
    config::Strategy,
    engine::{Action, Aim, Change, Member, Observation, Role},
    kubernetes::{Kubernetes, PoolNodes, Template},
    model::{Object, Problem},
};

pub struct Removal<'a> {
    pub update: &'a Update<'a>,
    pub removed: Vec<Object>,
    /// If there are none, the pods go to the pools that stay.
    pub added: Vec<Object>,
}

/// Some pools as one member.
fn id(pools: &[Object]) -> String {
    pools.iter().map(name_of).collect::<Vec<_>>().join(" and ")
}

impl Removal<'_> {
    fn group(&self, member: &str) -> &[Object] {
        if member == id(&self.removed) { &self.removed } else { &self.added }
    }

    fn listed<'a>(&self, document: &'a Document, group: &[Object]) -> Vec<&'a Object> {
        let is_in_group = |pool: &&Object| group.iter().any(|member| name_of(member) == name_of(pool));
        self.update.pools(document).iter().filter(is_in_group).collect()
    }

    fn member(&self, document: &Document, group: &[Object], role: Role, fits: bool) -> Member {
        let listed = self.listed(document, group);
        Member {
            id: id(group),
            role,
            retired: false,
            vanishing: false,
            fits,
            configured: true,
            autoscales: false,
            count: listed.iter().map(|pool| pool.whole_number(Update::COUNT)).sum(),
            ready: listed.iter().map(|pool| self.update.machines(document, pool).ready).sum(),
            unjoined: None,
        }
    }
}

#[async_trait]
impl Change for Removal<'_> {
    type Seen = Document;

    const DELETED_POOLS_MAY_LINGER_UNSEEN: bool = false;
    const IS_REMOVAL: bool = true;

    async fn look(&self) -> Result<Document, Problem> {
        self.update.read().await
    }

    fn assess(&self, document: &Document, aim: Aim) -> Observation {
        let is_forward = aim == Aim::Wanted;
        let has_old = !self.listed(document, &self.removed).is_empty();
        let has_new = if self.added.is_empty() { is_forward } else { !self.listed(document, &self.added).is_empty() };
        let old_role = if is_forward || has_new { Role::Outgoing } else { Role::Settled };
        let new_role = if has_old && !self.added.is_empty() { Role::Incoming } else { Role::Settled };
        let old = has_old.then(|| self.member(document, &self.removed, old_role, !is_forward));
        let new = has_new.then(|| self.member(document, &self.added, new_role, is_forward));
        let target = self.added.iter().map(|pool| pool.whole_number(Update::COUNT)).sum();
        Observation { members: old.into_iter().chain(new).collect(), target, reversible: has_old, stalled: None }
    }

    async fn check(&self, _: &Document, _: Strategy) -> Result<Vec<Template>, Problem> {
        Ok(self.added.iter().map(nodes::template).collect())
    }

    async fn perform(&self, document: &Document, _: Aim, action: &Action) -> Result<Option<String>, Problem> {
        let mut pools = self.update.pools(document).to_vec();
        match action.removes() {
            Some(member) => pools.retain(|pool| self.group(member).iter().all(|gone| name_of(gone) != name_of(pool))),
            None => pools.extend_from_slice(&self.added),
        }
        self.update.write(document, pools).await
    }

    fn successor(&self, _: &Document) -> Object {
        self.added.first().cloned().unwrap_or_default()
    }

    fn kubernetes(&self) -> Kubernetes {
        self.update.kubernetes()
    }

    fn nodes(&self, document: &Document, member: &str) -> Vec<PoolNodes> {
        let of =
            |pool| PoolNodes { selector: self.update.nodes(document, &name_of(pool)), template: nodes::template(pool) };
        self.group(member).iter().map(of).collect()
    }
}
