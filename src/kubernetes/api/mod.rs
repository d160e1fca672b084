//! A cluster's Kubernetes API: follows it, and makes the writes that [`drain`](super::drain) decides on.

mod client;
mod findings;
mod kubeconfig;
pub mod lease;
mod marked;
mod rights;
mod watch;

use std::{net::UdpSocket, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::BoxFuture, stream};
use k8s_openapi::api::core::v1;
use kube::api::{DeleteParams, EvictParams, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};
use tokio::time::Instant;

use self::{
    client::{Client, Failure, in_time},
    watch::{Watch, Watched},
};
use super::{
    Restore, Round, Selector, View,
    cluster::{HASH_LABEL, Pod, RELEASED_MARK, key},
    drain::{History, PodWrite, Target, Write},
};
use crate::{
    config::{Drain, Replace},
    model::{Code, Problem, listed, printable},
    upstream::{Api, Reply},
};

pub use self::marked::MarkedNodes;

const CALLS_AT_ONCE: usize = 16;
/// How soon the end of a soak, a timeout or a pause between tries is noticed.
const LONGEST_TICK: Duration = Duration::from_millis(250);
/// A round looks at every pod, so the pause between rounds grows with the pods. That keeps the share of time spent on
/// rounds the same at any size.
const PAUSE_FOR_EACH_POD: Duration = Duration::from_micros(20);
/// Limits the clean-up after a stop, which must not take long.
const MOST_REFUSED_ROUNDS: u32 = 5;

/// How to reach one cluster's Kubernetes API.
#[derive(Clone)]
pub struct Kubernetes {
    pub source: KubeconfigSource,
    /// The domains, or whole keys, of the labels that the cloud puts on every node.
    pub own_labels: Vec<&'static str>,
    /// How the API's host name starts, on a cloud whose nodes look alike in every cluster. Elsewhere a
    /// `replace.kubeconfig` for the wrong cluster gives itself away by lacking the pool's nodes.
    pub host_prefix: Option<String>,
}

#[derive(Clone)]
pub enum KubeconfigSource {
    /// A GET of `path` gives an answer from which `read` takes it.
    Cloud { api: Api, path: String, read: fn(&Reply) -> Result<String, Problem> },
    /// The data sources of a Terraform provider give it.
    Provider(Arc<dyn Fn() -> BoxFuture<'static, Result<String, Problem>> + Send + Sync>),
}

impl Kubernetes {
    /// The cloud's, if poolshim calls that itself.
    pub fn api(&self) -> Option<&Api> {
        if let KubeconfigSource::Cloud { api, .. } = &self.source { Some(api) } else { None }
    }

    /// Says what the user can do if Kubernetes is out of reach, or lacks the pool's nodes.
    pub fn advice(&self, settings: &Replace) -> String {
        match &settings.kubeconfig {
            Some(file) => format!(
                "Check that the `current-context` of `{}` (`replace.kubeconfig`) leads to this cluster",
                printable(&file.to_string_lossy())
            ),
            None if self.api().is_none() => {
                "Check that the provider's credentials have rights inside the cluster and that its API can be reached \
                 from here, or name a file in `replace.kubeconfig`. To let Terraform replace the pool without moving \
                 its pods, turn the recipe off under `[recipes]`"
                    .to_owned()
            }
            None => "Check that the token may read the kubeconfig and that the control plane's firewall or ACL lets \
                     poolshim in, or name a file in `replace.kubeconfig`, as a cluster that requires single sign-on \
                     needs. To delete nodes without moving their pods, set `drain = \"skip\"` in `[replace]`"
                .to_owned(),
        }
    }
}

/// One operation's connection to a cluster. It makes no call until [`Self::follow`].
pub struct Drainer {
    client: Client,
    watch: Watch,
    changes: tokio::sync::watch::Receiver<watch::State>,
    history: History,
    settings: Replace,
    own_pod: Option<String>,
    is_following: bool,
}

impl Drainer {
    /// Returns `None` under `drain = "skip"`.
    pub fn new(kubernetes: Kubernetes, settings: &Replace) -> Option<Self> {
        let watch = Watch::default();
        (settings.drain != Drain::Skip).then(|| Self {
            client: Client::new(kubernetes, settings),
            changes: watch.state.subscribe(),
            watch,
            history: History::new(Instant::now()),
            settings: settings.clone(),
            own_pod: None,
            is_following: false,
        })
    }

