//! PUT and PATCH on a cluster, which must not carry a change that the API would ignore.

use http::Method;
use serde_json::Value;

use super::{
    api::read_fields,
    cluster::{CREATE_ONLY, Details},
    marks::MARKS,
    reads,
    schema::SCHEMA,
};
use crate::{
    backends::tagged::{Cluster, Listing, LogicalPools, Pool},
    model::{Code, Form, Malformed, Object, Problem, check_spelling, shown},
    proxy::{Answer, Exchange, Rewrite},
};

pub async fn handle(cluster: &Cluster, mut exchange: Exchange) -> Answer {
    let fields = read_fields(&mut exchange).await?;
    let rewrites = decide(exchange.method(), fields, &cluster.peek().await?)?;
    reads::cluster_answer(exchange.rewritten(rewrites)?.fetch().await?)
}

fn decide(method: &Method, mut fields: Object, listing: &Listing) -> Result<Vec<Rewrite>, Problem> {
    if let Some(reason) = ignored_change(&fields, listing).map_err(Problem::malformed_request)? {
        return Err(Problem::refusal(Code::IgnoredChange, reason));
    }
    let (cluster, mut rewrites) = (Details(&listing.cluster), Vec::new());
    check_spelling(&fields, cluster.0.keys().chain(["tags"]))?;
    if method == Method::PATCH {
        const WHY: &str = "PATCH became PUT";
        fields = resolve_merge_patch(&fields, cluster).map_err(Problem::malformed_request)?;
        rewrites.extend([Rewrite::Method(Method::PUT, WHY), Rewrite::Body(fields.clone(), WHY)]);
    }
    rewrites.extend(Rewrite::to_keep_marks(&MARKS, &fields, cluster.tags().as_deref())?);
    Ok(rewrites)
}

/// Nested settings are merged with the live ones, so that a PATCH loses nothing it did not name.
fn resolve_merge_patch(fields: &Object, cluster: Details) -> Result<Object, Malformed> {
    let mut whole = cluster.idle_put_body();
    whole.overlay(cluster.0.filtered(|key| fields.has(key)).merged(fields));
    whole.require::<String>("name")?;
    Ok(whole)
}

/// The first create-only field that `fields` gives another value, in words.
pub fn changed_create_only_field(fields: &Object, cluster: Details) -> Result<Option<String>, Malformed> {
    for field in CREATE_ONLY {
        if let Some(change) = change_of(field, fields, cluster)? {
            return Ok(Some(change));
        }
    }
    let disables_ha = fields.get("ha")? == Some(false) && cluster.0.value("ha") == true;
    Ok(disables_ha.then(|| "`ha` from `true` to `false`".to_owned()))
}

fn change_of(field: &str, fields: &Object, cluster: Details) -> Result<Option<String>, Malformed> {
    let live = cluster.0.value(field);
    // Go clients write "unset" as an empty string, and the API leaves out a flag that is off.
    let wanted = fields.get::<Value>(field)?.filter(|wanted| *wanted != "" && (*wanted != false || live == true));
    Ok(wanted
        .filter(|wanted| *wanted != live)
        .map(|wanted| format!("`{field}` from {} to {}", shown(&live), shown(&wanted))))
}

fn ignored_change(fields: &Object, listing: &Listing) -> Result<Option<String>, Malformed> {
    let cluster = Details(&listing.cluster);
    let (change, remedy) = if let Some(change) = changed_create_only_field(fields, cluster)? {
        (change, "that takes a new cluster")
    } else if let Some(change) = change_of("version", fields, cluster)? {
        (change, "send POST to the cluster's `/upgrade`")
    } else if fields.has("kubernetes_cluster") {
        ("`kubernetes_cluster`".to_owned(), "send its fields at the top level")
    } else if fields.has("size") || fields.has("count") || changes_pools(fields, &listing.pools)? {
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
fn changes_pools(fields: &Object, pools: &LogicalPools) -> Result<bool, Malformed> {
    let Some(sent) = fields.get::<Vec<Object>>("node_pools")? else { return Ok(false) };
    if sent.len() != pools.len() {
        return Ok(true);
    }
    for fields in sent {
        let fields = fields.with_lowercase_keys()?;
        let pool = match fields.get::<String>("id")? {
            Some(id) => pools.find(&id).ok().flatten(),
            None => pools.iter().find(|pool| pool.name() == fields.text("name")),
        };
        let Some(pool) = pool else { return Ok(true) };
        let live = Pool { form: Form { spec: pool.spec(), ..Form::default() }, ..pool.shown().clone() };
        let wanted = live.form.spec.with(&fields, &SCHEMA)?;
        if live.form.spec.immutable_changes(&wanted, &SCHEMA).next().is_some()
            || !live.matches_but_for_scaling(&wanted, &SCHEMA)
        {
            return Ok(true);
        }
    }
    Ok(false)
}
