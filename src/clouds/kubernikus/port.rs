//! Kubernikus's calls, as the back end for listed pools makes them.

use std::collections::HashMap;

use async_trait::async_trait;
use http::{Method, StatusCode};
use serde_json::Value;

use super::{
    api::{CLUSTERS, cluster_path},
    cluster::{self, Document, SHAPE, SIZE},
    nodes,
    request::{self, SpecChange},
};
use crate::{
    backends::listed::{Listing, MachineFailure, Machines, Plan, Port, Situation},
    config::{Replace, Strategy},
    engine::{Allowance, Operation, Quota},
    kubernetes::{KubeconfigSource, Kubernetes, Resources, Template},
    model::{Code, Expected, Finding, ListedPool, Object, Problem, Topic, Verdict, excerpt, quoted, shown, suggestion},
    upstream::Api,
};

pub struct Kubernikus;

#[async_trait]
impl Port for Kubernikus {
    type Document = Document;
    type Rest = SpecChange;

    const COUNT: &'static str = SIZE;
    /// The server goes by the spec's size alone, and would leave the machines behind.
    const EMPTIES_FIRST: bool = true;

    async fn clusters(api: &Api) -> Result<Vec<(String, String)>, Problem> {
        let listed: Option<Vec<Object>> = api.get(CLUSTERS).await?.parse()?;
        let identify =
            |raw| cluster::parse(raw).map(|Listing { key, name, .. }| (key.unwrap_or_else(|| name.clone()), name));
        listed.into_iter().flatten().map(identify).collect::<Result<_, _>>().map_err(Problem::malformed_answer)
    }

    async fn list(api: &Api, cluster: &str) -> Result<Option<Listing<Document>>, Problem> {
        let Some(reply) = api.find(&cluster_path(cluster)).await? else { return Ok(None) };
        let listing = cluster::parse(reply.object()?).map_err(Problem::malformed_answer)?;
        // The token may be another project's, which has a cluster of the same name.
        Ok(Some(listing).filter(|listing| !cluster.contains('@') || listing.key.as_deref() == Some(cluster)))
    }

    async fn machines(_: &Api, listing: &Listing<Document>, _: &Replace) -> Result<HashMap<String, Machines>, Problem> {
        let machines = |pool: &ListedPool| {
            let [size, running, healthy] =
                ["size", "running", "healthy"].map(|field| listing.document.counted(pool.name(), field));
            let (are_missing, are_gone) = (running < pool.count(), [size, running, healthy] == [0; 3]);
            Machines { ready: healthy.min(running), are_missing, are_gone, nodes: nodes::selector(pool.name()) }
        };
        Ok(listing.pools.iter().map(|pool| (pool.name().to_owned(), machines(pool))).collect())
    }

    /// A bad image or a lack of quota shows nowhere but in the events.
    async fn last_failure(api: &Api, cluster: &str) -> Result<Option<MachineFailure>, Problem> {
        let events: Option<Vec<Value>> = api.get(&format!("{}/events", cluster_path(cluster))).await?.parse()?;
        let event = events.and_then(|mut events| events.pop()).filter(|event| event["reason"] == "FailedCreateNode");
        Ok(event.map(|event| MachineFailure {
            message: excerpt(event["message"].as_str().unwrap_or_default(), 300),
            event,
        }))
    }

    async fn no_other_change(_: &Api, _: &Listing<Document>) -> Result<SpecChange, Problem> {
        Ok(SpecChange::Merge(Object::default()))
    }

    async fn check(
        api: &Api,
        situation: &Situation<Self>,
        plan: &Plan,
        rest: &SpecChange,
        _: Strategy,
    ) -> Result<HashMap<String, Resources>, Problem> {
        request::check_pools(plan, &situation.listing)?;
        let replaced: Vec<_> =
            plan.replaced::<Self>(&situation.listing.pools, rest).into_iter().map(|(old, new, _)| (old, new)).collect();
        if replaced.is_empty() {
            Ok(HashMap::new())
        } else {
            check_new_pools(api, &situation.listing.document, &replaced).await
        }
    }

    async fn check_like_for_like(
        api: &Api,
        listing: &Listing<Document>,
        pool: &ListedPool,
        _: &str,
        _: Strategy,
    ) -> Result<Option<Resources>, Problem> {
        Ok(check_new_pools(api, &listing.document, &[(pool, pool)]).await?.remove(pool.name()))
    }

    async fn allowance(api: &Api) -> Result<Allowance, Problem> {
        let finding = |verdict, summary| Finding::new(Topic::Scopes, verdict, summary);
        let role = match offer(api).await {
            Ok(Some(_)) => finding(Verdict::Ok, "the token has the role `kubernetes_admin`"),
            Ok(None) => finding(Verdict::Unknown, "only a write would show whether the token has `kubernetes_admin`"),
            Err(problem) => Finding::blocked_by(&problem),
        };
        Ok(Allowance { scopes: vec![role], quota: Quota::Unknown("Kubernikus does not show the project's quota") })
    }

