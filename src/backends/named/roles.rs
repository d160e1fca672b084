//! Tells the old pool from the new by their names and shapes. Pure.

use super::{Condition, Pool};
use crate::{
    backends::temporary::temporary_name,
    engine::{Member, Observation, Role},
    model::{Goal, NewPool},
};

/// The names that matter to one change.
pub(super) struct Names {
    /// Of the pool that is being replaced.
    pub old: String,
    /// Of the pool that is to stay.
    pub wanted: String,
    pub temporary: String,
}

/// A record that would leave no pool to keep is out of date, as when someone has since made a pool of that name.
pub(super) fn mark_retired(pools: &mut [Pool], retired: &[String]) {
    if pools.iter().any(|pool| !retired.contains(&pool.name) && !pool.is_leaving()) {
        for pool in pools.iter_mut().filter(|pool| retired.contains(&pool.name) && !pool.is_leaving()) {
            pool.condition = Condition::Retired;
        }
    }
}

impl Names {
    /// `own` is the pool's name in Terraform's state, and `successor` the one that the configuration gives the next
    /// pool. With `may_keep_name`, `own` suits it too.
    pub fn new(own: &str, successor: String, may_keep_name: bool, pools: &[Pool]) -> Self {
        let alive = |name: &str| pools.iter().find(|pool| pool.name == name && !pool.is_leaving());
        let (old, wanted) = match (alive(own), alive(&successor)) {
            (Some(pool), _) if may_keep_name && pool.fits => (own.to_owned(), own.to_owned()),
            // The first pool is going or has failed, so an earlier change's new pool is the one to replace.
            (first, Some(pool)) if !pool.fits && first.is_none_or(|first| first.condition == Condition::Failed) => {
                (successor.clone(), successor)
            }
            _ => (own.to_owned(), successor),
        };
        Self { old, wanted, temporary: temporary_name(own) }
    }

    pub fn moves_twice(&self) -> bool {
        self.old == self.wanted
    }

    /// Whether the pods may stay on this pool, for good or until its successor has the real name.
    pub fn is_destination(&self, pool: &Pool) -> bool {
        let has_name = pool.name == self.wanted || (pool.name == self.temporary && self.moves_twice());
        has_name && pool.fits && pool.condition == Condition::Usual
    }

    pub fn stays(&self, pool: &Pool) -> bool {
        pool.name == self.wanted && self.is_destination(pool)
    }

