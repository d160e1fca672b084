//! Whether the nodes that stay, and those that come, would take the pods and keep the volumes.
//!
//! It never refuses what the scheduler could place. What it lets through is still tried pod by pod.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
};

use super::{Blocker, Method, Migration, Placement, Survey, blocker::Kind, capacity};
use crate::{
    kubernetes::{
        Labels, PoolNodes, Resources, Taint, Template,
        cluster::{Affinity, Constraints, HOST_NAME, INSTANCE_TYPE, NAME_FIELD, Node, Pod, Requirement, Volume},
        pool::count,
    },
    model::quoted,
};

/// The kubelet and the agents that follow it to every node set labels in these domains.
const AGENTS_DOMAINS: [&str; 4] = ["kubernetes.io", "k8s.io", "nvidia.com", "amd.com"];
/// The kubelet may not set labels in these domains, so people set them.
const PEOPLES_DOMAINS: [&str; 2] = ["node-role.kubernetes.io", "node-restriction.kubernetes.io"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Certainty {
    /// Allow for the labels and resources that agents may still add to new nodes.
    Sure,
    /// Go by what the nodes have now.
    ForNow,
}

/// A node that could take pods, or several alike that are yet to come.
pub struct Candidate<'a> {
    name: Option<&'a String>,
    labels: Cow<'a, Labels>,
    taints: Vec<&'a Taint>,
    pub free: Resources,
    pub copies: u32,
    /// Agents may still add labels and resources.
    pub is_starting: bool,
}

/// All that decides which nodes a pod can have, apart from room.
type Demands<'a> = (&'a Constraints, Vec<&'a Affinity>);

impl<'a> Survey<'a> {
    /// Bound volumes that would be destroyed with the old nodes, whether or not a pod uses them now.
    pub fn doomed_volumes(&self, migration: &Migration) -> Vec<Blocker> {
        let at_risk = |volume: &&Volume| !volume.is_safe_to_delete && self.is_tied_to_old_nodes(volume, migration);
        let mut doomed: Vec<_> = self.view.cluster.volumes.values().filter(at_risk).collect();
        if !doomed.is_empty() {
            let ephemeral: HashSet<_> = self.view.cluster.pods.values().flat_map(|pod| &pod.ephemeral_claims).collect();
            doomed.retain(|volume| !ephemeral.contains(&volume.claim));
        }
        let pods = self.workloads.iter().flat_map(|workload| &workload.leaving).filter(|_| !doomed.is_empty());
        let users: HashMap<_, _> = pods.flat_map(|pod| pod.claims.iter().map(|claim| (claim, &pod.workload))).collect();
        let blocker = |volume: &Volume| {
            let user = users.get(&volume.claim).map_or_default(|user| format!(", used by {user}"));
            let (name, claim) = (quoted(&volume.name), quoted(&volume.claim));
            Kind::LocalVolume
                .because(format!("volume {name} (claim {claim}{user}) would be destroyed with the old nodes"))
                .holding_back(users.get(&volume.claim).copied())
        };
        doomed.into_iter().map(blocker).collect()
    }

    /// Returns whether only the old nodes can mount the volume. A new node with an old one's labels still lacks its
    /// disks.
    fn is_tied_to_old_nodes(&self, volume: &Volume, migration: &Migration) -> bool {
        let is_local = volume.is_local || self.names_old_nodes(volume);
        if !is_local || volume.affinity.allows_any_node() {
            return false;
        }
        let has_it = |node: &Node| volume.affinity.unmet(|wanted| wanted.is_met_by(label(node, &wanted.key))).is_none();
        let is_new = |node: &Node| migration.arriving.iter().any(|pool| pool.selector.matches(node));
        let mut others = self.view.cluster.nodes.values().filter(|node| !self.is_old(node) && !is_new(node));
        self.nodes.values().any(|node| has_it(node)) && !others.any(has_it)
    }

    /// Returns whether the volume's affinity names only old nodes. Each provisioner of node-local storage uses a label
    /// of its own for that.
    fn names_old_nodes(&self, volume: &Volume) -> bool {
        volume.affinity.unmet(|wanted| !self.admits_only_old_nodes(wanted)).is_some()
    }

    fn admits_only_old_nodes(&self, wanted: &Requirement) -> bool {
        wanted.admits_only(|value| self.old_names.contains(value))
    }

    /// Returns whether the volume is destroyed with its node, and the user has allowed that.
    pub fn is_given_up(&self, volume: &Volume) -> bool {
        volume.is_safe_to_delete && (volume.is_local || self.names_old_nodes(volume))
    }

