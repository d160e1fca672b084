//! Logs and progress bars, on standard error.

use std::{
    fmt, io,
    os::fd::{AsRawFd, RawFd},
    sync::LazyLock,
};

use console::Term;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget};
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
};
use tracing_subscriber::{
    Layer,
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    layer::SubscriberExt,
    registry::LookupSpan,
    util::SubscriberInitExt,
};

use crate::{
    config::{LogFormat, LogLevel, Settings},
    engine::FAILURE_LOG,
    model::printable,
    process::stderr::{self, Stderr},
};

const REDRAWS_A_SECOND: u8 = 20;

/// The progress bars, which are drawn only if standard error is a terminal.
pub static BARS: LazyLock<Bars> = LazyLock::new(|| {
    let terminal = Term::read_write_pair(io::stdin(), Terminal);
    Bars(MultiProgress::with_draw_target(ProgressDrawTarget::term(terminal, REDRAWS_A_SECOND)))
});

pub struct Bars(MultiProgress);

impl Bars {
    pub fn add(&self, bar: ProgressBar) -> ProgressBar {
        self.0.add(bar)
    }

    pub fn is_hidden(&self) -> bool {
        self.0.is_hidden()
    }

    /// Waits for the bars to be erased, or the erasing could hit what standard output prints next.
    pub fn clear(&self) -> io::Result<()> {
        self.0.clear().map(|()| stderr::flush())
    }
}

/// Draws through the log's queue, since a terminal blocks its writers too, as after Ctrl-S.
#[derive(Debug)]
struct Terminal;

impl io::Write for Terminal {
    fn write(&mut self, drawing: &[u8]) -> io::Result<usize> {
        // Redraws must not crowd out log lines.
        if stderr::is_backed_up() { Ok(drawing.len()) } else { Stderr.write(drawing) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsRawFd for Terminal {
    fn as_raw_fd(&self) -> RawFd {
        io::stderr().as_raw_fd()
    }
}

struct AboveBars;

impl io::Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BARS.0.suspend(|| Stderr.write(line))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Who reads the log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// Wants a record.
    Operator,
    /// Watches another program, which may not hear of a failure, and wants progress.
    Bystander,
    /// Watches poolshim itself, which ends with a failure as its error.
    Caller,
}

pub fn start(settings: &Settings, reader: Reader) {
    let is_brief = settings.log_format == LogFormat::Text && reader != Reader::Operator;
    let level = match settings.log_level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(|| AboveBars).with_target(false);
    let lines = match settings.log_format {
        LogFormat::Text if is_brief => lines.event_format(Brief).boxed(),
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let failures = if is_brief && reader == Reader::Caller { LevelFilter::OFF } else { level };
    // Libraries stay silent: their debug output can hold headers.
    let targets = Targets::new().with_target("poolshim", level).with_target(FAILURE_LOG, failures);
    tracing_subscriber::registry().with(lines).with(targets).init();
}

/// Such as `poolshim: step: web: delete the old pool`.
struct Brief;

impl<S, N> FormatEvent<S, N> for Brief
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut words = Words::default();
        event.record(&mut words);
        let level = match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            _ => "",
        };
        let facts = if words.facts.is_empty() { String::new() } else { format!(" ({})", words.facts.join(" ")) };
        writeln!(writer, "poolshim: {level}{}", printable(&format!("{}{facts}{}", words.message, words.prose)))
    }
}

#[derive(Default)]
struct Words {
    message: String,
    facts: Vec<String>,
    prose: String,
}

impl Visit for Words {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => value.clone_into(&mut self.message),
            "step" | "summary" | "reason" | "change" | "advice" => self.prose.extend([": ", value]),
            // These are in the journal, for those who need them.
            "request_id" | "pool_id" | "operation" => {}
            _ => self.facts.push(value.to_owned()),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
