//! Makes one list of what the journal, the Leases and the marks each know. Pure.

use super::machines::Turns;
use crate::{
    engine::{Entry, Leftover, LeftoverKind, State},
    model::{Code, Problem, quoted},
};

/// `entries` are the journal's unsettled ones, and each of the `leftovers` comes with its cloud's name.
pub(super) fn merge(mut entries: Vec<Entry>, turns: &[Turns], leftovers: Vec<(&str, Leftover)>) -> Vec<Entry> {
    for running in turns.iter().flat_map(|turns| &turns.running) {
        // Another machine has taken up what this journal had parked.
        entries.retain(|entry| entry.state != State::Parked || !is_about_the_same(entry, running));
        match entries.iter_mut().find(|entry| entry.id == running.id) {
            Some(own) => (own.runner, own.renewed) = (running.runner.clone(), running.renewed),
            None => entries.push(running.clone()),
        }
    }
    for (cloud, leftover) in leftovers {
        if let Some(entry) = entries.iter_mut().find(|entry| describes(entry, &leftover)) {
            entry.billed.extend(leftover.billed);
            continue;
        }
        let mut parked = turns.iter().filter_map(Turns::last_writer).filter(|last| last.state == State::Parked);
        entries.push(match parked.find(|last| describes(last, &leftover)) {
            Some(last) => Entry { billed: leftover.billed, ..last.clone() },
            None => entry_of(cloud, leftover),
        });
    }
    entries
}

fn is_about_the_same(one: &Entry, other: &Entry) -> bool {
    one.cluster == other.cluster && one.pool_ids.iter().any(|id| other.concerns(id))
}

fn entry_of(cloud: &str, leftover: Leftover) -> Entry {
    let Leftover { cluster, pool, name, kind, summary, billed } = leftover;
    let pool_name = Some(name).filter(|name| pool.is_some() && !name.is_empty());
    let entry = Entry { pool_name, billed, ..Entry::unjournalled(State::Held, cloud, &cluster, pool, summary) };
    match kind {
        LeftoverKind::Held => entry,
        LeftoverKind::Unfinished { ids } => {
            let reason = Some("no poolshim that this one can see is working on it".to_owned());
            Entry { state: State::Parked, reason, pool_ids: ids, ..entry }
        }
    }
}

fn describes(entry: &Entry, leftover: &Leftover) -> bool {
    entry.cluster == leftover.cluster
        && match entry.state {
            State::Held => leftover.kind == LeftoverKind::Held && entry.pool == leftover.pool,
            _ => leftover.is_left_of(&entry.pool_ids),
        }
}

/// The id of the cluster that the user means. One that is gone can be named by the id that the
/// journal still has, to clear it.
pub fn identify(
    wanted: &str,
    listed: &[(String, String)],
    journalled: impl Iterator<Item = String>,
) -> Result<String, Problem> {
    let wanted = wanted.trim();
    let mut ids = listed.iter().map(|(id, _)| id.clone()).chain(journalled);
    if let Some(id) = ids.find(|id| id.eq_ignore_ascii_case(wanted)) {
        return Ok(id);
    }
    let named: Vec<_> = listed.iter().filter(|(_, name)| name == wanted).map(|(id, _)| id.as_str()).collect();
    let wanted = quoted(wanted);
    match named[..] {
        [id] => Ok(id.to_owned()),
        [] => {
            Err(Problem::new(Code::Missing, format!("these credentials show no cluster with the id or name {wanted}")))
        }
        _ => Err(Problem::new(Code::Changed, format!("several clusters are named {wanted}"))
            .hint(format!("Give one of their ids: {}", named.join(", ")))),
    }
}
