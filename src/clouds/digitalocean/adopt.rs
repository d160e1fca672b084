//! Under `hold`, a provider's POST that names a held cluster or pool gets that object back, changed
//! to what the POST describes.

use std::{cmp::Ordering, sync::Arc};

use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::{
    change::PoolChange,
    cluster::{CREATE_ONLY, Cluster},
    cluster_update::changed_create_only_field,
    holds::{Moment, release_command, require_hold},
    lineage::Lineage,
    marks,
    pool_update::{describe, read_fields},
    routes::Provider,
    session::{Session, cluster_path},
    spec::{Patch, tag_set},
};
use crate::{
    clouds::common::session::Subject,
    engine::{self, Failure, Operation},
    model::{Code, Malformed, NOTHING_CHANGED, Object, Problem, quoted},
    proxy::{Exchange, Handled, json_response},
};

const STILL_HELD: &str =
    "still exists and its DELETE is still held: the next apply with `--deletes hold` takes it back";

pub async fn pool(session: &Arc<Session>, mut exchange: Exchange, cluster: &str, provider: Provider) -> Handled {
    let fields = read_fields(&mut exchange).await?;
    let patch = whole_pool(&fields, provider).map_err(Problem::malformed_request)?;
    let cluster = session.peek(cluster).await?;
    let is_named = |lineage: &&Lineage| Some(lineage.name()) == patch.name.as_deref();
    let held =
        cluster.lineages.iter().filter(is_named).filter(|lineage| lineage.is_held() && !lineage.shown().vanishing);
    let Some(lineage) = only(held, "pool")? else { return Ok(exchange.forward().await?) };

    require_hold(session, &cluster.id, Some(&lineage.shown().id), lineage.name())?;
    exchange.require_unsigned()?;
    let (id, live) = (&lineage.shown().id, lineage.shown().true_spec());
    let was_just_deleted = session.state().set(&cluster.id, Some(id), None) == Some(Moment::Deleted);
    if was_just_deleted && is_unchanged(lineage, &patch) {
        return Err(asked_to_recreate("pool", lineage.name(), &release_command(session, &cluster.id, Some(id))).into());
    }

    let summary = describe(&live, &patch.applied_to(&live));
    let subject =
        Subject { cluster: &cluster.id, pool: Some(id), summary, request: [b"adopt", &*fields.to_bytes()].concat() };
    let (cluster_id, pool) = (cluster.id.clone(), id.clone());
    let work = |session, operation| async move {
        engine::replace(&PoolChange { session, cluster: cluster_id, pool, patch }, &operation).await
    };
    session.operate(subject, work).await.map_err(|problem| problem.and(format!("The pool {STILL_HELD}")))?;

    let cluster = session.look(&cluster.id).await?;
    let adopted = cluster.lineages.existing(id)?;
    session.state().set(&cluster.id, Some(&adopted.shown().id), Some(Moment::Adopted));
    Ok(json_response(StatusCode::CREATED, &adopted.document()))
}

pub async fn cluster(session: &Arc<Session>, mut exchange: Exchange, provider: Provider) -> Handled {
    let mut fields = read_fields(&mut exchange).await?;
    let name: Option<String> = fields.get("name").map_err(Problem::malformed_request)?;
    let clusters = session.list().await?;
    let is_named = |cluster: &&Cluster| Some(&cluster.name) == name.as_ref();
    let held = clusters.iter().filter(is_named).filter(|cluster| cluster.held().is_some() && !cluster.is_vanishing());
    let Some(cluster) = only(held, "cluster")? else { return Ok(exchange.forward().await?) };

    require_hold(session, &cluster.id, None, &cluster.name)?;
    exchange.require_unsigned()?;
    let was_just_deleted = session.state().set(&cluster.id, None, None) == Some(Moment::Deleted);
    if provider.knows("isolated_workers") && !fields.has("isolated_workers") {
        fields.set("isolated_workers", false);
    }
    let plan = Plan::new(fields, cluster, provider, was_just_deleted, &release_command(session, &cluster.id, None))?;

    let request = [b"adopt", &*plan.fields.to_bytes()].concat();
    let pool = plan.pool.clone();
    let subject = Subject { cluster: &cluster.id, pool: Some(&pool), summary: plan.summary.clone(), request };
    let work = |session, operation| async move { plan.carry_out(session, &operation).await };
    session.operate(subject, work).await.map_err(|problem| problem.and(format!("The cluster {STILL_HELD}")))?;

    let adopted = session.look(&cluster.id).await?;
    session.state().set(&cluster.id, None, Some(Moment::Adopted));
    Ok(json_response(StatusCode::CREATED, &adopted.document()))
}

