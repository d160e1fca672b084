//! Kubernikus's API as one caller may use it.

use super::cluster::Cluster;
use crate::{
    clouds::common::session,
    engine::Standing,
    model::{Object, Problem},
    upstream::{Reply, segment},
};

pub const CLUSTERS: &str = "/api/v1/clusters";

pub type Session = session::Session<super::Memory>;

pub fn cluster_path(name: &str) -> String {
    format!("{CLUSTERS}/{}", segment(name))
}

pub fn read_cluster(reply: &Reply) -> Result<Cluster, Problem> {
    Cluster::parse(reply.object()?).map_err(Problem::malformed_answer)
}

impl Session {
    pub async fn standing(&self, cluster: &Cluster) -> Result<Standing, Problem> {
        match &cluster.key {
            Some(key) => self.engine().journal().standing(self.name(), key).await,
            None => Ok(Standing::Quiet),
        }
    }

    /// The pools that a client is shown.
    pub fn shown_pools(&self, cluster: &Cluster) -> Vec<Object> {
        let wanted = cluster.key.as_ref().and_then(|key| self.state().underway.wanted(key));
        wanted.map_or_else(|| cluster.pools_at_rest(), |wanted| wanted.to_vec())
    }
}
