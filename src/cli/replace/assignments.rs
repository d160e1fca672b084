//! From `--set FIELD=VALUE` to a pool's fields. Pure.

use std::{collections::HashSet, str::FromStr};

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::model::{Object, alike, nearest, quoted};

#[derive(Clone)]
pub struct Assignment {
    field: String,
    /// Within the field, if that is an object. It may have dots, as a label's does.
    key: Option<String>,
    value: String,
}

impl FromStr for Assignment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, value) = text.split_once('=').ok_or("expected FIELD=VALUE")?;
        let (field, key) =
            name.trim().split_once('.').map_or((name.trim(), None), |(field, key)| (field, Some(key.to_owned())));
        Ok(Self { field: field.to_owned(), key, value: value.trim().to_owned() })
    }
}

/// Whole values for the fields that are set. The `live` ones say what there is, and of what type.
pub fn fields(assignments: &[Assignment], live: &Object) -> anyhow::Result<Object> {
    let (mut fields, mut named) = (Object::default(), HashSet::new());
    for Assignment { field, key, value } in assignments {
        ensure!(named.insert((field.to_lowercase(), key)), "{} is set twice", quoted(field));
        let field = live.keys().find(|known| known.eq_ignore_ascii_case(field)).with_context(|| {
            match nearest(field, live.keys()) {
                Some(meant) => format!("the pool has no field {}; did you mean `{meant}`?", quoted(field)),
                None => format!(
                    "the pool has no field {}; it has {}",
                    quoted(field),
                    live.keys().collect::<Vec<_>>().join(", ")
                ),
            }
        })?;
        let mut whole = if fields.mentions(field) { fields.value(field) } else { live.value(field) };
        let place = if let Some(key) = key {
            ensure!(whole.is_object(), "`{field}` has no parts; set it as a whole, like {whole}");
            if whole[key].is_null() {
                // Only labels take keys of the user's choosing.
                ensure!(field == "labels", "`{field}` has no part {}; it is {whole}", quoted(key));
                whole[key] = "".into();
            }
            &mut whole[key]
        } else {
            &mut whole
        };
        *place = typed(value, place).with_context(|| format!("wrong value {} for `{field}`", quoted(value)))?;
        fields.set(field, whole);
    }
    Ok(fields)
}

fn typed(text: &str, like: &Value) -> anyhow::Result<Value> {
    let parsed = serde_json::from_str::<Value>(text).ok();
    match like {
        Value::String(_) => Ok(text.into()),
        Value::Null => Ok(parsed.unwrap_or_else(|| text.into())),
        Value::Bool(_) => {
            text.to_lowercase().parse::<bool>().ok().map(Value::from).context("expected `true` or `false`")
        }
        Value::Number(_) => text.parse::<u32>().ok().map(Value::from).context("expected a whole number"),
        Value::Array(_) => parsed.filter(Value::is_array).context("expected a JSON list, such as `[\"a\", \"b\"]`"),
        Value::Object(_) => {
            parsed.filter(Value::is_object).context("expected a JSON object, or one part as FIELD.KEY=VALUE")
        }
    }
}

/// The first assigned field in which the `live` ones differ from the `wanted` ones. Lists have no order, and the
/// parts that were not assigned may change with those that were.
pub fn unmet<'a>(assignments: &[Assignment], wanted: &'a Object, live: &Object) -> Option<&'a str> {
    assignments.iter().find_map(|Assignment { field, key, .. }| {
        let field = wanted.keys().find(|known| known.eq_ignore_ascii_case(field))?;
        let part = |whole: Value| key.as_ref().map_or(&whole, |key| &whole[key]).clone();
        let differs = match (part(wanted.value(field)), part(live.value(field))) {
            (Value::Array(wanted), Value::Array(live)) => {
                wanted.len() != live.len() || !wanted.iter().all(|item| live.iter().any(|other| alike(item, other)))
            }
            (wanted, live) => !alike(&wanted, &live),
        };
        differs.then_some(field)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_assigned_parts_must_show() {
        let pool =
            |enabled, most| Object::default().with("autoscaler", serde_json::json!({"enabled": enabled, "max": most}));
        let off = ["autoscaler.enabled=false".parse().unwrap()];
        assert_eq!(unmet(&off, &pool(false, 5), &pool(false, 3)), None);
        assert_eq!(unmet(&off, &pool(false, 5), &pool(true, 5)), Some("autoscaler"));
    }

    #[test]
    fn values_take_the_live_field_s_type_and_parts_keep_their_neighbours() {
        let live =
            Object::parse(br#"{"size":"a","count":1,"labels":{"x":"1"},"tags":[],"autoscaler":{"enabled":false}}"#)
                .unwrap();
        let set = |texts: &[&str]| {
            let assignments: Vec<_> = texts.iter().map(|text| text.parse().unwrap()).collect();
            fields(&assignments, &live).map_or_else(|error| format!("{error:#}"), |fields| fields.to_string())
        };
        assert_eq!(
            set(&["Size = 1.30", "count=3", "labels.example.com/a=2", "labels.b=x=y"]),
            r#"{"size":"1.30","count":3,"labels":{"x":"1","example.com/a":"2","b":"x=y"}}"#
        );
        assert_eq!(set(&["cuont=3"]), "the pool has no field `cuont`; did you mean `count`?");
        assert_eq!(set(&["count=-1"]), "wrong value `-1` for `count`: expected a whole number");
        assert_eq!(set(&["count=2", "Count=3"]), "`Count` is set twice");
        assert!(set(&["autoscaler.enbled=true"]).contains("no part `enbled`"));
        assert!(set(&["tags=a,b"]).contains("JSON list") && set(&["size.a=b"]).contains("no parts"));
    }
}
