//! What a back end can tell of a cluster's pools by reads alone. [`diagnosis`](super::diagnosis) judges it.

use super::{
    checks::check_new_pool,
    decide::{Nodes, Policy},
    observation::Role,
    outline::{Outline, Overlap},
    replacement::{NewNodes, Replacement},
};
use crate::{
    config::Replace,
    kubernetes::Migration,
    model::{Expected, Finding, Goal, Problem, Shape},
};

pub struct Examination {
    pub allowance: Allowance,
    pub pools: Vec<ExaminedPool>,
}

/// What the token may do, and what the account has room for.
pub struct Allowance {
    pub scopes: Vec<Finding>,
    pub quota: Quota,
}

pub enum Quota {
    /// The account has room for this many more nodes, and the check of a new pool goes by that.
    Free(u64),
    /// Why that cannot be read, as a clause.
    Unknown(&'static str),
}

pub struct ExaminedPool {
    /// As it appears in a message.
    pub label: String,
    pub size: String,
    pub count: u32,
    pub is_settled: bool,
    pub shape: Shape,
    pub expected: Expected,
    /// `None` if the cloud would make the change in place.
    pub rehearsal: Option<Rehearsal>,
}

/// A replacement, as far as it can be taken without a write or a call to Kubernetes.
pub struct Rehearsal {
    /// Whether the cloud could give the new pool, and how. `None` if an unfinished change has made it already.
    pub new_pool: Option<Result<Overlap, Problem>>,
    pub moves: Moves,
}

pub enum Moves {
    /// The change has no need of Kubernetes.
    Nothing,
    /// The new pool was refused before the cloud said what its nodes would be like.
    Unforeseen,
    /// `ready` is how many of the leaving nodes the cloud counts as ready.
    Pods { migration: Migration, ready: u32 },
}

/// `None` if the change takes no new pool. With `is_like_for_like`, the pool is taken to need one although it is as wanted.
pub async fn rehearse<R: Replacement>(
    replacement: &R,
    snapshot: &R::Snapshot,
    is_like_for_like: bool,
    settings: &Replace,
) -> Result<Option<Rehearsal>, Problem> {
    let (mut observation, mut nodes) = (replacement.observe(snapshot, Goal::Wanted), Nodes::default());
    for member in &mut observation.members {
        member.fits &= !is_like_for_like;
    }
    if observation.members.iter().all(|member| member.fits && member.role == Role::Settled) {
        return Ok(None);
    }
    nodes.update(&observation, |pool| replacement.nodes(snapshot, pool));
    let policy = Policy::new(&observation, settings);
    let checked = check_new_pool(replacement, snapshot, &observation, policy).await.transpose();
    nodes.wanted = match &checked {
        None => NewNodes::default(),
        Some(Ok(wanted)) => wanted.clone(),
        Some(Err(_)) if is_like_for_like => {
            let old = observation.members.iter().take(1).flat_map(|old| replacement.nodes(snapshot, &old.id));
            NewNodes { templates: old.map(|nodes| nodes.template).collect(), node_limit: None }
        }
        Some(Err(problem)) => {
            return Ok(Some(Rehearsal { new_pool: Some(Err(problem.clone())), moves: Moves::Unforeseen }));
        }
    };
    let leaving = observation.members.iter().filter(|member| member.may_have_pods() && !member.fits);
    let ready = leaving.map(|member| member.ready).sum();
    let moves = nodes.whole_migration(&observation, policy);
    let moves = moves.map_or(Moves::Nothing, |migration| Moves::Pods { migration, ready });
    let overlap = |new: NewNodes| Outline::new(String::new(), &observation, settings, new.node_limit).overlap;
    Ok(Some(Rehearsal { new_pool: checked.and_then(|outcome| outcome.map(overlap).transpose()), moves }))
}
