//! For clouds whose pools are a list in one document, known by name alone.
//!
//! A pool cannot be renamed there, so it moves twice: to a temporary pool, and back to a new pool
//! of its own name. To the engine those are two ordinary replacements. The only mark is the
//! temporary pool's name, which is derived from the real one.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;

use crate::{
    engine::{self, Action, Aim, Change, Failure, Leftover, LeftoverKind, Member, Observation, Operation, Role},
    json::{Malformed, Object},
    problem::Problem,
    text::{hex, quoted},
};

const TEMPORARY_PREFIX: &str = "shim";
const DIGEST_BYTES: usize = 6;

/// Letters and digits that do not contain the real name: some controllers match machines to pools
/// by prefix or substring.
pub fn temporary_name(pool: &str) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, pool.as_bytes());
    format!("{TEMPORARY_PREFIX}{}", hex(&digest.as_ref()[..DIGEST_BYTES]))
}

fn is_temporary(name: &str) -> bool {
    let is_digest =
        |digest: &str| digest.len() == 2 * DIGEST_BYTES && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.strip_prefix(TEMPORARY_PREFIX).is_some_and(is_digest)
}

/// Whether a response could contain a temporary pool, without parsing it.
pub fn appears_in(body: &[u8]) -> bool {
    memchr::memmem::find(body, format!("\"{TEMPORARY_PREFIX}").as_bytes()).is_some()
}

pub fn name_of(pool: &Object) -> String {
    pool.get("name").ok().flatten().unwrap_or_default()
}

pub fn by_name(pools: &[Object]) -> HashMap<String, &Object> {
    pools.iter().map(|pool| (name_of(pool), pool)).collect()
}

/// A request's pools, less temporary ones that it lists beside their own. Names must be unique.
pub fn requested(mut pools: Vec<Object>) -> Result<Vec<Object>, Malformed> {
    let mut names = HashSet::new();
    for pool in &pools {
        if let Some(name) = names.replace(pool.require::<String>("name")?) {
            return Err(Malformed(format!("pool {} is listed twice", quoted(&name))));
        }
    }
    let temporary: HashSet<_> = names.iter().map(|name| temporary_name(name)).collect();
    pools.retain(|pool| !temporary.contains(&name_of(pool)));
    Ok(pools)
}

/// The pools that a client sees when no operation says otherwise. An unfinished change reads as not
/// done: by the old pool while that stands, and afterwards by the temporary one, as a pool too many.
pub fn shown(pools: &[Object], same_shape: impl Fn(&Object, &Object) -> bool) -> Vec<Object> {
    let real: HashMap<_, _> = pools.iter().map(|pool| (temporary_name(&name_of(pool)), pool)).collect();
    let is_shown = |pool: &&Object| real.get(&name_of(pool)).is_none_or(|real| same_shape(real, pool));
    pools.iter().filter(is_shown).cloned().collect()
}

/// Whether one of the `wanted` pools is on its way through a temporary one.
pub fn is_unfinished(live: &[Object], wanted: &[Object]) -> bool {
    let live = by_name(live);
    wanted.iter().any(|pool| live.contains_key(&temporary_name(&name_of(pool))))
}

pub fn leftovers(cluster: &str, pools: &[Object]) -> Vec<Leftover> {
    let names: Vec<_> = pools.iter().map(name_of).collect();
    let real: HashMap<_, _> = names.iter().map(|name| (temporary_name(name), name)).collect();
    let leftover = |temporary: &String| {
        let pool = real.get(temporary).map(|name| (*name).clone());
        let subject =
            pool.as_ref().map_or_else(|| "a pool that is gone".to_owned(), |name| format!("pool {}", quoted(name)));
        let summary = format!("replace {subject}, by way of pool `{temporary}`");
        // Operations here are about the whole document, and name no pool.
        Leftover {
            cluster: cluster.to_owned(),
            name: pool.clone().unwrap_or_default(),
            pool,
            kind: LeftoverKind::Unfinished { ids: Vec::new() },
            summary,
        }
    };
    names.iter().filter(|name| is_temporary(name)).map(leftover).collect()
}

/// What a cloud says of one pool's machines.
#[derive(Clone, Copy, Default)]
pub struct Machines {
    pub ready: u32,
    pub are_gone: bool,
}

/// One cluster's document, as one operation reads and writes it.
#[async_trait]
pub trait PoolList: Send + Sync {
    type Document: Send + Sync;

    /// The field with a pool's number of nodes.
    const COUNT: &'static str;

    /// Whether a pool must be scaled to zero, and be seen empty, before it is removed.
    const EMPTIES_FIRST: bool;

    async fn read(&self) -> Result<Self::Document, Problem>;

    fn pools<'a>(&self, document: &'a Self::Document) -> &'a [Object];

    fn machines(&self, document: &Self::Document, pool: &Object) -> Machines;

    /// Why new machines will not come, if the cloud says so.
    fn stalled(&self, _document: &Self::Document) -> Option<String> {
        None
    }

    /// Whether `live` can become `wanted` without being replaced.
    fn same_shape(&self, live: &Object, wanted: &Object) -> bool;

    /// Replaces the list, changes nothing else, and returns once reads show that.
    async fn write(&self, document: &Self::Document, pools: Vec<Object>) -> Result<Option<String>, Problem>;
}

