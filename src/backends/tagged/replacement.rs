//! The engine's actions, as writes to tagged pools.
//!
//! The old pool is renamed first, so that the new nodes have their final name and label from birth and no two
//! pools ever share a name. The default pool's tag is added before it is removed, so that some pool always has it.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    cluster::Cluster,
    logical_pool::LogicalPool,
    pool::Pool,
    port::{Listing, Offer, Room},
    room::{OldPool, allowed_by},
};
use crate::{
    config::Strategy,
    engine::{Action, Member, NewNodes, Observation, Operation, Replacement, Role, SURGE_HINT},
    kubernetes::{Kubernetes, PoolNodes, Selector, Taint, Template},
    model::{Batches, Code, Form, Goal, Malformed, NewPool, Object, PoolMarks, Problem, Spec},
};

pub(super) struct PoolReplacement<'a> {
    pub cluster: &'a Cluster,
    /// `None` for a preview.
    pub operation: Option<&'a Operation>,
    pub ids: &'a [String],
    /// The request's, which are known to parse. A removal has none.
    pub fields: &'a Object,
    /// If the pool is to be removed: the ids of the client's pools that must be ready to take its pods.
    pub takers: &'a [String],
}

pub(super) struct Snapshot {
    listing: Arc<Listing>,
    pool: Option<LogicalPool>,
    takers: Vec<Pool>,
}

impl Cluster {
    /// What `fields` make of a pool's `base` spec, for a pool that takes over from one with `live` nodes.
    pub(super) fn successor_spec(&self, base: &Spec, fields: &Object, live: u32) -> Result<Spec, Malformed> {
        let mut spec = base.with(fields, self.schema())?.sized_for(live, fields.count("count")?);
        self.port.follow_size(&mut spec);
        Ok(spec)
    }

    pub(super) fn nodes_of(&self, pool: &Pool) -> Selector {
        Selector::Label(self.port.pool_label(), pool.id.clone())
    }

    /// What a pool gives its nodes, less their capacity.
    pub(super) fn template(&self, spec: &Spec) -> Template {
        let taints =
            spec.taints.iter().cloned().map(|taint| Taint { key: taint.key, value: taint.value, effect: taint.effect });
        let template = Template {
            labels: spec.labels.clone().into_iter().collect(),
            taints: taints.collect(),
            most_nodes: spec.autoscaler.map_or(spec.count, |bounds| bounds.max.max(spec.count)),
            ..Template::default()
        };
        self.port.label_nodes(template.with_instance_type(&spec.size(self.schema())), spec)
    }
}

impl PoolReplacement<'_> {
    pub(super) fn snapshot(&self, listing: Arc<Listing>) -> Result<Snapshot, Problem> {
        let pool = listing.pools.find(&self.ids[0])?.cloned();
        pool.iter().filter(|_| !self.is_removal()).try_for_each(|pool| self.require_no_cut(pool))?;
        let takers = self.takers.iter().filter_map(|id| listing.pools.find(id).ok().flatten());
        let takers: Vec<_> = takers.map(|taker| taker.shown().clone()).collect();
        if !self.takers.is_empty() && takers.is_empty() && pool.is_some() {
            return Err(Problem::new(Code::Missing, "the pool that was to take over is gone"));
        }
        Ok(Snapshot { listing, pool, takers })
    }

    fn spec_for(&self, goal: Goal, pool: &LogicalPool) -> Spec {
        let base = pool.spec();
        let for_live =
            |live| self.cluster.successor_spec(&base, self.fields, live).ok().filter(|_| goal == Goal::Wanted);
        let Some(wanted) = for_live(base.count) else { return base };
        // A planned count is no stale starting value. The new pool starts with it, as a cut afterwards would not drain.
        let is_planned = self.cluster.session.has_seen_plan && !self.fits(pool.shown(), &wanted);
        let start = self.fields.count("count").ok().flatten().filter(|_| is_planned).unwrap_or(base.count);
        // The autoscaler may be moving load over already, and its additions to the new pool stand.
        let grown = pool.successors().filter(|new| wanted.autoscaler.is_some() && self.fits(new, &wanted));
        for_live(grown.map(|new| new.form.spec.count).fold(start, u32::max)).unwrap_or(wanted)
    }

    /// The pool that stays takes every pod before it is settled, and a lower count would then cut nodes undrained.
    fn require_no_cut(&self, pool: &LogicalPool) -> Result<(), Problem> {
        let wanted = self.spec_for(Goal::Wanted, pool);
        let staying =
            pool.members.iter().filter(|member| member.marks().batches.is_some() && self.fits(member, &wanted));
        let nodes = |member: &Pool| {
            if member.role() == Role::Incoming { member.form.spec.count } else { member.form.users_spec().count }
        };
        match staying.map(nodes).max().filter(|least| *least > wanted.count) {
            Some(least) => Err(pool.halfway(&format!("cannot end with fewer than {least} nodes"))),
            None => Ok(()),
        }
    }

    fn fits(&self, member: &Pool, wanted: &Spec) -> bool {
        let is_clouds_choice =
            |field| !self.fields.has(field) && self.cluster.port.may_choose(field, &member.raw.value(field));
        member.form.spec.immutable_changes(wanted, self.cluster.schema()).all(is_clouds_choice)
    }

    /// The form of the pool that is to be created. One that a journal in format 1 describes has no marks yet.
    fn form_of(&self, new_pool: &NewPool) -> Result<Form, Problem> {
        let form = Form::parse(&new_pool.fields, self.cluster.schema()).map_err(Problem::malformed_request)?;
        let mut marks = PoolMarks { default: form.has_default_tag, ..new_pool.marks.clone() };
        if marks.replaces.is_none() {
            (marks.was, marks.replaces) = (self.ids[..1].to_vec(), Some(self.ids[0].clone()));
        }
        Ok(Form { spec: form.spec, marks, has_default_tag: false })
    }

    async fn retire(
        &self,
        pool: &LogicalPool,
        member: &Pool,
        successor: Option<&Pool>,
    ) -> Result<Option<String>, Problem> {
        member.require_unlocked()?;
        if let Some(successor) = successor.filter(|new| member.form.has_default_tag && !new.form.has_default_tag) {
            self.cluster.update(pool, successor, &Form { has_default_tag: true, ..successor.form.clone() }).await?;
        }
        // Should the successor be deleted now, this mark is the only record that the tag belongs here.
        let marks = PoolMarks { retired: true, default: pool.is_default(), ..member.marks().clone() };
        let has_default_tag = member.form.has_default_tag && successor.is_none();
        self.cluster.update(pool, member, &Form { spec: member.form.spec.clone(), marks, has_default_tag }).await
    }
}