fn only<T>(mut held: impl Iterator<Item = T>, object: &str) -> Result<Option<T>, Problem> {
    match (held.next(), held.next()) {
        (one, None) => Ok(one),
        _ => Err(Problem::refusal(Code::NeedsRelease, format!("more than one held {object} has this name"))
            .and("Find them with `poolshim ops list`, and delete all but one with `poolshim ops release`")),
    }
}

/// A POST describes the whole pool: what it leaves out is off or empty. A missing count is unset,
/// not zero, since the provider cannot ask for zero.
fn whole_pool(fields: &Object, provider: Provider) -> Result<Patch, Malformed> {
    let mut patch = Patch::parse(fields)?;
    fields.require::<String>("size")?;
    patch.auto_scale.get_or_insert_default();
    patch.min_nodes.get_or_insert_default();
    patch.tags.get_or_insert_default();
    patch.labels.get_or_insert_default();
    if provider.knows("taints") {
        patch.taints.get_or_insert_default();
    }
    if provider.knows("gpu_partition_mode") {
        patch.gpu_partition_mode.get_or_insert_default();
    }
    Ok(patch)
}

fn is_unchanged(lineage: &Lineage, patch: &Patch) -> bool {
    let live = lineage.shown().true_spec();
    lineage.is_settled() && patch.applied_to(&live).has_shape_of(&live)
}

/// With no immutable field changed, only `-replace` or a taint makes the provider delete and create.
fn asked_to_recreate(object: &str, name: &str, release: &str) -> Problem {
    let reason = format!(
        "{object} {} was deleted and is now created again with no change that needs it, as after `-replace`, a taint \
         or a destroy, and its DELETE is only held",
        quoted(name)
    );
    Problem::refusal(Code::NeedsRelease, reason)
        .and(format!("To really recreate it, run {release} and apply again"))
        .and("To keep it as it is, just apply again")
}

/// How a held cluster becomes the one that a POST describes.
struct Plan {
    cluster: String,
    fields: Object,
    pool: String,
    patch: Patch,
    upgrade: Option<String>,
    summary: String,
}

#[derive(Deserialize)]
struct Version {
    slug: String,
}

impl Plan {
    fn new(
        fields: Object,
        cluster: &Cluster,
        provider: Provider,
        was_just_deleted: bool,
        release: &str,
    ) -> Result<Self, Problem> {
        let name = quoted(&cluster.name);
        let needs_new_cluster = |reason: String| {
            Problem::refusal(Code::NeedsRelease, format!("cannot take back held cluster {name}: {reason}"))
                .and("To keep the cluster, undo that in the configuration and apply again")
                .and(format!("To destroy it and create a new one, run {release} and apply again"))
        };
        if let Some(change) = changed_create_only_field(&fields, cluster).map_err(Problem::malformed_request)? {
            return Err(needs_new_cluster(format!("changing {change} takes a new cluster")));
        }
        let wanted_version: String = fields.require("version").map_err(Problem::malformed_request)?;
        let live_version = cluster.raw.value("version").as_str().unwrap_or_default().to_owned();
        let upgrade = match compare_versions(&wanted_version, &live_version) {
            Ordering::Less => {
                let (wanted, live) = (quoted(&wanted_version), quoted(&live_version));
                return Err(needs_new_cluster(format!("version {wanted} is older than its {live}")));
            }
            Ordering::Equal => None,
            Ordering::Greater => Some(wanted_version),
        };

        let pools: Vec<Object> = fields.require("node_pools").map_err(Problem::malformed_request)?;
        let defaults: Vec<_> = cluster.lineages.iter().filter(|lineage| lineage.is_default()).collect();
        let ([pool], [lineage]) = (&pools[..], &defaults[..]) else {
            let reason = format!(
                "cannot take back held cluster {name}: the request has {} pools and {} are tagged `{}`, where it takes \
                 one of each; tag exactly the default pool and apply again",
                pools.len(),
                defaults.len(),
                marks::DEFAULT_POOL_TAG
            );
            return Err(Problem::refusal(Code::Conflict, reason));
        };
        let patch = pool.clone().with_lowercase_keys().and_then(|pool| whole_pool(&pool, provider));
        let patch = patch.map_err(Problem::malformed_request)?;
        if was_just_deleted && is_unchanged(lineage, &patch) {
            return Err(asked_to_recreate("cluster", &cluster.name, release));
        }
        let live = lineage.shown().true_spec();
        let summary = format!("{} in cluster {name}", describe(&live, &patch.applied_to(&live)));
        Ok(Self { cluster: cluster.id.clone(), fields, pool: lineage.shown().id.clone(), patch, upgrade, summary })
    }

