//! The simulated API's pool calls.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    Cluster, DigitalOcean, NodeState, Pool, Switches,
    routes::{Rejection, SIZES, TIMESTAMP, accepted_tags, invalid, not_found, parse, reject, within_scope},
    state::Clock,
};
use crate::sandbox::Reply;

const MOST_NODES: usize = 512;

#[derive(Deserialize)]
struct Request {
    name: Option<String>,
    size: Option<String>,
    count: Option<usize>,
    auto_scale: Option<bool>,
    min_nodes: Option<usize>,
    max_nodes: Option<usize>,
    tags: Option<Vec<String>>,
    labels: Option<Map<String, Value>>,
    taints: Option<Vec<Map<String, Value>>>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

pub fn create(cloud: &mut DigitalOcean, cluster: usize, body: &Value) -> Result<Reply, Rejection> {
    let mut request: Request = parse(body)?;
    let Some(size) = request.size.take().filter(|size| SIZES.contains(&size.as_str())) else {
        return invalid("worker_node_pool_specs[0].invalid droplet size");
    };
    if cloud.switches.sold_out_size.as_ref() == Some(&size) {
        return reject(422, format!("region has insufficient capacity for requested worker pool for slug: {size}"));
    }
    if cloud.switches.most_pools.is_some_and(|most| cloud.clusters[cluster].pools.len() >= most) {
        return invalid("too many node pools");
    }
    if request.other.contains_key("id") || request.other.contains_key("nodes") {
        return invalid("`id` and `nodes` are read-only");
    }
    let other = std::mem::take(&mut request.other);
    let blank = Pool { id: uuid::Uuid::new_v4().to_string(), size, other, idle: true, ..Pool::default() };
    let pool = changed(cloud, cluster, &blank, request, true)?;
    cloud.clusters[cluster].pools.push(pool);
    Ok(Reply::json(201, document(cloud, cluster, cloud.clusters[cluster].pools.len() - 1)))
}

pub fn update(cloud: &mut DigitalOcean, cluster: usize, index: usize, body: &Value) -> Result<Reply, Rejection> {
    let (request, pool): (Request, _) = (parse(body)?, &cloud.clusters[cluster].pools[index]);
    if pool.deleted {
        return invalid("the node pool is being deleted");
    }
    if cloud.switches.rejects_size_in_put && request.size.as_ref().is_some_and(|size| *size != pool.size) {
        return invalid("size cannot be changed");
    }
    cloud.clusters[cluster].pools[index] = changed(cloud, cluster, pool, request, false)?;
    Ok(Reply::json(202, document(cloud, cluster, index)))
}

/// The pool with a request's mutable fields, if the cloud accepts them.
fn changed(
    cloud: &DigitalOcean,
    cluster: usize,
    before: &Pool,
    request: Request,
    at_creation: bool,
) -> Result<Pool, Rejection> {
    let (switches, mut pool) = (&cloud.switches, before.clone());
    pool.name = request.name.unwrap_or(pool.name);
    pool.count = request.count.unwrap_or(pool.count);
    pool.auto_scale = request.auto_scale.unwrap_or(pool.auto_scale);
    (pool.min_nodes, pool.max_nodes) = if pool.auto_scale {
        (request.min_nodes.unwrap_or(pool.min_nodes), request.max_nodes.unwrap_or(pool.max_nodes))
    } else {
        (0, 0)
    };
    if pool.auto_scale && !(pool.min_nodes..=pool.max_nodes).contains(&pool.count) {
        pool.count = pool.min_nodes;
    }
    if let Some(tags) = request.tags.filter(|tags| !tags.is_empty() || switches.empty_tags_clear) {
        pool.tags = accepted_tags(tags, at_creation)?;
    }
    pool.labels = request.labels.or(pool.labels).filter(|labels| !labels.is_empty());
    if let Some(taints) = request.taints {
        let lowercase =
            |taint: Map<String, Value>| taint.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect();
        pool.taints = taints.into_iter().map(lowercase).collect();
    }
    validate(&pool, &cloud.clusters[cluster], switches)?;

    let claim = |pool: &Pool| pool.count.max(pool.max_nodes);
    let additional = claim(&pool).saturating_sub(before.nodes.len());
    if claim(&pool) > claim(before) && cloud.droplets().count() + additional > switches.droplet_limit {
        return invalid(&format!(
            "autoscale desired max nodes exceed limits, {additional} additional nodes but not enough available droplet limit"
        ));
    }
    if switches.rename_relabels_nodes {
        pool.nodes.iter_mut().for_each(|node| node.pool_label.clone_from(&pool.name));
    }
    pool.scale(Clock { now: cloud.now, switches });
    Ok(pool)
}

fn validate(pool: &Pool, cluster: &Cluster, switches: &Switches) -> Result<(), Rejection> {
    let is_dns_label = pool.name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !pool.name.starts_with('-')
        && !pool.name.ends_with('-');
    let has_valid_effect =
        |taint: &Value| ["NoSchedule", "PreferNoSchedule", "NoExecute"].iter().any(|effect| taint["effect"] == *effect);
    if pool.name.chars().count() > 55 {
        invalid("worker_node_pool_specs[0].pool names cannot be greater than 55 characters")
    } else if pool.name.is_empty() || (switches.pool_names_are_dns_labels && !is_dns_label) {
        invalid("invalid pool name")
    } else if switches.pool_names_are_unique
        && cluster.pools.iter().any(|other| other.name == pool.name && other.id != pool.id)
    {
        invalid("a node pool with this name already exists")
    } else if pool.count.max(pool.max_nodes) > MOST_NODES || (pool.auto_scale && pool.max_nodes < pool.min_nodes.max(1))
    {
        invalid("invalid node count or bounds")
    } else if !pool.taints.iter().all(has_valid_effect) {
        invalid("invalid taint effect")
    } else {
        Ok(())
    }
}

pub fn delete(cloud: &mut DigitalOcean, cluster: usize, index: usize) -> Result<Reply, Rejection> {
    let pools = &mut cloud.clusters[cluster].pools;
    let is_last = pools.iter().all(|pool| pool.deleted || pool.id == pools[index].id);
    if is_last && !cloud.switches.last_pool_can_be_deleted {
        return invalid("a cluster needs at least one node pool");
    }
    pools[index].delete(Clock { now: cloud.now, switches: &cloud.switches });
    for pool in pools {
        pool.idle = false;
    }
    Ok(Reply::empty(204))
}

pub fn delete_node(
    cloud: &mut DigitalOcean,
    cluster: usize,
    index: usize,
    id: &str,
    replace: bool,
) -> Result<Reply, Rejection> {
    let (pool, clock) =
        (&mut cloud.clusters[cluster].pools[index], Clock { now: cloud.now, switches: &cloud.switches });
    let Some(node) =
        pool.nodes.iter_mut().find(|node| node.id == id && node.state != NodeState::Draining && !pool.deleted)
    else {
        return not_found();
    };
    node.drain(clock);
    pool.count -= usize::from(!replace);
    if pool.auto_scale {
        pool.count = pool.count.max(pool.min_nodes);
    }
    pool.scale(clock);
    Ok(Reply::empty(202))
}

pub fn list(cloud: &DigitalOcean, cluster: usize) -> Vec<Value> {
    let cluster = &cloud.clusters[cluster];
    let readable = cluster.pools.iter().filter(|pool| !pool.deleted || cloud.switches.deleted_pools_stay_readable);
    let mut pools: Vec<_> = readable.map(|pool| render(pool, cluster, &cloud.switches)).collect();
    if cloud.switches.lists_newest_pool_first {
        pools.reverse();
    }
    pools
}

pub fn document(cloud: &DigitalOcean, cluster: usize, index: usize) -> Value {
    let cluster = &cloud.clusters[cluster];
    json!({"node_pool": render(&cluster.pools[index], cluster, &cloud.switches)})
}

fn render(pool: &Pool, cluster: &Cluster, switches: &Switches) -> Value {
    let mut tags = pool.tags.clone();
    if switches.pools_inherit_cluster_tags {
        tags.extend(cluster.tags.iter().filter(|tag| !pool.tags.contains(tag)).cloned());
    }
    tags.extend(["k8s".to_owned(), format!("k8s:{}", cluster.id), "k8s:worker".to_owned()]);
    let nodes = pool.nodes.iter().map(|node| {
        let exists = node.state != NodeState::Provisioning;
        let droplet = node.droplet_id();
        json!({
            "id": node.id, "name": if exists { &node.name } else { "" }, "status": {"state": node.state},
            "droplet_id": if exists { &droplet } else { "" }, "created_at": TIMESTAMP, "updated_at": TIMESTAMP,
        })
    });
    let is_late = switches.count_includes_draining_nodes && !pool.deleted;
    let count = if is_late { pool.nodes.len().max(pool.count) } else { pool.count };
    let mut rendered = json!({
        "id": pool.id, "name": pool.name, "size": pool.size, "count": count, "tags": tags,
        "labels": pool.labels, "taints": pool.taints,
        "auto_scale": pool.auto_scale, "min_nodes": pool.min_nodes, "max_nodes": pool.max_nodes,
        "nodes": nodes.collect::<Vec<_>>(),
    });
    for (key, value) in &pool.other {
        rendered[key] = value.clone();
    }
    within_scope(rendered, switches)
}
