//! Makes sure that poolshim and the cloud read a path alike, so no guarded write slips through.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::model::{Code, Problem};

pub fn decode(path: &str) -> Cow<'_, str> {
    percent_decode_str(path).decode_utf8_lossy()
}

/// The segments of a decoded path that follow `prefix`, if it lies at or below that, in any letter case.
pub fn segments_below<'a>(path: &'a str, prefix: &str) -> Option<Vec<&'a str>> {
    let (start, rest) = path.split_at_checked(prefix.len())?;
    let is_below = start.eq_ignore_ascii_case(prefix) && (rest.is_empty() || rest.starts_with('/'));
    is_below.then(|| rest.split('/').filter(|segment| !segment.is_empty()).collect())
}

/// Whether the adapter must see this path. One that servers read in different ways is refused if
/// any of the readings is inspected.
pub fn is_inspected(path: &str, inspects: impl Fn(&str) -> bool) -> Result<bool, Problem> {
    let decoded = decode(path);
    let ambiguous = decoded.contains("//")
        || decoded.contains(['\\', ';'])
        || decoded.split('/').any(|segment| matches!(segment, "." | ".."))
        || (decoded.len() != path.len() && decoded.matches('/').count() != path.matches('/').count());
    if ambiguous && (inspects(&decoded) || inspects(&resolve(&decoded))) {
        let reason =
            "the path has `//`, `\\`, `;`, `%2F` or a dot segment, which the cloud could read as another route";
        return Err(Problem::refusal(Code::AmbiguousPath, reason));
    }
    Ok(inspects(&decoded))
}

/// The path as the most lenient server would read it.
fn resolve(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default() {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    format!("/{}", segments.join("/"))
}
