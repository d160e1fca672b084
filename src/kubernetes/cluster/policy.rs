//! Objects that select pods by their labels: disruption budgets, Services and network policies.

use k8s_openapi::{
    api::{core, networking, policy},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::core::{Selector, SelectorExt};
use tokio::time::Instant;

use super::{Cluster, HASH_LABEL, Labels, Object, Store};

pub struct Budget {
    /// The budget's name, with its namespace.
    pub name: String,
    selector: Selector,
    /// How many evictions the budget allows now.
    pub allowed: u32,
    /// The budget would allow no eviction even if every pod were Ready.
    pub is_always_spent: bool,
}

impl Budget {
    pub fn covers(&self, labels: &Labels) -> bool {
        self.selector.matches(labels)
    }
}

impl Object for policy::v1::PodDisruptionBudget {
    type Reduced = Budget;

    fn store(cluster: &mut Cluster) -> &mut Store<Budget> {
        &mut cluster.budgets
    }

    fn reduce(self, _: Option<&Budget>, _: Instant) -> Option<Budget> {
        let (name, status) = (self.key(), self.status.unwrap_or_default());
        let allowed = status.disruptions_allowed.try_into().unwrap_or_default();
        Some(Budget {
            name,
            selector: self.spec?.selector?.try_into().ok()?,
            is_always_spent: allowed == 0 && status.desired_healthy >= status.expected_pods,
            allowed,
        })
    }
}

/// One object's selectors that mention [`HASH_LABEL`].
pub struct HashSelectors(Vec<Selector>);

impl HashSelectors {
    fn among(selectors: impl IntoIterator<Item = LabelSelector>) -> Option<Self> {
        let mentions_hash = |selector: &LabelSelector| {
            selector.match_labels.as_ref().is_some_and(|labels| labels.contains_key(HASH_LABEL))
                || selector.match_expressions.iter().flatten().any(|expression| expression.key == HASH_LABEL)
        };
        let found: Vec<_> = selectors.into_iter().filter(mentions_hash).flat_map(Selector::try_from).collect();
        (!found.is_empty()).then_some(Self(found))
    }

    /// Whether a pod would be treated otherwise without that label.
    pub fn depend_on_hash_of(&self, labels: &Labels) -> bool {
        let mut released = labels.clone();
        released.remove(HASH_LABEL);
        self.0.iter().any(|selector| selector.matches(labels) != selector.matches(&released))
    }
}

impl Object for core::v1::Service {
    type Reduced = HashSelectors;

    fn store(cluster: &mut Cluster) -> &mut Store<HashSelectors> {
        &mut cluster.services
    }

    fn reduce(self, _: Option<&HashSelectors>, _: Instant) -> Option<HashSelectors> {
        HashSelectors::among([LabelSelector { match_labels: self.spec?.selector, match_expressions: None }])
    }
}

impl Object for networking::v1::NetworkPolicy {
    type Reduced = HashSelectors;

    fn store(cluster: &mut Cluster) -> &mut Store<HashSelectors> {
        &mut cluster.network_policies
    }

    fn reduce(self, _: Option<&HashSelectors>, _: Instant) -> Option<HashSelectors> {
        let spec = self.spec?;
        let sources = spec.ingress.into_iter().flatten().filter_map(|rule| rule.from);
        let targets = spec.egress.into_iter().flatten().filter_map(|rule| rule.to);
        let peers = sources.chain(targets).flatten().filter_map(|peer| peer.pod_selector);
        HashSelectors::among(peers.chain(spec.pod_selector))
    }
}
