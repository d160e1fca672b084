//! PUT and PATCH: repaired and forwarded if the server can do it, else carried out in the background.

use std::sync::Arc;

use http::{Method, StatusCode};

use super::{
    api::{CLUSTERS, cluster_path},
    cluster::SIZE,
    port::Kubernikus,
    reads,
    request::{self, Put, SpecChange},
};
use crate::{
    backends::listed::{Cluster, Pools, Situation, Update, requested},
    engine::ClusterActivity,
    model::{Code, HttpDetail, ListedPool, Malformed, Object, Problem, is_blank, quoted},
    proxy::{Answer, Exchange, Handling, Rewrite, json_response, relay, restate_success},
    upstream::Api,
};

/// How the server's 500s for a client's mistake begin.
const CLIENT_MISTAKES: [&str; 3] =
    ["nodepool data cannot be changed", "nodepool with size larger than 0", "spec.name needs to be"];

/// How an update has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Put,
    Patch,
    /// As the oldest provider sends it, perhaps with the old values.
    PutToCollection,
    /// With the name of a cluster that exists.
    Post,
}

struct Decided {
    handling: Handling<Update<Kubernikus>>,
    /// The pools that the cluster is to have.
    wanted: Vec<ListedPool>,
    asks_for_no_change: bool,
}

/// A PUT is an upsert. A POST, if the settings send it here, is one too.
pub async fn on_collection(open: impl Fn(&str) -> Arc<Cluster<Kubernikus>>, mut exchange: Exchange) -> Answer {
    let body = exchange.read_object().await?;
    let name: String = body.require("name").map_err(Problem::malformed_request)?;
    let (cluster, is_put) = (open(&name), exchange.method() == Method::PUT);
    let existing = if name.is_empty() { None } else { find(&cluster).await? };
    let mut response = if let Some(situation) = existing {
        let (verb, why) = if is_put {
            (Verb::PutToCollection, "PUT on the collection went to the cluster")
        } else {
            (Verb::Post, "POST of an existing cluster became PUT")
        };
        let exchange =
            exchange.rewritten([Rewrite::Method(Method::PUT, why), Rewrite::Path(cluster_path(&name), why)])?;
        update(&cluster, exchange, &body, verb, situation).await?
    } else {
        const WHY: &str = "PUT of a new cluster became POST";
        let rewrites = [Rewrite::Method(Method::POST, WHY), Rewrite::Path(CLUSTERS.to_owned(), WHY)];
        exchange.rewritten(rewrites.into_iter().filter(|_| is_put))?.forward().await?
    };
    // The generated client crashes on any other success.
    restate_success(&mut response, if is_put { StatusCode::OK } else { StatusCode::CREATED });
    Ok(response)
}

