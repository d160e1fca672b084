//! An engine for one command, whose user watches its progress and may interrupt it.

use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::logging::BARS;
use crate::{
    config::{Settings, Strategy},
    engine::{Engine, Journal, Progress},
    model::Problem,
};

pub struct InteractiveRun {
    pub engine: Engine,
    stop: CancellationToken,
    abort: CancellationToken,
    deadline: std::time::Duration,
}

impl InteractiveRun {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let (journal, stop, abort) =
            (Journal::open(&settings.state_directory()?)?, CancellationToken::new(), CancellationToken::new());
        let engine = Engine::new(journal, settings.replace.clone(), stop.clone()).aborted_by(abort.clone());
        Ok(Self { engine, stop, abort, deadline: settings.timeouts.shutdown })
    }

    /// Ctrl-C rolls the work back. A second one parks it, as SIGTERM does at once.
    pub async fn watch<T>(&self, work: impl Future<Output = Result<T, Problem>>) -> anyhow::Result<T> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let signalled = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = async {
                    interrupt.recv().await;
                    tracing::warn!("aborting; Ctrl-C again {}", match self.engine.settings().strategy {
                        Strategy::Surge => "parks the change as it is",
                        Strategy::DeleteFirst => "may leave the old pool deleted and the new one not yet created",
                    });
                    self.abort.cancel();
                    interrupt.recv().await
                } => {}
            }
            self.stop.cancel();
            tokio::time::sleep(self.deadline).await;
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = signalled => {
                for entry in self.engine.journal().unsettled().await.unwrap_or_default() {
                    self.engine.journal().warn_of_missing_pool(&entry).await;
                }
                anyhow::bail!("stopped in the middle of a step; `poolshim ops list` shows what is left")
            }
            never = self.show_progress() => match never {},
        };
        BARS.clear().ok();
        Ok(outcome?)
    }

    /// A bar on a terminal, and elsewhere a line for each change.
    async fn show_progress(&self) -> std::convert::Infallible {
        let (mut progress, mut last) = (self.engine.progress(), None);
        let bar = BARS.add(ProgressBar::no_length());
        bar.set_style(
            ProgressStyle::with_template("{bar:30} {pos} of {len} {msg} ({elapsed})").expect("a valid template"),
        );
        while progress.changed().await.is_ok() {
            let (done, total, what) = match *progress.borrow_and_update() {
                Some(Progress::Nodes { ready, needed }) => (ready, needed, "nodes ready"),
                Some(Progress::Pods { evicted, left }) => (evicted, evicted + left, "pods moved"),
                None => continue,
            };
            bar.set_length(total as u64);
            bar.set_position(done as u64);
            bar.set_message(what);
            bar.enable_steady_tick(std::time::Duration::from_secs(1));
            if last.replace((done, total, what)) != Some((done, total, what)) && BARS.is_hidden() {
                tracing::info!("{done} of {total} {what}");
            }
        }
        std::future::pending().await
    }
}
