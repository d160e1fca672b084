//! gridscale's paths, and its way of taking a write.

use http::Method;
use serde_json::Value;

use crate::{
    engine::{Event, Operation},
    model::{Code, Object, Problem, excerpt},
    upstream::{Api, segment},
};

pub const SERVICES: &str = "/objects/paas/services";
pub const TEMPLATES: &str = "/objects/paas/service_templates";
pub const REQUESTS: &str = "/requests";

pub fn service_path(id: &str) -> String {
    format!("{SERVICES}/{}", segment(id))
}

/// Sends a PATCH, waits for the cloud's request to end, and returns its id.
pub async fn patch(api: &Api, operation: &Operation, service: &str, body: &Object) -> Result<String, Problem> {
    let reply = api.call(Method::PATCH, &service_path(service), Some(body)).await?;
    let id = reply
        .request_id
        .ok_or_else(|| Problem::new(Code::UpstreamFailed, "the cloud's answer has no `X-Request-Id`"))?;
    if let Err(problem) = await_request(api, operation, &id).await {
        operation.record(Event::other("send a change that was not seen to succeed"), Some(id.clone())).await;
        // The PATCH was accepted, so a refusal of the look at its request must not pass for a refusal of the write.
        return Err(match problem.code {
            Code::CloudRefused | Code::Missing if !problem.is_about_credentials() => {
                Problem::new(Code::UpstreamFailed, format!("cannot see how request {id} ended: {problem}"))
            }
            _ => problem,
        });
    }
    Ok(id)
}

async fn await_request(api: &Api, operation: &Operation, id: &str) -> Result<(), Problem> {
    let read = || async {
        let request: Value = api.get(&format!("{REQUESTS}/{}", segment(id))).await?.field(id)?;
        Ok((request["status"] == "done" || request["status"] == "failed").then_some(request))
    };
    let request = operation.wait_for(&format!("request {id} is still pending"), read).await?;
    if request["status"] == "failed" {
        let said = excerpt(request["message"].as_str().unwrap_or_default(), 300);
        return Err(Problem::new(Code::NotReady, format!("request {id} failed: {said}")));
    }
    Ok(())
}