/// Replaces each of the `wanted` pools that needs it, one after the other. All else about the list
/// is left to the caller.
pub async fn replace_pools<List: PoolList>(
    list: &List,
    wanted: &[Object],
    operation: &Operation,
) -> Result<(), Failure> {
    let document = list.read().await?;
    let live = by_name(list.pools(&document));
    for (position, pool) in wanted.iter().enumerate() {
        let name = name_of(pool);
        let temporary = temporary_name(&name);
        if live.contains_key(&temporary) || live.get(&name).is_some_and(|live| !list.same_shape(live, pool)) {
            let detour = Detour { list, wanted: pool, position, name, temporary };
            engine::replace(&detour, operation).await.map_err(|failure| Failure {
                problem: failure.problem.during(format!("at pool {}", quoted(&detour.name))),
                ..failure
            })?;
        }
    }
    Ok(())
}

struct Detour<'a, List> {
    list: &'a List,
    wanted: &'a Object,
    position: usize,
    name: String,
    temporary: String,
}

fn count<List: PoolList>(pool: &Object) -> u32 {
    pool.whole_number(List::COUNT)
}

#[async_trait]
impl<List: PoolList> Change for Detour<'_, List> {
    type Seen = List::Document;

    const DELETED_POOLS_MAY_LINGER_UNSEEN: bool = false;

    async fn look(&self) -> Result<Self::Seen, Problem> {
        self.list.read().await
    }

    fn assess(&self, document: &Self::Seen, aim: Aim) -> Observation {
        let find = |name: &str| self.list.pools(document).iter().find(|pool| name_of(pool) == name);
        let (real, temporary) = (find(&self.name), find(&self.temporary));
        let wanted = real.filter(|_| aim == Aim::Original).unwrap_or(self.wanted);
        let target = count::<List>(wanted);
        let member = |pool: &Object| Member {
            id: name_of(pool),
            role: Role::Outgoing,
            retired: false,
            vanishing: false,
            fits: self.list.same_shape(pool, wanted),
            configured: count::<List>(pool) == target,
            count: count::<List>(pool),
            ready: self.list.machines(document, pool).ready,
        };
        let mut members: Vec<_> = [real, temporary].into_iter().flatten().map(member).collect();
        let reversible = assign_roles(&mut members, &self.name, aim, target);
        for (member, pool) in members.iter_mut().zip([real, temporary].into_iter().flatten()) {
            member.vanishing = member.retired && !self.list.machines(document, pool).are_gone;
        }
        Observation { members, target, reversible, stalled: self.list.stalled(document) }
    }

    /// These clients are answered before the work begins, so their adapters have checked by now.
    async fn check(&self, _: &Self::Seen) -> Result<(), Problem> {
        Ok(())
    }

    async fn perform(&self, document: &Self::Seen, _: Aim, action: &Action) -> Result<Option<String>, Problem> {
        let mut pools = self.list.pools(document).to_vec();
        let mut scale = |name: &str, count: u32| {
            pools.iter_mut().filter(|pool| name_of(pool) == name).for_each(|pool| pool.set(List::COUNT, count));
        };
        match action {
            Action::Configure(name) => scale(name, count::<List>(self.wanted)),
            Action::Retire { pool, .. } if List::EMPTIES_FIRST => scale(pool, 0),
            Action::Retire { pool: name, .. } | Action::Delete(name) => pools.retain(|pool| name_of(pool) != *name),
            // Last, because a pool that fails can hold up those after it.
            Action::Create { from } if *from == self.name => {
                pools.push(self.wanted.clone().with("name", &self.temporary));
            }
            Action::Create { .. } => pools.insert(self.position.min(pools.len() - 1), self.wanted.clone()),
            Action::SetAside(_) | Action::Settle(_) => unreachable!("`assign_roles` leaves no mark to set or clear"),
        }
        self.list.write(document, pools).await
    }
}

/// Works out from the pools alone which is the old one. `members` are the real pool, the temporary
/// one, or both in that order. Returns whether the real one is still the original.
fn assign_roles(members: &mut [Member], name: &str, aim: Aim, target: u32) -> bool {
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
    use crate::engine::{Step, next_step};

    /// Users' clusters may carry this name: it never changes.
    #[test]
    fn format_1_derives_the_temporary_name_to_the_letter() {
        assert_eq!(temporary_name("pool1"), "shim2fb4dbf59739");
        assert!(is_temporary("shim2fb4dbf59739") && !is_temporary("shimmer"));
    }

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
                    count,
                    ready,
                })
            };
            let mut members: Vec<_> = names.into_iter().zip(pools).filter_map(member).collect();
            let reversible = assign_roles(&mut members, "real", Aim::Wanted, target);
            let index = |name: &str| usize::from(name == "temporary");
            match next_step(&Observation { members, target, reversible, stalled: None }) {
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
