//! Reads, which show one pool throughout. An answer with no mark in it passes as it came.

use bytes::Bytes;
use http::{Response, StatusCode};

use super::{
    api::{Place, all_pages},
    schema::{self, SCHEMA},
};
use crate::{
    backends::{
        Reads,
        tagged::{Cluster, LogicalPool, LogicalPools},
    },
    model::{Object, Problem},
    proxy::{Answer, Exchange, edited, json_response, relay},
    upstream::Api,
};

const USUAL_PAGE_SIZE: usize = 100;

fn marked_pool(response: &Response<Bytes>) -> Result<Option<LogicalPool>, Problem> {
    if !response.status().is_success() || !SCHEMA.marks.appears_in(response.body()) {
        return Ok(None);
    }
    Ok(schema::group(vec![Object::parse(response.body()).map_err(Problem::malformed_answer)?])?.first().cloned())
}

/// Any answer that holds one pool, which is not being replaced.
pub fn pool_answer(response: Response<Bytes>) -> Answer {
    Ok(match marked_pool(&response)? {
        Some(pool) => edited(response, &pool.present(&SCHEMA)),
        None => relay(response),
    })
}

/// Every page, in the client's version of the API.
async fn all_pools(api: Api, place: Place<'_>) -> Result<LogicalPools, Problem> {
    let read = || async { schema::group(all_pages(&api, &place.pools()).await?.unwrap_or_default()) };
    Reads::default().agreed(read).await
}

pub async fn pool(cluster: &Cluster, exchange: Exchange, place: Place<'_>, id: &str) -> Answer {
    let response = exchange.fetch().await?;
    let needs_the_others =
        response.status() == StatusCode::NOT_FOUND || marked_pool(&response)?.is_some_and(|alone| !alone.is_settled());
    // If this look fails, the client gets that failure: a 404 would make it forget a live pool.
    if needs_the_others
        && let Some(pool) = Box::pin(all_pools(cluster.session.api.for_client(), place)).await?.find(id)?
    {
        return Ok(json_response(StatusCode::OK, &pool.present(&SCHEMA)));
    }
    pool_answer(response)
}

pub async fn pools(cluster: &Cluster, exchange: Exchange, place: Place<'_>) -> Answer {
    let filter = exchange.headers().get("x-filter").cloned();
    let asked_size = exchange.query().split('&').find_map(|pair| pair.strip_prefix("page_size=")?.parse().ok());
    let response = exchange.fetch().await?;
    let Some(body) = Object::parse(response.body()).ok().filter(|_| response.status().is_success()) else {
        return Ok(relay(response));
    };
    // A pool that is hidden on one page shifts all the others.
    let pools = if body.figure("pages") > 1 {
        Box::pin(all_pools(cluster.session.api.for_client().with_header("x-filter", filter.as_ref()), place)).await?
    } else if SCHEMA.marks.appears_in(response.body()) {
        schema::group(body.require("data").map_err(Problem::malformed_answer)?)?
    } else {
        return Ok(relay(response));
    };
    if !pools.members().any(|pool| pool.has_marks(&SCHEMA)) {
        return Ok(relay(response));
    }
    let (page, size) = (body.figure("page").max(1) as usize, asked_size.unwrap_or(USUAL_PAGE_SIZE).max(1));
    let data: Vec<_> =
        pools.chunks(size).nth(page - 1).into_iter().flatten().map(|pool| pool.present(&SCHEMA)).collect();
    Ok(edited(
        response,
        &body.with("data", data).with("pages", pools.len().div_ceil(size)).with("results", pools.len()),
    ))
}
