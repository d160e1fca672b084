//! `poolshim ops resume` and `ops abort`: a change that is running or parked goes forward, or back.
//!
//! What to go to comes from the cloud's pools, so only a `delete-first` needs the journal that began it.

use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::scope::{Cloud, Scope};
use crate::{
    cli::attended::Attended,
    clouds::{PoolEdit, PoolSummary},
    config::Replace,
    engine::{Entry, State},
    kubernetes::{self, Restore},
    model::{printable, quoted},
};

const JOURNAL_POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Back,
}

/// Asks the operations that are running to abort, and returns them once they have ended.
pub async fn stop_running(scope: &Scope, pool: Option<&str>) -> anyhow::Result<Vec<Entry>> {
    let cloud = scope.cloud.as_ref().context("no cloud")?;
    let mut running = scope.running().await?;
    if let Some(pool) = pool.filter(|_| !running.is_empty()) {
        let pools = cloud.account.pools(cloud.cluster()).await?;
        let ids: Vec<_> = pools
            .iter()
            .filter(|summary| summary.answers_to(pool).is_some())
            .flat_map(|summary| &summary.ids)
            .collect();
        running.retain(|entry| entry.pool.as_ref().map_or(!ids.is_empty(), |pool| ids.contains(&pool)));
    }
    let ids: Vec<_> = running.into_iter().filter_map(|entry| entry.id).collect();
    for id in &ids {
        tracing::info!("asking operation {id} to abort");
        scope.journal.request_abort(id).await?;
    }
    let mut ended = Vec::new();
    for id in &ids {
        while let Some(entry) = scope.journal.find(&cloud.name, id).await? {
            if entry.state != State::Running {
                ended.push(entry);
                break;
            }
            tokio::time::sleep(JOURNAL_POLL).await;
        }
    }
    Ok(ended)
}

/// Finishes the cluster's parked replacements, or only that of `pool`.
pub async fn resume(attended: &Attended, scope: &Scope, pool: Option<&str>) -> anyhow::Result<Vec<Entry>> {
    let cloud = scope.cloud.as_ref().context("no cloud")?;
    let mut resumed = settle(attended, scope, pool, Direction::Forward).await?;
    let noted = cloud.account.noted_edits(cloud.cluster()).await?;
    for edit in noted.iter().filter(|edit| pool.is_none_or(|pool| pool == edit.pool)) {
        resumed.push(make(attended, cloud, edit, Direction::Forward).await?);
    }
    if let Some(pool) = pool.filter(|_| resumed.is_empty()) {
        let pools = cloud.account.pools(cloud.cluster()).await?;
        ensure!(
            pools.iter().any(|summary| summary.answers_to(pool).is_some()),
            "the cluster has no pool {}",
            quoted(pool)
        );
    }
    Ok(resumed)
}

/// Settles the cluster's unfinished replacements, or only that of `pool`.
pub async fn settle(
    attended: &Attended,
    scope: &Scope,
    pool: Option<&str>,
    direction: Direction,
) -> anyhow::Result<Vec<Entry>> {
    let cloud = scope.cloud.as_ref().context("no cloud")?;
    let mut settled = Vec::new();
    let pools = cloud.account.pools(cloud.cluster()).await?;
    for summary in pools.into_iter().filter(|summary| !summary.is_settled) {
        let id = match pool {
            Some(pool) => summary.answers_to(pool),
            None => Some(summary.ids[0].clone()),
        };
        if let Some(id) = id {
            settled.push(make(attended, cloud, &edit(cloud, id, summary, direction)?, direction).await?);
        }
    }
    Ok(settled)
}

async fn make(attended: &Attended, cloud: &Cloud, edit: &PoolEdit, direction: Direction) -> anyhow::Result<Entry> {
    let id = attended.watch(cloud.account.clone().edit(edit)).await?;
    let verb = if direction == Direction::Forward { "finish" } else { "undo" };
    Ok(cloud.done(Some(id), format!("{verb} the replacement of pool {}", quoted(&edit.pool))))
}