    pub fn advice(&self) -> String {
        self.client.access.advice(&self.settings)
    }

    /// Whether [`Self::follow`] has ever succeeded.
    pub fn is_following(&self) -> bool {
        self.is_following
    }

    /// Whether [`Self::look`] shows the cluster as it is.
    pub fn is_current(&self) -> bool {
        self.is_following && self.watch.is_current()
    }

    /// Returns once [`Self::look`] shows the cluster as it is. That takes no call while the watches hold.
    pub async fn follow(&mut self) -> Result<(), Problem> {
        let watch = &self.watch;
        self.client.retrying(|client| async move { watch.follow_all(&client).await }).await?;
        lease::require_turn()?;
        if !std::mem::replace(&mut self.is_following, true) {
            self.own_pod = self.look(|view| own_pod(view.cluster.pods.values()));
        }
        Ok(())
    }

    /// As [`Self::follow`], for a caller that asks only about nodes.
    pub async fn follow_nodes(&self) -> Result<(), Problem> {
        self.client.retrying(|client| async move { self.watch.follow_nodes(&client).await }).await
    }

    /// Has the pods listed again, because a watch can die without a sign and hide a pod that has crashed since.
    pub fn distrust_pods(&self) {
        self.watch.forget::<v1::Pod>();
    }

    pub fn look<T>(&self, decide: impl FnOnce(View) -> T) -> T {
        decide(View {
            cluster: &self.watch.state.borrow().cluster,
            history: &self.history,
            settings: &self.settings,
            clouds_labels: &self.client.access.own_labels,
            own_pod: self.own_pod.as_deref(),
            now: Instant::now(),
        })
    }

    /// Forgets what was tried for another pool.
    pub fn start_afresh(&mut self) {
        self.history = History::new(Instant::now());
    }

    pub fn evicted(&self) -> usize {
        self.history.all_evictions()
    }

    /// Returns once another look may show something new.
    pub async fn changed(&mut self) {
        let pods = self.watch.state.borrow().cluster.pods.count();
        let earliest = Instant::now() + PAUSE_FOR_EACH_POD * pods.try_into().unwrap_or(u32::MAX);
        tokio::time::timeout(LONGEST_TICK.min(self.settings.poll_interval), self.changes.changed()).await.ok();
        // Timers count whole milliseconds.
        if earliest - Instant::now() >= Duration::from_millis(1) {
            tokio::time::sleep_until(earliest).await;
        }
        self.changes.mark_unchanged();
    }

    /// Makes each of the round's writes once, and returns whether all were accepted. The next round knows of those that
    /// were not.
    pub async fn perform(&mut self, round: &Round) -> Result<bool, Problem> {
        let decided = Instant::now();
        let in_turn = async |writes: &[Write]| {
            let mut outcomes = Vec::new();
            for write in writes {
                outcomes.push(match lease::confirm_turn().await {
                    Ok(()) => self.client.once(|client| self.write(client, write)).await,
                    Err(problem) => Err(Failure::Fatal(problem)),
                });
            }
            outcomes
        };
        let calls: Vec<_> = round.writes.chunk_by(Write::contends_with).map(in_turn).collect();
        let outcomes = stream::iter(calls).buffered(CALLS_AT_ONCE).concat().await;
        let (all_taken, mut first_problem) = (outcomes.iter().all(Result::is_ok), None);
        for (write, outcome) in round.writes.iter().zip(outcomes) {
            let outcome = match outcome.map_err(Failure::into_refusal) {
                Ok(()) => Ok(()),
                // Another way to move a pod may be left, but there is none around a cordon.
                Err(Ok(refusal)) if refusal.is_final && matches!(write, Write::Mark { .. }) => {
                    let reason = format!("Kubernetes will not {}: {}", write.describe(), refusal.reason);
                    first_problem.get_or_insert(Problem::new(Code::CannotDrain, reason));
                    continue;
                }
                Err(Ok(refusal)) => Err(refusal),
                Err(Err(problem)) => {
                    first_problem.get_or_insert(problem);
                    continue;
                }
            };
            self.history.note(write, outcome, decided, Instant::now());
        }
        first_problem.map_or(Ok(all_taken), Err)
    }

