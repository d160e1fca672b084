//! gridscale's calls, as the back end for listed pools makes them.

use std::collections::HashMap;

use async_trait::async_trait;
use indexmap::IndexMap;
use serde_json::Value;

use super::{
    api::{self, SERVICES, TEMPLATES, service_path},
    nodes, plan, servers,
    service::{self, COUNT, Parameters, Service},
    template::{Template as ServiceTemplate, Templates},
};
use crate::{
    backends::listed::{Listing, Machines, Plan, Port, Situation},
    config::{Replace, Strategy},
    engine::{Allowance, Operation, Quota, require_another_pool},
    kubernetes::{KubeconfigSource, Kubernetes, Resources, Template},
    model::{Code, Expected, Finding, ListedPool, Malformed, Object, Problem, Topic, Verdict, quoted},
    upstream::{Api, Reply},
};

pub struct Gridscale;

/// What a PATCH says beside its pools, and what the cloud's templates allow.
pub struct Patch {
    pub body: Object,
    /// `None` to leave them as they are.
    pub parameters: Option<Parameters>,
    pub template: ServiceTemplate,
    pub templates: Templates,
}

impl Patch {
    /// One that changes nothing. `None` if the service's template is not listed, or is not for Kubernetes.
    pub async fn for_service(api: &Api, service: &Service) -> Result<Option<Self>, Problem> {
        let templates = Templates(api.get(TEMPLATES).await?.field("paas_service_templates")?);
        let template =
            templates.get(&service.raw.value("service_template_uuid")).filter(ServiceTemplate::is_kubernetes);
        Ok(template.map(|template| Self { body: Object::default(), parameters: None, template, templates }))
    }

    /// Refuses a change to an immutable parameter, given that the service is to have these `pools`.
    pub fn check_parameters(&self, service: &Service, pools: &[ListedPool]) -> Result<(), Problem> {
        let wanted = self.parameters.as_ref().unwrap_or(&service.parameters).with_pools(pools);
        plan::check_parameters(&service.parameters.0, &wanted, &self.template, &self.templates)
    }
}

#[async_trait]
impl Port for Gridscale {
    type Document = Service;
    type Rest = Patch;

    const COUNT: &'static str = COUNT;
    const EMPTIES_FIRST: bool = false;

    async fn clusters(api: &Api) -> Result<Vec<(String, String)>, Problem> {
        let services: IndexMap<String, Object> = api.get(SERVICES).await?.field("paas_services")?;
        // One whose pools are malformed is listed too, so that a look at it says so.
        let has_pools = |raw: &Object| {
            let parameters = raw.get("parameters").ok().flatten().map(Parameters);
            parameters.is_some_and(|parameters| parameters.pools().is_ok_and(|pools| !pools.is_empty()))
        };
        Ok(services.into_iter().filter(|(_, raw)| has_pools(raw)).map(|(id, raw)| (id, raw.text("name"))).collect())
    }

    async fn list(api: &Api, cluster: &str) -> Result<Option<Listing<Service>>, Problem> {
        let Some(reply) = api.find(&service_path(cluster)).await? else { return Ok(None) };
        service::parse(reply.field("paas_service")?).map(Some).map_err(Problem::malformed_answer)
    }

    async fn machines(
        api: &Api,
        listing: &Listing<Service>,
        settings: &Replace,
    ) -> Result<HashMap<String, Machines>, Problem> {
        servers::machines(api, listing.key.as_deref().unwrap_or_default(), &listing.pools, settings).await
    }

    async fn no_other_change(api: &Api, listing: &Listing<Service>) -> Result<Patch, Problem> {
        let patch = Patch::for_service(api, &listing.document).await?;
        patch.ok_or_else(|| Problem::refusal(Code::Missing, "the cluster's template is not listed"))
    }

