//! Pools that two resources take for their own.
//!
//! Linode's cluster resource reads every pool without one of its external tags into its list, and deletes those that
//! it has no block for, even if they have a resource of their own.

use super::{PoolIdentity, PoolRule};
use crate::{
    model::quoted,
    terraform::{
        Diagnostic, Tree, Value, WholePlan,
        whole_plan::{Claim, PoolKey},
    },
};

impl PoolRule {
    /// The pools that a state has.
    pub(super) fn keys(&self, state: &Value) -> Vec<PoolKey> {
        let ids = self.places(state).into_iter().filter_map(|place| self.id(state.at(&place)));
        ids.map(|id| (self.cluster_of(state), id)).collect()
    }

    /// For a resource that is a pool, and stays. Returns that pool.
    pub(super) fn note_own_resource(&self, whole_plan: &WholePlan, prior: &Value, planned: &Value) -> Vec<PoolKey> {
        let keys = self.keys(prior);
        for key in &keys {
            whole_plan.note_own_resource(key.clone(), planned["tags"].texts().collect());
        }
        keys
    }

    /// For a resource that is destroyed, for good or to be created again.
    pub(super) fn note_destroyed(&self, whole_plan: &WholePlan, prior: &Value) {
        whole_plan.note_managed(self.keys(prior));
        // Where pools go by name, none is a resource of its own, and another region may have a cluster of this name.
        if self.block.is_some() && matches!(self.identity, PoolIdentity::Id { .. }) {
            whole_plan.note_doomed(self.cluster_of(prior));
        }
    }

    /// Notes this resource's side, and refuses if the other's is known by now. The states are aligned.
    pub(super) fn dispute(&self, whole_plan: &WholePlan, prior: &Value, planned: &Value) -> Option<Diagnostic> {
        let mut keys = self.keys(prior);
        whole_plan.note_managed(keys.clone());
        match (self.block, self.external_tags) {
            (None, _) => keys = self.note_own_resource(whole_plan, prior, planned),
            (Some(block), Some(_)) if !self.keeps_blocks(prior, planned) => {
                for (index, key) in keys.iter().enumerate() {
                    let has_block = index < planned[block].items().len();
                    let waived_for = if has_block { Vec::new() } else { self.external_tags_of(planned) };
                    whole_plan.note_claim(key.clone(), Claim { waived_for });
                }
            }
            (Some(_), _) => {}
        }
        let (_, pool) = keys.into_iter().find(|key| whole_plan.is_disputed(key))?;
        let detail = format!(
            "pool {} is a resource of its own, but none of its `tags` is in the `external_pool_tags` of its cluster's \
             resource. That resource therefore takes the pool for one of its blocks, and would delete it. Nothing was \
             changed. Put one tag, such as \"external\", in both lists, and apply again",
            quoted(&pool)
        );
        Some(Diagnostic::error("the cluster's resource would delete this pool", detail))
    }
}
