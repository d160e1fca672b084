//! Reads, which show one pool throughout, and progress as the cloud would.

use jiff::Timestamp;

use super::{
    cluster::{self, Document, same_shape},
    port::Kubernikus,
};
use crate::{
    backends::{
        Session,
        listed::{Cluster, Listing, Situation, Underway, appears_in, by_name, temporary_name, temporary_of},
    },
    engine::ClusterActivity,
    model::{ListedPool, Malformed, Object, Problem},
    proxy::{Answer, Exchange, edited, relay},
};

/// The list of clusters, or one.
pub async fn clusters(session: &Session, underway: &Underway, exchange: Exchange, is_list: bool) -> Answer {
    let response = exchange.fetch().await?;
    let parsed = if is_list {
        serde_json::from_slice(response.body()).map_err(Malformed::from)
    } else {
        Object::parse(response.body()).map(|cluster| vec![cluster])
    };
    let Some(mut clusters) = parsed.ok().filter(|_| response.status().is_success()) else { return Ok(relay(response)) };
    let mut changed = false;
    for raw in &mut clusters {
        let cluster = match cluster::parse(raw.clone()) {
            Err(_) if underway.is_empty() && !appears_in(response.body()) => continue,
            parsed => parsed.map_err(Problem::malformed_answer)?,
        };
        let key = cluster.key.as_deref().unwrap_or_default();
        let is_running = underway.activity(session, key).await == ClusterActivity::Running;
        if is_running || is_unfinished(&cluster.pools) {
            (*raw, changed) = (present(&cluster, &underway.shown::<Kubernikus>(key, &cluster.pools), is_running), true);
        }
    }
    Ok(match &clusters[..] {
        _ if !changed => relay(response),
        [cluster] if !is_list => edited(response, cluster),
        _ => edited(response, &clusters),
    })
}

/// Whether a pool is on its way through a temporary one.
fn is_unfinished(pools: &[ListedPool]) -> bool {
    let live = by_name(pools);
    pools.iter().any(|pool| temporary_of(&live, pool.name()).is_some())
}

/// The cluster with `shown` as its pools. While an operation runs, one of them always lacks a
/// healthy node, which is what keeps a provider waiting.
pub fn present(cluster: &Listing<Document>, shown: &[ListedPool], is_running: bool) -> Object {
    let (live, document) = (by_name(&cluster.pools), &cluster.document);
    let has_arrived = |pool: &ListedPool| live.get(pool.name()).is_some_and(|live| same_shape(live, pool));
    let is_changing = |pool: &ListedPool| temporary_of(&live, pool.name()).is_some() || !has_arrived(pool);
    let is_between_pools = !shown.iter().any(is_changing);
    let progress = shown.iter().enumerate().filter_map(|(position, pool)| {
        let holds_up = is_running && (is_changing(pool) || (is_between_pools && position == 0));
        if !holds_up {
            return document.progress.get(pool.name()).cloned();
        }
        // A missing entry also reads as "not yet", and is all that a pool of size 0 can have.
        let most = pool.count().checked_sub(1)?;
        let source = if has_arrived(pool) { pool.name().to_owned() } else { temporary_name(pool.name()) };
        let entry = Object::default().with("name", pool.name()).with("size", pool.count());
        let figure = |entry: Object, field: &str| entry.with(field, document.counted(&source, field).min(most));
        Some(["running", "healthy", "schedulable"].into_iter().fold(entry, figure))
    });
    let status = document.status.clone().with("nodePools", progress.collect::<Vec<_>>());
    document.raw.clone().with("spec", document.spec.clone().with("nodePools", shown)).with("status", status)
}

/// A provider gives up when the last event has `Failed` in its reason. That is the only way to tell
/// it, once it has been answered, that its change did not happen. While a change runs, the last event
/// has its latest step.
pub async fn events(cluster: &Cluster<Kubernikus>, exchange: Exchange) -> Answer {
    let Situation { listing, activity, is_behind, .. } = cluster.peek().await?;
    let failed = |message: String| ("Warning", "PoolshimFailed", message);
    let (kind, reason, message) = match activity {
        ClusterActivity::JustFailed(reason) => failed(reason),
        ClusterActivity::Quiet if is_unfinished(&listing.pools) && !is_behind => {
            failed("a pool's replacement is parked. Repeat the update to carry on".to_owned())
        }
        ClusterActivity::Running => {
            ("Normal", "PoolshimWorking", cluster.session.latest_step(&listing.key.unwrap_or_default()).await)
        }
        ClusterActivity::Quiet => return exchange.forward().await,
    };
    let response = exchange.fetch().await?;
    if !response.status().is_success() {
        return Ok(relay(response));
    }
    let events: Option<Vec<Object>> =
        serde_json::from_slice(response.body()).map_err(|error| Problem::malformed_answer(error.into()))?;
    let now = format!("{:.0}", Timestamp::now());
    let own = Object::default()
        .with("count", 1)
        .with("firstTimestamp", &now)
        .with("lastTimestamp", &now)
        .with("message", format!("poolshim: {message}"))
        .with("reason", reason)
        .with("type", kind);
    Ok(edited(response, &events.into_iter().flatten().chain([own]).collect::<Vec<_>>()))
}