    async fn check(
        _: &Api,
        Situation { listing, .. }: &Situation<Self>,
        plan: &Plan,
        patch: &Patch,
        strategy: Strategy,
    ) -> Result<HashMap<String, Resources>, Problem> {
        patch.check_parameters(&listing.document, &plan.wanted)?;
        plan::check_values(&listing.pools, &plan.wanted, &patch.template)?;
        for (old, _, field) in plan.replaced::<Self>(&listing.pools, patch) {
            require_replaceable(listing, old, field, strategy)?;
        }
        Ok(HashMap::new())
    }

    async fn check_like_for_like(
        _: &Api,
        listing: &Listing<Service>,
        pool: &ListedPool,
        field: &str,
        strategy: Strategy,
    ) -> Result<Option<Resources>, Problem> {
        if !listing.document.parameters.has_list() {
            let reason = format!("the cluster's template fixes {}, and allows no second pool", quoted(field));
            return Err(Problem::new(Code::Immutable, reason).hint("Move the cluster to a newer template"));
        }
        require_replaceable(listing, pool, field, strategy).map(|()| None)
    }

    async fn allowance(_: &Api) -> Result<Allowance, Problem> {
        let writes = "the token may read the cluster, but only a write would show whether it may change it";
        let scopes = vec![Finding::new(Topic::Scopes, Verdict::Unknown, writes)];
        Ok(Allowance { scopes, quota: Quota::Unknown("poolshim cannot read the account's resource limit") })
    }

    fn fields_read(listing: &Listing<Service>, pool: &ListedPool) -> (Object, Expected) {
        let mut needed = vec![COUNT, "cores", "ram", "storage"];
        needed.extend(listing.document.parameters.has_list().then_some("name"));
        let optional = vec!["storage_type", "rocket_storage", "labels", "taints"];
        (pool.fields().clone(), Expected { needed, copied: Vec::new(), optional })
    }

    /// `parameters` is replaced whole, so all of it is sent.
    async fn write(
        api: &Api,
        operation: &Operation,
        listing: &Listing<Service>,
        pools: &[ListedPool],
        patch: Option<&Patch>,
    ) -> Result<Option<String>, Problem> {
        let parameters = patch.and_then(|patch| patch.parameters.as_ref()).unwrap_or(&listing.document.parameters);
        let body = patch.map_or_default(|patch| patch.body.clone()).with("parameters", parameters.with_pools(pools));
        api::patch(api, operation, listing.key.as_deref().unwrap_or_default(), &body).await.map(Some)
    }

    fn stages(live: &[ListedPool], wanted: &[ListedPool]) -> Vec<(&'static str, Vec<ListedPool>)> {
        plan::stages(live, wanted)
    }

    fn kubernetes(api: &Api, cluster: &str) -> Kubernetes {
        let kubeconfig = |reply: &Reply| {
            let service: Value = reply.field("paas_service")?;
            let mut credentials = service["credentials"].as_array().into_iter().flatten();
            let kubeconfig = credentials.find_map(|entry| entry["kubeconfig"].as_str()).map(str::to_owned);
            kubeconfig.ok_or_else(|| Problem::malformed_answer(Malformed("`credentials` has no kubeconfig".into())))
        };
        Kubernetes {
            source: KubeconfigSource::Cloud { api: api.clone(), path: service_path(cluster), read: kubeconfig },
            own_labels: vec!["gridscale.io"],
            host_prefix: None,
        }
    }

    fn template(pool: &ListedPool) -> Template {
        nodes::template(pool)
    }

    fn is_size(field: &str) -> bool {
        service::is_size(field)
    }

    fn is_immutable(patch: &Patch, field: &str) -> bool {
        patch.template.is_immutable_in_a_pool(field)
    }

    fn describe_size(pool: &ListedPool) -> String {
        let [cores, ram, storage] = ["cores", "ram", "storage"].map(|field| pool.fields().figure(field));
        format!("{cores} cores, {ram} GB RAM, {storage} GB storage")
    }
}

/// For a pool that a new value of `field` would replace.
fn require_replaceable(
    listing: &Listing<Service>,
    pool: &ListedPool,
    field: &str,
    strategy: Strategy,
) -> Result<(), Problem> {
    plan::require_no_local_data(pool, field)?;
    require_another_pool(strategy, listing.pools.len())
}
