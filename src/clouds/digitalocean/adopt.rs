//! Under `hold`, a provider's POST that names a held cluster or pool gets that object back, changed
//! to what the POST describes.

use std::cmp::Ordering;

use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::port::Doks;
use super::{
    api::{cluster_path, read_fields},
    cluster::{CREATE_ONLY, Details, cluster_document},
    cluster_update::changed_create_only_field,
    holds::{Caller, LastAnswer, update_cluster},
    marks,
    provider::Provider,
    schema::{GPU_MODE, SCHEMA, pool_document},
};
use crate::{
    backends::tagged::Port,
    backends::{
        Reads,
        tagged::{Cluster, Listing, LogicalPool},
    },
    engine::{Event, Failure, Operation},
    model::{Code, Malformed, Object, Problem, Spec, quoted, tag_set},
    proxy::{Answer, Exchange, json_response},
};

const STILL_HELD: &str =
    "still exists and its DELETE is still held: the next apply with `--deletes hold` takes it back";

pub async fn pool(caller: &Caller, cluster: &Cluster, mut exchange: Exchange, provider: Provider) -> Answer {
    let fields = whole_pool(&read_fields(&mut exchange).await?, provider).map_err(Problem::malformed_request)?;
    let pools = match cluster.peek_pools().await? {
        (pools, busy) if busy.is_empty() => pools,
        // The read may be from before the hold.
        _ => cluster.look(None).await?.pools,
    };
    let held =
        pools.iter().filter(|pool| pool.name() == fields.text("name") && pool.is_held() && !pool.shown().is_deleting);
    let Some(pool) = only(held, "pool")? else { return exchange.forward().await };
    let id = &pool.shown().id;
    caller.require_hold(&cluster.id, Some(id), pool.name())?;
    exchange.require_unsigned()?;
    let was_just_deleted = caller.recent.set(&cluster.id, Some(id), None) == Some(LastAnswer::Deleted);
    if was_just_deleted && keeps_its_shape(pool, &fields) {
        return Err(asked_to_recreate("pool", pool.name(), &caller.release_command(&cluster.id, Some(id))));
    }
    let adopted =
        cluster.edit(id, pool, fields).await.map_err(|problem| problem.effect(format!("The pool {STILL_HELD}")))?;
    caller.recent.set(&cluster.id, Some(&adopted.shown().id), Some(LastAnswer::Adopted));
    Ok(json_response(StatusCode::CREATED, &pool_document(&adopted)))
}

pub async fn cluster(caller: &Caller, mut exchange: Exchange, provider: Provider) -> Answer {
    let mut fields = read_fields(&mut exchange).await?;
    let name: String = fields.get("name").map_err(Problem::malformed_request)?.unwrap_or_default();
    let Some(listing) = only(held_clusters(caller, &name).await?.into_iter(), "cluster")? else {
        return exchange.forward().await;
    };
    let cluster = caller.cluster(&Details(&listing.cluster).id());
    caller.require_hold(&cluster.id, None, &name)?;
    exchange.require_unsigned()?;
    let was_just_deleted = caller.recent.set(&cluster.id, None, None) == Some(LastAnswer::Deleted);
    if provider.knows("isolated_workers") && !fields.has("isolated_workers") {
        fields.set("isolated_workers", false);
    }
    let adoption =
        Adoption::new(fields, &listing, provider, was_just_deleted, &caller.release_command(&cluster.id, None))?;
    let (ids, summary, request) = (adoption.pool_ids.clone(), adoption.summary.clone(), adoption.fields.to_bytes());
    let work = |cluster, operation| async move { adoption.carry_out(&cluster, &operation).await };
    cluster
        .operate(ids, summary, &request, work)
        .await
        .map_err(|problem| problem.effect(format!("The cluster {STILL_HELD}")))?;
    let adopted = cluster.look(None).await?;
    caller.recent.set(&cluster.id, None, Some(LastAnswer::Adopted));
    Ok(json_response(StatusCode::CREATED, &cluster_document(&adopted)))
}

