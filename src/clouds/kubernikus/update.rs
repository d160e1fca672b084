//! PUT and PATCH: repaired and forwarded if the server can do it, else carried out in the background.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{Method, StatusCode};

use super::{
    cluster::{Cluster, reshaped},
    list, nodes,
    patch::Patch,
    request::Wanted,
    session::{CLUSTERS, Session, cluster_path, read_cluster},
};
use crate::{
    clouds::{
        Account,
        common::{
            detour::{self, name_of},
            session::Subject,
        },
    },
    engine::{Failure, Operation, Standing},
    kubernetes::{Prospect, Resources, Template},
    model::{Code, NOTHING_CHANGED, Object, Problem, Stop, is_blank, nearest, quoted, shown},
    proxy::{Exchange, Handled, json_response, relay, restate_success},
};

/// How the server's 500s for a client's mistake begin.
const CLIENT_MISTAKES: [&str; 3] =
    ["nodepool data cannot be changed", "nodepool with size larger than 0", "spec.name needs to be"];

/// A PUT is an upsert. A POST, if the settings send it here, is one too.
pub async fn on_collection(session: &Arc<Session>, mut exchange: Exchange) -> Handled {
    let body = exchange.read_object().await?;
    let name: String = body.require("name").map_err(Problem::malformed_request)?;
    let is_put = exchange.method() == Method::PUT;
    let existing = if name.is_empty() { None } else { find(session, &name).await? };
    let mut response = if let Some(cluster) = existing {
        let why =
            if is_put { "PUT on the collection went to the cluster" } else { "POST of an existing cluster became PUT" };
        exchange.set_method(Method::PUT, why)?;
        exchange.set_path(&cluster_path(&name), why)?;
        let base = session.shown_pools(&cluster);
        let wanted = Wanted::from_put(&body, &cluster, &base, true).map_err(Problem::malformed_request)?;
        update(session, exchange, &body, cluster, wanted, is_put).await?
    } else {
        if is_put {
            const WHY: &str = "PUT of a new cluster became POST";
            exchange.set_method(Method::POST, WHY)?;
            exchange.set_path(CLUSTERS, WHY)?;
        }
        exchange.forward().await?
    };
    // The generated client crashes on any other success.
    restate_success(&mut response, if is_put { StatusCode::OK } else { StatusCode::CREATED });
    Ok(response)
}

/// A 404 from anything but the API itself, such as its ingress, must not lead to a create.
async fn find(session: &Session, name: &str) -> Result<Option<Cluster>, Stop> {
    match session.api.peek(&cluster_path(name)).await {
        Ok(reply) => Ok(Some(read_cluster(&reply)?)),
        Err(Stop::Cloud(answer))
            if Object::parse(answer.body()).is_ok_and(|error| error.value("message") == "Not found") =>
        {
            Ok(None)
        }
        Err(stop) => Err(stop),
    }
}

pub async fn on_item(session: &Arc<Session>, mut exchange: Exchange, name: &str) -> Handled {
    let body = exchange.read_object().await?;
    let cluster = read_cluster(&session.api.peek(&cluster_path(name)).await?)?;
    let base = session.shown_pools(&cluster);
    let wanted = if exchange.method() == Method::PATCH {
        exchange.set_method(Method::PUT, "PATCH became PUT")?;
        Patch::parse(&body).and_then(|patch| Wanted::from_patch(patch, &cluster, &base))
    } else {
        Wanted::from_put(&body, &cluster, &base, false)
    };
    update(session, exchange, &body, cluster, wanted.map_err(Problem::malformed_request)?, false).await
}

