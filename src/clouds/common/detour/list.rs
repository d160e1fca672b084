//! What a list of pools means: which are temporary, which are shown, and what a request makes of it. Pure.

use std::collections::{HashMap, HashSet};

use crate::{
    clouds::PoolSummary,
    engine::{Billed, Leftover, LeftoverKind},
    model::{Malformed, Object, alike, hex, quoted},
};

const TEMPORARY_PREFIX: &str = "shim";
const DIGEST_BYTES: usize = 6;

/// Letters and digits that do not contain the real name: some controllers match machines to pools
/// by prefix or substring.
pub fn temporary_name(pool: &str) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, pool.as_bytes());
    format!("{TEMPORARY_PREFIX}{}", hex(&digest.as_ref()[..DIGEST_BYTES]))
}

pub fn is_temporary(name: &str) -> bool {
    let is_digest =
        |digest: &str| digest.len() == 2 * DIGEST_BYTES && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.strip_prefix(TEMPORARY_PREFIX).is_some_and(is_digest)
}

pub fn has_temporary(pools: &[Object]) -> bool {
    pools.iter().any(|pool| is_temporary(&name_of(pool)))
}

/// Whether a response could contain a temporary pool, without parsing it.
pub fn appears_in(body: &[u8]) -> bool {
    memchr::memmem::find(body, format!("\"{TEMPORARY_PREFIX}").as_bytes()).is_some()
}

pub fn name_of(pool: &Object) -> String {
    pool.get("name").ok().flatten().unwrap_or_default()
}

pub fn by_name(pools: &[Object]) -> HashMap<String, &Object> {
    pools.iter().map(|pool| (name_of(pool), pool)).collect()
}

/// The pool of this name, or else its temporary one, which stands for it halfway through a move.
pub fn standing_for<'a>(pools: &HashMap<String, &'a Object>, name: &str) -> Option<&'a Object> {
    pools.get(name).or_else(|| pools.get(&temporary_name(name))).copied()
}

/// The pools, less temporary ones that stand beside their own.
pub fn without_temporary(mut pools: Vec<Object>) -> Vec<Object> {
    let temporary: HashSet<_> = pools.iter().map(|pool| temporary_name(&name_of(pool))).collect();
    pools.retain(|pool| !temporary.contains(&name_of(pool)));
    pools
}

/// A request's pools. Names must be unique. A client that was shown a temporary pool may list it to
/// empty it. If it asks for nodes there, the pool may be its user's, and must not be taken for ours.
pub fn requested(pools: Vec<Object>, count: &str) -> Result<Vec<Object>, Malformed> {
    let mut names = HashSet::new();
    for pool in &pools {
        if let Some(name) = names.replace(pool.require::<String>("name")?) {
            return Err(Malformed(format!("pool {} is listed twice", quoted(&name))));
        }
    }
    let listed = by_name(&pools);
    let has_claim = |name: &String| listed.get(&temporary_name(name)).is_some_and(|pool| pool.whole_number(count) > 0);
    match pools.iter().map(name_of).find(has_claim) {
        Some(name) => Err(Malformed(reserved(&name))),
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

/// The pools that a client sees when no operation says otherwise. An unfinished change reads as not
/// done: by the old pool while that stands, and afterwards by the temporary one, as a pool too many.
///
/// A pool that was emptied for the move shows the temporary pool's `count`. A client that sent its
/// zero back would lose every node.
pub fn shown(pools: &[Object], count: &str, same_shape: impl Fn(&Object, &Object) -> bool) -> Vec<Object> {
    let (live, real): (_, HashMap<_, _>) =
        (by_name(pools), pools.iter().map(|pool| (temporary_name(&name_of(pool)), pool)).collect());
    let is_shown = |pool: &&Object| real.get(&name_of(pool)).is_none_or(|real| same_shape(real, pool));
    let show = |pool: &Object| match live.get(&temporary_name(&name_of(pool))) {
        Some(temporary) if pool.whole_number(count) == 0 => pool.clone().with(count, temporary.whole_number(count)),
        _ => pool.clone(),
    };
    pools.iter().filter(is_shown).map(show).collect()
}

/// The temporary pool that waits unseen to take over from this one. A resume goes by its fields.
pub fn hidden_successor<'a>(
    pools: &'a [Object],
    name: &str,
    count: &str,
    same_shape: impl Fn(&Object, &Object) -> bool,
) -> Option<&'a Object> {
    let live = by_name(pools);
    let (real, temporary) = (live.get(name)?, live.get(&temporary_name(name))?);
    (temporary.whole_number(count) > 0 && !same_shape(real, temporary)).then_some(*temporary)
}

