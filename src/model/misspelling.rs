//! Catches a field that the API would ignore because it is not quite the one that was meant.

use super::{Code, Object, Problem, quoted};

/// Refuses a field that is one slip away from a `known` one. Any other unknown field may be new to the API,
/// and passes.
pub fn check_spelling<'a>(fields: &Object, known: impl IntoIterator<Item = &'a str>) -> Result<(), Problem> {
    let known: Vec<_> = known.into_iter().collect();
    for key in fields.keys().filter(|key| !known.contains(key) && key.len() > 2) {
        let is_near = |known: &&&str| {
            known.len().abs_diff(key.len()) <= 1
                && strsim::damerau_levenshtein(&key.to_lowercase(), &known.to_lowercase()) <= 1
        };
        if let Some(meant) = known.iter().find(is_near) {
            let reason = format!("the API would ignore {}; did you mean {}?", quoted(key), quoted(meant));
            return Err(Problem::refusal(Code::IgnoredChange, reason));
        }
    }
    Ok(())
}