/// The list says only which clusters have the name, since it may be from before the hold.
async fn held_clusters(caller: &Caller, name: &str) -> Result<Vec<Listing>, Problem> {
    let named = || async {
        let clusters = Doks.clusters(&caller.session.api).await?.into_iter();
        Ok(clusters.filter(|(_, other)| other == name).map(|(id, _)| id).collect::<Vec<_>>())
    };
    let is_held = |listing: &Listing| Details(&listing.cluster).held().is_some() && !Doks.is_deleting(listing);
    let mut held = Vec::new();
    for id in Reads::default().agreed(named).await? {
        held.extend(caller.cluster(&id).find(None).await?.filter(is_held));
    }
    Ok(held)
}

fn only<T>(mut held: impl Iterator<Item = T>, object: &str) -> Result<Option<T>, Problem> {
    match (held.next(), held.next()) {
        (one, None) => Ok(one),
        _ => Err(Problem::refusal(Code::NeedsRelease, format!("more than one held {object} has this name"))
            .hint("Find them with `poolshim ops list`, and delete all but one with `poolshim ops release`")),
    }
}

/// A POST describes the whole pool: what it leaves out is off or empty. A missing count is unset,
/// not zero, since the provider cannot ask for zero.
fn whole_pool(fields: &Object, provider: Provider) -> Result<Object, Malformed> {
    Spec::default().with(fields, &SCHEMA)?;
    fields.require::<String>("size")?;
    let mut whole = Spec::default().fields(&SCHEMA).with(GPU_MODE, "");
    whole = whole.filtered(|field| provider.knows(field) && !matches!(field, "name" | "count" | "max_nodes"));
    whole.overlay(fields.filtered(|_| true));
    Ok(whole)
}

fn keeps_its_shape(pool: &LogicalPool, fields: &Object) -> bool {
    pool.spec().with(fields, &SCHEMA).is_ok_and(|wanted| pool.can_be_updated_to(&wanted, &[], &SCHEMA))
}

/// With no immutable field changed, only `-replace` or a taint makes the provider delete and create.
fn asked_to_recreate(object: &str, name: &str, release: &str) -> Problem {
    let reason = format!(
        "{object} {} was deleted and is now created again with no change that needs it, as after `-replace`, a taint \
         or a destroy, and its DELETE is only held",
        quoted(name)
    );
    Problem::refusal(Code::NeedsRelease, reason)
        .hint(format!("To really recreate it, run {release} and apply again"))
        .hint("To keep it as it is, just apply again")
}

/// How a held cluster becomes the one that a POST describes.
struct Adoption {
    fields: Object,
    /// Every id of the default pool.
    pool_ids: Vec<String>,
    /// What the request wants of the default pool.
    pool_fields: Object,
    upgrade: Option<String>,
    summary: String,
}

#[derive(Deserialize)]
struct Version {
    slug: String,
}

impl Adoption {
    fn new(
        fields: Object,
        listing: &Listing,
        provider: Provider,
        was_just_deleted: bool,
        release: &str,
    ) -> Result<Self, Problem> {
        let cluster = Details(&listing.cluster);
        let name = quoted(&cluster.name());
        let needs_new_cluster = |reason: String| {
            Problem::refusal(Code::NeedsRelease, format!("cannot take back held cluster {name}: {reason}"))
                .hint("To keep the cluster, undo that in the configuration and apply again")
                .hint(format!("To destroy it and create a new one, run {release} and apply again"))
        };
        if let Some(change) = changed_create_only_field(&fields, cluster).map_err(Problem::malformed_request)? {
            return Err(needs_new_cluster(format!("changing {change} takes a new cluster")));
        }
        let wanted_version: String = fields.require("version").map_err(Problem::malformed_request)?;
        let live_version = cluster.0.text("version");
        let upgrade = match compare_versions(&wanted_version, &live_version) {
            Ordering::Less => {
                let (wanted, live) = (quoted(&wanted_version), quoted(&live_version));
                return Err(needs_new_cluster(format!("version {wanted} is older than its {live}")));
            }
            Ordering::Equal => None,
            Ordering::Greater => Some(wanted_version),
        };

        let pools: Vec<Object> = fields.require("node_pools").map_err(Problem::malformed_request)?;
        let defaults: Vec<_> = listing.pools.iter().filter(|pool| pool.is_default()).collect();
        let ([sent], [pool]) = (&pools[..], &defaults[..]) else {
            let reason = format!(
                "cannot take back held cluster {name}: the request has {} pools and {} are tagged `{}`, where it takes \
                 one of each; tag exactly the default pool and apply again",
                pools.len(),
                defaults.len(),
                marks::DEFAULT_POOL_TAG
            );
            return Err(Problem::refusal(Code::Changed, reason));
        };
        let pool_fields = sent.clone().with_lowercase_keys().and_then(|sent| whole_pool(&sent, provider));
        let pool_fields = pool_fields.map_err(Problem::malformed_request)?;
        if was_just_deleted && keeps_its_shape(pool, &pool_fields) {
            return Err(asked_to_recreate("cluster", &cluster.name(), release));
        }
        let wanted = pool.spec().with(&pool_fields, &SCHEMA).map_err(Problem::malformed_request)?;
        let summary = format!("{} in cluster {name}", pool.describe_change(&wanted, &SCHEMA));
        Ok(Self { fields, pool_ids: pool.ids(), pool_fields, upgrade, summary })
    }

