//! What a cloud with tagged pools provides.

use async_trait::async_trait;
use serde_json::Value;

use super::{
    logical_pool::{LogicalPool, LogicalPools},
    pool::Pool,
    room::Limit,
};
use crate::{
    backends::Reading,
    config::Strategy,
    engine::{Allowance, Leftover},
    kubernetes::{Kubernetes, Resources, Template},
    model::{Form, Object, Problem, Schema, Spec},
    upstream::Api,
};

/// One cloud's calls. Each write returns the cloud's id for the request.
#[async_trait]
pub trait Port: Send + Sync {
    fn schema(&self) -> &'static Schema;

    /// The id and name of every cluster.
    async fn clusters(&self, api: &Api) -> Result<Vec<(String, String)>, Problem>;

    /// `None` if the cluster is gone.
    async fn list(&self, api: &Api, cluster: &str) -> Result<Option<Listing>, Problem>;

    /// Refuses a new pool that the cloud could not give, quota aside, or says what it offers. It writes nothing.
    async fn check(&self, api: &Api, cluster: &str, spec: &Spec, room: Room<'_>) -> Result<Offer, Problem>;

    /// What reads can tell of the token's scopes and the account's quota.
    async fn allowance(&self, api: &Api, cluster: &str) -> Result<Allowance, Problem>;

    async fn create(&self, api: &Api, cluster: &str, form: &Form) -> Result<Option<String>, Problem>;

    async fn update(&self, api: &Api, cluster: &str, pool: &Pool, form: &Form) -> Result<Option<String>, Problem>;

    /// It succeeds too if the pool was already gone.
    async fn delete(&self, api: &Api, cluster: &str, pool: &str) -> Result<Option<String>, Problem>;

    /// Deletes one node, and lowers its pool's count by one. It succeeds too if the node was already gone.
    async fn delete_node(&self, api: &Api, cluster: &str, pool: &str, node: &str) -> Result<Option<String>, Problem>;

    fn kubernetes(&self, api: &Api, cluster: &str) -> Kubernetes;

    /// The label that has a node's pool id.
    fn pool_label(&self) -> &'static str;

    /// Adds the cloud's own labels to what a pool with this `spec` gives its nodes.
    fn label_nodes(&self, template: Template, _spec: &Spec) -> Template {
        template
    }

    /// Whether the cloud may give a new pool this value of an immutable field unasked, with nothing lost.
    fn may_choose(&self, _field: &str, _value: &Value) -> bool {
        false
    }

    /// Brings in line whatever else in a wanted pool depends on its size.
    fn follow_size(&self, _wanted: &mut Spec) {}

    /// What the user must do besides, if `pool` is to be replaced by hand with a pool like `wanted`.
    fn caution(&self, _listing: &Listing, _pool: &LogicalPool, _wanted: &Spec) -> Option<String> {
        None
    }

    /// The deletes that are held, on a cloud that can hold them.
    fn held(&self, _listing: &Listing) -> Vec<Leftover> {
        Vec::new()
    }

    /// Whether the cloud is removing the whole cluster.
    fn is_deleting(&self, _listing: &Listing) -> bool {
        false
    }

    /// What to do about a token that is not shown tags.
    fn hint_for_hidden_tags(&self) -> &'static str {
        "Check that the token may read them"
    }
}

/// One read of a cluster's pools.
#[derive(Clone, Debug, PartialEq)]
pub struct Listing {
    pub pools: LogicalPools,
    /// What else the cloud says of the cluster in the same answer, if anything.
    pub cluster: Object,
}

impl Reading for Listing {
    fn lies_between(&self, earlier: &Self, later: &Self) -> bool {
        [earlier, later].iter().any(|other| other.cluster == self.cluster)
            && self.pools.lies_between(&earlier.pools, &later.pools)
    }
}

/// What a new pool has to fit beside.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    pub listing: &'a Listing,
    /// `DeleteFirst` only if the whole of the old pool goes before the new one comes.
    pub strategy: Strategy,
}

pub struct Offer {
    /// What one of the new machines has.
    pub capacity: Resources,
    pub limits: Vec<Limit>,
}

impl Room<'_> {
    /// For a cluster that may have at `most` so many nodes.
    pub fn cluster_limit(&self, most: u64) -> Limit {
        Limit {
            name: format!("the cluster's limit of {most} nodes"),
            free: most
                .saturating_sub(self.listing.pools.members().map(|pool| u64::from(pool.as_member().billed())).sum()),
            counts_upper_bound: false,
            remedy: "Shrink a pool first",
        }
    }
}
