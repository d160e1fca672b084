//! PUT and PATCH on a pool: forwarded if the API can do it, else a replacement.

use std::sync::Arc;

use http::{Method, StatusCode};

use super::{
    change::{PoolChange, idle_successor},
    lineage::Lineage,
    marks::MARKS,
    pool::{Form, Pool},
    reads,
    routes::Provider,
    session::{Session, pool_path},
    spec::{Labels, Patch, Spec},
};
use crate::{
    clouds::common::{lineage::Marked, misspelling, session::Subject},
    engine::{self, Failure, Operation},
    model::{Code, Malformed, Object, Problem, quoted},
    proxy::{Exchange, Handled, json_response},
    upstream::segment,
};

/// A request's fields under lower-case keys, as the cloud's Go decoder matches them.
pub async fn read_fields(exchange: &mut Exchange) -> Result<Object, Problem> {
    exchange.read_object().await?.with_lowercase_keys().map_err(Problem::malformed_request)
}

pub async fn handle(session: &Arc<Session>, mut exchange: Exchange, cluster: &str, id: &str) -> Handled {
    let mut fields = read_fields(&mut exchange).await?;
    let request = [exchange.method().as_str().as_bytes(), &fields.to_bytes()].concat();
    Patch::parse(&fields).map_err(Problem::malformed_request)?;

    let cluster = session.peek(cluster).await?;
    let lineage = cluster.lineages.find(id)?.ok_or_else(|| no_such_pool(id, &exchange))?;
    if fields.has("node_pool") {
        return Err(Problem::refusal(
            Code::IgnoredChange,
            "the API would ignore `node_pool`; send its fields at the top level",
        )
        .into());
    }
    misspelling::check(&fields, &lineage.shown().raw)?;
    let live = lineage.shown().true_spec();
    if exchange.method() == Method::PATCH {
        resolve_merge_patch(&mut fields, &live).map_err(Problem::malformed_request)?;
    }
    let patch = Patch::parse(&fields).map_err(Problem::malformed_request)?;
    let wanted = patch.applied_to(&live);
    if lineage.is_settled() && wanted.has_shape_of(&live) {
        return forward(exchange, fields, &cluster.id, id, lineage).await;
    }

    exchange.require_unsigned()?;
    let change = PoolChange { session: session.clone(), cluster: cluster.id.clone(), pool: id.to_owned(), patch };
    let replaced = change.carry_out(describe(&live, &wanted), request).await?;
    let new_id = &replaced.shown().id;
    if new_id != id && !replaced.is_default() {
        let step = format!(
            "set its new values there, and before leaving poolshim run `terraform state rm ADDRESS` and \
             `terraform import ADDRESS {new_id}`"
        );
        session.announce_new_id(&cluster.id, id, new_id, &step);
    }
    Ok(json_response(StatusCode::ACCEPTED, &replaced.document()))
}

impl PoolChange {
    /// Runs the change as an operation, and returns the pool as it is afterwards.
    pub async fn carry_out(self, summary: String, request: Vec<u8>) -> Result<Lineage, Problem> {
        let (session, cluster, pool) = (self.session.clone(), self.cluster.clone(), self.pool.clone());
        let work = |_, operation| async move {
            if !self.patch.names_an_immutable_field() {
                return update_in_place(&self, &operation).await;
            }
            engine::replace(&self, &operation).await
        };
        session.operate(Subject { cluster: &cluster, pool: Some(&pool), summary, request }, work).await?;
        Ok(session.look(&cluster).await?.lineages.existing(&pool)?.clone())
    }
}

/// For people; completes "cannot ...".
pub fn describe(live: &Spec, wanted: &Spec) -> String {
    let (field, from, to) = if live.size != wanted.size {
        ("size", &live.size, &wanted.size)
    } else if live.gpu_partition_mode != wanted.gpu_partition_mode {
        ("gpu_partition_mode", &live.gpu_partition_mode, &wanted.gpu_partition_mode)
    } else {
        return format!("update pool {}", quoted(&live.name));
    };
    format!("change the {field} of pool {} from {} to {}", quoted(&live.name), quoted(from), quoted(to))
}

fn no_such_pool(id: &str, exchange: &Exchange) -> Problem {
    let reason = format!("the cluster has no pool with the id {}", quoted(id));
    match Provider::of(exchange) {
        // The provider takes a 404 on this PUT for success.
        Some(_) => Problem::refusal(Code::Conflict, reason).and("Plan again, with a refresh"),
        None => Problem::refusal(Code::Gone, reason),
    }
}

