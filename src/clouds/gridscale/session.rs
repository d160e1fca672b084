//! gridscale's API as one caller may use it.

use async_trait::async_trait;
use indexmap::IndexMap;

use super::service::Service;
use crate::{
    clouds::{
        Account,
        common::{detour, session},
    },
    engine::{Leftover, Survey},
    json::Object,
    problem::Problem,
    upstream::{Reply, segment},
};

pub const SERVICES: &str = "/objects/paas/services";
pub const REQUESTS: &str = "/requests";

pub type Session = session::Session<super::Memory>;

pub fn service_path(id: &str) -> String {
    format!("{SERVICES}/{}", segment(id))
}

pub fn read_service(reply: &Reply) -> Result<Service, Problem> {
    Service::parse(reply.field("paas_service")?).map_err(Problem::malformed_answer)
}

#[async_trait]
impl Survey for Session {
    async fn leftovers(&self, id: &str) -> Result<Vec<Leftover>, Problem> {
        let service = self.api.find(&service_path(id)).await?.as_ref().map(read_service).transpose()?;
        Ok(service.map(|service| detour::leftovers(id, &service.parameters.pools)).unwrap_or_default())
    }
}

#[async_trait]
impl Account for Session {
    async fn clusters(&self) -> Result<Vec<(String, String)>, Problem> {
        let services: IndexMap<String, Object> = self.api.get(SERVICES).await?.field("paas_services")?;
        let services = services.into_iter().filter_map(|(id, raw)| Some((id, Service::parse(raw).ok()?)));
        let clusters = services.filter(|(_, service)| !service.parameters.pools.is_empty());
        Ok(clusters.map(|(id, service)| (id, detour::name_of(&service.raw))).collect())
    }
}
