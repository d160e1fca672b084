//! The engine's actions for an update that leaves pools out. The pools that it adds replace them, so a new name
//! for a pool is such an update too. If it adds none, the pods go to the pools that stay.

use async_trait::async_trait;

use super::{
    list::by_name,
    port::Port,
    writer::{Snapshot, Writer},
};
use crate::{
    config::Strategy,
    engine::{Action, Member, NewNodes, Observation, Replacement, Role},
    kubernetes::{Kubernetes, PoolNodes},
    model::{Goal, ListedPool, NewPool, Problem},
};

pub(super) struct Removal<'a, P: Port> {
    writer: &'a Writer<'a, P>,
    removed: Group,
    added: Group,
    names: Vec<String>,
}

/// Pools that come or go in one write, and so are one member to the engine.
struct Group {
    id: String,
    pools: Vec<ListedPool>,
}

impl Group {
    fn new(pools: Vec<ListedPool>) -> Self {
        Self { id: pools.iter().map(ListedPool::name).collect::<Vec<_>>().join(" and "), pools }
    }

    /// `None` if none of its pools is listed.
    fn member<P: Port>(&self, snapshot: &Snapshot<P>, role: Role, fits: bool) -> Option<Member> {
        let live = by_name(&snapshot.listing.pools);
        let listed: Vec<_> = self.pools.iter().filter_map(|pool| live.get(pool.name())).collect();
        let count = listed.iter().map(|pool| pool.count()).sum();
        let ready = listed.iter().map(|pool| snapshot.machines[pool.name()].ready).sum();
        let member = Member { id: self.id.clone(), role, fits, is_configured: true, count, ready, ..Member::default() };
        // Such a cloud's pools are retired by emptying them, and stay listed until their machines have gone.
        let is_retired = P::EMPTIES_FIRST && role == Role::Outgoing && count == 0;
        let is_deleting = is_retired && listed.iter().any(|pool| !snapshot.machines[pool.name()].are_gone);
        (!listed.is_empty()).then_some(Member { is_retired, is_deleting, ..member })
    }
}

impl<'a, P: Port> Removal<'a, P> {
    pub fn new(writer: &'a Writer<'a, P>, removed: Vec<ListedPool>, added: Vec<ListedPool>) -> Self {
        let names = removed.iter().map(|pool| pool.name().to_owned()).collect();
        Self { writer, removed: Group::new(removed), added: Group::new(added), names }
    }

    pub fn goal(&self) -> Goal {
        if self.added.pools.is_empty() { Goal::Removed } else { Goal::Wanted }
    }

    fn group(&self, member: &str) -> &[ListedPool] {
        if member == self.removed.id { &self.removed.pools } else { &self.added.pools }
    }
}

#[async_trait]
impl<P: Port> Replacement for Removal<'_, P> {
    type Snapshot = Snapshot<P>;

    const DELETED_POOLS_MAY_LINGER_UNSEEN: bool = false;

    fn ids(&self) -> &[String] {
        &self.names
    }

    fn name(&self, _: &Snapshot<P>) -> Option<String> {
        Some(self.removed.id.clone())
    }

    fn is_removal(&self) -> bool {
        true
    }

    async fn look(&self) -> Result<Snapshot<P>, Problem> {
        self.writer.snapshot().await
    }

    fn observe(&self, snapshot: &Snapshot<P>, goal: Goal) -> Observation {
        let goes_back = goal == Goal::Original;
        let old = self.removed.member(snapshot, Role::Outgoing, goes_back);
        let new = self.added.member(snapshot, Role::Incoming, !goes_back);
        let is_reversible = old.as_ref().is_some_and(|old| !old.is_retired);
        let mut members: Vec<_> = old.into_iter().chain(new).collect();
        if let [only @ Member { fits: true, .. }] = &mut members[..] {
            only.role = Role::Settled;
        }
        let new_pool =
            self.added.pools.first().map(|first| NewPool { fields: first.fields().clone(), ..NewPool::default() });
        let target = self.added.pools.iter().map(ListedPool::count).sum();
        Observation {
            members,
            target,
            new_pool,
            is_reversible,
            stalled: snapshot.stalled.clone(),
            ..Observation::new(goal)
        }
    }

    async fn check(&self, _: &Snapshot<P>, _: &NewPool, _: Strategy) -> Result<NewNodes, Problem> {
        Ok(NewNodes { templates: self.added.pools.iter().map(P::template).collect(), node_limit: None })
    }

    async fn perform(&self, snapshot: &Snapshot<P>, _: Goal, action: &Action) -> Result<Option<String>, Problem> {
        let mut pools = snapshot.listing.pools.clone();
        match action.removes() {
            Some(member) if P::EMPTIES_FIRST && matches!(action, Action::Retire { .. }) => {
                let emptied = by_name(self.group(member));
                for pool in pools.iter_mut().filter(|pool| emptied.contains_key(pool.name())) {
                    *pool = pool.with_count(0);
                }
            }
            Some(member) => {
                let gone = by_name(self.group(member));
                pools.retain(|pool| !gone.contains_key(pool.name()));
            }
            None => pools.extend_from_slice(&self.added.pools),
        }
        self.writer.write(&snapshot.listing, &pools, false).await
    }

    fn kubernetes(&self) -> Kubernetes {
        self.writer.kubernetes()
    }

    fn nodes(&self, snapshot: &Snapshot<P>, member: &str) -> Vec<PoolNodes> {
        self.group(member).iter().map(|pool| snapshot.nodes_of(pool)).collect()
    }
}
