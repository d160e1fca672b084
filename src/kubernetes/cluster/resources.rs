//! Amounts of CPU, memory and whatever else pods request.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1, apimachinery::pkg::api::resource::Quantity};
use kube_quantity::ParsedQuantity;

const UNIT: u64 = 1000;
const MEBIBYTE: u64 = UNIT << 20;

/// Amounts by resource name, in thousandths.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources(BTreeMap<String, u64>);

impl From<&BTreeMap<String, Quantity>> for Resources {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
    fn from(quantities: &BTreeMap<String, Quantity>) -> Self {
        let amount =
            |quantity| Some((ParsedQuantity::try_from(quantity).ok()?.to_bytes_f64()? * 1000.0).round() as u64);
        Self(quantities.iter().filter_map(|(name, quantity)| Some((name.clone(), amount(quantity)?))).collect())
    }
}

impl Resources {
    /// Zero stands for an amount that is not known.
    pub fn of_machine(cpus: u32, mebibytes: u32) -> Self {
        let amounts = [("cpu", u64::from(cpus) * UNIT), ("memory", u64::from(mebibytes) * MEBIBYTE)];
        Self(
            amounts.into_iter().filter(|(_, amount)| *amount > 0).map(|(name, amount)| (name.into(), amount)).collect(),
        )
    }

    /// What the scheduler reserves for a pod, at the least.
    pub(super) fn requested_by(spec: &v1::PodSpec) -> Self {
        let requests = |container: &v1::Container| {
            container.resources.as_ref().and_then(|given| given.requests.as_ref()).map_or_default(Self::from)
        };
        let (sidecars, one_by_one): (Vec<_>, Vec<_>) =
            spec.init_containers.iter().flatten().partition(|container| container.restart_policy.is_some());
        let mut total = Self([("pods".to_owned(), UNIT)].into());
        for container in spec.containers.iter().chain(sidecars) {
            total.combine(&requests(container), u64::saturating_add);
        }
        for container in one_by_one {
            total.combine(&requests(container), u64::max);
        }
        total.combine(&spec.overhead.as_ref().map_or_default(Self::from), u64::saturating_add);
        total
    }

    fn combine(&mut self, other: &Self, with: fn(u64, u64) -> u64) {
        for (name, amount) in &other.0 {
            let own = self.0.entry(name.clone()).or_default();
            *own = with(*own, *amount);
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        for (name, amount) in &mut self.0 {
            *amount = amount.saturating_sub(other.get(name).unwrap_or_default());
        }
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    /// An amount as people write it, such as "3Gi of memory".
    pub fn describe(name: &str, amount: u64) -> String {
        let number = match name {
            "pods" => return format!("room for {} pods", amount / UNIT),
            "memory" | "ephemeral-storage" if amount > 0 && amount.is_multiple_of(MEBIBYTE << 10) => {
                format!("{}Gi", amount / (MEBIBYTE << 10))
            }
            "memory" | "ephemeral-storage" => format!("{}Mi", amount / MEBIBYTE),
            _ if amount.is_multiple_of(UNIT) => (amount / UNIT).to_string(),
            _ => format!("{amount}m"),
        };
        format!("{number} of {}", crate::model::quoted(name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_needs_its_containers_and_sidecars_together_or_else_its_largest_init_container() {
        let container = |cpu, memory| json!({"name": "", "resources": {"requests": {"cpu": cpu, "memory": memory}}});
        let mut sidecar = container("0.5", "1e6");
        sidecar["restartPolicy"] = "Always".into();
        let spec = json!({"containers": [container("100m", "1Mi"), container("1", "1M")], "initContainers": [sidecar, container("1", "3Gi")]});
        let requests = Resources::requested_by(&serde_json::from_value(spec).unwrap());
        let described: Vec<_> = requests.iter().map(|(name, amount)| Resources::describe(name, amount)).collect();
        assert_eq!(described, ["1600m of `cpu`", "3Gi of `memory`", "room for 1 pods"]);
    }
}