/// The form that a member should have in its present role.
fn configured(pool: &LogicalPool, member: &Pool, spec: Spec) -> Form {
    match member.role() {
        Role::Incoming => member.form.incoming_with(spec),
        Role::Settled | Role::Outgoing => pool.settled_form(member, spec),
    }
}

/// A cloud may not tell its quota beforehand, and its words for a lack of it are not known.
fn with_surge_hint(problem: Problem) -> Problem {
    if problem.code != Code::CloudRefused || problem.is_about_credentials() || problem.may_pass() {
        return problem;
    }
    problem.hint(SURGE_HINT)
}

#[async_trait]
impl Replacement for PoolReplacement<'_> {
    type Snapshot = Snapshot;

    const DELETED_POOLS_MAY_LINGER_UNSEEN: bool = true;

    fn ids(&self) -> &[String] {
        self.ids
    }

    fn is_removal(&self) -> bool {
        self.fields.keys().next().is_none()
    }

    async fn look(&self) -> Result<Snapshot, Problem> {
        self.snapshot(self.cluster.look(self.operation).await?.into())
    }

    fn name(&self, snapshot: &Snapshot) -> Option<String> {
        snapshot.pool.as_ref().map(|pool| pool.name().to_owned()).filter(|name| !name.is_empty())
    }

    fn observe(&self, snapshot: &Snapshot, goal: Goal) -> Observation {
        let Some(pool) = &snapshot.pool else { return Observation::new(goal) };
        let (schema, wanted) = (self.cluster.schema(), self.spec_for(goal, pool));
        let largest = pool.members.iter().map(|member| member.form.users_spec().count).fold(wanted.count, u32::max);
        let allowed =
            allowed_by(self.cluster.session.settings(), pool.spec().count, wanted.count).map(|most| most.max(largest));
        let member = |member: &Pool| {
            let Form { spec, marks, .. } = configured(pool, member, wanted.clone());
            let kept_aside = |marks: &PoolMarks| (marks.min_nodes, marks.max_nodes, marks.batches);
            let has_bounds = kept_aside(member.marks()) == kept_aside(&marks);
            // The settings may have been lowered since the mark was made.
            let within_settings = |batches: Batches| Batches {
                node_limit: allowed.unwrap_or(u32::MAX).min(batches.node_limit),
                ..batches
            };
            Member {
                fits: self.fits(member, &wanted),
                is_configured: has_bounds && member.matches(&spec, schema),
                batches: member.marks().batches.map(within_settings),
                ..member.as_member()
            }
        };
        let described = Form { spec: wanted.clone(), marks: PoolMarks::default(), has_default_tag: pool.is_default() };
        Observation {
            members: pool.members.iter().map(member).collect(),
            takers: snapshot.takers.iter().filter(|_| goal == Goal::Removed).map(Pool::as_member).collect(),
            target: wanted.count,
            new_pool: Some(NewPool { fields: described.fields(schema), marks: pool.incoming_marks() }),
            is_reversible: pool.original().is_some(),
            ..Observation::new(goal)
        }
    }

    async fn check(&self, snapshot: &Snapshot, new_pool: &NewPool, strategy: Strategy) -> Result<NewNodes, Problem> {
        let members = || snapshot.pool.iter().flat_map(|pool| &pool.members);
        members().try_for_each(Pool::require_unlocked)?;
        self.cluster.require_all_tags(&snapshot.listing)?;
        let (Cluster { session, id, port, .. }, spec) = (self.cluster, self.form_of(new_pool)?.spec);
        let old = OldPool {
            count: snapshot.pool.as_ref().map_or(0, |pool| pool.spec().count),
            // Pools from an earlier attempt go before the new one comes.
            held: members().map(|member| u64::from(member.as_member().billed())).sum(),
            node_limit: members().next().and_then(|old| Some(old.marks().batches?.node_limit)),
        };
        let strategy = if old.goes_first(&spec, strategy) { Strategy::DeleteFirst } else { Strategy::Surge };
        let Offer { capacity, limits } =
            port.check(&session.api, id, &spec, Room { listing: &snapshot.listing, strategy }).await?;
        let mut template = Template { capacity, ..self.cluster.template(&spec) };
        // Pods that the autoscaler had made room for would be down until it has done so again.
        if spec.count < old.count {
            template.most_nodes = spec.count;
        }
        Ok(NewNodes { templates: vec![template], node_limit: old.node_limit(&spec, &limits, session.settings())? })
    }

    async fn perform(&self, snapshot: &Snapshot, goal: Goal, action: &Action) -> Result<Option<String>, Problem> {
        let pool = || snapshot.pool.as_ref().expect("an action names an observed pool");
        let member = |id: &str| pool().member(id).expect("an action names an observed pool");
        let named_aside = |id: &str, mut form: Form| {
            let aside = snapshot.listing.pools.name_aside(member(id), self.cluster.schema().longest_name);
            form.marks.name = Some(std::mem::replace(&mut form.spec.name, aside));
            form
        };
        let (id, form) = match action {
            Action::Create { pool, first_batch, .. } => {
                let form = match *first_batch {
                    Some((count, batches)) => self.form_of(pool)?.in_batches(count, batches),
                    None => self.form_of(pool)?.kept_from_shrinking(),
                };
                return self.cluster.create(&self.ids[0], snapshot.pool.as_ref(), &form).await.map_err(with_surge_hint);
            }
            Action::Resize { pool: id, count, batches } => {
                let mut form = member(id).form.clone().in_batches(*count, *batches);
                if *count > member(id).form.spec.count {
                    form.spec.name = form.users_spec().name;
                }
                return self.cluster.update(pool(), member(id), &form).await.map_err(with_surge_hint);
            }
            Action::DeleteNodes { pool: id, nodes } => {
                return self.cluster.delete_nodes(pool(), member(id), nodes).await;
            }
            Action::Retire { pool: id, successor } => {
                return self.retire(pool(), member(id), successor.as_deref().map(member)).await;
            }
            Action::Delete(id) => return self.cluster.delete(pool(), member(id)).await,
            Action::SetAside(id) => {
                let form = named_aside(id, pool().settled_form(member(id), member(id).form.users_spec()));
                (id, form.clone().batched_like(&member(id).form).unwrap_or(form))
            }
            Action::YieldName(id) => (id, named_aside(id, member(id).form.clone())),
            Action::Configure(id) => (id, configured(pool(), member(id), self.spec_for(goal, pool()))),
            Action::Freeze(id) => (id, member(id).form.clone().frozen()),
            Action::Settle(id) => (id, pool().settled_form(member(id), self.spec_for(goal, pool()))),
        };
        self.cluster.update(pool(), member(id), &form).await
    }

    fn kubernetes(&self) -> Kubernetes {
        self.cluster.port.kubernetes(&self.cluster.session.api, &self.cluster.id)
    }

    fn nodes(&self, snapshot: &Snapshot, member: &str) -> Vec<PoolNodes> {
        let pools = snapshot.listing.pools.members().filter(|pool| pool.id == member);
        pools
            .map(|pool| PoolNodes {
                selector: self.cluster.nodes_of(pool),
                template: self
                    .cluster
                    .template(&pool.marks().batches.map_or_else(|| pool.form.spec.clone(), |_| pool.form.users_spec())),
            })
            .collect()
    }
}
