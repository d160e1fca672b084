//! The engine's actions on one pool of a list, which moves by way of a temporary pool.

use std::sync::atomic::{AtomicU32, Ordering};

use async_trait::async_trait;

use super::{
    list::temporary_name,
    port::{Port, immutable_change},
    roles,
    writer::{Snapshot, Writer},
};
use crate::{
    config::Strategy,
    engine::{Action, NewNodes, Observation, Replacement},
    kubernetes::{Kubernetes, PoolNodes, Selector, Template},
    model::{Goal, ListedPool, NewPool, Problem},
};

pub(super) struct ViaTemporary<'a, P: Port> {
    writer: &'a Writer<'a, P>,
    wanted: &'a ListedPool,
    /// Where in the list it is to end.
    position: usize,
    /// The real name and the temporary one.
    names: [String; 2],
    /// The most nodes that the old pool has been seen with, if the request leaves its count as it is.
    grown_count: Option<AtomicU32>,
}

impl<'a, P: Port> ViaTemporary<'a, P> {
    /// `old` is the pool that has the name of `wanted` now.
    pub fn new(writer: &'a Writer<'a, P>, position: usize, wanted: &'a ListedPool, old: Option<&ListedPool>) -> Self {
        let names = [wanted.name().to_owned(), temporary_name(wanted.name())];
        let grown_count = old.map(ListedPool::count).filter(|count| *count == wanted.count()).map(AtomicU32::new);
        Self { writer, wanted, position, names, grown_count }
    }

    fn wanted(&self) -> ListedPool {
        self.wanted
            .with_count(self.grown_count.as_ref().map_or(self.wanted.count(), |count| count.load(Ordering::Relaxed)))
    }
}

/// What a pool's successor gives its nodes, as the pods on the `old` ones first meet them. Only under
/// `delete-first` does that successor have the pool's name.
pub(super) fn successor_template<P: Port>(wanted: &ListedPool, old: &Selector, strategy: Strategy) -> Template {
    match old {
        Selector::Label(key, name) if strategy == Strategy::DeleteFirst => P::template(wanted).with_label(key, name),
        _ => P::template(wanted),
    }
}

#[async_trait]
impl<P: Port> Replacement for ViaTemporary<'_, P> {
    type Snapshot = Snapshot<P>;

    const DELETED_POOLS_MAY_LINGER_UNSEEN: bool = false;

    fn ids(&self) -> &[String] {
        &self.names
    }

    fn is_removal(&self) -> bool {
        false
    }

    async fn look(&self) -> Result<Snapshot<P>, Problem> {
        let snapshot = self.writer.snapshot().await?;
        let is_old = |pool: &&ListedPool| immutable_change::<P>(self.writer.rest, pool, self.wanted).is_some();
        if let Some((old, count)) = snapshot.pool(self.wanted.name()).filter(is_old).zip(self.grown_count.as_ref()) {
            count.fetch_max(old.count(), Ordering::Relaxed);
        }
        Ok(snapshot)
    }

    fn observe(&self, snapshot: &Snapshot<P>, goal: Goal) -> Observation {
        let pools = self.names.each_ref().map(|name| snapshot.pool(name));
        let wanted = pools[0].filter(|_| goal == Goal::Original).cloned().unwrap_or_else(|| self.wanted());
        let mut observation =
            roles::observe::<P>(goal, pools, &wanted, self.writer.rest, |pool| snapshot.machines[pool.name()].ready);
        if let [only] = &mut observation.members[..] {
            let deletes_first = self.writer.operation.settings().strategy == Strategy::DeleteFirst;
            only.is_retired = deletes_first && !only.fits && only.count == 0;
        }
        for member in &mut observation.members {
            member.is_deleting = member.is_retired && !snapshot.machines[&member.id].are_gone;
        }
        Observation { stalled: snapshot.stalled.clone(), ..observation }
    }

    /// These clients are answered before the work begins, so the cloud's own checks have been made by now.
    async fn check(&self, snapshot: &Snapshot<P>, _: &NewPool, strategy: Strategy) -> Result<NewNodes, Problem> {
        let template = successor_template::<P>(&self.wanted(), &snapshot.nodes_of(self.wanted).selector, strategy);
        Ok(NewNodes { templates: vec![template], node_limit: None })
    }

    async fn perform(&self, snapshot: &Snapshot<P>, _: Goal, action: &Action) -> Result<Option<String>, Problem> {
        let (mut pools, wanted) = (snapshot.listing.pools.clone(), self.wanted());
        let mut scale = |name: &str, count: u32| {
            pools.iter_mut().filter(|pool| pool.name() == name).for_each(|pool| *pool = pool.with_count(count));
        };
        match action {
            Action::Configure(name) | Action::Settle(name) => scale(name, wanted.count()),
            Action::Retire { pool, .. } if P::EMPTIES_FIRST => scale(pool, 0),
            Action::Retire { pool: name, .. } | Action::Delete(name) => pools.retain(|pool| pool.name() != name),
            // Last, because a pool that fails can hold up those after it.
            Action::Create { is_temporary: true, .. } => pools.push(wanted.with_name(&self.names[1])),
            Action::Create { is_temporary: false, .. } => {
                let others = pools.iter().filter(|pool| pool.name() != self.names[1]).count();
                pools.insert(self.position.min(others), wanted);
            }
            // A listed pool has no mark to set, and no autoscaler.
            Action::SetAside(_) | Action::Freeze(_) => return Ok(None),
            Action::Resize { .. } | Action::YieldName(_) | Action::DeleteNodes { .. } => {
                unreachable!("its check allows no batches")
            }
        }
        self.writer.write(&snapshot.listing, &pools, false).await
    }

    fn kubernetes(&self) -> Kubernetes {
        self.writer.kubernetes()
    }

    fn nodes(&self, snapshot: &Snapshot<P>, member: &str) -> Vec<PoolNodes> {
        Vec::from_iter(snapshot.pool(member).map(|pool| snapshot.nodes_of(pool)))
    }
}
