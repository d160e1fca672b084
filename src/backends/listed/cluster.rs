//! One cluster as one request reads it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use http::Response;

use super::{
    list::{self, has_temporary, state_of},
    plan::Plan,
    port::{Listing, Machines, Port},
    underway::Underway,
    writer::transitions,
};
use crate::{
    backends::{Reads, Session, lag::LagGuard},
    engine::{ClusterActivity, Leftover, Operation, PendingCreate},
    kubernetes::{Kubernetes, MarkedNodes, Restore, Selector},
    model::{Code, ListedPool, Problem, quoted},
};

pub struct Cluster<P: Port> {
    pub session: Session,
    /// A key, or what the API's paths call it.
    pub(super) id: String,
    pub(super) underway: Arc<Underway>,
    pub(super) lag: LagGuard,
    reads: Reads<Option<Listing<P::Document>>>,
    machine_reads: Reads<HashMap<String, Machines>>,
}

/// All that the decision on a request rests on.
pub struct Situation<P: Port> {
    pub listing: Listing<P::Document>,
    /// The pools as the client sees them: those that the last operation wants, or else those at rest.
    pub shown: Vec<ListedPool>,
    pub activity: ClusterActivity,
    /// The listing does not show poolshim's latest writes.
    pub is_behind: bool,
    /// The pools that a `delete-first` was to create when it was cut off.
    pub pending: Vec<PendingCreate>,
    /// Set by a caller that has asked [`Cluster::has_stray_cordons`]. Only an operation may lift them.
    pub has_stray_cordons: bool,
}

impl<P: Port> Situation<P> {
    /// Whether the API itself can carry out the `plan` now, as one request.
    pub fn is_plain(&self, plan: &Plan, rest: &P::Rest) -> bool {
        let live = &self.listing.pools;
        !self.is_unsettled(plan)
            && self.pending.is_empty()
            && !self.has_stray_cordons
            && plan.replaced::<P>(live, rest).is_empty()
            && plan.removed(live).is_empty()
            && P::stages(live, &plan.wanted).len() <= 1
    }

    /// Whether an operation is running, has left one of the `plan`'s pools halfway, or has just failed. After a
    /// failure even a plain update is an operation, so that its client is not told of that failure.
    pub fn is_unsettled(&self, plan: &Plan) -> bool {
        self.activity != ClusterActivity::Quiet || self.is_behind || plan.meets_unfinished(&self.listing.pools)
    }
}

impl<P: Port> Cluster<P> {
    pub fn new(session: Session, underway: Arc<Underway>, id: &str) -> Arc<Self> {
        Arc::new(Self {
            lag: LagGuard::new(session.clone()),
            session,
            id: id.to_owned(),
            underway,
            reads: Reads::default(),
            machine_reads: Reads::default(),
        })
    }

    /// The first look for a client's request, who gets any error as the cloud gave it. It also proves that the
    /// cloud accepts the client's credentials.
    pub async fn peek(&self) -> Result<Situation<P>, Problem> {
        let api = self.session.api.for_client();
        let listing = self.reads.agreed(|| P::list(&api, &self.id)).await?;
        Ok(self.situation(listing.ok_or_else(|| self.gone())?).await)
    }

    /// As [`Self::peek`], for an update. That names every pool, so it must not be forwarded past another machine's change.
    pub async fn peek_to_update(&self) -> Result<Situation<P>, Problem> {
        let mut situation = self.peek().await?;
        if let Some(key) = situation.listing.key.as_ref().filter(|_| !situation.listing.pools.is_empty()) {
            self.session
                .engine
                .hear_of_other_machines(&self.session.cloud, key, self.kubernetes(&situation.listing))
                .await;
            situation.is_behind = self.is_behind(&situation.listing).await;
        }
        Ok(situation)
    }

    /// A look that shows poolshim's writes, which may take a wait.
    pub(super) async fn look(&self, operation: Option<&Operation>) -> Result<Listing<P::Document>, Problem> {
        self.find(operation).await?.ok_or_else(|| self.gone())
    }

