use super::*;

fn member(id: &str, role: Role, fits: bool, ready: u32) -> Member {
    Member { id: id.into(), role, fits, is_configured: true, count: 3, ready, ..Member::default() }
}

fn observation(members: &[Member]) -> Observation {
    Observation { members: members.to_vec(), target: 3, ..Observation::new(Goal::Wanted) }
}

fn step(members: &[Member]) -> Step {
    next_step(&observation(members), Policy { new_pool: Some(&NewPool::default()), ..Policy::default() })
}

fn retire(pool: &str, successor: &str) -> Step {
    Step::Act(Action::Retire { pool: pool.into(), successor: Some(successor.into()) })
}

fn create() -> Step {
    Step::Act(Action::Create { pool: Box::default(), is_temporary: false, first_batch: None })
}

#[test]
fn a_replacement_creates_waits_and_only_then_deletes() {
    let old = member("1", Role::Outgoing, false, 3);
    let new = member("2", Role::Incoming, true, 3);
    let retired = Member { is_retired: true, ..old.clone() };
    assert_eq!(step(&[member("1", Role::Settled, false, 3)]), Step::Act(Action::SetAside("1".into())));
    assert_eq!(step(std::slice::from_ref(&old)), create());
    assert_eq!(
        step(&[old.clone(), Member { ready: 2, ..new.clone() }]),
        Step::AwaitReady { pool: "2".into(), ready: 2, needed: 3 }
    );
    assert_eq!(step(&[old, new.clone()]), retire("1", "2"));
    assert_eq!(step(&[retired.clone(), new.clone()]), Step::Act(Action::Delete("1".into())));
    assert_eq!(step(&[Member { is_deleting: true, ..retired }, new.clone()]), Step::AwaitGone("1".into()));
    assert_eq!(step(&[new]), Step::Act(Action::Settle("2".into())));
    assert_eq!(step(&[member("2", Role::Settled, true, 3)]), Step::Done);
}

#[test]
fn a_rollback_keeps_both_pools_while_the_old_one_is_not_ready() {
    let new = member("2", Role::Incoming, false, 1);
    assert_eq!(step(&[member("1", Role::Outgoing, true, 3), new.clone()]), retire("2", "1"));
    assert!(matches!(step(&[member("1", Role::Outgoing, true, 2), new]), Step::AwaitReady { .. }));
}

#[test]
fn of_duplicate_new_pools_the_lowest_id_stays() {
    let pools = [member("10", Role::Incoming, true, 3), member("9", Role::Incoming, true, 3)];
    assert_eq!(step(&pools), retire("10", "9"));
}

#[test]
fn with_no_pool_left_one_is_created_only_if_it_is_owed() {
    let policy = Policy { new_pool: Some(&NewPool::default()), owes_pool: true, ..Policy::default() };
    assert_eq!((step(&[]), next_step(&observation(&[]), policy)), (Step::Lost, create()));
}

#[test]
fn of_two_retired_pools_the_original_is_taken_back_in_the_end() {
    let pools = [member("1", Role::Incoming, true, 3), member("2", Role::Outgoing, false, 3)];
    let retired = pools.map(|pool| Member { is_retired: true, ..pool });
    assert_eq!(step(&retired), Step::AwaitRival(Action::SetAside("2".into())));
}

#[test]
fn a_removal_waits_for_the_pools_that_take_the_pods() {
    let step = |members: &[Member], ready| {
        let takers = vec![member("2", Role::Settled, false, ready)];
        next_step(&Observation { goal: Goal::Removed, takers, ..observation(members) }, Policy::default())
    };
    let old = [member("1", Role::Settled, true, 3)];
    assert_eq!(step(&old, 2), Step::AwaitReady { pool: "2".into(), ready: 2, needed: 3 });
    assert_eq!(step(&old, 3), Step::Act(Action::Retire { pool: "1".into(), successor: None }));
    assert_eq!(step(&[], 2), Step::Done);
}

fn any_member(random: &mut fastrand::Rng, id: usize) -> Member {
    let count = random.u32(0..4);
    Member {
        id: id.to_string(),
        role: [Role::Settled, Role::Outgoing, Role::Incoming][random.usize(0..3)],
        is_retired: random.u8(0..4) == 0,
        is_deleting: random.u8(0..4) == 0,
        fits: random.bool(),
        is_configured: random.bool(),
        autoscales: random.bool(),
        count,
        ready: random.u32(0..=count),
        ..Member::default()
    }
}

#[test]
fn whatever_the_cloud_shows_no_step_endangers_capacity_or_claims_false_success() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut deletes, mut successes) = (0, 0);
    for _ in 0..50_000 {
        let mut members: Vec<_> = (0..random.usize(0..4)).map(|id| any_member(&mut random, id)).collect();
        let observation = Observation { target: random.u32(0..4), ..observation(&members) };
        let policy = Policy { drains: random.bool(), ..Policy::default() };
        let chosen = next_step(&observation, policy);
        match &chosen {
            Step::Act(Action::Delete(id)) => {
                deletes += 1;
                let victim = members.iter().find(|member| member.id == *id).unwrap();
                let remaining: Vec<_> =
                    members.iter().filter(|member| !member.is_retired && !member.is_deleting).collect();
                let is_ready = |member: &&Member| {
                    let is_new = member.role == Role::Incoming && member.fits;
                    member.ready >= member.count && (!is_new || member.ready >= observation.target)
                };
                let was_idle = victim.role == Role::Incoming && victim.ready == 0;
                assert!(victim.is_retired && !remaining.is_empty(), "{observation:?}");
                assert!(was_idle || remaining.iter().any(is_ready), "{observation:?}");
            }
            Step::Done => {
                successes += 1;
                assert!(
                    matches!(&members[..], [only] if only.fits && only.is_configured && only.role == Role::Settled)
                );
            }
            _ => {}
        }
        random.shuffle(&mut members);
        if let (Step::Act(Action::Retire { successor, .. }), Step::Act(Action::Retire { successor: other, .. })) =
            (chosen, next_step(&Observation { members, ..observation }, policy))
        {
            assert_eq!(successor, other, "the order of the cloud's list chose the survivor");
        }
    }
    assert!(deletes > 100 && successes > 100);
}