/// `may_be_stale`: the request has the form in which the oldest provider sends back old values.
async fn update(
    session: &Arc<Session>,
    mut exchange: Exchange,
    body: &Object,
    mut cluster: Cluster,
    mut wanted: Wanted,
    may_be_stale: bool,
) -> Handled {
    let base = session.shown_pools(&cluster);
    wanted.check(body, &cluster, &base)?;
    let standing = session.standing(&cluster).await?;
    let is_unfinished = detour::is_unfinished(&cluster.pools, &wanted.pools);
    if may_be_stale && standing != Standing::Running && !is_unfinished && wanted.changes_nothing(&cluster) {
        return Err(stale_refusal(session.name(), &cluster.name).into());
    }
    // After a failure even a plain update is an operation, so that its client is not told of that failure.
    let is_plain = wanted.reshaped(&cluster).is_empty() && !is_unfinished && standing == Standing::Quiet;
    if is_plain && noted_pools(session, &cluster).await?.is_empty() {
        if wanted.changes_nothing(&cluster) {
            let kubernetes = session.kubernetes(cluster.key.as_ref().unwrap_or(&cluster.name));
            detour::lift_stray_cordons(
                &cluster.pools,
                kubernetes,
                session.nodes(&cluster.name),
                session.engine().settings(),
            )
            .await;
        }
        if wanted.is_edited {
            exchange.set_body(&wanted.body(&cluster.name), "filled in fields from the live cluster")?;
        }
        return forward(exchange).await;
    }

    exchange.require_unsigned()?;
    let Admitted { key, summary, .. } = admit(session, &mut wanted, &cluster).await?;
    let subject = Subject { cluster: &key, pool: None, summary, request: body.to_bytes().into() };
    session.begin(subject, work(session, &key, &cluster, wanted.clone())).await?;

    cluster.spec = cluster.spec.merged(&wanted.spec.filtered(|field| !is_blank(&wanted.spec.value(field))));
    Ok(json_response(StatusCode::OK, &cluster.present(&wanted.pools, true)))
}

pub struct Admitted {
    /// The cluster's.
    pub key: String,
    pub summary: String,
    pub workloads: Vec<Prospect>,
}

/// Completes and checks an update that takes an operation.
pub async fn admit(session: &Session, wanted: &mut Wanted, cluster: &Cluster) -> Result<Admitted, Problem> {
    wanted.complete_pools(&session.shown_pools(cluster));
    let summary = describe(wanted, cluster);
    let refuse = |problem: Problem| problem.during(format!("cannot {summary}")).and(NOTHING_CHANGED);
    let noted = noted_pools(session, cluster).await?;
    wanted.check_sizes(cluster, &noted, session.engine().settings().strategy).map_err(refuse)?;
    let flavors = check_new_pools(session, wanted, cluster).await.map_err(refuse)?;
    let key =
        cluster.key.clone().ok_or_else(|| refuse(Problem::new(Code::ClusterNotRunning, "it has no API server yet")))?;
    let workloads = check_pods(session, wanted, cluster, &key, &flavors).await.map_err(refuse)?;
    Ok(Admitted { key, summary, workloads })
}

async fn noted_pools(session: &Session, cluster: &Cluster) -> Result<Vec<Object>, Problem> {
    session.noted_pools(cluster.key.as_deref().unwrap_or_default()).await
}

/// The operation. Reads show the wanted pools from now until it ends.
pub fn work(
    session: &Session,
    key: &str,
    cluster: &Cluster,
    wanted: Wanted,
) -> impl FnOnce(Arc<Session>, Operation) -> BoxFuture<'static, Result<(), Failure>> + use<> {
    let (shown, name, key) = (session.state().underway.show(key, &wanted.pools), cluster.name.clone(), key.to_owned());
    move |session, operation| {
        Box::pin(async move {
            let _shown_until_the_end = shown;
            list::carry_out(&session, &operation, &name, &key, wanted).await
        })
    }
}

async fn forward(exchange: Exchange) -> Handled {
    let response = exchange.fetch().await?;
    if response.status() == StatusCode::INTERNAL_SERVER_ERROR
        && let Ok(Some(message)) = Object::parse(response.body()).and_then(|error| error.get::<String>("message"))
        && CLIENT_MISTAKES.iter().any(|start| message.starts_with(start))
    {
        let reason = format!("the cluster changed meanwhile, and Kubernikus says {}", quoted(&message));
        return Err(Problem::refusal(Code::Conflict, reason).and("Read it again, and repeat the update").into());
    }
    Ok(relay(response))
}

fn stale_refusal(cloud: &str, cluster: &str) -> Problem {
    let reason = format!(
        "this update of cluster {} asks for what it already is. Providers from before 2018-10-19 send the old values, \
         not the planned ones",
        quoted(cluster)
    );
    Problem::refusal(Code::NoChange, reason).and("Upgrade the provider").and(format!(
        "Or set `clouds.{cloud}.post_updates_existing = true`, run `terraform state rm` on the cluster and apply again: \
         the create request has the planned values, and then updates this cluster"
    ))
}

