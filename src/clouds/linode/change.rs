//! Linode's side of a replacement.

use std::sync::Arc;

use async_trait::async_trait;
use http::Method;

use super::{
    lost_type,
    pool::{Bounds, Lineage, Pool, Settings},
    session::{Place, Session},
};
use crate::{
    clouds::{
        Account,
        common::{
            lineage::{Lineages, Marked},
            marks::PoolMarks,
        },
    },
    config::Strategy,
    engine::{Action, Aim, Change, Observation, Role, require_another_pool, target_count},
    kubernetes::{Kubernetes, PoolNodes, Resources, Selector, Template},
    model::{Code, Object, Problem, shown},
    upstream::segment,
};

const LONGEST_LABEL: usize = 32;
const MOST_NODES_IN_A_CLUSTER: u64 = 250;
const MOST_NODES_IN_AN_ENTERPRISE_CLUSTER: u64 = 500;

pub struct PoolChange {
    pub session: Arc<Session>,
    pub cluster: String,
    pub pool: String,
    /// The request's fields, which are known to parse.
    pub fields: Object,
}

pub struct Seen {
    pub all: Lineages<Pool>,
    pub lineage: Lineage,
}

impl Session {
    pub async fn see(&self, cluster: &str, pool: &str) -> Result<Seen, Problem> {
        let all = self.look(cluster).await?;
        Ok(Seen { lineage: all.existing(pool)?.clone(), all })
    }

    pub async fn write(
        &self,
        cluster: &str,
        pool: &Pool,
        wanted: &Settings,
        marks: &PoolMarks,
    ) -> Result<Option<String>, Problem> {
        let body = pool.put_body(wanted, marks);
        Ok(self.api.call(Method::PUT, &Place::beta(cluster).pool(&pool.id), Some(&body)).await?.request_id())
    }

    pub async fn freeze(&self, cluster: &str, pool: &Pool) -> Result<Option<String>, Problem> {
        let (bounds, count) = (pool.true_settings().autoscaler, pool.count());
        let marks = PoolMarks {
            min_nodes: bounds.map(|bounds| bounds.min),
            max_nodes: bounds.map(|bounds| bounds.max),
            ..pool.marks().clone()
        };
        self.write(
            cluster,
            pool,
            &Settings { autoscaler: Some(Bounds { min: count, max: count }), ..pool.settings.clone() },
            &marks,
        )
        .await
    }

    pub async fn retire(&self, cluster: &str, pool: &Pool) -> Result<Option<String>, Problem> {
        pool.require_unlocked()?;
        self.write(cluster, pool, &pool.settings, &PoolMarks { retired: true, ..pool.marks().clone() }).await
    }

    pub async fn delete(&self, cluster: &str, pool: &str) -> Result<Option<String>, Problem> {
        Ok(self.api.delete(&Place::beta(cluster).pool(pool), None).await?.and_then(|reply| reply.request_id()))
    }
}

pub fn selector(pool: &str) -> Selector {
    Selector::Label("lke.linode.com/pool-id", pool.to_owned())
}

pub fn nodes(pool: &Pool) -> Vec<PoolNodes> {
    vec![PoolNodes { selector: selector(&pool.id), template: pool.settings.template() }]
}

/// Raises the lower bound to the count, or the autoscaler would shrink a pool that has no pods yet.
pub fn idle_successor(mut settings: Settings, marks: PoolMarks) -> (Settings, PoolMarks) {
    let min_nodes = settings.autoscaler.as_mut().map(|bounds| std::mem::replace(&mut bounds.min, settings.count));
    (settings, PoolMarks { min_nodes, max_nodes: None, ..marks })
}

/// The settings and marks that the pool should have in its present role.
fn configured(lineage: &Lineage, pool: &Pool, wanted: Settings) -> (Settings, PoolMarks) {
    match pool.role() {
        Role::Incoming => idle_successor(wanted, pool.marks().clone()),
        Role::Settled | Role::Outgoing => (wanted, lineage.settled_marks(pool)),
    }
}

impl PoolChange {
    fn wanted(&self, lineage: &Lineage, aim: Aim) -> Settings {
        let base = lineage.shown().true_settings();
        let Some(wanted) = base.with(&self.fields).ok().filter(|_| aim == Aim::Wanted) else { return base };
        let live = lineage.autoscaled_count(|pool| self.fits(pool, &wanted));
        self.for_successor(wanted, live)
    }

    /// The `wanted` settings, for a pool that is to take over from one with `live` nodes.
    pub fn for_successor(&self, mut wanted: Settings, live: u32) -> Settings {
        if let Some(bounds) = wanted.autoscaler {
            wanted.count = target_count(live, self.fields.get("count").ok().flatten(), Some(bounds.min..=bounds.max));
        }
        lost_type::align_tag(&mut wanted);
        wanted
    }

    /// The cloud may encrypt a new pool's disks unasked, which loses nothing.
    fn fits(&self, pool: &Pool, wanted: &Settings) -> bool {
        let is_welcome =
            |field| field == "disk_encryption" && !self.fields.has(field) && pool.raw.value(field) == "enabled";
        pool.settings.reshaped_by(wanted).all(is_welcome)
    }
}

