//! The next step of a replacement, from what the cloud and Kubernetes show and nothing else.
//!
//! There is no stored position in a plan, so a first run, a resumed one and a rollback are the same
//! question: which pool should remain, and what stands between here and that?

mod pods;

use std::fmt;

pub use self::pods::{Decision, Nodes, decide, goes_back, with_joined_nodes};

/// The pools that together stand for the one pool the client knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observation {
    pub members: Vec<Member>,
    /// How many ready nodes a new pool needs before the old one may go.
    pub target: u32,
    /// Whether the original pool can still be kept. Retiring it is the point of no return.
    pub reversible: bool,
    /// Why waiting for nodes is of no use, if the cloud says so.
    pub stalled: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about one pool")]
pub struct Member {
    pub id: String,
    pub role: Role,
    /// Marked for deletion. A DELETE may be on its way, so the pool is no longer relied upon.
    pub retired: bool,
    /// The cloud is removing it.
    pub vanishing: bool,
    /// Its immutable fields are the wanted ones.
    pub fits: bool,
    /// Its mutable fields are the wanted ones.
    pub configured: bool,
    /// An autoscaler may add nodes to it.
    pub autoscales: bool,
    pub count: u32,
    pub ready: u32,
    /// Why Kubernetes cannot use enough of its nodes, if the cloud calls them ready.
    pub unjoined: Option<String>,
}

impl Member {
    /// A pool that the cloud has retired by emptying it, or is removing, is past draining. Otherwise only
    /// Kubernetes can tell: the cloud may count no ready node while pods serve.
    pub fn may_have_pods(&self) -> bool {
        self.count > 0 && !self.vanishing
    }
}

/// How this run goes about it.
#[derive(Clone, Copy, Default)]
pub struct Policy<'a> {
    pub drains: bool,
    pub deletes_first: bool,
    /// The pool that this run has deleted first. Nothing on the cloud says so.
    pub deleted: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Bears no mark of a replacement under way.
    Settled,
    /// Marked as about to be replaced.
    Outgoing,
    /// Created by poolshim to replace another.
    Incoming,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Act(Action),
    AwaitReady {
        pool: String,
        ready: u32,
        needed: u32,
    },
    AwaitGone(String),
    Done,
    /// No pool is left to work from.
    Lost,
    /// Processes that share no journal have each retired the pool that the other meant to keep.
    Contested,
}

/// One write. Each but `Create` can be repeated without harm.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Mark the pool as outgoing, and free whatever its successor needs, such as its name.
    SetAside(String),
    /// Create the incoming pool, marked from birth, at the target count.
    Create {
        from: String,
    },
    /// Bring the incoming pool's mutable fields up to date.
    Configure(String),
    /// Pin the autoscaler's bounds to the count, or it would answer the drain with new nodes.
    Freeze(String),
    /// Pass on to `heir` whatever only one pool may bear, then mark `pool` as retired. It is its own
    /// heir if it goes first.
    Retire {
        pool: String,
        heir: String,
    },
    Delete(String),
    /// Give the one remaining pool its wanted fields and clear its marks.
    Settle(String),
}

impl Action {
    /// The pool that may lose its nodes by it.
    pub fn removes(&self) -> Option<&String> {
        match self {
            Self::Retire { pool, .. } | Self::Delete(pool) => Some(pool),
            _ => None,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SetAside(pool) => write!(formatter, "set aside pool {pool}"),
            Self::Create { from } => write!(formatter, "create the successor of pool {from}"),
            Self::Configure(pool) => write!(formatter, "update new pool {pool}"),
            Self::Freeze(pool) => write!(formatter, "stop autoscaling pool {pool}"),
            Self::Retire { pool, heir } if pool == heir => write!(formatter, "retire pool {pool}"),
            Self::Retire { pool, heir } => write!(formatter, "retire pool {pool} in favour of {heir}"),
            Self::Delete(pool) => write!(formatter, "delete pool {pool}"),
            Self::Settle(pool) => write!(formatter, "settle pool {pool}"),
        }
    }
}

