//! What to do with an update of a cluster's parameters. Pure.
//!
//! Refusals are terse because the Python client cuts an error at 256 characters.

use std::collections::HashSet;

use super::{
    service::{Parameters, Service},
    template::{Template, Templates},
};
use crate::{
    clouds::common::detour::{self, by_name, name_of},
    model::{Code, Object, Problem, alike, is_blank, quoted, shown},
};

/// Whether a field describes a pool's machines, so that changing it is a resize.
pub fn is_size(field: &str) -> bool {
    !matches!(field, "name" | "count" | "labels" | "taints")
}

/// The first of the fields that `wanted` gives, and `matters`, in which it differs.
fn difference<'a>(live: &Object, wanted: &'a Object, matters: impl Fn(&str) -> bool) -> Option<&'a str> {
    wanted.keys().find(|field| matters(field) && wanted.has(field) && !alike(&live.value(field), &wanted.value(field)))
}

pub fn same_size(live: &Object, wanted: &Object) -> bool {
    difference(live, wanted, is_size).is_none()
}

/// Whether `live` can become `wanted` without being replaced.
pub fn same_shape(template: &Template, live: &Object, wanted: &Object) -> bool {
    difference(live, wanted, |field| field != "name" && template.is_immutable_in_a_pool(field)).is_none()
}

/// The live pools that need replacing, each with what is wanted of it.
pub fn reshaped<'a>(live: &'a [Object], wanted: &'a [Object], template: &Template) -> Vec<(&'a Object, &'a Object)> {
    let live = by_name(live);
    let pairs = wanted.iter().filter_map(|wanted| Some((*live.get(&name_of(wanted))?, wanted)));
    pairs.filter(|(live, wanted)| !same_shape(template, live, wanted)).collect()
}

/// The live pools that are left out. A temporary pool is its own pool's business, for as long as that is wanted.
pub fn removed(live: &[Object], wanted: &[Object]) -> Vec<Object> {
    let kept: HashSet<_> = wanted.iter().map(name_of).flat_map(|name| [detour::temporary_name(&name), name]).collect();
    live.iter().filter(|pool| !kept.contains(&name_of(pool))).cloned().collect()
}

/// The wanted pools that are new, and not merely halfway through a move.
pub fn added(live: &[Object], wanted: &[Object]) -> Vec<Object> {
    let live = by_name(live);
    wanted.iter().filter(|pool| detour::standing_for(&live, &name_of(pool)).is_none()).cloned().collect()
}

/// The live pools with the wanted changes that need no replacement and take no node away.
pub fn grown(live: &[Object], wanted: &[Object], template: &Template) -> Vec<Object> {
    let wanted = by_name(wanted);
    let grow = |pool: &Object| match wanted.get(&name_of(pool)).filter(|wanted| same_shape(template, pool, wanted)) {
        Some(wanted) => {
            Object::clone(wanted).with("count", wanted.whole_number("count").max(pool.whole_number("count")))
        }
        None => pool.clone(),
    };
    live.iter().map(grow).collect()
}

/// The wanted pools, with what they leave open as it is now.
pub fn completed(live: &[Object], wanted: &[Object]) -> Vec<Object> {
    let live = by_name(live);
    let complete = |pool: &Object| {
        let mut whole = detour::standing_for(&live, &name_of(pool)).cloned().unwrap_or_default();
        whole.overlay(pool.filtered(|_| true));
        whole
    };
    wanted.iter().map(complete).collect()
}

/// The lists on the way from `live` to `wanted`, each with one kind of change, in an order that adds
/// capacity before it removes any. The cloud refuses a count with a resize, and may refuse other pairs.
pub fn stages(live: &[Object], wanted: &[Object]) -> Vec<(&'static str, Vec<Object>)> {
    let (before, after) = (by_name(live), by_name(wanted));
    let mut pools = live.to_vec();
    let mut stages = Vec::new();
    pools.extend(wanted.iter().filter(|pool| !before.contains_key(&name_of(pool))).cloned());
    if pools.len() > live.len() {
        stages.push(("add pools", pools.clone()));
    }
    for (stage, matters) in [("resize pools", is_size as fn(&str) -> bool), ("change counts", |field| field == "count")]
    {
        let mut changed = false;
        for pool in &mut pools {
            if let Some(wanted) = after.get(&name_of(pool)).filter(|wanted| difference(pool, wanted, matters).is_some())
            {
                pool.overlay(wanted.filtered(matters));
                changed = true;
            }
        }
        stages.extend(changed.then(|| (stage, pools.clone())));
    }
    if pools.len() > wanted.len() {
        stages.push(("remove pools", wanted.to_vec()));
    }
    stages
}

