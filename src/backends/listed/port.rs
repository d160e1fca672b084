//! What a cloud with listed pools provides.

use std::collections::HashMap;

use async_trait::async_trait;
use serde_json::Value;

use super::{cluster::Situation, plan::Plan};
use crate::{
    backends::{Reading, is_between},
    config::{Replace, Strategy},
    engine::{Allowance, Operation},
    kubernetes::{Kubernetes, Resources, Selector, Template},
    model::{Expected, ListedPool, Object, Problem, alike},
    upstream::Api,
};

#[async_trait]
pub trait Port: Send + Sync + Sized + 'static {
    /// The rest of the cluster, as a read gives it.
    type Document: Reading + Send + Sync;
    /// What an update says beside its pools, with whatever the cloud needs in order to judge it.
    type Rest: Send + Sync;

    /// The field with a pool's number of nodes.
    const COUNT: &'static str;
    /// Whether a pool must be scaled to zero, and be seen empty, before it is removed.
    const EMPTIES_FIRST: bool;

    /// The key and name of every cluster.
    async fn clusters(api: &Api) -> Result<Vec<(String, String)>, Problem>;

    /// `cluster` is a key, or what the API's paths call it. `None` if the cluster is gone.
    async fn list(api: &Api, cluster: &str) -> Result<Option<Listing<Self::Document>>, Problem>;

    /// By pool name, for each listed pool.
    async fn machines(
        api: &Api,
        listing: &Listing<Self::Document>,
        settings: &Replace,
    ) -> Result<HashMap<String, Machines>, Problem>;

    /// The cluster's latest event, if that says why a machine could not be made.
    async fn last_failure(_api: &Api, _cluster: &str) -> Result<Option<MachineFailure>, Problem> {
        Ok(None)
    }

    /// For an update that changes pools and nothing else.
    async fn no_other_change(api: &Api, listing: &Listing<Self::Document>) -> Result<Self::Rest, Problem>;

    /// Refuses what would fail, or lose data, halfway. Returns what one machine has of each pool that is to be
    /// replaced, where [`Self::template`] does not say. It writes nothing.
    async fn check(
        api: &Api,
        situation: &Situation<Self>,
        plan: &Plan,
        rest: &Self::Rest,
        strategy: Strategy,
    ) -> Result<HashMap<String, Resources>, Problem>;

    /// As [`Self::check`], for a new value of the immutable `field` of one `pool`, whatever that value is.
    async fn check_like_for_like(
        api: &Api,
        listing: &Listing<Self::Document>,
        pool: &ListedPool,
        field: &str,
        strategy: Strategy,
    ) -> Result<Option<Resources>, Problem>;

    /// What reads can tell of the token's scopes and the account's quota.
    async fn allowance(api: &Api) -> Result<Allowance, Problem>;

    /// All that the listing says of one pool, and what poolshim takes that to be.
    fn fields_read(listing: &Listing<Self::Document>, pool: &ListedPool) -> (Object, Expected);

    /// Replaces the list, and with `rest` makes the rest of an update too. Returns the cloud's id for the request.
    async fn write(
        api: &Api,
        operation: &Operation,
        listing: &Listing<Self::Document>,
        pools: &[ListedPool],
        rest: Option<&Self::Rest>,
    ) -> Result<Option<String>, Problem>;

    /// The lists on the way from `live` to `wanted`, each with what it does, if the API cannot take them as one.
    fn stages(_live: &[ListedPool], _wanted: &[ListedPool]) -> Vec<(&'static str, Vec<ListedPool>)> {
        Vec::new()
    }

    fn kubernetes(api: &Api, cluster: &str) -> Kubernetes;

    /// What a pool gives its nodes.
    fn template(pool: &ListedPool) -> Template;

    /// Whether a field describes a pool's machines.
    fn is_size(field: &str) -> bool;

    /// Whether a change to this field takes a new pool.
    fn is_immutable(rest: &Self::Rest, field: &str) -> bool;

    /// Whether the API would take the value that `wanted` has for a field as a change.
    fn differs(live: &ListedPool, wanted: &ListedPool, field: &str) -> bool {
        wanted.fields().has(field) && !alike(&live.value(field), &wanted.value(field))
    }

    /// The `given` pool, with what it leaves open as it is in `live`.
    fn complete(live: &ListedPool, given: &ListedPool) -> ListedPool {
        live.overlaid(given.fields().filtered(|_| true))
    }

    /// A pool's node size, for people.
    fn describe_size(pool: &ListedPool) -> String;

    /// The value of each field that the cloud leaves out while it is empty.
    fn blank_fields() -> Object {
        Object::default()
    }
}

/// One read of a cluster.
#[derive(Clone, PartialEq)]
pub struct Listing<Document> {
    /// What the journal knows the cluster by. `None` until the cluster has come far enough to have one.
    pub key: Option<String>,
    pub name: String,
    pub pools: Vec<ListedPool>,
    /// The cloud takes no write, or makes no machines, until it has finished what it is doing.
    pub is_busy: bool,
    pub document: Document,
}

impl<Document: Reading> Reading for Listing<Document> {
    fn lies_between(&self, earlier: &Self, later: &Self) -> bool {
        let is_alike = |it: &&Self| (&it.key, &it.pools, it.is_busy) == (&self.key, &self.pools, self.is_busy);
        [earlier, later].iter().all(is_alike) && self.document.lies_between(&earlier.document, &later.document)
    }
}

impl Reading for HashMap<String, Machines> {
    fn lies_between(&self, earlier: &Self, later: &Self) -> bool {
        let lies_between = |(name, now): (&String, &Machines)| {
            let Some((before, after)) = earlier.get(name).zip(later.get(name)) else { return false };
            let is_alike = |other: &&Machines| Machines { ready: now.ready, ..(*other).clone() } == *now;
            is_between([before.ready, now.ready, after.ready]) && [before, after].iter().any(is_alike)
        };
        self.len() == later.len() && self.iter().all(lies_between)
    }
}

/// What a cloud says of one pool's machines.
#[derive(Clone, PartialEq)]
pub struct Machines {
    pub ready: u32,
    /// Some have not even been created.
    pub are_missing: bool,
    pub are_gone: bool,
    /// Which Kubernetes nodes they are.
    pub nodes: Selector,
}

#[derive(Clone, PartialEq)]
pub struct MachineFailure {
    /// Tells this failure from an earlier one.
    pub event: Value,
    pub message: String,
}

/// The first of the fields that `matter` in which `wanted` differs.
pub fn difference<'a, P: Port>(
    live: &ListedPool,
    wanted: &'a ListedPool,
    matters: impl Fn(&str) -> bool,
) -> Option<&'a str> {
    wanted.fields().keys().find(|field| *field != "name" && matters(field) && P::differs(live, wanted, field))
}

pub fn same_size<P: Port>(live: &ListedPool, wanted: &ListedPool) -> bool {
    difference::<P>(live, wanted, P::is_size).is_none()
}

/// The first field whose change from `live` to `wanted` takes a new pool.
pub fn immutable_change<'a, P: Port>(rest: &P::Rest, live: &ListedPool, wanted: &'a ListedPool) -> Option<&'a str> {
    difference::<P>(live, wanted, |field| P::is_immutable(rest, field))
}