/// For people; completes "cannot ...".
fn describe(wanted: &Wanted, cluster: &Cluster) -> String {
    let changes = wanted.reshaped(cluster).into_iter().filter_map(|(live, wanted)| {
        let field = reshaped(live, wanted)?;
        Some(format!(
            "the {field} of pool {} from {} to {}",
            quoted(&name_of(live)),
            shown(&live.value(field)),
            shown(&wanted.value(field))
        ))
    });
    match changes.collect::<Vec<_>>() {
        changes if changes.is_empty() => format!("update cluster {}", quoted(&cluster.name)),
        changes => format!("change {}", changes.join(" and ")),
    }
}

async fn check_pods(
    session: &Session,
    wanted: &Wanted,
    cluster: &Cluster,
    key: &str,
    flavors: &[Object],
) -> Result<Vec<Prospect>, Problem> {
    let (settings, flavors) = (session.engine().settings(), detour::by_name(flavors));
    let migration = |(live, wanted): (&Object, &Object)| {
        let flavor = flavors.get(wanted.value("flavor").as_str().unwrap_or_default());
        let capacity =
            flavor.map(|flavor| Resources::of_machine(flavor.whole_number("vcpus"), flavor.whole_number("ram")));
        let (name, template) =
            (name_of(live), Template { capacity: capacity.unwrap_or_default(), ..nodes::template(wanted) });
        detour::migration(nodes::selector(&name), cluster.machines(&name).ready > 0, template, settings.strategy)
    };
    let has_nodes =
        |(live, wanted): &(&Object, &Object)| live.whole_number("size").max(wanted.whole_number("size")) > 0;
    let migrations: Vec<_> = wanted.reshaped(cluster).into_iter().filter(has_nodes).map(migration).collect();
    let resumes = detour::resumes_drain(&cluster.pools, &wanted.pools, "size", |pool| wanted.decides(pool));
    detour::admit_drain(session.kubernetes(key), settings, &migrations, resumes).await
}

/// The server checks none of this, and would only report it in events. Returns the project's flavors, if it says.
async fn check_new_pools(session: &Session, wanted: &Wanted, cluster: &Cluster) -> Result<Vec<Object>, Problem> {
    let pairs = wanted.reshaped(cluster);
    if pairs.is_empty() {
        return Ok(Vec::new());
    }
    let phase = cluster.status.value("phase");
    if phase != "Running" {
        return Err(Problem::new(
            Code::ClusterNotRunning,
            format!("the cluster is {}; try again once it is `Running`", shown(&phase)),
        ));
    }
    if cluster.spec.value("noCloud") == true {
        return Err(Problem::new(Code::InvalidChange, "a `noCloud` cluster makes no machines"));
    }
    let offer = match session.api.peek("/api/v1/openstack/metadata").await {
        Ok(offer) => offer.object()?,
        // It takes the same role as a write, which would fail after the client had its answer.
        Err(Stop::Cloud(answer)) if answer.status() == StatusCode::FORBIDDEN => {
            return Err(Problem::new(Code::CloudRefused, "the token lacks the role `kubernetes_admin`")
                .with_status(answer.status()));
        }
        // Servers with OAuth cannot say. A wrong name then ends in a rollback.
        Err(_) => return Ok(Vec::new()),
    };
    let offered = |list| offer.get::<Vec<Object>>(list).ok().flatten().unwrap_or_default();
    for (field, list, code) in
        [("flavor", "flavors", Code::UnknownSize), ("availabilityZone", "availabilityZones", Code::InvalidChange)]
    {
        let offered: Vec<_> = offered(list).iter().map(name_of).collect();
        let changed = pairs.iter().filter(|(live, wanted)| live.value(field) != wanted.value(field));
        let mut names = changed.filter_map(|(_, wanted)| wanted.get::<String>(field).ok().flatten());
        if let Some(name) = names.find(|name| !offered.is_empty() && !offered.contains(name)) {
            let hint =
                nearest(&name, offered.iter().map(String::as_str)).map(|meant| format!("; did you mean `{meant}`?"));
            return Err(Problem::new(
                code,
                format!("the project has no {field} {}{}", quoted(&name), hint.unwrap_or_default()),
            ));
        }
    }
    Ok(offered("flavors"))
}