fn edit(cloud: &Cloud, pool: String, summary: PoolSummary, direction: Direction) -> anyhow::Result<PoolEdit> {
    let name = quoted(if summary.name.is_empty() { &pool } else { &summary.name });
    let has_no_name = summary.has_lost_its_name() && pool == summary.name;
    let fields = match (direction, summary.original, summary.successor) {
        (Direction::Back, Some(original), _) => original,
        (Direction::Back, None, Some(_)) => {
            bail!(
                "pool {name} is too far along to be put back: the old pool is gone or going\nhint: finish with `poolshim ops resume {} {}`, and then change it back",
                cloud.name,
                printable(cloud.cluster())
            )
        }
        (Direction::Forward, ..) if has_no_name => {
            bail!("only temporary pool {name} is left, and its name does not say whose it is\nhint: add `--pool NAME`")
        }
        (Direction::Forward, _, Some(successor)) => successor,
        (_, None, None) => {
            bail!(
                "pool {name} is retired, and has no new pool that says what was wanted\nhint: repeat the request, or ask for its old size"
            )
        }
        (Direction::Forward, Some(_), None) => {
            bail!(
                "pool {name} has no new pool that says what was wanted\nhint: repeat the request, or undo it with `poolshim ops abort`"
            )
        }
    };
    Ok(PoolEdit { cluster: cloud.cluster().to_owned(), pool, fields })
}

/// Ends the operations that are parked only because `delete-first` may have left their pool missing.
pub async fn dismiss(scope: &Scope, unsettled: Vec<Entry>, pool: Option<&str>) -> anyhow::Result<Vec<Entry>> {
    let mut dismissed = Vec::new();
    for entry in unsettled {
        let is_meant = pool.is_none_or(|pool| entry.pool.as_deref() == Some(pool));
        let id = entry.id.as_deref().unwrap_or_default();
        if is_meant && scope.journal.dismiss(id).await? {
            tracing::warn!(
                "this brings back no pool that `delete-first` has deleted or emptied; `poolshim ops show {id}` describes it"
            );
            dismissed.push(Entry { state: State::Superseded, ..entry });
        }
    }
    Ok(dismissed)
}

/// For a change that stays parked: a run that was killed may have left pods without their controller.
pub async fn give_back_pods(scope: &Scope, settings: &Replace) -> anyhow::Result<()> {
    let cloud = scope.cloud.as_ref().context("no cloud")?;
    let (account, cluster) = (&cloud.account, cloud.cluster());
    if scope.running().await?.is_empty() {
        kubernetes::restore_cluster(account.kubernetes(cluster), account.nodes(cluster), Restore::Pods, settings)
            .await?;
    }
    Ok(())
}

/// Takes poolshim's cordons off a cluster on which nothing is left that could account for them.
pub async fn uncordon(scope: &Scope, unsettled: &[Entry], settings: &Replace) -> anyhow::Result<Vec<Entry>> {
    let cloud = scope.cloud.as_ref().context("no cloud")?;
    if !unsettled.iter().all(|entry| entry.state == State::Held || entry.is_parked_without_marks()) {
        return Ok(Vec::new());
    }
    // Where operations name no pool, pools bear no marks, and this is the only record of a drain.
    let is_needed = unsettled.iter().any(|entry| entry.state == State::Parked && entry.pool.is_none());
    let (account, cluster) = (&cloud.account, cloud.cluster());
    Ok(
        match kubernetes::restore_cluster(account.kubernetes(cluster), account.nodes(cluster), Restore::Marks, settings)
            .await
        {
            Ok(0) => Vec::new(),
            Ok(nodes) => vec![cloud.done(None, format!("uncordon {nodes} of its nodes"))],
            Err(problem) if is_needed => {
                bail!("cannot lift the cordons that the parked change may have left: {problem}")
            }
            Err(problem) => {
                tracing::warn!("cannot see whether any node is still cordoned: {problem}");
                Vec::new()
            }
        },
    )
}
