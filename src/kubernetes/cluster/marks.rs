//! What poolshim and its users write on Kubernetes objects. `docs/formats.md` lists it all.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::WorkloadId;

const CORDONED: &str = "poolshim/cordoned";
const EXCLUDED: &str = "poolshim/excluded";
const WORKLOADS: &str = "poolshim/workloads";
pub const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// A ReplicaSet selects its pods by this label.
pub const HASH_LABEL: &str = "pod-template-hash";
/// Set on a released pod, with the value that its [`HASH_LABEL`] had.
pub const RELEASED_MARK: &str = "poolshim/pod-template-hash";
/// Set by the user on a pod, a Deployment or a StatefulSet.
pub const SAFE_TO_EVICT: &str = "poolshim/safe-to-evict";
/// Set by the user on a PersistentVolume.
pub const SAFE_TO_DELETE: &str = "poolshim/safe-to-delete";

/// What poolshim has done to a node, so that any process can carry on or undo it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeMarks {
    /// `None` if the node is open, or someone else has cordoned it.
    pub cordon: Option<Cordon>,
    /// poolshim has taken the node out of load balancers.
    pub is_excluded: bool,
    /// Each workload that had a Ready pod here, and how many it had in the whole cluster. Without this, a
    /// run after a crash would take a workload that the move has broken for one that was broken before.
    pub workloads: Option<BTreeMap<WorkloadId, u32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cordon {
    Drain,
    /// The cordon lasts only until a pod that fails here has been sent back to the old pool.
    Recall,
}

/// The value of an annotation that says yes or no, however it is spelt.
pub fn flag(metadata: &ObjectMeta, key: &str) -> Option<bool> {
    annotation(metadata, key)?.trim().to_lowercase().parse().ok()
}

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

impl NodeMarks {
    pub fn read(metadata: &ObjectMeta) -> Self {
        let cordon = |value| if value == "recall" { Cordon::Recall } else { Cordon::Drain };
        Self {
            cordon: annotation(metadata, CORDONED).map(cordon),
            is_excluded: annotation(metadata, EXCLUDED).is_some(),
            workloads: annotation(metadata, WORKLOADS).map(|text| serde_json::from_str(text).unwrap_or_default()),
        }
    }

    /// The merge patch from these marks to `wanted`. It touches no cordon or label of anyone else's.
    pub fn patch_to(&self, wanted: &Self) -> Value {
        let cordon = wanted.cordon.map(|cordon| if cordon == Cordon::Recall { "recall" } else { "true" });
        let excluded = wanted.is_excluded.then_some("true");
        let workloads = wanted.workloads.as_ref().map(|workloads| json!(workloads).to_string());
        let mut patch =
            json!({"metadata": {"annotations": {CORDONED: cordon, EXCLUDED: excluded, WORKLOADS: workloads}}});
        if self.cordon.is_some() || cordon.is_some() {
            patch["spec"] = json!({"unschedulable": cordon.is_some()});
        }
        if self.is_excluded || wanted.is_excluded {
            patch["metadata"]["labels"] = json!({EXCLUSION_LABEL: excluded});
        }
        patch
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' nodes may carry these marks, so a literal may be added here but never changed.
    #[test]
    fn a_node_s_marks_are_read_and_written_to_the_letter() {
        let read = |annotations: &Value| {
            NodeMarks::read(&serde_json::from_value(json!({"annotations": annotations})).unwrap())
        };
        let released = read(&json!({"poolshim/cordoned": "true"}));
        assert_eq!(released, NodeMarks { cordon: Some(Cordon::Drain), ..NodeMarks::default() });

        let all = json!({
            "poolshim/cordoned": "recall", "poolshim/excluded": "true", "poolshim/workloads": r#"{"Deployment/shop/web":3}"#,
        });
        assert_eq!(released.patch_to(&read(&all))["metadata"]["annotations"], all);
    }

    #[test]
    fn a_cordon_or_label_that_is_not_ours_is_never_lifted() {
        let recorded = NodeMarks { workloads: Some(BTreeMap::new()), ..NodeMarks::default() };
        let patch = recorded.patch_to(&NodeMarks::default());
        assert_eq!((&patch["spec"], &patch["metadata"]["labels"]), (&Value::Null, &Value::Null));
    }
}