    /// `None` if the cluster is gone.
    async fn find(&self, operation: Option<&Operation>) -> Result<Option<Listing<P::Document>>, Problem> {
        loop {
            match self.reads.agreed(|| P::list(&self.session.api, &self.id)).await? {
                Some(listing) if self.is_behind(&listing).await => self.lag.wait(operation).await?,
                current => return Ok(current),
            }
        }
    }

    async fn is_behind(&self, listing: &Listing<P::Document>) -> bool {
        let state_of = |name: &str| state_of::<P>(name, listing.pools.iter().find(|pool| pool.name() == name));
        !self.lag.lagging(listing.key.as_deref().unwrap_or_default(), state_of).await.is_empty()
    }

    /// Takes in the cloud's `answer` to a client's own update to these `pools`, so that the next request does not
    /// build on a read from before it.
    pub async fn forwarded<B>(
        &self,
        listing: &Listing<P::Document>,
        pools: &[ListedPool],
        answer: Response<B>,
    ) -> Response<B> {
        let key = listing.key.as_deref().unwrap_or_default();
        self.lag.forwarded(key, transitions::<P>(&listing.pools, pools), answer).await
    }

    pub(super) async fn situation(&self, listing: Listing<P::Document>) -> Situation<P> {
        let key = listing.key.as_deref().unwrap_or_default();
        let shown = self.underway.shown::<P>(key, &listing.pools);
        let activity = self.underway.activity(&self.session, key).await;
        Situation {
            shown,
            activity,
            is_behind: self.is_behind(&listing).await,
            pending: self.session.pending_creates(key).await,
            has_stray_cordons: false,
            listing,
        }
    }

    pub(super) async fn machines(&self, listing: &Listing<P::Document>) -> Result<HashMap<String, Machines>, Problem> {
        self.machine_reads.agreed(|| P::machines(&self.session.api, listing, self.session.settings())).await
    }

    pub(super) fn kubernetes(&self, listing: &Listing<P::Document>) -> Kubernetes {
        P::kubernetes(&self.session.api, listing.key.as_ref().unwrap_or(&self.id))
    }

    /// What the temporary pools say is not settled; nothing if the cluster is gone.
    pub(super) async fn leftovers(&self) -> Result<Vec<Leftover>, Problem> {
        let Some(Listing { key: Some(key), pools, .. }) = self.find(None).await? else { return Ok(Vec::new()) };
        Ok(list::leftovers::<P>(&key, &pools))
    }

    /// For a request that asks for the pools as they are, which is how a change is undone. With no temporary
    /// pool, only the nodes can show that one was begun.
    pub async fn has_stray_cordons(&self, listing: &Listing<P::Document>) -> bool {
        self.stray_cordons(listing).await.is_some()
    }

    /// Within an operation.
    pub(super) async fn lift_stray_cordons(&self, listing: &Listing<P::Document>) -> Result<(), Problem> {
        let Some((marked, own_nodes)) = self.stray_cordons(listing).await else { return Ok(()) };
        let nodes = marked.count(&own_nodes);
        let lifted = marked.restore(&own_nodes, Restore::Marks).await;
        lifted.map_err(|problem| problem.during("cannot lift the cordons that an earlier change has left"))?;
        tracing::info!(nodes, "lifted the cordons that an earlier change had left");
        Ok(())
    }

    /// The marked nodes, with all of this cluster's. A request does not depend on finding out.
    async fn stray_cordons(&self, listing: &Listing<P::Document>) -> Option<(MarkedNodes, Selector)> {
        /// A client waits meanwhile, and a control plane's firewall drops packets.
        const PATIENCE: Duration = Duration::from_secs(5);
        if has_temporary(&listing.pools) {
            return None;
        }
        let look = async {
            let Some(marked) = MarkedNodes::find(self.kubernetes(listing), self.session.settings()).await? else {
                return Ok(None);
            };
            let own = Selector::Any(self.machines(listing).await?.into_values().map(|pool| pool.nodes).collect());
            Ok::<_, Problem>((marked.count(&own) > 0).then_some((marked, own)))
        };
        let found = tokio::time::timeout(PATIENCE, look).await.ok()?;
        found.inspect_err(|problem| tracing::debug!(reason = %problem, "cannot look for stray cordons")).ok()?
    }

    fn gone(&self) -> Problem {
        Problem::new(Code::Missing, format!("cluster {} is gone", quoted(&self.id)))
    }
}
