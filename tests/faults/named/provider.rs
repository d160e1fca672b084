//! A scripted provider, and the small API that it calls.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use poolshim::{
    named::{Code, Condition, KubeconfigSource, Kubernetes, Pool, PoolNodes, Port, Problem, Selector, Template},
    sandbox::{Call, Client, Reply, count, text},
};
use serde_json::{Value, json};

use crate::pools::{self, Api, CLUSTER, Pools};

pub const LABEL: &str = "cloud.example/pool";
const POLL: Duration = Duration::from_secs(5);
const CREATE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq)]
pub struct Plain;

impl Api for Plain {
    fn handle(cloud: &mut Pools, call: &Call) -> Reply {
        let body = call.body.clone().unwrap_or_default();
        let ["pools", name] = call.segments()[..] else {
            return Reply::json(200, json!({"text": call.kubeconfig(CLUSTER)}));
        };
        match (call.method.as_str(), cloud.named(name)) {
            ("POST", None) => drop(cloud.create(name, text(&body["size"]), count(&body["count"]), &body)),
            ("POST", Some(_)) => return Reply::json(409, json!({})),
            (_, None) => return Reply::json(404, json!({})),
            ("PUT", _) => cloud.scale(name, count(&body["count"])),
            ("DELETE", _) => cloud.delete(name),
            _ => {}
        }
        let show = |pool: &pools::Pool| {
            let is_stuck = cloud.switches.stuck_size.as_ref() == Some(&pool.size);
            json!({"size": pool.size, "count": pool.count, "ready": cloud.is_ready(pool), "stuck": is_stuck, "deleting": pool.gone_at.is_some()})
        };
        Reply::json(200, cloud.named(name).map_or_default(show))
    }

    fn labels(pool: &pools::Pool) -> BTreeMap<String, String> {
        [(LABEL.to_owned(), pool.name.clone())].into()
    }
}

/// The ways in which real providers differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    /// It waits for each write, shows a status, and fails a create whose nodes do not come.
    Careful,
    /// It waits for nothing, and shows no status.
    Hasty,
    /// It calls a create a success once the pool is ready or has failed.
    AcceptsFailure,
    /// It fails each create, although the pool comes up.
    FailsWithALivePool,
    /// A pool is created with one node, and must then be given its count.
    StartsSmall,
}

#[derive(Clone)]
pub struct Provider {
    pub client: Client,
    pub manner: Manner,
    /// The wanted one.
    pub size: &'static str,
}

fn failed(cause: impl std::fmt::Display) -> Problem {
    Problem::new(Code::UpstreamFailed, cause)
}

impl Provider {
    /// `None` for a 404.
    async fn call(&self, method: &str, path: &str, count: u32) -> Result<Option<Value>, Problem> {
        let answer =
            self.client.send(method, path, &json!({"size": self.size, "count": count})).await.map_err(failed)?;
        if answer.status == 404 { Ok(None) } else { answer.success().map(Some).map_err(failed) }
    }

    async fn on_pool(&self, method: &str, name: &str, count: u32) -> Result<Option<Value>, Problem> {
        self.call(method, &format!("/pools/{name}"), count).await
    }

    async fn wait(&self, name: &str, is_awaited: impl Fn(Option<Value>) -> bool) -> Result<(), Problem> {
        let polls = async {
            while self.manner != Manner::Hasty && !is_awaited(self.on_pool("GET", name, 0).await?) {
                tokio::time::sleep(POLL).await;
            }
            Ok(())
        };
        tokio::time::timeout(CREATE_TIMEOUT, polls).await.map_err(failed)?
    }
}

#[async_trait]
impl Port for Provider {
    async fn find(&self, name: &str) -> Result<Option<Pool>, Problem> {
        let pool = |shown: Value| Pool {
            name: name.to_owned(),
            count: count(&shown["count"]).try_into().unwrap(),
            zones: 1,
            fits: shown["size"] == self.size,
            is_up_to_date: true,
            condition: match self.manner {
                Manner::Hasty => Condition::Usual,
                _ if shown["deleting"] == true => Condition::Deleting,
                Manner::AcceptsFailure if shown["stuck"] == true => Condition::Failed,
                _ => Condition::Usual,
            },
            size: text(&shown["size"]).to_owned(),
            nodes: PoolNodes { selector: Selector::Label(LABEL, name.to_owned()), template: Template::default() },
        };
        Ok(self.on_pool("GET", name, 0).await?.map(pool))
    }

    async fn create(&self, name: &str, count: u32) -> Result<(), Problem> {
        let count = if self.manner == Manner::StartsSmall { 1 } else { count };
        self.on_pool("POST", name, count).await?.ok_or_else(|| failed("not found"))?;
        let has_ended =
            |pool: Value| pool["ready"] == true || (self.manner == Manner::AcceptsFailure && pool["stuck"] == true);
        self.wait(name, |pool| pool.is_some_and(has_ended)).await?;
        if self.manner == Manner::FailsWithALivePool { Err(failed("the wait has failed")) } else { Ok(()) }
    }

    async fn update(&self, name: &str, count: u32) -> Result<(), Problem> {
        self.on_pool("PUT", name, count).await?.map(drop).ok_or_else(|| failed("not found"))
    }

    async fn delete(&self, name: &str) -> Result<(), Problem> {
        self.on_pool("DELETE", name, 0).await?.ok_or_else(|| failed("not found"))?;
        self.wait(name, |pool| pool.is_none()).await
    }

    fn is_another_resource(&self, _: &str) -> bool {
        false
    }

    fn template(&self) -> Template {
        Template::default()
    }

    fn kubernetes(&self) -> Kubernetes {
        let this = self.clone();
        let fetch = move || {
            let this = this.clone();
            Box::pin(async move {
                Ok(text(&this.call("GET", "/kubeconfig", 0).await?.unwrap_or_default()["text"]).to_owned())
            }) as _
        };
        Kubernetes { source: KubeconfigSource::Provider(Arc::new(fetch)), own_labels: Vec::new(), host_prefix: None }
    }
}
