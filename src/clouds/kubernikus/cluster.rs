//! A cluster as the cloud has it. Pure.

use std::collections::HashMap;

use crate::{
    backends::{Reading, is_between, listed::Listing},
    model::{ListedPool, Malformed, Object, alike, is_blank},
};

/// The fields of a pool that no update can change.
pub const SHAPE: [&str; 3] = ["flavor", "image", "availabilityZone"];
/// A pool's number of nodes.
pub const SIZE: &str = "size";

/// A cluster, less its pools.
#[derive(Clone, PartialEq)]
pub struct Document {
    pub spec: Object,
    pub status: Object,
    /// Each pool's entry in the status, by name.
    pub progress: HashMap<String, Object>,
    pub raw: Object,
}

impl Reading for Document {
    fn lies_between(&self, earlier: &Self, later: &Self) -> bool {
        let is_alike =
            |other: &&Self| other.spec == self.spec && other.status.text("phase") == self.status.text("phase");
        let has_counts_between = |pool: &String| {
            let counts = |field| [earlier, self, later].map(|document| document.counted(pool, field));
            ["size", "running", "healthy"].into_iter().map(counts).all(is_between)
        };
        [earlier, later].iter().all(is_alike)
            && self.progress.keys().chain(later.progress.keys()).all(has_counts_between)
    }
}

pub fn parse(raw: Object) -> Result<Listing<Document>, Malformed> {
    let name: String = raw.require("name")?;
    let (spec, status): (Object, Object) =
        (raw.get("spec")?.unwrap_or_default(), raw.get("status")?.unwrap_or_default());
    let [pools, progress] =
        [&spec, &status].map(|part| part.get::<Vec<Object>>("nodePools").map(Option::unwrap_or_default));
    let progress = progress?.into_iter().map(|entry| (entry.text("name"), entry)).collect();
    Ok(Listing {
        key: status.get::<String>("apiserver")?.and_then(|apiserver| key(&name, &apiserver)),
        pools: pools?.into_iter().map(|pool| ListedPool::parse_live(pool, SIZE)).collect::<Result<_, _>>()?,
        name,
        is_busy: status.text("phase") == "Upgrading",
        document: Document { spec, status, progress, raw },
    })
}

/// `NAME@PROJECT`, since names are unique within a project only. The project is in the token, which poolshim cannot
/// read, and in the API server's host name: `NAME-PROJECT.DOMAIN`.
fn key(name: &str, apiserver: &str) -> Option<String> {
    let host = apiserver.split_once("://")?.1;
    let project = host.strip_prefix(name).and_then(|rest| rest.strip_prefix('-')?.split('.').next());
    Some(format!("{name}@{}", project.unwrap_or(host)))
}

/// Whether the server would take `wanted` as a change to this field. Old servers have no zones.
pub fn differs(live: &ListedPool, wanted: &ListedPool, field: &str) -> bool {
    let is_given = if SHAPE.contains(&field) {
        live.fields().mentions(field) && !is_blank(&wanted.value(field))
    } else {
        wanted.fields().has(field)
    };
    is_given && !alike(&live.value(field), &wanted.value(field))
}

pub fn same_shape(live: &ListedPool, wanted: &ListedPool) -> bool {
    SHAPE.iter().all(|field| !differs(live, wanted, field))
}

impl Document {
    /// One figure of a pool's status. `running` counts machines that exist, booting or not; `healthy` counts
    /// nodes, and lags.
    pub fn counted(&self, pool: &str, field: &str) -> u32 {
        self.progress.get(pool).map_or(0, |entry| entry.figure(field))
    }

    /// Its spec as a PUT may repeat it. An unchanged version that the cluster has not reached yet would be refused
    /// as a new upgrade.
    pub fn idle_spec(&self) -> Object {
        self.spec.filtered(|field| field != "version")
    }
}
