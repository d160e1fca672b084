//! Standard error behind a queue, so that a reader who stops reading holds up nothing.
//!
//! One thread does the writing. What does not fit in the queue is dropped and counted.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    fmt,
    io::{self, Write},
    mem, panic,
    sync::LazyLock,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder};

const QUEUED_LINES: usize = 4096;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUE: LazyLock<NonBlocking> = LazyLock::new(|| {
    let builder = NonBlockingBuilder::default().lossy(true).buffered_lines_limit(QUEUED_LINES).thread_name("stderr");
    let (queue, guard) = builder.finish(Worker { reported_drops: 0 });
    // Dropped while the queue is full, the guard prints to standard output, which may be the same blocked pipe.
    mem::forget(guard);
    queue
});
/// The lines that were offered and have not been written, dropped ones included.
static UNWRITTEN: Mutex<usize> = Mutex::new(0);
static LINE_WRITTEN: Condvar = Condvar::new();

/// Never blocks and never fails. Each write is kept or dropped as a whole.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // The worker never sees an empty write, so it would never be counted off.
        if line.is_empty() {
            return Ok(0);
        }
        *UNWRITTEN.lock() += 1;
        QUEUE.clone().write(line)
    }

    fn write_fmt(&mut self, line: fmt::Arguments<'_>) -> io::Result<()> {
        self.write_all(line.to_string().as_bytes())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Waits for the queue to empty, for a second at most.
pub fn flush() {
    LINE_WRITTEN.wait_while_for(&mut UNWRITTEN.lock(), |unwritten| queued(*unwritten) > 0, FLUSH_TIMEOUT);
}

/// Returns whether the queue is over half full.
pub fn is_backed_up() -> bool {
    queued(*UNWRITTEN.lock()) > QUEUED_LINES / 2
}

fn queued(unwritten: usize) -> usize {
    // A process that writes nothing needs no thread.
    if unwritten == 0 { 0 } else { unwritten - QUEUE.error_counter().dropped_lines() }
}

/// Sends panic messages through the queue too.
pub fn take_over() -> FlushOnDrop {
    panic::set_hook(Box::new(|panic| {
        writeln!(Stderr, "poolshim {panic}").ok();
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            write!(Stderr, "{backtrace}").ok();
        }
    }));
    FlushOnDrop
}

#[must_use]
pub struct FlushOnDrop;

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        flush();
    }
}

struct Worker {
    reported_drops: usize,
}

impl Write for Worker {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // With standard error closed, there is nowhere to report a failure.
        io::stderr().write_all(line).ok();
        let drops = QUEUE.error_counter().dropped_lines();
        if drops > self.reported_drops && !is_backed_up() {
            // An error, so that every `log_level` shows it.
            tracing::error!(count = drops - self.reported_drops, "dropped log lines");
            self.reported_drops = drops;
        }
        *UNWRITTEN.lock() -= 1;
        LINE_WRITTEN.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
