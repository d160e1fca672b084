//! Prints operations and held deletes.

use std::io::{self, Write};

use comfy_table::{Table, presets};

use crate::{
    engine::{Entry, Journal, RecordedStep, State, describe_billed},
    model::printable,
};

/// Enough of an id to name it by.
const ID_SHOWN: usize = 8;

#[derive(serde::Serialize)]
struct Detailed {
    #[serde(flatten)]
    entry: Entry,
    steps: Vec<RecordedStep>,
}

/// Each entry with its steps.
pub async fn show(journal: &Journal, entries: Vec<Entry>, json: bool) -> anyhow::Result<()> {
    let mut all = Vec::new();
    for entry in entries {
        all.push(Detailed { steps: journal.steps(entry.id.as_deref().unwrap_or_default()).await?, entry });
    }
    let mut output = io::stdout();
    if json || all.is_empty() {
        return Ok(writeln!(
            output,
            "{}",
            if json { serde_json::to_string_pretty(&all)? } else { "settled".to_owned() }
        )?);
    }
    for Detailed { entry, steps } in all {
        writeln!(output, "{}\n", table(&[entry]))?;
        let row = |step: RecordedStep| [time(step.at), step.request_id.unwrap_or_else(|| "-".to_owned()), step.step];
        if !steps.is_empty() {
            writeln!(output, "{}\n", columns(["TIME", "REQUEST ID", "STEP"], steps.into_iter().map(row)))?;
        }
    }
    Ok(())
}

pub fn print(entries: &[Entry], json: bool, if_empty: &str) -> anyhow::Result<()> {
    let text = if json {
        serde_json::to_string_pretty(entries)?
    } else if entries.is_empty() {
        if_empty.to_owned()
    } else {
        table(entries)
    };
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn table(entries: &[Entry]) -> String {
    let row = |entry: &Entry| {
        let mut what = match entry.reason.as_ref().filter(|_| entry.state != State::Superseded) {
            Some(reason) if reason.contains(&entry.summary) => reason.clone(),
            Some(reason) => format!("{}: {reason}", entry.summary),
            None => entry.summary.clone(),
        };
        if !entry.billed.is_empty() {
            what = format!("{what}. Billed now: {}", describe_billed(&entry.billed));
        }
        let id = entry.id.as_ref().map_or_else(|| "-".to_owned(), |id| id.chars().take(ID_SHOWN).collect());
        let (state, pool): (&str, _) = (entry.state.into(), entry.pool.clone().unwrap_or_else(|| "-".to_owned()));
        [state.to_owned(), time(entry.since), entry.cloud.clone(), entry.cluster.clone(), pool, id, what]
    };
    columns(["STATE", "SINCE", "CLOUD", "CLUSTER", "POOL", "ID", "WHAT"], entries.iter().map(row))
}

fn time(time: Option<jiff::Timestamp>) -> String {
    time.map_or_else(|| "-".to_owned(), |time| format!("{time:.0}"))
}

fn columns<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
