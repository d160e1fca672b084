//! Writes that take no replacement, but must take their turn behind one or mind its marks.

use super::{cluster::Cluster, logical_pool::LogicalPool, pool::Pool};
use crate::{
    engine::{Event, Operation},
    model::{Form, Malformed, Object, PoolMarks, Problem, Schema, Spec},
};

impl Cluster {
    /// Changes mutable `fields` of the pool that the client sees. If a replacement is parked it stays so: only a
    /// request that names the size decides which pool goes.
    pub(super) async fn update_in_place(
        &self,
        operation: &Operation,
        id: &str,
        fields: &Object,
    ) -> Result<(), Problem> {
        let forms = |pool: &LogicalPool| {
            let mut forms = vec![(pool.shown().id.clone(), updated(&pool.shown().form, fields, self.schema())?)];
            if let Some(Pool { id, form, .. }) = pool.successors().next().filter(|new| new.id != pool.shown().id) {
                let spec = self.successor_spec(&form.users_spec(), fields, form.spec.count)?;
                forms.push((id.clone(), form.incoming_with(spec)));
            }
            Ok(forms)
        };
        self.rewrite(operation, id, |pool| {
            pool.require_no_batches()?;
            forms(pool).map_err(Problem::malformed_request)
        })
        .await
    }

    /// Changes the marks of each member of a pool.
    pub async fn set_marks(
        &self,
        operation: &Operation,
        id: &str,
        change: impl Fn(&PoolMarks) -> PoolMarks + Sync,
    ) -> Result<(), Problem> {
        let marked = |member: &Pool| (member.id.clone(), Form { marks: change(member.marks()), ..member.form.clone() });
        self.rewrite(operation, id, |pool| Ok(pool.members.iter().map(marked).collect())).await
    }

    /// Gives members of a pool the `forms` that follow from a fresh look at it, and reads them back.
    async fn rewrite(
        &self,
        operation: &Operation,
        id: &str,
        forms: impl Fn(&LogicalPool) -> Result<Vec<(String, Form)>, Problem> + Sync,
    ) -> Result<(), Problem> {
        let attempt = || async {
            let listing = self.look(Some(operation)).await?;
            let (pool, mut written) = (listing.pools.existing(id)?, Vec::new());
            for (id, form) in forms(pool)? {
                if let Some(member) = pool.member(&id).filter(|member| member.form != form) {
                    let request_id = self.update(pool, member, &form).await?;
                    operation.record(Event::other(format!("update pool {}", pool.label())), request_id).await;
                    written.push((id, form));
                }
            }
            Ok(written)
        };
        let written = operation.persist(attempt).await?;
        let is_shown = || async {
            let listing = self.look(Some(operation)).await?;
            Ok(written.iter().all(|(id, form): &(String, Form)| {
                let now = listing.pools.members().find(|member| member.id == *id);
                now.is_some_and(|now| {
                    *now.marks() == form.marks && now.matches_but_for_scaling(&form.spec, self.schema())
                })
            }))
        };
        operation.confirm(is_shown).await
    }

    /// Deletes a pool with any that stand for it, and moves no pods. The one that the client sees goes last, so
    /// that a failure never brings a hidden one to light.
    pub async fn delete_members(&self, operation: &Operation, id: &str) -> Result<(), Problem> {
        let attempt = || async {
            let listing = self.look(Some(operation)).await?;
            let Some(pool) = listing.pools.find(id)? else { return Ok(vec![id.to_owned()]) };
            for member in pool.members.iter().rev() {
                let request_id = self.delete(pool, member).await?;
                operation.record(Event::other(format!("delete pool {}", pool.label())), request_id).await;
            }
            Ok(pool.ids())
        };
        let ids = operation.persist(attempt).await?;
        // Or `ops resume` would bring the pool back.
        for pending in operation.pending_creates().await.iter().filter(|pending| ids.contains(&pending.pool)) {
            operation.record_pending_create(&pending.pool, None).await;
        }
        Ok(())
    }
}

/// A form with the user's `fields`, and with whatever a replacement has changed for the time being kept so.
fn updated(live: &Form, fields: &Object, schema: &Schema) -> Result<Form, Malformed> {
    let (mut form, users) = (live.clone(), live.users_spec());
    // Bounds that were pinned for the drain would take a new count back.
    let is_pinned = fields.has("count") && live.marks.max_nodes.is_some();
    if is_pinned || schema.autoscaler_fields.iter().any(|field| fields.has(field)) {
        (form.spec.autoscaler, form.marks.min_nodes, form.marks.max_nodes) = (users.autoscaler, None, None);
    }
    form.spec = Spec { name: users.name, ..form.spec }.with(fields, schema)?;
    if let Some(name) = &mut form.marks.name {
        *name = std::mem::replace(&mut form.spec.name, live.spec.name.clone());
    }
    Ok(form)
}
