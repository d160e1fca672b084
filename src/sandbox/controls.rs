//! The `/_sandbox/` controls, which stand beside each simulated cloud's API.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Bytes,
    extract::State,
    http::StatusCode,
    middleware::map_response_with_state,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{Simulated, world::World};

pub(super) const PREFIX: &str = "/_sandbox/";
const USAGE: &str = "the controls are GET report, GET and PATCH switches, GET and PATCH kubernetes, POST faults and DELETE faults, with JSON bodies";

type Shared<C> = State<Arc<Mutex<World<C>>>>;

/// Bodies are read as JSON whatever their `Content-Type`, so that `curl -d` works.
pub(super) fn router<C: Simulated>(world: Arc<Mutex<World<C>>>) -> Router {
    let usage = async || Refusal(USAGE.to_owned());
    Router::new()
        .route("/_sandbox/report", get(report::<C>))
        .route("/_sandbox/switches", get(switches::<C>).patch(set_switches::<C>))
        .route("/_sandbox/kubernetes", get(kubernetes::<C>).patch(set_kubernetes::<C>))
        .route("/_sandbox/faults", post(inject::<C>).delete(clear_faults::<C>))
        .method_not_allowed_fallback(usage)
        .fallback(usage)
        .layer(map_response_with_state(world.clone(), word_refusal::<C>))
        .with_state(world)
}

#[derive(Clone)]
struct Refusal(String);

impl From<serde_json::Error> for Refusal {
    fn from(error: serde_json::Error) -> Self {
        Self(error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

/// Gives a refusal the shape of the cloud's own errors.
async fn word_refusal<C: Simulated>(State(world): Shared<C>, response: Response) -> Response {
    let Some(Refusal(reason)) = response.extensions().get() else { return response };
    (StatusCode::BAD_REQUEST, Json(world.lock().present().error(400, reason).body)).into_response()
}

async fn report<C: Simulated>(State(world): Shared<C>) -> Json<Value> {
    Json(world.lock().present().report())
}

async fn switches<C: Simulated>(State(world): Shared<C>) -> Response {
    Json(world.lock().present().switches()).into_response()
}

async fn set_switches<C: Simulated>(State(world): Shared<C>, body: Bytes) -> Result<StatusCode, Refusal> {
    world.lock().change(|cloud| {
        *cloud.switches() = patched(cloud.switches(), serde_json::from_slice(&body)?)?;
        Ok(StatusCode::NO_CONTENT)
    })
}

async fn kubernetes<C: Simulated>(State(world): Shared<C>) -> Response {
    Json(world.lock().present_kubernetes()).into_response()
}

async fn set_kubernetes<C: Simulated>(State(world): Shared<C>, body: Bytes) -> Result<StatusCode, Refusal> {
    let mut world = world.lock();
    world.present_kubernetes().set(serde_json::from_slice(&body)?)?;
    world.present_kubernetes();
    Ok(StatusCode::NO_CONTENT)
}

async fn inject<C: Simulated>(State(world): Shared<C>, body: Bytes) -> Result<StatusCode, Refusal> {
    world.lock().faults.push(serde_json::from_slice(&body)?);
    Ok(StatusCode::NO_CONTENT)
}

async fn clear_faults<C: Simulated>(State(world): Shared<C>) -> StatusCode {
    world.lock().faults.clear();
    StatusCode::NO_CONTENT
}

pub(super) fn patched<T: Serialize + DeserializeOwned>(
    present: &T,
    changes: Map<String, Value>,
) -> serde_json::Result<T> {
    let mut fields: Map<_, _> = serde_json::from_value(serde_json::to_value(present)?)?;
    fields.extend(changes);
    serde_json::from_value(fields.into())
}
