//! What a request makes of a list of pools. Pure.

use std::collections::{HashMap, HashSet};

use super::{
    list::{by_name, standing_for, temporary_name, temporary_of, without_temporary},
    port::{Port, immutable_change, same_size},
};
use crate::model::{ListedPool, Object, alike};

/// A request to change a cluster.
pub struct Update<P: Port> {
    pub pools: Pools,
    pub rest: P::Rest,
}

/// What a request says of the pools.
#[derive(Clone)]
pub enum Pools {
    /// All that there are to be. A field that one leaves out stays as it is.
    Whole(Vec<ListedPool>),
    /// JSON merge patches, each for the pool of its name.
    Merge(Vec<ListedPool>),
    /// All but those with these `names`. For a forecast, `room` has merge patches that the client will send first.
    Without { names: Vec<String>, room: Vec<ListedPool> },
}

/// The pools that a request wants, in full.
#[derive(Clone)]
pub struct Plan {
    pub wanted: Vec<ListedPool>,
    /// Those whose size the request says. A parked replacement of any other stays parked.
    decided: HashSet<String>,
}

impl Pools {
    pub fn given(&self) -> &[ListedPool] {
        let (Self::Whole(given) | Self::Merge(given) | Self::Without { room: given, .. }) = self;
        given
    }

    /// `shown` are the pools as the client sees them.
    pub fn plan<P: Port>(&self, shown: &[ListedPool]) -> Plan {
        let (base, given) = (by_name(shown), self.given());
        let (wanted, decided): (_, Vec<_>) = match self {
            Self::Whole(_) => {
                let complete = |pool: &ListedPool| {
                    standing_for(&base, pool.name()).map_or_else(|| pool.clone(), |live| P::complete(live, pool))
                };
                (given.iter().map(complete).collect(), given.iter().collect())
            }
            Self::Merge(_) => {
                let decided = given.iter().filter(|patch| names_size::<P>(patch) || !base.contains_key(patch.name()));
                (without_temporary(merged::<P>(given, shown)), decided.collect())
            }
            Self::Without { names, .. } => {
                let mut wanted = without_temporary(merged::<P>(given, shown));
                wanted.retain(|pool| names.iter().all(|name| name != pool.name()));
                (wanted, Vec::new())
            }
        };
        Plan { wanted, decided: decided.into_iter().map(|pool| pool.name().to_owned()).collect() }
    }

    /// The list to end with, once no pool needs replacing. The cluster had `start` when the work began, and has `now`.
    pub(super) fn final_list<P: Port>(&self, plan: &Plan, start: &[ListedPool], now: &[ListedPool]) -> Vec<ListedPool> {
        match self {
            Self::Whole(_) | Self::Without { .. } => rebased(start, &plan.wanted, now),
            Self::Merge(patches) => merged::<P>(patches, now),
        }
    }
}

impl Plan {
    pub fn decides(&self, pool: &str) -> bool {
        self.decided.contains(pool)
    }