/// Orders ids alike in every process, numeric ones by value.
pub fn id_order(id: &str) -> (usize, &str) {
    (id.len(), id)
}

impl Observation {
    pub fn needs_new_pool(&self) -> bool {
        !self.members.iter().any(|member| member.fits && !member.retired && !member.vanishing)
    }

    pub fn member(&self, id: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    /// The pool that is to remain, for now.
    pub(super) fn kept(&self) -> Option<&Member> {
        let candidates = self.members.iter().filter(|member| !member.vanishing && !member.retired);
        candidates.min_by_key(|member| (!member.fits, member.role == Role::Incoming, id_order(&member.id)))
    }

    /// The pool that takes over from this one.
    pub fn heir_of(&self, pool: &str) -> Option<&Member> {
        self.kept().filter(|kept| kept.id != pool)
    }

    /// How many ready nodes the pool that remains must have.
    pub fn needed(&self, kept: &Member) -> u32 {
        if kept.role == Role::Incoming && kept.fits { kept.count.max(self.target) } else { kept.count }
    }
}

/// The next step on the cloud. [`decide`] puts the pods' steps before it.
pub fn next_step(observation: &Observation, policy: Policy) -> Step {
    let alive: Vec<_> = observation.members.iter().filter(|member| !member.vanishing).collect();
    let vanishing =
        observation.members.iter().find(|member| member.vanishing).map(|member| Step::AwaitGone(member.id.clone()));
    let Some(kept) = observation.kept() else {
        return match (&alive[..], policy.deleted) {
            ([], None) => vanishing.filter(|_| policy.deletes_first).unwrap_or(Step::Lost),
            ([], Some(from)) => vanishing.unwrap_or_else(|| Step::Act(Action::Create { from: from.to_owned() })),
            ([last], _) if policy.deletes_first && !last.fits => Step::Act(Action::Delete(last.id.clone())),
            ([last], _) => Step::Act(Action::SetAside(last.id.clone())),
            _ => Step::Contested,
        };
    };
    let retire = |pool: &Member| {
        if policy.drains && pool.autoscales && pool.may_have_pods() {
            return Action::Freeze(pool.id.clone());
        }
        Action::Retire { pool: pool.id.clone(), heir: kept.id.clone() }
    };

    // Even one of the wrong shape: once the old pool is gone, this is where its fields come from.
    if kept.role == Role::Incoming && !kept.configured {
        return Step::Act(Action::Configure(kept.id.clone()));
    }
    let is_successor = kept.fits && (kept.role == Role::Incoming || policy.deleted.is_some());
    let needed = observation.needed(kept);
    let is_ready = kept.ready >= needed;

    let others: Vec<_> = alive.iter().filter(|member| member.id != kept.id).collect();
    let serves_nothing = |member: &Member| member.role == Role::Incoming && member.ready == 0;
    if let Some(other) = others.iter().find(|other| is_ready || serves_nothing(other)) {
        let pool = other.id.clone();
        return Step::Act(match other.role {
            _ if other.retired => Action::Delete(pool),
            Role::Settled => Action::SetAside(pool),
            Role::Outgoing | Role::Incoming => retire(other),
        });
    }
    if !is_ready && (is_successor || !others.is_empty()) {
        return Step::AwaitReady { pool: kept.id.clone(), ready: kept.ready, needed };
    }
    // A vanishing pool may still hold a name and quota.
    if let Some(wait) = vanishing {
        return wait;
    }

    let pool = kept.id.clone();
    match (kept.fits, kept.role) {
        (true, Role::Settled) if kept.configured => Step::Done,
        (true, _) => Step::Act(Action::Settle(pool)),
        (false, Role::Outgoing) if policy.deletes_first => Step::Act(retire(kept)),
        (false, Role::Outgoing) => Step::Act(Action::Create { from: pool }),
        (false, _) => Step::Act(Action::SetAside(pool)),
    }
}

#[cfg(test)]
mod tests;
