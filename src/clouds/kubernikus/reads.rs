//! Reads, which show one pool throughout, and progress as the cloud would.

use jiff::Timestamp;

use super::{
    cluster::Cluster,
    session::{Session, cluster_path, read_cluster},
};
use crate::{
    engine::Standing,
    model::{Malformed, Object, Problem},
    proxy::{Exchange, Handled, edited, relay},
};

/// The list of clusters, or one.
pub async fn clusters(session: &Session, exchange: Exchange, is_list: bool) -> Handled {
    let response = exchange.fetch().await?;
    let parsed = if is_list {
        serde_json::from_slice(response.body()).map_err(Malformed::from)
    } else {
        Object::parse(response.body()).map(|cluster| vec![cluster])
    };
    let Some(mut clusters) = parsed.ok().filter(|_| response.status().is_success()) else { return Ok(relay(response)) };

    let mut changed = false;
    for raw in &mut clusters {
        let cluster = Cluster::parse(raw.clone()).map_err(Problem::malformed_answer)?;
        let is_running = session.standing(&cluster).await? == Standing::Running;
        if is_running || cluster.is_unfinished() {
            (*raw, changed) = (cluster.present(&session.shown_pools(&cluster), is_running), true);
        }
    }
    Ok(match &clusters[..] {
        _ if !changed => relay(response),
        [cluster] if !is_list => edited(response, cluster),
        _ => edited(response, &clusters),
    })
}

/// A provider gives up when the last event has `Failed` in its reason. That is the only way to tell
/// it, once it has been answered, that its change did not happen. While a change runs, the last event
/// has its latest step.
pub async fn events(session: &Session, exchange: Exchange, name: &str) -> Handled {
    let cluster = read_cluster(&session.api.peek(&cluster_path(name)).await?)?;
    let failed = |message: String| ("Warning", "PoolshimFailed", message);
    let (kind, reason, message) = match session.standing(&cluster).await? {
        Standing::JustFailed(reason) => failed(reason),
        Standing::Quiet if cluster.is_unfinished() => {
            failed("a pool's replacement is parked. Repeat the update to carry on".to_owned())
        }
        Standing::Running => {
            ("Normal", "PoolshimWorking", session.latest_step(cluster.key.as_deref().unwrap_or_default()).await?)
        }
        Standing::Quiet => return Ok(exchange.forward().await?),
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
