//! Reads, which show one pool throughout. An answer with no mark in it passes as it came.

use bytes::Bytes;
use http::{Response, StatusCode};
use indexmap::IndexMap;
use serde_json::Value;

use super::{
    cluster::{self, Details, cluster_document, present},
    holds::Caller,
    marks::MARKS,
    schema::{self, SCHEMA, pool_document},
};
use crate::{
    backends::tagged::{Cluster, LogicalPool, Pool},
    model::{Malformed, Object, Problem},
    proxy::{Answer, Exchange, edited, json_response, relay},
};

fn has_marks(response: &Response<Bytes>) -> bool {
    response.status().is_success() && MARKS.appears_in(response.body())
}

/// Edits an answer that has marks in it.
fn unmarked(response: Response<Bytes>, edit: impl FnOnce(&mut Object) -> Result<(), Malformed>) -> Answer {
    if !has_marks(&response) {
        return Ok(relay(response));
    }
    let mut body = Object::parse(response.body()).map_err(Problem::malformed_answer)?;
    edit(&mut body).map_err(Problem::malformed_answer)?;
    Ok(edited(response, &body))
}

/// Any answer that holds one cluster.
pub fn cluster_answer(response: Response<Bytes>) -> Answer {
    unmarked(response, |body| {
        body.set("kubernetes_cluster", present(&cluster::parse(body.require("kubernetes_cluster")?)?));
        Ok(())
    })
}

/// Any answer that holds one pool, which is not being replaced.
pub fn pool_answer(response: Response<Bytes>) -> Answer {
    unmarked(response, |body| {
        body.set("node_pool", one_pool(body)?.present(&SCHEMA));
        Ok(())
    })
}

pub async fn clusters(exchange: Exchange) -> Answer {
    let relink = exchange.relink();
    let response = exchange.fetch().await?;
    let Some(mut body) = Object::parse(response.body()).ok().filter(|_| response.status().is_success()) else {
        return Ok(relay(response));
    };
    let mut changed = has_marks(&response);
    if changed {
        let show = |raw| Ok(present(&cluster::parse(raw)?));
        let listed = body.require::<Vec<Object>>("kubernetes_clusters");
        let shown: Result<Vec<_>, Malformed> = listed.and_then(|clusters| clusters.into_iter().map(show).collect());
        body.set("kubernetes_clusters", shown.map_err(Problem::malformed_answer)?);
    }
    // A client that followed the cloud's own links would leave the proxy.
    if let Ok(Some(links)) = body.get::<Object>("links")
        && let Ok(Some(mut pages)) = links.get::<IndexMap<String, Value>>("pages")
    {
        for link in pages.values_mut() {
            if let Some(own) = link.as_str().and_then(|url| relink.url(url)) {
                (*link, changed) = (own.into(), true);
            }
        }
        body.set("links", links.with("pages", pages));
    }
    Ok(if changed { edited(response, &body) } else { relay(response) })
}

/// `holder` is set if the client is a provider whose deletes are held.
pub async fn cluster(holder: Option<&Caller>, cluster: &Cluster, exchange: Exchange) -> Answer {
    let response = exchange.fetch().await?;
    let Some(holder) = holder.filter(|_| response.status().is_success()) else { return cluster_answer(response) };
    let is_adopted = holder.has_adopted(&cluster.id, None);
    if !is_adopted && !shows_a_hold(&response).map_err(Problem::malformed_answer)? {
        return cluster_answer(response);
    }
    // The answer may be from before the hold was set or cleared, and a 404 makes a provider forget the cluster.
    let listing = Box::pin(cluster.look(None)).await?;
    let details = Details(&listing.cluster);
    if is_adopted || details.held().is_some() {
        Box::pin(holder.show(&cluster.id, None, &details.name(), details.state() == "running")).await?;
    }
    Ok(json_response(StatusCode::OK, &cluster_document(&listing)))
}

fn shows_a_hold(response: &Response<Bytes>) -> Result<bool, Malformed> {
    let read = || cluster::parse(Object::parse(response.body())?.require("kubernetes_cluster")?);
    Ok(has_marks(response) && Details(&read()?.cluster).held().is_some())
}

pub async fn pools(exchange: Exchange) -> Answer {
    unmarked(exchange.fetch().await?, |body| {
        let listed: Vec<Object> = body.require("node_pools")?;
        let total = listed.len();
        let shown: Vec<_> = schema::group(listed, &[])?.iter().map(|pool| pool.present(&SCHEMA)).collect();
        if let Some(meta) = body.get::<Object>("meta")?.filter(|meta| meta.get("total").ok() == Some(Some(total))) {
            body.set("meta", meta.with("total", shown.len()));
        }
        body.set("node_pools", shown);
        Ok(())
    })
}

/// `holder` is as for [`cluster()`].
pub async fn pool(holder: Option<&Caller>, cluster: &Cluster, exchange: Exchange, id: &str) -> Answer {
    let response = exchange.fetch().await?;
    let stands_alone = if has_marks(&response) {
        let pool =
            Object::parse(response.body()).and_then(|body| one_pool(&body)).map_err(Problem::malformed_answer)?;
        pool.is_settled() && !(holder.is_some() && pool.is_held())
    } else {
        response.status() != StatusCode::NOT_FOUND
    };
    let is_adopted = holder.is_some_and(|holder| holder.has_adopted(&cluster.id, Some(id)));
    if stands_alone && !(is_adopted && response.status().is_success()) {
        return pool_answer(response);
    }
    // If this look fails, the client gets that failure: a 404 would make it forget a live pool.
    let mut pools = Box::pin(cluster.peek()).await?.pools;
    // That may be from before the hold was set or cleared.
    if is_adopted || (holder.is_some() && pools.find(id)?.is_some_and(LogicalPool::is_held)) {
        pools = Box::pin(cluster.look(None)).await?.pools;
    }
    let Some(pool) = pools.find(id)? else { return pool_answer(response) };
    if let Some(holder) = holder.filter(|_| is_adopted || pool.is_held()) {
        let Pool { id, form, nodes, ready, .. } = pool.shown();
        Box::pin(holder.show(
            &cluster.id,
            Some(id),
            pool.name(),
            *ready as usize == nodes.len() && *ready == form.spec.count,
        ))
        .await?;
    }
    Ok(json_response(StatusCode::OK, &pool_document(pool)))
}

fn one_pool(body: &Object) -> Result<LogicalPool, Malformed> {
    Ok(schema::group(vec![body.require("node_pool")?], &[])?[0].clone())
}
