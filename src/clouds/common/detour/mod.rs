//! For clouds whose pools are a list in one document, known by name alone.
//!
//! A pool cannot be renamed there, so it moves twice: to a temporary pool, and back to a new pool
//! of its own name. To the engine those are two ordinary replacements. The only mark is the
//! temporary pool's name, which is derived from the real one.

mod list;
mod roles;

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use async_trait::async_trait;

pub use self::list::{
    appears_in, by_name, hidden_successor, is_temporary, is_unfinished, leftovers, name_of, rebased, requested,
    reserved, shown, standing_for, summaries, temporary_name, without_temporary,
};
use self::roles::{assign_roles, member};
use crate::{
    config::{Replace, Strategy},
    engine::{self, Action, Aim, Change, Drainer, Failure, Kubernetes, Observation, Operation, Outline, Selector},
    json::Object,
    problem::{NOTHING_CHANGED, Problem},
    text::quoted,
};

/// A client waits meanwhile, and a control plane's firewall drops packets.
const TIME_FOR_STRAY_CORDONS: Duration = Duration::from_secs(5);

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

    fn kubernetes(&self) -> Kubernetes;

    /// Which Kubernetes nodes are those of the pool with this name.
    fn nodes(&self, document: &Self::Document, pool: &str) -> Selector;
}

/// These clients are answered before the work begins, so a drain of the `leaving` pools is judged first.
pub async fn admit_drain(kubernetes: Kubernetes, settings: Replace, leaving: &[Selector]) -> Result<(), Problem> {
    if leaving.is_empty() {
        return Ok(());
    }
    Drainer::new(kubernetes, settings).admit(leaving, false).await
}

/// For a request that asks for the `live` pools as they are, which is how a change is undone. With no
/// temporary pool, only the nodes can show that one was begun. The request does not depend on this.
pub async fn lift_stray_cordons(live: &[Object], kubernetes: Kubernetes, settings: Replace) {
    if live.iter().any(|pool| is_temporary(&name_of(pool))) {
        return;
    }
    match tokio::time::timeout(TIME_FOR_STRAY_CORDONS, engine::lift_stray_cordons(kubernetes, settings)).await {
        Ok(Ok(0)) => {}
        Ok(Ok(nodes)) => tracing::info!(nodes, "lifted the cordons that an earlier change had left"),
        Ok(Err(problem)) => tracing::debug!(reason = problem.message, "cannot look for stray cordons"),
        Err(_) => tracing::debug!("the look for stray cordons took too long"),
    }
}

/// What it takes to get from the `live` pools to one `wanted` pool. `count` and `same_shape` are as for [`shown`].
pub fn outline(
    summary: String,
    live: &[Object],
    wanted: &Object,
    count: &str,
    same_shape: impl Fn(&Object, &Object) -> bool,
    settings: Replace,
) -> Outline {
    let (live, name, target) = (by_name(live), name_of(wanted), wanted.whole_number(count));
    let temporary = temporary_name(&name);
    let member = |pool: &&Object| member(pool, wanted, count, same_shape(pool, wanted), pool.whole_number(count));
    let mut members: Vec<_> = [&name, &temporary].into_iter().filter_map(|name| live.get(name)).map(member).collect();
    let reversible = assign_roles(&mut members, &name, Aim::Wanted, target);
    Outline::new(summary, &Observation { members, target, reversible, stalled: None }, Some(&temporary), settings)
}

/// Replaces each of the `wanted` pools that needs it and whose shape the request `decides`, one after
/// the other. All else about the list is left to the caller, who gets the list as it was at the start.
pub async fn replace_pools<List: PoolList>(
    list: &List,
    wanted: &[Object],
    decides: impl Fn(&str) -> bool,
    operation: &Operation,
) -> Result<Vec<Object>, Failure> {
    let document = list.read().await?;
    let live = by_name(list.pools(&document));
    let is_to_move = |(_, pool): &(usize, &Object)| {
        let name = name_of(pool);
        decides(&name)
            && (live.contains_key(&temporary_name(&name))
                || live.get(&name).is_some_and(|old| !list.same_shape(old, pool)))
    };
    let moving: Vec<_> = wanted.iter().enumerate().filter(is_to_move).collect();
    if !live.keys().any(|name| is_temporary(name)) && operation.follows_cut_off_delete_first().await {
        // This operation's success will end that one, and with it the only record of its cordons.
        let lifted = engine::lift_stray_cordons(list.kubernetes(), operation.settings()).await;
        lifted.map_err(|problem| {
            problem.during("cannot lift the cordons that a `delete-first` may have left").and(NOTHING_CHANGED)
        })?;
    } else if moving.is_empty() {
        lift_stray_cordons(list.pools(&document), list.kubernetes(), operation.settings()).await;
    }
    for (position, pool) in moving {
        let name = name_of(pool);
        let detour = Detour {
            list,
            wanted: pool,
            target: count::<List>(pool).into(),
            keeps_count: live.get(&name).is_some_and(|old| count::<List>(old) == count::<List>(pool)),
            deletes_first: operation.settings().strategy == Strategy::DeleteFirst,
            position,
            temporary: temporary_name(&name),
            name,
        };
        let outcome = engine::replace(&detour, operation).await;
        outcome.map_err(|failure| failure.during(format!("at pool {}", quoted(&detour.name))))?;
    }
    Ok(list.pools(&document).to_vec())
}

