//! The checks before a replacement's first write. They write nothing.

use super::{
    decide::{Nodes, Policy, next_batch},
    observation::{Observation, Role},
    outline::Outline,
    replacement::{NewNodes, Replacement},
};
use crate::{
    config::{Replace, Strategy},
    kubernetes::{Drainer, Migration, Prospect},
    model::{Code, Goal, Problem},
};

/// For a failure that a lack of quota may be behind, on a cloud that can replace a pool in batches.
pub const SURGE_HINT: &str = "If the account is short of quota, set `replace.max_surge` to the number of nodes that it has room for, less any by \
     which this change raises the count";

/// Makes the checks that [`carry_out`](super::carry_out) would begin with, and says what it would do.
pub async fn preview(replacement: &impl Replacement, summary: &str, settings: &Replace) -> Result<Outline, Problem> {
    let checks = async {
        let snapshot = replacement.look().await?;
        let (observation, mut nodes) = (replacement.observe(&snapshot, Goal::Wanted), Nodes::default());
        nodes.update(&observation, |pool| replacement.nodes(&snapshot, pool));
        let mut drainer = Drainer::new(replacement.kubernetes(), settings);
        let policy = Policy::new(&observation, settings);
        let workloads = check(replacement, &snapshot, &observation, policy, &mut nodes, drainer.as_mut()).await?;
        let goes_first = policy.deletes_first && observation.needs_new_pool();
        let workloads =
            if goes_first { workloads.into_iter().map(Prospect::with_no_new_nodes).collect() } else { workloads };
        let outline = Outline::new(summary.to_owned(), &observation, settings, nodes.wanted.node_limit);
        Ok(Outline { workloads, ..outline })
    };
    checks.await.map_err(|problem: Problem| problem.during(format!("cannot {summary}")).before_any_write())
}

/// Refuses a new pool that the cloud could not give, or that the pods could not move to. Puts what that
/// pool will be like into `nodes`, and returns what the move will do to each workload.
pub(super) async fn check<R: Replacement>(
    replacement: &R,
    snapshot: &R::Snapshot,
    observation: &Observation,
    policy: Policy<'_>,
    nodes: &mut Nodes,
    drainer: Option<&mut Drainer>,
) -> Result<Vec<Prospect>, Problem> {
    if let Some(wanted) = check_new_pool(replacement, snapshot, observation, policy).await? {
        nodes.wanted = wanted;
    }
    let may_be_cordoned =
        observation.kept().is_some_and(|kept| kept.fits && kept.role != Role::Settled && kept.may_have_pods());
    match (drainer, nodes.whole_migration(observation, policy)) {
        (Some(drainer), Some(migration)) => {
            let prospects = forecast(drainer, &[migration]).await?;
            // Each node must be found in Kubernetes when its batch comes.
            if let Some(old) = observation.kept().filter(|_| nodes.wanted.node_limit.is_some()) {
                drainer.look(|view| next_batch(old, old.nodes.len(), view, nodes))?;
            }
            Ok(prospects)
        }
        (None, _) if may_be_cordoned => {
            let advice = "`poolshim ops abort CLOUD CLUSTER` lifts them, once it may use the Kubernetes API";
            tracing::warn!(advice, "any cordons from an earlier try stay");
            Ok(Vec::new())
        }
        _ => Ok(Vec::new()),
    }
}

/// Refuses a new pool that the cloud could not give, or says what its nodes will be like. `None` if none is needed.
pub(super) async fn check_new_pool<R: Replacement>(
    replacement: &R,
    snapshot: &R::Snapshot,
    observation: &Observation,
    policy: Policy<'_>,
) -> Result<Option<NewNodes>, Problem> {
    let Some(new_pool) = policy.new_pool.filter(|_| observation.needs_new_pool()) else { return Ok(None) };
    let goes_first = policy.deletes_first && !observation.members.is_empty();
    let strategy = if goes_first { Strategy::DeleteFirst } else { Strategy::Surge };
    replacement.check(snapshot, new_pool, strategy).await.map(Some)
}

/// Refuses moves that could not be made, or would lose pods or data, or says what they will do to each workload.
pub async fn forecast(drainer: &mut Drainer, migrations: &[Migration]) -> Result<Vec<Prospect>, Problem> {
    let checks = async {
        drainer.follow().await?;
        let prospects = migrations.iter().map(|migration| drainer.look(|view| view.forecast(migration)));
        Ok(prospects.collect::<Result<Vec<_>, _>>()?.concat())
    };
    let outcome: Result<_, Problem> = checks.await;
    outcome.map_err(|problem| if problem.code == Code::CannotDrain { problem.hint(drainer.advice()) } else { problem })
}

/// For a cloud that keeps a cluster's last pool. The cluster has this many `pools`.
pub fn require_another_pool(strategy: Strategy, pools: usize) -> Result<(), Problem> {
    if strategy == Strategy::DeleteFirst && pools <= 1 {
        let reason = "`strategy = \"delete-first\"` cannot delete a cluster's only pool; add another, or use `surge`";
        return Err(Problem::new(Code::InvalidChange, reason));
    }
    Ok(())
}
