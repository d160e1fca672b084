//! PATCH on a service: forwarded if the template allows it, else carried out in the background.

use std::{slice, sync::Arc};

use futures_util::future::BoxFuture;
use http::{HeaderValue, StatusCode};

use super::{
    list::Update,
    nodes, plan,
    servers::Servers,
    service::{Parameters, Service},
    session::{Session, TEMPLATES, read_service, service_path},
    template::{Template, Templates},
};
use crate::{
    clouds::{
        Account,
        common::{detour, session::Subject},
    },
    config::Strategy,
    engine::{Failure, Operation, Standing, require_another_pool},
    kubernetes::{Migration, Prospect, Selector},
    model::{Code, Malformed, NOTHING_CHANGED, Object, Problem, is_blank, quoted},
    proxy::{Exchange, Handled, json_response},
};

/// The API description has the first, and newer Go clients send the second.
const TEMPLATE_FIELDS: [&str; 2] = ["paas_service_template_uuid", "service_template_uuid"];

pub async fn handle(session: &Arc<Session>, mut exchange: Exchange, id: &str) -> Handled {
    let service = read_service(&session.api.peek(&service_path(id)).await?)?;
    let live = &service.parameters;
    if live.pools.is_empty() {
        return Ok(exchange.forward().await?);
    }
    let body = exchange.read_object().await?;
    let Some(mut wanted) = requested(&body, live).map_err(Problem::malformed_request)? else {
        return Ok(exchange.forward().await?);
    };
    let templates = Templates(session.api.peek(TEMPLATES).await?.field("paas_service_templates")?);
    let template_id = service.raw.value("service_template_uuid");
    let Some(template) = templates.get(&template_id).filter(Template::is_kubernetes) else {
        return Ok(exchange.forward().await?);
    };

    let is_busy = detour::is_unfinished(&live.pools, &wanted.pools)
        || session.engine().journal().standing(session.name(), id).await? != Standing::Quiet;
    // Which template's rules hold during a move to another is for the cloud to say.
    if TEMPLATE_FIELDS.iter().map(|field| body.value(field)).any(|given| !is_blank(&given) && given != template_id) {
        if is_busy {
            let reason = "the template cannot change while a pool is being replaced";
            return Err(Problem::refusal(Code::Conflict, reason)
                .and("Let that finish, or repeat that change first")
                .into());
        }
        if let Some(pool) = plan::removed(&live.pools, &wanted.pools).first() {
            let reason = format!("pool {} must be drained before it goes", quoted(&detour::name_of(pool)));
            return Err(Problem::refusal(Code::InvalidChange, reason)
                .and("Change the template in a request of its own")
                .into());
        }
        return Ok(exchange.forward().await?);
    }
    plan::check_parameters(live, &wanted, &template, &templates)?;
    let live_by_name = detour::by_name(&live.pools);
    let stages = plan::stages(&live.pools, &wanted.pools);
    let is_plain = stages.len() <= 1
        && plan::removed(&live.pools, &wanted.pools).is_empty()
        && plan::reshaped(&live.pools, &wanted.pools, &template).is_empty();
    if is_plain && !is_busy && session.noted_pools(id).await?.is_empty() {
        if stages.is_empty() && plan::changes_only_pools(&service, &body, &wanted) {
            detour::lift_stray_cordons(
                &live.pools,
                session.kubernetes(id),
                session.nodes(id),
                session.engine().settings(),
            )
            .await;
        }
        // The cloud seems to count an absent `rocket_storage` as a resize, and refuses that with a new count.
        let lacks_zero = |pool: &Object| {
            !pool.has("rocket_storage")
                && live_by_name.get(&detour::name_of(pool)).is_some_and(|live| live.value("rocket_storage") == 0)
        };
        if matches!(stages[..], [("change counts", _)]) && wanted.pools.iter().any(lacks_zero) {
            wanted.pools.iter_mut().filter(|pool| lacks_zero(pool)).for_each(|pool| pool.set("rocket_storage", 0));
            exchange
                .set_body(&body.with("parameters", wanted.with_pools(&wanted.pools)), "filled in `rocket_storage`")?;
        }
        return Ok(exchange.forward().await?);
    }

    exchange.require_unsigned()?;
    let Admitted { pools, summary, .. } = admit(session, id, &service, &wanted.pools, &template, |_| true).await?;
    let subject = Subject { cluster: id, pool: None, summary, request: body.to_bytes().into() };
    let request_id = session.begin(subject, work(session, id, template, &pools, body, wanted)).await?;

    // Python waits only on a 202, and JavaScript needs a body with it.
    let mut response = json_response(StatusCode::ACCEPTED, &Object::default());
    response
        .headers_mut()
        .extend(HeaderValue::try_from(request_id).map(|id| (http::HeaderName::from_static("x-request-id"), id)));
    Ok(response)
}

