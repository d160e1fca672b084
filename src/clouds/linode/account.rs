//! Linode for the command line and the Terraform front.

use std::sync::Arc;

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};

use super::{
    change::{PoolChange, selector},
    lost_type,
    session::{CLUSTERS, Place, Session, all_pages, first_page, group},
    update::describe,
};
use crate::{
    clouds::{
        Account, PoolEdit, PoolSummary,
        common::{lineage::Marked, marks::PoolMarks, session::Subject},
    },
    engine::{self, Leftover, Operation, Outline, Survey},
    kubernetes::{Kubernetes, Selector},
    model::{Malformed, Object, Problem},
    upstream::Reply,
};

#[async_trait]
impl Survey for Session {
    async fn leftovers(&self, cluster: &str) -> Result<Vec<Leftover>, Problem> {
        let path = Place::beta(cluster).pools();
        let Some(first) = self.api.find(&first_page(&path)).await? else { return Ok(Vec::new()) };
        let lineages = group(all_pages(&self.api, &path, &first).await?)?;
        Ok(lineages.iter().filter_map(|lineage| lineage.unfinished(cluster)).collect())
    }
}

/// The change, and a summary of it.
async fn change(session: Arc<Session>, edit: &PoolEdit) -> Result<(PoolChange, String), Problem> {
    let PoolEdit { cluster, pool, mut fields } = edit.clone();
    lost_type::read_tag(&mut fields).map_err(Problem::malformed_request)?;
    let lineage = session.see(&cluster, &pool).await?.lineage;
    if lineage.is_settled() && !fields.has("type") {
        // So that the engine makes the change, and reads it back.
        fields.set("type", lineage.shown().shape());
    }
    let live = lineage.shown().true_settings();
    let summary = describe(&pool, &live, &live.with(&fields).map_err(Problem::malformed_request)?);
    Ok((PoolChange { session, cluster, pool, fields }, summary))
}

#[async_trait]
impl Account for Session {
    async fn clusters(&self) -> Result<Vec<(String, String)>, Problem> {
        let clusters = all_pages(&self.api, CLUSTERS, &self.api.get(&first_page(CLUSTERS)).await?).await?;
        let identify = |cluster: &Object| Ok((cluster.require::<u64>("id")?.to_string(), cluster.require("label")?));
        clusters.iter().map(identify).collect::<Result<_, _>>().map_err(Problem::malformed_answer)
    }

    async fn pools(&self, cluster: &str) -> Result<Vec<PoolSummary>, Problem> {
        Ok(self.look(cluster).await?.summaries())
    }

    fn kubernetes(&self, cluster: &str) -> Kubernetes {
        let kubeconfig = |reply: &Reply| {
            let decoded = STANDARD
                .decode(reply.field::<String>("kubeconfig")?)
                .ok()
                .and_then(|bytes| String::from_utf8(bytes).ok());
            decoded.ok_or_else(|| Problem::malformed_answer(Malformed("`kubeconfig` is not text in base64".into())))
        };
        Kubernetes {
            api: self.api.clone(),
            path: format!("{}/kubeconfig", Place::beta(cluster).path()),
            kubeconfig,
            own_labels: &["linode.com"],
            host_prefix: None,
        }
    }

    async fn nodes(&self, cluster: &str) -> Result<Selector, Problem> {
        Ok(Selector::Any(self.look(cluster).await?.pools().map(|pool| selector(&pool.id)).collect()))
    }

    async fn check(self: Arc<Self>, edit: &PoolEdit) -> Result<Outline, Problem> {
        let (change, summary) = change(self.clone(), edit).await?;
        if !change.names_an_immutable_field() {
            return Ok(Outline::in_place(summary));
        }
        engine::preview(&change, &summary, self.engine().settings()).await
    }

    async fn edit(self: Arc<Self>, edit: &PoolEdit) -> Result<String, Problem> {
        let (change, summary) = change(self, edit).await?;
        Ok(change.carry_out(summary, edit.fields.to_bytes().into()).await?.shown().id.clone())
    }

    async fn forget_former_ids(self: Arc<Self>, cluster: &str, pool: &str) -> Result<(), Problem> {
        let summary = format!("remove poolshim's tags from pool {pool}");
        let subject = Subject { cluster, pool: Some(pool), summary, request: b"forget".into() };
        let (cluster, pool) = (cluster.to_owned(), pool.to_owned());
        let work = |session: Arc<Self>, operation: Operation| async move {
            let lineage = session.see(&cluster, &pool).await?.lineage;
            let pool = lineage.shown();
            if lineage.is_settled() && *pool.marks() != PoolMarks::default() {
                let request_id = session.write(&cluster, pool, &pool.settings, &PoolMarks::default()).await?;
                operation.record(&format!("update pool {}", pool.id), request_id).await;
            }
            Ok(())
        };
        self.operate(subject, work).await
    }
}
