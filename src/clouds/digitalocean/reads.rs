//! Reads, which show one pool throughout. An answer with no mark in it passes as it came.

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, StatusCode};
use indexmap::IndexMap;
use serde_json::Value;

use super::{
    cluster::Cluster,
    holds,
    lineage::{self, Lineage},
    marks::MARKS,
    pool::Pool,
    session::Session,
};
use crate::{
    clouds::common::lineage::Marked,
    model::{Malformed, Object, Problem, Stop},
    proxy::{Exchange, Handled, edited, json_response, relay},
    upstream::Body,
};

fn has_marks(response: &Response<Bytes>) -> bool {
    response.status().is_success() && MARKS.appears_in(response.body())
}

/// Edits an answer that has marks in it.
fn unmarked(
    response: Response<Bytes>,
    edit: impl FnOnce(&mut Object) -> Result<(), Malformed>,
) -> Result<Response<Body>, Problem> {
    if !has_marks(&response) {
        return Ok(relay(response));
    }
    let mut body = Object::parse(response.body()).map_err(Problem::malformed_answer)?;
    edit(&mut body).map_err(Problem::malformed_answer)?;
    Ok(edited(response, &body))
}

/// Any answer that holds one cluster.
pub fn cluster_answer(response: Response<Bytes>) -> Result<Response<Body>, Problem> {
    unmarked(response, |body| {
        body.set("kubernetes_cluster", Cluster::parse(body.require("kubernetes_cluster")?)?.present());
        Ok(())
    })
}

/// Any answer that holds one pool, which is not being replaced.
pub fn pool_answer(response: Response<Bytes>) -> Result<Response<Body>, Problem> {
    unmarked(response, |body| {
        body.set("node_pool", lineage::group(vec![body.require("node_pool")?])?[0].present());
        Ok(())
    })
}

pub async fn clusters(exchange: Exchange) -> Handled {
    let relink = exchange.relink();
    let response = exchange.fetch().await?;
    let Some(mut body) = Object::parse(response.body()).ok().filter(|_| response.status().is_success()) else {
        return Ok(relay(response));
    };
    let mut changed = has_marks(&response);
    if changed {
        let present = |cluster| Ok(Cluster::parse(cluster)?.present());
        let listed = body.require::<Vec<Object>>("kubernetes_clusters");
        let shown: Result<Vec<_>, Malformed> = listed.and_then(|clusters| clusters.into_iter().map(present).collect());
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

/// `holder`: the client is a provider whose deletes are held.
pub async fn cluster(session: &Arc<Session>, exchange: Exchange, id: &str, holder: bool) -> Handled {
    let response = exchange.fetch().await?;
    if holder && has_marks(&response) {
        let cluster =
            Object::parse(response.body()).and_then(|body| Cluster::parse(body.require("kubernetes_cluster")?));
        let cluster = cluster.map_err(Problem::malformed_answer)?;
        if cluster.held().is_some() {
            Box::pin(holds::show(session, id, None, &cluster.name, cluster.state == "running")).await?;
        }
    }
    Ok(cluster_answer(response)?)
}

pub async fn pools(exchange: Exchange) -> Handled {
    Ok(unmarked(exchange.fetch().await?, |body| {
        let listed: Vec<Object> = body.require("node_pools")?;
        let total = listed.len();
        let shown: Vec<_> = lineage::group(listed)?.iter().map(Lineage::present).collect();
        if let Some(meta) = body.get::<Object>("meta")?.filter(|meta| meta.get("total").ok() == Some(Some(total))) {
            body.set("meta", meta.with("total", shown.len()));
        }
        body.set("node_pools", shown);
        Ok(())
    })?)
}

pub async fn pool(session: &Arc<Session>, exchange: Exchange, cluster: &str, id: &str, holder: bool) -> Handled {
    let response = exchange.fetch().await?;
    let stands_alone = if has_marks(&response) {
        let pool = Object::parse(response.body()).and_then(|body| Pool::parse(body.require("node_pool")?));
        let pool = pool.map_err(Problem::malformed_answer)?;
        !(pool.marks().in_flight() || holder && pool.marks().held)
    } else {
        response.status() != StatusCode::NOT_FOUND
    };
    if stands_alone {
        return Ok(pool_answer(response)?);
    }
    Box::pin(pool_among_its_kin(session, response, cluster, id, holder)).await
}

/// For a pool that is being replaced, has been, or is held.
async fn pool_among_its_kin(
    session: &Arc<Session>,
    response: Response<Bytes>,
    cluster: &str,
    id: &str,
    holder: bool,
) -> Handled {
    // If this look fails, the client gets that failure: a 404 would make it forget a live pool.
    let cluster = session.peek(cluster).await?;
    let Some(lineage) = cluster.lineages.find(id)? else {
        return if response.status().is_success() {
            Ok(pool_answer(response)?)
        } else {
            Err(Stop::Cloud(Box::new(response)))
        };
    };
    let shown = lineage.shown();
    if holder && lineage.is_held() {
        let is_ready = shown.ready == shown.nodes && shown.nodes == shown.form.spec.count;
        holds::show(session, &cluster.id, Some(&shown.id), lineage.name(), is_ready).await?;
    }
    Ok(json_response(StatusCode::OK, &lineage.document()))
}
