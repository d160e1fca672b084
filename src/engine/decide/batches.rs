//! The steps between two pools that may not both have all their nodes at once.
//!
//! The pool that stays grows into whatever room there is, and the other gives up as many nodes as that has made
//! spare. Going back is the same with the two the other way round. Once the pool that stays is whole, nothing here
//! applies, so a whole pool at once is the case of one batch.

use super::{Action, Policy, Step, await_deleted, create, remove};
use crate::{
    engine::{CloudNode, Member, Observation, Role},
    model::Batches,
};

/// For a change that has turned round. Nodes are labelled with their pool's name as it is when they are born, and pods
/// may select on that.
pub(super) fn step_to_free_name(kept: &Member, observation: &Observation) -> Option<Step> {
    let needs_name =
        kept.batches.is_some() && !kept.holds_name && (kept.role == Role::Incoming || kept.count < kept.full_count());
    let holder = observation.alive().find(|other| other.holds_name && !other.serves_nothing());
    holder.filter(|_| needs_name).map(|holder| Step::Act(Action::YieldName(holder.id.clone())))
}

/// For a pool that stays and is short of its full count. `None` if the usual steps apply.
pub(super) fn step_to_grow(
    kept: &Member,
    others: &[&Member],
    observation: &Observation,
    policy: Policy,
) -> Option<Step> {
    let full_count = observation.needed(kept);
    // An old pool that is alone and still to be replaced would grow for nothing.
    let batches = kept.batches.filter(|_| kept.count < full_count && (kept.fits || !others.is_empty()))?;
    if let Some(wait) = await_deleted_nodes(observation) {
        return Some(wait);
    }
    if let Some(idle) = others.iter().find(|other| other.serves_nothing()) {
        return Some(Step::Act(remove(idle, Some(kept), policy)));
    }
    let taken: u32 = observation.members.iter().filter(|other| other.id != kept.id).map(Member::billed).sum();
    let room = batches.node_limit.max(full_count).saturating_sub(taken).min(full_count).saturating_sub(kept.count);
    // Nodes of two sizes do not count alike, so each pool gives up the share that the other has gained.
    let spare = others.first().map_or(0, |other| {
        let missing = u64::from(other.full_count()) * u64::from(full_count - kept.count);
        other.count.saturating_sub(u32::try_from(missing.div_ceil(full_count.into())).unwrap_or(u32::MAX))
    });
    // With less room than was thought, the batch is smaller. It is never empty.
    let growth = policy.refused_growth.map_or(room, |refused| room.min((refused / 2).max(u32::from(spare == 0))));
    if growth > 0 {
        return Some(Step::Act(Action::Resize { pool: kept.id.clone(), count: kept.count + growth, batches }));
    }
    if kept.ready < kept.count {
        return Some(Step::AwaitReady { pool: kept.id.clone(), ready: kept.ready, needed: kept.count });
    }
    let Some(other) = others.first() else { return await_deleted(observation) };
    // With no room beyond the larger count none may be spare, and one must go all the same.
    Some(shrink(other, spare.max(1), Some(kept), batches, policy))
}

/// For an `old` pool that has no successor yet. `None` if there is room for the whole new pool.
pub(super) fn step_to_begin(old: &Member, observation: &Observation, policy: Policy) -> Option<Step> {
    let node_limit = policy.node_limit.or(old.batches.map(|batches| batches.node_limit))?;
    // An autoscaler may have added a node just before it was turned off.
    let own = Batches { full_count: old.full_count().max(old.count), node_limit };
    if old.batches != Some(own) {
        return Some(Step::Act(Action::Resize { pool: old.id.clone(), count: old.count, batches: own }));
    }
    if old.holds_name {
        return Some(Step::Act(Action::YieldName(old.id.clone())));
    }
    let (full_count, room) = (observation.target, node_limit.saturating_sub(old.billed()));
    Some(await_deleted_nodes(observation).unwrap_or_else(|| match room {
        0 if policy.deletes_first => shrink(old, 1, None, own, policy),
        0 => Step::NoRoom,
        _ => create(policy, false, Some((room.min(full_count), Batches { full_count, node_limit }))),
    }))
}

/// Takes this many `nodes` from a pool, or the pool itself if they are its last.
fn shrink(pool: &Member, nodes: u32, successor: Option<&Member>, batches: Batches, policy: Policy) -> Step {
    let (id, count) = (pool.id.clone(), pool.count);
    if pool.is_retired || nodes >= count {
        Step::Act(remove(pool, successor, policy))
    } else if pool.batches.is_none() {
        // Its count must be on the cloud before it loses a node.
        Step::Act(Action::Resize { pool: id, count, batches: Batches { full_count: count, ..batches } })
    } else if pool.nodes.len() < count as usize {
        // The nodes that the cloud does not list cannot be named, and the others are serving in their place.
        Step::AwaitReady { pool: id, ready: pool.ready, needed: count }
    } else {
        Step::Act(Action::DeleteNodes { pool: id, nodes: choose(pool.nodes.iter(), nodes as usize, |_| ()) })
    }
}

/// The ids of the `count` nodes that go first: those that are not ready, and then by `rank`.
pub(super) fn choose<'a, Rank: Ord>(
    nodes: impl Iterator<Item = &'a CloudNode>,
    count: usize,
    rank: impl Fn(&CloudNode) -> Rank,
) -> Vec<String> {
    let mut nodes: Vec<_> = nodes.collect();
    nodes.sort_by_cached_key(|node| (node.is_ready, rank(node), node.id.clone()));
    nodes.into_iter().take(count).map(|node| node.id.clone()).collect()
}

/// Until they are gone they hold their quota, and the pool's count may or may not include them.
fn await_deleted_nodes(observation: &Observation) -> Option<Step> {
    let is_shrinking = |pool: &&Member| {
        pool.batches.is_some() && (pool.nodes.len() > pool.count as usize || pool.nodes.iter().any(|it| it.is_leaving))
    };
    observation.alive().find(is_shrinking).map(|pool| Step::AwaitNodesGone(pool.id.clone()))
}
