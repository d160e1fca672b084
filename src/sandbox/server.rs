//! Serves a simulated cloud over HTTP, with faults, a record of calls, and `/_sandbox/` controls.

use std::{collections::VecDeque, io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinSet, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::{Call, Effect, Fault, Reply, Simulated};

const LARGEST_BODY: usize = 4 << 20;
const MOST_RECORDED_CALLS: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Recorded {
    pub call: Call,
    /// `None` if the cloud did not act.
    pub reply: Option<Reply>,
    pub fault: Option<Effect>,
}

/// A running simulated cloud. Dropping it closes its port and connections.
pub struct Sandbox<C> {
    address: SocketAddr,
    world: Arc<Mutex<World<C>>>,
    _server: AbortOnDropHandle<()>,
}

struct World<C> {
    cloud: C,
    started: Instant,
    faults: Vec<Fault>,
    calls: VecDeque<Recorded>,
}

impl<C: Simulated> Sandbox<C> {
    pub async fn start(cloud: C) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let world =
            Arc::new(Mutex::new(World { cloud, started: Instant::now(), faults: Vec::new(), calls: VecDeque::new() }));
        let server = AbortOnDropHandle::new(tokio::spawn(serve(listener, world.clone())));
        Ok(Self { address, world, _server: server })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Reads or changes the cloud as it is now, behind the API's back.
    pub fn with<T>(&self, visit: impl FnOnce(&mut C) -> T) -> T {
        visit(self.world.lock().present())
    }

    pub fn age(&self) -> Duration {
        self.world.lock().started.elapsed()
    }

    pub fn inject(&self, fault: Fault) {
        self.world.lock().faults.push(fault);
    }

    pub fn clear_faults(&self) {
        self.world.lock().faults.clear();
    }

    /// The latest calls, oldest first.
    pub fn calls(&self) -> Vec<Recorded> {
        self.world.lock().calls.iter().cloned().collect()
    }
}

async fn serve<C: Simulated>(listener: TcpListener, world: Arc<Mutex<World<C>>>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors: one comes free when a connection ends.
            connections.join_next().await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        let world = world.clone();
        let service = service_fn(move |request| respond(world.clone(), request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// An error closes the connection without an answer.
async fn respond<C: Simulated>(
    world: Arc<Mutex<World<C>>>,
    request: Request<Incoming>,
) -> Result<Response<Full<Bytes>>, BoxError> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, LARGEST_BODY).collect().await?.to_bytes();
    let call = Call {
        method: head.method,
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        headers: head.headers,
        body: serde_json::from_slice(&body).ok(),
    };
    let reply = world.lock().answer(call).ok_or("an injected fault")?;

    let mut response = Response::builder().status(reply.status);
    if reply.body.is_some() {
        response = response.header("content-type", "application/json");
    }
    for (name, value) in reply.headers {
        response = response.header(name, value);
    }
    Ok(response.body(reply.body.map(|body| body.to_string()).unwrap_or_default().into())?)
}

impl<C: Simulated> World<C> {
    fn present(&mut self) -> &mut C {
        self.cloud.advance(self.started.elapsed());
        &mut self.cloud
    }

    fn answer(&mut self, call: Call) -> Option<Reply> {
        if let Some(control) = call.path.strip_prefix("/_sandbox/") {
            return Some(
                self.control(control, &call).unwrap_or_else(|error| self.cloud.error(400, &error.to_string())),
            );
        }
        let fault = self.faults.iter_mut().find_map(|fault| fault.strike(&call));
        let reply = matches!(fault, None | Some(Effect::LoseReply)).then(|| self.present().handle(&call));
        if self.calls.len() == MOST_RECORDED_CALLS {
            self.calls.pop_front();
        }
        self.calls.push_back(Recorded { call, reply: reply.clone(), fault });
        match fault {
            None => reply,
            Some(Effect::Status(status)) => Some(self.cloud.error(status, "an injected fault")),
            Some(Effect::Throttle(seconds)) => {
                Some(self.cloud.error(429, "an injected fault").with_header("retry-after", seconds))
            }
            Some(Effect::Reset | Effect::LoseReply) => None,
        }
    }

    fn control(&mut self, control: &str, call: &Call) -> serde_json::Result<Reply> {
        match (call.method.as_str(), control, call.body.clone()) {
            ("GET", "report", _) => return Ok(Reply::json(200, self.present().report())),
            ("GET", "switches", _) => return Ok(Reply::json(200, serde_json::to_value(self.cloud.switches())?)),
            ("PATCH", "switches", Some(Value::Object(changes))) => {
                let mut switches: serde_json::Map<_, _> =
                    serde_json::from_value(serde_json::to_value(self.cloud.switches())?)?;
                switches.extend(changes);
                *self.present().switches() = serde_json::from_value(switches.into())?;
            }
            ("POST", "faults", Some(fault)) => self.faults.push(serde_json::from_value(fault)?),
            ("DELETE", "faults", _) => self.faults.clear(),
            _ => {
                let usage = "the controls are GET report, GET switches, PATCH switches, POST faults and DELETE faults, with JSON bodies";
                return Ok(self.cloud.error(400, usage));
            }
        }
        Ok(Reply::empty(204))
    }
}
