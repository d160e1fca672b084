//! Kubernikus's API as one caller may use it.

use async_trait::async_trait;

use super::cluster::Cluster;
use crate::{
    clouds::{
        Account,
        common::{detour, session},
    },
    engine::{Leftover, Standing, Survey},
    json::Object,
    problem::Problem,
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

#[async_trait]
impl Survey for Session {
    async fn leftovers(&self, key: &str) -> Result<Vec<Leftover>, Problem> {
        let name = key.split('@').next().unwrap_or(key);
        let cluster = self.api.find(&cluster_path(name)).await?.as_ref().map(read_cluster).transpose()?;
        let own = cluster.filter(|cluster| cluster.key.as_deref() == Some(key));
        Ok(own.map(|cluster| detour::leftovers(key, &cluster.pools)).unwrap_or_default())
    }
}

#[async_trait]
impl Account for Session {
    async fn clusters(&self) -> Result<Vec<(String, String)>, Problem> {
        let listed: Option<Vec<Object>> = self.api.get(CLUSTERS).await?.parse()?;
        let identify = |raw| {
            Cluster::parse(raw).map(|cluster| (cluster.key.unwrap_or_else(|| cluster.name.clone()), cluster.name))
        };
        listed.into_iter().flatten().map(identify).collect::<Result<_, _>>().map_err(Problem::malformed_answer)
    }
}
