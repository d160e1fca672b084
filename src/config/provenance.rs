//! Where each setting came from, for errors that are found after loading.

use figment::{
    Figment,
    value::{Tag, Value},
};
use indexmap::IndexSet;

use crate::model::quoted;

/// The merged layers, in which figment has tagged each value with its source.
#[derive(Clone, Debug, Default)]
pub struct Provenance(pub(super) Figment);

impl Provenance {
    /// Names a setting or table, with whatever set it.
    pub fn cite(&self, key: &str) -> String {
        let tags = self.0.find_value("").map_or_default(|root| tags_below(&root, &format!("{key}.")));
        let sources: IndexSet<_> = tags.into_iter().filter_map(|tag| Some(&*self.0.get_metadata(tag)?.name)).collect();
        if sources.is_empty() {
            return format!("{} (left at its default)", quoted(key));
        }
        format!("{} (from {})", quoted(key), Vec::from_iter(sources).join(" and "))
    }
}

/// Settings with the same values are equal, wherever the values came from.
impl PartialEq for Provenance {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// `path` ends with a dot. It is not split at dots, because a cloud's name may have one.
fn tags_below(value: &Value, path: &str) -> Vec<Tag> {
    let Some(table) = value.as_dict().filter(|table| !table.is_empty()) else {
        return Vec::from_iter(path.is_empty().then(|| value.tag()));
    };
    let rest = |key: &str| if path.is_empty() { Some(path) } else { path.strip_prefix(key)?.strip_prefix('.') };
    table.iter().filter_map(|(key, inner)| Some(tags_below(inner, rest(key)?))).flatten().collect()
}
