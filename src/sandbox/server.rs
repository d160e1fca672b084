//! Serves a simulated cloud over HTTP, beside its controls.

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
use tower::{BoxError, ServiceExt};

use super::{
    Call, Effect, Fault, Recorded, Simulated, controls,
    kubernetes::{Kubernetes, WatchRequest},
    world::{INJECTED, World},
};

const LARGEST_BODY: usize = 4 << 20;
/// How soon Kubernetes learns that a machine has come or gone, if no call makes it look.
const NODE_HEARTBEAT: Duration = Duration::from_secs(2);
/// Each client of Kubernetes opens a connection for every kind of object that it follows.
const BACKLOG: u32 = 4096;

/// A running simulated cloud. Dropping it closes its port and connections.
pub struct Sandbox<C> {
    address: SocketAddr,
    world: Arc<Mutex<World<C>>>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

pub struct Dormant<C>(Arc<Mutex<World<C>>>);

impl<C: Simulated> Dormant<C> {
    pub fn new(cloud: C) -> Self {
        Self(Arc::new(Mutex::new(World::new(cloud))))
    }

    /// On a new port.
    pub fn resume(self) -> io::Result<Sandbox<C>> {
        self.0.lock().resumed = Instant::now();
        Sandbox::listen(self.0)
    }
}

impl<C: Simulated> Sandbox<C> {
    #[expect(clippy::unused_async, clippy::unused_async_trait_impl, reason = "it needs a runtime")]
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
        let found = world.change(visit);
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

    /// Whether `effect` could have struck this earlier call.
    pub fn could_strike(&self, effect: Effect, recorded: &Recorded) -> bool {
        let alters = |reply| self.world.lock().altered(effect, &recorded.call, reply, recorded.at).is_some();
        !effect.alters_reads() || recorded.reply.as_ref().is_some_and(alters)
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

    /// How many faults have yet to strike for the last time.
    pub fn pending_faults(&self) -> usize {
        self.world.lock().faults.iter().filter(|fault| fault.times > 0).count()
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
    if request.uri().path().starts_with(controls::PREFIX) {
        let response = controls::router(world).oneshot(request).await?;
        return Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync()));
    }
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
    let content_type = content_type.filter(|_| reply.headers.iter().all(|(name, _)| *name != "content-type"));
    let headers = content_type.map(|value| ("content-type", value.to_owned())).into_iter().chain(reply.headers);
    let response =
        headers.fold(Response::builder().status(reply.status), |response, (name, value)| response.header(name, value));
    Ok(response.body(Full::from(body).map_err(BoxError::from).boxed_unsync())?)
}
