//! Plays the decision against an ideal cloud, for every small pair of counts and every limit.

use super::*;
use crate::engine::CloudNode;

struct Cloud {
    pools: Vec<Member>,
    target: u32,
    deletes_first: bool,
    node_limit: u32,
    /// Of the nodes that were ready, the fewest at any time.
    lowest: u32,
    nodes_made: u32,
}

impl Cloud {
    fn new(old: u32, target: u32, node_limit: u32) -> Self {
        let pools = vec![Member { id: "old".into(), is_configured: true, ..Member::default() }];
        let mut cloud =
            Self { pools, target, deletes_first: node_limit == old, node_limit, lowest: old, nodes_made: 0 };
        cloud.grow("old", old);
        cloud.boot("old");
        cloud
    }

    fn pool(&mut self, id: &str) -> &mut Member {
        self.pools.iter_mut().find(|pool| pool.id == id).unwrap()
    }

    fn grow(&mut self, id: &str, count: u32) {
        assert!(count >= self.pool(id).count, "a count was lowered over undrained nodes");
        for _ in self.pool(id).count..count {
            self.nodes_made += 1;
            let node = CloudNode { id: self.nodes_made.to_string(), ..CloudNode::default() };
            self.pool(id).nodes.push(node);
        }
        self.pool(id).count = count;
    }

    fn boot(&mut self, id: &str) {
        let pool = self.pool(id);
        pool.nodes.iter_mut().for_each(|node| node.is_ready = true);
    }

    /// Takes up to this many `steps`, and returns whether the goal was reached.
    fn play(&mut self, goal: Goal, steps: usize) -> bool {
        for _ in 0..steps {
            for pool in &mut self.pools {
                pool.fits = (pool.id == "new") == (goal == Goal::Wanted);
                pool.ready = pool.nodes.iter().filter(|node| node.is_ready).count().try_into().unwrap();
            }
            self.lowest = self.lowest.min(self.pools.iter().map(|pool| pool.ready).sum());
            assert!(self.pools.iter().map(|pool| pool.count).sum::<u32>() <= self.node_limit, "{:?}", self.pools);
            let observation =
                Observation { members: self.pools.clone(), target: self.target, ..Observation::new(goal) };
            let new_pool = NewPool::default();
            match next_step(
                &observation,
                Policy {
                    new_pool: Some(&new_pool),
                    node_limit: Some(self.node_limit),
                    deletes_first: self.deletes_first,
                    ..Policy::default()
                },
            ) {
                Step::Done => return true,
                Step::AwaitReady { pool, .. } => self.boot(&pool),
                Step::Act(Action::SetAside(pool)) => self.pool(&pool).role = Role::Outgoing,
                Step::Act(Action::Create { first_batch: Some((count, batches)), .. }) => {
                    let (role, batches) = (Role::Incoming, Some(batches));
                    self.pools.push(Member {
                        id: "new".into(),
                        role,
                        batches,
                        is_configured: true,
                        ..Member::default()
                    });
                    self.grow("new", count);
                }
                Step::Act(Action::Resize { pool, count, batches }) => {
                    self.pool(&pool).batches = Some(batches);
                    self.grow(&pool, count);
                }
                Step::Act(Action::DeleteNodes { pool, nodes }) => {
                    let pool = self.pool(&pool);
                    assert!(pool.batches.is_some(), "its count is recorded nowhere");
                    pool.nodes.retain(|node| !nodes.contains(&node.id));
                    pool.count = pool.nodes.len().try_into().unwrap();
                    assert_ne!(pool.count, 0);
                }
                Step::Act(Action::Retire { pool, .. }) => self.pool(&pool).is_retired = true,
                Step::Act(Action::Delete(pool)) => self.pools.retain(|other| other.id != pool),
                Step::Act(Action::Settle(pool)) => {
                    let pool = self.pool(&pool);
                    (pool.role, pool.batches) = (Role::Settled, None);
                }
                other => panic!("{other:?} at {:?}", self.pools),
            }
        }
        false
    }

    #[track_caller]
    fn assert_ends_with(&self, id: &str, count: u32, floor: u32) {
        assert!(matches!(&self.pools[..], [only] if only.id == id && only.ready == count), "{:?}", self.pools);
        assert!(self.lowest >= floor, "ready nodes fell to {}, below {floor}", self.lowest);
    }
}

#[test]
fn a_change_in_batches_and_its_undoing_at_any_step_keep_between_the_floor_and_the_limit() {
    let counts = (1..=6).flat_map(|old| (1..=6).map(move |new| (old, new))).filter(|counts| *counts != (1, 1));
    for (old, new, extra) in counts.flat_map(|(old, new)| (0..=3).map(move |extra| (old, new, extra))) {
        let node_limit = u32::max(old + extra, new);
        let floor = old.min(new).min(node_limit - 1);
        let mut cloud = Cloud::new(old, new, node_limit);
        assert!(cloud.play(Goal::Wanted, 50), "{old} to {new} with {extra} more never ends");
        cloud.assert_ends_with("new", new, floor);
        assert_eq!(cloud.nodes_made, old + new, "a node was made for nothing");

        for steps in 0.. {
            let mut cloud = Cloud::new(old, new, node_limit);
            cloud.play(Goal::Wanted, steps);
            if cloud.pools.iter().all(|pool| pool.id != "old" || pool.is_retired) {
                break;
            }
            assert!(cloud.play(Goal::Original, 50));
            cloud.assert_ends_with("old", old, floor);
        }
    }
}

#[test]
fn with_no_room_a_surge_takes_no_old_node() {
    let mut old = Cloud::new(6, 6, 6).pools.remove(0);
    (old.role, old.batches) = (Role::Outgoing, Some(Batches { full_count: 6, node_limit: 6 }));
    let observation = Observation { members: vec![old], target: 6, ..Observation::new(Goal::Wanted) };
    assert_eq!(next_step(&observation, Policy::default()), Step::NoRoom);
}
