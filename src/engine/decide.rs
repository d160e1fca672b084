//! The next step of a replacement, from what the cloud shows and nothing else.
//!
//! There is no stored position in a plan, so a first run, a resumed one and a rollback are the same
//! question: which pool should remain, and what stands between here and that?

use std::fmt;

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
    pub count: u32,
    pub ready: u32,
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
    /// Pass on to `heir` whatever only one pool may bear, then mark `pool` as retired.
    Retire {
        pool: String,
        heir: String,
    },
    Delete(String),
    /// Give the one remaining pool its wanted fields and clear its marks.
    Settle(String),
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SetAside(pool) => write!(formatter, "set aside pool {pool}"),
            Self::Create { from } => write!(formatter, "create the successor of pool {from}"),
            Self::Configure(pool) => write!(formatter, "update new pool {pool}"),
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
}

pub fn next_step(observation: &Observation) -> Step {
    let alive: Vec<_> = observation.members.iter().filter(|member| !member.vanishing).collect();
    let candidates = alive.iter().filter(|member| !member.retired);
    let Some(kept) =
        candidates.min_by_key(|member| (!member.fits, member.role == Role::Incoming, id_order(&member.id)))
    else {
        return match alive[..] {
            [] => Step::Lost,
            [last] => Step::Act(Action::SetAside(last.id.clone())),
            _ => Step::Contested,
        };
    };

    // Even one of the wrong shape: once the old pool is gone, this is where its fields come from.
    if kept.role == Role::Incoming && !kept.configured {
        return Step::Act(Action::Configure(kept.id.clone()));
    }
    let is_successor = kept.role == Role::Incoming && kept.fits;
    let needed = if is_successor { kept.count.max(observation.target) } else { kept.count };
    let is_ready = kept.ready >= needed;

    let others: Vec<_> = alive.iter().filter(|member| member.id != kept.id).collect();
    let serves_nothing = |member: &Member| member.role == Role::Incoming && member.ready == 0;
    if let Some(other) = others.iter().find(|other| is_ready || serves_nothing(other)) {
        let pool = other.id.clone();
        return Step::Act(match other.role {
            _ if other.retired => Action::Delete(pool),
            Role::Settled => Action::SetAside(pool),
            Role::Outgoing | Role::Incoming => Action::Retire { pool, heir: kept.id.clone() },
        });
    }
    if !is_ready && (is_successor || !others.is_empty()) {
        return Step::AwaitReady { pool: kept.id.clone(), ready: kept.ready, needed };
    }
    // A vanishing pool may still hold a name and quota.
    if let Some(vanishing) = observation.members.iter().find(|member| member.vanishing) {
        return Step::AwaitGone(vanishing.id.clone());
    }

    let pool = kept.id.clone();
    match (kept.fits, kept.role) {
        (true, Role::Settled) if kept.configured => Step::Done,
        (true, _) => Step::Act(Action::Settle(pool)),
        (false, Role::Outgoing) => Step::Act(Action::Create { from: pool }),
        (false, _) => Step::Act(Action::SetAside(pool)),
    }
}

#[cfg(test)]
mod tests;
