//! Where an answer shows a cloud's pools, and the faults that alter it there.

use serde_json::Value;

use super::{Call, Effect, Field, Reply, Simulated};

/// The layout of an answer that shows the cloud's state. Places are keys joined by `/`, where `*` is every item.
#[derive(Clone, Copy, Default)]
pub struct View {
    /// Of pools or servers.
    pub lists: &'static [&'static str],
    pub pools: &'static [&'static str],
}

impl View {
    /// `None` unless the call reads the cloud's state.
    pub(super) fn of<C: Simulated>(call: &Call) -> Option<Self> {
        C::view(&call.segments()).filter(|_| call.method == http::Method::GET)
    }
}

/// The answer to a read as `effect` alters it. Lag is not judged here, since it takes the cloud's past.
pub(super) fn altered<C: Simulated>(effect: Effect, view: View, call: &Call, reply: &Reply) -> Reply {
    let mut reply = reply.clone();
    let Some(body) = reply.body.as_mut().filter(|_| reply.status == 200) else { return reply };
    let token =
        || format!("{}{}", call.header("authorization").trim_start_matches("Bearer "), call.header("x-auth-token"));
    match effect {
        Effect::EmptyList => empty(body, view),
        Effect::MissingField(field) => set::<C>(body, view, field, None),
        Effect::NullField(field) => set::<C>(body, view, field, Some(&Value::Null)),
        Effect::EchoTokenIn(field) => set::<C>(body, view, field, Some(&token().into())),
        Effect::EchoToken => {
            *body = Value::from(token()).to_string().into();
            return reply.with_header("content-type", "application/json");
        }
        _ => {}
    }
    reply
}

fn empty(body: &mut Value, view: View) {
    for place in view.lists {
        for list in find(body, place) {
            match list {
                Value::Array(items) => items.clear(),
                Value::Object(items) => items.clear(),
                _ => {}
            }
        }
        // A page's total would give the fault away.
        if let Some(total) = body.get_mut("results") {
            *total = 0.into();
        }
    }
}

/// Replaces the field in each pool that has it, or with no `value` removes it.
fn set<C: Simulated>(body: &mut Value, view: View, field: Field, value: Option<&Value>) {
    for place in view.pools {
        for pool in find(body, place).into_iter().filter_map(Value::as_object_mut) {
            for key in C::keys(field) {
                match (pool.get_mut(*key), value) {
                    (Some(present), Some(value)) => present.clone_from(value),
                    _ => drop(pool.shift_remove(*key)),
                }
            }
        }
    }
}

fn find<'a>(body: &'a mut Value, place: &str) -> Vec<&'a mut Value> {
    let children = |value: &'a mut Value, key: &str| match (value, key) {
        (Value::Array(items), "*") => items.iter_mut().collect(),
        (Value::Object(items), "*") => items.values_mut().collect(),
        (value, key) => Vec::from_iter(value.get_mut(key)),
    };
    place
        .split_terminator('/')
        .fold(vec![body], |found, key| found.into_iter().flat_map(|value| children(value, key)).collect())
}
