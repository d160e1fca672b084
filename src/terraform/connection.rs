//! One of Terraform's connections, which is one instance of a provider.

use std::{
    convert::Infallible,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, OnceLock},
};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use tokio::{net::UnixStream, sync::Mutex};
use tokio_util::sync::CancellationToken;

use super::{
    Diagnostic, ProviderAnswer, ProviderProxy, ResourceChange, Rule, Tree, WholePlan,
    child::{self, Child, Stream, WINDOW_BYTES, whole},
    launch::Plugin,
    report::PlannedChange,
    wire::{self, Call, Message, ProviderSchema},
};
use crate::model::quoted;

const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");
const STATUS: &str = "grpc-status";
const UNIMPLEMENTED: HeaderValue = HeaderValue::from_static("12");
const INTERNAL: HeaderValue = HeaderValue::from_static("13");

pub struct Connection {
    plugin: Arc<Plugin>,
    /// Started at the first call: Terraform also opens connections only to see that it can.
    child: Mutex<Option<Arc<Child>>>,
    pub(super) proxy: Arc<ProviderProxy>,
    /// Terraform was interrupted.
    stopped: CancellationToken,
    /// A digest of the provider block, which is the same in an apply's two plans.
    instance: OnceLock<u64>,
    /// The request that configured the provider. It holds credentials.
    configuration: OnceLock<Message>,
    second_child: tokio::sync::OnceCell<Arc<Child>>,
}

impl Connection {
    pub(super) async fn serve(plugin: Arc<Plugin>, stream: UnixStream) {
        let stopped = CancellationToken::new();
        let proxy = ProviderProxy::new(&plugin.surroundings, stopped.clone());
        let (child, instance, configuration, second_child) = Default::default();
        let connection = Arc::new(Self { plugin, child, proxy, stopped, instance, configuration, second_child });
        let service = service_fn(move |request| connection.clone().respond(request));
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.auto_date_header(false).max_concurrent_streams(None);
        http.initial_stream_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        // Terraform never says goodbye.
        http.serve_connection(TokioIo::new(stream), service).await.ok();
    }

    /// The provider's release.
    pub fn version(&self) -> &semver::Version {
        &self.plugin.package.version
    }

    /// Whether the command is `apply`, in its first plan or its second.
    pub(super) fn applies(&self) -> bool {
        self.plugin.surroundings.command.applies()
    }

    /// Whether the command has `-replace`. Nothing tells a provider which resource that names.
    pub(super) fn replaces(&self) -> bool {
        self.plugin.surroundings.command.replaces()
    }