    fn fields_read(listing: &Listing<Document>, pool: &ListedPool) -> (Object, Expected) {
        // Only these show when a new pool is ready, and an old one empty.
        const STATUS: [&str; 3] = ["status.size", "status.running", "status.healthy"];
        let status = listing.document.progress.get(pool.name()).cloned().unwrap_or_default();
        let mut fields = pool.fields().clone();
        for field in status.keys() {
            fields.set(&format!("status.{field}"), status.value(field));
        }
        let optional = ["config", "customRootDiskSize", "labels", "taints", "status.name", "status.schedulable"];
        let needed = ["name", SIZE, "flavor", "image"].into_iter().chain(STATUS).collect();
        (fields, Expected { needed, copied: Vec::new(), optional: optional.into_iter().chain(SHAPE).collect() })
    }

    async fn write(
        api: &Api,
        _: &Operation,
        listing: &Listing<Document>,
        pools: &[ListedPool],
        rest: Option<&SpecChange>,
    ) -> Result<Option<String>, Problem> {
        let body = rest.unwrap_or(&SpecChange::Merge(Object::default())).body(listing, pools);
        Ok(api.call(Method::PUT, &cluster_path(&listing.name), Some(&body)).await?.request_id)
    }

    fn kubernetes(api: &Api, cluster: &str) -> Kubernetes {
        Kubernetes {
            source: KubeconfigSource::Cloud {
                api: api.clone(),
                path: format!("{}/credentials", cluster_path(cluster)),
                read: |reply| reply.field("kubeconfig"),
            },
            own_labels: nodes::OWN_LABELS.into(),
            host_prefix: Some(match cluster.split_once('@') {
                Some((name, project)) => format!("{name}-{project}."),
                None => format!("{cluster}-"),
            }),
        }
    }

    fn template(pool: &ListedPool) -> Template {
        nodes::template(pool)
    }

    fn is_size(field: &str) -> bool {
        SHAPE.contains(&field)
    }

    fn is_immutable(_: &SpecChange, field: &str) -> bool {
        SHAPE.contains(&field)
    }

    fn differs(live: &ListedPool, wanted: &ListedPool, field: &str) -> bool {
        cluster::differs(live, wanted, field)
    }

    /// A `null` clears a field, except within `config`.
    fn complete(live: &ListedPool, given: &ListedPool) -> ListedPool {
        let config = |pool: &ListedPool| pool.fields().get::<Object>("config").ok().flatten().unwrap_or_default();
        let mut whole = config(live);
        whole.overlay(config(given).filtered(|_| true));
        live.overlaid(given.fields().without(|field| field == SIZE && !given.has_count()).with("config", whole))
    }

    fn describe_size(pool: &ListedPool) -> String {
        pool.fields().text("flavor")
    }

    fn blank_fields() -> Object {
        Object::default().with("labels", [(); 0]).with("taints", [(); 0]).with("customRootDiskSize", 0)
    }
}

/// The project's flavors and zones. `None` on a server with OAuth, which cannot list them.
async fn offer(api: &Api) -> Result<Option<Object>, Problem> {
    match api.for_client().get("/api/v1/openstack/metadata").await {
        Ok(offer) => offer.object().map(Some),
        // It takes the same role as a write, which would fail after the client had its answer.
        Err(problem) if problem.status() == StatusCode::FORBIDDEN => {
            Err(Problem::new(Code::CloudRefused, "the token lacks the role `kubernetes_admin`")
                .with_status(problem.status()))
        }
        Err(_) => Ok(None),
    }
}

/// The server checks none of this, and would only report it in events. `replaced` has each old pool with what is
/// wanted of it.
async fn check_new_pools(
    api: &Api,
    cluster: &Document,
    replaced: &[(&ListedPool, &ListedPool)],
) -> Result<HashMap<String, Resources>, Problem> {
    let phase = cluster.status.value("phase");
    // The operation waits for an upgrade to end.
    if phase != "Running" && phase != "Upgrading" {
        let refusal = Problem::new(Code::ClusterNotRunning, format!("the cluster is {}", shown(&phase)));
        return Err(refusal.hint("Try again once it is `Running`"));
    }
    if cluster.spec.value("noCloud") == true {
        return Err(Problem::new(Code::InvalidChange, "a `noCloud` cluster makes no machines"));
    }
    // Where the server cannot say, a wrong name ends in a rollback.
    let Some(offer) = offer(api).await? else { return Ok(HashMap::new()) };
    let offered = |list| -> HashMap<_, _> {
        let entries = offer.get::<Vec<Object>>(list).ok().flatten().into_iter().flatten();
        entries.map(|entry| (entry.text("name"), entry)).collect()
    };
    let (flavors, zones) = (offered("flavors"), offered("availabilityZones"));
    for (field, offered, code) in
        [("flavor", &flavors, Code::UnknownSize), ("availabilityZone", &zones, Code::InvalidChange)]
    {
        let changed = replaced.iter().filter(|(old, wanted)| cluster::differs(old, wanted, field));
        let mut names = changed.map(|(_, wanted)| wanted.fields().text(field));
        if let Some(name) = names.find(|name| !offered.is_empty() && !offered.contains_key(name)) {
            let meant = suggestion(&name, offered.keys().map(String::as_str));
            return Err(Problem::new(code, format!("the project has no {field} {}{meant}", quoted(&name))));
        }
    }
    let capacity = |(_, wanted): &(_, &ListedPool)| {
        let flavor = flavors.get(&wanted.fields().text("flavor"))?;
        Some((wanted.name().to_owned(), Resources::of_machine(flavor.figure("vcpus"), flavor.figure("ram"))))
    };
    Ok(replaced.iter().filter_map(capacity).collect())
}
