//! Reads what a diagnosis of listed pools rests on.

use super::{
    cluster::{Cluster, Situation},
    list::{by_name, is_temporary, standing_for, temporary_of, without_temporary},
    plan::Pools,
    port::{Machines, Port},
    via_temporary::successor_template,
};
use crate::{
    backends::whole_surge::require_whole_surge,
    config::Strategy,
    engine::{Examination, ExaminedPool, Moves, Overlap, Rehearsal},
    kubernetes::{Migration, Resources, Template},
    model::{ListedPool, PoolEdit, Problem, Shape, printable, quoted},
    upstream::Api,
};

impl<P: Port> Cluster<P> {
    pub(super) async fn examine(&self, edit: Option<&PoolEdit>) -> Result<Examination, Problem> {
        let (api, situation) = (&self.session.api.remembering(), self.situation(self.look(None).await?).await);
        let (listing, live) = (&situation.listing, by_name(&situation.listing.pools));
        let (machines, rest) = (self.machines(listing).await?, P::no_other_change(api, listing).await?);
        let examined = match edit {
            Some(edit) => Vec::from_iter(standing_for(&live, &edit.pool).cloned()),
            None => without_temporary(listing.pools.clone()),
        };
        let mut pools = Vec::new();
        for pool in &examined {
            let is_settled = !is_temporary(pool.name()) && temporary_of(&live, pool.name()).is_none();
            let (machines, (fields, expected)) = (&machines[pool.name()], P::fields_read(listing, pool));
            let rehearsal = match edit {
                Some(edit) => self.rehearse_edit(&situation, &rest, edit, pool, machines).await?,
                None => self.rehearse_like_for_like(api, &situation, &rest, pool, machines).await,
            };
            pools.push(ExaminedPool {
                label: if pool.name().is_empty() { "without a name".to_owned() } else { quoted(pool.name()) },
                size: printable(&P::describe_size(pool)),
                count: pool.count(),
                is_settled,
                shape: Shape::of(&fields),
                expected,
                rehearsal,
            });
        }
        Ok(Examination { allowance: P::allowance(api).await?, pools })
    }

    async fn rehearse_like_for_like(
        &self,
        api: &Api,
        situation: &Situation<P>,
        rest: &P::Rest,
        pool: &ListedPool,
        machines: &Machines,
    ) -> Option<Rehearsal> {
        let field = pool.fields().keys().find(|field| P::is_size(field) && P::is_immutable(rest, field))?;
        let strategy = self.session.settings().strategy;
        let checked = P::check_like_for_like(api, &situation.listing, pool, field, strategy).await;
        let moves = self.moves(pool, pool, machines, checked.as_ref().ok().and_then(Option::as_ref));
        Some(Rehearsal { new_pool: Some(checked.and_then(|_| self.overlap(pool, pool))), moves })
    }

    async fn rehearse_edit(
        &self,
        situation: &Situation<P>,
        rest: &P::Rest,
        edit: &PoolEdit,
        pool: &ListedPool,
        machines: &Machines,
    ) -> Result<Option<Rehearsal>, Problem> {
        let patch = ListedPool::parse(edit.fields.clone(), P::COUNT).map_err(Problem::malformed_request)?;
        let plan = Pools::Merge(vec![patch.with_name(&edit.pool)]).plan::<P>(&situation.shown);
        let is_moved = plan.to_move::<P>(&situation.listing.pools, rest).contains(&edit.pool);
        let Some(wanted) = plan.wanted.iter().find(|wanted| is_moved && wanted.name() == edit.pool) else {
            return Ok(None);
        };
        let checked = P::check(&self.session.api, situation, &plan, rest, self.session.settings().strategy).await;
        let moves = match &checked {
            Ok(capacities) => self.moves(pool, wanted, machines, capacities.get(pool.name())),
            Err(_) => Moves::Unforeseen,
        };
        Ok(Some(Rehearsal { new_pool: Some(checked.and_then(|_| self.overlap(pool, wanted))), moves }))
    }

    fn overlap(&self, old: &ListedPool, wanted: &ListedPool) -> Result<Overlap, Problem> {
        let (settings, old, new) = (self.session.settings(), old.count(), wanted.count());
        require_whole_surge(wanted.name(), wanted.count(), settings)?;
        // The temporary pool stands beside the old one, and then beside the new one.
        let beside = if settings.strategy == Strategy::Surge { new } else { 0 };
        Ok(Overlap { batches: 1, most_nodes: old.max(new) + beside })
    }

    /// From the `old` pool's `machines` to those of `wanted`, each of which has `capacity` if the cloud says.
    fn moves(&self, old: &ListedPool, wanted: &ListedPool, machines: &Machines, capacity: Option<&Resources>) -> Moves {
        if old.count().max(wanted.count()) == 0 {
            return Moves::Nothing;
        }
        let (leaving, ready) = (machines.nodes.clone(), machines.ready);
        let template = successor_template::<P>(wanted, &leaving, self.session.settings().strategy);
        let template = Template { capacity: capacity.cloned().unwrap_or(template.capacity), ..template };
        Moves::Pods { migration: Migration { leaving, is_running: ready > 0, arriving: vec![template.into()] }, ready }
    }
}