/// Turns a JSON merge patch (RFC 7396) into the whole values that a PUT takes.
fn resolve_merge_patch(fields: &mut Object, live: &Spec) -> Result<(), Malformed> {
    let is_null = |fields: &Object, key| !fields.has(key) && fields.mentions(key);
    for list in ["tags", "taints"] {
        if is_null(fields, list) {
            fields.set(list, [(); 0]);
        }
    }
    if fields.mentions("labels") {
        let merged = Object::default().with("labels", &live.labels).merged(&fields.filtered(|key| key == "labels"));
        fields.set("labels", merged.get::<Labels>("labels")?.filter(|_| fields.has("labels")).unwrap_or_default());
    }
    Ok(())
}

/// The API can make this change. The request is touched only where it has to be.
async fn forward(mut exchange: Exchange, mut fields: Object, cluster: &str, id: &str, lineage: &Lineage) -> Handled {
    let pool = lineage.shown();
    if exchange.method() == Method::PATCH {
        const WHY: &str = "PATCH became PUT";
        // The API's description requires both.
        let mut whole = pool.raw.filtered(|field| matches!(field, "name" | "count"));
        whole.overlay(fields.filtered(|_| true));
        fields = whole;
        exchange.set_method(Method::PUT, WHY)?;
        exchange.set_body(&fields, WHY)?;
    }
    let is_marked = MARKS.keep_in(&mut exchange, fields, &pool.all_tags)?;
    redirect(&mut exchange, cluster, id, pool, &[])?;
    Ok(if is_marked { reads::pool_answer(exchange.fetch().await?)? } else { exchange.forward().await? })
}

/// Points a request that names a former id at the pool that has taken over.
pub fn redirect(exchange: &mut Exchange, cluster: &str, id: &str, pool: &Pool, rest: &[&str]) -> Result<(), Problem> {
    if pool.id == id {
        return Ok(());
    }
    let path = rest.iter().fold(pool_path(cluster, &pool.id), |path, part| format!("{path}/{}", segment(part)));
    exchange.set_path(&path, "followed the pool's former id")
}

/// Routes below a pool, such as its nodes.
pub async fn follow_old_id(
    session: &Session,
    mut exchange: Exchange,
    cluster: &str,
    id: &str,
    rest: &[&str],
) -> Handled {
    let cluster = session.peek(cluster).await?;
    if let Some(lineage) = cluster.lineages.find(id)?.filter(|lineage| lineage.member(id).is_none()) {
        redirect(&mut exchange, &cluster.id, id, lineage.shown(), rest)?;
    }
    Ok(exchange.forward().await?)
}

/// Changes mutable fields of the pool that the client sees. If a replacement is parked it stays so:
/// only a request that names the size decides which pool goes.
async fn update_in_place(change: &PoolChange, operation: &Operation) -> Result<(), Failure> {
    let PoolChange { session, cluster, pool, patch } = change;
    let cluster = session.look(cluster).await?;
    let lineage = cluster.lineages.existing(pool)?;
    let pool = lineage.shown();
    let mut form = pool.form.clone();
    // The bounds that were pinned for the drain would hold the count where it is.
    if patch.count.is_some() && form.marks.max_nodes.is_some() {
        form.spec = Spec { name: form.spec.name, ..pool.true_spec() };
        (form.marks.min_nodes, form.marks.max_nodes) = (None, None);
    }
    form.spec = patch.applied_to(&form.spec);
    if let (Some(_), Some(name)) = (&form.marks.name, &patch.name) {
        form.marks.name = Some(name.clone());
        form.spec.name.clone_from(&pool.form.spec.name);
    }
    if patch.min_nodes.is_some() {
        form.marks.min_nodes = None;
    }
    if patch.max_nodes.is_some() {
        form.marks.max_nodes = None;
    }
    let successor = lineage.hidden_successor().map(|pool| {
        (pool, idle_successor(Form { spec: patch.successor_of(&pool.true_spec(), pool.count()), ..pool.form.clone() }))
    });
    for (pool, form) in [(pool, form)].into_iter().chain(successor) {
        let request_id = session.put(&pool_path(&cluster.id, &pool.id), &pool.put_body(&form)).await?;
        operation.record(&format!("update pool {}", pool.id), request_id).await;
    }
    Ok(())
}
