//! Prints operations and held deletes.

use std::io::{self, Write};

use comfy_table::{Table, presets};

use crate::{
    engine::{Entry, State},
    text::printable,
};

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
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(["STATE", "SINCE", "CLOUD", "CLUSTER", "POOL", "WHAT"]);
    for entry in entries {
        let since = entry.since.map_or_else(|| "-".to_owned(), |since| format!("{since:.0}"));
        let what = match entry.reason.as_ref().filter(|_| entry.state != State::Superseded) {
            Some(reason) if reason.contains(&entry.summary) => reason.clone(),
            Some(reason) => format!("{}: {reason}", entry.summary),
            None => entry.summary.clone(),
        };
        let pool = entry.pool.as_deref().unwrap_or("-");
        table.add_row([entry.state.into(), since.as_str(), &entry.cloud, &entry.cluster, pool, &what].map(printable));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