/// Whether an update leaves the service as it is, apart from its pools. `wanted` are the `body`'s parameters.
pub fn changes_only_pools(service: &Service, body: &Object, wanted: &Parameters) -> bool {
    difference(&service.raw, body, |field| field != "parameters").is_none()
        && difference(&service.parameters.raw, &wanted.raw, |field| field != "pools").is_none()
}

/// Refuses a change to an immutable parameter, and names a template that allows it if there is one.
pub fn check_parameters(
    live: &Parameters,
    wanted: &Parameters,
    template: &Template,
    all: &Templates,
) -> Result<(), Problem> {
    let is_fixed = |key: &str| key != "pools" && template.is_immutable(key) && live.raw.has(key);
    let Some(key) = difference(&live.raw, &wanted.raw, is_fixed) else { return Ok(()) };
    let is_secret = ["secret", "password", "token", "_key"].iter().any(|word| key.contains(word));
    let values = if is_secret {
        String::new()
    } else {
        format!(" from {} to {}", shown(&live.raw.value(key)), shown(&wanted.raw.value(key)))
    };
    let kind = if template.has_pool_list() { "" } else { "one-pool " };
    let refusal = Problem::refusal(
        Code::Immutable,
        format!("{} cannot change{values} on {kind}template {}", quoted(key), template.version()),
    );
    Err(refusal.and(match all.way_out(template, key) {
        Some((id, version)) => format!("Move to template {id} ({version}) first, then apply again"),
        None => "Restore it, or move the workloads to a new cluster; `-replace` would destroy this one".to_owned(),
    }))
}

/// Refuses what would fail or lose data halfway. Returns the first replacement, in words, if there is one.
pub fn check_pools(live: &[Object], wanted: &[Object], template: &Template) -> Result<Option<String>, Problem> {
    let (live, mut first) = (by_name(live), None);
    for pool in wanted {
        let (before, name) = (live.get(&name_of(pool)), quoted(&name_of(pool)));
        let is_new = |field: &&str| before.is_none_or(|before| !alike(&before.value(field), &pool.value(field)));
        if let Some((field, rule)) =
            pool.keys().filter(is_new).find_map(|field| Some((field, template.unmet_rule(field, &pool.value(field))?)))
        {
            let reason =
                format!("{} is {} in pool {name}, and must be {rule}", quoted(field), shown(&pool.value(field)));
            return Err(Problem::refusal(Code::InvalidChange, reason));
        }
        let is_fixed = |field: &str| field != "name" && template.is_immutable_in_a_pool(field);
        let Some((before, field)) = before.and_then(|before| Some((before, difference(before, pool, is_fixed)?)))
        else {
            continue;
        };
        if !is_blank(&before.value("rocket_storage")) {
            let reason = format!(
                "a new {} means replacing pool {name}, which would lose the data on its rocket storage",
                quoted(field)
            );
            return Err(Problem::refusal(Code::WouldLoseData, reason)
                .and("Add a new pool, move the data, then remove this one"));
        }
        first.get_or_insert_with(|| {
            format!(
                "change the {field} of pool {name} from {} to {}",
                shown(&before.value(field)),
                shown(&pool.value(field))
            )
        });
    }
    Ok(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pools(text: &str) -> Vec<Object> {
        serde_json::from_str(text).unwrap()
    }

    #[test]
    fn each_stage_makes_one_kind_of_change_and_removal_comes_last() {
        let live = pools(r#"[{"name":"a","count":1,"ram":2},{"name":"b","count":1}]"#);
        let wanted = pools(r#"[{"name":"a","count":2,"ram":4},{"name":"c","count":1}]"#);
        let lists: Vec<_> =
            stages(&live, &wanted).iter().map(|(_, pools)| serde_json::to_string(pools).unwrap()).collect();
        let with_a = |a| format!(r#"[{{"name":"a",{a}}},{{"name":"b","count":1}},{{"name":"c","count":1}}]"#);
        assert_eq!(lists[..3], [r#""count":1,"ram":2"#, r#""count":1,"ram":4"#, r#""count":2,"ram":4"#].map(with_a));
        assert_eq!(lists[3..], [serde_json::to_string(&wanted).unwrap()]);
    }

    #[test]
    fn values_are_compared_and_not_their_spelling() {
        let live = pools(r#"[{"name":"a","count":1,"storage":30}]"#);
        assert!(stages(&live, &pools(r#"[{"storage":30.0,"rocket_storage":0,"count":1,"name":"a"}]"#)).is_empty());
    }
}
