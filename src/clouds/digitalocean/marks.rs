//! poolshim's record on the cloud: tags on pools and clusters. `docs/formats.md` lists them.
//!
//! The provider keeps tags that begin with `terraform:` out of its state, so marks never show as
//! drift, with or without poolshim.

use std::fmt::Write;

pub const PREFIX: &str = "terraform:poolshim:";
/// How the provider recognises the pool that its cluster resource manages.
pub const DEFAULT_POOL_TAG: &str = "terraform:default-node-pool";
/// Means nothing. Stands in for an empty list of tags where the cloud ignores one.
pub const FILLER: &str = "terraform:poolshim:none";
const HELD_CLUSTER: &str = "held-cluster";

pub fn is_mark(tag: &str) -> bool {
    tag.get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
}

/// The cloud adds these itself, and refuses them on creation.
pub fn is_automatic(tag: &str) -> bool {
    matches!(tag, "k8s" | "k8s-worker") || tag.starts_with("k8s:")
}

/// The characters and length that DigitalOcean allows.
pub fn is_valid_tag(tag: &str) -> bool {
    (1..=255).contains(&tag.len()) && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-:".contains(&byte))
}

/// Whether a response could contain a mark, without parsing it.
pub fn appear_in(body: &[u8]) -> bool {
    memchr::memmem::find(body, PREFIX.as_bytes()).is_some()
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolMarks {
    /// Ids that the pool had before it was replaced. Lasting.
    pub was: Vec<String>,
    /// Its place in the list of pools. Lasting.
    pub position: Option<usize>,
    /// A provider's DELETE is held.
    pub held: bool,
    /// On an outgoing pool: its real name.
    pub name: Option<String>,
    /// On an incoming pool: the id of the pool it replaces.
    pub replaces: Option<String>,
    /// On an incoming pool: the real lower bound, while that is raised.
    pub min_nodes: Option<u32>,
    /// On an incoming pool: it is to be the default pool.
    pub default: bool,
    pub retired: bool,
}

impl PoolMarks {
    pub fn parse(tags: &[String]) -> Self {
        let mut marks = Self::default();
        for mark in tags.iter().filter_map(|tag| tag.strip_prefix(PREFIX)) {
            match mark.split_once(':').unwrap_or((mark, "")) {
                ("was", id) => marks.was.push(id.to_owned()),
                ("at", position) => marks.position = position.parse().ok(),
                ("held-pool", _) => marks.held = true,
                ("name", hex) => marks.name = from_hex(hex),
                ("replaces", id) => marks.replaces = Some(id.to_owned()),
                ("min", nodes) => marks.min_nodes = nodes.parse().ok(),
                ("default", _) => marks.default = true,
                ("retired", _) => marks.retired = true,
                // Such as a cluster's mark, which its pools may inherit.
                _ => {}
            }
        }
        marks
    }

    pub fn tags(&self) -> impl Iterator<Item = String> {
        let flag = |set: bool, name: &str| set.then(|| name.to_owned());
        let single = [
            self.position.map(|position| format!("at:{position}")),
            flag(self.held, "held-pool"),
            self.name.as_ref().map(|name| format!("name:{}", to_hex(name))),
            self.replaces.as_ref().map(|id| format!("replaces:{id}")),
            self.min_nodes.map(|nodes| format!("min:{nodes}")),
            flag(self.default, "default"),
            flag(self.retired, "retired"),
        ];
        let was = self.was.iter().map(|id| format!("was:{id}"));
        was.chain(single.into_iter().flatten()).map(|mark| format!("{PREFIX}{mark}"))
    }

    /// Without those of a replacement under way.
    pub fn lasting(&self) -> Self {
        Self { was: self.was.clone(), position: self.position, held: self.held, ..Self::default() }
    }

    pub fn in_flight(&self) -> bool {
        self.name.is_some() || self.replaces.is_some() || self.retired
    }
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

/// A name may hold characters that a tag may not, and tags ignore letter case.
fn to_hex(text: &str) -> String {
    text.bytes().fold(String::new(), |mut hex, byte| {
        write!(hex, "{byte:02x}").expect("a String takes any text");
        hex
    })
}

fn from_hex(hex: &str) -> Option<String> {
    let bytes = (0..hex.len()).step_by(2).map(|start| u8::from_str_radix(hex.get(start..start + 2)?, 16).ok());
    String::from_utf8(bytes.collect::<Option<_>>()?).ok().filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' clusters carry these: the literals may gain company, and never change.
    #[test]
    fn format_1_is_read_and_written_to_the_letter() {
        let tags =
            ["was:a1", "was:a2", "at:3", "held-pool", "name:57c3a962", "replaces:a2", "min:1", "default", "retired"]
                .map(|mark| format!("terraform:poolshim:{mark}"));
        let marks = PoolMarks {
            was: vec!["a1".into(), "a2".into()],
            position: Some(3),
            held: true,
            name: Some("Wéb".into()),
            replaces: Some("a2".into()),
            min_nodes: Some(1),
            default: true,
            retired: true,
        };
        assert_eq!(PoolMarks::parse(&tags), marks);
        assert_eq!(marks.tags().collect::<Vec<_>>(), tags);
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
        assert_eq!(PoolMarks::parse(&tags), PoolMarks::default());
    }
}
