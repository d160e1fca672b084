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
    pool::{Form, Pool},
    session::{Session, cluster_path, pool_path},
    spec::{Patch, Spec},
};
use crate::{
    clouds::{
        Account,
        common::{lineage::Marked, marks::PoolMarks},
    },
    config::Strategy,
    engine::{Action, Aim, Change, Observation, Role},
    kubernetes::{Kubernetes, PoolNodes, Selector, Template},
    model::{Object, Problem},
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
        if !spec.auto_scale {
            return spec;
        }
        patch.successor_of(&base, self.lineage.autoscaled_count(|pool| pool.form.spec.has_shape_of(&spec)))
    }

    fn pool(&self, id: &str) -> &Pool {
        self.lineage.named(id)
    }

    fn set_aside(&self, pool: &Pool) -> Form {
        let spec = Spec { name: self.cluster.lineages.temporary_name(pool, LONGEST_NAME), ..pool.true_spec() };
        Form { spec, marks: self.lineage.outgoing_marks(pool), has_default_tag: self.lineage.is_default() }
    }

    fn created(&self, from: &Pool, wanted: Spec) -> Form {
        let marks = PoolMarks { default: self.lineage.is_default(), ..self.lineage.incoming_marks(from) };
        idle_successor(Form { spec: wanted, marks, has_default_tag: false })
    }

    fn settled(&self, pool: &Pool, wanted: Spec) -> Form {
        Form { spec: wanted, marks: self.lineage.settled_marks(pool), has_default_tag: self.lineage.is_default() }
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
pub fn idle_successor(mut form: Form) -> Form {
    (form.marks.min_nodes, form.marks.max_nodes) = (form.spec.auto_scale.then_some(form.spec.min_nodes), None);
    if form.spec.auto_scale {
        form.spec.min_nodes = form.spec.count;
    }
    form
}

pub fn selector(pool: &str) -> Selector {
    Selector::Label("doks.digitalocean.com/node-pool-id", pool.to_owned())
}

fn frozen(pool: &Pool) -> Form {
    let (mut form, Spec { min_nodes, max_nodes, count, .. }) = (pool.form.clone(), pool.true_spec());
    (form.marks.min_nodes, form.marks.max_nodes) = (Some(min_nodes), Some(max_nodes));
    (form.spec.min_nodes, form.spec.max_nodes) = (count, count);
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
        Ok(Seen { lineage: cluster.lineages.existing(&self.pool)?.clone(), cluster })
    }

    fn assess(&self, seen: &Seen, aim: Aim) -> Observation {
        let wanted = self.wanted(seen, aim);
        seen.lineage.observation(wanted.count, |pool| {
            let form = seen.configured(pool, wanted.clone());
            let configured = pool.form.spec.differences(&form.spec, &seen.cluster.all_tags).is_empty()
                && (pool.marks().min_nodes, pool.marks().max_nodes) == (form.marks.min_nodes, None);
            pool.as_member(pool.form.spec.has_shape_of(&wanted), configured)
        })
    }

    async fn check(&self, seen: &Seen, strategy: Strategy) -> Result<Vec<Template>, Problem> {
        let wanted = self.wanted(seen, Aim::Wanted);
        let capacity = checks::new_pool(&self.session, &seen.cluster, &seen.lineage, &wanted, strategy).await?;
        Ok(vec![Template { capacity, ..wanted.template() }])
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
            Action::Freeze(id) => self.write(seen.pool(id), &frozen(seen.pool(id))).await,
            Action::Retire { pool, heir } => {
                let (pool, heir) = (seen.pool(pool), seen.pool(heir));
                if pool.form.has_default_tag && !heir.form.has_default_tag {
                    self.write(heir, &Form { has_default_tag: true, ..heir.form.clone() }).await?;
                }
                // Should the heir be deleted now, this is the only record that the tag belongs here.
                let marks = PoolMarks { retired: true, default: seen.lineage.is_default(), ..pool.marks().clone() };
                let has_default_tag = pool.form.has_default_tag && pool.id == heir.id;
                self.write(pool, &Form { spec: pool.form.spec.clone(), marks, has_default_tag }).await
            }
            Action::Delete(id) => {
                let reply = self.session.api.delete(&pool_path(&self.cluster, id), None).await?;
                Ok(reply.and_then(|reply| reply.request_id()))
            }
            Action::Settle(id) => self.write(seen.pool(id), &seen.settled(seen.pool(id), wanted)).await,
        }
    }

    fn successor(&self, seen: &Seen) -> Object {
        let form = seen.settled(seen.lineage.shown(), self.wanted(seen, Aim::Wanted));
        Form { marks: PoolMarks::default(), ..form }.create_body()
    }

    fn kubernetes(&self) -> Kubernetes {
        self.session.kubernetes(&self.cluster)
    }

    fn nodes(&self, seen: &Seen, member: &str) -> Vec<PoolNodes> {
        vec![PoolNodes { selector: selector(member), template: seen.pool(member).form.spec.template() }]
    }
}
