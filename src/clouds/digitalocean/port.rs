//! DigitalOcean's calls, as the back end for tagged pools makes them.

use async_trait::async_trait;
use http::Method;

use super::{
    api::{all_clusters, cluster_path, pool_path, put},
    checks,
    cluster::{self, Details, held_deletes},
    schema::{GPU_MODE, SCHEMA},
};
use crate::{
    backends::tagged::{Listing, LogicalPool, Offer, Pool, Port, Room},
    engine::{Allowance, Leftover},
    kubernetes::{KubeconfigSource, Kubernetes, Template},
    model::{Form, Problem, Schema, Spec, quoted},
    upstream::{Api, segment},
};

pub struct Doks;

#[async_trait]
impl Port for Doks {
    fn schema(&self) -> &'static Schema {
        &SCHEMA
    }

    async fn clusters(&self, api: &Api) -> Result<Vec<(String, String)>, Problem> {
        let clusters = all_clusters(api).await?;
        Ok(clusters
            .iter()
            .map(|listing| Details(&listing.cluster))
            .map(|cluster| (cluster.id(), cluster.name()))
            .collect())
    }

    async fn list(&self, api: &Api, cluster: &str) -> Result<Option<Listing>, Problem> {
        let Some(reply) = api.find(&cluster_path(cluster)).await? else { return Ok(None) };
        cluster::parse(reply.field("kubernetes_cluster")?).map(Some).map_err(Problem::malformed_answer)
    }

    async fn check(&self, api: &Api, _: &str, spec: &Spec, room: Room<'_>) -> Result<Offer, Problem> {
        checks::new_pool(api, spec, room).await
    }

    async fn allowance(&self, api: &Api, _: &str) -> Result<Allowance, Problem> {
        checks::allowance(api).await
    }

    async fn create(&self, api: &Api, cluster: &str, form: &Form) -> Result<Option<String>, Problem> {
        let body = form.fields(&SCHEMA).without(|field| field == GPU_MODE && form.spec.other.text(GPU_MODE).is_empty());
        Ok(api.call(Method::POST, &format!("{}/node_pools", cluster_path(cluster)), Some(&body)).await?.request_id)
    }

    async fn update(&self, api: &Api, cluster: &str, pool: &Pool, form: &Form) -> Result<Option<String>, Problem> {
        // The API's description requires the name and count, but an autoscaler may have moved the count since the look.
        let mut body = form.fields(&SCHEMA).filtered(|field| match field {
            "count" => {
                form.spec.autoscaler.is_none() && (pool.form.spec.autoscaler.is_none() || form.marks.batches.is_none())
            }
            _ => field == "name" || SCHEMA.autoscaler_fields.contains(&field),
        });
        body.overlay(pool.changes_to(form, &SCHEMA));
        put(api, &pool_path(cluster, &pool.id), &body).await
    }

    async fn delete(&self, api: &Api, cluster: &str, pool: &str) -> Result<Option<String>, Problem> {
        api.delete(&pool_path(cluster, pool), None).await
    }

    async fn delete_node(&self, api: &Api, cluster: &str, pool: &str, node: &str) -> Result<Option<String>, Problem> {
        api.delete(&format!("{}/nodes/{}", pool_path(cluster, pool), segment(node)), None).await
    }

    fn kubernetes(&self, api: &Api, cluster: &str) -> Kubernetes {
        // Each request makes a token, which should not outlast the work by much. An expired one is fetched anew.
        // Without `type`, a cluster with single sign-on gives a kubeconfig that needs `doctl` and a browser.
        let path = format!("{}/kubeconfig?type=token&expiry_seconds=3600", cluster_path(cluster));
        // Its storage driver's label has no domain.
        let own_labels = vec!["digitalocean.com", "region"];
        let source = KubeconfigSource::Cloud { api: api.clone(), path, read: |reply| Ok(reply.text()) };
        Kubernetes { source, own_labels, host_prefix: None }
    }

    fn pool_label(&self) -> &'static str {
        "doks.digitalocean.com/node-pool-id"
    }

    fn label_nodes(&self, template: Template, spec: &Spec) -> Template {
        template
            .with_label("doks.digitalocean.com/node-pool", &spec.name)
            .with_label("doks.digitalocean.com/node-id", Template::NEW_VALUE)
    }

    fn caution(&self, listing: &Listing, pool: &LogicalPool, wanted: &Spec) -> Option<String> {
        let field = pool.spec().immutable_changes(wanted, &SCHEMA).next().filter(|_| pool.is_default())?;
        Some(format!(
            "Terraform manages this pool. Once it is replaced, in the `node_pool` block of the `digitalocean_kubernetes_cluster` named {}, \
             change the line to {}, or the next plain `terraform apply` will destroy the cluster",
            quoted(&Details(&listing.cluster).name()),
            quoted(&format!("{field} = \"{}\"", wanted.other.text(field)))
        ))
    }

    fn held(&self, listing: &Listing) -> Vec<Leftover> {
        held_deletes(listing)
    }

    fn is_deleting(&self, listing: &Listing) -> bool {
        Details(&listing.cluster).is_deleting()
    }

    fn hint_for_hidden_tags(&self) -> &'static str {
        "Use a token that has the scopes `tag:read`, `tag:create` and `tag:delete` too"
    }
}
