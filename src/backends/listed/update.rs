//! An update that takes an operation, from its turn to its last write.

use std::collections::HashSet;

use super::{
    list::{by_name, shown_at_rest, temporary_of},
    plan::{Plan, Pools},
    port::{Listing, Port, immutable_change},
    removal::Removal,
    via_temporary::ViaTemporary,
    writer::Writer,
};
use crate::{
    config::Strategy,
    engine::{self, Failure, PendingCreate, State},
    model::{Code, Goal, ListedPool, Problem, quoted},
};

/// Ends a tug of war with another writer.
const MOST_ROUNDS: u32 = 3;
const LAST_STAGE: &str = "update the rest of the cluster";

impl<P: Port> Writer<'_, P> {
    /// Drains and removes the pools that are left out, replaces those that need it, and then makes the rest of
    /// the update. `plan` is what the request's `pools` meant when it came.
    pub async fn carry_out(&self, pools: &Pools, plan: &Plan) -> Result<(), Failure> {
        let (listing, pending) = (self.look().await?, self.operation.pending_creates().await);
        // A patch that has waited for its turn applies to what came of the changes before it.
        let replanned =
            (!matches!(pools, Pools::Whole(_))).then(|| pools.plan::<P>(&shown_at_rest::<P>(&listing.pools)));
        let plan = replanned.as_ref().unwrap_or(plan);
        if matches!(pools, Pools::Without { .. }) {
            let removal = Removal::new(self, plan.left_out(&listing.pools), Vec::new());
            return engine::carry_out(&removal, Goal::Removed, self.operation).await;
        }
        require_counts::<P>(pools, plan, &listing.pools, &pending, self.rest, self.operation.settings().strategy)?;
        let listing = self.remove_pools(plan, listing).await?;
        let (start, mut live) = (&listing.pools, listing.pools.clone());
        let mut moving = plan.to_move::<P>(start, self.rest);
        moving.extend(self.mended(plan, &pending).await?);
        if moving.is_empty() {
            self.cluster.lift_stray_cordons(&listing).await?;
        }
        for _ in 0..MOST_ROUNDS {
            self.move_pools(plan, &live, &moving).await?;
            let finished = self.operation.persist(|| self.finish(pools, plan, start)).await;
            live = finished.map_err(|problem| {
                problem
                    .after_writes("Any pool that needed replacing was replaced")
                    .hint("Repeat the request for the rest")
            })?;
            // A process with another journal can write an older list back, before the last write or over it.
            moving = plan.to_move::<P>(&live, self.rest);
            if moving.is_empty() {
                return Ok(());
            }
        }
        Err(Failure::new(State::Parked, Problem::new(Code::Contended, "something else keeps putting pools back")))
    }

    /// The pools that stay grow first, since the pods may need the room.
    async fn remove_pools(&self, plan: &Plan, listing: Listing<P::Document>) -> Result<Listing<P::Document>, Failure> {
        let (removed, added) = (plan.removed(&listing.pools), plan.added(&listing.pools));
        if removed.is_empty() {
            return Ok(listing);
        }
        let growth = P::stages(&listing.pools, &plan.grown::<P>(&listing.pools, self.rest));
        self.write_stages(listing, &growth, false).await?;
        let removal = Removal::new(self, removed, added);
        match engine::carry_out(&removal, removal.goal(), self.operation).await {
            Ok(()) => Ok(self.look().await?),
            Err(failure) if growth.is_empty() => Err(failure),
            Err(failure) => {
                Err(failure
                    .map(|problem| problem.after_writes("The other pools have been resized and grown all the same")))
            }
        }
    }

    /// The names of the `pending` pools that the plan brings back or finds whole. The others stay pending.
    async fn mended(&self, plan: &Plan, pending: &[PendingCreate]) -> Result<Vec<String>, Problem> {
        if pending.is_empty() {
            return Ok(Vec::new());
        }
        let (snapshot, wanted) = (self.snapshot().await?, by_name(&plan.wanted));
        let is_mended = |PendingCreate { pool: name, new_pool, .. }: &&PendingCreate| {
            let has_nodes = |pool: &&ListedPool| pool.count() > 0 || new_pool.fields.figure(P::COUNT) == 0;
            let is_starting = |live: &ListedPool| snapshot.machines[name].ready < live.count();
            wanted.get(name.as_str()).is_some_and(has_nodes)
                && (plan.decides(name) || !snapshot.pool(name).is_some_and(is_starting))
        };
        Ok(pending.iter().filter(is_mended).map(|pending| pending.pool.clone()).collect())
    }

    /// One after the other, in the order of the request.
    async fn move_pools(&self, plan: &Plan, live: &[ListedPool], names: &HashSet<String>) -> Result<(), Failure> {
        let live = by_name(live);
        let moving = plan.wanted.iter().enumerate().filter(|(_, pool)| names.contains(pool.name()));
        let mut moved: Option<&str> = None;
        for (position, pool) in moving {
            let replacement = ViaTemporary::new(self, position, pool, live.get(pool.name()).copied());
            let explain = |problem: Problem| {
                let problem = problem.during(format!("at pool {}", quoted(pool.name())));
                match moved {
                    Some(moved) => problem.after_writes(format!("Pool {} was replaced before it", quoted(moved))),
                    None => problem,
                }
            };
            engine::carry_out(&replacement, Goal::Wanted, self.operation)
                .await
                .map_err(|failure| failure.map(explain))?;
            moved = Some(pool.name());
        }
        Ok(())
    }

    /// Makes the rest of the update, unless a pool needs moving again. Returns the pools as they then are.
    async fn finish(&self, pools: &Pools, plan: &Plan, start: &[ListedPool]) -> Result<Vec<ListedPool>, Problem> {
        let listing = self.look().await?;
        if !plan.to_move::<P>(&listing.pools, self.rest).is_empty() {
            return Ok(listing.pools);
        }
        let last = pools.final_list::<P>(plan, start, &listing.pools);
        let mut stages = P::stages(&listing.pools, &last);
        stages.pop();
        stages.push((LAST_STAGE, last));
        Ok(self.write_stages(listing, &stages, true).await?.pools)
    }
}

/// Where a pool is retired by emptying it, a count of zero may not be the user's: the pool that was to take over
/// may be gone, or may never have been made. Such a pool is replaced only if the request gives its count.
pub(super) fn require_counts<P: Port>(
    pools: &Pools,
    plan: &Plan,
    live: &[ListedPool],
    pending: &[PendingCreate],
    rest: &P::Rest,
    strategy: Strategy,
) -> Result<(), Problem> {
    let (live, wanted) = (by_name(live), by_name(&plan.wanted));
    for name in pools.given().iter().filter(|pool| P::EMPTIES_FIRST && !pool.has_count()).map(ListedPool::name) {
        let Some(pool) = wanted.get(name).filter(|pool| pool.count() == 0 && plan.decides(name)) else { continue };
        let pending = pending.iter().find(|pending| pending.pool == name);
        let owed = pending.map(|pending| pending.new_pool.fields.figure(P::COUNT)).filter(|count| *count > 0);
        let is_replaced = live.get(name).is_some_and(|live| immutable_change::<P>(rest, live, pool).is_some());
        if temporary_of(&live, name).is_some() || owed.is_some() || (is_replaced && strategy == Strategy::DeleteFirst) {
            let known = owed.map_or_default(|count| format!(", which was to be {count}"));
            let reason = format!("pool {} may have been emptied by an earlier replacement", quoted(name));
            return Err(
                Problem::refusal(Code::InvalidChange, reason).hint(format!("Give its `{}` too{known}", P::COUNT))
            );
        }
    }
    Ok(())
}
