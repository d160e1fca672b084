//! What can be known about a new pool before anything is written.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{cluster::Details, marks, schema::SCHEMA};
use crate::{
    backends::tagged::{Limit, LogicalPools, Offer, Room},
    engine::{Allowance, Quota, require_another_pool},
    kubernetes::Resources,
    model::{Bounds, Code, Finding, Problem, Spec, Topic, Verdict, quoted, suggestion},
    upstream::Api,
};

const LONGEST_NAME: usize = SCHEMA.longest_name;
const MOST_NODES_IN_A_CLUSTER: u64 = 512;
const TAINT_EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

#[derive(Deserialize)]
struct Options {
    sizes: Vec<Size>,
}

#[derive(Deserialize)]
struct Size {
    slug: String,
    /// Only in the list of Droplet sizes, as is `memory`, in MiB.
    #[serde(default)]
    vcpus: u32,
    #[serde(default)]
    memory: u32,
}

pub async fn new_pool(api: &Api, wanted: &Spec, room: Room<'_>) -> Result<Offer, Problem> {
    let cluster = Details(&room.listing.cluster);
    if cluster.state() != "running" {
        let reason = format!("cluster {} is {}", quoted(&cluster.name()), quoted(&cluster.state()));
        let code = if cluster.state() == "upgrading" { Code::ClusterBusy } else { Code::ClusterNotRunning };
        return Err(Problem::new(code, reason).hint("Try again once it is `running`"));
    }
    // Whether a cluster may be without a pool is not documented.
    require_another_pool(room.strategy, room.listing.pools.len())?;
    valid_fields(wanted)?;
    let size = wanted.size(&SCHEMA);
    let (options, free_droplets, capacity) =
        tokio::join!(api.get("/v2/kubernetes/options"), free_droplets(api), capacity(api, &size));
    known_size(&size, &options?.field("options")?, &room.listing.pools)?;
    let droplets = free_droplets?.map(|free| Limit {
        name: "the account's Droplet limit".to_owned(),
        free,
        counts_upper_bound: true,
        remedy: "Have the limit raised",
    });
    Ok(Offer {
        capacity: capacity?,
        limits: droplets.into_iter().chain([room.cluster_limit(MOST_NODES_IN_A_CLUSTER)]).collect(),
    })
}

/// No call lists a token's scopes, so only those for reading can be tried. A lack of `tag:read` shows in the pools, and
/// one of `kubernetes:access_cluster` in the kubeconfig.
pub async fn allowance(api: &Api) -> Result<Allowance, Problem> {
    let (free, sizes) = tokio::try_join!(free_droplets(api), sizes(api))?;
    let writes = "the token may read the cluster, but only a write would show whether it has `kubernetes:update`, \
                  `tag:create` and `tag:delete`";
    let mut scopes = vec![Finding::new(Topic::Scopes, Verdict::Unknown, writes)];
    if sizes.is_none() {
        let late = "without `sizes:read`, only the new nodes show whether the pods fit a new size";
        scopes.push(Finding::new(Topic::Scopes, Verdict::Warning, late));
    }
    let unread = Quota::Unknown("without `account:read` and `droplet:read`, the Droplet limit cannot be read");
    Ok(Allowance { scopes, quota: free.map_or(unread, Quota::Free) })
}

fn valid_fields(spec: &Spec) -> Result<(), Problem> {
    let reason = if !(1..=LONGEST_NAME).contains(&spec.name.chars().count()) {
        format!("`name` must have 1 to {LONGEST_NAME} characters")
    } else if let Some(Bounds { min, max }) = spec.autoscaler.filter(|bounds| bounds.max < bounds.min.max(1)) {
        format!("`max_nodes` ({max}) must be at least 1 and at least `min_nodes` ({min})")
    } else if let Some(tag) = spec.tags.iter().find(|tag| !marks::is_valid_tag(tag)) {
        format!("tag {} must be 1 to 255 letters, digits, `:`, `-` or `_`", quoted(tag))
    } else if let Some(taint) = spec.taints.iter().find(|taint| !TAINT_EFFECTS.contains(&taint.effect.as_str())) {
        format!("taint effect {} must be one of {}", quoted(&taint.effect), TAINT_EFFECTS.join(", "))
    } else {
        return Ok(());
    };
    Err(Problem::new(Code::InvalidChange, reason))
}

fn known_size(size: &str, options: &Options, pools: &LogicalPools) -> Result<(), Problem> {
    let offered = || options.sizes.iter().map(|size| size.slug.as_str());
    // A size that is in use need not be on the public list.
    if offered().any(|known| known == size) || pools.iter().any(|pool| pool.spec().size(&SCHEMA) == size) {
        return Ok(());
    }
    let reason = format!("DigitalOcean offers no node size {}{}", quoted(size), suggestion(size, offered()));
    Err(Problem::new(Code::UnknownSize, reason).hint("`doctl kubernetes options sizes` lists them"))
}

/// One field of an answer that the token may lack the scope for.
async fn optional<T: DeserializeOwned>(api: &Api, path: &str, field: &str) -> Result<Option<T>, Problem> {
    match api.find(path).await {
        Ok(reply) => Ok(reply.and_then(|reply| reply.field(field).ok())),
        Err(problem) if problem.is_about_credentials() => Ok(None),
        Err(problem) => Err(problem),
    }
}

async fn sizes(api: &Api) -> Result<Option<Vec<Size>>, Problem> {
    optional(api, "/v2/sizes?per_page=200", "sizes").await
}

/// Nothing if the size cannot be looked up: the new nodes then show it, before any pod moves.
async fn capacity(api: &Api, slug: &str) -> Result<Resources, Problem> {
    let size = sizes(api).await?.into_iter().flatten().find(|size| size.slug == slug);
    Ok(size.map_or_default(|size| Resources::of_machine(size.vcpus, size.memory)))
}

/// `None` if the token may not read the account: the cloud then judges the create itself.
async fn free_droplets(api: &Api) -> Result<Option<u64>, Problem> {
    let read = async |path, field, inner: &str| {
        Ok::<_, Problem>(optional::<Value>(api, path, field).await?.and_then(|value| value[inner].as_u64()))
    };
    // The usual list leaves out GPU Droplets.
    let (limit, usual, gpus) = tokio::try_join!(
        read("/v2/account", "account", "droplet_limit"),
        read("/v2/droplets?per_page=1", "meta", "total"),
        read("/v2/droplets?per_page=1&type=gpus", "meta", "total")
    )?;
    let used = usual.zip(gpus).map(|(usual, gpus)| usual.saturating_add(gpus));
    Ok(limit.zip(used).map(|(limit, used)| limit.saturating_sub(used)))
}
