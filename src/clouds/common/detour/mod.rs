//! For clouds whose pools are a list in one document, known by name alone.
//!
//! A pool cannot be renamed there, so it moves twice: to a temporary pool, and back to a new pool
//! of its own name. To the engine those are two ordinary replacements. The only mark is the
//! temporary pool's name, which is derived from the real one.

mod change;
mod list;
mod noted;
mod roles;

use std::time::Duration;

use async_trait::async_trait;

use self::{
    change::Detour,
    list::has_temporary,
    roles::{assign_roles, member},
};
use crate::{
    config::{Replace, Strategy},
    engine::{self, Aim, Failure, Observation, Operation, Outline, State},
    kubernetes::{self, Drainer, Kubernetes, Migration, Prospect, Restore, Selector, Template},
    model::{Code, Object, Problem, quoted},
};

pub use self::list::{
    appears_in, by_name, hidden_successor, is_temporary, is_unfinished, leftovers, name_of, rebased, requested,
    reserved, resumes_drain, shown, standing_for, summaries, temporary_name, without_temporary,
};
pub use self::noted::noted_edits;

/// Ends a tug of war with another writer.
const MOST_ROUNDS: u32 = 3;
const REST_IS_LEFT: &str = "Any pool that needed replacing was replaced; repeat the request for the rest";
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

    fn template(&self, pool: &Object) -> Template;
}

fn all_nodes<List: PoolList>(list: &List, document: &List::Document) -> Selector {
    Selector::Any(list.pools(document).iter().map(|pool| list.nodes(document, &name_of(pool))).collect())
}

/// A pool's successor, as its pods first meet it. Only under `delete-first` does that have the pool's name.
fn successor_template(template: Template, old: &Selector, strategy: Strategy) -> Template {
    match old {
        Selector::Label(key, name) if strategy == Strategy::DeleteFirst => template.with_label(key, name),
        _ => template,
    }
}

/// The move from the `old` nodes to a pool with this `template`. `is_running`: the cloud counts some as ready.
pub fn migration(old: Selector, is_running: bool, template: Template, strategy: Strategy) -> Migration {
    Migration { arriving: vec![successor_template(template, &old, strategy).into()], leaving: old, is_running }
}

/// These clients are answered before the work begins, so the `migrations` are judged first.
/// A request that [`resumes_drain`] needs Kubernetes even if no pool changes its shape.
pub async fn admit_drain(
    kubernetes: Kubernetes,
    settings: &Replace,
    migrations: &[Migration],
    resumes_drain: bool,
) -> Result<Vec<Prospect>, Problem> {
    match Drainer::new(kubernetes, settings).filter(|_| resumes_drain || !migrations.is_empty()) {
        Some(mut drainer) => engine::forecast(&mut drainer, migrations).await,
        None => Ok(Vec::new()),
    }
}

/// For a request that asks for the `live` pools as they are, which is how a change is undone. With no
/// temporary pool, only the nodes can show that one was begun. The request does not depend on this.
pub async fn lift_stray_cordons(
    live: &[Object],
    kubernetes: Kubernetes,
    own_nodes: impl Future<Output = Result<Selector, Problem>>,
    settings: &Replace,
) {
    if has_temporary(live) {
        return;
    }
    match tokio::time::timeout(
        TIME_FOR_STRAY_CORDONS,
        kubernetes::restore_cluster(kubernetes, own_nodes, Restore::Marks, settings),
    )
    .await
    {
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
    settings: &Replace,
) -> Outline {
    let (live, name, target) = (by_name(live), name_of(wanted), wanted.whole_number(count));
    let temporary = temporary_name(&name);
    let member = |pool: &&Object| member(pool, wanted, count, same_shape(pool, wanted), pool.whole_number(count));
    let mut members: Vec<_> = [&name, &temporary].into_iter().filter_map(|name| live.get(name)).map(member).collect();
    let reversible = assign_roles(&mut members, &name, Aim::Wanted, target);
    Outline::new(summary, &Observation { members, target, reversible, stalled: None }, Some(&temporary), settings)
}

/// Replaces each of the `wanted` pools that needs it and whose shape the request `decides`. All else is
/// left to `finish`, which gets the list as it was at the start, and a look in which those pools are right.
/// `noted` are the pools that a `delete-first` was to create when it was cut off.
pub async fn carry_out<List: PoolList, Finished: Future<Output = Result<(), Problem>>>(
    list: &List,
    wanted: &[Object],
    decides: impl Fn(&str) -> bool,
    noted: &[Object],
    operation: &Operation,
    finish: impl Fn(Vec<Object>, List::Document) -> Finished,
) -> Result<(), Failure> {
    let to_move = |live: &[Object]| {
        let live = by_name(live);
        let is_to_move = |(_, pool): &(usize, &Object)| {
            let name = name_of(pool);
            decides(&name)
                && (live.contains_key(&temporary_name(&name))
                    || live.get(&name).is_some_and(|old| !list.same_shape(old, pool)))
        };
        wanted.iter().enumerate().filter(is_to_move).collect::<Vec<_>>()
    };
    let document = list.read().await?;
    let start = list.pools(&document).to_vec();
    let to_await = noted::take_up(list, &document, wanted, &decides, noted, operation).await?;
    if noted.is_empty() && to_move(&start).is_empty() {
        lift_stray_cordons(&start, list.kubernetes(), async { Ok(all_nodes(list, &document)) }, operation.settings())
            .await;
    }

    // A process with another journal can write an older list back, before the last write or over it.
    let put_back = |document: &List::Document| {
        Some(list.pools(document)).filter(|live| !to_move(live).is_empty()).map(<[Object]>::to_vec)
    };
    let attempt = || async {
        let document = list.read().await?;
        if let Some(live) = put_back(&document) {
            return Ok(Some(live));
        }
        match finish(start.clone(), document).await {
            Err(problem) if problem.code == Code::NotApplied => put_back(&list.read().await?).map(Some).ok_or(problem),
            outcome => outcome.map(|()| None),
        }
    };
    let mut live = start.clone();
    for _ in 0..MOST_ROUNDS {
        replace_pools(list, &live, to_move(&live), operation).await?;
        let outcome = operation.persist(attempt).await;
        match outcome.map_err(|problem| problem.and(REST_IS_LEFT))? {
            Some(put_back) => live = put_back,
            None => return Ok(noted::await_ready(list, &to_await, operation).await?),
        }
    }
    Err(Failure::new(State::Parked, Problem::new(Code::Conflict, "something else keeps putting pools back")))
}

/// One after the other. Each of the `moving` pools comes with its position in the request.
async fn replace_pools(
    list: &impl PoolList,
    live: &[Object],
    moving: Vec<(usize, &Object)>,
    operation: &Operation,
) -> Result<(), Failure> {
    let live = by_name(live);
    for (position, pool) in moving {
        let name = name_of(pool);
        let detour = Detour::new(list, position, pool, live.get(&name).copied(), operation.settings().strategy);
        let outcome = engine::replace(&detour, operation).await;
        outcome.map_err(|failure| failure.during(format!("at pool {}", quoted(&name))))?;
    }
    Ok(())
}
