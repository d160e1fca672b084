//! `grid_network`, whose provider plans as unchanged what every update can change.

use async_trait::async_trait;

use crate::terraform::{
    Connection, Diagnostic, ProviderAnswer, ResourceChange, Rule, SavedChange, Tree, UNKNOWN, Value,
};

/// A public node may be added or swapped on any update, so not even the maps' keys can be foreseen.
const ALWAYS_RENEWED: [&str; 3] = ["nodes_ip_range", "node_deployment_id", "public_node_id"];
const ACCESS: &str = "access_wg_config";
const EXTERNAL_IP: &str = "external_ip";

pub struct Network;

/// Unknown counts as yes.
fn has_access(state: &Value) -> bool {
    !state["add_wg_access"].is_like(&Value::Nil)
}

#[async_trait]
impl Rule for Network {
    async fn plan(
        &self,
        provider: &Connection,
        request: ResourceChange,
        mut plan: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        // Marking a plan with no change would make a diff that never ends.
        if plan.state == request.prior {
            return Ok(plan);
        }
        let changes = |name: &str| !plan.state[name].is_like(&request.prior[name]);
        let sometimes = [
            (ACCESS, has_access(&plan.state) || has_access(&request.prior)),
            (EXTERNAL_IP, changes("add_wg_access") || changes("ip_range")),
        ];
        let sometimes = sometimes.into_iter().filter_map(|(name, is_renewed)| is_renewed.then_some(name));
        for name in ALWAYS_RENEWED.into_iter().chain(sometimes).filter(|name| request.config[*name].is_nil()) {
            plan.state.set(&[name.into()], UNKNOWN());
        }
        if has_access(&plan.state) && has_access(&request.prior) {
            let detail = "any update of a network gives its nodes new keys and ports. Set up WireGuard again, from the \
                          new `access_wg_config`";
            let warning = Diagnostic::warning("the WireGuard configuration will change", detail);
            return Ok(provider.tell(&request, plan, &[warning.at(vec!["add_wg_access".into()])]));
        }
        Ok(plan)
    }

    /// The provider reads its own earlier results, and would reassign subnets without them.
    async fn apply(&self, provider: &Connection, mut request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        for name in ALWAYS_RENEWED.into_iter().chain([ACCESS, EXTERNAL_IP]) {
            if request.next[name].is_unknown() {
                request.next.set(&[name.into()], request.prior[name].clone());
            }
        }
        provider.apply(&request).await
    }

    fn was_bypassed(&self, saved: &SavedChange) -> bool {
        saved.is_update && !saved.after.is_like(&saved.before) && !saved.after["node_deployment_id"].is_unknown()
    }
}
