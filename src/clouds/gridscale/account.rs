//! gridscale for the command line.

use std::sync::Arc;

use async_trait::async_trait;
use indexmap::IndexMap;
use serde_json::Value;

use super::{
    plan,
    servers::Servers,
    service::{Parameters, Service},
    session::{SERVICES, Session, TEMPLATES, read_service, service_path},
    template::{Template, Templates},
    update,
};
use crate::{
    clouds::{
        Account, PoolEdit, PoolSummary,
        common::{detour, session::Subject},
    },
    engine::{Kubernetes, Leftover, Outline, Survey},
    json::{Malformed, Object},
    problem::{Code, Problem},
    upstream::Reply,
};

#[async_trait]
impl Survey for Session {
    async fn leftovers(&self, id: &str) -> Result<Vec<Leftover>, Problem> {
        let service = self.api.find(&service_path(id)).await?.as_ref().map(read_service).transpose()?;
        let size = |pool: &Object| {
            let [cores, ram, storage] = ["cores", "ram", "storage"].map(|field| pool.whole_number(field));
            format!("{cores} cores, {ram} GB RAM, {storage} GB storage")
        };
        Ok(service.map(|service| detour::leftovers(id, &service.parameters.pools, "count", size)).unwrap_or_default())
    }
}

/// An edit as a whole update of the service, checked.
struct Admitted {
    template: Template,
    parameters: Parameters,
    outline: Outline,
}

async fn admit(session: &Session, edit: &PoolEdit) -> Result<Admitted, Problem> {
    let service = read_service(&session.api.get(&service_path(&edit.cluster)).await?)?;
    let templates = Templates(session.api.get(TEMPLATES).await?.field("paas_service_templates")?);
    let template = templates.get(&service.raw.value("service_template_uuid"));
    let template = template.ok_or_else(|| Problem::refusal(Code::Conflict, "the cluster's template is not listed"))?;

    let live = &service.parameters;
    let mut pools = detour::shown(&live.pools, "count", plan::same_size);
    let has_own = pools.iter().any(|pool| detour::name_of(pool) == edit.pool);
    let name = if has_own { edit.pool.clone() } else { detour::temporary_name(&edit.pool) };
    for pool in pools.iter_mut().filter(|pool| detour::name_of(pool) == name) {
        pool.overlay(if has_own { edit.fields.clone() } else { edit.fields.clone().with("name", &edit.pool) });
    }
    let pools = detour::without_temporary(pools);
    let wanted = Parameters { raw: live.with_pools(&pools), pools };
    plan::check_parameters(live, &wanted, &template, &templates)?;
    let (pools, summary) = update::admit(session, &edit.cluster, &service, &wanted.pools, &template).await?;
    let is_reshaped = !plan::reshaped(&live.pools, &pools, &template).is_empty();
    let outline =
        detour::outline(summary, (&live.pools, &pools), &edit.pool, is_reshaped, "count", session.engine().settings());
    Ok(Admitted { template, parameters: Parameters { pools, ..wanted }, outline })
}

#[async_trait]
impl Account for Session {
    async fn clusters(&self) -> Result<Vec<(String, String)>, Problem> {
        let services: IndexMap<String, Object> = self.api.get(SERVICES).await?.field("paas_services")?;
        let services = services.into_iter().filter_map(|(id, raw)| Some((id, Service::parse(raw).ok()?)));
        let clusters = services.filter(|(_, service)| !service.parameters.pools.is_empty());
        Ok(clusters.map(|(id, service)| (id, detour::name_of(&service.raw))).collect())
    }

    async fn pools(&self, cluster: &str) -> Result<Vec<PoolSummary>, Problem> {
        Ok(detour::summaries(
            &read_service(&self.api.get(&service_path(cluster)).await?)?.parameters.pools,
            "count",
            plan::same_size,
        ))
    }

    async fn unmarked_readiness(&self, cluster: &str, pool: &str) -> Result<Option<(u32, u32)>, Problem> {
        let pools = read_service(&self.api.get(&service_path(cluster)).await?)?.parameters.pools;
        let running = Servers::read(self, cluster, &pools).await?.running(pool);
        Ok(running
            .zip(detour::by_name(&pools).get(pool).filter(|_| !pool.is_empty()).map(|live| live.whole_number("count"))))
    }

    fn kubernetes(&self, cluster: &str) -> Kubernetes {
        let kubeconfig = |reply: &Reply| {
            let service: Value = reply.field("paas_service")?;
            let kubeconfig =
                service["credentials"].as_array().into_iter().flatten().find_map(|entry| entry["kubeconfig"].as_str());
            kubeconfig
                .map(str::to_owned)
                .ok_or_else(|| Problem::malformed_answer(Malformed("`credentials` has no kubeconfig".into())))
        };
        Kubernetes { api: self.api.clone(), path: service_path(cluster), kubeconfig, cloud_drains: false }
    }

    async fn check(self: Arc<Self>, edit: &PoolEdit) -> Result<Outline, Problem> {
        Ok(admit(&self, edit).await?.outline)
    }

    async fn edit(self: Arc<Self>, edit: &PoolEdit) -> Result<String, Problem> {
        let Admitted { template, parameters, outline: Outline { summary, .. } } = admit(&self, edit).await?;
        let (pools, request) = (parameters.pools.clone(), parameters.raw.to_bytes().into());
        let work = update::work(&self, &edit.cluster, template, &pools, Object::default(), parameters);
        self.operate(Subject { cluster: &edit.cluster, pool: None, summary, request }, work).await?;
        Ok(edit.pool.clone())
    }
}
