//! Prints operations and held deletes, each as a few labelled lines that fit the terminal.

use std::io::{self, Write};

use jiff::Timestamp;
use serde::Serialize;

use super::next::{Command, Flags, next_commands};
use crate::{
    engine::{Entry, Journal, RecordedStep, State, describe_billed},
    model::{listed, printable, quoted},
};

/// Enough of an id to name it by.
const ID_SHOWN: usize = 8;
/// For a pipe or a log too.
const USUAL_WIDTH: usize = 80;
const NARROWEST: usize = 40;
const INDENT: usize = 14;

pub struct Report {
    pub json: bool,
    pub flags: Flags,
}

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    entry: &'a Entry,
    next: Vec<Command>,
    #[serde(skip_serializing_if = "Option::is_none")]
    steps: Option<Vec<RecordedStep>>,
}

impl Report {
    pub fn print(&self, entries: &[Entry], if_empty: &str) -> anyhow::Result<()> {
        self.write(&entries.iter().map(|entry| self.shown(entry, None)).collect::<Vec<_>>(), if_empty)
    }

    /// Each entry with the steps that the journal has of it.
    pub async fn print_with_steps(&self, journal: &Journal, entries: &[Entry]) -> anyhow::Result<()> {
        let mut all = Vec::new();
        for entry in entries {
            all.push(self.shown(entry, Some(journal.steps(entry.id.as_deref().unwrap_or_default()).await?)));
        }
        self.write(&all, "settled")
    }

    fn shown<'a>(&self, entry: &'a Entry, steps: Option<Vec<RecordedStep>>) -> Shown<'a> {
        Shown { entry, next: next_commands(entry, &self.flags), steps }
    }

    fn write(&self, all: &[Shown], if_empty: &str) -> anyhow::Result<()> {
        let columns = console::Term::stdout().size_checked().map_or(USUAL_WIDTH, |(_, columns)| columns.into());
        let (width, now) = (columns.max(NARROWEST), Timestamp::now());
        let text = if self.json {
            serde_json::to_string_pretty(all)?
        } else if all.is_empty() {
            textwrap::fill(if_empty, width)
        } else {
            all.iter().map(|shown| lines(shown, now, width).join("\n")).collect::<Vec<_>>().join("\n\n")
        };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}

fn lines(Shown { entry, next, steps }: &Shown, now: Timestamp, width: usize) -> Vec<String> {
    let label = |label: &str| format!("  {label:<0$}", INDENT - 2);
    let rest = label("");
    // A name or an id stays whole, so that it can be copied.
    let wrap = |first: &str, text: &str| {
        let options = textwrap::Options::new(width).initial_indent(first).subsequent_indent(&rest).break_words(false);
        textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation))
    };
    let mut lines = vec![wrap("", &heading(entry))];
    lines.extend(facts(entry, now).into_iter().map(|(name, text)| wrap(&label(name), &text)));
    for RecordedStep { at, step, request_id, .. } in steps.iter().flatten() {
        let at = at.map_or_default(|at| format!("{}Z", at.strftime("%T")));
        let request = request_id.as_ref().map_or_default(|id| format!(" (request {id})"));
        lines.push(wrap(&label(&at), &format!("{step}{request}")));
    }
    lines.extend(next.iter().map(|next| format!("{}{}", label(next.purpose), printable(&next.command))));
    lines
}

fn heading(entry: &Entry) -> String {
    let (state, cluster): (&str, _) = (entry.state.into(), entry.cluster_name.as_ref().unwrap_or(&entry.cluster));
    let pool = entry.pool_name.as_ref().or(entry.pool.as_ref()).filter(|pool| !pool.is_empty());
    let pool = pool.map_or_default(|pool| format!("pool {} of ", quoted(pool)));
    format!("{state}: {pool}cluster {} on {}", quoted(cluster), entry.cloud)
}

fn facts(entry: &Entry, now: Timestamp) -> Vec<(&'static str, String)> {
    let is_open = matches!(entry.state, State::Running | State::Parked);
    let started = entry.since.map(|since| {
        let id =
            entry.id.as_ref().map(|id| format!(", as operation {}", id.chars().take(ID_SHOWN).collect::<String>()));
        format!("{since:.0} ({}){}", ago(since, now), id.unwrap_or_default())
    });
    let runner = entry.runner.as_ref().map(|runner| match entry.renewed.filter(|_| is_open) {
        Some(renewed) => format!("{runner}, last heard from {}", ago(renewed, now)),
        None => runner.clone(),
    });
    let reason = entry.reason.as_ref().filter(|_| entry.state != State::Superseded);
    let reason = reason.map(|reason| reason.trim_start_matches(&format!("cannot {}: ", entry.summary)).to_owned());
    let cordoned = entry.cordoned.as_ref().map(|nodes| match nodes.len() {
        0 => "no nodes".to_owned(),
        1 => format!("1 node: {}", nodes[0]),
        count => format!("{count} nodes: {}", listed(nodes, ", ")),
    });
    let abort = entry
        .can_abort
        .filter(|_| !entry.needs_terraform)
        .map(|can| if can { "is still possible" } else { "is too late: the old pool is gone or going" });
    let all = [
        ("Change", Some(entry.summary.clone())),
        ("Started", started),
        ("Run by", runner),
        ("Step", entry.step.clone()),
        ("Reason", reason),
        ("Billed", (!entry.billed.is_empty()).then(|| describe_billed(&entry.billed))),
        ("Cordoned", cordoned),
        ("Abort", abort.map(str::to_owned)),
    ];
    all.into_iter().filter_map(|(name, text)| Some((name, text?))).collect()
}

/// In its largest unit only.
fn ago(then: Timestamp, now: Timestamp) -> String {
    let seconds = now.duration_since(then).as_secs().max(0).unsigned_abs();
    let exact = humantime::format_duration(std::time::Duration::from_secs(seconds)).to_string();
    format!("{} ago", exact.split(' ').next().unwrap_or_default())
}
