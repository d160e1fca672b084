use super::*;
use crate::fuzz;

/// What must hold of any cloud's spelling, whatever tags a pool has.
pub fn check(spelling: &Spelling) {
    let example = |marks: &[&str]| marks.iter().map(|mark| format!("{}{mark}", spelling.prefix)).collect::<Vec<_>>();
    let examples = [
        example(&["was:a1", "was:a2", "at:3", "held-pool"]),
        example(&["name:57c3a962", "max:5", "retired"]),
        example(&["replaces:a2", "min:1", "default", "batches:6:8"]),
        example(&["name:61"]),
    ];
    fuzz::lines(&examples.map(|tags| tags.join("\n")), |tags| {
        let marks = spelling.parse(tags);
        let written: Vec<_> = spelling.tags(&marks).collect();
        assert_eq!(spelling.parse(&written), marks);
        assert!(written.iter().all(|tag| spelling.is_mark(tag) && spelling.appears_in(tag.as_bytes())));

        let users: Vec<_> = tags.iter().filter(|tag| !spelling.is_mark(tag)).cloned().collect();
        assert_eq!(spelling.parse(&users), PoolMarks::default(), "a user's tag was read as a mark");
        assert!(!marks.lasting().in_flight());
        marks != PoolMarks::default()
    });
}

#[test]
fn marks_with_names_as_they_are_read_back() {
    check(&Spelling { prefix: "poolshim:", encode_name: str::to_owned, decode_name: |name| Some(name.to_owned()) });
}
