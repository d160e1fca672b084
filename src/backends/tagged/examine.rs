//! Reads what a diagnosis of tagged pools rests on.

use std::sync::Arc;

use super::{Listing, account::ids_from, cluster::Cluster, logical_pool::LogicalPool, replacement::PoolReplacement};
use crate::{
    engine::{Examination, ExaminedPool, rehearse},
    model::{Expected, Object, PoolEdit, Problem, Schema, Shape, printable},
};

impl Cluster {
    pub(super) async fn examine(&self, edit: Option<&PoolEdit>) -> Result<Examination, Problem> {
        let (listing, mut pools) = (Arc::new(self.look(None).await?), Vec::new());
        let mut cluster = self.clone();
        cluster.session.api = self.session.api.remembering();
        if let Some(PoolEdit { pool: id, fields, .. }) = edit {
            pools.push(cluster.examine_pool(&listing, listing.pools.existing(id)?, Some(fields)).await?);
        } else {
            for pool in listing.pools.iter().filter(|pool| !pool.shown().is_deleting) {
                pools.push(cluster.examine_pool(&listing, pool, None).await?);
            }
        }
        Ok(Examination { allowance: self.port.allowance(&cluster.session.api, &self.id).await?, pools })
    }

    /// Without `change`, for a new pool like it.
    async fn examine_pool(
        &self,
        listing: &Arc<Listing>,
        pool: &LogicalPool,
        change: Option<&Object>,
    ) -> Result<ExaminedPool, Problem> {
        let (schema, spec, unchanged) = (self.schema(), pool.spec(), Object::default());
        let (ids, fields) = (&ids_from(&pool.shown().id, pool), change.unwrap_or(&unchanged));
        spec.with(fields, schema).map_err(Problem::malformed_request)?;
        let replacement = PoolReplacement { cluster: self, operation: None, ids, fields, takers: &[] };
        let rehearsal = match change {
            Some(fields) if !schema.names_an_immutable_field(fields) => None,
            _ => {
                rehearse(
                    &replacement,
                    &replacement.snapshot(listing.clone())?,
                    change.is_none(),
                    self.session.settings(),
                )
                .await?
            }
        };
        Ok(ExaminedPool {
            label: pool.label(),
            size: printable(&spec.size(schema)),
            count: spec.count,
            is_settled: pool.is_settled(),
            shape: Shape::of(&pool.shown().raw),
            expected: expected(schema, spec.count),
            rehearsal,
        })
    }
}

/// Of a pool with `count` nodes. The count, the size and the tags are required when it is read and checked.
fn expected(schema: &Schema, count: u32) -> Expected {
    Expected {
        // Only its nodes show when a new pool is ready.
        needed: Vec::from_iter((count > 0).then_some("nodes")),
        copied: vec![schema.name_field, "labels", "taints", schema.autoscaler_fields[0]],
        optional: schema.known_fields(),
    }
}
