//! Tells the old pool from the new where neither bears a mark. Pure.

use super::port::{Port, immutable_change};
use crate::{
    engine::{Member, Observation, Role},
    model::{Goal, ListedPool, NewPool},
};

/// What the pools alone say of a move towards `wanted`. `pools` are the real pool and the temporary one, and `ready`
/// says how many ready nodes each has.
pub fn observe<P: Port>(
    goal: Goal,
    pools: [Option<&ListedPool>; 2],
    wanted: &ListedPool,
    rest: &P::Rest,
    ready: impl Fn(&ListedPool) -> u32,
) -> Observation {
    let member = |pool: &ListedPool| Member {
        id: pool.name().to_owned(),
        is_temporary: pool.name() != wanted.name(),
        fits: immutable_change::<P>(rest, pool, wanted).is_none(),
        is_configured: pool.count() == wanted.count(),
        count: pool.count(),
        ready: ready(pool),
        ..Member::default()
    };
    let new_pool = NewPool { fields: wanted.fields().clone(), ..NewPool::default() };
    Observation {
        new_pool: Some(new_pool),
        ..with_roles(goal, pools.into_iter().flatten().map(member).collect(), wanted.count())
    }
}

/// `members` are the real pool, the temporary one, or both in that order.
///
/// | The cluster has | So the move is |
/// |---|---|
/// | Only the real pool | Done if that fits, and otherwise not begun |
/// | Both, and the real one is emptied, or does not fit | On its way to the temporary pool |
/// | Both, and the real one fits | On its way back to the real name |
/// | Both, and neither fits | An earlier one to another size. The pool with fewer ready nodes is its new one |
/// | Only the temporary pool | Halfway |
fn with_roles(goal: Goal, mut members: Vec<Member>, target: u32) -> Observation {
    for member in &mut members {
        member.role = Role::Outgoing;
    }
    let is_reversible = match &mut members[..] {
        [real] if !real.is_temporary => {
            real.role = if real.fits { Role::Settled } else { Role::Outgoing };
            true
        }
        [real, temporary] => {
            // Size zero is how a pool is retired, unless zero is what is wanted.
            let is_emptied = |member: &Member| member.count == 0 && (target > 0 || !member.fits);
            real.is_retired = is_emptied(real) && !(is_emptied(temporary) && real.fits);
            let is_returning = !real.is_retired && (real.fits || (!temporary.fits && real.ready < temporary.ready));
            temporary.is_retired = !real.is_retired && temporary.count == 0 && (is_returning || is_emptied(temporary));
            if is_returning && goal == Goal::Wanted {
                real.role = Role::Incoming;
            } else if temporary.fits || !real.is_retired {
                temporary.role = Role::Incoming;
            }
            !real.is_retired && real.role != Role::Incoming
        }
        _ => false,
    };
    Observation { members, target, moves_via_temporary: true, is_reversible, ..Observation::new(goal) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{Action, Policy, Step, next_step};

    /// A pool as its shape, count and ready nodes.
    type Model = Option<(u8, u32, u32)>;

    /// Plays the engine against an ideal cloud, checking capacity at each step.
    fn play(mut pools: [Model; 2], shape: u8, target: u32, empties_first: bool) -> [Model; 2] {
        let names = ["real", "temporary"];
        let ready = |pools: &[Model; 2]| pools.iter().flatten().map(|pool| pool.2).collect::<Vec<_>>();
        let floor = ready(&pools).into_iter().min().unwrap().min(target);
        let new_pool = NewPool::default();
        for _ in 0..20 {
            assert!(ready(&pools).iter().sum::<u32>() >= floor, "{pools:?}");
            let member = |(name, pool): (&str, Model)| {
                let (has, count, ready) = pool?;
                let (is_temporary, fits, is_configured) = (name == "temporary", has == shape, count == target);
                Some(Member { id: name.into(), is_temporary, fits, is_configured, count, ready, ..Member::default() })
            };
            let observation =
                with_roles(Goal::Wanted, names.into_iter().zip(pools).filter_map(member).collect(), target);
            let index = |name: &str| usize::from(name == "temporary");
            match next_step(&observation, Policy { new_pool: Some(&new_pool), ..Policy::default() }) {
                Step::Done => return pools,
                Step::AwaitReady { pool, .. } => {
                    pools[index(&pool)] = pools[index(&pool)].map(|(has, count, _)| (has, count, count));
                }
                Step::Act(Action::Create { is_temporary, .. }) => {
                    assert_eq!(pools[usize::from(is_temporary)].replace((shape, target, 0)), None);
                }
                Step::Act(Action::Configure(pool) | Action::Settle(pool)) => {
                    pools[index(&pool)] = pools[index(&pool)].map(|(has, _, ready)| (has, target, ready.min(target)));
                }
                Step::Act(Action::Retire { pool, .. }) if empties_first => {
                    pools[index(&pool)] = pools[index(&pool)].map(|(has, ..)| (has, 0, 0));
                }
                Step::Act(Action::Retire { pool, .. } | Action::Delete(pool)) => pools[index(&pool)] = None,
                other => panic!("{other:?} at {pools:?}"),
            }
        }
        panic!("no end in sight at {pools:?}");
    }

    #[test]
    fn from_any_pair_of_pools_the_move_ends_with_the_wanted_one_and_no_gap() {
        let sizes = [(0, 0), (2, 0), (2, 1), (2, 2), (3, 3)];
        let pools = (0..3).flat_map(|shape| sizes.map(|(count, ready)| Some((shape, count, ready))));
        let models: Vec<Model> = pools.chain([None]).collect();
        for start in models.iter().flat_map(|real| models.iter().map(|temporary| [*real, *temporary])) {
            for (target, empties_first) in [(0, true), (0, false), (2, true), (2, false)] {
                if start != [None, None] {
                    let end = play(start, 0, target, empties_first);
                    assert!(matches!(end, [Some((0, ..)), None]), "{start:?} ended as {end:?}");
                }
            }
        }
    }
}
