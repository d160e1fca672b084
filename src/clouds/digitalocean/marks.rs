//! poolshim's record on the cloud: tags on pools and clusters. `docs/formats.md` lists them.
//!
//! The provider keeps tags that begin with `terraform:` out of its state, so marks never show as
//! drift, with or without poolshim.

use crate::model::Spelling;

const PREFIX: &str = "terraform:poolshim:";
/// A name may hold characters that a tag may not, and tags ignore letter case.
pub const MARKS: Spelling = Spelling {
    prefix: PREFIX,
    encode_name: |name| hex::encode(name),
    decode_name: |digits| String::from_utf8(hex::decode(digits).ok()?).ok().filter(|name| !name.is_empty()),
};
/// How the provider recognises the pool that its cluster resource manages.
pub const DEFAULT_POOL_TAG: &str = "terraform:default-node-pool";
/// Means nothing. Stands in for an empty list of tags where the cloud ignores one.
pub const FILLER: &str = "terraform:poolshim:none";
const HELD_CLUSTER: &str = "held-cluster";

/// The cloud adds these itself, and refuses them on creation.
pub fn is_automatic(tag: &str) -> bool {
    matches!(tag, "k8s" | "k8s-worker") || tag.starts_with("k8s:")
}

/// The characters and length that DigitalOcean allows.
pub fn is_valid_tag(tag: &str) -> bool {
    (1..=255).contains(&tag.len()) && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-:".contains(&byte))
}

/// Which of the three cluster DELETEs was held, so that releasing it does what was asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeleteRoute {
    Plain,
    /// With every load balancer, volume and snapshot.
    Dangerous,
    /// With these, each as its kind and id.
    Selective(Vec<(String, String)>),
}

impl DeleteRoute {
    pub const RESOURCE_KINDS: [&str; 3] = ["load_balancers", "volumes", "volume_snapshots"];

    /// The held DELETE that a cluster's tags record. In doubt, the one that destroys least.
    pub fn parse(tags: &[String]) -> Option<Self> {
        let details: Vec<_> =
            tags.iter().filter_map(|tag| tag.strip_prefix(PREFIX)?.strip_prefix(HELD_CLUSTER)).collect();
        if details.contains(&"") {
            Some(Self::Plain)
        } else if details.contains(&":selective") {
            let resources = details.iter().filter_map(|detail| detail.strip_prefix(':')?.split_once(':'));
            Some(Self::Selective(resources.map(|(kind, id)| (kind.to_owned(), id.to_owned())).collect()))
        } else {
            details.contains(&":dangerous").then_some(Self::Dangerous)
        }
    }

    pub fn tags(&self) -> Vec<String> {
        let details = match self {
            Self::Plain => vec![String::new()],
            Self::Dangerous => vec![":dangerous".to_owned()],
            Self::Selective(resources) => {
                let resources = resources.iter().map(|(kind, id)| format!(":{kind}:{id}"));
                std::iter::once(":selective".to_owned()).chain(resources).collect()
            }
        };
        details.iter().map(|detail| format!("{PREFIX}{HELD_CLUSTER}{detail}")).collect()
    }
}

#[cfg(test)]
mod fuzz;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::PoolMarks;

    /// Users' clusters carry these: the literals may gain company, and never change.
    #[test]
    fn format_1_is_read_and_written_to_the_letter() {
        let tags = [
            "was:a1",
            "was:a2",
            "at:3",
            "held-pool",
            "name:57c3a962",
            "replaces:a2",
            "min:1",
            "max:5",
            "default",
            "retired",
            "batches:6:8",
        ]
        .map(|mark| format!("terraform:poolshim:{mark}"));
        let marks = PoolMarks {
            was: vec!["a1".into(), "a2".into()],
            position: Some(3),
            held: true,
            name: Some("Wéb".into()),
            replaces: Some("a2".into()),
            min_nodes: Some(1),
            max_nodes: Some(5),
            default: true,
            retired: true,
            batches: Some(crate::model::Batches { full_count: 6, node_limit: 8 }),
        };
        assert_eq!(MARKS.parse(&tags), marks);
        assert_eq!(MARKS.tags(&marks).collect::<Vec<_>>(), tags);
        assert!(tags.iter().all(|tag| is_valid_tag(tag)));

        let selective = DeleteRoute::Selective(vec![("volumes".into(), "v1".into())]);
        for (route, marks) in [
            (DeleteRoute::Plain, &["held-cluster"][..]),
            (DeleteRoute::Dangerous, &["held-cluster:dangerous"]),
            (selective, &["held-cluster:selective", "held-cluster:volumes:v1"]),
        ] {
            let tags: Vec<_> = marks.iter().map(|mark| format!("terraform:poolshim:{mark}")).collect();
            assert_eq!(route.tags(), tags);
            assert_eq!(DeleteRoute::parse(&tags), Some(route));
        }
    }

    #[test]
    fn damaged_marks_and_a_cluster_s_marks_mean_nothing_on_a_pool() {
        let tags = ["name:é1", "name:7", "at:-1", "min:x", "held-cluster"].map(|mark| format!("{PREFIX}{mark}"));
        assert_eq!(MARKS.parse(&tags), PoolMarks::default());
    }
}
