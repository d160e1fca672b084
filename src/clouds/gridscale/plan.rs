//! What gridscale allows an update to do. Pure.
//!
//! Refusals are terse because the Python client cuts an error at 256 characters.

use super::service::is_size;
use super::{
    service::COUNT,
    template::{Template, Templates},
};
use crate::{
    backends::listed::by_name,
    model::{Code, ListedPool, Object, Problem, alike, is_blank, quoted, shown},
};

/// The first of the fields that `wanted` gives, and that `matters`, in which it differs.
pub fn first_change<'a>(live: &Object, wanted: &'a Object, matters: impl Fn(&str) -> bool) -> Option<&'a str> {
    wanted.keys().find(|field| matters(field) && wanted.has(field) && !alike(&live.value(field), &wanted.value(field)))
}

/// The lists on the way from `live` to `wanted`, each with one kind of change, in an order that adds
/// capacity before it removes any. The cloud refuses a count with a resize, and may refuse other pairs.
pub fn stages(live: &[ListedPool], wanted: &[ListedPool]) -> Vec<(&'static str, Vec<ListedPool>)> {
    let (before, after) = (by_name(live), by_name(wanted));
    let (mut pools, mut stages) = (live.to_vec(), Vec::new());
    pools.extend(wanted.iter().filter(|pool| !before.contains_key(pool.name())).cloned());
    if pools.len() > live.len() {
        stages.push(("add pools", pools.clone()));
    }
    for (stage, matters) in [("resize pools", is_size as fn(&str) -> bool), ("change counts", |field| field == COUNT)] {
        let mut changed = false;
        for pool in &mut pools {
            let wanted = after.get(pool.name()).map(|wanted| wanted.fields());
            if let Some(wanted) = wanted.filter(|wanted| first_change(pool.fields(), wanted, matters).is_some()) {
                (*pool, changed) = (pool.overlaid(wanted.filtered(matters)), true);
            }
        }
        stages.extend(changed.then(|| (stage, pools.clone())));
    }
    if pools.len() > wanted.len() {
        stages.push(("remove pools", wanted.to_vec()));
    }
    stages
}

/// Refuses a change to an immutable parameter, and names a template that allows it if there is one.
pub fn check_parameters(live: &Object, wanted: &Object, template: &Template, all: &Templates) -> Result<(), Problem> {
    let is_fixed = |key: &str| key != "pools" && template.is_immutable(key) && live.has(key);
    let Some(key) = first_change(live, wanted, is_fixed) else { return Ok(()) };
    let is_secret = ["secret", "password", "token", "_key"].iter().any(|word| key.contains(word));
    let values = if is_secret {
        String::new()
    } else {
        format!(" from {} to {}", shown(&live.value(key)), shown(&wanted.value(key)))
    };
    let kind = if template.has_pool_list() { "" } else { "one-pool " };
    let reason = format!("{} cannot change{values} on {kind}template {}", quoted(key), template.version());
    Err(Problem::refusal(Code::Immutable, reason).hint(match all.way_out(template, key) {
        Some((id, version)) => format!("Move to template {id} ({version}) first, then apply again"),
        None => "Restore it, or move the workloads to a new cluster; `-replace` would destroy this one".to_owned(),
    }))
}

/// Refuses a new value that the template does not allow, which the cloud would do only halfway.
pub fn check_values(live: &[ListedPool], wanted: &[ListedPool], template: &Template) -> Result<(), Problem> {
    let live = by_name(live);
    for pool in wanted {
        let is_new =
            |field: &&str| live.get(pool.name()).is_none_or(|old| !alike(&old.value(field), &pool.value(field)));
        let mut new_fields = pool.fields().keys().filter(is_new);
        if let Some((field, rule)) =
            new_fields.find_map(|field| Some((field, template.unmet_rule(field, &pool.value(field))?)))
        {
            let (name, value) = (quoted(pool.name()), shown(&pool.value(field)));
            let reason = format!("{} is {value} in pool {name}, and must be {rule}", quoted(field));
            return Err(Problem::refusal(Code::InvalidChange, reason));
        }
    }
    Ok(())
}

/// For a pool that a new value of `field` would replace.
pub fn require_no_local_data(pool: &ListedPool, field: &str) -> Result<(), Problem> {
    if is_blank(&pool.value("rocket_storage")) {
        return Ok(());
    }
    let (field, name) = (quoted(field), quoted(pool.name()));
    let reason = format!("a new {field} means replacing pool {name}, which would lose the data on its rocket storage");
    Err(Problem::refusal(Code::WouldLoseData, reason).hint("Add a new pool, move the data, then remove this one"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pools(text: &str) -> Vec<ListedPool> {
        let entries: Vec<Object> = serde_json::from_str(text).unwrap();
        entries.into_iter().map(|entry| ListedPool::parse(entry, COUNT).unwrap()).collect()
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
        assert_eq!(stages(&live, &pools(r#"[{"storage":30.0,"rocket_storage":0,"count":1,"name":"a"}]"#)).len(), 0);
    }
}
