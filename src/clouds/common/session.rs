//! A cloud's adapter, and its API as one caller may use it.

use std::sync::Arc;

use anyhow::Context;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{
    clouds::{Account, Cloud, Variables, Wiring},
    engine::{self, Engine, Entry, Failure, Job, Operation, Survey},
    model::{Object, Problem},
    proxy::Adapter,
    upstream::{Api, Dialect},
};

/// An adapter, with `State` as what it keeps in memory between requests.
pub struct Wired<State> {
    pub wiring: Wiring,
    pub state: State,
    dialect: &'static Dialect,
}

impl<State: Default> Wired<State> {
    pub fn new(wiring: Wiring, dialect: &'static Dialect) -> Arc<Self> {
        Arc::new(Self { wiring, state: State::default(), dialect })
    }

    /// For a request through the HTTP front.
    pub fn session(self: Arc<Self>, caller: &HeaderMap) -> Arc<Session<State>> {
        self.session_for(caller, true)
    }

    fn session_for(self: Arc<Self>, caller: &HeaderMap, retries_unasked: bool) -> Arc<Session<State>> {
        let api =
            Api::new(self.wiring.upstream.clone(), self.dialect, caller, self.wiring.engine.settings().poll_interval);
        Arc::new(Session { cloud: self, api, retries_unasked })
    }
}

impl<State: Default + 'static> Cloud for Wired<State>
where
    Self: Adapter,
    Session<State>: Account,
{
    fn sign_in(self: Arc<Self>, variables: Variables) -> anyhow::Result<Arc<dyn Account>> {
        let mut headers = HeaderMap::new();
        for (header, scheme, names) in self.dialect.credential_variables {
            let secret = names.iter().find_map(|name| variables(name));
            let secret = secret.with_context(|| format!("set `{}` as for the cloud's own clients", names[0]))?;
            let value = HeaderValue::try_from(format!("{scheme}{secret}"));
            let value = value.with_context(|| format!("`{}` has a control character", names[0]))?;
            headers.insert(HeaderName::from_static(header), value);
        }
        self.account(&headers)
    }

    fn account(self: Arc<Self>, caller: &HeaderMap) -> anyhow::Result<Arc<dyn Account>> {
        Ok(self.session_for(caller, false))
    }
}

pub struct Session<State> {
    pub cloud: Arc<Wired<State>>,
    pub api: Api,
    retries_unasked: bool,
}

/// What an operation is about; see [`Job`].
pub struct Subject<'a> {
    pub cluster: &'a str,
    pub pool: Option<&'a str>,
    pub summary: String,
    pub request: Vec<u8>,
}

impl<State> Session<State> {
    /// The cloud's name in the settings.
    pub fn name(&self) -> &str {
        &self.cloud.wiring.name
    }

    pub fn engine(&self) -> &Engine {
        &self.cloud.wiring.engine
    }

    pub fn state(&self) -> &State {
        &self.cloud.state
    }

    /// See [`Wiring::escort`].
    pub fn is_escorted(&self) -> bool {
        self.cloud.wiring.escort.is_some()
    }

    /// `step` is what the user must do before leaving poolshim.
    pub fn announce_new_id(&self, cluster: &str, old_id: &str, new_id: &str, step: &str) {
        let advice = format!("the old id works only through poolshim. If Terraform manages this pool, {step}");
        tracing::info!(cloud = self.name(), cluster, old_id, new_id, advice, "the pool has a new id");
    }

    /// See [`Journal::noted_pools`](crate::engine::Journal::noted_pools).
    pub async fn noted_pools(&self, cluster: &str) -> Result<Vec<Object>, Problem> {
        self.engine().journal().noted_pools(self.name(), cluster).await
    }

    /// What the operation that has the cluster's turn last did, or is waiting for.
    pub async fn latest_step(&self, cluster: &str) -> Result<String, Problem> {
        let journal = self.engine().journal();
        let is_meant = |entry: &Entry| {
            entry.state == engine::State::Running && entry.cloud == self.name() && entry.cluster == cluster
        };
        let id = journal.unsettled().await?.into_iter().find(is_meant).and_then(|entry| entry.id).unwrap_or_default();
        Ok(journal.steps(&id).await?.pop().map_or_else(|| "starting".to_owned(), |recorded| recorded.step))
    }

    fn job(&self, subject: Subject) -> Job {
        let Subject { cluster, pool, summary, request } = subject;
        Job {
            cloud: self.name().to_owned(),
            cluster: cluster.to_owned(),
            pool: pool.map(str::to_owned),
            summary,
            request,
            pace: self.api.pace(),
            retries_unasked: self.retries_unasked,
        }
    }
}

impl<State: 'static> Session<State>
where
    Self: Survey,
{
    /// Runs `work` as an operation, for a client that waits: see [`Engine::run`].
    pub async fn operate<Work, Outcome>(self: &Arc<Self>, subject: Subject<'_>, work: Work) -> Result<(), Problem>
    where
        Work: FnOnce(Arc<Self>, Operation) -> Outcome + Send + 'static,
        Outcome: Future<Output = Result<(), Failure>> + Send,
    {
        let session = self.clone();
        self.engine().run(self.job(subject), self.clone(), |operation| work(session, operation)).await
    }

    /// Starts `work` as an operation, for a client that polls: see [`Engine::start`].
    pub async fn begin<Work, Outcome>(self: &Arc<Self>, subject: Subject<'_>, work: Work) -> Result<String, Problem>
    where
        Work: FnOnce(Arc<Self>, Operation) -> Outcome + Send + 'static,
        Outcome: Future<Output = Result<(), Failure>> + Send,
    {
        let session = self.clone();
        self.engine().start(self.job(subject), self.clone(), |operation| work(session, operation)).await
    }
}
