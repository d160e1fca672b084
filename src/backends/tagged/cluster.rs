//! One cluster as one request reads and writes it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use http::Response;

use super::{
    logical_pool::{LogicalPool, LogicalPools},
    pool::Pool,
    port::{Listing, Port},
};
use crate::{
    backends::{
        Reads, Session, Subject,
        lag::{LagGuard, Transition},
    },
    engine::{Billed, Failure, Leftover, LeftoverKind, Operation},
    model::{Code, Form, Object, PoolMarks, Problem, Schema, Spec, quoted, tag_set},
};

#[derive(Clone)]
pub struct Cluster {
    pub session: Session,
    pub id: String,
    pub(super) port: &'static dyn Port,
    reads: Arc<Reads<Option<Listing>>>,
    lag: Arc<LagGuard>,
}

impl Cluster {
    pub fn new(session: Session, port: &'static dyn Port, id: &str) -> Self {
        Self { lag: LagGuard::new(session.clone()).into(), session, id: id.to_owned(), port, reads: Arc::default() }
    }

    pub fn schema(&self) -> &'static Schema {
        self.port.schema()
    }

    /// As [`Self::peek`], for a request that may change a pool. With the pools come the ids of the busy ones:
    /// those that an operation is about to change, or has changed since this look.
    pub async fn peek_pools(&self) -> Result<(LogicalPools, Vec<String>), Problem> {
        let listing = self.peek().await?;
        let busy = self.queued_pools().await.chain(self.lagging(&listing).await).collect();
        Ok((listing.pools, busy))
    }

    /// As [`Self::peek_pools`], for a request about the pool with this `id`. While `delete-first` has removed that
    /// pool ahead of its successor, this waits: the cloud would answer that it is gone, and then it would come back.
    pub async fn peek_around(&self, id: &str) -> Result<(LogicalPools, Vec<String>), Problem> {
        loop {
            // Asked first, so that an operation which ends during the look is not missed.
            let was_queued = self.queued_pools().await.any(|queued| queued == id);
            let (pools, busy) = self.peek_pools().await?;
            if pools.find(id)?.is_some() || !(was_queued || busy.iter().any(|busy| busy == id)) {
                return Ok((pools, busy));
            }
            self.session.engine.sleep(self.session.settings().poll_interval).await?;
        }
    }

    /// As [`Self::peek_around`], for an update. One that names the size says which pool is to stay, so it must not be
    /// forwarded past another machine's change.
    pub async fn peek_to_update(&self, id: &str, fields: &Object) -> Result<(LogicalPools, Vec<String>), Problem> {
        let (pools, mut busy) = self.peek_around(id).await?;
        let keeps_size = |pool: &LogicalPool| {
            pool.spec()
                .with(fields, self.schema())
                .is_ok_and(|wanted| pool.can_be_updated_to(&wanted, &busy, self.schema()))
        };
        if self.schema().names_an_immutable_field(fields) && pools.find(id)?.is_some_and(keeps_size) {
            let Session { engine, cloud, api, .. } = &self.session;
            engine.hear_of_other_machines(cloud, &self.id, self.port.kubernetes(api, &self.id)).await;
            if let Some(listing) = self.reads.last().flatten() {
                busy.extend(self.lagging(&listing).await);
            }
        }
        Ok((pools, busy))
    }

    async fn queued_pools(&self) -> impl Iterator<Item = String> + use<> {
        self.session.queue(&self.id).await.into_iter().flat_map(|operation| operation.pool_ids)
    }

    /// The first look for a client's request, who gets any error as the cloud gave it. It also proves that the
    /// cloud accepts the client's credentials.
    pub async fn peek(&self) -> Result<Listing, Problem> {
        let api = self.session.api.for_client();
        self.reads.agreed(|| self.port.list(&api, &self.id)).await?.ok_or_else(|| self.gone())
    }

    /// A look that shows poolshim's writes, which may take a wait. `None` if the cluster is gone.
    pub async fn find(&self, operation: Option<&Operation>) -> Result<Option<Listing>, Problem> {
        loop {
            match self.reads.agreed(|| self.port.list(&self.session.api, &self.id)).await? {
                Some(listing) if !self.lagging(&listing).await.is_empty() => self.lag.wait(operation).await?,
                current => return Ok(current),
            }
        }
    }

    pub async fn look(&self, operation: Option<&Operation>) -> Result<Listing, Problem> {
        self.find(operation).await?.ok_or_else(|| self.gone())
    }

    async fn lagging(&self, listing: &Listing) -> Vec<String> {
        let state_of = |id: &str| match listing.pools.find(id) {
            _ if id == self.id => self.state_of_cluster(&listing.cluster),
            Ok(Some(pool)) => state_of(pool.members.iter().map(|member| (member, &member.form))),
            _ => state_of([]),
        };
        self.lag.lagging(&self.id, state_of).await
    }

    /// Of a cluster with these `fields`, only the marks are poolshim's to write.
    fn state_of_cluster(&self, fields: &Object) -> String {
        let tags: Vec<String> = fields.get("tags").ok().flatten().unwrap_or_default();
        format!("{:?}", tags.iter().filter(|tag| self.schema().marks.is_mark(tag)).collect::<BTreeSet<_>>())
    }

    /// Runs `work` as an operation on the pool with these `ids`, or with none on the cluster itself.
    /// See [`Engine::run`].
    pub async fn operate<Work, Outcome>(
        &self,
        ids: Vec<String>,
        summary: String,
        request: &[u8],
        work: Work,
    ) -> Result<(), Problem>
    where
        Work: FnOnce(Self, Operation) -> Outcome + Send + 'static,
        Outcome: Future<Output = Result<(), Failure>> + Send,
    {
        let pool = ids.first().cloned();
        let request = [pool.as_deref().unwrap_or_default().as_bytes(), b" ", request].concat();
        let (cluster_name, pool_name) = self.names(pool.as_deref());
        let subject = Subject { cluster_name, pool, pool_name, pool_ids: ids, summary, request };
        let job = self.session.job(&self.id, self.port.kubernetes(&self.session.api, &self.id), subject);
        let (worker, surveyor) = (self.clone(), self.clone());
        let survey = Box::pin(async move { surveyor.leftovers().await });
        self.session.engine.run(job, survey, |operation| work(worker, operation)).await
    }

    /// What the user calls the cluster and the pool with this `id`, as far as the last look says.
    fn names(&self, id: Option<&str>) -> (Option<String>, Option<String>) {
        let Some(listing) = self.reads.last().flatten() else { return (None, None) };
        let pool = id.and_then(|id| listing.pools.find(id).ok().flatten()).map(|pool| pool.name().to_owned());
        (Some(listing.cluster.text("name")).filter(|name| !name.is_empty()), pool.filter(|name| !name.is_empty()))
    }

    /// Gives a `member` of `pool` another form, and returns the cloud's id for the request.
    pub(super) async fn update(
        &self,
        pool: &LogicalPool,
        member: &Pool,
        form: &Form,
    ) -> Result<Option<String>, Problem> {
        self.require_tags(member.all_tags.as_deref())?;
        let write = self.port.update(&self.session.api, &self.id, member, form);
        self.lag.write(&self.id, vec![updating(pool, member, form)], write).await
    }

    /// Takes in the cloud's `answer` to a client's own update of `pool`, so that the next request does not build
    /// on a read from before it.
    pub async fn forwarded<B>(&self, pool: &LogicalPool, wanted: Spec, answer: Response<B>) -> Response<B> {
        let form = Form { spec: wanted, ..pool.shown().form.clone() };
        self.lag.forwarded(&self.id, vec![updating(pool, pool.shown(), &form)], answer).await
    }

    /// Adds a member to the pool with this `id`, which may be gone. Returns the cloud's id for the request.
    pub(super) async fn create(
        &self,
        id: &str,
        pool: Option<&LogicalPool>,
        form: &Form,
    ) -> Result<Option<String>, Problem> {
        self.lag.write(&self.id, vec![leaving(id, pool)], self.port.create(&self.session.api, &self.id, form)).await
    }

    /// Deletes a `member` of `pool`, and returns the cloud's id for the request.
    pub(super) async fn delete(&self, pool: &LogicalPool, member: &Pool) -> Result<Option<String>, Problem> {
        let after = pool.members.iter().filter(|other| other.id != member.id).map(|other| (other, &other.form));
        // A deleted pool may stay listed as it was, for as long as its nodes take to go.
        let transition = Transition { pool: pool.shown().id.clone(), before: None, after: Some(state_of(after)) };
        self.lag.write(&self.id, vec![transition], self.port.delete(&self.session.api, &self.id, &member.id)).await
    }

    /// Deletes the `nodes` of a `member` of `pool`, and returns the cloud's id for the last request.
    pub(super) async fn delete_nodes(
        &self,
        pool: &LogicalPool,
        member: &Pool,
        nodes: &[String],
    ) -> Result<Option<String>, Problem> {
        let (mut pool, mut member, mut request_id) = (pool.clone(), member.clone(), None);
        for node in nodes {
            // Each count on the way is outdated in its turn: a look that believed one would take a node too many.
            let mut form = member.form.clone();
            form.spec.count = form.spec.count.saturating_sub(1);
            let write = self.port.delete_node(&self.session.api, &self.id, &member.id, node);
            request_id = self.lag.write(&self.id, vec![updating(&pool, &member, &form)], write).await?;
            member.form = form;
            pool.members.iter_mut().filter(|other| other.id == member.id).for_each(|other| other.clone_from(&member));
        }
        Ok(request_id)
    }

    /// Makes a `write` that takes the cluster's own fields from those of the `listing` to `fields`.
    pub async fn update_itself(
        &self,
        listing: &Listing,
        fields: &Object,
        write: impl Future<Output = Result<Option<String>, Problem>>,
    ) -> Result<Option<String>, Problem> {
        let [before, after] = [&listing.cluster, fields].map(|fields| Some(self.state_of_cluster(fields)));
        self.lag.write(&self.id, vec![Transition { pool: self.id.clone(), before, after }], write).await
    }

    /// Refuses to write tags over `tags` that the answers do not show.
    pub fn require_tags(&self, tags: Option<&[String]>) -> Result<(), Problem> {
        let reason = "the cloud's answers leave out the tags, so poolshim can neither keep them nor tell its progress";
        tags.map(drop).ok_or_else(|| Problem::new(Code::MissingScope, reason).hint(self.port.hint_for_hidden_tags()))
    }

    /// As [`Self::require_tags`], of every pool: without them, nothing says which pools stand for one another.
    pub(super) fn require_all_tags(&self, listing: &Listing) -> Result<(), Problem> {
        listing.pools.members().try_for_each(|pool| self.require_tags(pool.all_tags.as_deref()))
    }

    /// What the marks say is not settled; nothing if the cluster is gone.
    pub async fn leftovers(&self) -> Result<Vec<Leftover>, Problem> {
        let Some(listing) = self.find(None).await?.filter(|listing| !self.port.is_deleting(listing)) else {
            return Ok(Vec::new());
        };
        self.require_all_tags(&listing)?;
        let unfinished = listing.pools.iter().filter(|pool| !pool.is_settled() && !pool.shown().is_deleting);
        Ok(self.port.held(&listing).into_iter().chain(unfinished.map(|pool| self.leftover(pool))).collect())
    }

    fn leftover(&self, pool: &LogicalPool) -> Leftover {
        let billed = |Pool { id, form, .. }: &Pool| Billed {
            pool: id.clone(),
            nodes: form.spec.count,
            size: form.spec.size(self.schema()),
        };
        let billed: Vec<_> = pool.members.iter().map(billed).collect();
        Leftover {
            cluster: self.id.clone(),
            pool: Some(pool.shown().id.clone()),
            name: pool.name().to_owned(),
            kind: LeftoverKind::Unfinished { ids: pool.ids() },
            summary: format!("replace pool {}", pool.label()),
            billed,
        }
    }

    fn gone(&self) -> Problem {
        Problem::new(Code::Missing, format!("cluster {} is gone", quoted(&self.id)))
    }
}

