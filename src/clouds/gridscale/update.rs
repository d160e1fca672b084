//! PATCH on a service: forwarded if the template allows it, else carried out in the background.

use std::sync::Arc;

use http::{HeaderName, HeaderValue, StatusCode};

use super::{
    plan::{self, first_change},
    port::{Gridscale, Patch},
    service::{COUNT, Parameters, Service},
};
use crate::{
    backends::listed::{Cluster, Listing, Pools, Situation, Update, by_name, requested},
    model::{Code, ListedPool, Malformed, Object, Problem, check_spelling, is_blank, quoted},
    proxy::{Answer, Exchange, Handling, Rewrite, json_response},
};

/// The API description has the first, and newer Go clients send the second.
const TEMPLATE_FIELDS: [&str; 2] = ["paas_service_template_uuid", "service_template_uuid"];

pub async fn handle(cluster: &Arc<Cluster<Gridscale>>, mut exchange: Exchange) -> Answer {
    let mut situation = cluster.peek_to_update().await?;
    let service = &situation.listing.document;
    if situation.listing.pools.is_empty() {
        return exchange.forward().await;
    }
    let body = exchange.read_object().await?;
    check_spelling(&body, ["labels", "parameters"])?;
    let Some((parameters, pools)) = requested_pools(&body, service).map_err(Problem::malformed_request)? else {
        return exchange.forward().await;
    };
    let Some(patch) = Patch::for_service(&cluster.session.api.for_client(), service).await? else {
        return exchange.forward().await;
    };
    let (request, patch) = (body.to_bytes(), Patch { body, parameters: Some(parameters), ..patch });
    if changes_nothing(&patch, &pools, &situation.listing) {
        situation.has_stray_cordons = cluster.has_stray_cordons(&situation.listing).await;
    }
    let update = Update { pools: Pools::Whole(pools), rest: patch };
    let wanted = update.pools.plan::<Gridscale>(&situation.shown).wanted;
    match decide(update, &situation)? {
        Handling::Forward(rewrites) => {
            let answer = exchange.rewritten(rewrites)?.forward().await?;
            Ok(cluster.forwarded(&situation.listing, &wanted, answer).await)
        }
        Handling::Operate(update) => {
            exchange.require_unsigned()?;
            let request_id = cluster.start(cluster.check(&situation, update).await?, &request).await?;
            // Python waits only on a 202, and JavaScript needs a body with it.
            let mut response = json_response(StatusCode::ACCEPTED, &Object::default());
            response
                .headers_mut()
                .extend(HeaderValue::try_from(request_id).map(|id| (HeaderName::from_static("x-request-id"), id)));
            Ok(response)
        }
    }
}

fn decide(update: Update<Gridscale>, situation: &Situation<Gridscale>) -> Result<Handling<Update<Gridscale>>, Problem> {
    let (Situation { listing, shown, .. }, patch, given) = (situation, &update.rest, update.pools.given());
    let (plan, template_id) =
        (update.pools.plan::<Gridscale>(shown), listing.document.raw.value("service_template_uuid"));
    // Which template's rules hold during a move to another is for the cloud to say.
    if TEMPLATE_FIELDS
        .iter()
        .map(|field| patch.body.value(field))
        .any(|given| !is_blank(&given) && given != template_id)
    {
        if situation.is_unsettled(&plan) {
            let refusal =
                Problem::refusal(Code::Contended, "the template cannot change while a pool is being replaced");
            return Err(refusal.hint("Let that finish, or repeat that change first"));
        }
        if let Some(pool) = plan.removed(&listing.pools).first() {
            let reason = format!("pool {} must be drained before it goes", quoted(pool.name()));
            return Err(
                Problem::refusal(Code::InvalidChange, reason).hint("Change the template in a request of its own")
            );
        }
        return Ok(Handling::Forward(Vec::new()));
    }
    for pool in given {
        check_spelling(pool.fields(), ["labels", "taints"].into_iter().chain(patch.template.pool_fields()))?;
    }
    patch.check_parameters(&listing.document, given)?;
    if !situation.is_plain(&plan, patch) {
        return Ok(Handling::Operate(update));
    }
    Ok(Handling::Forward(Vec::from_iter(with_rocket_storage(patch, given, &listing.pools))))
}

/// The cloud seems to count an absent `rocket_storage` as a resize, and refuses that with a new count.
fn with_rocket_storage(patch: &Patch, given: &[ListedPool], live: &[ListedPool]) -> Option<Rewrite> {
    const FIELD: &str = "rocket_storage";
    let (stages, live) = (plan::stages(live, given), by_name(live));
    let lacks_zero = |pool: &ListedPool| {
        !pool.fields().has(FIELD) && live.get(pool.name()).is_some_and(|live| live.value(FIELD) == 0)
    };
    let fill = |pool: &ListedPool| {
        if lacks_zero(pool) { pool.overlaid(Object::default().with(FIELD, 0)) } else { pool.clone() }
    };
    let parameters = patch
        .parameters
        .as_ref()
        .filter(|_| matches!(stages[..], [("change counts", _)]) && given.iter().any(lacks_zero))?;
    let parameters = parameters.with_pools(&given.iter().map(fill).collect::<Vec<_>>());
    Some(Rewrite::Body(patch.body.clone().with("parameters", parameters), "filled in `rocket_storage`"))
}

fn changes_nothing(patch: &Patch, pools: &[ListedPool], listing: &Listing<Service>) -> bool {
    let Service { raw, parameters: live } = &listing.document;
    plan::stages(&listing.pools, pools).is_empty()
        && first_change(raw, &patch.body, |field| field != "parameters").is_none()
        && patch.parameters.iter().all(|wanted| first_change(&live.0, &wanted.0, |field| field != "pools").is_none())
}

/// The request's parameters and pools, if it has pools in the form that the cluster has.
fn requested_pools(body: &Object, service: &Service) -> Result<Option<(Parameters, Vec<ListedPool>)>, Malformed> {
    let Some(wanted) = body.get("parameters")?.map(Parameters) else { return Ok(None) };
    let pools = if wanted.has_list() {
        requested::<Gridscale>(wanted.pools()?)?
    } else {
        wanted.pools()?.into_iter().map(|pool| ListedPool::parse(pool, COUNT)).collect::<Result<_, _>>()?
    };
    Ok((!pools.is_empty() && wanted.has_list() == service.parameters.has_list()).then_some((wanted, pools)))
}
