//! Serves a simulated cloud over HTTP, with faults, a record of calls, and `/_sandbox/` controls.

use std::{collections::VecDeque, io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, Limited, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::watch,
    task::JoinSet,
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use super::{
    Call, Effect, Fault, Reply, Simulated,
    kubernetes::{self, Kubernetes, WatchRequest},
};

const LARGEST_BODY: usize = 4 << 20;
/// How soon Kubernetes learns that a machine has come or gone, if no call makes it look.
const NODE_HEARTBEAT: Duration = Duration::from_secs(2);
/// Each client of Kubernetes opens a connection for every kind of object that it follows.
const BACKLOG: u32 = 4096;
const INJECTED: &str = "an injected fault";
const MOST_RECORDED_CALLS: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Recorded {
    pub call: Call,
    /// `None` if the cloud did not act.
    pub reply: Option<Reply>,
    pub fault: Option<Effect>,
    /// Since the sandbox started.
    pub at: Duration,
}

/// A running simulated cloud. Dropping it closes its port and connections.
pub struct Sandbox<C> {
    address: SocketAddr,
    world: Arc<Mutex<World<C>>>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

struct World<C> {
    cloud: C,
    kubernetes: Kubernetes,
    /// Its age at `resumed`.
    earlier: Duration,
    resumed: Instant,
    faults: Vec<Fault>,
    calls: VecDeque<Recorded>,
    call_count: watch::Sender<usize>,
    /// Kubernetes's version, whether it is unreachable, and when its next pod starts or stops.
    outlook: watch::Sender<(u64, bool, Option<Duration>)>,
}

pub struct Dormant<C>(Arc<Mutex<World<C>>>);

impl<C: Simulated> Dormant<C> {
    pub fn new(cloud: C) -> Self {
        let (kubernetes, faults, calls) = (Kubernetes::with_a_pod_on_each(cloud.nodes()), Vec::new(), VecDeque::new());
        Self(Arc::new(Mutex::new(World {
            cloud,
            kubernetes,
            earlier: Duration::ZERO,
            resumed: Instant::now(),
            faults,
            calls,
            call_count: watch::Sender::new(0),
            outlook: watch::Sender::default(),
        })))
    }

    /// On a new port.
    pub fn resume(self) -> io::Result<Sandbox<C>> {
        self.0.lock().resumed = Instant::now();
        Sandbox::listen(self.0)
    }
}

impl<C: Simulated> Sandbox<C> {
    #[expect(clippy::unused_async, reason = "it needs a runtime")]
    pub async fn start(cloud: C) -> io::Result<Self> {
        Dormant::new(cloud).resume()
    }

    fn listen(world: Arc<Mutex<World<C>>>) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        let tasks = [tokio::spawn(serve(listener, world.clone())), tokio::spawn(run_pods(world.clone()))];
        Ok(Self { address, world, _tasks: tasks.map(AbortOnDropHandle::new) })
    }

    /// The same cloud, so that `Host` tells two callers apart in the record.
    pub fn on_another_port(&self) -> io::Result<Self> {
        Self::listen(self.world.clone())
    }

    /// Stops serving, and stops its clock, so that it can outlive its runtime.
    pub fn suspend(self) -> Dormant<C> {
        let age = self.age();
        self.world.lock().earlier = age;
        Dormant(self.world)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Reads or changes the cloud as it is now, behind the API's back.
    pub fn with<T>(&self, visit: impl FnOnce(&mut C) -> T) -> T {
        let mut world = self.world.lock();
        let found = visit(world.present());
        world.present_kubernetes();
        found
    }

    pub fn with_kubernetes<T>(&self, visit: impl FnOnce(&mut Kubernetes) -> T) -> T {
        let mut world = self.world.lock();
        let found = visit(world.present_kubernetes());
        world.present_kubernetes();
        found
    }

    pub fn age(&self) -> Duration {
        self.world.lock().age()
    }

    pub fn inject(&self, fault: Fault) {
        self.world.lock().faults.push(fault);
    }

    pub fn clear_faults(&self) {
        self.world.lock().faults.clear();
    }

    /// The latest calls to the cloud's own API, oldest first.
    pub fn calls(&self) -> Vec<Recorded> {
        self.with_all_calls(|calls| {
            calls.iter().filter(|recorded| !recorded.call.is_to_kubernetes()).cloned().collect()
        })
    }

    /// It rises after the cloud has acted, and before the caller has the answer.
    pub fn call_count(&self) -> watch::Receiver<usize> {
        self.world.lock().call_count.subscribe()
    }

    /// With those to Kubernetes, which faults strike too.
    pub fn with_all_calls<T>(&self, visit: impl FnOnce(&VecDeque<Recorded>) -> T) -> T {
        visit(&self.world.lock().calls)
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
        // A watch's events are small, and must not wait for one another's acknowledgement.
        stream.set_nodelay(true).ok();
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// Lets nodes join, and pods start and stop, when they are due, whether or not anyone is asking.
async fn run_pods<C: Simulated>(world: Arc<Mutex<World<C>>>) {
    let mut outlook = world.lock().outlook.subscribe();
    loop {
        let (_, _, due) = *outlook.borrow_and_update();
        let wait = due.map_or(NODE_HEARTBEAT, |due| due.saturating_sub(world.lock().age()).min(NODE_HEARTBEAT));
        if tokio::time::timeout(wait, outlook.changed()).await.is_err() {
            world.lock().present_kubernetes();
        }
    }
}

/// It ends, with an error, only once Kubernetes is unreachable.
fn watch_body<C: Simulated>(world: Arc<Mutex<World<C>>>, request: WatchRequest) -> UnsyncBoxBody<Bytes, BoxError> {
    let outlook = world.lock().outlook.subscribe();
    let chunks = stream::try_unfold((world, request, outlook), |(world, mut request, mut outlook)| async move {
        loop {
            let (_, is_unreachable, _) = *outlook.borrow_and_update();
            if is_unreachable {
                return Err(INJECTED.into());
            }
            let events = world.lock().kubernetes.events(&mut request);
            if !events.is_empty() {
                return Ok::<_, BoxError>(Some((Frame::data(events.into()), (world, request, outlook))));
            }
            outlook.changed().await?;
        }
    });
    StreamBody::new(chunks).boxed_unsync()
}

/// An error closes the connection without an answer.
async fn respond<C: Simulated>(
    world: Arc<Mutex<World<C>>>,
    request: Request<Incoming>,
) -> Result<Response<UnsyncBoxBody<Bytes, BoxError>>, BoxError> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, LARGEST_BODY).collect().await?.to_bytes();
    let call = Call {
        method: head.method,
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        headers: head.headers,
        body: serde_json::from_slice(&body).ok(),
        other_kubeconfig: world.lock().kubernetes.kubeconfig.clone(),
    };
    let watch = WatchRequest::of(&call);
    let reply = world.lock().answer(call).ok_or(INJECTED)?;
    if let Some(watch) = watch.filter(|_| reply.status == 200) {
        return Ok(Response::new(watch_body(world, watch)));
    }

    let (content_type, body) = match reply.body {
        None => (None, String::new()),
        Some(Value::String(text)) => (Some("application/yaml"), text),
        Some(json) => (Some("application/json"), json.to_string()),
    };
    let headers = content_type.map(|value| ("content-type", value.to_owned())).into_iter().chain(reply.headers);
    let response =
        headers.fold(Response::builder().status(reply.status), |response, (name, value)| response.header(name, value));
    Ok(response.body(Full::from(body).map_err(BoxError::from).boxed_unsync())?)
}

impl<C: Simulated> World<C> {
    fn age(&self) -> Duration {
        self.earlier + self.resumed.elapsed()
    }

    fn present(&mut self) -> &mut C {
        self.cloud.advance(self.age());
        &mut self.cloud
    }

    fn present_kubernetes(&mut self) -> &mut Kubernetes {
        let nodes = self.present().nodes();
        self.kubernetes.follow(nodes, self.age());
        let outlook = (self.kubernetes.version(), self.kubernetes.is_unreachable, self.kubernetes.next_due());
        self.outlook.send_if_modified(|known| std::mem::replace(known, outlook) != outlook);
        &mut self.kubernetes
    }

    fn answer(&mut self, call: Call) -> Option<Reply> {
        if let Some(control) = call.path.strip_prefix("/_sandbox/") {
            return Some(
                self.control(control, &call).unwrap_or_else(|error| self.cloud.error(400, &error.to_string())),
            );
        }
        let is_to_kubernetes = call.is_to_kubernetes();
        let fault = self.faults.iter_mut().find_map(|fault| fault.strike(&call));
        let fault = fault.or((is_to_kubernetes && self.kubernetes.is_unreachable).then_some(Effect::Reset));
        let acts = matches!(fault, None | Some(Effect::LoseReply | Effect::SpendLimit(_)));
        let reply = acts.then(|| {
            if is_to_kubernetes { self.present_kubernetes().handle(&call) } else { self.present().handle(&call) }
        });
        if !is_to_kubernetes || !call.method.is_safe() {
            self.present_kubernetes();
        }
        if self.calls.len() == MOST_RECORDED_CALLS {
            self.calls.pop_front();
        }
        self.calls.push_back(Recorded { call, reply: reply.clone(), fault, at: self.age() });
        self.call_count.send_modify(|count| *count += 1);
        let error = |status| {
            if is_to_kubernetes { kubernetes::error(status, INJECTED) } else { self.cloud.error(status, INJECTED) }
        };
        match fault {
            None => reply,
            Some(Effect::Status(status)) => Some(error(status)),
            Some(Effect::Throttle(seconds)) => Some(error(429).with_header("retry-after", seconds)),
            Some(Effect::SpendLimit(seconds)) => reply.map(|reply| {
                self.cloud.with_limit_spent(reply, jiff::Timestamp::now() + Duration::from_secs(seconds.into()))
            }),
            Some(Effect::Reset | Effect::LoseReply) => None,
        }
    }

    fn control(&mut self, control: &str, call: &Call) -> serde_json::Result<Reply> {
        match (call.method.as_str(), control, call.body.clone()) {
            ("GET", "report", _) => return Ok(Reply::json(200, self.present().report())),
            ("GET", "switches", _) => return Ok(Reply::json(200, serde_json::to_value(self.cloud.switches())?)),
            ("PATCH", "switches", Some(Value::Object(changes))) => {
                let switches = patched(self.cloud.switches(), changes)?;
                *self.present().switches() = switches;
            }
            ("GET", "kubernetes", _) => return Ok(Reply::json(200, serde_json::to_value(self.present_kubernetes())?)),
            ("PATCH", "kubernetes", Some(Value::Object(changes))) => {
                self.present_kubernetes().set(changes)?;
                self.present_kubernetes();
            }
            ("POST", "faults", Some(fault)) => self.faults.push(serde_json::from_value(fault)?),
            ("DELETE", "faults", _) => self.faults.clear(),
            _ => {
                let usage = "the controls are GET report, GET and PATCH switches, GET and PATCH kubernetes, POST faults and DELETE faults, with JSON bodies";
                return Ok(self.cloud.error(400, usage));
            }
        }
        Ok(Reply::empty(204))
    }
}

pub(super) fn patched<T: serde::Serialize + serde::de::DeserializeOwned>(
    present: &T,
    changes: serde_json::Map<String, Value>,
) -> serde_json::Result<T> {
    let mut fields: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(present)?)?;
    fields.extend(changes);
    serde_json::from_value(fields.into())
}