    /// The pool goes first: its checks are the likeliest to refuse, and they write nothing.
    async fn carry_out(self, session: Arc<Session>, operation: &Operation) -> Result<(), Failure> {
        self.check(&session).await.map_err(|problem| problem.and(NOTHING_CHANGED))?;
        let (cluster, pool, patch) = (self.cluster.clone(), self.pool.clone(), self.patch.clone());
        engine::replace(&PoolChange { session: session.clone(), cluster, pool, patch }, operation).await?;
        let rest = async {
            self.update_settings(&session, operation).await?;
            self.upgrade(&session, operation).await
        };
        rest.await.map_err(|failure| Failure::new(failure.state, failure.problem.and("The pool itself is as wanted")))
    }

    async fn check(&self, session: &Session) -> Result<(), Problem> {
        let cluster = session.look(&self.cluster).await?;
        if cluster.held().is_none() {
            return Err(Problem::new(Code::Conflict, "another apply has taken the cluster back"));
        }
        let Some(version) = &self.upgrade else { return Ok(()) };
        let offer = session.api.get(&format!("{}/upgrades", cluster_path(&self.cluster))).await?;
        let offered: Option<Vec<Version>> =
            offer.object()?.get("available_upgrade_versions").map_err(Problem::malformed_answer)?;
        if offered.unwrap_or_default().iter().any(|offered| offered.slug == *version) {
            return Ok(());
        }
        let reason = format!(
            "the cluster cannot be upgraded to {}; `doctl kubernetes cluster get-upgrades` lists what it can",
            quoted(version)
        );
        Err(Problem::new(Code::InvalidChange, reason))
    }

    async fn update_settings(&self, session: &Session, operation: &Operation) -> Result<(), Failure> {
        let is_setting =
            |field: &str| !CREATE_ONLY.contains(&field) && !matches!(field, "version" | "node_pools" | "tags");
        let settings = self.fields.filtered(is_setting);
        let mut tags: Vec<String> = self.fields.get("tags").map_err(Problem::malformed_request)?.unwrap_or_default();
        tags.retain(|tag| !marks::MARKS.is_mark(tag) && !marks::is_automatic(tag));
        let is_shown = |cluster: &Cluster, exactly: bool| {
            let agrees = |field| {
                shows(&cluster.raw.value(field), &settings.get(field).ok().flatten().unwrap_or_default(), exactly)
            };
            tag_set(&cluster.user_tags()) == tag_set(&tags) && settings.keys().all(agrees)
        };

        let cluster = session.look(&self.cluster).await?;
        if is_shown(&cluster, true) {
            return Ok(());
        }
        let mut body = cluster.tags_put_body(tags.clone(), cluster.held().as_ref());
        body.overlay(settings.clone());
        operation
            .record("update the cluster's settings", session.put(&cluster_path(&self.cluster), &body).await?)
            .await;
        Ok(operation.confirm(|| async { Ok(is_shown(&session.look(&self.cluster).await?, false)) }).await?)
    }

    async fn upgrade(&self, session: &Session, operation: &Operation) -> Result<(), Failure> {
        let Some(version) = &self.upgrade else { return Ok(()) };
        let (path, body) =
            (format!("{}/upgrade", cluster_path(&self.cluster)), Object::default().with("version", version));
        let reply = session.api.call(Method::POST, &path, Some(&body)).await?;
        operation.record(&format!("upgrade the cluster to {}", quoted(version)), reply.request_id()).await;
        let is_upgraded = || async {
            let cluster = session.look(&self.cluster).await?;
            Ok((cluster.raw.value("version") == *version && cluster.state == "running").then_some(()))
        };
        Ok(operation.wait_for("the upgrade is still under way", is_upgraded).await?)
    }
}

/// Whether the live value has all that is wanted. The cloud may respell text such as `1m`, so
/// unless `exactly`, only flags are compared.
fn shows(live: &Value, wanted: &Value, exactly: bool) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(key, wanted)| shows(&live[key], wanted, exactly)),
        Value::Bool(wanted) => live.as_bool().unwrap_or_default() == *wanted,
        _ => !exactly || wanted.is_null() || wanted == "" || wanted == live,
    }
}

/// Compares as far as `wanted` is specific: `1.31` matches any 1.31, and `latest` whatever is there.
fn compare_versions(wanted: &str, live: &str) -> Ordering {
    let numbers = |version: &str| -> Vec<u64> {
        version.split(|character: char| !character.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
    };
    let (wanted, mut live) = (numbers(wanted), numbers(live));
    live.truncate(wanted.len());
    wanted.cmp(&live)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_number_and_only_as_far_as_given() {
        assert_eq!(compare_versions("1.9.1-do.0", "1.31.1-do.0"), Ordering::Less);
        assert_eq!(compare_versions("1.31.1-do.10", "1.31.1-do.9"), Ordering::Greater);
        assert_eq!(compare_versions("1.31", "1.31.1-do.0"), Ordering::Equal);
        assert_eq!(compare_versions("latest", "1.31.1-do.0"), Ordering::Equal);
    }
}