    /// The pool that the pods come from: the old one, for as long as that works.
    pub fn source<'a>(&self, pools: &'a [Pool]) -> Option<&'a Pool> {
        let mut others = pools.iter().filter(|pool| !self.stays(pool) && !pool.is_leaving());
        let working = others.clone().filter(|pool| pool.condition == Condition::Usual);
        working.min_by_key(|pool| pool.name != self.old).or(others.next().filter(|_| pools.len() == 1))
    }

    /// A destination is to have this `count`, unless it `is_configured` already.
    pub fn observe(
        &self,
        goal: Goal,
        pools: &[Pool],
        count: u32,
        is_configured: impl Fn(&Pool) -> bool,
    ) -> Observation {
        let source = self.source(pools);
        let member = |pool: &Pool| {
            let (fits, is_source) = match goal {
                Goal::Original => (pool.name == self.old, pool.name == self.old),
                Goal::Wanted | Goal::Removed => (self.is_destination(pool), source == Some(pool)),
            };
            let is_temporary = pool.name == self.temporary;
            Member {
                id: pool.name.clone(),
                role: match pools.len() {
                    1 if fits && !is_temporary => Role::Settled,
                    _ if is_source => Role::Outgoing,
                    _ => Role::Incoming,
                },
                is_temporary,
                is_deleting: pool.condition == Condition::Deleting,
                is_retired: pool.condition == Condition::Retired,
                fits,
                is_configured: goal == Goal::Original || !fits || is_configured(pool),
                // A count for each of several zones is rounded down, so only Kubernetes can tell that a pool is empty.
                count: pool
                    .node_count()
                    .max(u32::from(pool.zones > 1 && (!fits || is_source && goal != Goal::Original))),
                // The engine lowers this to what Kubernetes shows.
                ready: if pool.condition == Condition::Failed { 0 } else { pool.node_count() },
                ..Member::default()
            }
        };
        let members: Vec<_> = pools.iter().map(member).collect();
        // Once it has been given its count, the autoscaler has the say.
        let arrived = members.iter().find(|it| it.role == Role::Incoming && it.fits && it.is_configured);
        Observation {
            target: arrived.map_or(count.saturating_mul(pools.first().map_or(1, |pool| pool.zones)), |it| it.count),
            members,
            // The port has its description, which may hold secrets.
            new_pool: Some(NewPool::default()),
            moves_via_temporary: self.moves_twice(),
            is_reversible: source.is_some_and(|source| source.name == self.old),
            ..Observation::new(goal)
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::{
        engine::{Action, Policy, Step, next_step},
        kubernetes::Template,
    };

    pub fn pool(name: &str) -> Pool {
        let (size, nodes, condition) = (String::new(), Template::default().into(), Condition::Usual);
        Pool { name: name.to_owned(), count: 2, zones: 1, fits: true, is_up_to_date: true, condition, size, nodes }
    }

    #[test]
    fn a_pool_that_counts_no_node_in_each_of_several_zones_is_drained_all_the_same() {
        let pools = [Pool { count: 0, zones: 3, fits: false, ..pool("old") }, pool("new")];
        let observation = Names::new("old", "new".into(), false, &pools).observe(Goal::Wanted, &pools, 2, |_| true);
        assert!(observation.members[0].may_have_pods());
    }

    #[test]
    fn from_any_pools_the_move_ends_with_the_wanted_one_and_never_deletes_the_last_that_works() {
        let (usual, failed, deleting) = (Condition::Usual, Condition::Failed, Condition::Deleting);
        let conditions = [(true, usual), (false, usual), (true, failed), (true, deleting), (true, Condition::Retired)];
        let states: Vec<_> = conditions.map(Some).into_iter().chain([None]).collect();
        let temporary = &*temporary_name("old");
        for (wanted, case) in ["old", "new"].into_iter().flat_map(|wanted| (0..216).map(move |case| (wanted, case))) {
            let start = [("old", case % 6), (temporary, case / 6 % 6), ("new", case / 36)].into_iter();
            let at = |(name, state): (_, usize)| {
                states[state].map(|(fits, condition)| Pool { fits, condition, ..pool(name) })
            };
            let mut pools: Vec<_> = start.filter_map(at).collect();
            let works = |pools: &[Pool]| pools.iter().any(|pool| pool.condition == usual);
            if !works(&pools) {
                continue;
            }
            let names = Names::new("old", wanted.into(), false, &pools);
            let start = format!("{wanted} from {pools:?}");
            let is_done = (0..20).any(|_| {
                assert!(works(&pools), "{start}");
                let observation = names.observe(Goal::Wanted, &pools, 2, |_| true);
                match next_step(&observation, Policy { new_pool: observation.new_pool.as_ref(), ..Policy::default() }) {
                    Step::Done => return true,
                    Step::Act(Action::Create { is_temporary, .. }) => {
                        let name = if is_temporary { temporary } else { wanted };
                        assert!(pools.iter().all(|pool| pool.name != name), "{start}");
                        pools.push(pool(name));
                    }
                    Step::Act(Action::Retire { pool: name, .. } | Action::Delete(name)) | Step::AwaitGone(name) => {
                        pools.retain(|pool| pool.name != name);
                    }
                    other => panic!("{other:?} for {start}"),
                }
                false
            });
            assert!(is_done && matches!(&pools[..], [only] if names.stays(only)), "{start} ended as {pools:?}");
        }
    }
}
