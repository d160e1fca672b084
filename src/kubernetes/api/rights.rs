//! What poolshim must be allowed to do in a cluster. `config/clusterrole.yaml` grants the same.

use std::fmt;

use futures_util::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::api::PostParams;

use super::client::{Failure, in_time};
use crate::model::listed;

pub const ADVICE: &str = "give its user the ClusterRole and the Role in poolshim's `config/clusterrole.yaml`";
const OWN_NAMESPACE: Option<&str> = Some("kube-system");
const FOLLOW: &[&str] = &["watch", "list"];

const RULES: [Rule; 12] = [
    Rule::new("", "pods", &["watch", "list", "patch"]),
    Rule::new("", "nodes", &["watch", "list", "patch"]),
    Rule::new("", "pods/eviction", &["create"]),
    Rule::new("", "persistentvolumes", FOLLOW),
    Rule::new("", "services", FOLLOW),
    Rule::new("apps", "deployments", FOLLOW),
    Rule::new("apps", "statefulsets", FOLLOW),
    Rule::new("policy", "poddisruptionbudgets", FOLLOW),
    Rule::new("networking.k8s.io", "networkpolicies", FOLLOW),
    // RBAC cannot limit a create to one name.
    Rule { namespace: OWN_NAMESPACE, ..Rule::new("coordination.k8s.io", "leases", &["create"]) },
    Rule {
        namespace: OWN_NAMESPACE,
        name: Some("poolshim"),
        ..Rule::new("coordination.k8s.io", "leases", &["get", "update"])
    },
    Rule { namespace: OWN_NAMESPACE, is_required: false, ..Rule::new("", "events", &["create"]) },
];

struct Rule {
    group: &'static str,
    /// With any subresource, as RBAC writes it.
    resource: &'static str,
    verbs: &'static [&'static str],
    /// `None` for the whole cluster.
    namespace: Option<&'static str>,
    name: Option<&'static str>,
    is_required: bool,
}

/// One verb of one rule.
#[derive(Clone, Copy)]
pub struct Right {
    verb: &'static str,
    rule: &'static Rule,
}

impl Rule {
    const fn new(group: &'static str, resource: &'static str, verbs: &'static [&'static str]) -> Self {
        Self { group, resource, verbs, namespace: None, name: None, is_required: true }
    }
}

impl Right {
    pub fn all() -> impl Iterator<Item = Self> {
        RULES.iter().flat_map(|rule| rule.verbs.iter().map(move |verb| Self { verb, rule }))
    }

    /// Whether no replacement may begin without it.
    pub fn is_required(self) -> bool {
        self.rule.is_required
    }

    /// Kubernetes answers a review at once, and stores nothing.
    async fn is_granted(self, client: &kube::Client) -> Result<bool, Failure> {
        let Rule { group, resource, namespace, name, .. } = *self.rule;
        let mut parts = resource.split('/').map(str::to_owned);
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(ResourceAttributes {
            verb: Some(self.verb.to_owned()),
            group: Some(group.to_owned()),
            resource: parts.next(),
            subresource: parts.next(),
            namespace: namespace.map(str::to_owned),
            name: name.map(str::to_owned),
            ..ResourceAttributes::default()
        });
        let review = in_time(kube::Api::all(client.clone()).create(&PostParams::default(), &review)).await??;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}

impl fmt::Display for Right {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} `{}`", self.verb, self.rule.resource)?;
        self.rule.namespace.iter().try_for_each(|namespace| write!(formatter, " in `{namespace}`"))
    }
}

/// Those of the `rights` that the client's user lacks.
pub async fn missing(client: &kube::Client, mut rights: Vec<Right>) -> Result<Vec<Right>, Failure> {
    // The first goes alone, so that a dead API gets one call.
    let (first, rest) = rights.split_at(rights.len().min(1));
    let ask = |rights: &[Right]| try_join_all(rights.iter().map(|right| right.is_granted(client)).collect::<Vec<_>>());
    let mut granted = ask(first).await?.into_iter().chain(ask(rest).await?);
    rights.retain(|_| granted.next() != Some(true));
    Ok(rights)
}

/// A right that is lacking would otherwise show only halfway through. `whose` names the kubeconfig.
pub async fn require(client: &kube::Client, whose: &str) -> Result<(), Failure> {
    let missing = missing(client, Right::all().filter(|right| right.is_required()).collect()).await?;
    if missing.is_empty() {
        return Ok(());
    }
    Err(Failure::Forbidden(format!("{whose} may not {}; {ADVICE}", listed(missing, ", "))))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    #[test]
    fn the_example_grants_these_rights_and_no_others() {
        let roles: Vec<Value> = serde_saphyr::from_multiple(include_str!("../../../config/clusterrole.yaml")).unwrap();
        let texts = |list: &Value| -> Vec<_> {
            list.as_array()
                .map_or(vec![None], |list| list.iter().map(|item| item.as_str().map(str::to_owned)).collect())
        };
        let mut granted = BTreeSet::new();
        for role in &roles {
            let namespace = role["metadata"]["namespace"].as_str().map(str::to_owned);
            assert_eq!(role["kind"], if namespace.is_some() { "Role" } else { "ClusterRole" });
            for rule in role["rules"].as_array().unwrap() {
                let mut rights = vec![vec![namespace.clone()]];
                for values in ["apiGroups", "resources", "resourceNames", "verbs"].map(|key| texts(&rule[key])) {
                    let extend = |right: &Vec<_>| {
                        values
                            .iter()
                            .map(|value| [&right[..], std::slice::from_ref(value)].concat())
                            .collect::<Vec<_>>()
                    };
                    rights = rights.iter().flat_map(extend).collect();
                }
                granted.extend(rights);
            }
        }
        let needed = Right::all().map(|Right { verb, rule }| {
            let parts = [rule.namespace, Some(rule.group), Some(rule.resource), rule.name, Some(verb)];
            parts.map(|part| part.map(str::to_owned)).to_vec()
        });
        assert_eq!(granted, needed.collect());
    }
}
