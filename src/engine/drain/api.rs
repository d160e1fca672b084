//! A cluster's Kubernetes API, reached with the kubeconfig that the cloud gives. That stays in memory.

use std::time::Duration;

use backon::Retryable;
use k8s_openapi::api::core::v1;
use kube::{
    api::{DeleteParams, EvictParams, ListParams, Patch, PatchParams, Preconditions},
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::json;
use tokio::sync::Mutex;

use super::judge::{CORDON_MARK, Node, Pod};
use crate::{
    config::Origin,
    problem::{Code, Problem},
    text::{chain, excerpt},
    upstream::{Api, Reply, backoff},
};

/// A control plane's firewall drops packets, and some clients wait only 30 seconds for our answer.
const TIME_TO_CONNECT: Duration = Duration::from_secs(10);
const TIME_TO_ANSWER: Duration = Duration::from_mins(1);

/// How to reach one cluster's Kubernetes API.
pub struct Kubernetes {
    pub api: Api,
    /// A GET here gives the kubeconfig.
    pub path: String,
    pub kubeconfig: fn(&Reply) -> Result<String, Problem>,
    /// Whether the cloud drains the nodes that it deletes.
    pub cloud_drains: bool,
}

pub(super) struct Client {
    kubernetes: Kubernetes,
    poll_interval: Duration,
    connected: Mutex<Option<kube::Client>>,
}

pub(super) enum Eviction {
    Accepted,
    Refused(String),
}

enum Failure {
    /// The cloud has turned down the caller.
    Cloud(Problem),
    Lasting(String),
    Passing(String),
}

impl Client {
    pub fn new(kubernetes: Kubernetes, poll_interval: Duration) -> Self {
        Self { kubernetes, poll_interval, connected: Mutex::default() }
    }

    pub async fn nodes(&self) -> Result<Vec<Node>, Problem> {
        let list = |client| async { kube::Api::<v1::Node>::all(client).list(&ListParams::default()).await };
        Ok(self.call(list).await?.into_iter().map(Node::from).collect())
    }

    pub async fn pods_to_move(&self, node: &Node) -> Result<Vec<Pod>, Problem> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={}", node.name));
        let pods = self.call(|client| async { kube::Api::<v1::Pod>::all(client).list(&on_node).await }).await?;
        Ok(pods.into_iter().filter_map(|pod| Pod::to_move(pod, node)).collect())
    }

    /// The mark tells our cordon from one that must stay.
    pub async fn set_cordon(&self, node: &Node, is_cordoned: bool) -> Result<(), Problem> {
        let patch = Patch::Merge(json!({
            "metadata": {"annotations": {CORDON_MARK: is_cordoned.then_some("true")}},
            "spec": {"unschedulable": is_cordoned},
        }));
        self.call(|client| async {
            match kube::Api::<v1::Node>::all(client).patch(&node.name, &PatchParams::default(), &patch).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
                outcome => outcome.map(drop),
            }
        })
        .await
    }

    pub async fn evict(&self, pod: &Pod) -> Result<Eviction, Problem> {
        // A StatefulSet's next pod has the same name, on another node.
        let preconditions = Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
        let parameters = EvictParams {
            delete_options: Some(DeleteParams { preconditions, ..DeleteParams::default() }),
            ..EvictParams::default()
        };
        self.call(|client| async {
            match kube::Api::<v1::Pod>::namespaced(client, &pod.namespace).evict(&pod.name, &parameters).await {
                Ok(_) => Ok(Eviction::Accepted),
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(Eviction::Accepted),
                // A spent budget is 429, and a pod under two budgets 500. Admission can refuse with anything.
                Err(kube::Error::Api(status)) if status.code != 401 => {
                    let cause = status.details.and_then(|details| details.causes.into_iter().next());
                    Ok(Eviction::Refused(excerpt(&cause.map_or(status.message, |cause| cause.message), 200)))
                }
                Err(error) => Err(error),
            }
        })
        .await
    }

    /// Every call here can be repeated without harm.
    async fn call<T, Call>(&self, call: impl Fn(kube::Client) -> Call) -> Result<T, Problem>
    where
        Call: Future<Output = kube::Result<T>>,
    {
        let attempt = || async {
            let Ok(outcome) = tokio::time::timeout(TIME_TO_ANSWER, call(self.connect().await?)).await else {
                return Err(Failure::Lasting("it did not answer within a minute".to_owned()));
            };
            let error = match outcome {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let kube::Error::Api(status) = &error else {
                let is_timeout = crate::text::causes(&error).any(|cause| {
                    cause
                        .downcast_ref::<std::io::Error>()
                        .is_some_and(|cause| cause.kind() == std::io::ErrorKind::TimedOut)
                });
                let reason = excerpt(&chain(std::error::Error::source(&error).unwrap_or(&error)), 300);
                return Err(if is_timeout { Failure::Lasting(reason) } else { Failure::Passing(reason) });
            };
            if status.code == 401 {
                // The kubeconfig has expired.
                *self.connected.lock().await = None;
            }
            let reason = format!("it answered {}: {}", status.code, excerpt(&status.message, 300));
            Err(if matches!(status.code, 401 | 429 | 500..) {
                Failure::Passing(reason)
            } else {
                Failure::Lasting(reason)
            })
        };
        let outcome =
            attempt.retry(backoff(self.poll_interval)).when(|failure| matches!(failure, Failure::Passing(_))).await;
        outcome.map_err(|failure| match failure {
            Failure::Cloud(problem) => problem,
            Failure::Lasting(reason) | Failure::Passing(reason) => {
                Problem::new(Code::CannotDrain, format!("the cluster's Kubernetes API is out of reach: {reason}"))
            }
        })
    }

    async fn connect(&self) -> Result<kube::Client, Failure> {
        let mut connected = self.connected.lock().await;
        if let Some(client) = &*connected {
            return Ok(client.clone());
        }
        let Kubernetes { api, path, kubeconfig, .. } = &self.kubernetes;
        let text = api.get(path).await.and_then(|reply| kubeconfig(&reply)).map_err(|problem| {
            match problem.status().as_u16() {
                401 => Failure::Cloud(problem),
                _ => Failure::Lasting(format!("there is no kubeconfig: {problem}")),
            }
        })?;
        let client = client_for(&text).await.map_err(|reason| Failure::Lasting(format!("its kubeconfig {reason}")))?;
        Ok(connected.insert(client).clone())
    }
}

