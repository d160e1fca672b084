//! What can be known about a new pool before anything is written.

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{change::LONGEST_NAME, cluster::Cluster, lineage::Lineage, marks, session::Session, spec::Spec};
use crate::{
    clouds::common::lineage::Marked,
    config::Strategy,
    engine::{Role, require_another_pool},
    kubernetes::Resources,
    model::{Code, Problem, nearest, quoted},
};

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

/// Returns what one of its machines has.
pub async fn new_pool(
    session: &Session,
    cluster: &Cluster,
    lineage: &Lineage,
    wanted: &Spec,
    strategy: Strategy,
) -> Result<Resources, Problem> {
    cluster.require_running()?;
    // Whether a cluster may be without a pool is not documented.
    require_another_pool(strategy, cluster.lineages.len())?;
    valid_fields(wanted)?;
    let (options, free_droplets, capacity) = tokio::join!(
        session.api.get("/v2/kubernetes/options"),
        free_droplets(session),
        capacity(session, &wanted.size)
    );
    known_size(&wanted.size, &options?.field("options")?, cluster)?;
    room(wanted, free_droplets?, cluster, lineage, strategy)?;
    capacity
}

fn valid_fields(spec: &Spec) -> Result<(), Problem> {
    let reason = if !(1..=LONGEST_NAME).contains(&spec.name.chars().count()) {
        format!("`name` must have 1 to {LONGEST_NAME} characters")
    } else if spec.auto_scale && spec.max_nodes < spec.min_nodes.max(1) {
        format!("`max_nodes` ({}) must be at least 1 and at least `min_nodes` ({})", spec.max_nodes, spec.min_nodes)
    } else if let Some(tag) = spec.tags.iter().find(|tag| !marks::is_valid_tag(tag)) {
        format!("tag {} must be 1 to 255 letters, digits, `:`, `-` or `_`", quoted(tag))
    } else if let Some(taint) = spec.taints.iter().find(|taint| !TAINT_EFFECTS.contains(&taint.effect.as_str())) {
        format!("taint effect {} must be one of {}", quoted(&taint.effect), TAINT_EFFECTS.join(", "))
    } else {
        return Ok(());
    };
    Err(Problem::new(Code::InvalidChange, reason))
}

fn known_size(size: &str, options: &Options, cluster: &Cluster) -> Result<(), Problem> {
    let offered = || options.sizes.iter().map(|size| size.slug.as_str());
    // A size that is in use need not be on the public list.
    let in_use = cluster.lineages.iter().map(|lineage| lineage.shown().form.spec.size.as_str());
    if offered().chain(in_use).any(|known| known == size) {
        return Ok(());
    }
    let hint = nearest(size, offered()).map(|meant| format!(" (did you mean `{meant}`?)")).unwrap_or_default();
    let reason =
        format!("DigitalOcean offers no node size {}{hint}; `doctl kubernetes options sizes` lists them", quoted(size));
    Err(Problem::new(Code::UnknownSize, reason))
}

/// One field of an answer that the token may lack the scope for.
async fn optional<T: DeserializeOwned>(session: &Session, path: &str, field: &str) -> Result<Option<T>, Problem> {
    match session.api.find(path).await {
        Ok(reply) => Ok(reply.and_then(|reply| reply.field(field).ok())),
        Err(problem) if problem.is_about_credentials() => Ok(None),
        Err(problem) => Err(problem),
    }
}

/// Nothing if the size cannot be looked up: the new nodes then show it, before any pod moves.
async fn capacity(session: &Session, slug: &str) -> Result<Resources, Problem> {
    let sizes: Option<Vec<Size>> = optional(session, "/v2/sizes?per_page=200", "sizes").await?;
    let size = sizes.into_iter().flatten().find(|size| size.slug == slug);
    Ok(size.map(|size| Resources::of_machine(size.vcpus, size.memory)).unwrap_or_default())
}

/// `None` if the token may not read the account: the cloud then judges the create itself.
async fn free_droplets(session: &Session) -> Result<Option<u64>, Problem> {
    let read = async |path, field, inner: &str| {
        Ok::<_, Problem>(optional::<Value>(session, path, field).await?.and_then(|value| value[inner].as_u64()))
    };
    let (limit, used) = tokio::try_join!(
        read("/v2/account", "account", "droplet_limit"),
        read("/v2/droplets?per_page=1", "meta", "total")
    )?;
    Ok(limit.zip(used).map(|(limit, used)| limit.saturating_sub(used)))
}

fn room(
    wanted: &Spec,
    free_droplets: Option<u64>,
    cluster: &Cluster,
    lineage: &Lineage,
    strategy: Strategy,
) -> Result<(), Problem> {
    // Pools from an earlier attempt go before the new one comes.
    let earlier = lineage.members.iter().skip(1).filter(|pool| pool.role() == Role::Incoming || pool.vanishing);
    let leaving = earlier.chain((strategy == Strategy::DeleteFirst).then(|| lineage.shown()));
    let reclaimed: u64 = leaving.map(|pool| u64::from(pool.nodes)).sum();
    let nodes: u64 = cluster.lineages.pools().map(|pool| u64::from(pool.nodes)).sum();

    // DigitalOcean checks an autoscaled pool's upper bound against the limit.
    let (needed, field) = if wanted.auto_scale { (wanted.max_nodes, "max_nodes") } else { (wanted.count, "count") };
    let reason = match free_droplets.map(|free| free + reclaimed) {
        Some(free) if u64::from(needed) > free => format!(
            "the new pool needs room for {needed} Droplets beside the old one, and the account's Droplet limit leaves \
             {free}; have the limit raised, lower `{field}`, or set `strategy = \"delete-first\"`"
        ),
        _ if nodes - reclaimed + u64::from(wanted.count) > MOST_NODES_IN_A_CLUSTER => format!(
            "{} new nodes beside the old ones would pass the limit of {MOST_NODES_IN_A_CLUSTER} in a cluster; \
             shrink a pool first",
            wanted.count
        ),
        _ => return Ok(()),
    };
    Err(Problem::new(Code::NoQuota, reason))
}