    /// What may make Terraform destroy and create a resource that the provider plans to update.
    pub(super) fn recreator(&self) -> Option<&'static str> {
        match (self.replaces(), self.plugin.surroundings.may_have_triggers()) {
            (true, true) => Some("`-replace` or `replace_triggered_by`"),
            (true, false) => Some("`-replace`"),
            (false, true) => Some("`replace_triggered_by`"),
            (false, false) => None,
        }
    }

    /// Terraform plans a resource that it will recreate twice, as an update and then as a create. It shows only the
    /// first plan's warnings, so the correction goes to the log. `doomed` is what it destroys.
    pub(super) fn correct_if_recreated(&self, resource_digest: u64, doomed: &str) {
        let Some(recreator) = self.recreator() else { return };
        for pool in self.whole_plan().note_recreated(resource_digest) {
            let reason = format!("Terraform destroys {doomed} and creates it again, for {recreator}");
            let advice = "to get the new nodes first, leave the replacement to poolshim";
            tracing::warn!(reason, advice, "poolshim will not move the pods of pool {} to new nodes", quoted(&pool));
        }
    }

    /// Whether the command leaves some resources out.
    pub(super) fn is_targeted(&self) -> bool {
        self.plugin.surroundings.command.is_targeted()
    }

    pub(super) fn destroys_everything(&self) -> bool {
        self.plugin.surroundings.command.destroys() && !self.is_targeted()
    }

    pub(super) fn whole_plan(&self) -> &Arc<WholePlan> {
        &self.plugin.surroundings.whole_plan
    }

    pub(super) fn report(&self, change: PlannedChange) {
        self.whole_plan().note_change(self.instance.get().copied().unwrap_or_default(), change);
    }

    /// Adds `diagnostics` to the plan for a request, so that no warning is untrue when it is read.
    ///
    /// Terraform prints a plan's warnings only when the work is done if it has nobody to ask first, and so it does with
    /// those of the second plan, which it makes during an apply.
    pub fn tell(
        &self,
        request: &ResourceChange,
        mut plan: ProviderAnswer,
        diagnostics: &[Diagnostic],
    ) -> ProviderAnswer {
        let command = &self.plugin.surroundings.command;
        let resource = request.prior["id"].text().unwrap_or_else(|| request.config.to_string());
        let is_new = self.whole_plan().note_planned(digest(&(self.instance.get(), request.resource_type(), resource)));
        let is_first = !self.applies() || (is_new && command.saved_plan().is_none());
        for diagnostic in diagnostics.iter().filter(|diagnostic| is_first || diagnostic.is_error()) {
            if diagnostic.is_error() || !command.is_auto_approved() {
                plan.add(diagnostic);
            } else {
                diagnostic.log();
                diagnostic.in_hindsight().iter().for_each(|warning| plan.add(warning));
            }
        }
        plan
    }

    /// An error about an update, for a plan. The resource that `-replace` names is not updated, so
    /// with that flag the error has to wait for the apply.
    pub fn objection(&self, error: Diagnostic) -> Diagnostic {
        if self.replaces() { error.into_warning() } else { error }
    }

    /// Reads the resource, from the request's prior state.
    pub async fn read(&self, request: &ResourceChange) -> anyhow::Result<ProviderAnswer> {
        self.ask(Call::Read, &request.to_read()).await
    }

    pub async fn plan(&self, request: &ResourceChange) -> anyhow::Result<ProviderAnswer> {
        self.ask(Call::Plan, request).await
    }

    pub async fn apply(&self, request: &ResourceChange) -> anyhow::Result<ProviderAnswer> {
        self.ask(Call::Apply, request).await
    }

    async fn ask(&self, call: Call, request: &ResourceChange) -> anyhow::Result<ProviderAnswer> {
        ProviderAnswer::parse(call, self.child().await?.call(call.name(), &request.to_message()).await?)
    }

    pub(super) async fn schema(&self) -> anyhow::Result<Arc<ProviderSchema>> {
        let ask = || async { anyhow::Ok(Arc::new(self.child().await?.schema().await?)) };
        self.plugin.schema.get_or_try_init(ask).await.cloned()
    }

    /// A second process with the same configuration, which Terraform's `Stop` does not reach.
    pub(super) async fn second_child(&self) -> anyhow::Result<Arc<Child>> {
        let start = || async {
            let child = self.plugin.child().await?;
            child.configure(self.configuration.get().context("the provider is not configured")?).await?;
            anyhow::Ok(Arc::new(child))
        };
        self.second_child.get_or_try_init(start).await.cloned()
    }

    pub(super) async fn child(&self) -> anyhow::Result<Arc<Child>> {
        let mut child = self.child.lock().await;
        if let Some(child) = &*child {
            return Ok(child.clone());
        }
        Ok(child.insert(Arc::new(self.plugin.child().await?)).clone())
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Stream>, Infallible> {
        Ok(self.route(request).await.unwrap_or_else(|error| failure(&error)))
    }

    async fn route(&self, request: Request<Incoming>) -> anyhow::Result<Response<Stream>> {
        let (head, body) = request.into_parts();
        let method = head.uri.path().split_once(".Provider/").map_or("", |(_, method)| method);
        self.plugin.note_use();
        if self.plugin.is_probed() {
            return match method {
                "GetSchema" | "GetProviderSchema" => success(&ProviderSchema::empty().0),
                "" => Ok(status(UNIMPLEMENTED)),
                _ => success(&Message::default()),
            };
        }
        let body = if matches!(method, "GetSchema" | "GetProviderSchema") {
            // Recipes need it, and a large provider takes a while to make it.
            let schema = Arc::new(self.child().await?.schema().await?);
            self.plugin.schema.set(schema.clone()).ok();
            return success(&schema.0);
        } else if let Some(call) = Call::named(method) {
            if call == Call::Apply {
                self.plugin.surroundings.require_constraints().await?;
            }
            let body = child::collect(body).await?.to_bytes();
            let message = Message::from_body(body.clone())?;
            if let Some(rule) = self.plugin.package.provider.rule(wire::resource_type(&message)) {
                return success(&self.mend(rule, call, ResourceChange::parse(call, message)?).await?.into_message());
            }
            whole(body)
        } else if matches!(method, "Configure" | "ConfigureProvider") {
            whole(self.configure(child::collect(body).await?.to_bytes()).await?)
        } else {
            if matches!(method, "Stop" | "StopProvider") {
                self.stopped.cancel();
            }
            body.boxed()
        };
        Ok(self.child().await?.forward(Request::from_parts(head, body)).await?.map(BodyExt::boxed))
    }

    async fn configure(&self, body: Bytes) -> anyhow::Result<Bytes> {
        let mut request = Message::from_body(body)?;
        let mut block = wire::provider_block(&request)?;
        self.instance.get_or_init(|| digest(&block.to_string()));
        let own = self.child().await?;
        let child = self.plugin.configured_alike(&block, own);
        child.note_configured();
        *self.child.lock().await = Some(child);

        // The provider then works as without poolshim, and only a change to a pool is refused.
        match (self.plugin.package.provider.redirect)(&mut block, &self.proxy) {
            Ok(()) => wire::set_provider_block(&mut request, &block),
            Err(error) => self.proxy.note_obstacle(&error),
        }
        self.configuration.get_or_init(|| request.clone());
        request.to_body()
    }

    async fn mend(&self, rule: &dyn Rule, call: Call, request: ResourceChange) -> anyhow::Result<ProviderAnswer> {
        let (is_create, is_destroy) = (request.prior.is_nil(), request.next.is_nil());
        // A destroy plans updates too, only to throw them away.
        let is_meant = !self.plugin.surroundings.command.destroys();
        match call {
            Call::Read => rule.read(self, request).await,
            Call::Apply if is_destroy => rule.destroy(self, request).await,
            Call::Apply if is_create => rule.create(self, request).await,
            Call::Apply => rule.apply(self, request).await,
            Call::Plan => match self.plan(&request).await? {
                first if is_destroy && first.error().is_none() => rule.plan_destroy(self, request, first).await,
                first if !is_meant || !first.is_whole() => Ok(first),
                first if is_create => rule.plan_create(self, request, first).await,
                first => rule.plan(self, request, first).await,
            },
        }
    }
}

pub(super) fn digest(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

fn success(message: &Message) -> anyhow::Result<Response<Stream>> {
    let mut trailers = HeaderMap::new();
    trailers.insert(STATUS, HeaderValue::from_static("0"));
    let body = whole(message.to_body()?).with_trailers(std::future::ready(Some(Ok(trailers))));
    Ok(Response::builder().header(header::CONTENT_TYPE, GRPC).body(body.boxed())?)
}

fn status(code: HeaderValue) -> Response<Stream> {
    let mut response = Response::new(whole(Bytes::new()));
    response.headers_mut().insert(header::CONTENT_TYPE, GRPC);
    response.headers_mut().insert(STATUS, code);
    response
}

/// Terraform prints it, and keeps the state that it had.
fn failure(error: &anyhow::Error) -> Response<Stream> {
    const ESCAPED: &percent_encoding::AsciiSet = &CONTROLS.add(b'%');
    let text = utf8_percent_encode(&format!("poolshim: {error:#}"), ESCAPED).to_string();
    let mut response = status(INTERNAL);
    response
        .headers_mut()
        .extend(HeaderValue::try_from(text).map(|text| (http::HeaderName::from_static("grpc-message"), text)));
    response
}
