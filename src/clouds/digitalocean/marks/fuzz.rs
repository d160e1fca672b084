use super::*;
use crate::{fuzz, model};

#[test]
fn a_pool_s_marks_read_back() {
    model::marks::fuzz::check(&MARKS);
}

#[test]
fn any_name_is_written_in_a_tag_s_characters_and_survives_a_change_of_case() {
    fuzz::bytes(&["web", "Wéb pool:1"], |name| {
        let Ok(name) = str::from_utf8(name) else { return false };
        let encoded = (MARKS.encode_name)(name);
        assert!(encoded.bytes().all(|byte| byte.is_ascii_hexdigit()));
        assert_eq!((MARKS.decode_name)(&encoded.to_uppercase()).unwrap_or_default(), name);
        true
    });
}

#[test]
fn a_held_delete_reads_back_and_is_dangerous_only_if_nothing_says_otherwise() {
    let selective = DeleteRoute::Selective(vec![("volumes".into(), "v1".into())]);
    let [plain, dangerous, selective] =
        [DeleteRoute::Plain, DeleteRoute::Dangerous, selective].map(|route| route.tags());
    let examples = [&[&plain, &dangerous][..], &[&dangerous, &selective], &[&selective], &[&dangerous]];
    let examples = examples.map(|routes| routes.iter().map(|tags| tags.join("\n")).collect::<Vec<_>>().join("\n"));
    fuzz::lines(&examples, |tags| {
        let Some(route) = DeleteRoute::parse(tags) else { return false };
        let is_gentler = tags.contains(&plain[0]) || tags.contains(&selective[0]);
        assert_eq!(route == DeleteRoute::Dangerous, !is_gentler);
        assert!(route.tags().iter().all(|tag| tags.contains(tag)), "a mark was made up");
        assert_eq!(DeleteRoute::parse(&route.tags()), Some(route));
        true
    });
}
