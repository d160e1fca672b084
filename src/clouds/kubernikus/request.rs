//! What an update asks for, and whether the server would do it. Pure.

use serde_json::Value;

use super::{
    cluster::{Cluster, SHAPE, same_shape},
    patch::Patch,
};
use crate::{
    clouds::common::{
        detour::{self, by_name, name_of, temporary_name},
        misspelling,
    },
    config::Strategy,
    model::{Code, Malformed, Object, Problem, alike, is_blank, nearest, quoted, shown},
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

/// A whole spec, as the server is to get it.
#[derive(Clone)]
pub struct Wanted {
    pub spec: Object,
    pub pools: Vec<Object>,
    /// Whether it says more or less than the client did.
    pub is_edited: bool,
    /// For a PATCH, what it says of the spec: all else in here is only how things stood at the time.
    pub patch: Option<Patch>,
    /// The pools that the request lists without a size.
    sizeless: Vec<String>,
}

impl Wanted {
    /// From a PUT, with what its client could not know taken from the cluster. `base` are the pools
    /// that the client is shown.
    pub fn from_put(body: &Object, cluster: &Cluster, base: &[Object], on_collection: bool) -> Result<Self, Malformed> {
        let mut spec: Object = body.get("spec")?.unwrap_or_default();
        let listed: Vec<Object> = spec.get("nodePools")?.unwrap_or_default();
        let (count, mut pools) = (listed.len(), detour::requested(listed, "size")?);
        let mut is_edited = pools.len() != count;
        // Zones have been required since before any of the newer fields could be set.
        let is_old = on_collection || pools.iter().any(|pool| is_blank(&pool.value("availabilityZone")));
        let mut fill = |target: &mut Object, source: &Object, field: &str| {
            if !is_blank(&source.value(field)) {
                target.overlay(source.filtered(|key| key == field));
                is_edited = true;
            }
        };

        for field in NEWER.into_iter().filter(|_| is_old) {
            if !spec.mentions(field) {
                fill(&mut spec, &cluster.spec, field);
            }
        }
        let (base, sizeless) = (by_name(base), sizeless(&pools));
        for pool in &mut pools {
            pool.get::<u32>("size")?;
            let Some(live) = detour::standing_for(&base, &name_of(pool)) else { continue };
            let unset = SHAPE.into_iter().filter(|field| is_blank(&pool.value(field)));
            let unknown = NEWER_IN_A_POOL.into_iter().filter(|field| is_old && !pool.mentions(field));
            // No generated client leaves out a size of 0, and the server would empty the pool.
            for field in unset.chain(unknown).chain(Some("size").filter(|size| !pool.has(size))).collect::<Vec<_>>() {
                fill(pool, live, field);
            }
        }
        Ok(Self { spec, pools, is_edited, patch: None, sizeless })
    }

    /// From a PATCH, as it would change the cluster with `base` as its pools.
    pub fn from_patch(patch: Patch, cluster: &Cluster, base: &[Object]) -> Result<Self, Malformed> {
        let spec = patch.applied_to(cluster, base);
        let pools = detour::without_temporary(spec.require("nodePools")?);
        let body = Object::default().with("spec", spec.with("nodePools", pools));
        let whole = Self::from_put(&body, cluster, base, false)?;
        Ok(Self { is_edited: true, sizeless: sizeless(patch.pools()), patch: Some(patch), ..whole })
    }

    /// Whether the request says what shape this pool is to have. If not, a parked replacement stays so.
    pub fn decides(&self, pool: &str) -> bool {
        self.patch.as_ref().is_none_or(|patch| patch.names_shape_of(pool))
    }

    pub fn body(&self, name: &str) -> Object {
        Object::default().with("name", name).with("spec", self.spec.clone().with("nodePools", &self.pools))
    }

    /// For pools that may be created anew: all that the request leaves open stays as it is.
    pub fn complete_pools(&mut self, base: &[Object]) {
        let base = by_name(base);
        for pool in &mut self.pools {
            let mut whole = detour::standing_for(&base, &name_of(pool)).cloned().unwrap_or_default();
            let mut config: Object = whole.get("config").ok().flatten().unwrap_or_default();
            config.overlay(pool.get::<Object>("config").ok().flatten().unwrap_or_default().filtered(|_| true));
            whole.overlay(pool.clone());
            *pool = whole.with("config", config);
        }
    }

    /// The live pools that it gives another shape, each with what it wants.
    pub fn reshaped<'a>(&'a self, cluster: &'a Cluster) -> Vec<(&'a Object, &'a Object)> {
        let live = by_name(&cluster.pools);
        let pairs = self.pools.iter().filter_map(|wanted| Some((*live.get(&name_of(wanted))?, wanted)));
        pairs.filter(|(live, wanted)| !same_shape(live, wanted) && self.decides(&name_of(live))).collect()
    }

    /// A pool is retired by emptying it. If the pool that was to take over is gone, or was never
    /// made, that zero is not the user's. `noted` are the pools that the journal knows to be in that state.
    pub fn check_sizes(&self, cluster: &Cluster, noted: &[Object], strategy: Strategy) -> Result<(), Problem> {
        let (live, wanted, noted) = (by_name(&cluster.pools), by_name(&self.pools), by_name(noted));
        let noted_size = |name: &String| noted.get(name).map(|pool| pool.whole_number("size")).filter(|size| *size > 0);
        let may_be_retired = |name: &&String| {
            let Some(pool) = wanted.get(*name).filter(|pool| pool.whole_number("size") == 0) else { return false };
            let is_reshaped = live.get(*name).is_some_and(|live| !same_shape(live, pool));
            self.decides(name)
                && (live.contains_key(&temporary_name(name))
                    || noted_size(name).is_some()
                    || (is_reshaped && strategy == Strategy::DeleteFirst))
        };
        self.sizeless.iter().find(may_be_retired).map_or(Ok(()), |name| {
            let reason =
                format!("pool {} may have been emptied by an earlier replacement; give its `size` too", quoted(name));
            let known = noted_size(name).map(|size| format!(", which was to be {size}")).unwrap_or_default();
            Err(Problem::new(Code::InvalidChange, reason + &known))
        })
    }

    pub fn changes_nothing(&self, cluster: &Cluster) -> bool {
        let same_pool = |(live, wanted): (&Object, &Object)| {
            let is_alike = |field| alike(&live.value(field), &wanted.value(field));
            ["name", "size"].into_iter().chain(NEWER_IN_A_POOL).all(is_alike)
                && same_shape(live, wanted)
                && is_kept(&live.value("config"), &wanted.value("config"))
        };
        let is_cleared_if_absent = |field: &str| field == "sshPublicKey" || NEWER.contains(&field);
        let same_field = |field: &str| match (cluster.spec.value(field), self.spec.value(field)) {
            _ if field == "nodePools" || FIXED.contains(&field) => true,
            (live, wanted) if is_cleared_if_absent(field) => alike(&live, &wanted),
            (live, wanted) => is_kept(&live, &wanted),
        };
        cluster.pools.len() == self.pools.len()
            && cluster.pools.iter().zip(&self.pools).all(same_pool)
            && cluster.spec.keys().chain(self.spec.keys()).all(same_field)
    }

    fn check_spelling(&self, body: &Object, cluster: &Cluster) -> Result<(), Problem> {
        if let Some(field) = body.keys().find(|field| *field != "name" && cluster.spec.mentions(field)) {
            return Err(Problem::refusal(
                Code::IgnoredChange,
                format!("the API would ignore {}; it belongs in `spec`", quoted(field)),
            ));
        }
        misspelling::check(body, &Object::default().with("spec", ()))?;
        misspelling::check(&self.spec, &cluster.spec)?;
        for (pool, live) in self.pools.iter().zip(cluster.pools.first().into_iter().cycle()) {
            misspelling::check(pool, live)?;
        }
        let (live, has_zones) =
            (by_name(&cluster.pools), cluster.pools.iter().any(|pool| pool.mentions("availabilityZone")));
        let is_incomplete = |pool: &&Object| !pool.has("flavor") || (has_zones && !pool.has("availabilityZone"));
        let Some(name) = self.pools.iter().filter(is_incomplete).map(name_of).find(|name| !live.contains_key(name))
        else {
            return Ok(());
        };
        let hint = nearest(&name, live.keys().map(String::as_str)).map(|meant| format!("; did you mean `{meant}`?"));
        let reason = format!(
            "there is no pool {}, and a new one needs a flavor and a zone{}",
            quoted(&name),
            hint.unwrap_or_default()
        );
        Err(Problem::refusal(Code::InvalidChange, reason))
    }

    /// Refuses what the server would ignore, or answer with a 500. `base` as for [`Self::from_put`].
    pub fn check(&self, body: &Object, cluster: &Cluster, base: &[Object]) -> Result<(), Problem> {
        self.check_spelling(body, cluster)?;
        let openstack = |spec: &Object| spec.get::<Object>("openstack").ok().flatten().unwrap_or_default();
        let (live_openstack, wanted_openstack) = (openstack(&cluster.spec), openstack(&self.spec));
        let names = [("name", body), ("spec.name", &self.spec)]
            .map(|(path, of)| (path.to_owned(), Value::from(&*cluster.name), of.value("name")));
        let fixed = FIXED.map(|field| (format!("spec.{field}"), cluster.spec.value(field), self.spec.value(field)));
        let nested = FIXED_IN_OPENSTACK.map(|field| {
            (format!("spec.openstack.{field}"), live_openstack.value(field), wanted_openstack.value(field))
        });
        let mut fields = names.into_iter().chain(fixed).chain(nested);
        if let Some((path, live, wanted)) = fields.find(|(_, live, wanted)| !is_blank(wanted) && !alike(live, wanted)) {
            let reason = format!(
                "Kubernikus cannot change `{path}` from {} to {}; that takes a new cluster",
                shown(&live),
                shown(&wanted)
            );
            return Err(Problem::refusal(Code::IgnoredChange, reason));
        }

        if let Some(pool) = self.pools.iter().find(|pool| pool.whole_number("size") > LARGEST_POOL) {
            let reason = format!("pool {} can have at most {LARGEST_POOL} nodes", quoted(&name_of(pool)));
            return Err(Problem::refusal(Code::InvalidChange, reason));
        }
        let (live, mut kept) = (by_name(&cluster.pools), by_name(&self.pools));
        kept.extend(self.pools.iter().map(|pool| (temporary_name(&name_of(pool)), pool)));
        for pool in base.iter().chain(&cluster.pools).filter(|pool| !kept.contains_key(&name_of(pool))) {
            let name = name_of(pool);
            let advice = if pool.whole_number("size") > 0 || live.contains_key(&temporary_name(&name)) {
                "set its size to 0 first, and leave it out once its nodes are gone"
            } else if cluster.running(&name) > 0 {
                "wait until they are gone, or the machines would stay behind"
            } else {
                continue;
            };
            let reason = format!("the update leaves out pool {}, which has nodes; {advice}", quoted(&name));
            return Err(Problem::refusal(Code::PoolHasNodes, reason));
        }
        Ok(())
    }
}

fn sizeless<'a>(pools: impl IntoIterator<Item = &'a Object>) -> Vec<String> {
    pools.into_iter().filter(|pool| !pool.has("size")).map(name_of).collect()
}

/// Whether the server, which keeps such a field unless it is given, would leave it as it is.
fn is_kept(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, wanted)| is_kept(&live[key], wanted)),
        _ => wanted.is_null() || wanted == "" || alike(live, wanted),
    }
}
