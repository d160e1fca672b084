//! gridscale's API as one caller may use it.

use super::service::Service;
use crate::{
    clouds::common::session,
    model::Problem,
    upstream::{Reply, segment},
};

pub const SERVICES: &str = "/objects/paas/services";
pub const TEMPLATES: &str = "/objects/paas/service_templates";
pub const REQUESTS: &str = "/requests";

pub type Session = session::Session<super::Memory>;

pub fn service_path(id: &str) -> String {
    format!("{SERVICES}/{}", segment(id))
}

pub fn read_service(reply: &Reply) -> Result<Service, Problem> {
    Service::parse(reply.field("paas_service")?).map_err(Problem::malformed_answer)
}