    /// The pool goes first: its checks are the likeliest to refuse, and they write nothing.
    async fn carry_out(self, cluster: &Cluster, operation: &Operation) -> Result<(), Failure> {
        self.check(cluster, operation).await.map_err(Problem::before_any_write)?;
        cluster.apply(operation, &self.pool_ids, &self.pool_fields).await?;
        let rest = async {
            self.update_settings(cluster, operation).await?;
            self.upgrade(cluster, operation).await
        };
        Ok(rest.await.map_err(|problem| problem.after_writes("The pool itself is as wanted"))?)
    }

    async fn check(&self, cluster: &Cluster, operation: &Operation) -> Result<(), Problem> {
        if Details(&cluster.look(Some(operation)).await?.cluster).held().is_none() {
            return Err(Problem::new(Code::Contended, "another apply has taken the cluster back"));
        }
        let Some(version) = &self.upgrade else { return Ok(()) };
        let offer = cluster.session.api.get(&format!("{}/upgrades", cluster_path(&cluster.id))).await?;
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

    async fn update_settings(&self, cluster: &Cluster, operation: &Operation) -> Result<(), Problem> {
        let is_setting =
            |field: &str| !CREATE_ONLY.contains(&field) && !matches!(field, "version" | "node_pools" | "tags");
        let settings = self.fields.filtered(is_setting);
        let mut tags: Vec<String> = self.fields.get("tags").map_err(Problem::malformed_request)?.unwrap_or_default();
        tags.retain(|tag| SCHEMA.is_users_tag(tag));
        let is_shown = |live: Details, exactly: bool| {
            tag_set(&live.user_tags()) == tag_set(&tags)
                && settings.keys().all(|field| shows(&live.0.value(field), &settings.value(field), exactly))
        };
        if is_shown(Details(&cluster.look(Some(operation)).await?.cluster), true) {
            return Ok(());
        }
        let body = |live: Details| {
            let mut body = live.tags_put_body(tags.clone(), live.held().as_ref());
            body.overlay(settings.clone());
            body
        };
        update_cluster(cluster, operation, "update the cluster's settings", body, |live| is_shown(live, false)).await
    }

    async fn upgrade(&self, cluster: &Cluster, operation: &Operation) -> Result<(), Problem> {
        let Some(version) = &self.upgrade else { return Ok(()) };
        let (path, body) =
            (format!("{}/upgrade", cluster_path(&cluster.id)), Object::default().with("version", version));
        let reply = cluster.session.api.call(Method::POST, &path, Some(&body)).await?;
        operation.record(Event::other(format!("upgrade the cluster to {}", quoted(version))), reply.request_id).await;
        let is_upgraded = || async {
            let live = cluster.look(Some(operation)).await?.cluster;
            Ok((live.text("version") == *version && Details(&live).state() == "running").then_some(()))
        };
        operation.wait_for("the upgrade is still under way", is_upgraded).await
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
