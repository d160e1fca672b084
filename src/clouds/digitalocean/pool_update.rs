//! Writes to a pool. A PUT or PATCH is forwarded if the API can do it, and is otherwise a replacement.

use http::{Method, StatusCode};

use super::{
    api::{read_fields, redirect},
    provider::Provider,
    reads,
    schema::{SCHEMA, pool_document},
};
use crate::{
    backends::tagged::{Cluster, LogicalPool},
    model::{Code, Object, Problem, Spec, check_spelling, quoted},
    proxy::{Answer, Exchange, Handling, Rewrite, json_response},
};

pub async fn handle(cluster: &Cluster, mut exchange: Exchange, id: &str) -> Answer {
    let mut fields = read_fields(&mut exchange).await?;
    let (pools, busy) = cluster.peek_to_update(id, &fields).await?;
    let pool = pools.find(id)?.ok_or_else(|| no_such_pool(id, &exchange))?;
    if exchange.method() == Method::PATCH {
        resolve_merge_patch(&mut fields, &pool.spec());
    }
    let wanted = pool.spec().with(&fields, &SCHEMA).map_err(Problem::malformed_request)?;
    match decide(exchange.method(), fields, &wanted, pool, &busy)? {
        Handling::Forward(rewrites) => {
            let exchange = exchange.rewritten(rewrites.into_iter().chain(redirect(&cluster.id, id, pool, &[])))?;
            let has_marks = pool.shown().has_marks(&SCHEMA);
            let answer = if has_marks { reads::pool_answer(exchange.fetch().await?) } else { exchange.forward().await };
            Ok(cluster.forwarded(pool, wanted, answer?).await)
        }
        Handling::Operate(fields) => {
            exchange.require_unsigned()?;
            let edited = cluster.edit(id, pool, fields).await?;
            let new_id = &edited.shown().id;
            if new_id != id && !edited.is_default() {
                let step = format!(
                    "set its new values there, and before leaving poolshim run `terraform state rm ADDRESS` and \
                     `terraform import ADDRESS {new_id}`"
                );
                cluster.announce_new_id(id, new_id, &step);
            }
            Ok(json_response(StatusCode::ACCEPTED, &pool_document(&edited)))
        }
    }
}

/// `fields` are as a PUT would have them, and make the pool as `wanted`. An operation is given them.
fn decide(
    method: &Method,
    mut fields: Object,
    wanted: &Spec,
    pool: &LogicalPool,
    busy: &[String],
) -> Result<Handling<Object>, Problem> {
    if fields.has("node_pool") {
        let refusal = Problem::refusal(Code::IgnoredChange, "the API would ignore `node_pool`");
        return Err(refusal.hint("Send its fields at the top level"));
    }
    check_spelling(&fields, pool.shown().raw.keys().chain(SCHEMA.known_fields()))?;
    if !pool.can_be_updated_to(wanted, busy, &SCHEMA) {
        return Ok(Handling::Operate(fields));
    }
    let mut rewrites = Vec::new();
    if method == Method::PATCH {
        const WHY: &str = "PATCH became PUT";
        // The API's description requires both.
        let mut whole = pool.shown().raw.filtered(|field| matches!(field, "name" | "count"));
        whole.overlay(fields.filtered(|_| true));
        fields = whole;
        rewrites.extend([Rewrite::Method(Method::PUT, WHY), Rewrite::Body(fields.clone(), WHY)]);
    }
    rewrites.extend(Rewrite::to_keep_marks(&SCHEMA.marks, &fields, pool.shown().all_tags.as_deref())?);
    Ok(Handling::Forward(rewrites))
}

fn no_such_pool(id: &str, exchange: &Exchange) -> Problem {
    let reason = format!("the cluster has no pool with the id {}", quoted(id));
    match Provider::of(exchange) {
        // The provider takes a 404 on this PUT for success.
        Some(_) => Problem::refusal(Code::Missing, reason).hint("Plan again, with a refresh"),
        None => Problem::refusal(Code::Gone, reason),
    }
}

/// Turns a JSON merge patch (RFC 7396) into the whole values that a PUT takes.
fn resolve_merge_patch(fields: &mut Object, live: &Spec) {
    for list in ["tags", "taints"] {
        if !fields.has(list) && fields.mentions(list) {
            fields.set(list, [(); 0]);
        }
    }
    if fields.mentions("labels") {
        let merged = Object::default().with("labels", &live.labels).merged(&fields.without(|key| key != "labels"));
        fields.overlay(if merged.has("labels") { merged } else { merged.with("labels", Object::default()) });
    }
}

/// A POST that cannot be half of a provider's resize.
pub async fn create(mut exchange: Exchange) -> Answer {
    check_spelling(&exchange.read_object().await?, SCHEMA.known_fields())?;
    exchange.forward().await
}

/// Routes below a pool, such as its nodes.
pub async fn follow_old_id(cluster: &Cluster, exchange: Exchange, id: &str, rest: &[&str]) -> Answer {
    let pools = cluster.peek().await?.pools;
    let successor = pools.find(id)?.filter(|pool| pool.member(id).is_none());
    exchange.rewritten(successor.and_then(|pool| redirect(&cluster.id, id, pool, rest)))?.forward().await
}
