//! Reads, which show one pool throughout, and poolshim's own requests.

use http::StatusCode;
use indexmap::IndexMap;

use super::{
    plan,
    service::Service,
    session::{Session, service_path},
};
use crate::{
    clouds::common::detour,
    engine::State,
    model::{Malformed, Object, Problem},
    proxy::{Exchange, Handled, edited, json_response, relay},
};

/// The list of services, or one.
pub async fn services(session: &Session, exchange: Exchange) -> Handled {
    let response = exchange.fetch().await?;
    if !response.status().is_success() || (session.state().underway.is_empty() && !detour::appears_in(response.body()))
    {
        return Ok(relay(response));
    }
    let edit = || -> Result<_, Malformed> {
        let body = Object::parse(response.body())?;
        if let Some(service) = body.get("paas_service")? {
            return Ok(present(session, service).map(|service| body.with("paas_service", service)));
        }
        let (mut services, mut changed): (IndexMap<String, Object>, _) = (body.require("paas_services")?, false);
        for service in services.values_mut() {
            if let Some(shown) = present(session, service.clone()) {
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
fn present(session: &Session, raw: Object) -> Option<Object> {
    let Service { raw, parameters } = Service::parse(raw).ok()?;
    if let Some(wanted) = session.state().underway.wanted(&raw.require::<String>("object_uuid").ok()?) {
        return Some(raw.with("status", "in-provisioning").with("parameters", parameters.with_pools(&wanted)));
    }
    let shown = detour::shown(&parameters.pools, "count", plan::same_size);
    (shown.len() < parameters.pools.len()).then(|| raw.with("parameters", parameters.with_pools(&shown)))
}

pub async fn request(session: &Session, exchange: Exchange, id: &str) -> Handled {
    let Some(operation) = session.engine().journal().find(session.name(), id).await? else {
        return Ok(exchange.forward().await?);
    };
    session.api.peek(&service_path(&operation.cluster)).await?;
    let (status, message) = match (operation.state, operation.reason) {
        (State::Running, _) => ("pending", format!("poolshim: {}", session.latest_step(&operation.cluster).await?)),
        (_, None) => ("done", String::new()),
        (_, Some(reason)) => ("failed", format!("poolshim: {reason}")),
    };
    // Go clients read no other form of time.
    let created = format!("{:.0}", operation.since.unwrap_or_default());
    let request = Object::default().with("status", status).with("message", message).with("create_time", created);
    Ok(json_response(StatusCode::OK, &Object::default().with(id, request)))
}
