//! DigitalOcean's API as one caller may use it.

use std::sync::Arc;

use http::{HeaderMap, Method};

use super::{DigitalOcean, cluster::Cluster, holds::Recollection, marks, routes::Stop};
use crate::{
    config::Deletes,
    engine::{Engine, Failure, Job, Operation},
    json::Object,
    problem::{Code, Problem},
    text::quoted,
    upstream::{Api, Dialect, Reply, segment},
};

pub const CLUSTERS: &str = "/v2/kubernetes/clusters";
const DIALECT: Dialect = Dialect { credential_headers: &["authorization"], reason_pointer: "/message" };
const LARGEST_PAGE: usize = 200;
/// Far beyond any account, and an end to paging if a server ignores `page`.
const MOST_PAGES: usize = 100;

pub fn cluster_path(cluster: &str) -> String {
    format!("{CLUSTERS}/{}", segment(cluster))
}

pub fn pool_path(cluster: &str, pool: &str) -> String {
    format!("{}/node_pools/{}", cluster_path(cluster), segment(pool))
}

pub struct Session {
    cloud: Arc<DigitalOcean>,
    pub api: Api,
}

impl Session {
    pub(super) fn new(cloud: Arc<DigitalOcean>, caller: &HeaderMap) -> Arc<Self> {
        let api = Api::new(cloud.wiring.upstream.clone(), &DIALECT, caller, cloud.wiring.engine.poll_interval());
        Arc::new(Self { cloud, api })
    }

    pub fn name(&self) -> &str {
        &self.cloud.wiring.name
    }

    pub fn deletes(&self) -> Deletes {
        self.cloud.wiring.deletes
    }

    pub fn engine(&self) -> &Engine {
        &self.cloud.wiring.engine
    }

    pub fn recollection(&self) -> &Recollection {
        &self.cloud.recollection
    }

    /// The first look for a request, which also proves that the cloud accepts its credentials.
    pub async fn peek(&self, cluster: &str) -> Result<Cluster, Stop> {
        let reply = self.api.peek(&cluster_path(cluster)).await?.map_err(|answer| Stop::Cloud(Box::new(answer)))?;
        Ok(read_cluster(&reply)?)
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
            let listing = self.api.call(Method::GET, &path, None).await?.object()?;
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

    /// Runs `work` as an operation.
    pub async fn operate<Work, Outcome>(self: &Arc<Self>, subject: Subject<'_>, work: Work) -> Result<(), Problem>
    where
        Work: FnOnce(Arc<Self>, Operation) -> Outcome + Send + 'static,
        Outcome: Future<Output = Result<(), Failure>> + Send,
    {
        let job = Job {
            cloud: self.name().to_owned(),
            cluster: subject.cluster.to_owned(),
            pool: subject.pool.map(str::to_owned),
            request: subject.request,
            summary: subject.summary,
        };
        let session = self.clone();
        self.engine().run(job, self.clone(), |operation| work(session, operation)).await
    }
}

/// What an operation is about; see [`Job`].
pub struct Subject<'a> {
    pub cluster: &'a str,
    pub pool: Option<&'a str>,
    pub summary: String,
    pub request: Vec<u8>,
}

fn read_cluster(reply: &Reply) -> Result<Cluster, Problem> {
    Cluster::parse(reply.field("kubernetes_cluster")?).map_err(Problem::malformed_answer)
}
