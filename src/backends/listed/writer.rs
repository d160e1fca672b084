//! One cluster as one operation reads and writes it.

use std::collections::HashMap;

use super::{
    cluster::Cluster,
    list::{by_name, is_read_back, state_of},
    port::{Listing, MachineFailure, Machines, Port, difference},
};
use crate::{
    backends::lag::Transition,
    config::Replace,
    engine::{Event, Operation},
    kubernetes::{Kubernetes, PoolNodes, Selector},
    model::{Code, ListedPool, Problem},
};

pub(super) struct Writer<'a, P: Port> {
    pub cluster: &'a Cluster<P>,
    pub operation: &'a Operation,
    pub rest: &'a P::Rest,
    /// The cluster's key.
    key: &'a str,
    /// The last one from before this operation, which says nothing about it.
    earlier_failure: Option<MachineFailure>,
}

/// A listing, with what has become of its machines.
pub(super) struct Snapshot<P: Port> {
    pub listing: Listing<P::Document>,
    pub machines: HashMap<String, Machines>,
    /// Why new machines will not come, if the cloud says so.
    pub stalled: Option<String>,
}

impl<P: Port> Snapshot<P> {
    pub fn pool(&self, name: &str) -> Option<&ListedPool> {
        self.listing.pools.iter().find(|pool| pool.name() == name)
    }

    pub fn nodes_of(&self, pool: &ListedPool) -> PoolNodes {
        let selector = self.machines.get(pool.name()).map_or(Selector::NONE, |machines| machines.nodes.clone());
        PoolNodes { selector, template: P::template(pool) }
    }
}

impl<'a, P: Port> Writer<'a, P> {
    pub async fn new(
        cluster: &'a Cluster<P>,
        key: &'a str,
        operation: &'a Operation,
        rest: &'a P::Rest,
    ) -> Result<Self, Problem> {
        Ok(Self { cluster, operation, rest, key, earlier_failure: P::last_failure(&cluster.session.api, key).await? })
    }

    pub fn kubernetes(&self) -> Kubernetes {
        P::kubernetes(&self.cluster.session.api, self.key)
    }

    /// Returns once the cloud is done with whatever it was doing, and shows this operation's writes.
    pub async fn look(&self) -> Result<Listing<P::Document>, Problem> {
        let when_idle =
            || async { Ok(Some(self.cluster.look(Some(self.operation)).await?).filter(|listing| !listing.is_busy)) };
        let Replace { ready_timeout, read_lag, .. } = *self.operation.settings();
        let late =
            || Problem::new(Code::NotReady, "the cloud is still busy with the cluster after `replace.ready_timeout`");
        self.operation.poll(ready_timeout + read_lag, when_idle).await?.ok_or_else(late)
    }

    pub async fn snapshot(&self) -> Result<Snapshot<P>, Problem> {
        let listing = self.look().await?;
        let machines = self.cluster.machines(&listing).await?;
        let mut failure = None;
        if machines.values().any(|machines| machines.are_missing) {
            failure = P::last_failure(&self.cluster.session.api, self.key).await?;
        }
        let stalled = failure.filter(|failure| Some(failure) != self.earlier_failure.as_ref());
        Ok(Snapshot { listing, machines, stalled: stalled.map(|failure| failure.message) })
    }

    /// Makes one write, and returns the cloud's id for it. With `is_last` it makes the rest of the update too.
    pub async fn write(
        &self,
        listing: &Listing<P::Document>,
        pools: &[ListedPool],
        is_last: bool,
    ) -> Result<Option<String>, Problem> {
        let transitions = transitions::<P>(&listing.pools, pools);
        let write = P::write(&self.cluster.session.api, self.operation, listing, pools, is_last.then_some(self.rest));
        self.cluster.lag.write(self.key, transitions, write).await
    }

    /// Writes each stage's list in turn, and returns the cluster once it shows the last. With `ends_update`, that
    /// write makes the rest of the update too.
    pub async fn write_stages(
        &self,
        mut listing: Listing<P::Document>,
        stages: &[(&str, Vec<ListedPool>)],
        ends_update: bool,
    ) -> Result<Listing<P::Document>, Problem> {
        for (number, (stage, pools)) in (1..).zip(stages) {
            let request_id = self.write(&listing, pools, ends_update && number == stages.len()).await?;
            self.operation.record(Event::other(stage), request_id).await;
            let before = std::mem::replace(&mut listing, self.look().await?);
            let now = by_name(&listing.pools);
            if !changes::<P>(&before.pools, pools)
                .iter()
                .all(|(name, written)| shows::<P>(now.get(name).copied(), written.as_ref()))
            {
                let reason = format!("the cloud accepted the request to {stage}, but does not show it");
                return Err(Problem::new(Code::NotApplied, reason));
            }
        }
        Ok(listing)
    }
}

/// What a write does to each pool that it changes.
pub(super) fn transitions<P: Port>(live: &[ListedPool], written: &[ListedPool]) -> Vec<Transition> {
    let before = by_name(live);
    let transition = |(name, written): (&str, Option<ListedPool>)| {
        let [before, after] = [before.get(name).copied(), written.as_ref()].map(|pool| Some(state_of::<P>(name, pool)));
        Transition { pool: name.to_owned(), before, after }
    };
    changes::<P>(live, written).into_iter().map(transition).collect()
}

/// The pools that a write changes, each by name with what it makes of that.
fn changes<'a, P: Port>(before: &'a [ListedPool], written: &'a [ListedPool]) -> Vec<(&'a str, Option<ListedPool>)> {
    let (mut before, mut changed) = (by_name(before), Vec::new());
    for pool in written {
        if !shows::<P>(before.remove(pool.name()), Some(pool)) {
            changed.push((pool.name(), Some(pool.clone())));
        }
    }
    changed.extend(before.into_keys().map(|removed| (removed, None)));
    changed
}

/// Whether a pool is `now` as it was `written`.
fn shows<P: Port>(now: Option<&ListedPool>, written: Option<&ListedPool>) -> bool {
    match now.zip(written) {
        Some((now, written)) => difference::<P>(now, written, is_read_back::<P>).is_none(),
        None => now.is_none() && written.is_none(),
    }
}
