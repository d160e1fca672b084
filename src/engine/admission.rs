//! The checks before a replacement's first write. They write nothing.

use super::{Aim, Change, Observation, Outline, Role, decide::Nodes};
use crate::{
    config::{Replace, Strategy},
    kubernetes::{Drainer, Migration, Prospect},
    model::{Code, Problem},
};

/// Makes the checks that [`replace`](super::replace) would begin with, and says what it would do.
pub async fn preview(change: &impl Change, summary: &str, settings: &Replace) -> Result<Outline, Problem> {
    let checks = async {
        let seen = change.look().await?;
        let observation = change.assess(&seen, Aim::Wanted);
        let mut nodes =
            Nodes { by_member: super::change::nodes_by_member(change, &seen, &observation), wanted: Vec::new() };
        let mut drainer = Drainer::new(change.kubernetes(), settings);
        let workloads = admit(change, &seen, &observation, &mut nodes, drainer.as_mut(), settings.strategy).await?;
        Ok(Outline { workloads, ..Outline::new(summary.to_owned(), &observation, None, settings) })
    };
    checks.await.map_err(|problem: Problem| problem.during(format!("cannot {summary}")))
}

/// Refuses a new pool that the cloud could not give, or that the pods could not move to. Puts what that
/// pool will be like into `nodes`, and returns what the move will do to each workload.
pub(super) async fn admit<C: Change>(
    change: &C,
    seen: &C::Seen,
    observation: &Observation,
    nodes: &mut Nodes,
    drainer: Option<&mut Drainer>,
    strategy: Strategy,
) -> Result<Vec<Prospect>, Problem> {
    if observation.needs_new_pool() {
        nodes.wanted = change.check(seen, strategy).await?;
    }
    let may_be_cordoned =
        observation.kept().is_some_and(|kept| kept.fits && kept.role != Role::Settled && kept.may_have_pods());
    match (drainer, nodes.whole_migration(observation)) {
        (Some(drainer), Some(migration)) => forecast(drainer, &[migration]).await,
        (None, _) if may_be_cordoned => {
            let advice = "`poolshim ops abort CLOUD CLUSTER` lifts them, once it may use the Kubernetes API";
            tracing::warn!(advice, "any cordons from an earlier try stay");
            Ok(Vec::new())
        }
        _ => Ok(Vec::new()),
    }
}

/// Refuses moves that could not be made, or would lose pods or data, or says what they will do to each workload.
pub async fn forecast(drainer: &mut Drainer, migrations: &[Migration]) -> Result<Vec<Prospect>, Problem> {
    let checks = async {
        drainer.follow().await?;
        let prospects = migrations.iter().map(|migration| drainer.look(|view| view.forecast(migration)));
        Ok(prospects.collect::<Result<Vec<_>, _>>()?.concat())
    };
    let outcome: Result<_, Problem> = checks.await;
    outcome.map_err(|problem| if problem.code == Code::CannotDrain { problem.and(drainer.advice()) } else { problem })
}
