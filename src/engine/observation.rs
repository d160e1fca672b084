//! What the cloud shows of one pool, as the decision needs it. Pure.

use super::Part;
use crate::model::{Batches, Goal, NewPool, id_order};

/// The pools that together stand for the one pool that the client knows, measured against a goal.
#[derive(Clone, Debug)]
pub struct Observation {
    pub goal: Goal,
    pub members: Vec<Member>,
    /// For [`Goal::Removed`]: other pools of the client's that are to take the pods. They are only waited for.
    pub takers: Vec<Member>,
    /// How many ready nodes a new pool needs before the old one may go.
    pub target: u32,
    /// The wanted pool, as long as the cloud shows enough to describe it.
    pub new_pool: Option<NewPool>,
    /// A pool cannot be renamed, so a temporary one holds the pods while its name is free.
    pub moves_via_temporary: bool,
    /// Whether the original pool can still be kept. Retiring it is the point of no return.
    pub is_reversible: bool,
    /// Why waiting for nodes is of no use, if the cloud says so.
    pub stalled: Option<String>,
}

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about one pool")]
pub struct Member {
    pub id: String,
    pub role: Role,
    /// It has the temporary name, so it cannot be the pool that remains.
    pub is_temporary: bool,
    /// It is marked for deletion. A DELETE may be on its way, so the pool is no longer relied upon.
    pub is_retired: bool,
    /// The cloud is removing it.
    pub is_deleting: bool,
    /// Its immutable fields are the goal's.
    pub fits: bool,
    /// Its mutable fields are the goal's.
    pub is_configured: bool,
    /// An autoscaler may add nodes to it.
    pub autoscales: bool,
    pub count: u32,
    pub ready: u32,
    /// Why Kubernetes cannot use enough of its nodes, if the cloud calls them ready.
    pub unjoined: Option<String>,
    /// Set while it is growing or shrinking a few nodes at a time.
    pub batches: Option<Batches>,
    /// It has its user's name now, which a cloud may write on each new node and allow only one pool.
    pub holds_name: bool,
    /// Empty on a cloud that cannot delete a node by name.
    pub nodes: Vec<CloudNode>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CloudNode {
    pub id: String,
    /// What Kubernetes calls its machine, once it has one.
    pub provider_id: Option<String>,
    pub is_ready: bool,
    /// The cloud shows that it is removing the node.
    pub is_leaving: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Nothing says that it is part of a replacement.
    #[default]
    Settled,
    /// It is about to be replaced.
    Outgoing,
    /// poolshim has created it to replace another.
    Incoming,
}

impl Member {
    /// A pool that the cloud has retired by emptying it, or is removing, is past draining. Otherwise only
    /// Kubernetes can tell: the cloud may count no ready node while pods serve.
    pub fn may_have_pods(&self) -> bool {
        self.count > 0 && !self.is_deleting
    }

    pub(super) fn serves_nothing(&self) -> bool {
        self.role == Role::Incoming && self.ready == 0
    }

    /// Its count as the user set it.
    pub(super) fn full_count(&self) -> u32 {
        self.batches.map_or(self.count, |batches| batches.full_count)
    }

    /// The nodes that count against a quota, with any that are on their way out.
    pub fn billed(&self) -> u32 {
        self.count.max(self.nodes.len().try_into().unwrap_or(u32::MAX))
    }
}

impl Observation {
    /// With no pool in it yet.
    pub fn new(goal: Goal) -> Self {
        let (members, takers, target, new_pool, moves_via_temporary, is_reversible, stalled) = Default::default();
        Self { goal, members, takers, target, new_pool, moves_via_temporary, is_reversible, stalled }
    }

    /// A member or a taker.
    pub fn pool(&self, id: &str) -> Option<&Member> {
        self.members.iter().chain(&self.takers).find(|pool| pool.id == id)
    }

    /// What to call a member or a taker in a message.
    pub(super) fn part_of(&self, pool: &Member) -> Part {
        match pool.role {
            _ if pool.is_temporary => Part::Temporary,
            _ if self.takers.iter().any(|taker| taker.id == pool.id) => Part::New,
            Role::Incoming if pool.fits || self.goal == Goal::Original => Part::New,
            Role::Incoming => Part::Abandoned,
            // Where pools bear no marks, nothing else says that the one which is left is new.
            Role::Settled if pool.fits && self.goal == Goal::Wanted && self.members.len() == 1 => Part::New,
            Role::Settled | Role::Outgoing => Part::Old,
        }
    }

    /// The members that the cloud is not removing.
    pub(super) fn alive(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.is_deleting)
    }

    /// The member that is to remain, for now: one that fits, else the original, and of equals the lowest id.
    pub(super) fn kept(&self) -> Option<&Member> {
        let candidates = self.alive().filter(|member| !member.is_retired && self.goal != Goal::Removed);
        candidates.min_by_key(|member| {
            (!member.fits, member.fits && member.is_temporary, member.role == Role::Incoming, id_order(&member.id))
        })
    }

    /// Whether the pods that are left have no pool yet to move to.
    pub(super) fn needs_new_pool(&self) -> bool {
        let is_destination = |kept: &Member| kept.fits && (!kept.is_temporary || kept.role == Role::Incoming);
        self.goal != Goal::Removed && !self.kept().is_some_and(is_destination)
    }

    /// The pools that take over from this member. `None` if it goes before its successor comes.
    pub(super) fn successors_of(&self, member: &str) -> Option<&[Member]> {
        match self.goal {
            Goal::Removed => Some(&self.takers),
            Goal::Wanted | Goal::Original => self.kept().filter(|kept| kept.id != member).map(std::slice::from_ref),
        }
    }

    /// How many ready nodes a pool that remains must have.
    pub(super) fn needed(&self, pool: &Member) -> u32 {
        pool.count.max(if pool.role == Role::Incoming && pool.fits { self.target } else { pool.full_count() })
    }

    /// Whether other nodes are there to take the pods when `member` loses this many `nodes`. Under `delete-first` they
    /// are not.
    pub(super) fn has_room_without(&self, member: &Member, nodes: u32) -> bool {
        match (self.successors_of(&member.id), self.kept().filter(|kept| kept.batches.is_some())) {
            (None, _) => false,
            (Some(_), None) => true,
            (Some(_), Some(kept)) => {
                member.count.saturating_sub(nodes) + kept.count >= member.full_count().min(self.needed(kept))
            }
        }
    }

    /// Whether a change in batches has come so far that only a person should send it back. `None` if only the drain
    /// can tell.
    pub(super) fn has_moved_a_batch(&self) -> Option<bool> {
        let old = self.alive().find(|member| member.role == Role::Outgoing && member.batches.is_some())?;
        if self.alive().all(|member| member.id == old.id || member.serves_nothing()) {
            return Some(false);
        }
        (old.count < old.full_count()).then_some(true)
    }
}
