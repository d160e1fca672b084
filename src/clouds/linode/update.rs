//! Writes to a pool. A PUT is forwarded if the API can do it, and is otherwise a replacement.

use http::StatusCode;

use super::{
    api::Place,
    lost_type::{self, RecentChanges},
    reads,
    schema::SCHEMA,
};
use crate::{
    backends::tagged::{Cluster, LogicalPool},
    model::{Object, Problem, Spec, check_spelling},
    proxy::{Answer, Exchange, Handling, Rewrite, json_response},
};

/// `recent` is set if the client is a provider that may have left out a new type.
pub async fn handle(
    cluster: &Cluster,
    mut exchange: Exchange,
    place: Place<'_>,
    id: &str,
    recent: Option<&RecentChanges>,
) -> Answer {
    let sent = exchange.read_object().await?;
    let fields = lost_type::with_tagged_type(&sent).map_err(Problem::malformed_request)?;
    let (pools, busy) = cluster.peek_to_update(id, &fields).await?;
    let Some(pool) = pools.find(id)? else { return exchange.forward().await };
    let wanted = pool.spec().with(&fields, &SCHEMA).map_err(Problem::malformed_request)?;
    let handling = decide(sent.clone(), &wanted, pool, &busy, place, id)?;
    let note_change = || recent.iter().for_each(|recent| recent.note(id, &sent.to_bytes()));
    if matches!(handling, Handling::Operate(())) || !lost_type::changes_nothing(pool, &wanted) {
        note_change();
    } else if recent.is_some_and(|recent| !recent.includes(id, &sent.to_bytes())) {
        return Err(lost_type::refusal(&pool.shown().id, &wanted.size(&SCHEMA)));
    }
    if let Handling::Forward(rewrites) = handling {
        let exchange = exchange.rewritten(rewrites)?;
        let has_marks = pool.shown().has_marks(&SCHEMA);
        let answer = if has_marks { reads::pool_answer(exchange.fetch().await?) } else { exchange.forward().await };
        return Ok(cluster.forwarded(pool, wanted, answer?).await);
    }
    exchange.require_unsigned()?;
    let edited = cluster.edit(id, pool, fields).await?;
    note_change();
    if edited.shown().id != id {
        cluster.announce_new_id(
            id,
            &edited.shown().id,
            "run `terraform apply -refresh-only` through poolshim before leaving it",
        );
    }
    Ok(json_response(StatusCode::OK, &edited.present(&SCHEMA)))
}

/// The client has `sent` these fields, to make `pool`, which it calls `id`, as `wanted`.
fn decide(
    mut sent: Object,
    wanted: &Spec,
    pool: &LogicalPool,
    busy: &[String],
    place: Place,
    id: &str,
) -> Result<Handling<()>, Problem> {
    check_spelling(&sent, pool.shown().raw.keys().chain(SCHEMA.known_fields()))?;
    if !pool.can_be_updated_to(wanted, busy, &SCHEMA) {
        return Ok(Handling::Operate(()));
    }
    let mut rewrites = Vec::new();
    // They say what the pool already is, and the API may reject them all the same.
    if SCHEMA.names_an_immutable_field(&sent) {
        sent = sent.filtered(|field| !SCHEMA.immutable.contains(&field));
        rewrites.push(Rewrite::Body(sent.clone(), "dropped immutable fields that do not change"));
    }
    rewrites.extend(Rewrite::to_keep_marks(&SCHEMA.marks, &sent, pool.shown().all_tags.as_deref())?);
    rewrites.extend(place.redirect(id, pool, ""));
    Ok(Handling::Forward(rewrites))
}

pub async fn create(mut exchange: Exchange) -> Answer {
    check_spelling(&exchange.read_object().await?, SCHEMA.known_fields())?;
    exchange.forward().await
}

pub async fn recycle(cluster: &Cluster, exchange: Exchange, place: Place<'_>, id: &str) -> Answer {
    let pools = cluster.peek().await?.pools;
    exchange
        .rewritten(pools.known_to_client(id)?.and_then(|pool| place.redirect(id, pool, "/recycle")))?
        .forward()
        .await
}