/// Errors never quote the kubeconfig.
async fn client_for(text: &str) -> Result<kube::Client, &'static str> {
    let kubeconfig = Kubeconfig::from_yaml(text).map_err(|_| "is not valid")?;
    let mut users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
    let mut clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let names_a_command_or_file = users.any(|user| {
        let files = [&user.token_file, &user.client_certificate, &user.client_key];
        user.exec.is_some() || user.auth_provider.is_some() || files.iter().any(|file| file.is_some())
    });
    if names_a_command_or_file || clusters.any(|cluster| cluster.certificate_authority.is_some()) {
        return Err("names a command to run or a file to read, and poolshim does neither");
    }
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    let mut config = config.map_err(|_| "has no usable context")?;
    let origin: Origin = config.cluster_url.to_string().parse().map_err(|_| "has a server that is not `https`")?;
    if crate::config::is_loopback(origin.authority().host()) {
        config.proxy_url = None;
    }
    if !origin.is_tls() {
        // Never used, and loading the system's takes long.
        config.root_cert = Some(Vec::new());
    }
    // Its own retries would wait out a disruption budget.
    (config.connect_timeout, config.default_retry) = (Some(TIME_TO_CONNECT), false);
    kube::Client::try_from(config).map_err(|_| "has a certificate or key that cannot be used")
}
