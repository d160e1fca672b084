//! Plays the kubelets and the cloud's controller for a simulated cloud's machines, and counts Ready pods.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, runtime::watcher};
use parking_lot::Mutex;
use poolshim::sandbox::kubernetes::{Node, Record};
use serde_json::{Value, json};
use tokio::{sync::Semaphore, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use super::{Api, NODES};

/// A pod with this annotation crashes on any node that came after [`Kubelets::start_counting`].
pub const CRASHES: &str = "crashes-on-new-nodes";
const CALLS_AT_ONCE: usize = 32;

pub struct Kubelets {
    state: Arc<Mutex<State>>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

#[derive(Default)]
struct State {
    /// By name, each as it was last registered.
    nodes: HashMap<String, Node>,
    old_nodes: HashSet<String>,
    /// By uid.
    pods: HashMap<String, Seen>,
    /// By the label `app`: its Ready pods, and all that are not stopping.
    counts: HashMap<String, (usize, usize)>,
    records: BTreeMap<String, Record>,
}

#[derive(Clone)]
struct Seen {
    /// In the API.
    path: String,
    app: String,
    node: Option<String>,
    is_ready: bool,
    is_stopping: bool,
}

impl Kubelets {
    /// `times` are how long a pod takes to start, and to stop.
    pub fn start(api: &Api, times: [Duration; 2], machines: impl Fn() -> Vec<Node> + Send + 'static) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let tasks = [
            tokio::spawn(follow_machines(api.clone(), state.clone(), machines)),
            tokio::spawn(follow_pods(api.clone(), state.clone(), times)),
        ];
        Self { state, _tasks: tasks.map(AbortOnDropHandle::new) }
    }

    pub fn ready(&self, app: &str) -> usize {
        self.state.lock().counts.get(app).map_or(0, |(ready, _)| *ready)
    }

    /// Those that were there at [`Self::start_counting`], stopping ones included.
    pub fn pods_on_old_nodes(&self) -> usize {
        let state = self.state.lock();
        state.pods.values().filter(|pod| pod.node.as_ref().is_some_and(|node| state.old_nodes.contains(node))).count()
    }

    /// Whether every pod is Ready, and every machine has joined or left.
    pub fn are_idle(&self, machines: &[Node]) -> bool {
        let state = self.state.lock();
        state.pods.values().all(|pod| pod.is_ready)
            && state.nodes.len() == machines.len()
            && machines.iter().all(|machine| state.nodes.get(&machine.name) == Some(machine))
    }

    pub fn start_counting(&self) {
        let mut state = self.state.lock();
        let record = |(app, (ready, pods)): (&String, &(usize, usize))| {
            (app.clone(), Record { ready: *ready, lowest_ready: *ready, most_pods: *pods, lost_with_nodes: 0 })
        };
        state.records = state.counts.iter().map(record).collect();
        state.old_nodes = state.nodes.keys().cloned().collect();
    }

    pub fn record(&self, app: &str) -> Record {
        self.state.lock().records[app].clone()
    }
}

impl State {
    /// `None` if the pod is gone. Returns how it was before.
    fn note(&mut self, uid: String, pod: Option<Seen>) -> Option<Seen> {
        let before = self.pods.remove(&uid);
        let app = pod.as_ref().or(before.as_ref())?.app.clone();
        let count = |pod: &Option<Seen>| {
            pod.as_ref().map_or((0, 0), |pod| (usize::from(pod.is_ready), usize::from(!pod.is_stopping)))
        };
        let (ready, pods) = self.counts.entry(app.clone()).or_default();
        (*ready, *pods) = (*ready + count(&pod).0 - count(&before).0, *pods + count(&pod).1 - count(&before).1);
        if let Some(record) = self.records.get_mut(&app) {
            (record.ready, record.lowest_ready, record.most_pods) =
                (*ready, record.lowest_ready.min(*ready), record.most_pods.max(*pods));
        }
        self.pods.extend(pod.map(|pod| (uid, pod)));
        before
    }
}

async fn follow_machines(api: Api, state: Arc<Mutex<State>>, machines: impl Fn() -> Vec<Node>) {
    let mut ticks = tokio::time::interval(Duration::from_millis(50));
    loop {
        ticks.tick().await;
        let (known, mut machines) = (state.lock().nodes.clone(), machines());
        machines.retain(|machine| machine.is_ready);
        for machine in machines.iter().filter(|machine| known.get(&machine.name) != Some(*machine)) {
            let manifest = machine.manifest();
            if known.contains_key(&machine.name) {
                let patch = json!({"metadata": manifest["metadata"], "spec": manifest["spec"]});
                api.call("PATCH", &format!("{NODES}/{}", machine.name), patch).await;
            } else {
                api.call("POST", NODES, manifest).await;
            }
            state.lock().nodes.insert(machine.name.clone(), machine.clone());
        }
        let names: HashSet<_> = machines.iter().map(|machine| &machine.name).collect();
        for gone in known.keys().filter(|name| !names.contains(name)) {
            api.call("DELETE", &format!("{NODES}/{gone}"), Value::Null).await;
            state.lock().nodes.remove(gone);
        }
        // As the pod garbage collector would.
        let orphans: Vec<_> = {
            let state = state.lock();
            let is_orphan = |pod: &Seen| pod.node.as_ref().is_some_and(|node| !state.nodes.contains_key(node));
            state.pods.iter().filter(|(_, pod)| is_orphan(pod)).map(|(uid, pod)| (uid.clone(), pod.clone())).collect()
        };
        for (uid, pod) in orphans {
            if delete(&api, &pod.path, &uid).await {
                state.lock().records.entry(pod.app).and_modify(|record| record.lost_with_nodes += 1);
            }
        }
    }
}

async fn follow_pods(api: Api, state: Arc<Mutex<State>>, [start_time, stop_time]: [Duration; 2]) {
    let pods = kube::Api::<Pod>::all(api.0.clone());
    let (mut events, mut work) = (watcher(pods, watcher::Config::default()).boxed(), JoinSet::new());
    let (room, mut unlisted) = (Arc::new(Semaphore::new(CALLS_AT_ONCE)), HashSet::new());
    while let Some(event) = events.next().await {
        while work.try_join_next().is_some() {}
        let pod = match event {
            Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => pod,
            Ok(watcher::Event::Delete(pod)) => {
                state.lock().note(pod.uid().unwrap(), None);
                continue;
            }
            Ok(watcher::Event::Init) => {
                unlisted = state.lock().pods.keys().cloned().collect();
                continue;
            }
            Ok(watcher::Event::InitDone) => {
                for uid in unlisted.drain() {
                    state.lock().note(uid, None);
                }
                continue;
            }
            Err(_) => continue,
        };
        let (uid, spec, is_stopping) =
            (pod.uid().unwrap(), pod.spec.as_ref().unwrap(), pod.metadata.deletion_timestamp.is_some());
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_ready =
            !is_stopping && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        let seen = Seen {
            path: format!("/api/v1/namespaces/{}/pods/{}", pod.namespace().unwrap(), pod.name_any()),
            app: pod.labels()["app"].clone(),
            node: spec.node_name.clone(),
            is_ready,
            is_stopping,
        };
        unlisted.remove(&uid);
        let before = state.lock().note(uid.clone(), Some(seen.clone()));
        let Some(node) = seen.node else { continue };
        if before.is_some_and(|before| before.node.is_some() && before.is_stopping == is_stopping) {
            continue;
        }
        let crashes = pod.metadata.annotations.as_ref().is_some_and(|own| own.contains_key(CRASHES)) && {
            let old_nodes = &state.lock().old_nodes;
            !old_nodes.is_empty() && !old_nodes.contains(&node)
        };
        let (api, room) = (api.clone(), room.clone());
        work.spawn(async move {
            // The time that the container takes.
            tokio::time::sleep(if is_stopping { stop_time } else { start_time }).await;
            let _turn = room.acquire().await;
            if is_stopping {
                delete(&api, &seen.path, &uid).await;
            } else {
                let patch = json!({"metadata": {"uid": uid}, "status": status(crashes)});
                // It may have been deleted meanwhile.
                api.try_call("PATCH", &format!("{}/status", seen.path), &patch).await.ok();
            }
        });
    }
}

fn status(crashes: bool) -> Value {
    let state = if crashes { json!({"waiting": {"reason": "CrashLoopBackOff"}}) } else { json!({"running": {}}) };
    let container =
        json!({"name": "app", "image": "app", "imageID": "", "ready": !crashes, "restartCount": 0, "state": state});
    let ready = json!({"type": "Ready", "status": if crashes { "False" } else { "True" }});
    json!({"phase": "Running", "conditions": [ready], "containerStatuses": [container]})
}

async fn delete(api: &Api, path: &str, uid: &str) -> bool {
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
    api.try_call("DELETE", path, &options).await.is_ok()
}
