//! PUT on a pool: forwarded if the API can do it, else a replacement.

use std::{collections::BTreeSet, sync::Arc};

use http::StatusCode;

use super::{
    change::{PoolChange, idle_successor},
    lost_type,
    pool::{IMMUTABLE, Lineage, MARKS, Settings},
    reads,
    session::{self, Place, Session},
};
use crate::{
    clouds::common::{lineage::Marked, misspelling, session::Subject},
    engine::{self, Failure, Operation},
    model::{Object, Problem, shown},
    proxy::{Exchange, Handled, json_response},
};

pub async fn handle(session: &Arc<Session>, mut exchange: Exchange, place: Place<'_>, id: &str) -> Handled {
    let sent = exchange.read_object().await?;
    let (mut fields, request) = (sent.clone(), sent.to_bytes());
    lost_type::read_tag(&mut fields).map_err(Problem::malformed_request)?;
    let all = session::peek(&session.api, Place::beta(place.cluster)).await?;
    let Some(lineage) = all.find(id)? else { return Ok(exchange.forward().await?) };
    misspelling::check(&sent, &lineage.shown().raw)?;
    let live = lineage.shown().true_settings();
    let wanted = live.with(&fields).map_err(Problem::malformed_request)?;
    let reshaped = live.reshaped_by(&wanted).next();

    let is_affected = lost_type::is_affected(&exchange.user_agent()) && !session.is_escorted();
    // A tag that differs only in case is a change to the provider.
    let same_tags = BTreeSet::from_iter(&live.tags) == BTreeSet::from_iter(&wanted.tags);
    let is_idle = reshaped.is_none() && live.matches(&wanted) && same_tags && lineage.is_settled();
    if is_affected && is_idle && !session.state().includes(id, &request) {
        return Err(lost_type::refusal(&lineage.shown().id, lineage.shown().shape()).into());
    }
    let note_change = || {
        if is_affected && !is_idle {
            session.state().note(id, &request);
        }
    };
    note_change();
    if reshaped.is_none() && lineage.is_settled() {
        return forward(exchange, sent, place, id, lineage).await;
    }

    exchange.require_unsigned()?;
    let change =
        PoolChange { session: session.clone(), cluster: place.cluster.to_owned(), pool: id.to_owned(), fields };
    let replaced = change.carry_out(describe(id, &live, &wanted), request.to_vec()).await?;
    note_change();
    if replaced.shown().id != id {
        let step = "run `terraform apply -refresh-only` through poolshim before leaving it";
        session.announce_new_id(place.cluster, id, &replaced.shown().id, step);
    }
    Ok(json_response(StatusCode::OK, &replaced.present()))
}

impl PoolChange {
    pub fn names_an_immutable_field(&self) -> bool {
        IMMUTABLE.iter().any(|field| self.fields.has(field))
    }

    /// Runs the change as an operation, and returns the pool as it is afterwards.
    pub async fn carry_out(self, summary: String, request: Vec<u8>) -> Result<Lineage, Problem> {
        let (session, cluster, pool) = (self.session.clone(), self.cluster.clone(), self.pool.clone());
        let work = |_, operation| async move {
            if !self.names_an_immutable_field() {
                return update_in_place(&self, &operation).await;
            }
            engine::replace(&self, &operation).await
        };
        session.operate(Subject { cluster: &cluster, pool: Some(&pool), summary, request }, work).await?;
        Ok(session.see(&cluster, &pool).await?.lineage)
    }
}

/// For people; completes "cannot ...".
pub fn describe(id: &str, live: &Settings, wanted: &Settings) -> String {
    let change = |field| {
        format!(
            "change the {field} of pool {id} from {} to {}",
            shown(&live.other.value(field)),
            shown(&wanted.other.value(field))
        )
    };
    live.reshaped_by(wanted).next().map_or_else(|| format!("update pool {id}"), change)
}

/// The API can make this change. The request is touched only where it has to be.
async fn forward(mut exchange: Exchange, mut sent: Object, place: Place<'_>, id: &str, lineage: &Lineage) -> Handled {
    // They say what the pool already is, and the API may reject them all the same.
    if IMMUTABLE.iter().any(|field| sent.has(field)) {
        sent = sent.filtered(|field| !IMMUTABLE.contains(&field));
        exchange.set_body(&sent, "dropped immutable fields that do not change")?;
    }
    let is_marked = MARKS.keep_in(&mut exchange, sent, &lineage.shown().all_tags)?;
    place.redirect(&mut exchange, id, lineage.shown(), "")?;
    Ok(if is_marked { reads::pool_answer(exchange.fetch().await?)? } else { exchange.forward().await? })
}

/// Changes mutable fields of the pool that the client sees. If a replacement is parked it stays so:
/// only a request that names the type decides which pool goes.
async fn update_in_place(change: &PoolChange, operation: &Operation) -> Result<(), Failure> {
    let PoolChange { session, cluster, pool, fields } = change;
    let seen = session.see(cluster, pool).await?;
    let pool = seen.lineage.shown();
    let (mut fields, mut marks) = (fields.clone(), pool.marks().clone());
    if let (Some(_), Ok(Some(label))) = (&marks.name, fields.get("label")) {
        marks.name = Some(label);
        fields = fields.filtered(|field| field != "label");
    }
    let mut settings = pool.settings.clone();
    // The bounds that were pinned for the drain would take the count back.
    if fields.has("autoscaler") || (fields.has("count") && marks.max_nodes.is_some()) {
        (settings.autoscaler, marks.min_nodes, marks.max_nodes) = (pool.true_settings().autoscaler, None, None);
    }
    let mut writes = vec![(pool, (settings.with(&fields).map_err(Problem::malformed_request)?, marks))];
    if let Some(pool) = seen.lineage.hidden_successor() {
        let wanted = pool.true_settings().with(&change.fields).map_err(Problem::malformed_request)?;
        writes.push((pool, idle_successor(change.for_successor(wanted, pool.count()), pool.marks().clone())));
    }
    for (pool, (wanted, marks)) in writes {
        operation
            .record(&format!("update pool {}", pool.id), session.write(cluster, pool, &wanted, &marks).await?)
            .await;
    }
    Ok(())
}

pub async fn recycle(session: &Session, mut exchange: Exchange, place: Place<'_>, id: &str) -> Handled {
    if let Some(lineage) = session::peek(&session.api, place).await?.find(id)?.filter(|lineage| !lineage.hides(id)) {
        place.redirect(&mut exchange, id, lineage.shown(), "/recycle")?;
    }
    Ok(exchange.forward().await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_bounds_of_an_autoscaler_that_is_off_are_no_change() {
        let parse = |text: &str| Object::parse(text.as_bytes()).unwrap();
        let live =
            Settings::default().with(&parse(r#"{"count":1,"autoscaler":{"enabled":false,"min":2,"max":2}}"#)).unwrap();
        assert!(live.matches(&live.with(&parse(r#"{"autoscaler":{"enabled":false,"min":1,"max":1}}"#)).unwrap()));
        assert!(!live.matches(&live.with(&parse(r#"{"autoscaler":{"enabled":true,"min":1,"max":1}}"#)).unwrap()));
    }
}
