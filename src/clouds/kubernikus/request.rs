//! What an update asks for, and whether the server would do it. Pure.

use serde_json::Value;

use super::cluster::{Document, SHAPE, SIZE, same_shape};
use crate::{
    backends::listed::{Listing, Plan, by_name, standing_for, temporary_name},
    model::{Code, ListedPool, Object, Problem, alike, check_spelling, is_blank, quoted, shown, suggestion},
};

/// The server accepts a change to these, and ignores it.
const FIXED: [&str; 11] = [
    "clusterCIDR",
    "serviceCIDR",
    "dnsAddress",
    "dnsDomain",
    "advertiseAddress",
    "advertisePort",
    "backup",
    "noCloud",
    "customCNI",
    "seedKubeadm",
    "seedVirtual",
];
const FIXED_IN_OPENSTACK: [&str; 4] = ["routerID", "networkID", "lbSubnetID", "lbFloatingNetworkID"];
/// Old clients cannot know these, and the server clears them when they are absent.
const NEWER: [&str; 3] = ["audit", "oidc", "authenticationConfiguration"];
const NEWER_IN_A_POOL: [&str; 3] = ["customRootDiskSize", "labels", "taints"];
const LARGEST_POOL: u32 = 127;

/// What an update says of the spec, beside its pools.
pub enum SpecChange {
    Whole(Object),
    /// A JSON merge patch.
    Merge(Object),
}

impl SpecChange {
    pub fn applied_to(&self, cluster: &Document) -> Object {
        match self {
            Self::Whole(spec) => spec.clone(),
            Self::Merge(patch) => cluster.idle_spec().merged(patch),
        }
    }

    /// A PUT that makes this change, and gives the cluster these `pools`.
    pub fn body(&self, cluster: &Listing<Document>, pools: &[ListedPool]) -> Object {
        let spec = self.applied_to(&cluster.document).with("nodePools", pools);
        Object::default().with("name", &cluster.name).with("spec", spec)
    }
}

/// A PUT, with what its client could not know taken from the cluster.
pub struct Put {
    pub spec: Object,
    pub pools: Vec<ListedPool>,
    /// Whether that says more than the client did.
    pub is_filled_in: bool,
}

impl Put {
    /// `shown` are the pools as the client sees them. The oldest clients send their PUT `to_collection`.
    pub fn new(
        spec: Object,
        pools: Vec<ListedPool>,
        cluster: &Document,
        shown: &[ListedPool],
        to_collection: bool,
    ) -> Self {
        // Zones have been required since before any of the newer fields could be set.
        let is_old = to_collection || pools.iter().any(|pool| is_blank(&pool.value("availabilityZone")));
        let mut is_filled_in = false;
        let mut filled = |mut given: Object, live: &Object, is_unset: &dyn Fn(&Object, &str) -> bool| {
            let missing = live.filtered(|field| is_unset(&given, field) && !is_blank(&live.value(field)));
            is_filled_in |= missing.keys().next().is_some();
            given.overlay(missing);
            given
        };
        let spec =
            filled(spec, &cluster.spec, &|spec, field| is_old && NEWER.contains(&field) && !spec.mentions(field));
        let is_unset = |pool: &Object, field: &str| {
            (SHAPE.contains(&field) && is_blank(&pool.value(field)))
                || (is_old && NEWER_IN_A_POOL.contains(&field) && !pool.mentions(field))
                // No generated client leaves out a size of 0, and the server would empty the pool.
                || (field == SIZE && !pool.has(SIZE))
        };
        let shown = by_name(shown);
        let fill = |pool: ListedPool| match standing_for(&shown, pool.name()) {
            Some(live) => pool.with_fields(filled(pool.fields().clone(), live.fields(), &is_unset)),
            None => pool,
        };
        let pools = pools.into_iter().map(fill).collect();
        Self { spec, pools, is_filled_in }
    }
}

/// Whether the server would leave the cluster as it is, given this `spec` with these `pools`.
pub fn changes_nothing(spec: &Object, pools: &[ListedPool], cluster: &Listing<Document>) -> bool {
    let same_pool = |(live, wanted): (&ListedPool, &ListedPool)| {
        let is_alike = |field| alike(&live.value(field), &wanted.value(field));
        ["name", SIZE].into_iter().chain(NEWER_IN_A_POOL).all(is_alike)
            && same_shape(live, wanted)
            && is_kept(&live.value("config"), &wanted.value("config"))
    };
    let (live_spec, is_cleared_if_absent) =
        (&cluster.document.spec, |field: &str| field == "sshPublicKey" || NEWER.contains(&field));
    let same_field = |field: &str| match (live_spec.value(field), spec.value(field)) {
        _ if field == "nodePools" || FIXED.contains(&field) => true,
        (live, wanted) if is_cleared_if_absent(field) => alike(&live, &wanted),
        (live, wanted) => is_kept(&live, &wanted),
    };
    cluster.pools.len() == pools.len()
        && cluster.pools.iter().zip(pools).all(same_pool)
        && live_spec.keys().chain(spec.keys()).all(same_field)
}

