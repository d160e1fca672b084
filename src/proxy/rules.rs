//! Applies the user's rules, before the cloud's adapter sees the request.

use std::collections::HashMap;

use http::{Method, StatusCode};
use serde_json::Value;

use super::{Exchange, path};
use crate::{
    config::{Piece, Rule},
    model::{Code, Object, Problem, quoted},
    upstream::segment,
};

type Captures<'a> = HashMap<&'a str, String>;

/// Rewrites the request by the first rule that matches. Returns the status to give a success.
pub async fn apply(rules: &[Rule], exchange: &mut Exchange) -> Result<Option<StatusCode>, Problem> {
    const WHY: &str = "applied a rule";
    let matched = rules.iter().find_map(|rule| Some((rule, captures(rule, exchange.method(), exchange.raw_path())?)));
    let Some((rule, captures)) = matched else { return Ok(None) };
    if let Some(template) = &rule.send_path {
        let needs_body = template.iter().any(|piece| matches!(piece, Piece::Field(_)));
        let body = if needs_body { exchange.read_object().await? } else { Object::default() };
        let path = fill(template, &captures, &body)
            .map_err(|reason| Problem::refusal(Code::RuleFailed, format!("rule {} {reason}", quoted(rule.name()))))?;
        exchange.set_path(&path, WHY)?;
    }
    exchange.set_method(rule.send_method.clone(), WHY)?;
    Ok(rule.status)
}

fn captures<'a>(rule: &'a Rule, method: &Method, raw_path: &str) -> Option<Captures<'a>> {
    let segments = || raw_path.split('/').filter(|segment| !segment.is_empty()).map(path::decode);
    if rule.method != method || segments().count() != rule.pattern.len() {
        return None;
    }
    let mut captures = HashMap::new();
    for (piece, segment) in rule.pattern.iter().zip(segments()) {
        match piece {
            Piece::Capture(name) => drop(captures.insert(name.as_str(), segment.into_owned())),
            Piece::Text(text) if *text == segment => {}
            _ => return None,
        }
    }
    Some(captures)
}

fn fill(template: &[Piece], captures: &Captures, body: &Object) -> Result<String, String> {
    let piece = |piece: &Piece| {
        let (name, value) = match piece {
            Piece::Text(text) => return Ok(text.clone()),
            Piece::Capture(name) => (name.clone(), captures.get(name.as_str()).cloned()),
            Piece::Field(keys) => (format!("body.{}", keys.join(".")), field(body, keys)),
        };
        // Escaping cannot help these: servers read `%2E%2E` as `..` too.
        let usable = value.filter(|value| !matches!(value.as_str(), "" | "." | ".."));
        usable
            .map(|value| segment(&value).to_string())
            .ok_or_else(|| format!("needs `{name}` as text or a number that can stand in a path"))
    };
    template.iter().map(piece).collect()
}

fn field(object: &Object, keys: &[String]) -> Option<String> {
    match keys {
        [key] => match object.value(key) {
            Value::String(text) => Some(text),
            // The number is copied as it was written, because a long id must not be rounded.
            Value::Number(_) => {
                object.get::<Box<serde_json::value::RawValue>>(key).ok()?.map(|number| number.get().to_owned())
            }
            _ => None,
        },
        [key, rest @ ..] => field(&object.get(key).ok()??, rest),
        [] => None,
    }
}

#[cfg(test)]
mod fuzz;
