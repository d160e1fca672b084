//! Where each setting came from, for errors that are found after loading.

use std::collections::BTreeMap;

use figment::value::{Dict, Value};
use indexmap::IndexSet;

use crate::model::quoted;

/// From dotted keys to words such as "the variable `POOLSHIM_STATE_DIR`".
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Provenance(BTreeMap<String, String>);

impl Provenance {
    pub fn note(&mut self, key: &str, source: &str) {
        self.0.insert(key.to_owned(), source.to_owned());
    }

    pub(super) fn note_all(&mut self, prefix: &str, values: &Dict, source: &str) {
        for (key, value) in values {
            match value {
                Value::Dict(_, inner) if !inner.is_empty() => self.note_all(&format!("{prefix}{key}."), inner, source),
                _ => self.note(&format!("{prefix}{key}"), source),
            }
        }
    }

    /// A setting or table, with whatever set it.
    pub fn cite(&self, key: &str) -> String {
        let is_within = |set: &str| set.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let sources: IndexSet<_> = self.0.iter().filter(|(set, _)| is_within(set)).map(|(_, from)| &**from).collect();
        if sources.is_empty() {
            return format!("{} (left at its default)", quoted(key));
        }
        format!("{} (from {})", quoted(key), Vec::from_iter(sources).join(" and "))
    }
}