/// Refuses what the server would ignore in a `body` that comes to this `spec`.
pub fn check_spec(body: &Object, spec: &Object, cluster: &Listing<Document>) -> Result<(), Problem> {
    let live = &cluster.document.spec;
    if let Some(field) = body.keys().find(|field| *field != "name" && live.mentions(field)) {
        let reason = format!("the API would ignore {}; it belongs in `spec`", quoted(field));
        return Err(Problem::refusal(Code::IgnoredChange, reason));
    }
    check_spelling(body, ["spec"])?;
    check_spelling(spec, live.keys())?;
    let openstack = |spec: &Object| spec.get::<Object>("openstack").ok().flatten().unwrap_or_default();
    let (live_openstack, wanted_openstack) = (openstack(live), openstack(spec));
    let names = [("name", body), ("spec.name", spec)]
        .map(|(path, of)| (path.to_owned(), Value::from(&*cluster.name), of.value("name")));
    let fixed = FIXED.map(|field| (format!("spec.{field}"), live.value(field), spec.value(field)));
    let nested = FIXED_IN_OPENSTACK
        .map(|field| (format!("spec.openstack.{field}"), live_openstack.value(field), wanted_openstack.value(field)));
    let mut fields = names.into_iter().chain(fixed).chain(nested);
    let Some((path, live, wanted)) = fields.find(|(_, live, wanted)| !is_blank(wanted) && !alike(live, wanted)) else {
        return Ok(());
    };
    let reason = format!(
        "Kubernikus cannot change `{path}` from {} to {}; that takes a new cluster",
        shown(&live),
        shown(&wanted)
    );
    Err(Problem::refusal(Code::IgnoredChange, reason))
}

/// Refuses pools that the server would ignore a field of, or answer with a 500.
pub fn check_pools(plan: &Plan, cluster: &Listing<Document>) -> Result<(), Problem> {
    let (live, has_zones) =
        (by_name(&cluster.pools), cluster.pools.iter().any(|pool| pool.fields().mentions("availabilityZone")));
    for pool in &plan.wanted {
        let (fields, name) = (pool.fields(), quoted(pool.name()));
        check_spelling(fields, ["name", SIZE, "config"].into_iter().chain(SHAPE).chain(NEWER_IN_A_POOL))?;
        let is_incomplete = !fields.has("flavor") || (has_zones && !fields.has("availabilityZone"));
        if is_incomplete && !live.contains_key(pool.name()) {
            let meant = suggestion(pool.name(), live.keys().copied());
            let reason = format!("there is no pool {name}, and a new one needs a flavor and a zone{meant}");
            return Err(Problem::refusal(Code::InvalidChange, reason));
        }
        if pool.count() > LARGEST_POOL {
            return Err(Problem::refusal(
                Code::InvalidChange,
                format!("pool {name} can have at most {LARGEST_POOL} nodes"),
            ));
        }
    }
    Ok(())
}

/// Refuses a request that leaves out a pool with nodes, as the server would. `shown` are the pools that the client sees.
pub fn check_left_out(plan: &Plan, cluster: &Listing<Document>, shown: &[ListedPool]) -> Result<(), Problem> {
    let live = by_name(&cluster.pools);
    for pool in [shown, &cluster.pools].into_iter().flat_map(|pools| plan.left_out(pools)) {
        let hint = if pool.count() > 0 || live.contains_key(temporary_name(pool.name()).as_str()) {
            "Set its size to 0 first, and leave it out once its nodes are gone"
        } else if cluster.document.counted(pool.name(), "running") > 0 {
            "Wait until they are gone, or the machines would stay behind"
        } else {
            continue;
        };
        let reason = format!("the update leaves out pool {}, which has nodes", quoted(pool.name()));
        return Err(Problem::refusal(Code::PoolHasNodes, reason).hint(hint));
    }
    Ok(())
}

/// Whether the server, which keeps such a field unless it is given, would leave it as it is.
fn is_kept(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, wanted)| is_kept(&live[key], wanted)),
        _ => wanted.is_null() || wanted == "" || alike(live, wanted),
    }
}
