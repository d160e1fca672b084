//! DigitalOcean's paths, and what its calls have in common.

use http::Method;

use super::{cluster, marks};
use crate::{
    backends::tagged::{Listing, LogicalPool},
    model::{Code, Object, Problem},
    proxy::{Exchange, Rewrite},
    upstream::{Api, segment},
};

pub const CLUSTERS: &str = "/v2/kubernetes/clusters";
const LARGEST_PAGE: usize = 200;
/// Far beyond any account, and an end to paging if a server ignores `page`.
const MOST_PAGES: usize = 100;

pub fn cluster_path(cluster: &str) -> String {
    format!("{CLUSTERS}/{}", segment(cluster))
}

pub fn pool_path(cluster: &str, pool: &str) -> String {
    format!("{}/node_pools/{}", cluster_path(cluster), segment(pool))
}

/// For a request that calls `pool` by `id`, and has `rest` after that in its path.
pub fn redirect(cluster: &str, id: &str, pool: &LogicalPool, rest: &[&str]) -> Option<Rewrite> {
    let path = rest.iter().fold(pool_path(cluster, &pool.shown().id), |path, part| format!("{path}/{}", segment(part)));
    Rewrite::to_current_id(id, &pool.shown().id, path)
}

/// A request's fields under lower-case keys, as the cloud's Go decoder matches them.
pub async fn read_fields(exchange: &mut Exchange) -> Result<Object, Problem> {
    exchange.read_object().await?.with_lowercase_keys().map_err(Problem::malformed_request)
}

pub async fn all_clusters(api: &Api) -> Result<Vec<Listing>, Problem> {
    let mut clusters = Vec::new();
    for page in 1..=MOST_PAGES {
        let answer = api.get(&format!("{CLUSTERS}?page={page}&per_page={LARGEST_PAGE}")).await?.object()?;
        let listed: Option<Vec<Object>> = answer.get("kubernetes_clusters").map_err(Problem::malformed_answer)?;
        for raw in listed.unwrap_or_default() {
            clusters.push(cluster::parse(raw).map_err(Problem::malformed_answer)?);
        }
        if !answer.value("links")["pages"]["next"].is_string() {
            return Ok(clusters);
        }
    }
    Err(Problem::new(Code::UpstreamFailed, "the list of clusters does not end"))
}

/// Updates a pool or cluster, and returns the cloud's id for the request.
pub async fn put(api: &Api, path: &str, body: &Object) -> Result<Option<String>, Problem> {
    let mut reply = api.call(Method::PUT, path, Some(body)).await?;
    // Whether an empty list clears the tags is not documented.
    let tags = |object: &Object| object.get::<Vec<String>>("tags").ok().flatten();
    let updated = reply.field::<Object>("node_pool").or_else(|_| reply.field("kubernetes_cluster"));
    let kept = updated.ok().and_then(|updated| tags(&updated)).unwrap_or_default();
    if tags(body).is_some_and(|sent| sent.is_empty()) && !kept.iter().all(|tag| marks::is_automatic(tag)) {
        reply = api.call(Method::PUT, path, Some(&body.clone().with("tags", [marks::FILLER]))).await?;
    }
    Ok(reply.request_id)
}
