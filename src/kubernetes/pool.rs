//! A pool's nodes: which they are, what the pool gives them, and whether they can take pods. Pure.

use std::collections::HashSet;

use super::{
    Labels, Resources, Taint, View,
    cluster::{INSTANCE_TYPE, Node},
};
use crate::model::quoted;

/// Clouds put these taints on GPU nodes permanently, without listing them on the pool.
const GPU_TAINTS: [&str; 2] = ["nvidia.com/gpu", "amd.com/gpu"];

/// Selects the nodes of one pool.
#[derive(Clone, Debug, PartialEq)]
pub enum Selector {
    /// Nodes with this label and value. A replacement pool has another value, unless its [`Template`] says otherwise.
    Label(&'static str, String),
    /// Nodes with any value of this label.
    LabelKey(&'static str),
    ProviderIds(HashSet<String>),
    /// Nodes whose names end in this text and a number.
    NameStem(String),
    /// The nodes of several pools.
    Any(Vec<Selector>),
}

/// What a pool gives each of its nodes.
#[derive(Clone, Debug, Default)]
pub struct Template {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// The whole machine's resources, as far as the cloud reports them.
    pub capacity: Resources,
    /// The pool's count, or its autoscaler's upper bound.
    pub most_nodes: u32,
}

#[derive(Clone, Debug)]
pub struct PoolNodes {
    pub selector: Selector,
    pub template: Template,
}

impl Selector {
    /// The first label that it goes by, for a message.
    pub fn label(&self) -> Option<String> {
        match self {
            Self::Label(key, value) => Some(crate::model::quoted(&format!("{key}={value}"))),
            Self::Any(all) => all.iter().find_map(Self::label),
            Self::LabelKey(_) | Self::ProviderIds(_) | Self::NameStem(_) => None,
        }
    }

    pub const NONE: Self = Self::Any(Vec::new());

    pub(super) fn matches(&self, node: &Node) -> bool {
        match self {
            Self::Label(key, value) => node.labels.get(*key) == Some(value),
            Self::LabelKey(key) => node.labels.contains_key(*key),
            Self::ProviderIds(ids) => ids.contains(&node.provider_id),
            Self::NameStem(stem) => node.name.trim_end_matches(|last: char| last.is_ascii_digit()).ends_with(stem),
            Self::Any(pools) => pools.iter().any(|pool| pool.matches(node)),
        }
    }

    pub(super) fn label_keys(&self) -> Vec<&'static str> {
        match self {
            Self::Label(key, _) | Self::LabelKey(key) => vec![key],
            Self::Any(pools) => pools.iter().flat_map(Self::label_keys).collect(),
            Self::ProviderIds(_) | Self::NameStem(_) => Vec::new(),
        }
    }
}

impl Template {
    /// The value of a label that differs from every old node's, and is not known yet. No label can have it.
    pub const NEW_VALUE: &str = "?";

    #[must_use]
    pub fn with_label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    #[must_use]
    pub fn with_instance_type(self, name: &str) -> Self {
        self.with_label(INSTANCE_TYPE, name).with_label("beta.kubernetes.io/instance-type", name)
    }

    /// Returns whether a node of this pool has the taint permanently, and not only while it starts.
    pub(super) fn accounts_for(&self, taint: &Taint) -> bool {
        GPU_TAINTS.contains(&taint.key.as_str()) || self.taints.iter().any(|own| own.key == taint.key)
    }
}

impl From<Template> for PoolNodes {
    /// A pool that does not exist yet.
    fn from(template: Template) -> Self {
        Self { selector: Selector::NONE, template }
    }
}

impl<'a> View<'a> {
    pub(super) fn nodes_of(self, pool: &Selector) -> impl Iterator<Item = &'a Node> {
        self.cluster.nodes.values().filter(|node| pool.matches(node))
    }

    pub(super) fn has_nodes(self, pool: &Selector) -> bool {
        self.nodes_of(pool).next().is_some()
    }

    /// Whether a drain of the pool has begun, in this run or an earlier one.
    pub fn is_marked(self, pool: &Selector) -> bool {
        self.nodes_of(pool).any(Node::is_marked)
    }

    pub fn has_released_pods(self, pool: &Selector) -> bool {
        let released = self.cluster.pods.values().filter(|pod| pod.is_live() && pod.is_released());
        released.filter_map(|pod| self.cluster.nodes.get(pod.node.as_ref()?)).any(|node| pool.matches(node))
    }

    pub fn ready_nodes(self, pool: &Selector) -> u32 {
        count(self.nodes_of(pool).filter(|node| node.is_ready))
    }

    /// Returns how many of a new pool's nodes can take pods, and what is wrong with one that cannot. A taint that the
    /// `old` nodes have too is taken to be a permanent one of the cloud's.
    pub fn usable_nodes(self, new: &[PoolNodes], old: &Selector) -> (u32, Option<String>) {
        let lasting: HashSet<_> = self.nodes_of(old).flat_map(|node| &node.taints).map(|taint| &taint.key).collect();
        let fault = |(pool, node): (&PoolNodes, &Node)| {
            let taint =
                node.taints.iter().find(|taint| !pool.template.accounts_for(taint) && !lasting.contains(&taint.key));
            let fault = match taint {
                _ if !node.is_ready => "is not Ready".to_owned(),
                _ if node.has_foreign_cordon() => "is cordoned".to_owned(),
                Some(taint) => format!("still has the taint {}", quoted(&taint.key)),
                None => return None,
            };
            Some(format!("node {} {fault}", quoted(&node.name)))
        };
        let nodes = || new.iter().flat_map(|pool| self.nodes_of(&pool.selector).map(move |node| (pool, node)));
        (count(nodes().filter(|node| fault(*node).is_none())), nodes().find_map(fault))
    }
}

pub(super) fn count(items: impl Iterator) -> u32 {
    items.count().try_into().unwrap_or(u32::MAX)
}
