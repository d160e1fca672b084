//! A cluster as the cloud has it.

use super::{
    lineage::{self, Lineage},
    marks::{self, DeleteRoute},
    pool::{Pool, Status},
};
use crate::{
    clouds::common::lineage::Lineages,
    model::{Code, Malformed, Object, Problem, quoted},
};

/// Fixed at creation: a PUT would ignore them.
pub const CREATE_ONLY: [&str; 6] =
    ["region", "vpc_uuid", "worker_subnet_uuid", "cluster_subnet", "service_subnet", "isolated_workers"];

#[derive(Clone, Debug)]
pub struct Cluster {
    pub id: String,
    pub name: String,
    pub state: String,
    pub all_tags: Vec<String>,
    pub lineages: Lineages<Pool>,
    pub raw: Object,
}

impl Cluster {
    pub fn parse(raw: Object) -> Result<Self, Malformed> {
        Ok(Self {
            id: raw.require("id")?,
            name: raw.require("name")?,
            state: raw.get::<Status>("status")?.unwrap_or_default().state,
            all_tags: raw.get("tags")?.unwrap_or_default(),
            lineages: lineage::group(raw.get("node_pools")?.unwrap_or_default())?,
            raw,
        })
    }

    pub fn held(&self) -> Option<DeleteRoute> {
        DeleteRoute::parse(&self.all_tags)
    }

    pub fn is_vanishing(&self) -> bool {
        matches!(self.state.as_str(), "deleting" | "deleted")
    }

    pub fn require_running(&self) -> Result<(), Problem> {
        if self.state == "running" {
            return Ok(());
        }
        let reason =
            format!("cluster {} is {}; try again once it is `running`", quoted(&self.name), quoted(&self.state));
        Err(Problem::new(Code::ClusterNotRunning, reason))
    }

    pub fn user_tags(&self) -> Vec<String> {
        self.all_tags.iter().filter(|tag| !marks::is_automatic(tag) && !marks::MARKS.is_mark(tag)).cloned().collect()
    }

    /// A PUT that changes nothing. The API needs the name, and gives the two flags a default.
    pub fn idle_put_body(&self) -> Object {
        self.raw.filtered(|field| matches!(field, "name" | "auto_upgrade" | "surge_upgrade"))
    }

    /// A PUT that changes only the tags.
    pub fn tags_put_body(&self, mut tags: Vec<String>, held: Option<&DeleteRoute>) -> Object {
        tags.extend(held.map(DeleteRoute::tags).unwrap_or_default());
        self.idle_put_body().with("tags", tags)
    }

    /// With one pool for each lineage, and without marks.
    pub fn present(&self) -> Object {
        let mut cluster = self.raw.clone();
        if cluster.has("tags") {
            cluster.set("tags", self.all_tags.iter().filter(|tag| !marks::MARKS.is_mark(tag)).collect::<Vec<_>>());
        }
        if cluster.has("node_pools") {
            cluster.set("node_pools", self.lineages.iter().map(Lineage::present).collect::<Vec<_>>());
        }
        cluster
    }

    /// The body of an answer about this cluster.
    pub fn document(&self) -> Object {
        Object::default().with("kubernetes_cluster", self.present())
    }
}
