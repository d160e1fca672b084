//! What a list of pools means: which are temporary, and which the client is shown. Pure.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::port::{Port, same_size};
use crate::{
    engine::{Billed, Leftover, LeftoverKind},
    model::{ListedPool, Malformed, Object, is_blank, quoted},
};

pub use crate::backends::temporary::{TEMPORARY_PREFIX, is_temporary, temporary_name};

pub fn has_temporary(pools: &[ListedPool]) -> bool {
    pools.iter().any(|pool| is_temporary(pool.name()))
}

/// Whether a response could contain a temporary pool, without parsing it.
pub fn appears_in(body: &[u8]) -> bool {
    memchr::memmem::find(body, format!("\"{TEMPORARY_PREFIX}").as_bytes()).is_some()
}

pub fn by_name(pools: &[ListedPool]) -> HashMap<&str, &ListedPool> {
    pools.iter().map(|pool| (pool.name(), pool)).collect()
}

/// The temporary pool of the pool with this name.
pub fn temporary_of<'a>(pools: &HashMap<&str, &'a ListedPool>, name: &str) -> Option<&'a ListedPool> {
    pools.get(temporary_name(name).as_str()).copied()
}

/// The pool of this name, or else its temporary one, which stands for it halfway through a move.
pub fn standing_for<'a>(pools: &HashMap<&str, &'a ListedPool>, name: &str) -> Option<&'a ListedPool> {
    pools.get(name).copied().or_else(|| temporary_of(pools, name))
}

/// The pools, less temporary ones that stand beside their own.
pub fn without_temporary(mut pools: Vec<ListedPool>) -> Vec<ListedPool> {
    let temporary: HashSet<_> = pools.iter().map(|pool| temporary_name(pool.name())).collect();
    pools.retain(|pool| !temporary.contains(pool.name()));
    pools
}

/// A request's pools. Names must be unique. A client that was shown a temporary pool may list it to
/// empty it. If it asks for nodes there, the pool may be its user's, and must not be taken for poolshim's.
pub fn requested<P: Port>(entries: Vec<Object>) -> Result<Vec<ListedPool>, Malformed> {
    let (mut names, mut pools) = (HashSet::new(), Vec::new());
    for entry in entries {
        if let Some(name) = names.replace(entry.require::<String>("name")?) {
            return Err(Malformed(format!("pool {} is listed twice", quoted(&name))));
        }
        pools.push(ListedPool::parse(entry, P::COUNT)?);
    }
    let listed = by_name(&pools);
    match pools.iter().find(|pool| temporary_of(&listed, pool.name()).is_some_and(|claim| claim.count() > 0)) {
        Some(pool) => Err(Malformed(reserved(pool.name()))),
        None => Ok(without_temporary(pools)),
    }
}

/// Why no pool of the user's may have this pool's temporary name.
pub fn reserved(pool: &str) -> String {
    format!(
        "the name `{}` is reserved for replacing pool {}; leave that pool out, or rename it if it is yours",
        temporary_name(pool),
        quoted(pool)
    )
}

/// The pools that a client sees while no operation runs. An unfinished change reads as not done: by the
/// old pool while that stands, and afterwards by the temporary one, as a pool too many.
///
/// A pool that was emptied for the move shows the temporary pool's count. A client that sent its
/// zero back would lose every node.
pub fn shown_at_rest<P: Port>(pools: &[ListedPool]) -> Vec<ListedPool> {
    let (live, real) = (by_name(pools), by_temporary_name(pools));
    let is_shown = |pool: &&ListedPool| real.get(pool.name()).is_none_or(|real| same_size::<P>(real, pool));
    let show = |pool: &ListedPool| match temporary_of(&live, pool.name()) {
        Some(temporary) if pool.count() == 0 => pool.with_count(temporary.count()),
        _ => pool.clone(),
    };
    pools.iter().filter(is_shown).map(show).collect()
}

fn by_temporary_name(pools: &[ListedPool]) -> HashMap<String, &ListedPool> {
    pools.iter().map(|pool| (temporary_name(pool.name()), pool)).collect()
}

/// Whether a field is one that no cloud respells, so that a write to it can be read back.
pub fn is_read_back<P: Port>(field: &str) -> bool {
    P::is_size(field) || [P::COUNT, "labels", "taints"].contains(&field)
}

/// The state of the pool with this `name`, or its absence, in a form that differs only when the pool does.
pub fn state_of<P: Port>(name: &str, pool: Option<&ListedPool>) -> String {
    let fields = |pool: &ListedPool| -> BTreeMap<_, _> {
        let values = pool
            .fields()
            .keys()
            .filter(|field| is_read_back::<P>(field))
            .map(|field| (field.to_owned(), pool.value(field)));
        let spelt = |value: Value| value.as_f64().map_or_else(|| value.to_string(), |number| number.to_string());
        values.filter(|(_, value)| !is_blank(value)).map(|(field, value)| (field, spelt(value))).collect()
    };
    format!("{name:?} {:?}", pool.map(fields))
}

/// The replacements that the cluster's temporary pools tell of.
pub fn leftovers<P: Port>(cluster: &str, pools: &[ListedPool]) -> Vec<Leftover> {
    let real = by_temporary_name(pools);
    let leftover = |temporary: &ListedPool| {
        let real = real.get(temporary.name()).copied();
        let subject =
            real.map_or_else(|| "a pool that is gone".to_owned(), |real| format!("pool {}", quoted(real.name())));
        let members = || real.into_iter().chain([temporary]);
        let billed = |pool: &ListedPool| Billed {
            pool: pool.name().to_owned(),
            nodes: pool.count(),
            size: P::describe_size(pool),
        };
        Leftover {
            cluster: cluster.to_owned(),
            pool: real.map(|real| real.name().to_owned()),
            name: real.unwrap_or(temporary).name().to_owned(),
            kind: LeftoverKind::Unfinished { ids: members().map(|pool| pool.name().to_owned()).collect() },
            summary: format!("replace {subject}, by way of pool `{}`", temporary.name()),
            billed: members().map(billed).collect(),
        }
    };
    pools.iter().filter(|pool| is_temporary(pool.name())).map(leftover).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' clusters may carry this name: it never changes.
    #[test]
    fn format_1_derives_the_temporary_name_to_the_letter() {
        assert_eq!(temporary_name("pool1"), "shim2fb4dbf59739");
        assert!(is_temporary("shim2fb4dbf59739") && !is_temporary("shimmer"));
    }
}
