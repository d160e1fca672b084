//! Reads, which show one pool throughout. An answer with no mark in it passes as it came.

use bytes::Bytes;
use http::{Response, StatusCode};

use super::{
    pool::{Lineage, MARKS},
    session::{self, Page, Place, Session},
};
use crate::{
    model::{Object, Problem},
    proxy::{Exchange, Handled, edited, json_response, relay},
    upstream::Body,
};

const USUAL_PAGE_SIZE: usize = 100;

fn marked_pool(response: &Response<Bytes>) -> Result<Option<Lineage>, Problem> {
    if !response.status().is_success() || !MARKS.appears_in(response.body()) {
        return Ok(None);
    }
    Ok(session::group(vec![Object::parse(response.body()).map_err(Problem::malformed_answer)?])?.first().cloned())
}

/// Any answer that holds one pool, which is not being replaced.
pub fn pool_answer(response: Response<Bytes>) -> Result<Response<Body>, Problem> {
    Ok(match marked_pool(&response)? {
        Some(lineage) => edited(response, &lineage.present()),
        None => relay(response),
    })
}

pub async fn pool(session: &Session, exchange: Exchange, place: Place<'_>, id: &str) -> Handled {
    let response = exchange.fetch().await?;
    let needs_its_kin =
        response.status() == StatusCode::NOT_FOUND || marked_pool(&response)?.is_some_and(|alone| !alone.is_settled());
    // If this look fails, the client gets that failure: a 404 would make it forget a live pool.
    if needs_its_kin && let Some(lineage) = Box::pin(session::peek(&session.api, place)).await?.find(id)? {
        return Ok(json_response(StatusCode::OK, &lineage.present()));
    }
    Ok(pool_answer(response)?)
}

pub async fn pools(session: &Session, exchange: Exchange, place: Place<'_>) -> Handled {
    let filter = exchange.headers().get("x-filter").cloned();
    let asked_size = exchange.query().split('&').find_map(|pair| pair.strip_prefix("page_size=")?.parse().ok());
    let response = exchange.fetch().await?;
    let Some(body) = Object::parse(response.body()).ok().filter(|_| response.status().is_success()) else {
        return Ok(relay(response));
    };
    // A pool that is hidden on one page shifts all the others.
    let lineages = if body.whole_number("pages") > 1 {
        Box::pin(session::peek(&session.api.with_header("x-filter", filter.as_ref()), place)).await?
    } else if MARKS.appears_in(response.body()) {
        session::group(
            serde_json::from_slice::<Page>(response.body())
                .map_err(|error| Problem::malformed_answer(error.into()))?
                .data,
        )?
    } else {
        return Ok(relay(response));
    };
    if lineages.pools().all(|pool| pool.settings.tags.len() == pool.all_tags.len()) {
        return Ok(relay(response));
    }

    let (page, size) = (body.whole_number("page").max(1) as usize, asked_size.unwrap_or(USUAL_PAGE_SIZE).max(1));
    let data: Vec<_> = lineages.chunks(size).nth(page - 1).unwrap_or_default().iter().map(Lineage::present).collect();
    Ok(edited(
        response,
        &body.with("data", data).with("pages", lineages.len().div_ceil(size)).with("results", lineages.len()),
    ))
}
