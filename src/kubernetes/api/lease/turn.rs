//! One operation's place in the Lease's queue: taking it, keeping it, and proving it before each write.

use std::{
    collections::VecDeque,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{Lease, Liveness, Outcome, Participant, Queue, RUNNER, events::event};
use crate::{
    model::{Code, Problem, excerpt},
    upstream::guard_writes,
};

const RENEWALS_IN_A_DURATION: u32 = 6;
const SHORTEST_DURATION: Duration = Duration::from_secs(3);
/// A write needs a renewal that is no older than this.
const FRESH: Duration = Duration::from_secs(1);
/// Limits the last events and the release, after which a client is answered.
const TIME_TO_LEAVE: Duration = Duration::from_secs(5);
/// Keeps the Lease small.
const MOST_CHARACTERS: usize = 2000;

tokio::task_local! {
    /// That of the operation which this task runs.
    static TURN: Arc<Turn>;
}

pub struct Turn {
    lease: Lease,
    own: Mutex<Participant>,
    /// Locked for the length of a renewal.
    renewal: tokio::sync::Mutex<()>,
    /// Lets one renewal, or one failure of it, serve all the writes that are made side by side.
    confirmation: tokio::sync::Mutex<Option<(Instant, Problem)>>,
    standing: Mutex<Standing>,
    /// As the last renewal left it.
    queue: Mutex<Queue>,
    /// Cancelled when someone asks the operation to abort.
    abort: CancellationToken,
    lost: CancellationToken,
    /// See [`Self::write_even_if_out_of_reach`].
    insists: AtomicBool,
    /// Those that are yet to be posted, and how many there have been.
    events: Mutex<(VecDeque<Event>, usize)>,
    new_event: Notify,
}

#[derive(Clone)]
enum Standing {
    /// The Lease has never been reached, for this reason if it was tried.
    Outside(Option<Problem>),
    Waiting,
    /// As of a renewal that began at this time. Each clock stands still in some pause that the other counts.
    First(Instant, Timestamp),
}

/// Comes before each write to a cloud or to Kubernetes, and each retry of one, so that a process which was paused cannot act on a
/// turn that it has lost. If it has, this never returns, and [`Turn::hold`] drops the work.
pub async fn confirm_turn() -> Result<(), Problem> {
    match TURN.try_with(Arc::clone) {
        Ok(turn) => turn.confirm().await,
        Err(_) => Ok(()),
    }
}

/// Leaves word of the `outdated` states for whoever has the turn next. [`confirm_turn`] writes it down.
pub fn share_outdated(outdated: Vec<(String, String)>) {
    TURN.try_with(|turn| turn.set_outdated(outdated)).ok();
}

/// Fails in an operation that could not reach the Lease. Such a one may make changes that move no pods, and no others.
pub fn require_turn() -> Result<(), Problem> {
    match TURN.try_with(|turn| turn.standing.lock().clone()) {
        Ok(Standing::Outside(Some(problem))) => Err(problem.during("cannot take the Lease `kube-system/poolshim`")),
        _ => Ok(()),
    }
}

impl Turn {
    /// `abort` is cancelled if another machine asks for that.
    pub fn new(lease: Lease, operation: Participant, abort: CancellationToken) -> Arc<Self> {
        let duration = (lease.interval * RENEWALS_IN_A_DURATION).max(SHORTEST_DURATION);
        let duration_seconds = duration.as_secs().try_into().unwrap_or(u32::MAX);
        Arc::new(Self {
            lease,
            own: Mutex::new(Participant {
                runner: RUNNER.clone(),
                since: Timestamp::now(),
                duration_seconds,
                ..operation
            }),
            renewal: tokio::sync::Mutex::default(),
            confirmation: tokio::sync::Mutex::default(),
            standing: Mutex::new(Standing::Outside(None)),
            queue: Mutex::default(),
            abort,
            lost: CancellationToken::new(),
            insists: AtomicBool::new(false),
            events: Mutex::default(),
            new_event: Notify::new(),
        })
    }

    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Whether it has ever been in the queue.
    pub fn has_joined(&self) -> bool {
        !matches!(*self.standing.lock(), Standing::Outside(_))
    }

    /// The last operation before this one that may have written anything.
    pub fn predecessor(&self) -> Option<Participant> {
        self.queue.lock().last_writer().map(|last| last.operation.clone())
    }

    /// See [`share_outdated`].
    pub fn set_outdated(&self, mut outdated: Vec<(String, String)>) {
        outdated.sort();
        self.own.lock().outdated = outdated;
    }

    /// The runner that has asked for an abort.
    pub fn aborted_by(&self) -> Option<String> {
        self.own.lock().aborted_by.clone()
    }

    /// Joins the queue or renews its place there, and takes out any operation that has died. Returns the operation that
    /// has the turn, if that is another.
    pub async fn renew(&self) -> Result<Option<Participant>, Problem> {
        let _one_at_a_time = self.renewal.lock().await;
        let (now, renewed) = (Instant::now(), Timestamp::now());
        let own = Participant { renewed, ..self.own.lock().clone() };
        let had_turn = matches!(*self.standing.lock(), Standing::First(..));
        let change = |queue: &mut Queue, exists: bool| {
            // Others may have worked meanwhile, so a turn that was taken away is never taken back.
            if had_turn && exists && queue.find(&own.id).is_none() {
                return;
            }
            let is_dead = |other: &&Participant| other.id != own.id && self.lease.liveness(other) == Liveness::Dead;
            for id in queue.operations.iter().filter(is_dead).map(|dead| dead.id.clone()).collect::<Vec<_>>() {
                queue.remove(&id, None);
            }
            queue.put(&own);
        };
        let queue = self.lease.update(change).await.inspect_err(|problem| {
            if let Standing::Outside(reason) = &mut *self.standing.lock() {
                *reason = Some(problem.clone());
            }
        })?;
        if let Some(runner) = queue.find(&own.id).and_then(|own| own.aborted_by.clone()) {
            self.own.lock().aborted_by = Some(runner);
            self.abort.cancel();
        }
        let holder = queue.operations.first().cloned();
        *self.queue.lock() = queue;
        if holder.as_ref().is_some_and(|holder| holder.id == own.id) {
            *self.standing.lock() = Standing::First(now, renewed);
            return Ok(None);
        }
        if had_turn {
            self.lost.cancel();
        } else {
            *self.standing.lock() = Standing::Waiting;
        }
        Ok(holder)
    }

    /// Runs `work` in this turn, renewing it and posting its events meanwhile. If the turn is lost, the work is
    /// dropped where it stands, as if its process had been killed, and this returns `None`.
    pub async fn hold<T>(self: &Arc<Self>, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.lost.cancelled() => None,
            outcome = TURN.scope(self.clone(), guard_writes(|| Box::pin(confirm_turn()), work)) => Some(outcome),
            never = self.keep_renewing(), if self.has_joined() => match never {},
            never = self.keep_posting(), if self.has_joined() => match never {},
        }
    }

    /// For a run whose user has no pool until it writes: that is worse than the chance that it has lost its turn.
    pub fn write_even_if_out_of_reach(&self, insists: bool) {
        self.insists.store(insists, Ordering::Relaxed);
    }

    /// Other machines see it after the next renewal.
    pub fn set_step(&self, step: &str) {
        self.own.lock().step = excerpt(step, MOST_CHARACTERS);
    }

    /// Queues a Kubernetes Event.
    pub fn announce(&self, reason: &str, message: &str, is_warning: bool) {
        let (queued, count) = &mut *self.events.lock();
        *count += 1;
        queued.push_back(event(&self.own.lock().id, *count, reason, message, is_warning));
        self.new_event.notify_one();
    }

    /// Gives up its place. If that fails, others take the operation out once it has been silent for its duration.
    pub async fn leave(&self, outcome: Outcome) {
        if !self.has_joined() || self.lost.is_cancelled() {
            return;
        }
        let outcome = Outcome { reason: outcome.reason.map(|text| excerpt(&text, MOST_CHARACTERS)), ..outcome };
        let own = Participant { renewed: Timestamp::now(), ..self.own.lock().clone() };
        let release = self.lease.update(|queue, _| {
            if queue.find(&own.id).is_some() {
                queue.put(&own);
                queue.remove(&own.id, Some(&outcome));
            }
        });
        let release = async {
            let released = release.await;
            self.post_events().await;
            released
        };
        if let Ok(Err(problem)) = tokio::time::timeout(TIME_TO_LEAVE, release).await {
            tracing::debug!(reason = %problem, "cannot release the Lease");
        }
    }

    async fn confirm(&self) -> Result<(), Problem> {
        let mut last_failure = self.confirmation.lock().await;
        let own = self.own.lock().clone();
        // Nobody can have taken it out yet, with time to spare for the write.
        let is_surely_first = || self.age().is_none_or(|age| age < own.duration() / 2);
        let has_news = self.queue.lock().find(&own.id).is_some_and(|written| written.outdated != own.outdated);
        let mut is_due = self.age().is_some_and(|age| age > FRESH || has_news);
        let mut failure = last_failure.clone().filter(|(at, _)| is_due && at.elapsed() < FRESH);
        while is_due && failure.is_none() && !self.lost.is_cancelled() {
            failure = self.renew().await.err().map(|problem| (Instant::now(), problem));
            last_failure.clone_from(&failure);
            // An answer that was long on its way says nothing of now.
            is_due = !is_surely_first();
        }
        if self.lost.is_cancelled() {
            std::future::pending::<()>().await;
        }
        match failure {
            Some((_, problem)) if problem.is_about_credentials() => Err(problem),
            Some((_, problem)) if !is_surely_first() && !self.insists.load(Ordering::Relaxed) => {
                let reason = format!("cannot see whether another poolshim has taken over the cluster: {problem}");
                Err(Problem::new(Code::UpstreamUnreachable, reason))
            }
            _ => Ok(()),
        }
    }

    /// How long ago it was last known to have the turn. `None` if it has never had it.
    fn age(&self) -> Option<Duration> {
        let Standing::First(instant, wall_clock) = *self.standing.lock() else { return None };
        Some(instant.elapsed().max(Timestamp::now().duration_since(wall_clock).unsigned_abs()))
    }

    async fn keep_renewing(&self) -> Infallible {
        loop {
            tokio::time::sleep(self.lease.interval.saturating_sub(self.age().unwrap_or_default())).await;
            // A write may have renewed it meanwhile.
            if self.age().is_none_or(|age| age >= self.lease.interval)
                && let Err(problem) = self.renew().await
            {
                tracing::debug!(reason = %problem, "cannot renew the Lease");
                tokio::time::sleep(self.lease.interval).await;
            }
        }
    }

    async fn keep_posting(&self) -> Infallible {
        loop {
            self.post_events().await;
            self.new_event.notified().await;
        }
    }

    /// An event stays queued until its call has ended, since the work may end first.
    async fn post_events(&self) {
        while let Some(event) = self.first_event() {
            self.lease.post(event).await;
            self.events.lock().0.pop_front();
        }
    }

    fn first_event(&self) -> Option<Event> {
        self.events.lock().0.front().cloned()
    }
}