/// A write that takes the pool with this `id` out of the state that it is in.
fn leaving(id: &str, pool: Option<&LogicalPool>) -> Transition {
    let members = pool.iter().flat_map(|pool| &pool.members).map(|member| (member, &member.form));
    Transition { pool: id.to_owned(), before: Some(state_of(members)), after: None }
}

/// A write that gives a `member` of `pool` another form.
fn updating(pool: &LogicalPool, member: &Pool, form: &Form) -> Transition {
    let after = pool.members.iter().map(|other| (other, if other.id == member.id { form } else { &other.form }));
    Transition { after: Some(state_of(after)), ..leaving(&pool.shown().id, Some(pool)) }
}

/// The state of a logical pool whose members have these forms. It leaves out what changes with no write: the order of tags,
/// and a count that an autoscaler sets.
fn state_of<'a>(members: impl IntoIterator<Item = (&'a Pool, &'a Form)>) -> String {
    let state = |(member, Form { spec, marks, has_default_tag }): (&Pool, &Form)| {
        let count = spec.autoscaler.is_none().then_some(spec.count);
        let (tags, labels) = (tag_set(&spec.tags), BTreeMap::from_iter(&spec.labels));
        let marks = PoolMarks { was: Vec::from_iter(tag_set(&marks.was)), ..marks.clone() };
        let settings = (&spec.name, count, spec.autoscaler, tags, labels, &spec.taints, spec.other.to_string());
        format!("{:?}", (&member.id, settings, marks, has_default_tag))
    };
    format!("{:?}", members.into_iter().map(state).collect::<BTreeSet<_>>())
}