    /// The `live` pools that need replacing, each with what is wanted of it and the first field that takes that.
    pub fn replaced<'a, P: Port>(
        &'a self,
        live: &'a [ListedPool],
        rest: &P::Rest,
    ) -> Vec<(&'a ListedPool, &'a ListedPool, &'a str)> {
        let live = by_name(live);
        let change = |wanted: &'a ListedPool| {
            let old = *live.get(wanted.name()).filter(|_| self.decides(wanted.name()))?;
            Some((old, wanted, immutable_change::<P>(rest, old, wanted)?))
        };
        self.wanted.iter().filter_map(change).collect()
    }

    /// The temporary pools that must go, one way or the other, each with the pool that is wanted in its place.
    pub(super) fn resumed<'a>(&'a self, live: &'a [ListedPool]) -> Vec<(&'a ListedPool, &'a ListedPool)> {
        let live = by_name(live);
        let decided = self.wanted.iter().filter(|wanted| self.decides(wanted.name()));
        decided.filter_map(|wanted| Some((temporary_of(&live, wanted.name())?, wanted))).collect()
    }

    /// The names of the pools that the engine has to work on.
    pub(super) fn to_move<P: Port>(&self, live: &[ListedPool], rest: &P::Rest) -> HashSet<String> {
        let replaced = self.replaced::<P>(live, rest).into_iter().map(|(_, wanted, _)| wanted);
        let resumed = self.resumed(live).into_iter().map(|(_, wanted)| wanted);
        replaced.chain(resumed).map(|pool| pool.name().to_owned()).collect()
    }

    /// Whether one of the wanted pools is on its way through a temporary one.
    pub fn meets_unfinished(&self, live: &[ListedPool]) -> bool {
        let live = by_name(live);
        self.wanted.iter().any(|pool| temporary_of(&live, pool.name()).is_some())
    }

    /// The `live` pools that are left out. A temporary pool is its own pool's business, for as long as that is wanted.
    pub fn left_out(&self, live: &[ListedPool]) -> Vec<ListedPool> {
        let names = self.wanted.iter().map(ListedPool::name);
        let kept: HashSet<_> = names.flat_map(|name| [temporary_name(name), name.to_owned()]).collect();
        live.iter().filter(|pool| !kept.contains(pool.name())).cloned().collect()
    }

    /// The `live` pools that are left out, if any of them has nodes to drain.
    pub fn removed(&self, live: &[ListedPool]) -> Vec<ListedPool> {
        Some(self.left_out(live)).filter(|pools| pools.iter().any(|pool| pool.count() > 0)).unwrap_or_default()
    }

    /// The wanted pools that are new, and not merely halfway through a move.
    pub(super) fn added(&self, live: &[ListedPool]) -> Vec<ListedPool> {
        let live = by_name(live);
        self.wanted.iter().filter(|pool| standing_for(&live, pool.name()).is_none()).cloned().collect()
    }

    /// The `live` pools, with the wanted changes that need no replacement and take no node away.
    pub(super) fn grown<P: Port>(&self, live: &[ListedPool], rest: &P::Rest) -> Vec<ListedPool> {
        let wanted = by_name(&self.wanted);
        let grow = |pool: &ListedPool| {
            let wanted = wanted.get(pool.name()).filter(|wanted| immutable_change::<P>(rest, pool, wanted).is_none());
            wanted.map_or_else(|| pool.clone(), |wanted| wanted.with_count(wanted.count().max(pool.count())))
        };
        live.iter().map(grow).collect()
    }
}

fn names_size<P: Port>(patch: &ListedPool) -> bool {
    patch.fields().keys().any(|field| P::is_size(field) && patch.fields().has(field))
}

/// The `live` pools with the `patches` applied. A pool whose temporary one is all that is left takes its place.
fn merged<P: Port>(patches: &[ListedPool], live: &[ListedPool]) -> Vec<ListedPool> {
    let (known, mut changed, mut added) = (by_name(live), HashMap::new(), Vec::new());
    for patch in patches {
        // No pool can be without its count or size, so `null` leaves those.
        let is_void = |field: &str| (field == P::COUNT || P::is_size(field)) && !patch.fields().has(field);
        let fields = patch.fields().without(|field| field == "name" || is_void(field));
        let apply = |pool: &ListedPool| pool.with_fields(pool.fields().merged(&fields));
        let Some(base) = standing_for(&known, patch.name()) else {
            added.push(patch.with_fields(Object::default().merged(patch.fields())));
            continue;
        };
        changed.insert(base.name(), apply(base).with_name(patch.name()));
        // A resume goes by the fields of the temporary pool that waits unseen, so they must keep up.
        let is_waiting = |new: &&ListedPool| new.count() > 0 && !same_size::<P>(base, new) && !names_size::<P>(patch);
        changed.extend(temporary_of(&known, patch.name()).filter(is_waiting).map(|new| (new.name(), apply(new))));
    }
    live.iter().map(|pool| changed.remove(pool.name()).unwrap_or_else(|| pool.clone())).chain(added).collect()
}

/// The `wanted` list, with what others have changed since `start` and the request does not.
/// Replacing takes long, and an autoscaler does not wait for it.
fn rebased(start: &[ListedPool], wanted: &[ListedPool], now: &[ListedPool]) -> Vec<ListedPool> {
    let (before, asked, live) = (by_name(start), by_name(wanted), by_name(now));
    let rebase = |pool: &ListedPool| {
        let Some((before, live)) = before.get(pool.name()).zip(live.get(pool.name())) else { return pool.clone() };
        let is_as_before = |other: &ListedPool, field: &str| alike(&before.value(field), &other.value(field));
        pool.overlaid(live.fields().filtered(|field| is_as_before(pool, field) && !is_as_before(live, field)))
    };
    let is_new = |pool: &&ListedPool| !before.contains_key(pool.name()) && !asked.contains_key(pool.name());
    wanted.iter().map(rebase).chain(now.iter().filter(is_new).cloned()).collect()
}
