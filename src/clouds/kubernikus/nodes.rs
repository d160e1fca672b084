//! Which nodes are a pool's, and what it gives them. Pure.

use crate::{
    kubernetes::{Selector, Taint, Template},
    model::ListedPool,
};

pub const OWN_LABELS: [&str; 2] = ["cloud.sap", "ccloud.sap.com"];
const ZONE_LABELS: [&str; 3] =
    ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone", "topology.cinder.csi.openstack.org/zone"];

pub fn selector(pool: &str) -> Selector {
    Selector::Label("ccloud.sap.com/nodepool", pool.to_owned())
}

/// Labels are written `KEY=VALUE`, and taints `KEY=VALUE:EFFECT`.
pub fn template(pool: &ListedPool) -> Template {
    let list = |field| pool.fields().get::<Vec<String>>(field).ok().flatten().unwrap_or_default();
    let pair = |text: &str| {
        let (key, value) = text.split_once('=').unwrap_or((text, ""));
        (key.to_owned(), value.to_owned())
    };
    let taint = |text: &String| {
        let (rest, effect) = text.rsplit_once(':')?;
        let (key, value) = pair(rest);
        Some(Taint { key, value, effect: effect.to_owned() })
    };
    let mut template = Template {
        labels: list("labels").iter().map(|label| pair(label)).collect(),
        taints: list("taints").iter().filter_map(taint).collect(),
        most_nodes: pool.count(),
        ..Template::default()
    };
    if let Some(zone) = pool.value("availabilityZone").as_str() {
        template.labels.extend(ZONE_LABELS.map(|key| (key.to_owned(), zone.to_owned())));
    }
    template.with_instance_type(pool.value("flavor").as_str().unwrap_or_default())
}