/// A 404 from anything but the API itself, such as its ingress, must not lead to a create.
async fn find(cluster: &Cluster<Kubernikus>) -> Result<Option<Situation<Kubernikus>>, Problem> {
    let is_not_found = |problem: &Problem| {
        matches!(problem.detail(), Some(HttpDetail::CloudAnswer(answer))
            if Object::parse(answer.body()).is_ok_and(|error| error.text("message") == "Not found"))
    };
    match cluster.peek_to_update().await {
        Err(problem) if is_not_found(&problem) => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub async fn on_item(cluster: &Arc<Cluster<Kubernikus>>, mut exchange: Exchange) -> Answer {
    let (body, verb) =
        (exchange.read_object().await?, if exchange.method() == Method::PATCH { Verb::Patch } else { Verb::Put });
    update(cluster, exchange, &body, verb, cluster.peek_to_update().await?).await
}

async fn update(
    cluster: &Arc<Cluster<Kubernikus>>,
    exchange: Exchange,
    body: &Object,
    verb: Verb,
    mut situation: Situation<Kubernikus>,
) -> Answer {
    let mut decided = decide(body, verb, &situation, &cluster.session.cloud)?;
    if decided.asks_for_no_change && cluster.has_stray_cordons(&situation.listing).await {
        situation.has_stray_cordons = true;
        decided = decide(body, verb, &situation, &cluster.session.cloud)?;
    }
    let Decided { handling, wanted, .. } = decided;
    match handling {
        Handling::Forward(rewrites) => {
            let answer = forward(&cluster.session.api, exchange.rewritten(rewrites)?).await?;
            Ok(cluster.forwarded(&situation.listing, &wanted, answer).await)
        }
        Handling::Operate(update) => {
            exchange.require_unsigned()?;
            let spec = update.rest.applied_to(&situation.listing.document);
            cluster.start(cluster.check(&situation, update).await?, &body.to_bytes()).await?;
            let document = &mut situation.listing.document;
            document.spec = document.spec.merged(&spec.filtered(|field| !is_blank(&spec.value(field))));
            Ok(json_response(StatusCode::OK, &reads::present(&situation.listing, &wanted, true)))
        }
    }
}

/// `cloud` is its name in the settings.
fn decide(body: &Object, verb: Verb, situation: &Situation<Kubernikus>, cloud: &str) -> Result<Decided, Problem> {
    let Situation { listing, shown, .. } = situation;
    let (spec, listed) = spec_and_pools(body).map_err(Problem::malformed_request)?;
    let given = requested::<Kubernikus>(listed.clone()).map_err(Problem::malformed_request)?;
    let mut rewrites = Vec::new();
    let (update, put) = if verb == Verb::Patch {
        rewrites.push(Rewrite::Method(Method::PUT, "PATCH became PUT"));
        let (pools, rest) = (Pools::Merge(given), SpecChange::Merge(spec));
        let put = Put {
            spec: rest.applied_to(&listing.document),
            pools: pools.plan::<Kubernikus>(shown).wanted,
            is_filled_in: true,
        };
        (Update::<Kubernikus> { pools, rest }, put)
    } else {
        let put = Put::new(spec, given.clone(), &listing.document, shown, verb != Verb::Put);
        // An operation has to know which sizes were the client's own.
        let as_given = |(pool, given): (&ListedPool, &ListedPool)| {
            pool.with_fields(pool.fields().without(|field| field == SIZE && !given.has_count()))
        };
        let pools = Pools::Whole(put.pools.iter().zip(&given).map(as_given).collect());
        (Update { pools, rest: SpecChange::Whole(put.spec.clone()) }, put)
    };
    let plan = update.pools.plan::<Kubernikus>(shown);
    request::check_spec(body, &put.spec, listing)?;
    request::check_pools(&plan, listing)?;
    request::check_left_out(&plan, listing, shown)?;
    let asks_for_no_change = request::changes_nothing(&put.spec, &put.pools, listing);
    let is_at_rest = situation.activity != ClusterActivity::Running
        && !situation.is_behind
        && !plan.meets_unfinished(&listing.pools);
    if verb == Verb::PutToCollection && is_at_rest && asks_for_no_change {
        return Err(stale_refusal(cloud, &listing.name));
    }
    if !situation.is_plain(&plan, &update.rest) {
        return Ok(Decided { handling: Handling::Operate(update), wanted: plan.wanted, asks_for_no_change });
    }
    if put.is_filled_in || put.pools.len() != listed.len() {
        let body = SpecChange::Whole(put.spec).body(listing, &put.pools);
        rewrites.push(Rewrite::Body(body, "filled in fields from the live cluster"));
    }
    Ok(Decided { handling: Handling::Forward(rewrites), wanted: plan.wanted, asks_for_no_change })
}

fn spec_and_pools(body: &Object) -> Result<(Object, Vec<Object>), Malformed> {
    let spec: Object = body.get("spec")?.unwrap_or_default();
    let pools = spec.get("nodePools")?.unwrap_or_default();
    Ok((spec, pools))
}

async fn forward(api: &Api, exchange: Exchange) -> Answer {
    let response = exchange.fetch().await?;
    if response.status() == StatusCode::INTERNAL_SERVER_ERROR
        && let Ok(error) = Object::parse(response.body())
        && CLIENT_MISTAKES.iter().any(|start| error.text("message").starts_with(start))
    {
        let reason = format!("the cluster changed meanwhile, and Kubernikus says {}", api.quote(error.text("message")));
        return Err(Problem::refusal(Code::Changed, reason).hint("Read it again, and repeat the update"));
    }
    Ok(relay(response))
}

fn stale_refusal(cloud: &str, cluster: &str) -> Problem {
    let reason = format!(
        "this update of cluster {} asks for what it already is. Providers from before 2018-10-19 send the old values, \
         not the planned ones",
        quoted(cluster)
    );
    Problem::refusal(Code::NoChange, reason).hint("Upgrade the provider").hint(format!(
        "Or set `clouds.{cloud}.post_updates_existing = true`, run `terraform state rm` on the cluster and apply again: \
         the create request has the planned values, and then updates this cluster"
    ))
}
