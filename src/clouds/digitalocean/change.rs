//! DigitalOcean's side of a replacement.
//!
//! The old pool is renamed first, so that the new nodes have their final name and label from birth
//! and no two pools ever share a name. The default tag is added before it is removed, so that some
//! pool always has it.

use std::sync::Arc;

use async_trait::async_trait;
use http::Method;

use super::{
    checks,
    cluster::Cluster,
    lineage::Lineage,
    marks::PoolMarks,
    pool::{Form, Pool},
    session::{Session, cluster_path, pool_path},
    spec::{Patch, Spec},
};
use crate::{
    engine::{Action, Aim, Change, Member, Observation, Role},
    problem::Problem,
};

pub const LONGEST_NAME: usize = 55;

pub struct PoolChange {
    pub session: Arc<Session>,
    pub cluster: String,
    pub pool: String,
    pub patch: Patch,
}

pub struct Seen {
    cluster: Cluster,
    lineage: Lineage,
}

impl Seen {
    fn wanted(&self, patch: &Patch) -> Spec {
        let base = self.lineage.shown().true_spec();
        let spec = patch.successor_of(&base, base.count);
        // The autoscaler may be moving load over already; its additions to the new pool stand.
        let successors = self.lineage.members.iter().filter(|pool| {
            pool.role() == Role::Incoming
                && pool.form.spec.has_shape_of(&spec)
                && !pool.marks().retired
                && spec.auto_scale
        });
        match successors.map(|pool| pool.form.spec.count).max() {
            Some(count) => patch.successor_of(&base, count.max(base.count)),
            None => spec,
        }
    }

    fn pool(&self, id: &str) -> &Pool {
        self.lineage.member(id).expect("actions name the members that were observed")
    }

    fn lasting_marks(&self, pool: &Pool) -> PoolMarks {
        PoolMarks { held: self.lineage.is_held(), ..pool.marks().lasting() }
    }

    fn set_aside(&self, pool: &Pool) -> Form {
        let spec = pool.true_spec();
        let marks = PoolMarks { name: Some(spec.name.clone()), ..self.lasting_marks(pool) };
        let name = self.temporary_name(pool, &spec.name);
        Form { spec: Spec { name, ..spec }, marks, has_default_tag: self.lineage.is_default() }
    }

    /// A name that no other pool has. Only marks say whose a pool is, never its name.
    fn temporary_name(&self, pool: &Pool, name: &str) -> String {
        let others =
            || self.cluster.lineages.iter().flat_map(|lineage| &lineage.members).filter(|other| other.id != pool.id);
        let mut candidates = (1..=others().count() + 1).map(|attempt| {
            let suffix = if attempt == 1 { "-old".to_owned() } else { format!("-old{attempt}") };
            let stem: String = name.chars().take(LONGEST_NAME - suffix.len()).collect();
            stem + &suffix
        });
        candidates.find(|candidate| others().all(|other| other.form.spec.name != *candidate)).unwrap_or_default()
    }

    fn created(&self, from: &Pool, wanted: Spec) -> Form {
        let mut marks = self.lasting_marks(from);
        marks.was.push(from.id.clone());
        marks.replaces = Some(from.id.clone());
        marks.default = self.lineage.is_default();
        marks.position = self.cluster.lineages.iter().position(|lineage| lineage.member(&from.id).is_some());
        idle_successor(Form { spec: wanted, marks, has_default_tag: false })
    }

    fn settled(&self, pool: &Pool, wanted: Spec) -> Form {
        Form { spec: wanted, marks: self.lasting_marks(pool), has_default_tag: self.lineage.is_default() }
    }

    /// The form that the pool should have in its present role.
    fn configured(&self, pool: &Pool, wanted: Spec) -> Form {
        match pool.role() {
            Role::Incoming => idle_successor(Form { spec: wanted, ..pool.form.clone() }),
            Role::Settled | Role::Outgoing => self.settled(pool, wanted),
        }
    }
}

/// Raises the lower bound to the count, or the autoscaler would shrink a pool that has no pods yet.
fn idle_successor(mut form: Form) -> Form {
    form.marks.min_nodes = form.spec.auto_scale.then_some(form.spec.min_nodes);
    if form.spec.auto_scale {
        form.spec.min_nodes = form.spec.count;
    }
    form
}

impl PoolChange {
    fn wanted(&self, seen: &Seen, aim: Aim) -> Spec {
        match aim {
            Aim::Wanted => seen.wanted(&self.patch),
            Aim::Original => seen.lineage.shown().true_spec(),
        }
    }

    async fn write(&self, pool: &Pool, form: &Form) -> Result<Option<String>, Problem> {
        self.session.put(&pool_path(&self.cluster, &pool.id), &pool.put_body(form)).await
    }
}

#[async_trait]
impl Change for PoolChange {
    type Seen = Seen;

    async fn look(&self) -> Result<Seen, Problem> {
        let cluster = self.session.look(&self.cluster).await?;
        Ok(Seen { lineage: cluster.existing_pool(&self.pool)?.clone(), cluster })
    }

    fn assess(&self, seen: &Seen, aim: Aim) -> Observation {
        let wanted = self.wanted(seen, aim);
        let members = seen.lineage.members.iter().map(|pool| {
            let form = seen.configured(pool, wanted.clone());
            Member {
                id: pool.id.clone(),
                role: pool.role(),
                retired: pool.marks().retired,
                vanishing: pool.vanishing,
                fits: pool.form.spec.has_shape_of(&wanted),
                configured: pool.form.spec.differences(&form.spec, &seen.cluster.all_tags).is_empty()
                    && pool.marks().min_nodes == form.marks.min_nodes,
                count: pool.form.spec.count,
                ready: pool.ready,
            }
        });
        Observation { members: members.collect(), target: wanted.count }
    }

    async fn check(&self, seen: &Seen) -> Result<(), Problem> {
        checks::new_pool(&self.session, &seen.cluster, &seen.lineage, &self.wanted(seen, Aim::Wanted)).await
    }

    async fn perform(&self, seen: &Seen, aim: Aim, action: &Action) -> Result<Option<String>, Problem> {
        let wanted = self.wanted(seen, aim);
        match action {
            Action::SetAside(id) => self.write(seen.pool(id), &seen.set_aside(seen.pool(id))).await,
            Action::Create { from } => {
                let body = seen.created(seen.pool(from), wanted).create_body();
                let path = format!("{}/node_pools", cluster_path(&self.cluster));
                Ok(self.session.api.call(Method::POST, &path, Some(&body)).await?.request_id())
            }
            Action::Configure(id) => self.write(seen.pool(id), &seen.configured(seen.pool(id), wanted)).await,
            Action::Retire { pool, heir } => {
                let (pool, heir) = (seen.pool(pool), seen.pool(heir));
                if pool.form.has_default_tag && !heir.form.has_default_tag {
                    self.write(heir, &Form { has_default_tag: true, ..heir.form.clone() }).await?;
                }
                let marks = PoolMarks { retired: true, ..pool.marks().clone() };
                self.write(pool, &Form { spec: pool.form.spec.clone(), marks, has_default_tag: false }).await
            }
            Action::Delete(id) => {
                let reply = self.session.api.delete(&pool_path(&self.cluster, id), None).await?;
                Ok(reply.and_then(|reply| reply.request_id()))
            }
            Action::Settle(id) => self.write(seen.pool(id), &seen.settled(seen.pool(id), wanted)).await,
        }
    }
}
