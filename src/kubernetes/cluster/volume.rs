//! A PersistentVolume that is bound to a claim.

use k8s_openapi::api::core::v1;
use tokio::time::Instant;

use super::{Affinity, Cluster, Object, SAFE_TO_DELETE, Store, key, marks::flag};

pub struct Volume {
    pub name: String,
    /// The claim's name, with its namespace.
    pub claim: String,
    pub affinity: Affinity,
    /// The volume is a disk or folder of one node.
    pub is_local: bool,
    /// Several nodes can mount the volume at once.
    pub is_shared: bool,
    /// The volume's name in a node's `volumesAttached`.
    pub attachment: Option<String>,
    pub is_safe_to_delete: bool,
}

impl Object for v1::PersistentVolume {
    type Reduced = Volume;

    fn store(cluster: &mut Cluster) -> &mut Store<Volume> {
        &mut cluster.volumes
    }

    fn reduce(self, _: Option<&Volume>, _: Instant) -> Option<Volume> {
        let spec = self.spec.filter(|_| self.status.is_some_and(|status| status.phase.as_deref() == Some("Bound")))?;
        let claim = spec.claim_ref.and_then(|claim| Some(key(&claim.namespace?, &claim.name?)))?;
        Some(Volume {
            is_safe_to_delete: flag(&self.metadata, SAFE_TO_DELETE) == Some(true),
            name: self.metadata.name.unwrap_or_default(),
            affinity: spec.node_affinity.and_then(|affinity| affinity.required).into(),
            is_local: spec.local.is_some() || spec.host_path.is_some(),
            is_shared: spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many")),
            attachment: spec.csi.map(|csi| format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle)),
            claim,
        })
    }
}
