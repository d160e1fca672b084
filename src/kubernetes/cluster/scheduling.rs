//! What a pod or a volume asks of a node.

use k8s_openapi::api::core::v1;
use serde::Deserialize;

/// The one field that can be selected on. It is treated as a label, which could not have this key.
pub const NAME_FIELD: &str = "metadata.name:";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default)]
    pub value: String,
    pub effect: String,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Constraints {
    pub affinity: Affinity,
    tolerations: Vec<Toleration>,
}

/// A node must meet all the requirements of one of these terms.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Affinity(Vec<Vec<Requirement>>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    pub key: String,
    operator: String,
    values: Vec<String>,
}

/// A field that is `None` matches anything.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Toleration {
    key: Option<String>,
    value: Option<String>,
    effect: Option<String>,
}

impl From<v1::Taint> for Taint {
    fn from(taint: v1::Taint) -> Self {
        Self { key: taint.key, value: taint.value.unwrap_or_default(), effect: taint.effect }
    }
}

impl Taint {
    pub fn of_a_cordon() -> Self {
        Self { key: "node.kubernetes.io/unschedulable".into(), value: String::new(), effect: "NoSchedule".into() }
    }

    pub fn keeps_pods_off(&self) -> bool {
        matches!(self.effect.as_str(), "NoSchedule" | "NoExecute")
    }
}

impl From<&v1::PodSpec> for Constraints {
    fn from(spec: &v1::PodSpec) -> Self {
        let equal = |(key, value)| Requirement { key, operator: "In".to_owned(), values: vec![value] };
        let selector: Vec<_> = spec.node_selector.clone().into_iter().flatten().map(equal).collect();
        let required = spec
            .affinity
            .as_ref()
            .and_then(|all| all.node_affinity.clone()?.required_during_scheduling_ignored_during_execution);
        let mut affinity = Affinity::from(required);
        affinity.0.iter_mut().for_each(|term| term.extend_from_slice(&selector));

        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let toleration = |toleration: v1::Toleration| {
            let is_equal = given(toleration.operator).is_none_or(|operator| operator == "Equal");
            let value = is_equal.then(|| toleration.value.unwrap_or_default());
            Toleration { key: given(toleration.key), value, effect: given(toleration.effect) }
        };
        Self { affinity, tolerations: spec.tolerations.iter().flatten().cloned().map(toleration).collect() }
    }
}

impl Constraints {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let matches = |wanted: &Option<String>, given: &String| wanted.as_ref().is_none_or(|wanted| wanted == given);
        self.tolerations.iter().any(|Toleration { key, value, effect }| {
            matches(key, &taint.key) && matches(value, &taint.value) && matches(effect, &taint.effect)
        })
    }
}

impl From<Option<v1::NodeSelector>> for Affinity {
    fn from(selector: Option<v1::NodeSelector>) -> Self {
        let requirement = |given: v1::NodeSelectorRequirement| Requirement {
            key: given.key,
            operator: given.operator,
            values: given.values.unwrap_or_default(),
        };
        let term = |term: v1::NodeSelectorTerm| {
            let fields = term.match_fields.into_iter().flatten();
            let fields = fields.map(|field| Requirement { key: NAME_FIELD.to_owned(), ..requirement(field) });
            term.match_expressions.into_iter().flatten().map(requirement).chain(fields).collect()
        };
        Self(
            selector
                .map_or_else(|| vec![Vec::new()], |given| given.node_selector_terms.into_iter().map(term).collect()),
        )
    }
}

impl Affinity {
    pub fn allows_any_node(&self) -> bool {
        self.0.iter().any(Vec::is_empty)
    }

    /// Returns one requirement that the node fails, or `None` if the node will do.
    pub fn unmet(&self, meets: impl Fn(&Requirement) -> bool) -> Option<&Requirement> {
        let failures = self.0.iter().map(|term| term.iter().find(|requirement| !meets(requirement)));
        failures.reduce(|first, next| next.and(first)).flatten()
    }
}

impl Requirement {
    pub fn is_met_by(&self, label: Option<&String>) -> bool {
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = number(label).zip(number(self.values.first()));
        match self.operator.as_str() {
            "In" => label.is_some_and(|label| self.values.contains(label)),
            "NotIn" => label.is_none_or(|label| !self.values.contains(label)),
            "Exists" => label.is_some(),
            "DoesNotExist" => label.is_none(),
            "Gt" => numbers.is_some_and(|(label, bound)| label > bound),
            "Lt" => numbers.is_some_and(|(label, bound)| label < bound),
            _ => true,
        }
    }

    /// Returns whether the affinity admits only values for which `is_such` holds.
    pub fn admits_only(&self, is_such: impl Fn(&str) -> bool) -> bool {
        self.operator == "In" && self.values.iter().all(|value| is_such(value))
    }
}
