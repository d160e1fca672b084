//! The nodes on which some run has left its marks, for callers that are not draining them.

use super::{Drainer, Kubernetes};
use crate::{
    config::Replace,
    kubernetes::{Restore, Selector, cluster::Node},
    model::Problem,
};

pub struct MarkedNodes(Drainer);

impl MarkedNodes {
    /// Returns `None` if no node has a mark, or under `drain = "skip"`. A node's marks outlive a pool's when the user
    /// deletes that pool.
    pub async fn find(kubernetes: Kubernetes, settings: &Replace) -> Result<Option<Self>, Problem> {
        let Some(drainer) = Drainer::new(kubernetes, settings) else { return Ok(None) };
        drainer.follow_nodes().await?;
        Ok(drainer.look(|view| view.cluster.nodes.values().any(Node::is_marked)).then_some(Self(drainer)))
    }

    /// How many of these `nodes` have marks. It may be none, since `replace.kubeconfig` may lead to another cluster.
    pub fn count(&self, nodes: &Selector) -> usize {
        self.0.look(|view| view.nodes_of(nodes).filter(|node| node.is_marked()).count())
    }

    /// The names of those that poolshim has cordoned, in order.
    pub fn cordoned(&self, nodes: &Selector) -> Vec<String> {
        let mut names: Vec<_> = self.0.look(|view| {
            view.nodes_of(nodes).filter(|node| node.marks.cordon.is_some()).map(|node| node.name.clone()).collect()
        });
        names.sort();
        names
    }

    /// Undoes what was done to these `nodes` and their pods. The caller must have the cluster's turn.
    pub async fn restore(mut self, nodes: &Selector, extent: Restore) -> Result<(), Problem> {
        self.0.restore(nodes, extent, |_| true).await
    }
}
