//! Which of a pool's nodes are best drained next, when only some of them go. Pure.

use std::collections::HashMap;

use super::{Selector, View};

/// The lowest goes first. A drain only lowers its own nodes' ranks, so each round, in any process, picks the same ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    is_ready: bool,
    /// No drain has got anywhere with it.
    is_untouched: bool,
    /// The lightest go first, so that the new nodes never hold more than their share.
    pods: usize,
}

impl Rank {
    pub fn has_pods(self) -> bool {
        self.pods > 0
    }
}

impl View<'_> {
    /// The rank of each of the `pool`'s nodes, by its provider id.
    pub fn ranks(&self, pool: &Selector) -> HashMap<&str, Rank> {
        let rank = |node: &super::cluster::Node| Rank {
            is_ready: node.is_ready,
            is_untouched: !node.marks.is_excluded,
            pods: 0,
        };
        let mut by_name: HashMap<_, _> = self.nodes_of(pool).map(|node| (&node.name, (node, rank(node)))).collect();
        for pod in self.cluster.pods.values().filter(|pod| pod.is_live() && !pod.belongs_to_node) {
            if let Some((_, rank)) = pod.node.as_ref().and_then(|node| by_name.get_mut(node)) {
                rank.pods += 1;
                rank.is_untouched &= !pod.is_released();
            }
        }
        by_name.into_values().map(|(node, rank)| (node.provider_id.as_str(), rank)).collect()
    }
}