    /// Cleans up after a run that has stopped, as [`View::restore`] decides, and gives up after a few refusals.
    /// `may_wait` is told what is being waited for, and says whether failing pods are still to be brought back.
    pub async fn restore(
        &mut self,
        pool: &Selector,
        mut extent: Restore,
        may_wait: impl Fn(&str) -> bool,
    ) -> Result<(), Problem> {
        let mut refused_rounds = 0;
        self.start_afresh();
        loop {
            self.follow().await?;
            let Some(round) = self.look(|view| view.restore(pool, extent))? else { return Ok(()) };
            refused_rounds += u32::from(!self.perform(&round).await?);
            let waits = listed(round.waits, "; ");
            if refused_rounds == MOST_REFUSED_ROUNDS {
                return Err(Problem::new(Code::CannotDrain, waits));
            }
            if !waits.is_empty() && !may_wait(&waits) {
                // The nodes' record stays, or the next run would take a workload that fails for one that always did.
                extent = extent.min(Restore::Cordons);
            }
            self.changed().await;
        }
    }

    async fn write(&self, client: kube::Client, write: &Write) -> Result<(), Failure> {
        let (write, target) = match write {
            Write::Mark { node, from, to } => {
                return self.patch(kube::Api::<v1::Node>::all(client), node, from.patch_to(to)).await;
            }
            Write::Pod(write, target) => (write, target),
        };
        let pods = kube::Api::<v1::Pod>::namespaced(client, &target.namespace);
        let hash_in = |label: Option<&String>, annotation: Option<&String>| json!({"metadata": {"labels": {HASH_LABEL: label}, "annotations": {RELEASED_MARK: annotation}}});
        match write {
            PodWrite::Release { hash } => self.patch(pods, &target.name, hash_in(None, Some(hash))).await,
            PodWrite::Return { hash } => self.patch(pods, &target.name, hash_in(Some(hash), None)).await,
            PodWrite::Evict => self.evict(pods, target).await,
        }
    }

    /// Evicts a pod, and updates the cached cluster at once, as a patch does.
    async fn evict(&self, pods: kube::Api<v1::Pod>, target: &Target) -> Result<(), Failure> {
        // A StatefulSet's next pod has the same name, on another node.
        let preconditions =
            Some(Preconditions { uid: Some(target.uid.clone()), resource_version: target.released_version.clone() });
        let delete_options = Some(DeleteParams { preconditions, ..DeleteParams::default() });
        in_time(pods.evict(&target.name, &EvictParams { delete_options, ..EvictParams::default() })).await??;
        self.watch.state.send_modify(|state| {
            let pod = state.cluster.pods.get_mut(&key(&target.namespace, &target.name));
            pod.into_iter().filter(|pod| pod.uid == target.uid).for_each(|pod| pod.is_terminating = true);
        });
        Ok(())
    }

    /// Patches an object and caches the answer at once, or the next round could decide as if there had been no patch.
    async fn patch<K: Watched>(&self, api: kube::Api<K>, name: &str, patch: Value) -> Result<(), Failure> {
        let parameters = PatchParams { field_manager: Some("poolshim".to_owned()), ..PatchParams::default() };
        let patched = in_time(api.patch(name, &parameters, &Patch::Merge(patch))).await??;
        self.watch.state.send_modify(|state| {
            if K::store(&mut state.cluster).get(&patched.key()).is_some() {
                state.cluster.update(patched, Instant::now());
            }
        });
        Ok(())
    }
}

/// Finds the pod that this process runs in. A pod's host name is its name, and a pod of that name in another cluster
/// would not have our address too.
fn own_pod<'a>(mut pods: impl Iterator<Item = &'a Pod>) -> Option<String> {
    let name = std::env::var("HOSTNAME").ok()?;
    let is_here =
        |pod: &&Pod| pod.name == name && pod.address.is_some_and(|address| UdpSocket::bind((address, 0)).is_ok());
    pods.find(is_here).map(|pod| pod.uid.clone())
}
