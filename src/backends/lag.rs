//! Tells a read that lags poolshim's writes from one that is current.
//!
//! Before each write, the state that it is about to replace is noted as outdated. For `replace.read_lag`, a read
//! that shows a pool in such a state is not acted on. Any other state is believed at once, so that someone else's
//! change holds nothing up. The notes are in the journal and the cluster's Lease, since the next operation may come
//! from another process or machine.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, Ordering},
};

use http::Response;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Session;
use crate::{
    engine::{Operation, OutdatedState},
    kubernetes::{confirm_turn, share_outdated},
    model::{Code, Problem},
};

const BEHIND: &str = "the cloud's reads do not show poolshim's last write yet, or another machine has undone it";

/// What one write does to one pool. Each state is any text that differs when the pool does.
pub struct Transition {
    pub pool: String,
    /// `None` if reads may rightly go on showing it.
    pub before: Option<String>,
    /// `None` if that cannot be foreseen. It matters when a write brings back an earlier state.
    pub after: Option<String>,
}

/// One request's knowledge of one cluster's outdated states.
pub struct LagGuard {
    session: Session,
    notes: Mutex<HashMap<OutdatedState, Note>>,
    has_logged_a_wait: AtomicBool,
}

struct Note {
    until: Instant,
    /// This request made it, and so keeps it even if the journal has not.
    is_own: bool,
}

impl LagGuard {
    pub fn new(session: Session) -> Self {
        Self { session, notes: Mutex::default(), has_logged_a_wait: AtomicBool::new(false) }
    }

    /// The pools of which a read is behind. `state_of` gives a pool's state in that read.
    pub async fn lagging(&self, cluster: &str, state_of: impl Fn(&str) -> String) -> Vec<String> {
        let (journal, cloud, now) = (self.session.engine.journal(), &self.session.cloud, Instant::now());
        let journalled = journal.outdated_states(cloud, cluster).await.unwrap_or_default();
        let (expired, lagging): (Vec<_>, Vec<_>) = {
            let mut notes = self.notes.lock();
            notes.retain(|state, note| note.is_own || journalled.contains_key(state));
            for (state, left) in journalled {
                notes
                    .entry(state)
                    .or_insert(Note { until: now + left.min(self.session.settings().read_lag), is_own: false });
            }
            let expired = notes.extract_if(|_, note| note.until <= now).map(|(state, _)| state).collect();
            let is_shown = |state: &&OutdatedState| **state == outdated(&state.pool, &state_of(&state.pool));
            (expired, notes.keys().filter(is_shown).map(|state| state.pool.clone()).collect())
        };
        self.change_notes(cluster, Vec::new(), expired).await;
        lagging
    }

    /// Pauses after a read that is behind. Without an `operation`, a shutdown or an abort ends that.
    pub async fn wait(&self, operation: Option<&Operation>) -> Result<(), Problem> {
        let Some(operation) = operation else {
            if !self.has_logged_a_wait.swap(true, Ordering::Relaxed) {
                tracing::info!(reason = BEHIND, "waiting");
            }
            return self.session.engine.sleep(self.session.settings().poll_interval).await;
        };
        operation.report_wait(BEHIND).await;
        operation.pause().await
    }

    /// Makes a `write` that has these `transitions`, in its operation's turn. They are noted first, since the process may die in it.
    pub async fn write<T>(
        &self,
        cluster: &str,
        mut transitions: Vec<Transition>,
        write: impl Future<Output = Result<T, Problem>>,
    ) -> Result<T, Problem> {
        transitions.retain(|transition| transition.before != transition.after);
        let states = |side: fn(&Transition) -> &Option<String>| -> Vec<_> {
            transitions
                .iter()
                .filter_map(|transition| Some(outdated(&transition.pool, side(transition).as_ref()?)))
                .collect()
        };
        let (before, after) = (states(|transition| &transition.before), states(|transition| &transition.after));
        self.change_notes(cluster, before.clone(), after).await;
        // The call would ask too, but here a failure is known to have written nothing.
        if let Err(problem) = confirm_turn().await {
            self.change_notes(cluster, Vec::new(), before).await;
            return Err(problem);
        }
        let outcome = write.await;
        // After any other failure, this try or an earlier one may have been carried out all the same.
        let was_refused = outcome
            .as_ref()
            .is_err_and(|problem| matches!(problem.code, Code::CloudRefused | Code::Missing | Code::InvalidChange));
        let (outdated, current) = if was_refused { (Vec::new(), before) } else { (before, Vec::new()) };
        // The lag counts from the end of the write.
        self.change_notes(cluster, outdated, current).await;
        outcome
    }

    /// Notes the `transitions` of a client's own write, if the cloud's `answer` says that it was made.
    pub async fn forwarded<B>(&self, cluster: &str, transitions: Vec<Transition>, answer: Response<B>) -> Response<B> {
        if answer.status().is_success() {
            self.write(cluster, transitions, async { Ok(()) }).await.ok();
        }
        answer
    }

    async fn change_notes(&self, cluster: &str, outdated: Vec<OutdatedState>, current: Vec<OutdatedState>) {
        if outdated.is_empty() && current.is_empty() {
            return;
        }
        let lag = self.session.settings().read_lag;
        {
            let mut notes = self.notes.lock();
            notes.retain(|state, _| current.iter().all(|current| current.digest != state.digest));
            notes.extend(
                outdated.iter().map(|state| (state.clone(), Note { until: Instant::now() + lag, is_own: true })),
            );
            share_outdated(notes.keys().map(|state| (state.pool.clone(), state.digest.clone())).collect());
        }
        // A failing journal is logged with each step, and this request has its own notes.
        self.session
            .engine
            .journal()
            .set_outdated_states(&self.session.cloud, cluster, outdated, lag, current)
            .await
            .ok();
    }
}

fn outdated(pool: &str, state: &str) -> OutdatedState {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, state.as_bytes());
    OutdatedState { pool: pool.to_owned(), digest: hex::encode(digest) }
}
