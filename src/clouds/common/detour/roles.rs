//! Tells the old pool from the new where neither bears a mark. Pure.

use super::name_of;
use crate::{
    engine::{Aim, Member, Role},
    model::Object,
};

/// A listed pool, before it has a role. `count` names the field with its nodes, and `fits` says
/// whether it has the `wanted` shape.
pub fn member(pool: &Object, wanted: &Object, count: &str, fits: bool, ready: u32) -> Member {
    Member {
        id: name_of(pool),
        role: Role::Outgoing,
        retired: false,
        vanishing: false,
        fits,
        configured: pool.whole_number(count) == wanted.whole_number(count),
        autoscales: false,
        count: pool.whole_number(count),
        ready,
        unjoined: None,
    }
}

/// Works out from the pools alone which is the old one. `members` are the real pool, the temporary
/// one, or both in that order. Returns whether the real one is still the original.
pub fn assign_roles(members: &mut [Member], name: &str, aim: Aim, target: u32) -> bool {
    match members {
        [only] if only.id == name => {
            // Its other fields are the caller's to write.
            (only.role, only.configured) = (if only.fits { Role::Settled } else { Role::Outgoing }, true);
            true
        }
        [temporary] => {
            temporary.fits = false;
            false
        }
        [real, temporary] => {
            // Size zero is how a pool is retired, unless zero is what is wanted.
            let is_emptied = |member: &Member| member.count == 0 && (target > 0 || !member.fits);
            real.retired = is_emptied(real) && !(is_emptied(temporary) && real.fits);
            let is_returning = !real.retired && (real.fits || (!temporary.fits && real.ready < temporary.ready));
            if is_returning && aim == Aim::Wanted {
                real.role = Role::Incoming;
            } else {
                temporary.role = Role::Incoming;
            }
            temporary.fits &= !is_returning;
            temporary.retired = !real.retired && temporary.count == 0 && !(temporary.fits && target == 0);
            if real.retired && !temporary.fits {
                temporary.role = Role::Outgoing;
            }
            !real.retired && real.role != Role::Incoming
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{Action, Observation, Policy, Step, next_step};

    /// A pool as its shape, count and ready nodes.
    type Model = Option<(u8, u32, u32)>;

    /// Plays the engine against an ideal cloud, checking capacity at each step.
    fn play(mut pools: [Model; 2], shape: u8, target: u32, empties_first: bool) -> [Model; 2] {
        let names = ["real", "temporary"];
        let ready = |pools: &[Model; 2]| pools.iter().flatten().map(|pool| pool.2).collect::<Vec<_>>();
        let floor = ready(&pools).into_iter().min().unwrap().min(target);
        for _ in 0..20 {
            assert!(ready(&pools).iter().sum::<u32>() >= floor, "{pools:?}");
            let member = |(name, pool): (&str, Model)| {
                let (has, count, ready) = pool?;
                let (fits, configured) = (has == shape, count == target);
                Some(Member {
                    id: name.into(),
                    role: Role::Outgoing,
                    retired: false,
                    vanishing: false,
                    fits,
                    configured,
                    autoscales: false,
                    count,
                    ready,
                    unjoined: None,
                })
            };
            let mut members: Vec<_> = names.into_iter().zip(pools).filter_map(member).collect();
            let reversible = assign_roles(&mut members, "real", Aim::Wanted, target);
            let index = |name: &str| usize::from(name == "temporary");
            match next_step(&Observation { members, target, reversible, stalled: None }, Policy::default()) {
                Step::Done => return pools,
                Step::AwaitReady { pool, .. } => {
                    pools[index(&pool)] = pools[index(&pool)].map(|(has, count, _)| (has, count, count));
                }
                Step::Act(Action::Create { from }) => {
                    assert_eq!(pools[1 - index(&from)].replace((shape, target, 0)), None);
                }
                Step::Act(Action::Configure(pool)) => {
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
    fn from_any_pair_of_pools_the_detour_ends_with_the_wanted_one_and_no_gap() {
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
