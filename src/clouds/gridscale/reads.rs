//! Reads, which show one pool throughout, and poolshim's own requests.

use http::StatusCode;
use indexmap::IndexMap;

use super::{
    api::service_path,
    port::Gridscale,
    service::{self, Service},
};
use crate::{
    backends::{
        Session,
        listed::{Listing, Underway, appears_in, shown_at_rest},
    },
    engine::State,
    model::{Malformed, Object, Problem},
    proxy::{Answer, Exchange, edited, json_response, relay},
};

/// The list of services, or one.
pub async fn services(underway: &Underway, exchange: Exchange) -> Answer {
    let response = exchange.fetch().await?;
    if !response.status().is_success() || (underway.is_empty() && !appears_in(response.body())) {
        return Ok(relay(response));
    }
    let edit = || -> Result<_, Malformed> {
        let body = Object::parse(response.body())?;
        if let Some(service) = body.get("paas_service")? {
            return Ok(present(underway, service).map(|service| body.with("paas_service", service)));
        }
        let (mut services, mut changed): (IndexMap<String, Object>, _) = (body.require("paas_services")?, false);
        for service in services.values_mut() {
            if let Some(shown) = present(underway, service.clone()) {
                (*service, changed) = (shown, true);
            }
        }
        Ok(changed.then(|| body.with("paas_services", services)))
    };
    Ok(match edit().map_err(Problem::malformed_answer)? {
        Some(body) => edited(response, &body),
        None => relay(response),
    })
}

/// `None` if the client is to see the service as it is.
fn present(underway: &Underway, raw: Object) -> Option<Object> {
    let Listing { key, pools, document: Service { raw, parameters }, .. } = service::parse(raw).ok()?;
    if let Some(wanted) = underway.wanted(&key?) {
        return Some(raw.with("status", "in-provisioning").with("parameters", parameters.with_pools(&wanted)));
    }
    let shown = shown_at_rest::<Gridscale>(&pools);
    (shown.len() < pools.len()).then(|| raw.with("parameters", parameters.with_pools(&shown)))
}

pub async fn request(session: &Session, exchange: Exchange, id: &str) -> Answer {
    let Some(operation) = session.operation(id).await else {
        return exchange.forward().await;
    };
    session.api.for_client().get(&service_path(&operation.cluster)).await?;
    let (status, message) = match (operation.state, operation.reason) {
        (State::Running, _) => ("pending", format!("poolshim: {}", session.latest_step(&operation.cluster).await)),
        (_, None) => ("done", String::new()),
        (_, Some(reason)) => ("failed", format!("poolshim: {reason}")),
    };
    // Go clients read no other form of time.
    let created = format!("{:.0}", operation.since.unwrap_or_default());
    let request = Object::default().with("status", status).with("message", message).with("create_time", created);
    Ok(json_response(StatusCode::OK, &Object::default().with(id, request)))
}
