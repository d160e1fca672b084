//! DELETE of a pool.
//!
//! To change a pool's type, `linode_lke_cluster` creates a new pool and deletes the old one at once,
//! and only then waits. Its DELETE is therefore made the second half of a replacement.

use std::sync::Arc;

use async_trait::async_trait;
use http::StatusCode;

use super::{
    change,
    pool::{Lineage, Pool},
    session::{self, Place, Session},
};
use crate::{
    clouds::{
        Account,
        common::{
            lineage::{Lineages, Marked},
            session::Subject,
        },
    },
    config::Strategy,
    engine::{self, Action, Aim, Change, Failure, Member, Observation, Operation, Role, id_order},
    kubernetes::{Kubernetes, PoolNodes, Template},
    model::{Code, NOTHING_CHANGED, Object, Problem},
    proxy::{Exchange, Handled, json_response},
};

pub async fn handle(session: &Arc<Session>, mut exchange: Exchange, place: Place<'_>, id: &str) -> Handled {
    let all = session::peek(&session.api, Place::beta(place.cluster)).await?;
    let Some(lineage) = all.find(id)?.filter(|lineage| !lineage.hides(id)) else {
        return Ok(exchange.forward().await?);
    };
    let agent = exchange.user_agent();
    let is_cluster_resource = agent.contains("terraform-provider-linode/") && agent.contains("terraform-plugin-sdk/");
    let successors = if is_cluster_resource { successors(&all, lineage) } else { Vec::new() };
    if successors.is_empty() && lineage.is_settled() {
        place.redirect(&mut exchange, id, lineage.shown(), "")?;
        return Ok(exchange.forward().await?);
    }

    exchange.require_unsigned()?;
    lineage.members.iter().try_for_each(Pool::require_unlocked).map_err(|problem| problem.and(NOTHING_CHANGED))?;
    let request = format!("delete after {successors:?}").into();
    let subject = Subject { cluster: place.cluster, pool: Some(id), summary: format!("delete pool {id}"), request };
    let (cluster, pool) = (place.cluster.to_owned(), id.to_owned());
    let work = |session, operation| async move {
        Retirement { session, cluster, pool, successors }.carry_out(&operation).await
    };
    session.operate(subject, work).await?;
    Ok(json_response(StatusCode::OK, &Object::default()))
}

/// Any pool that is newer may be what takes over. Ids rise, and this needs no memory of the POST,
/// so it also holds when a later apply sends the DELETE alone.
fn successors(all: &Lineages<Pool>, old: &Lineage) -> Vec<String> {
    let oldest = old.ids().map(id_order).min();
    let newer = all.iter().filter(|other| other.ids().map(id_order).min() > oldest);
    newer.map(|other| other.shown().id.clone()).collect()
}

struct Retirement {
    session: Arc<Session>,
    cluster: String,
    pool: String,
    successors: Vec<String>,
}

struct Seen {
    old: Option<Lineage>,
    /// The successor that lacks the most nodes.
    laggard: Pool,
}

impl Retirement {
    async fn carry_out(&self, operation: &Operation) -> Result<(), Failure> {
        if !self.successors.is_empty() {
            return engine::replace(self, operation).await.map_err(|mut failure| {
                if failure.problem.code == Code::NotReady {
                    failure.problem = failure.problem.and("To delete it regardless, use `linode-cli lke pool-delete`");
                }
                failure
            });
        }
        // The shown pool goes last, so that a failure never brings a hidden one to light.
        let all = self.session.look(&self.cluster).await?;
        for pool in all.find(&self.pool)?.iter().flat_map(|lineage| lineage.members.iter().rev()) {
            operation
                .record(&format!("delete pool {}", pool.id), self.session.delete(&self.cluster, &pool.id).await?)
                .await;
        }
        Ok(())
    }
}

#[async_trait]
impl Change for Retirement {
    type Seen = Seen;

    const IS_REMOVAL: bool = true;

    async fn look(&self) -> Result<Seen, Problem> {
        let all = self.session.look(&self.cluster).await?;
        let present = self.successors.iter().filter_map(|id| all.find(id).ok().flatten()).map(Lineage::shown);
        let laggard = present.max_by_key(|pool| pool.count().saturating_sub(pool.ready()));
        let laggard = laggard.ok_or_else(|| Problem::new(Code::Conflict, "the pool that was to take over is gone"))?;
        Ok(Seen { old: all.find(&self.pool)?.cloned(), laggard: laggard.clone() })
    }

    fn assess(&self, seen: &Seen, aim: Aim) -> Observation {
        let old = || seen.old.iter().flat_map(|lineage| &lineage.members);
        // The client made the new pool, and manages it: it is waited for, and never touched.
        let kept = |pool: &Pool, role| Member { role, retired: false, ..pool.as_member(true, true) };
        let members = match (aim, &seen.old) {
            (Aim::Original, Some(lineage)) => {
                let is_frozen = lineage.shown().marks().max_nodes.is_some();
                vec![kept(lineage.shown(), if is_frozen { Role::Outgoing } else { Role::Settled })]
            }
            (_, None) => vec![kept(&seen.laggard, Role::Settled)],
            (Aim::Wanted, Some(_)) => {
                let outgoing = old().map(|pool| Member { role: Role::Outgoing, ..pool.as_member(false, true) });
                outgoing.chain([kept(&seen.laggard, Role::Incoming)]).collect()
            }
        };
        let reversible = seen.old.is_some() && old().all(|pool| !pool.marks().retired);
        Observation { members, target: seen.laggard.count(), reversible, stalled: None }
    }

    async fn check(&self, _: &Seen, _: Strategy) -> Result<Vec<Template>, Problem> {
        Ok(Vec::new())
    }

    async fn perform(&self, seen: &Seen, _: Aim, action: &Action) -> Result<Option<String>, Problem> {
        match (action, &seen.old) {
            (Action::Retire { pool, .. }, Some(old)) => self.session.retire(&self.cluster, old.named(pool)).await,
            (Action::Freeze(pool), Some(old)) => self.session.freeze(&self.cluster, old.named(pool)).await,
            (Action::Settle(id), Some(old)) => {
                let pool = old.named(id);
                self.session.write(&self.cluster, pool, &pool.true_settings(), &old.settled_marks(pool)).await
            }
            (Action::Delete(pool), _) => self.session.delete(&self.cluster, pool).await,
            _ => unreachable!("`assess` always shows a pool that fits and needs nothing"),
        }
    }

    fn successor(&self, seen: &Seen) -> Object {
        seen.laggard.fields()
    }

    fn kubernetes(&self) -> Kubernetes {
        self.session.kubernetes(&self.cluster)
    }

    fn nodes(&self, seen: &Seen, member: &str) -> Vec<PoolNodes> {
        change::nodes(seen.old.as_ref().and_then(|old| old.member(member)).unwrap_or(&seen.laggard))
    }
}