struct Detour<'a, List> {
    list: &'a List,
    wanted: &'a Object,
    target: AtomicU32,
    /// The request leaves the count as it is, so the target follows an old pool that grows.
    keeps_count: bool,
    deletes_first: bool,
    position: usize,
    name: String,
    temporary: String,
}

impl<List: PoolList> Detour<'_, List> {
    fn wanted(&self) -> Object {
        self.wanted.clone().with(List::COUNT, self.target.load(Ordering::Relaxed))
    }
}

fn count<List: PoolList>(pool: &Object) -> u32 {
    pool.whole_number(List::COUNT)
}

#[async_trait]
impl<List: PoolList> Change for Detour<'_, List> {
    type Seen = List::Document;

    const DELETED_POOLS_MAY_LINGER_UNSEEN: bool = false;

    async fn look(&self) -> Result<Self::Seen, Problem> {
        let document = self.list.read().await?;
        let is_old = |pool: &&Object| name_of(pool) == self.name && !self.list.same_shape(pool, self.wanted);
        if let Some(old) = self.list.pools(&document).iter().find(is_old).filter(|_| self.keeps_count) {
            self.target.fetch_max(count::<List>(old), Ordering::Relaxed);
        }
        Ok(document)
    }

    fn assess(&self, document: &Self::Seen, aim: Aim) -> Observation {
        let find = |name: &str| self.list.pools(document).iter().find(|pool| name_of(pool) == name);
        let (real, temporary) = (find(&self.name), find(&self.temporary));
        let wanted = &real.filter(|_| aim == Aim::Original).cloned().unwrap_or_else(|| self.wanted());
        let target = count::<List>(wanted);
        let member = |pool: &Object| {
            member(
                pool,
                wanted,
                List::COUNT,
                self.list.same_shape(pool, wanted),
                self.list.machines(document, pool).ready,
            )
        };
        let mut members: Vec<_> = [real, temporary].into_iter().flatten().map(member).collect();
        let reversible = assign_roles(&mut members, &self.name, aim, target);
        if let [only] = &mut members[..] {
            only.retired = self.deletes_first && !only.fits && only.count == 0;
        }
        for (member, pool) in members.iter_mut().zip([real, temporary].into_iter().flatten()) {
            member.vanishing = member.retired && !self.list.machines(document, pool).are_gone;
        }
        Observation { members, target, reversible, stalled: self.list.stalled(document) }
    }

    /// These clients are answered before the work begins, so their adapters have checked by now.
    async fn check(&self, _: &Self::Seen, _: Strategy) -> Result<(), Problem> {
        Ok(())
    }

    async fn perform(&self, document: &Self::Seen, _: Aim, action: &Action) -> Result<Option<String>, Problem> {
        let mut pools = self.list.pools(document).to_vec();
        let has = |name: &str| self.list.pools(document).iter().any(|pool| name_of(pool) == name);
        let mut scale = |name: &str, count: u32| {
            pools.iter_mut().filter(|pool| name_of(pool) == name).for_each(|pool| pool.set(List::COUNT, count));
        };
        match action {
            Action::Configure(name) => scale(name, count::<List>(&self.wanted())),
            Action::Retire { pool, .. } if List::EMPTIES_FIRST => scale(pool, 0),
            Action::Retire { pool: name, .. } | Action::Delete(name) => pools.retain(|pool| name_of(pool) != *name),
            // Last, because a pool that fails can hold up those after it.
            Action::Create { .. } if has(&self.name) => {
                pools.push(self.wanted().with("name", &self.temporary));
            }
            Action::Create { .. } => {
                pools.insert(self.position.min(pools.len() - usize::from(has(&self.temporary))), self.wanted());
            }
            Action::SetAside(_) | Action::Settle(_) | Action::Freeze(_) => {
                unreachable!("there is no mark to set or clear, and no autoscaler")
            }
        }
        self.list.write(document, pools).await
    }

    fn successor(&self, _: &Self::Seen) -> Object {
        self.wanted()
    }

    fn kubernetes(&self) -> Kubernetes {
        self.list.kubernetes()
    }

    fn nodes(&self, document: &Self::Seen, member: &str) -> Selector {
        self.list.nodes(document, member)
    }
}
