//! Keystone on the same port: providers before 1.4.0 find the API only in its catalog.

use serde_json::Value;

use crate::{
    model::{Code, Malformed, Object, Problem},
    proxy::{Answer, Exchange, Wiring, edited, relay, segments_below},
};

pub const PREFIX: &str = "/v3";

pub async fn handle(wiring: &Wiring, mut exchange: Exchange) -> Answer {
    // Such a request holds a password, which is not Kubernikus's to see.
    let keystone = wiring.keystone.clone().ok_or_else(|| {
        Problem::refusal(
            Code::BadRequest,
            format!("this is a call to Keystone; set `clouds.{}.keystone` to its URL", wiring.cloud.name),
        )
    })?;
    let to_this_proxy = exchange.relink();
    exchange.set_upstream(keystone);
    if !matches!(segments_below(&exchange.path(), PREFIX).as_deref(), Some(["auth", "tokens" | "catalog"])) {
        return exchange.forward().await;
    }

    let response = exchange.fetch().await?;
    let Some(mut body) = Object::parse(response.body()).ok().filter(|_| response.status().is_success()) else {
        return Ok(relay(response));
    };
    let token: Option<Object> = body.get("token").map_err(Problem::malformed_answer)?;
    let Some(catalog) = token.as_ref().unwrap_or(&body).get("catalog").map_err(Problem::malformed_answer)? else {
        return Ok(relay(response));
    };
    // Under `run` nobody names the API: each region that the catalog lists gets a port of its own.
    let own_url = |url: &str| wiring.open_port.as_ref().map_or_else(|| to_this_proxy.url(url), |open| open(url).ok());
    let Some(catalog) = repoint(catalog, own_url).map_err(Problem::malformed_answer)? else {
        let upstream = wiring.upstream.origin();
        tracing::warn!(cloud = wiring.cloud.name, %upstream, "the catalog has no Kubernikus at `upstream`, so this client will bypass poolshim");
        return Ok(relay(response));
    };
    match token {
        Some(token) => body.set("token", token.with("catalog", catalog)),
        None => body.set("catalog", catalog),
    }
    if !wiring.has_seen_plan() {
        tracing::info!(cloud = wiring.cloud.name, change = "pointed the catalog's Kubernikus entry here", "translated");
    }
    Ok(edited(response, &body))
}

/// `None` if no entry is ours. Another region's stays, or its token would come to the wrong API.
fn repoint(
    mut catalog: Vec<Object>,
    own_url: impl Fn(&str) -> Option<String>,
) -> Result<Option<Vec<Object>>, Malformed> {
    let mut found = false;
    let is_kubernikus = |kind: Value| kind == "kubernikus" || kind == "kubernikus-kubernikus";
    for service in catalog.iter_mut().filter(|service| is_kubernikus(service.value("type"))) {
        let mut endpoints: Vec<Object> = service.get("endpoints")?.unwrap_or_default();
        for endpoint in &mut endpoints {
            if let Some(url) = endpoint.get::<String>("url")?.and_then(|url| own_url(&url)) {
                endpoint.set("url", url);
                found = true;
            }
        }
        service.set("endpoints", endpoints);
    }
    Ok(found.then_some(catalog))
}
