//! Providers 2.17.0 to 2.23.0 never send a pool's new `type`. A tag can carry it; otherwise the
//! only sign is a PUT that changes nothing.

use std::{
    collections::{BTreeSet, HashMap},
    ops::RangeInclusive,
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::schema::SCHEMA;
use crate::{
    backends::tagged::LogicalPool,
    model::{Code, Malformed, Object, Problem, Spec, quoted},
};

const TYPE_TAG: &str = "poolshim-type:";
const AFFECTED: RangeInclusive<[u32; 3]> = [2, 17, 0]..=[2, 23, 0];
const RETRY_WINDOW: Duration = Duration::from_mins(1);

/// The type that a tag asks for, in the cloud's lower case.
fn tagged_type(tag: &str) -> Option<String> {
    tag.to_lowercase().strip_prefix(TYPE_TAG).map(|name| name.trim().to_owned())
}

/// A request's fields, with the type that its tags ask for as its `type`.
pub fn with_tagged_type(sent: &Object) -> Result<Object, Malformed> {
    let mut fields = sent.clone();
    for tagged in fields.get::<Vec<String>>("tags")?.unwrap_or_default().iter().filter_map(|tag| tagged_type(tag)) {
        if let Some(other) = fields.get::<String>("type")?.filter(|other| *other != tagged) {
            return Err(Malformed(format!(
                "it asks for type {} and, by a `{TYPE_TAG}` tag, for {}",
                quoted(&other),
                quoted(&tagged)
            )));
        }
        fields.set("type", tagged);
    }
    Ok(fields)
}

/// A tag left naming the old type would turn the pool back when a client next saves its tags.
pub fn align_tag(spec: &mut Spec) {
    let node_type = spec.size(&SCHEMA);
    for tag in spec.tags.iter_mut().filter(|tag| tagged_type(tag).is_some_and(|tagged| tagged != node_type)) {
        *tag = format!("{TYPE_TAG}{node_type}");
    }
}

/// Whether the client is `linode_lke_node_pool`, the plugin framework's resource, in an affected release.
pub fn is_affected(agent: &str) -> bool {
    let version = agent.split_once("terraform-provider-linode/").and_then(|(_, rest)| {
        let mut numbers = rest
            .trim_start_matches('v')
            .split(|character: char| !character.is_ascii_digit())
            .map(|number| number.parse().ok());
        Some([numbers.next()??, numbers.next()??, numbers.next()??])
    });
    agent.contains("terraform-plugin-framework/") && version.is_some_and(|version| AFFECTED.contains(&version))
}

/// A tag that differs only in case is a change to the provider.
pub fn changes_nothing(pool: &LogicalPool, wanted: &Spec) -> bool {
    pool.shown().matches(wanted, &SCHEMA) && BTreeSet::from_iter(&pool.spec().tags) == BTreeSet::from_iter(&wanted.tags)
}

pub fn refusal(pool: &str, node_type: &str) -> Problem {
    let reason = format!(
        "this update of pool {pool} asks for what it already is, so the change is most likely a new `type`, which \
         providers 2.17.0 to 2.23.0 never send; the pool is still {}",
        quoted(node_type)
    );
    Problem::refusal(Code::NoChange, reason)
        .hint("To replace the pool with no gap, apply with `poolshim run -- terraform apply`")
        .hint(format!("Or give it the tag `{TYPE_TAG}NEW_TYPE`, in place of any such tag, and apply again"))
        .hint("Or upgrade the provider to 2.23.1 or later, which deletes the pool first unless `create_before_destroy` is set")
}

/// PUTs that changed something in the last minute, by pool and body. A retry of one changes nothing.
#[derive(Default)]
pub struct RecentChanges(Mutex<HashMap<(String, Bytes), Instant>>);

impl RecentChanges {
    pub fn note(&self, pool: &str, body: &Bytes) {
        let mut changes = self.0.lock();
        changes.retain(|_, when| when.elapsed() < RETRY_WINDOW);
        changes.insert((pool.to_owned(), body.clone()), Instant::now());
    }

    pub fn includes(&self, pool: &str, body: &Bytes) -> bool {
        self.0.lock().get(&(pool.to_owned(), body.clone())).is_some_and(|when| when.elapsed() < RETRY_WINDOW)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pool_resource_of_the_affected_releases_is_suspected() {
        let agent = |plugin, version| {
            format!(
                "hashicorp terraform/1.9.0 terraform-plugin-{plugin}/1.8.0 terraform-provider-linode/{version} mine"
            )
        };
        for (version, expected) in [
            ("2.16.9", false),
            ("2.17.0", true),
            ("v2.20.1", true),
            ("2.23.0", true),
            ("2.23.1", false),
            ("dev", false),
        ] {
            assert_eq!(is_affected(&agent("framework", version)), expected, "{version}");
        }
        assert!(!is_affected(&agent("sdk", "2.20.1")));
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_is_remembered_for_a_minute() {
        let (changes, body) = (RecentChanges::default(), Bytes::from("{}"));
        changes.note("1", &body);
        tokio::time::advance(Duration::from_secs(59)).await;
        assert!(changes.includes("1", &body) && !changes.includes("2", &body));
        tokio::time::advance(Duration::from_secs(2)).await;
        assert!(!changes.includes("1", &body));
    }
}
