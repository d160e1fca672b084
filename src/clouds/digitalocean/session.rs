//! DigitalOcean's API as one caller may use it.

use http::Method;

use super::{cluster::Cluster, holds::Recollection, marks};
use crate::{
    clouds::common::session,
    config::Deletes,
    model::{Code, Object, Problem, Stop, quoted},
    upstream::{Reply, segment},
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

pub type Session = session::Session<Recollection>;

impl Session {
    pub fn deletes(&self) -> Deletes {
        self.cloud.wiring.deletes
    }

    /// The first look for a request.
    pub async fn peek(&self, cluster: &str) -> Result<Cluster, Stop> {
        Ok(read_cluster(&self.api.peek(&cluster_path(cluster)).await?)?)
    }

    pub async fn find(&self, cluster: &str) -> Result<Option<Cluster>, Problem> {
        self.api.find(&cluster_path(cluster)).await?.as_ref().map(read_cluster).transpose()
    }

    pub async fn look(&self, cluster: &str) -> Result<Cluster, Problem> {
        let gone = || Problem::new(Code::Conflict, format!("cluster {} is gone", quoted(cluster)));
        self.find(cluster).await?.ok_or_else(gone)
    }

    pub async fn list(&self) -> Result<Vec<Cluster>, Problem> {
        let mut clusters = Vec::new();
        for page in 1..=MOST_PAGES {
            let path = format!("{CLUSTERS}?page={page}&per_page={LARGEST_PAGE}");
            let listing = self.api.get(&path).await?.object()?;
            let listed: Option<Vec<Object>> = listing.get("kubernetes_clusters").map_err(Problem::malformed_answer)?;
            for cluster in listed.unwrap_or_default() {
                clusters.push(Cluster::parse(cluster).map_err(Problem::malformed_answer)?);
            }
            let links: Option<serde_json::Value> = listing.get("links").map_err(Problem::malformed_answer)?;
            if !links.is_some_and(|links| links["pages"]["next"].is_string()) {
                return Ok(clusters);
            }
        }
        Err(Problem::new(Code::UpstreamFailed, "the list of clusters does not end"))
    }

    /// Updates a pool or cluster, and returns the cloud's id for the request.
    pub async fn put(&self, path: &str, body: &Object) -> Result<Option<String>, Problem> {
        let mut reply = self.api.call(Method::PUT, path, Some(body)).await?;
        // Whether an empty list clears the tags is not documented.
        let tags = |object: &Object| object.get::<Vec<String>>("tags").ok().flatten();
        let updated = reply.field::<Object>("node_pool").or_else(|_| reply.field("kubernetes_cluster"));
        let kept = updated.ok().and_then(|updated| tags(&updated)).unwrap_or_default();
        if tags(body).is_some_and(|sent| sent.is_empty()) && !kept.iter().all(|tag| marks::is_automatic(tag)) {
            reply = self.api.call(Method::PUT, path, Some(&body.clone().with("tags", [marks::FILLER]))).await?;
        }
        Ok(reply.request_id())
    }
}

fn read_cluster(reply: &Reply) -> Result<Cluster, Problem> {
    Cluster::parse(reply.field("kubernetes_cluster")?).map_err(Problem::malformed_answer)
}
