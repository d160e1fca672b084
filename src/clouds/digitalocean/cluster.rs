//! A cluster as the cloud has it, and as a client is shown it. Pure.

use super::{
    marks::{DeleteRoute, MARKS},
    schema::{self, SCHEMA, Status, visible_tags},
};
use crate::{
    backends::tagged::Listing,
    engine::{Leftover, LeftoverKind},
    model::{Malformed, Object, quoted},
};

/// Fixed at creation: a PUT would ignore them.
pub const CREATE_ONLY: [&str; 6] =
    ["region", "vpc_uuid", "worker_subnet_uuid", "cluster_subnet", "service_subnet", "isolated_workers"];

/// The cluster's own fields, from a listing that [`parse`] has made.
#[derive(Clone, Copy)]
pub struct Details<'a>(pub &'a Object);

pub fn parse(raw: Object) -> Result<Listing, Malformed> {
    let (_, _, _): (String, String, Option<Status>) = (raw.require("id")?, raw.require("name")?, raw.get("status")?);
    let pools = schema::group(raw.get("node_pools")?.unwrap_or_default(), &visible_tags(&raw)?.unwrap_or_default())?;
    // An empty list keeps the field's place for `present`.
    Ok(Listing { pools, cluster: if raw.has("node_pools") { raw.with("node_pools", [(); 0]) } else { raw } })
}

/// With the pools that the client sees, and without marks.
pub fn present(Listing { pools, cluster }: &Listing) -> Object {
    let mut shown = cluster.clone();
    if let Some(tags) = Details(cluster).tags() {
        shown.set("tags", tags.iter().filter(|tag| !MARKS.is_mark(tag)).collect::<Vec<_>>());
    }
    if cluster.has("node_pools") {
        shown.set("node_pools", pools.iter().map(|pool| pool.present(&SCHEMA)).collect::<Vec<_>>());
    }
    shown
}

/// The body of an answer about one cluster.
pub fn cluster_document(listing: &Listing) -> Object {
    Object::default().with("kubernetes_cluster", present(listing))
}

/// The DELETEs that are held: the cluster's own, then those of its pools.
pub fn held_deletes(listing: &Listing) -> Vec<Leftover> {
    let cluster = Details(&listing.cluster);
    let (name, mut found) = (quoted(&cluster.name()), Vec::new());
    let held = |pool: Option<&String>, name: &str, summary| Leftover {
        cluster: cluster.id(),
        pool: pool.cloned(),
        name: name.to_owned(),
        kind: LeftoverKind::Held,
        summary,
        billed: Vec::new(),
    };
    if let Some(route) = cluster.held() {
        let also = match route {
            DeleteRoute::Plain => String::new(),
            DeleteRoute::Dangerous => ", load balancers, volumes and volume snapshots".to_owned(),
            DeleteRoute::Selective(resources) => format!(" and {} associated resources", resources.len()),
        };
        found.push(held(None, &cluster.name(), format!("delete cluster {name} with all its pools{also}")));
    }
    for pool in listing.pools.iter().filter(|pool| pool.is_held() && !pool.shown().is_deleting) {
        found.push(held(
            Some(&pool.shown().id),
            pool.name(),
            format!("delete pool {} of cluster {name}", pool.label()),
        ));
    }
    found
}

impl Details<'_> {
    pub fn id(self) -> String {
        self.0.text("id")
    }

    pub fn name(self) -> String {
        self.0.text("name")
    }

    pub fn state(self) -> String {
        self.0.get::<Status>("status").ok().flatten().unwrap_or_default().state
    }

    /// `None` if the token is not shown them.
    pub fn tags(self) -> Option<Vec<String>> {
        visible_tags(self.0).ok().flatten()
    }

    pub fn user_tags(self) -> Vec<String> {
        self.tags().into_iter().flatten().filter(|tag| SCHEMA.is_users_tag(tag)).collect()
    }

    pub fn held(self) -> Option<DeleteRoute> {
        DeleteRoute::parse(&self.tags()?)
    }

    pub fn is_deleting(self) -> bool {
        matches!(self.state().as_str(), "deleting" | "deleted")
    }

    /// A PUT that changes nothing. The API needs the name, and gives the two flags a default.
    pub fn idle_put_body(self) -> Object {
        self.0.filtered(|field| matches!(field, "name" | "auto_upgrade" | "surge_upgrade"))
    }

    /// A PUT that changes only the tags.
    pub fn tags_put_body(self, mut tags: Vec<String>, held: Option<&DeleteRoute>) -> Object {
        tags.extend(held.map_or_default(DeleteRoute::tags));
        self.idle_put_body().with("tags", tags)
    }
}