#[async_trait]
impl Change for PoolChange {
    type Seen = Seen;

    async fn look(&self) -> Result<Seen, Problem> {
        self.session.see(&self.cluster, &self.pool).await
    }

    fn assess(&self, seen: &Seen, aim: Aim) -> Observation {
        let wanted = self.wanted(&seen.lineage, aim);
        seen.lineage.observation(wanted.count, |pool| {
            let (settings, marks) = configured(&seen.lineage, pool, wanted.clone());
            pool.as_member(
                self.fits(pool, &wanted),
                pool.settings.matches(&settings)
                    && (pool.marks().min_nodes, pool.marks().max_nodes) == (marks.min_nodes, None),
            )
        })
    }

    async fn check(&self, seen: &Seen, strategy: Strategy) -> Result<Vec<Template>, Problem> {
        seen.lineage.members.iter().try_for_each(Pool::require_unlocked)?;
        let wanted = self.wanted(&seen.lineage, Aim::Wanted);
        if wanted.autoscaler.is_some_and(|bounds| bounds.min == 0 || bounds.min > bounds.max) {
            return Err(Problem::new(Code::InvalidChange, "`autoscaler.min` must be from 1 to `autoscaler.max`"));
        }
        let node_type = wanted.other.value("type");
        let name = node_type.as_str().unwrap_or_default();
        let (type_path, cluster_path) =
            (format!("/v4/linode/types/{}", segment(name)), Place::beta(&self.cluster).path());
        let (offered, cluster) =
            tokio::try_join!(self.session.api.find(&type_path), self.session.api.get(&cluster_path))?;
        let offered =
            offered.map(|reply| reply.object()).transpose()?.filter(|offered| offered.value("id") == node_type);
        let Some(offered) = offered else {
            let reason = format!("Linode offers no type {}; `linode-cli linodes types` lists them", shown(&node_type));
            return Err(Problem::new(Code::UnknownSize, reason));
        };

        let is_enterprise = cluster.object()?.value("tier") == "enterprise";
        let most = if is_enterprise { MOST_NODES_IN_AN_ENTERPRISE_CLUSTER } else { MOST_NODES_IN_A_CLUSTER };
        // Pools from an earlier attempt go before the new one comes.
        let leaves = |pool: &Pool| {
            seen.lineage.hides(&pool.id) || (strategy == Strategy::DeleteFirst && pool.id == seen.lineage.shown().id)
        };
        let staying: u64 = seen.all.pools().filter(|pool| !leaves(pool)).map(|pool| u64::from(pool.count())).sum();
        if !is_enterprise {
            require_another_pool(strategy, seen.all.len())?;
        }
        if wanted.count == 0 && !is_enterprise {
            return Err(Problem::new(Code::InvalidChange, "`count` must be at least 1"));
        }
        if staying + u64::from(wanted.count) > most {
            let reason = format!(
                "{} new nodes beside the {staying} there would pass the cluster's limit of {most}; shrink a pool first",
                wanted.count
            );
            return Err(Problem::new(Code::NoQuota, reason));
        }
        let capacity = Resources::of_machine(offered.whole_number("vcpus"), offered.whole_number("memory"));
        Ok(vec![Template { capacity, ..wanted.template() }])
    }

    async fn perform(&self, seen: &Seen, aim: Aim, action: &Action) -> Result<Option<String>, Problem> {
        let (session, cluster, lineage) = (&self.session, &self.cluster, &seen.lineage);
        let wanted = self.wanted(lineage, aim);
        let (pool, (settings, marks)) = match action {
            Action::Create { from } => {
                let (settings, marks) = idle_successor(wanted, lineage.incoming_marks(lineage.named(from)));
                let body = settings.create_body(&marks);
                return Ok(session
                    .api
                    .call(Method::POST, &Place::beta(cluster).pools(), Some(&body))
                    .await?
                    .request_id());
            }
            Action::Freeze(pool) => return session.freeze(cluster, lineage.named(pool)).await,
            Action::Retire { pool, .. } => return session.retire(cluster, lineage.named(pool)).await,
            Action::Delete(pool) => return session.delete(cluster, pool).await,
            Action::SetAside(id) => {
                let pool = lineage.named(id);
                let mut settings = pool.true_settings();
                // Whether labels must be unique is not documented.
                if !pool.name().is_empty() {
                    settings.other.set("label", seen.all.temporary_name(pool, LONGEST_LABEL));
                }
                (pool, (settings, lineage.outgoing_marks(pool)))
            }
            Action::Configure(id) => (lineage.named(id), configured(lineage, lineage.named(id), wanted)),
            Action::Settle(id) => (lineage.named(id), (wanted, lineage.settled_marks(lineage.named(id)))),
        };
        session.write(cluster, pool, &settings, &marks).await
    }

    fn successor(&self, seen: &Seen) -> Object {
        self.wanted(&seen.lineage, Aim::Wanted).create_body(&PoolMarks::default())
    }

    fn kubernetes(&self) -> Kubernetes {
        self.session.kubernetes(&self.cluster)
    }

    fn nodes(&self, seen: &Seen, member: &str) -> Vec<PoolNodes> {
        nodes(seen.lineage.named(member))
    }
}
