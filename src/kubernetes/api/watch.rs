//! Keeps a [`Cluster`] current: a paged list of each kind of object, and then a watch.

use std::{
    any::TypeId,
    collections::{HashMap, HashSet},
    fmt::Debug,
};

use futures_util::StreamExt;
use k8s_openapi::api::{apps, core, networking, policy};
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use super::client::{Failure, in_time};
use crate::kubernetes::cluster::{Cluster, Object};

/// What it takes to list and watch a kind of object.
pub trait Watched: Object + Clone + Debug + DeserializeOwned + Send + 'static {}
impl<K: Object + Clone + Debug + DeserializeOwned + Send + 'static> Watched for K {}

#[derive(Default)]
pub struct Watch {
    pub state: watch::Sender<State>,
    tasks: Mutex<HashMap<TypeId, AbortOnDropHandle<()>>>,
}

#[derive(Default)]
pub struct State {
    pub cluster: Cluster,
    feeds: HashMap<TypeId, Feed>,
}

enum Feed {
    Listing,
    Current,
    /// The kind's objects may be out of date, so nothing is decided until it has been listed again.
    Stale,
    /// As `Stale`, with a failure that has not been reported yet.
    Broken(Failure),
}

impl Watch {
    /// Whether every kind that has been followed is up to date.
    pub fn is_current(&self) -> bool {
        self.state.borrow().feeds.values().all(|feed| matches!(feed, Feed::Current))
    }

    /// Returns once the nodes are up to date. After a failure, the next call starts anew.
    pub async fn follow_nodes(&self, client: &kube::Client) -> Result<(), Failure> {
        self.start::<core::v1::Node>(client);
        self.listed().await
    }

    /// As [`Self::follow_nodes`], for every kind. The nodes come first, so that a dead API gets one call.
    pub async fn follow_all(&self, client: &kube::Client) -> Result<(), Failure> {
        self.follow_nodes(client).await?;
        self.start::<core::v1::Pod>(client);
        self.start::<apps::v1::Deployment>(client);
        self.start::<apps::v1::StatefulSet>(client);
        self.start::<policy::v1::PodDisruptionBudget>(client);
        self.start::<core::v1::PersistentVolume>(client);
        self.start::<core::v1::Service>(client);
        self.start::<networking::v1::NetworkPolicy>(client);
        self.listed().await
    }

    /// Makes the next [`Self::follow_all`] list this kind again.
    pub fn forget<K: Watched>(&self) {
        self.tasks.lock().remove(&TypeId::of::<K>());
        self.state.send_modify(|state| drop(state.feeds.insert(TypeId::of::<K>(), Feed::Stale)));
    }

    fn start<K: Watched>(&self, client: &kube::Client) {
        self.tasks.lock().entry(TypeId::of::<K>()).or_insert_with(|| {
            self.state.send_modify(|state| drop(state.feeds.insert(TypeId::of::<K>(), Feed::Listing)));
            let (api, state) = (kube::Api::<K>::all(client.clone()), self.state.clone());
            AbortOnDropHandle::new(tokio::spawn(async move {
                let Err(failure) = follow(api, &state).await;
                state.send_modify(|state| drop(state.feeds.insert(TypeId::of::<K>(), Feed::Broken(failure))));
            }))
        });
    }

    async fn listed(&self) -> Result<(), Failure> {
        let is_over = |state: &State| state.feeds.values().all(|feed| !matches!(feed, Feed::Listing));
        self.state.subscribe().wait_for(is_over).await.map(drop).expect("the sender is here");
        let mut failures = Vec::new();
        self.state.send_if_modified(|state| {
            for (kind, feed) in &mut state.feeds {
                if let Feed::Broken(failure) = feed {
                    failures.push(failure.clone());
                    self.tasks.lock().remove(kind);
                    *feed = Feed::Stale;
                }
            }
            false
        });
        failures.into_iter().min_by_key(|failure| matches!(failure, Failure::Passing(_))).map_or(Ok(()), Err)
    }
}

async fn follow<K: Watched>(
    api: kube::Api<K>,
    state: &watch::Sender<State>,
) -> Result<std::convert::Infallible, Failure> {
    let mut events = watcher::watcher(api, watcher::Config::default()).boxed();
    // The keys that a list under way has yet to show.
    let mut unlisted: Option<HashSet<String>> = None;
    loop {
        let event = if unlisted.is_some() { in_time(events.next()).await? } else { events.next().await };
        let (event, now) = (event.expect("a watcher never ends").map_err(failure)?, Instant::now());
        state.send_modify(|State { cluster, feeds }| match event {
            Event::Init => unlisted = Some(K::store(cluster).keys().cloned().collect()),
            Event::InitApply(object) => {
                unlisted.as_mut().map(|keys| keys.remove(&object.key()));
                cluster.set(object, now);
            }
            Event::InitDone => {
                unlisted.take().into_iter().flatten().for_each(|key| cluster.remove::<K>(&key, now));
                feeds.insert(TypeId::of::<K>(), Feed::Current);
            }
            Event::Apply(object) => cluster.update(object, now),
            Event::Delete(object) => cluster.remove::<K>(&object.key(), now),
        });
    }
}

fn failure(error: watcher::Error) -> Failure {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        NoResourceVersion => Failure::Lasting(error.to_string()),
    }
}
