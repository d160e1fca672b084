//! gridscale for the command line.

use std::sync::Arc;

use async_trait::async_trait;
use indexmap::IndexMap;
use serde_json::Value;

use super::{
    list::Update,
    plan,
    servers::Servers,
    service::{Parameters, Service},
    session::{SERVICES, Session, TEMPLATES, read_service, service_path},
    template::{Template, Templates},
    update::{self, Admitted},
};
use crate::{
    clouds::{
        Account, PoolEdit, PoolSummary,
        common::{detour, session::Subject},
    },
    engine::{Leftover, Outline, Survey},
    kubernetes::{Kubernetes, Selector},
    model::{Code, Malformed, Object, Problem},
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

/// The `live` parameters with the edit made, and whether it says what size its pool is to have.
fn edited(live: &Parameters, edit: &PoolEdit) -> (Parameters, bool) {
    let mut pools = detour::shown(&live.pools, "count", plan::same_size);
    let has_own = pools.iter().any(|pool| detour::name_of(pool) == edit.pool);
    let name = if has_own { edit.pool.clone() } else { detour::temporary_name(&edit.pool) };
    for pool in pools.iter_mut().filter(|pool| detour::name_of(pool) == name) {
        pool.overlay(if has_own { edit.fields.clone() } else { edit.fields.clone().with("name", &edit.pool) });
    }
    let is_whole = ["count", "cores", "ram", "storage"].iter().all(|field| edit.fields.has(field));
    if is_whole && !detour::by_name(&pools).contains_key(&edit.pool) {
        pools.push(edit.fields.clone().with("name", &edit.pool));
    }
    let (mut pools, decides) = (detour::without_temporary(pools), !has_own || edit.fields.keys().any(plan::is_size));
    let successor = detour::hidden_successor(&live.pools, &edit.pool, "count", plan::same_size).filter(|_| !decides);
    pools.extend(successor.map(|successor| successor.merged(&edit.fields.without(|field| field == "name"))));
    (Parameters { raw: live.with_pools(&pools), pools }, decides)
}

/// Checks an edit. Returns the cluster's template too.
async fn admit(session: &Session, edit: &PoolEdit) -> Result<(Outline, Template), Problem> {
    let service = read_service(&session.api.get(&service_path(&edit.cluster)).await?)?;
    let templates = Templates(session.api.get(TEMPLATES).await?.field("paas_service_templates")?);
    let template = templates.get(&service.raw.value("service_template_uuid"));
    let template = template.ok_or_else(|| Problem::refusal(Code::Conflict, "the cluster's template is not listed"))?;

    let live = &service.parameters;
    let (wanted, decides) = edited(live, edit);
    plan::check_parameters(live, &wanted, &template, &templates)?;
    let is_decided = |pool: &str| decides && pool == edit.pool;
    let Admitted { pools, summary, workloads } =
        update::admit(session, &edit.cluster, &service, &wanted.pools, &template, is_decided).await?;
    let same_shape = |live: &Object, wanted: &Object| plan::same_shape(&template, live, wanted);
    let outline = match detour::by_name(&pools).remove(&edit.pool).filter(|_| decides) {
        Some(pool) => detour::outline(summary, &live.pools, pool, "count", same_shape, session.engine().settings()),
        None => Outline::in_place(summary),
    };
    Ok((Outline { workloads, ..outline }, template))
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

    async fn noted_edits(&self, cluster: &str) -> Result<Vec<PoolEdit>, Problem> {
        let live = read_service(&self.api.get(&service_path(cluster)).await?)?.parameters.pools;
        Ok(detour::noted_edits(cluster, &self.noted_pools(cluster).await?, &live, "count"))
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
        Kubernetes {
            api: self.api.clone(),
            path: service_path(cluster),
            kubeconfig,
            own_labels: &["gridscale.io"],
            host_prefix: None,
        }
    }

    async fn nodes(&self, cluster: &str) -> Result<Selector, Problem> {
        let pools = read_service(&self.api.get(&service_path(cluster)).await?)?.parameters.pools;
        let servers = Servers::read(self, cluster, &pools).await?;
        Ok(Selector::Any(pools.iter().map(|pool| servers.nodes(&detour::name_of(pool))).collect()))
    }

    async fn check(self: Arc<Self>, edit: &PoolEdit) -> Result<Outline, Problem> {
        Ok(admit(&self, edit).await?.0)
    }

    async fn edit(self: Arc<Self>, edit: &PoolEdit) -> Result<String, Problem> {
        let (Outline { summary, .. }, template) = admit(&self, edit).await?;
        let own = edit.clone();
        let work = |session: Arc<Self>, operation| async move {
            let update = Update { session: &session, operation: &operation, id: &own.cluster, template };
            // It applies to what came of the changes before it.
            let (wanted, decides) = edited(&update.idle_service().await?.parameters, &own);
            update.carry_out(&wanted.pools, Object::default(), &wanted, |pool| decides && pool == own.pool).await
        };
        self.operate(Subject { cluster: &edit.cluster, pool: None, summary, request: edit.to_bytes() }, work).await?;
        Ok(edit.pool.clone())
    }
}
