//! Calls to a cluster's Kubernetes API. The kubeconfig stays in memory.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use backon::Retryable;
use tokio::sync::Mutex;

use super::{
    KubeconfigSource, Kubernetes, kubeconfig,
    rights::{self, Right},
};
use crate::{
    config::Replace,
    kubernetes::drain::Refusal,
    model::{Code, Problem, causes, chain, excerpt, printable},
    upstream::backoff,
};

const TIME_TO_ANSWER: Duration = Duration::from_mins(1);

pub struct Client {
    pub access: Kubernetes,
    kubeconfig: Option<PathBuf>,
    poll_interval: Duration,
    connected: Mutex<Option<kube::Client>>,
}

#[derive(Clone)]
pub enum Failure {
    /// The operation cannot go on, as when the cloud rejects the caller's credentials.
    Fatal(Problem),
    /// The kubeconfig has expired.
    Unauthorized(String),
    /// Kubernetes refused the call, and would refuse it again.
    Forbidden(String),
    /// Another try would take too long, or fail in the same way.
    Lasting(String),
    Passing(String),
}

impl Client {
    pub fn new(access: Kubernetes, settings: &Replace) -> Self {
        let (kubeconfig, poll_interval) = (settings.kubeconfig.clone(), settings.poll_interval);
        Self { access, kubeconfig, poll_interval, connected: Mutex::default() }
    }

    /// Tries a few times while the failure may pass.
    pub async fn retrying<T, Call>(&self, call: impl Fn(kube::Client) -> Call) -> Result<T, Problem>
    where
        Call: Future<Output = Result<T, Failure>>,
    {
        self.retry(|| self.once(&call)).await
    }

    /// Returns the rights that the kubeconfig lacks. Later calls are made even so, to see what can be seen.
    pub async fn missing_rights(&self) -> Result<Vec<Right>, Problem> {
        let review = || async {
            let client = self.open().await?;
            let missing = rights::missing(&client, Right::all().collect()).await?;
            *self.connected.lock().await = Some(client);
            Ok(missing)
        };
        self.retry(review).await
    }

    async fn retry<T, Attempt>(&self, attempt: impl FnMut() -> Attempt) -> Result<T, Problem>
    where
        Attempt: Future<Output = Result<T, Failure>>,
    {
        let may_pass = |failure: &Failure| matches!(failure, Failure::Passing(_) | Failure::Unauthorized(_));
        attempt.retry(backoff(self.poll_interval)).when(may_pass).await.map_err(|failure| {
            match failure.into_refusal() {
                Ok(Refusal { reason, .. }) => {
                    Problem::new(Code::CannotDrain, format!("the cluster's Kubernetes API is out of reach: {reason}"))
                }
                Err(problem) => problem,
            }
        })
    }

    pub async fn once<T, Call>(&self, call: impl FnOnce(kube::Client) -> Call) -> Result<T, Failure>
    where
        Call: Future<Output = Result<T, Failure>>,
    {
        let outcome = call(self.connect().await?).await;
        if let Err(Failure::Unauthorized(_)) = outcome {
            *self.connected.lock().await = None;
        }
        outcome
    }

    async fn connect(&self) -> Result<kube::Client, Failure> {
        let mut connected = self.connected.lock().await;
        if let Some(client) = &*connected {
            return Ok(client.clone());
        }
        // Boxed, so that a call does not pay for the memory of connecting.
        let client = Box::pin(self.open()).await?;
        // The user's own kubeconfig is the one that is made to have few rights.
        if let Some(file) = &self.kubeconfig {
            Box::pin(rights::require(&client, &name_of(file))).await?;
        }
        Ok(connected.insert(client).clone())
    }

    async fn open(&self) -> Result<kube::Client, Failure> {
        let Kubernetes { source, host_prefix, .. } = &self.access;
        if let Some(file) = &self.kubeconfig {
            let client = kubeconfig::from_file(file, host_prefix.as_deref()).await;
            return client.map_err(|reason| Failure::Lasting(format!("{} {reason}", name_of(file))));
        }
        let text = match source {
            KubeconfigSource::Cloud { api, path, read } => api.get_secret(path).await.and_then(|reply| read(&reply)),
            KubeconfigSource::Provider(fetch) => fetch().await,
        };
        let text = text.map_err(|problem| match problem.status().as_u16() {
            401 => Failure::Fatal(problem),
            _ => Failure::Lasting(format!("there is no kubeconfig: {problem}")),
        })?;
        kubeconfig::from_cloud(&text).await.map_err(|reason| Failure::Lasting(format!("its kubeconfig {reason}")))
    }
}

fn name_of(file: &Path) -> String {
    format!("the file `{}` (`replace.kubeconfig`)", printable(&file.to_string_lossy()))
}

pub async fn in_time<T>(answer: impl Future<Output = T>) -> Result<T, Failure> {
    let late = |_| Failure::Lasting("it did not answer within a minute".to_owned());
    tokio::time::timeout(TIME_TO_ANSWER, answer).await.map_err(late)
}

impl Failure {
    /// Turns the failure into a refusal of one write, or fails if the whole operation cannot go on.
    pub fn into_refusal(self) -> Result<Refusal, Problem> {
        match self {
            Self::Fatal(problem) => Err(problem),
            Self::Forbidden(reason) => Ok(Refusal { reason, is_final: true }),
            Self::Unauthorized(reason) | Self::Lasting(reason) | Self::Passing(reason) => {
                Ok(Refusal { reason, is_final: false })
            }
        }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            // Such an error holds what a credential plugin printed.
            if causes(&error).any(<dyn std::error::Error>::is::<kube::client::AuthError>) {
                return Self::Unauthorized("its kubeconfig gave no usable credentials".to_owned());
            }
            let is_timeout = causes(&error).any(|cause| {
                cause.downcast_ref::<std::io::Error>().is_some_and(|cause| cause.kind() == std::io::ErrorKind::TimedOut)
            });
            let reason = excerpt(&chain(std::error::Error::source(&error).unwrap_or(&error)), 300);
            return if is_timeout { Self::Lasting(reason) } else { Self::Passing(reason) };
        };
        // A refused eviction names its budget only there.
        let cause =
            status.details.and_then(|details| details.causes.into_iter().find(|cause| !cause.message.is_empty()));
        let message = cause.map_or(status.message, |cause| cause.message);
        let reason = format!("it answered {}: {}", status.code, excerpt(message.trim_end_matches('.'), 300));
        match status.code {
            401 => Self::Unauthorized(reason),
            400 | 403 | 422 => Self::Forbidden(reason),
            // A 404 or 409 proves nothing either. If the object is gone, the watch says so.
            _ => Self::Passing(reason),
        }
    }
}
