//! Linode's calls, as the back end for tagged pools makes them.

use async_trait::async_trait;
use base64::{Engine, engine::general_purpose::STANDARD};
use http::Method;
use serde_json::Value;

use super::{
    api::{CLUSTERS, Place, all_pages},
    lost_type,
    schema::{self, SCHEMA},
};
use crate::{
    backends::tagged::{Listing, Offer, Pool, Port, Room},
    engine::{Allowance, Quota, require_another_pool},
    kubernetes::{KubeconfigSource, Kubernetes, Resources},
    model::{Code, Finding, Form, Malformed, Object, Problem, Schema, Spec, Topic, Verdict, is_blank, quoted},
    upstream::{Api, Reply, segment},
};

const MOST_NODES_IN_A_CLUSTER: u64 = 250;
const MOST_NODES_IN_AN_ENTERPRISE_CLUSTER: u64 = 500;

pub struct Lke;

#[async_trait]
impl Port for Lke {
    fn schema(&self) -> &'static Schema {
        &SCHEMA
    }

    async fn clusters(&self, api: &Api) -> Result<Vec<(String, String)>, Problem> {
        let identify = |cluster: Object| Ok((cluster.require::<u64>("id")?.to_string(), cluster.require("label")?));
        let clusters = all_pages(api, CLUSTERS).await?.into_iter().flatten();
        clusters.map(identify).collect::<Result<_, _>>().map_err(Problem::malformed_answer)
    }

    async fn list(&self, api: &Api, cluster: &str) -> Result<Option<Listing>, Problem> {
        let pools = all_pages(api, &Place::beta(cluster).pools()).await?.map(schema::group).transpose()?;
        Ok(pools.map(|pools| Listing { pools, cluster: Object::default() }))
    }

    async fn check(&self, api: &Api, cluster: &str, spec: &Spec, room: Room<'_>) -> Result<Offer, Problem> {
        if spec.autoscaler.is_some_and(|bounds| bounds.min == 0 || bounds.min > bounds.max) {
            return Err(Problem::new(Code::InvalidChange, "`autoscaler.min` must be from 1 to `autoscaler.max`"));
        }
        let node_type = spec.size(&SCHEMA);
        let paths = [format!("/v4/linode/types/{}", segment(&node_type)), Place::beta(cluster).path()];
        let (offered, cluster) = tokio::try_join!(api.find(&paths[0]), api.get(&paths[1]))?;
        let offered = offered.map(|reply| reply.object()).transpose()?;
        let Some(offered) = offered.filter(|offered| offered.value("id") == node_type) else {
            let reason = format!("Linode offers no type {}", quoted(&node_type));
            return Err(Problem::new(Code::UnknownSize, reason).hint("`linode-cli linodes types` lists them"));
        };
        let is_enterprise = cluster.object()?.text("tier") == "enterprise";
        if !is_enterprise {
            require_another_pool(room.strategy, room.listing.pools.len())?;
        }
        if spec.count == 0 && !is_enterprise {
            return Err(Problem::new(Code::InvalidChange, "`count` must be at least 1"));
        }
        let most = if is_enterprise { MOST_NODES_IN_AN_ENTERPRISE_CLUSTER } else { MOST_NODES_IN_A_CLUSTER };
        let capacity = Resources::of_machine(offered.figure("vcpus"), offered.figure("memory"));
        Ok(Offer { capacity, limits: vec![room.cluster_limit(most)] })
    }

    /// The kubeconfig takes the same scope as a write.
    async fn allowance(&self, api: &Api, cluster: &str) -> Result<Allowance, Problem> {
        let finding = |verdict, summary| Finding::new(Topic::Scopes, verdict, summary);
        let scope = match api.get_secret(&kubeconfig_path(cluster)).await {
            Ok(_) => finding(Verdict::Ok, "the token has `lke:read_write`, since it may read the kubeconfig"),
            Err(problem) if problem.is_about_credentials() => {
                Finding::blocked_by(&problem).hint("Use a token with the scope `lke:read_write`")
            }
            Err(_) => finding(Verdict::Unknown, "the kubeconfig, which would prove `lke:read_write`, is not available"),
        };
        Ok(Allowance {
            scopes: vec![scope],
            quota: Quota::Unknown(
                "poolshim cannot read the account's limit of Linodes; `replace.max_surge` keeps a change within it",
            ),
        })
    }

    /// The API rejects some of the blanks that it gives out.
    async fn create(&self, api: &Api, cluster: &str, form: &Form) -> Result<Option<String>, Problem> {
        let fields = form.fields(&SCHEMA);
        let body = fields.filtered(|field| match field {
            "autoscaler" => form.spec.autoscaler.is_some(),
            "labels" => !form.spec.labels.is_empty(),
            _ => matches!(field, "count" | "isolation") || !is_blank(&fields.value(field)),
        });
        Ok(api.call(Method::POST, &Place::beta(cluster).pools(), Some(&body)).await?.request_id)
    }

    async fn update(&self, api: &Api, cluster: &str, pool: &Pool, form: &Form) -> Result<Option<String>, Problem> {
        let path = Place::beta(cluster).pool(&pool.id);
        Ok(api.call(Method::PUT, &path, Some(&pool.changes_to(form, &SCHEMA))).await?.request_id)
    }

    async fn delete(&self, api: &Api, cluster: &str, pool: &str) -> Result<Option<String>, Problem> {
        api.delete(&Place::beta(cluster).pool(pool), None).await
    }

    async fn delete_node(&self, api: &Api, cluster: &str, _: &str, node: &str) -> Result<Option<String>, Problem> {
        api.delete(&format!("{}/nodes/{}", Place::beta(cluster).path(), segment(node)), None).await
    }

    fn kubernetes(&self, api: &Api, cluster: &str) -> Kubernetes {
        let kubeconfig = |reply: &Reply| {
            let decoded = STANDARD.decode(reply.field::<String>("kubeconfig")?).ok();
            let text = decoded.and_then(|bytes| String::from_utf8(bytes).ok());
            text.ok_or_else(|| Problem::malformed_answer(Malformed("`kubeconfig` is not text in base64".into())))
        };
        let source = KubeconfigSource::Cloud { api: api.clone(), path: kubeconfig_path(cluster), read: kubeconfig };
        Kubernetes { source, own_labels: vec!["linode.com"], host_prefix: None }
    }

    fn pool_label(&self) -> &'static str {
        "lke.linode.com/pool-id"
    }

    fn may_choose(&self, field: &str, value: &Value) -> bool {
        field == "disk_encryption" && value == "enabled"
    }

    fn follow_size(&self, wanted: &mut Spec) {
        lost_type::align_tag(wanted);
    }
}

fn kubeconfig_path(cluster: &str) -> String {
    format!("{}/kubeconfig", Place::beta(cluster).path())
}