pub struct Admitted {
    pub pools: Vec<Object>,
    pub summary: String,
    pub workloads: Vec<Prospect>,
}

/// Completes and checks the pools of an update that takes an operation.
pub async fn admit(
    session: &Session,
    id: &str,
    service: &Service,
    wanted: &[Object],
    template: &Template,
    decides: impl Fn(&str) -> bool,
) -> Result<Admitted, Problem> {
    let live = &service.parameters.pools;
    let base = session.state().underway.wanted(id).map_or_else(|| live.clone(), |underway| underway.to_vec());
    let pools = plan::completed(&base, wanted);
    let summary = plan::check_pools(live, &pools, template)?;
    let (settings, refuse) = (session.engine().settings(), |problem: Problem| problem.and(NOTHING_CHANGED));
    let is_reshaped = !plan::reshaped(live, &pools, template).is_empty();
    if is_reshaped {
        require_another_pool(settings.strategy, live.len()).map_err(refuse)?;
    }
    let mut moves = Vec::new();
    if is_reshaped || !plan::removed(live, &pools).is_empty() {
        moves = migrations(live, &pools, template, &Servers::read(session, id, live).await?, settings.strategy);
    }
    let resumes = detour::resumes_drain(live, &pools, "count", decides);
    let workloads = detour::admit_drain(session.kubernetes(id), settings, &moves, resumes).await.map_err(refuse)?;
    let name = quoted(&detour::name_of(&service.raw));
    Ok(Admitted { pools, summary: summary.unwrap_or_else(|| format!("update the pools of cluster {name}")), workloads })
}

/// One for each pool that is replaced, and one for all that are removed.
fn migrations(
    live: &[Object],
    wanted: &[Object],
    template: &Template,
    servers: &Servers,
    strategy: Strategy,
) -> Vec<Migration> {
    let selector = |pool: &Object| servers.nodes(&detour::name_of(pool));
    let is_running = |pool: &Object| servers.running(&detour::name_of(pool)).unwrap_or(pool.whole_number("count")) > 0;
    let replacement = |(old, new)| detour::migration(selector(old), is_running(old), nodes::template(new), strategy);
    let mut migrations: Vec<_> = plan::reshaped(live, wanted, template).into_iter().map(replacement).collect();

    let removed = plan::removed(live, wanted);
    if removed.iter().any(|pool| pool.whole_number("count") > 0) {
        // A pool that grows counts once as it is and once as it will be. The look before the first cordon is exact.
        let grown = plan::grown(live, wanted, template).into_iter().zip(live);
        let grown =
            grown.filter(|(after, before)| !plan::stages(slice::from_ref(before), slice::from_ref(after)).is_empty());
        let arriving = plan::added(live, wanted).into_iter().chain(grown.map(|(after, _)| after));
        migrations.push(Migration {
            leaving: Selector::Any(removed.iter().map(selector).collect()),
            is_running: removed.iter().any(is_running),
            arriving: arriving.map(|pool| nodes::template(&pool).into()).collect(),
        });
    }
    migrations
}

/// The operation. Reads show `pools` from now until it ends.
fn work(
    session: &Session,
    id: &str,
    template: Template,
    pools: &[Object],
    body: Object,
    wanted: Parameters,
) -> impl FnOnce(Arc<Session>, Operation) -> BoxFuture<'static, Result<(), Failure>> + use<> {
    let (pools, id) = (session.state().underway.show(id, pools), id.to_owned());
    move |session, operation| {
        Box::pin(async move {
            Update { session: &session, operation: &operation, id: &id, template }
                .carry_out(&pools, body, &wanted, |_| true)
                .await
        })
    }
}

/// The request's parameters, if they have pools in the form that the cluster has.
fn requested(body: &Object, live: &Parameters) -> Result<Option<Parameters>, Malformed> {
    let Some(mut wanted) = body.get("parameters")?.map(Parameters::parse).transpose()? else { return Ok(None) };
    if wanted.has_list() {
        wanted.pools = detour::requested(wanted.pools, "count")?;
    }
    Ok((!wanted.pools.is_empty() && wanted.has_list() == live.has_list()).then_some(wanted))
}
