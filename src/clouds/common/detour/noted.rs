//! What an update does about a `delete-first` that was cut off. No pool bears a mark of that, and the
//! update's success would end it, so the update must either mend it or say that it does not.

use indexmap::IndexMap;

use super::{PoolList, all_nodes, by_name, list::has_temporary, name_of};
use crate::{
    clouds::PoolEdit,
    engine::Operation,
    kubernetes::{self, Drainer, PoolNodes, Restore, Selector},
    model::{Code, NOTHING_CHANGED, Object, Problem, quoted},
};

/// The latest description of each of the `noted` pools, as an edit. A pool that has grown since keeps its `count`.
pub fn noted_edits(cluster: &str, noted: &[Object], live: &[Object], count: &str) -> Vec<PoolEdit> {
    let (latest, live): (IndexMap<_, _>, _) = (noted.iter().map(|pool| (name_of(pool), pool)).collect(), by_name(live));
    let edit = |(pool, noted): (String, &Object)| {
        let nodes = live.get(&pool).map_or(0, |live| live.whole_number(count)).max(noted.whole_number(count));
        PoolEdit {
            cluster: cluster.to_owned(),
            pool,
            fields: noted.without(|field| field == "name").with(count, nodes),
        }
    };
    latest.into_iter().map(edit).collect()
}

/// Lifts its cordons. Returns the names of the `noted` pools that this update mends.
pub async fn take_up<List: PoolList>(
    list: &List,
    document: &List::Document,
    wanted: &[Object],
    decides: impl Fn(&str) -> bool,
    noted: &[Object],
    operation: &Operation,
) -> Result<Vec<String>, Problem> {
    let live = list.pools(document);
    if !noted.is_empty() && !has_temporary(live) {
        let lifted = kubernetes::restore_cluster(
            list.kubernetes(),
            async { Ok(all_nodes(list, document)) },
            Restore::Marks,
            operation.settings(),
        )
        .await;
        lifted.map_err(|problem| {
            problem.during("cannot lift the cordons that a `delete-first` may have left").and(NOTHING_CHANGED)
        })?;
    }
    let is_missing = |pool: &Object, from| is_missing(pool, from, List::COUNT);
    let (mended, left): (Vec<_>, Vec<_>) =
        noted.iter().partition(|pool| !is_missing(pool, wanted) && (decides(&name_of(pool)) || is_missing(pool, live)));
    if left.iter().any(|pool| is_missing(pool, wanted) || shortfall(list, document, &name_of(pool)).is_some()) {
        operation.leave_noted_pool_missing().await;
    }
    Ok(mended.into_iter().map(name_of).collect())
}

/// Does the wait that the `delete-first` did not finish.
pub async fn await_ready<List: PoolList>(list: &List, pools: &[String], operation: &Operation) -> Result<(), Problem> {
    // One for all polls, since each fetches a kubeconfig.
    let drainer = Drainer::new(list.kubernetes(), operation.settings());
    for name in pools {
        operation.record(&format!("wait for the nodes of pool {name}"), None).await;
        let is_ready = || async {
            let document = list.read().await?;
            match (shortfall(list, &document, name), list.stalled(&document)) {
                (None, _) => {
                    let Some(drainer) = &drainer else { return Ok(Some(())) };
                    drainer.follow_nodes().await?;
                    let template = list.template(by_name(list.pools(&document))[name]);
                    let (count, pool) =
                        (template.most_nodes, PoolNodes { selector: list.nodes(&document, name), template });
                    Ok((drainer.look(|view| view.usable_nodes(&[pool], &Selector::NONE).0) >= count).then_some(()))
                }
                (Some(_), None) => Ok(None),
                (Some(shortfall), Some(reason)) => {
                    Err(Problem::new(Code::NotReady, format!("{shortfall}, and the cloud says: {reason}")))
                }
            }
        };
        operation.wait_for(&format!("pool {} is short of ready nodes", quoted(name)), is_ready).await?;
    }
    Ok(())
}

fn shortfall<List: PoolList>(list: &List, document: &List::Document, name: &str) -> Option<String> {
    let Some(pool) = by_name(list.pools(document)).remove(name) else {
        return Some(format!("pool {} is gone", quoted(name)));
    };
    let (ready, count) = (list.machines(document, pool).ready, pool.whole_number(List::COUNT));
    (ready < count).then(|| format!("pool {} has {ready} of {count} nodes ready", quoted(name)))
}

/// Whether `pools` lack this one, or have it only as it is left when it is retired: with no nodes.
fn is_missing(pool: &Object, pools: &[Object], count: &str) -> bool {
    let listed = by_name(pools).remove(&name_of(pool));
    listed.is_none_or(|listed| listed.whole_number(count) == 0 && pool.whole_number(count) > 0)
}
