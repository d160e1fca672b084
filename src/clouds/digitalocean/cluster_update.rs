//! PUT and PATCH on a cluster, which must not carry a change that the API would ignore.

use http::Method;
use serde_json::Value;

use super::{
    cluster::{CREATE_ONLY, Cluster},
    marks::MARKS,
    pool_update::read_fields,
    reads,
    session::Session,
    spec::Patch,
};
use crate::{
    clouds::common::misspelling,
    model::{Code, Malformed, Object, Problem, shown},
    proxy::{Exchange, Handled},
};

pub async fn handle(session: &Session, mut exchange: Exchange, id: &str) -> Handled {
    let mut fields = read_fields(&mut exchange).await?;
    let cluster = session.peek(id).await?;
    if let Some(reason) = ignored_change(&fields, &cluster).map_err(Problem::malformed_request)? {
        return Err(Problem::refusal(Code::IgnoredChange, reason).into());
    }
    misspelling::check(&fields, &cluster.raw)?;
    if exchange.method() == Method::PATCH {
        const WHY: &str = "PATCH became PUT";
        fields = resolve_merge_patch(&fields, &cluster).map_err(Problem::malformed_request)?;
        exchange.set_method(Method::PUT, WHY)?;
        exchange.set_body(&fields, WHY)?;
    }
    MARKS.keep_in(&mut exchange, fields, &cluster.all_tags)?;
    Ok(reads::cluster_answer(exchange.fetch().await?)?)
}

/// Nested settings are merged with the live ones, so that a PATCH loses nothing it did not name.
fn resolve_merge_patch(fields: &Object, cluster: &Cluster) -> Result<Object, Malformed> {
    let mut whole = cluster.idle_put_body();
    whole.overlay(cluster.raw.filtered(|key| fields.has(key)).merged(fields));
    whole.require::<String>("name")?;
    Ok(whole)
}

/// The first create-only field that `fields` gives another value, in words.
pub fn changed_create_only_field(fields: &Object, cluster: &Cluster) -> Result<Option<String>, Malformed> {
    for field in CREATE_ONLY {
        if let Some(change) = change_of(field, fields, cluster)? {
            return Ok(Some(change));
        }
    }
    let disables_ha = fields.get("ha")? == Some(false) && cluster.raw.value("ha") == true;
    Ok(disables_ha.then(|| "`ha` from `true` to `false`".to_owned()))
}

fn change_of(field: &str, fields: &Object, cluster: &Cluster) -> Result<Option<String>, Malformed> {
    let live = cluster.raw.value(field);
    // Go clients write "unset" as an empty string, and the API leaves out a flag that is off.
    let wanted = fields.get::<Value>(field)?.filter(|wanted| *wanted != "" && (*wanted != false || live == true));
    Ok(wanted
        .filter(|wanted| *wanted != live)
        .map(|wanted| format!("`{field}` from {} to {}", shown(&live), shown(&wanted))))
}

fn ignored_change(fields: &Object, cluster: &Cluster) -> Result<Option<String>, Malformed> {
    let (change, remedy) = if let Some(change) = changed_create_only_field(fields, cluster)? {
        (change, "that takes a new cluster")
    } else if let Some(change) = change_of("version", fields, cluster)? {
        (change, "send POST to the cluster's `/upgrade`")
    } else if fields.has("kubernetes_cluster") {
        ("`kubernetes_cluster`".to_owned(), "send its fields at the top level")
    } else if fields.has("size") || fields.has("count") || changes_pools(fields, cluster)? {
        (
            "`node_pools`".to_owned(),
            "send each pool's change to the cluster's `/node_pools/{id}`, where a new `size` works too",
        )
    } else {
        return Ok(None);
    };
    Ok(Some(format!("a cluster update cannot change {change}; {remedy}")))
}

/// A client may send back the cluster as it read it, pools and all.
fn changes_pools(fields: &Object, cluster: &Cluster) -> Result<bool, Malformed> {
    let Some(sent) = fields.get::<Vec<Object>>("node_pools")? else { return Ok(false) };
    if sent.len() != cluster.lineages.len() {
        return Ok(true);
    }
    for pool in sent {
        let pool = pool.with_lowercase_keys()?;
        let (id, patch) = (pool.get::<String>("id")?, Patch::parse(&pool)?);
        let lineage = match &id {
            Some(id) => cluster.lineages.find(id).ok().flatten(),
            None => cluster.lineages.iter().find(|lineage| Some(lineage.name()) == patch.name.as_deref()),
        };
        let Some(live) = lineage.map(|lineage| lineage.shown().true_spec()) else { return Ok(true) };
        let wanted = patch.applied_to(&live);
        // An autoscaled count moves by itself.
        let matters = |field: &&str| *field != "count" || !live.auto_scale;
        if !live.has_shape_of(&wanted) || live.differences(&wanted, &cluster.all_tags).iter().any(matters) {
            return Ok(true);
        }
    }
    Ok(false)
}
