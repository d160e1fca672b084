//! `grid_kubernetes`: workers are matched by name, and none is dropped in silence.

use async_trait::async_trait;
use semver::Version;

use super::machines::{self, DEPLOYMENTS, RANGES, WORKERS};
use crate::{
    model::quoted,
    terraform::{Connection, Diagnostic, ProviderAnswer, ResourceChange, Rule, SavedChange, Tree, UNKNOWN, Value},
};

pub struct Cluster;

/// What a release's Update does with a machine on a node that the cluster does not use yet.
#[derive(Debug, PartialEq, Eq)]
enum NewNode {
    Works,
    /// It drops the machine. Its Create is the same but for that, and takes the contracts that exist.
    NeedsCreate,
    /// It drops the machine, and its Create would leave the provider's own address book wrong.
    Dropped,
}

impl NewNode {
    fn in_release(version: &Version) -> Self {
        match (version.major, version.minor, version.patch) {
            release if !((0, 1, 10)..(1, 9, 1)).contains(&release) => Self::Works,
            release if release <= (1, 5, 8) => Self::NeedsCreate,
            _ => Self::Dropped,
        }
    }
}

/// Why the update must not be made, if it must not.
fn objections(provider: &Connection, prior: &Value, planned: &Value) -> Vec<Diagnostic> {
    let mut objections = machines::refused_by_nodes(prior, planned);
    let version = provider.version();
    if let Some(machine) =
        machines::on_a_new_node(prior, planned).filter(|_| NewNode::in_release(version) == NewNode::Dropped)
    {
        let detail = format!(
            "provider {version} reports success and does not create a machine on a node that the cluster does not use \
             yet. Upgrade the provider to 1.9.1 or later"
        );
        objections
            .push(Diagnostic::error(&format!("{} would be dropped", machine.label()), detail).at(machine.path("node")));
    }
    objections
}

#[async_trait]
impl Rule for Cluster {
    async fn plan(
        &self,
        provider: &Connection,
        request: ResourceChange,
        mut plan: ProviderAnswer,
    ) -> anyhow::Result<ProviderAnswer> {
        if plan.state == request.prior {
            return Ok(plan);
        }
        for objection in objections(provider, &request.prior, &plan.state) {
            plan.add(&provider.objection(objection));
        }
        for loss in machines::losses(&request.prior, &plan.state) {
            plan.add(&loss);
        }
        plan.state = machines::planned_by_name(&request.prior, &plan.state, &request.config);
        Ok(plan)
    }

    async fn apply(&self, provider: &Connection, request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        if let Some(objection) = objections(provider, &request.prior, &request.next).first() {
            return Ok(request.applied(request.prior.clone()).with(objection));
        }
        let mut sent = request.clone();
        (sent.prior, sent.next) = machines::aligned(&request.prior, &request.next);
        for name in [DEPLOYMENTS, RANGES].into_iter().filter(|name| request.next[*name].is_unknown()) {
            sent.next.set(&[name.into()], request.prior[name].clone());
        }
        let takes_create = NewNode::in_release(provider.version()) == NewNode::NeedsCreate
            && machines::on_a_new_node(&request.prior, &request.next).is_some();
        if takes_create {
            sent.prior = Value::Nil;
            sent.next.set(&["id".into()], UNKNOWN());
        }

        let mut answer = provider.apply(&sent).await?;
        if takes_create {
            answer.state.set(&["id".into()], request.prior["id"].clone());
            // To Terraform, null would say that the cluster is gone.
            if answer.state.is_nil() {
                answer.state = request.prior.clone();
            }
        }
        let names = |state: &Value| {
            state[WORKERS].items().iter().filter_map(|worker| worker["name"].text()).collect::<Vec<_>>()
        };
        let made = names(&answer.state);
        let missing: Vec<_> =
            names(&request.next).iter().filter(|name| !made.contains(name)).map(|name| quoted(name)).collect();
        if !missing.is_empty() && answer.error().is_none() {
            let detail =
                format!("the provider reported success without {}. Plan again to see what exists", missing.join(", "));
            answer.add(&Diagnostic::error("workers are missing", detail));
        }
        Ok(answer)
    }

    fn was_bypassed(&self, saved: &SavedChange) -> bool {
        saved.is_update
            && machines::changes_nodes(&saved.before, &saved.after)
            && !saved.after[DEPLOYMENTS].is_unknown()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_releases_that_were_read_take_the_route_through_create() {
        for (version, expected) in [
            ("0.1.9", NewNode::Works),
            ("0.1.10", NewNode::NeedsCreate),
            ("1.5.8", NewNode::NeedsCreate),
            ("1.5.9", NewNode::Dropped),
            ("1.9.0-rc1", NewNode::Dropped),
            ("1.9.1", NewNode::Works),
        ] {
            assert_eq!(NewNode::in_release(&version.parse().unwrap()), expected, "{version}");
        }
    }
}
