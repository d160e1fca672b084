//! Passes each signal on to the command exactly once.
//!
//! Ctrl-C, and many CI runners, signal the whole process group, so the command has had the signal
//! already, and a second one makes Terraform quit without saving its state. Others signal poolshim
//! alone. A witness in the group tells the two apart, by dying or not.

use std::{io, process::ExitStatus, task::Poll, time::Duration};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};
use tokio::{
    process::Child,
    signal::unix::{self, SignalKind},
};

pub const WITNESS: &str = "poolshim-witness";
const RELAYED: [Signal; 6] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2];
const TIME_TO_DIE: Duration = Duration::from_millis(500);

pub struct Signals {
    streams: Vec<(Signal, unix::Signal)>,
    /// Whether a signal that asks poolshim to stop has arrived.
    pub was_interrupted: bool,
}

impl Signals {
    /// To be called once the command has started: it inherits a signal that is ignored, as under
    /// `nohup`, only while we do not handle it.
    pub fn catch() -> io::Result<Self> {
        let stream = |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        Ok(Self { streams: RELAYED.into_iter().map(stream).collect::<io::Result<_>>()?, was_interrupted: false })
    }

    pub async fn next(&mut self) -> Signal {
        let first = |context: &mut std::task::Context| {
            let arrived = self
                .streams
                .iter_mut()
                .find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            arrived.map_or(Poll::Pending, Poll::Ready)
        };
        let signal = std::future::poll_fn(first).await;
        self.was_interrupted |= ![Signal::USR1, Signal::USR2].contains(&signal);
        signal
    }

    pub async fn relay_until_exit(&mut self, command: &mut Child) -> io::Result<ExitStatus> {
        loop {
            let mut witness = super::helper(WITNESS)?.kill_on_drop(true).spawn()?;
            // `wait` would close the witness's input, which would end it.
            let _input = witness.stdin.take();
            loop {
                let signal = tokio::select! {
                    biased;
                    signal = self.next() => signal,
                    status = command.wait() => return status,
                };
                if tokio::time::timeout(TIME_TO_DIE, witness.wait()).await.is_ok() {
                    break;
                }
                if let Some(process) = command.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
                    kill_process(process, signal).ok();
                }
            }
        }
    }
}

/// Forbids a core dump, because our memory holds credentials.
pub(super) fn forbid_core_dump() {
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).ok();
}

pub(super) fn stand_witness() {
    forbid_core_dump();
    io::copy(&mut io::stdin(), &mut io::sink()).ok();
}
