//! Text that comes from outside: decoding it, and showing it safely.

use std::{borrow::Cow, error::Error, fmt::Display, iter};

const MOST_QUOTED_CHARACTERS: usize = 80;
const MOST_LISTED: usize = 5;

/// Decodes UTF-8, or whatever a byte order mark announces. `None` if the bytes are not text.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then_some(text)
}

/// Escapes control characters, so that the text cannot steer a terminal or forge a log line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Printable, and cut to `most` characters.
pub fn excerpt(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}...", printable(&text[..end])),
        None => printable(text),
    }
}

/// A value as it appears in a message.
pub fn quoted(value: &str) -> String {
    format!("`{}`", excerpt(value, MOST_QUOTED_CHARACTERS))
}

/// Such as "1 node" or "2 nodes".
pub fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few items, and how many more there are.
pub fn listed(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(MOST_LISTED).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(separator),
        more => format!("{}{separator}and {more} more", named.join(separator)),
    }
}

/// An error and all that caused it, outermost first.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

/// An error and its causes on one line.
pub fn chain(error: &(dyn Error + 'static)) -> String {
    causes(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// "; did you mean `x`?", if a candidate is near enough to what was typed.
pub fn suggestion<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(typed, candidates).map_or_default(|meant| format!("; did you mean `{meant}`?"))
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = excerpt(typed.trim(), MOST_QUOTED_CHARACTERS).to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(&typed, candidate), candidate))
        .filter(|(distance, _)| *distance <= 3 && *distance * 2 <= typed.len())
        .min()
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_cannot_steer_a_terminal_or_flood_it() {
        assert_eq!(quoted("a\x1b[2J\nb"), "`a\\u{1b}[2J\\nb`");
        assert_eq!(quoted(&"é".repeat(500)), format!("`{}...`", "é".repeat(80)));
    }

    #[test]
    fn only_a_close_candidate_is_suggested() {
        let sizes = ["s-1vcpu-2gb", "s-2vcpu-4gb"];
        assert_eq!(nearest(" S-2vpcu-4gb", sizes), Some("s-2vcpu-4gb"));
        assert_eq!(nearest("enormous", sizes), None);
    }
}
