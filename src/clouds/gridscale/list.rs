//! gridscale's side of a replacement, and of an update that takes several PATCHes.

use async_trait::async_trait;
use http::{Method, StatusCode};
use serde_json::Value;

use super::{
    nodes, plan,
    removal::Removal,
    servers::Servers,
    service::{Parameters, Service},
    session::{REQUESTS, Session, read_service, service_path},
    template::Template,
};
use crate::{
    clouds::{
        Account,
        common::detour::{self, Machines, PoolList, name_of},
    },
    engine::{self, Failure, Operation},
    kubernetes::{self, Kubernetes, Selector},
    model::{Code, Object, Problem, excerpt},
    upstream::segment,
};

pub struct Update<'a> {
    pub session: &'a Session,
    pub operation: &'a Operation,
    pub id: &'a str,
    pub template: Template,
}

pub struct Document {
    service: Service,
    servers: Servers,
}

impl Update<'_> {
    /// Drains and removes the pools that are left out, replaces those that need it, makes the other changes one
    /// kind at a time, and ends with the client's own PATCH: `body`, whose parameters are `wanted`. A parked replacement stays so
    /// unless the request `decides` its pool's size.
    pub async fn carry_out(
        &self,
        pools: &[Object],
        body: Object,
        wanted: &Parameters,
        decides: impl Fn(&str) -> bool,
    ) -> Result<(), Failure> {
        self.remove_pools(self.idle_service().await?, pools).await?;
        let undecided = pools.iter().map(name_of).filter(|name| !decides(name));
        let parked: Vec<_> = undecided.map(|name| detour::temporary_name(&name)).collect();
        let finish = |mut start: Vec<Object>, Document { service, .. }| {
            // Left out here, they pass for pools that someone else has added, and stay.
            start.retain(|pool| !parked.contains(&name_of(pool)));
            self.finish(detour::rebased(&start, pools, &service.parameters.pools), service, &body, wanted)
        };
        let noted = self.session.noted_pools(self.id).await?;
        detour::carry_out(self, pools, decides, &noted, self.operation, finish).await
    }

    /// The pools that stay grow first, since the pods may need the room.
    async fn remove_pools(&self, mut service: Service, wanted: &[Object]) -> Result<(), Failure> {
        let live = service.parameters.pools.clone();
        let (removed, added) = (plan::removed(&live, wanted), plan::added(&live, wanted));
        if removed.is_empty() {
            return Ok(());
        }
        let growth = plan::stages(&live, &plan::grown(&live, wanted, &self.template));
        for (stage, next) in &growth {
            self.operation.record(stage, self.set_pools(&service, next).await?).await;
            service = self.confirmed(next).await?;
        }
        engine::replace(&Removal { update: self, removed, added }, self.operation).await.map_err(|mut failure| {
            if !growth.is_empty() {
                failure.problem = failure.problem.and("The other pools have been resized and grown all the same");
            }
            failure
        })
    }

    async fn finish(
        &self,
        pools: Vec<Object>,
        mut service: Service,
        body: &Object,
        wanted: &Parameters,
    ) -> Result<(), Problem> {
        while let [(stage, next), _, ..] = &plan::stages(&service.parameters.pools, &pools)[..] {
            self.operation.record(stage, self.set_pools(&service, next).await?).await;
            service = self.confirmed(next).await?;
        }
        let whole = body.clone().with("parameters", wanted.with_pools(&pools));
        self.operation.record("send the request itself", self.patch(&whole).await?).await;
        self.confirmed(&pools).await.map(drop)
    }

    /// The service, once the cloud is done with whatever it was doing.
    pub async fn idle_service(&self) -> Result<Service, Problem> {
        let read = || async {
            Ok(Some(read_service(&self.session.api.get(&service_path(self.id)).await?)?).filter(Service::is_active))
        };
        self.operation.wait_for("the cluster is not `active`", read).await
    }

    async fn confirmed(&self, pools: &[Object]) -> Result<Service, Problem> {
        let service = self.idle_service().await?;
        match plan::stages(&service.parameters.pools, pools).first() {
            None => Ok(service),
            Some((stage, _)) => Err(Problem::new(
                Code::NotApplied,
                format!("the cloud accepted the request to {stage}, but does not show it"),
            )),
        }
    }

    /// `parameters` is replaced whole, so all of it is sent.
    async fn set_pools(&self, service: &Service, pools: &[Object]) -> Result<Option<String>, Problem> {
        self.patch(&Object::default().with("parameters", service.parameters.with_pools(pools))).await
    }

    /// Sends a PATCH, and waits for the cloud's request to end.
    async fn patch(&self, body: &Object) -> Result<Option<String>, Problem> {
        let reply = self.session.api.call(Method::PATCH, &service_path(self.id), Some(body)).await;
        // The service has become busy since it was seen idle.
        let reply = reply.map_err(|problem| problem.transient_if(StatusCode::FAILED_DEPENDENCY))?;
        let id = reply
            .request_id()
            .ok_or_else(|| Problem::new(Code::UpstreamFailed, "the cloud's answer has no `X-Request-Id`"))?;
        self.operation.see_through(Some(id.clone()), self.await_request(&id)).await
    }

    async fn await_request(&self, id: &str) -> Result<(), Problem> {
        let read = || async {
            let request: Value = self.session.api.get(&format!("{REQUESTS}/{}", segment(id))).await?.field(id)?;
            Ok((request["status"] == "done" || request["status"] == "failed").then_some(request))
        };
        let request = self.operation.wait_for(&format!("request {id} is still pending"), read).await?;
        if request["status"] == "failed" {
            let said = excerpt(request["message"].as_str().unwrap_or_default(), 300);
            return Err(Problem::new(Code::NotReady, format!("request {id} failed: {said}")));
        }
        Ok(())
    }
}

#[async_trait]
impl PoolList for Update<'_> {
    type Document = Document;

    const COUNT: &'static str = "count";
    const EMPTIES_FIRST: bool = false;

    async fn read(&self) -> Result<Document, Problem> {
        let service = self.idle_service().await?;
        Ok(Document { servers: Servers::read(self.session, self.id, &service.parameters.pools).await?, service })
    }

    fn pools<'a>(&self, document: &'a Document) -> &'a [Object] {
        &document.service.parameters.pools
    }

    fn machines(&self, document: &Document, pool: &Object) -> Machines {
        Machines {
            ready: document.servers.running(&name_of(pool)).unwrap_or_else(|| pool.whole_number(Self::COUNT)),
            are_gone: true,
        }
    }

    fn same_shape(&self, live: &Object, wanted: &Object) -> bool {
        plan::same_shape(&self.template, live, wanted)
    }

    async fn write(&self, document: &Document, pools: Vec<Object>) -> Result<Option<String>, Problem> {
        self.set_pools(&document.service, &pools).await
    }

    fn kubernetes(&self) -> Kubernetes {
        self.session.kubernetes(self.id)
    }

    fn nodes(&self, document: &Document, pool: &str) -> Selector {
        document.servers.nodes(pool)
    }

    fn template(&self, pool: &Object) -> kubernetes::Template {
        nodes::template(pool)
    }
}
