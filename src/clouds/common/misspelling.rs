//! Catches a field that the API would ignore because it is not quite the one that was meant.

use crate::model::{Code, Object, Problem, quoted};

/// Refuses a field that `live` lacks and that is one slip away from a field that it has. Any other
/// unknown field may be new to the API, and passes.
pub fn check(fields: &Object, live: &Object) -> Result<(), Problem> {
    for key in fields.keys().filter(|key| !live.mentions(key) && key.len() > 2) {
        let is_near = |known: &&str| {
            known.len().abs_diff(key.len()) <= 1
                && strsim::damerau_levenshtein(&key.to_lowercase(), &known.to_lowercase()) <= 1
        };
        // `label` and `labels` are both real.
        if let Some(meant) = live.keys().filter(is_near).find(|known| known.strip_suffix('s') != Some(key)) {
            return Err(Problem::refusal(
                Code::IgnoredChange,
                format!("the API would ignore {}; did you mean `{meant}`?", quoted(key)),
            ));
        }
    }
    Ok(())
}