    fn is_old(&self, node: &Node) -> bool {
        self.nodes.contains_key(node.name.as_str())
    }

    /// The workloads whose Ready pods no node would take.
    pub(super) fn misfits(&self, migration: &Migration, certainty: Certainty) -> Placement<'a> {
        let mut alike = BTreeMap::<Demands, Vec<&'a Pod>>::new();
        for workload in &self.workloads {
            if !matches!(self.method(workload), Method::SuccessorFirst { .. } | Method::OneAtATime(_)) {
                continue;
            }
            // A released pod's successor exists already.
            let is_to_place = |pod: &&&Pod| pod.is_ready && !pod.is_released() && !workload.is_safe_to_evict(pod);
            for pod in workload.leaving.iter().filter(is_to_place) {
                let volumes =
                    self.volumes_of(pod).flatten().filter(|volume| !self.is_tied_to_old_nodes(volume, migration));
                alike
                    .entry((&pod.constraints, volumes.map(|volume| &volume.affinity).collect()))
                    .or_default()
                    .push(pod);
            }
        }
        if alike.is_empty() {
            return Placement::default();
        }

        let (candidates, arriving) = self.candidates(migration, certainty);
        let (mut blockers, mut all_pods, mut all_eligible) = (Vec::new(), Vec::new(), BTreeSet::new());
        let mut displaced = HashMap::new();
        for (demands, pods) in alike {
            let objections: Vec<_> = candidates.iter().map(|candidate| self.objection(&demands, candidate)).collect();
            let eligible: Vec<_> = (0..candidates.len()).filter(|index| objections[*index].is_none()).collect();
            let shortage = capacity::shortage(&pods, &pick(&candidates, &eligible));
            let workloads = || pods.iter().map(|pod| &pod.workload).collect::<BTreeSet<_>>().into_iter();
            let is_for_new_nodes = eligible.first().is_some_and(|index| *index < arriving);
            match (shortage, objections.first().copied().flatten().filter(|_| !is_for_new_nodes)) {
                // That the other pools lack room is not the news, if the new one would not take the pods at all.
                (Some(_), Some((kind, key))) => {
                    let blocker = |id| kind.because(format!("{id} could never be scheduled: {}", cause(kind, key)));
                    blockers.extend(workloads().map(|id| blocker(id).holding_back([id])));
                }
                (None, Some((kind, key))) if arriving > 0 => {
                    displaced.extend(workloads().map(|id| (id, cause(kind, key))));
                }
                (shortage, _) => blockers.extend(shortage),
            }
            all_pods.extend(pods);
            all_eligible.extend(eligible);
        }
        if blockers.is_empty() {
            blockers.extend(capacity::shortage(&all_pods, &pick(&candidates, &all_eligible)));
        }
        Placement { blockers, displaced }
    }

    /// Why the node would not take such a pod, with the key of the label or taint.
    fn objection<'b>(&self, (pod, volumes): &Demands<'b>, node: &Candidate<'b>) -> Option<(Kind, &'b str)> {
        let meets = |wanted: &Requirement, may_come: bool| {
            let label = if wanted.key == NAME_FIELD { node.name } else { node.labels.get(&wanted.key) };
            let is_open = label.is_none() && node.is_starting && may_come;
            wanted.is_met_by(label) || (is_open && !self.admits_only_old_nodes(wanted))
        };
        let label = pod.affinity.unmet(|wanted| meets(wanted, self.is_set_by_agents(&wanted.key)));
        let taint = || node.taints.iter().find(|taint| !pod.tolerates(taint));
        // A storage driver sets the labels that its volumes ask for.
        let zone = || volumes.iter().find_map(|affinity| affinity.unmet(|wanted| meets(wanted, true)));
        label
            .map(|wanted| (Kind::Label, wanted.key.as_str()))
            .or_else(|| taint().map(|taint| (Kind::Taint, taint.key.as_str())))
            .or_else(|| zone().map(|wanted| (Kind::Zone, wanted.key.as_str())))
    }

    /// Returns whether agents set this label. Any other label that the pool does not give its nodes was put on the old
    /// ones by hand.
    fn is_set_by_agents(&self, key: &str) -> bool {
        let domain = key.split_once('/').map_or(key, |(domain, _)| domain);
        let is_in =
            |parent: &&str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
        let is_agents =
            AGENTS_DOMAINS.iter().chain(self.view.clouds_labels).any(is_in) || domain.starts_with("topology.");
        is_agents && !PEOPLES_DOMAINS.iter().any(is_in)
    }

    /// Returns the nodes that could take pods, those of the arriving pools first, and how many of those there are.
    fn candidates<'b>(&self, migration: &'b Migration, certainty: Certainty) -> (Vec<Candidate<'b>>, usize)
    where
        'a: 'b,
    {
        let view = self.view;
        let mut free: HashMap<_, _> =
            view.cluster.nodes.values().map(|node| (&node.name, node.allocatable.clone())).collect();
        for pod in view.cluster.pods.values().filter(|pod| pod.is_live() && !pod.is_released() && !pod.is_preemptible) {
            pod.node
                .as_ref()
                .and_then(|node| free.get_mut(node))
                .into_iter()
                .for_each(|free| free.subtract(&pod.requests));
        }
        let mut candidate = |node: &'a Node, starting: Option<&Template>| {
            let is_open = (node.is_ready || starting.is_some()) && !node.has_foreign_cordon() && !self.is_old(node);
            let taints = node.taints.iter().filter(|taint| starting.is_none_or(|pool| pool.accounts_for(taint)));
            Some(Candidate {
                name: Some(&node.name),
                labels: Cow::Borrowed(&node.labels),
                taints: taints.collect(),
                // Taking it out keeps a node from counting twice.
                free: free.remove(&node.name).filter(|_| is_open)?,
                copies: 1,
                is_starting: starting.is_some(),
            })
        };

        let mut candidates = Vec::new();
        for pool in &migration.arriving {
            for node in view.nodes_of(&pool.selector) {
                candidates.extend(candidate(node, self.is_starting(node, certainty).then_some(&pool.template)));
            }
            candidates.extend(self.foreseen(pool, migration, certainty));
        }
        let arriving = candidates.len();
        let others = view.cluster.nodes.values().filter(|node| !node.is_cordoned);
        candidates.extend(others.filter_map(|node| candidate(node, None)));
        (candidates, arriving)
    }

    /// The nodes that a pool is yet to get, or that its autoscaler may add.
    fn foreseen<'b>(&self, pool: &'b PoolNodes, migration: &Migration, certainty: Certainty) -> Option<Candidate<'b>>
    where
        'a: 'b,
    {
        let (view, template) = (self.view, &pool.template);
        let copies = template.most_nodes.checked_sub(count(view.nodes_of(&pool.selector))).filter(|more| *more > 0)?;
        let sibling = view.nodes_of(&pool.selector).find(|node| node.is_ready);
        let mut labels = sibling.map_or(&template.labels, |node| &node.labels).clone();
        labels.insert(HOST_NAME.to_owned(), Template::NEW_VALUE.to_owned());
        for key in migration.leaving.label_keys() {
            labels.entry(key.to_owned()).or_insert_with(|| Template::NEW_VALUE.to_owned());
        }
        // A node of the same type shows how much of the machine is left for pods.
        let has_type = |node: &&Node| {
            node.is_ready && labels.get(INSTANCE_TYPE).is_some_and(|name| label(node, INSTANCE_TYPE) == Some(name))
        };
        let model = sibling.or_else(|| view.cluster.nodes.values().find(has_type));
        Some(Candidate {
            name: None,
            taints: template.taints.iter().filter(|taint| taint.keeps_pods_off()).collect(),
            free: model.map_or(&template.capacity, |node| &node.allocatable).clone(),
            labels: Cow::Owned(labels),
            copies,
            is_starting: sibling.is_none_or(|node| self.is_starting(node, certainty)),
        })
    }

    fn is_starting(&self, new: &Node, certainty: Certainty) -> bool {
        certainty == Certainty::Sure && self.view.now - new.since < self.view.settings.start_timeout
    }
}

fn label<'a>(node: &'a Node, key: &str) -> Option<&'a String> {
    if key == NAME_FIELD { Some(&node.name) } else { node.labels.get(key) }
}

fn pick<'a, 'b>(all: &'a [Candidate<'b>], indexes: impl IntoIterator<Item = &'a usize>) -> Vec<&'a Candidate<'b>> {
    indexes.into_iter().map(|index| &all[*index]).collect()
}

/// Why a node would not take a pod, for a label or taint with this `key`.
fn cause(kind: Kind, key: &str) -> String {
    let key = quoted(key.trim_end_matches(':'));
    match kind {
        Kind::Taint => format!("it does not tolerate the new nodes' taint {key}"),
        Kind::Zone => format!("its volume needs a {key} that the new nodes do not have"),
        _ => format!("it selects on a {key} that the new nodes do not have"),
    }
}