/// Whether one of the `wanted` pools is on its way through a temporary one.
pub fn is_unfinished(live: &[Object], wanted: &[Object]) -> bool {
    let live = by_name(live);
    wanted.iter().any(|pool| live.contains_key(&temporary_name(&name_of(pool))))
}

/// Whether the request `decides` a pool whose temporary one has nodes, which must go either way.
pub fn resumes_drain(live: &[Object], wanted: &[Object], count: &str, decides: impl Fn(&str) -> bool) -> bool {
    let live = by_name(live);
    let has_nodes = |name: &String| live.get(&temporary_name(name)).is_some_and(|pool| pool.whole_number(count) > 0);
    wanted.iter().map(name_of).any(|name| has_nodes(&name) && decides(&name))
}

/// `count` and `same_shape` are as for [`shown`]. A temporary pool whose own is gone stands for itself.
pub fn summaries(pools: &[Object], count: &str, same_shape: impl Fn(&Object, &Object) -> bool) -> Vec<PoolSummary> {
    let live = by_name(pools);
    let fields = |pool: &Object| pool.without(|field| field == "name");
    let summary = |pool: &Object| {
        let (name, has_nodes) = (name_of(pool), |pool: &&Object| pool.whole_number(count) > 0);
        let temporary = if is_temporary(&name) { Some(pool) } else { live.get(&temporary_name(&name)).copied() };
        let (original, successor) = match temporary {
            Some(temporary) if same_shape(pool, temporary) => (None, Some(pool).filter(has_nodes)),
            _ => (Some(pool).filter(has_nodes), temporary.filter(has_nodes)),
        };
        PoolSummary {
            ids: vec![name.clone()],
            name,
            is_settled: temporary.is_none(),
            fields: fields(pool),
            original: original.map(fields),
            successor: successor.map(fields),
        }
    };
    without_temporary(pools.to_vec()).iter().map(summary).collect()
}

/// `size` gives a pool's node size, for people.
pub fn leftovers(cluster: &str, pools: &[Object], count: &str, size: fn(&Object) -> String) -> Vec<Leftover> {
    let live = by_name(pools);
    let billed = |name: &String| {
        Some(Billed { pool: name.clone(), nodes: live.get(name)?.whole_number(count), size: size(live[name]) })
    };
    let names: Vec<_> = pools.iter().map(name_of).collect();
    let real: HashMap<_, _> = names.iter().map(|name| (temporary_name(name), name)).collect();
    let leftover = |temporary: &String| {
        let pool = real.get(temporary).map(|name| (*name).clone());
        let subject =
            pool.as_ref().map_or_else(|| "a pool that is gone".to_owned(), |name| format!("pool {}", quoted(name)));
        let summary = format!("replace {subject}, by way of pool `{temporary}`");
        // Operations here are about the whole document, and name no pool.
        Leftover {
            cluster: cluster.to_owned(),
            name: pool.clone().unwrap_or_default(),
            billed: pool.iter().chain([temporary]).filter_map(billed).collect(),
            pool,
            kind: LeftoverKind::Unfinished { ids: Vec::new() },
            summary,
        }
    };
    names.iter().filter(|name| is_temporary(name)).map(leftover).collect()
}

/// The `wanted` list, with what others have changed since `start` and the request does not.
/// Replacing takes long, and an autoscaler does not wait for it.
pub fn rebased(start: &[Object], wanted: &[Object], now: &[Object]) -> Vec<Object> {
    let (before, asked, live) = (by_name(start), by_name(wanted), by_name(now));
    let rebase = |pool: &Object| {
        let (mut pool, name) = (pool.clone(), name_of(pool));
        if let (Some(before), Some(live)) = (before.get(&name), live.get(&name)) {
            let is_as_before = |other: &Object, field: &str| alike(&before.value(field), &other.value(field));
            pool.overlay(live.filtered(|field| is_as_before(&pool, field) && !is_as_before(live, field)));
        }
        pool
    };
    let is_new = |pool: &&Object| !before.contains_key(&name_of(pool)) && !asked.contains_key(&name_of(pool));
    wanted.iter().map(rebase).chain(now.iter().filter(is_new).cloned()).collect()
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
