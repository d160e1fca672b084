//! poolshim's own calls to a provider about one resource's pools.
//!
//! None carries an identity, which the provider would compare with that of another pool.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use anyhow::anyhow;
use async_trait::async_trait;
use parking_lot::Mutex;

use super::{
    access,
    fit::Schemas,
    values::{self, ValuesOf, filled, path},
};
use crate::{
    backends::named::{Origin, Pool, Port},
    config::Recipe,
    kubernetes::{KubeconfigSource, Kubernetes, PoolNodes, Selector, Template},
    model::{Code, Problem, excerpt, quoted},
    terraform::{
        Connection, ProviderAnswer, ResourceChange, Tree, Value, WholePlan,
        child::Child,
        wire::{self, Call},
    },
};

const LONGEST_ERROR: usize = 600;

pub struct Calls {
    this: Weak<Self>,
    pub(super) recipe: &'static Recipe,
    /// Terraform's, which has the old pool.
    pub(super) request: ResourceChange,
    schemas: Schemas,
    child: Arc<Child>,
    whole_plan: Arc<WholePlan>,
    /// The configuration of the wanted pool.
    wanted: Value,
    /// The last state of each pool that has been seen, by name. It keeps what the provider never reads back.
    states: Mutex<HashMap<String, Value>>,
    /// Whether the provider's plans say that its answers may stray from them.
    is_legacy: Mutex<bool>,
}

impl Calls {
    /// On the process that Terraform is using. `planned` is as for a create.
    pub async fn looking(
        recipe: &'static Recipe,
        provider: &Connection,
        request: &ResourceChange,
        planned: &Value,
    ) -> anyhow::Result<Arc<Self>> {
        Self::new(recipe, provider, provider.child().await?, request, planned).await
    }

    /// On a process of their own. Ctrl-C makes Terraform stop its own for good, and a rollback still needs one.
    pub async fn writing(
        recipe: &'static Recipe,
        provider: &Connection,
        request: &ResourceChange,
    ) -> anyhow::Result<Arc<Self>> {
        Self::new(recipe, provider, provider.second_child().await?, request, &request.next).await
    }

    async fn new(
        recipe: &'static Recipe,
        provider: &Connection,
        child: Arc<Child>,
        request: &ResourceChange,
        planned: &Value,
    ) -> anyhow::Result<Arc<Self>> {
        let schemas = Schemas::of(recipe, &*provider.schema().await?).map_err(|error| {
            let (name, version) = (&recipe.resource_type, provider.version());
            anyhow!(
                "the recipe `{name}` does not fit release {version} of its provider: {error}\nCorrect it, or turn it off \
                 with `{name} = false` under `[recipes]`"
            )
        })?;
        let wanted = values::configuration(&schemas.resource, planned, &request.config);
        let states = Mutex::new(
            recipe.live_name(&request.prior).map(|name| (name, request.prior.clone())).into_iter().collect(),
        );
        let (request, is_legacy, whole_plan) = (request.clone(), Mutex::new(false), provider.whole_plan().clone());
        Ok(Arc::new_cyclic(|this| Self {
            this: this.clone(),
            recipe,
            request,
            schemas,
            child,
            whole_plan,
            wanted,
            states,
            is_legacy,
        }))
    }

    pub fn origin(self: &Arc<Self>, provider: &Connection) -> Origin {
        let (recipe, prior) = (self.recipe, &self.request.prior);
        let (cluster, name) = recipe.key(prior);
        Origin {
            port: self.clone(),
            engine: provider.proxy.engine().clone(),
            cloud: recipe.cloud.clone(),
            cluster,
            name,
            serial: recipe.serial(prior),
            prefix: recipe.prefix(prior),
        }
    }

    /// The provider's read of the pool with this name. `None` if there is none.
    pub async fn state_of(&self, name: &str) -> Result<Option<ProviderAnswer>, Problem> {
        let last = self.states.lock().get(name).cloned();
        let mut found = match &last {
            Some(state) => self.read(state.clone()).await?,
            None => None,
        };
        // Another pool may have the name by now.
        if found.is_none() && (last.is_none() || self.recipe.find.data_source.is_some()) {
            found = self.read_by_name(name).await?;
        }
        match &mut found {
            Some(answer) => {
                self.keep_prefix(&mut answer.state);
                self.states.lock().insert(name.to_owned(), answer.state.clone())
            }
            None => self.states.lock().remove(name),
        };
        Ok(found)
    }

    /// The answer to an apply that has ended with this pool.
    pub async fn final_state(&self, name: &str) -> Result<ProviderAnswer, Problem> {
        let gone = || Problem::new(Code::Missing, format!("pool {} has gone since its replacement", quoted(name)));
        let mut read = self.state_of(name).await?.ok_or_else(gone)?;
        // The provider does not read this back, so it has the count of poolshim's create in place of the user's.
        let mut planned = Vec::from_iter(self.recipe.count.live.is_some().then(|| path(&self.recipe.count.attribute)));
        planned.extend(self.recipe.name.prefix.iter().map(path));
        for path in planned.iter().filter(|path| self.request.next.at(path).known().is_some()) {
            read.state.set(path, self.request.next.at(path).clone());
        }
        Ok(self.applied(read))
    }

    pub fn applied(&self, read: ProviderAnswer) -> ProviderAnswer {
        read.into_applied(&self.request, *self.is_legacy.lock())
    }

    /// A successor is created under its whole name, and a provider need not read the prefix back from that.
    fn keep_prefix(&self, state: &mut Value) {
        for path in self.recipe.name.prefix.iter().map(path) {
            let prefixes = [&self.wanted, &self.request.prior].map(|state| state.at(&path).text());
            let name = self.recipe.live_name(state).unwrap_or_default();
            if let Some(prefix) = prefixes.into_iter().flatten().find(|prefix| name.starts_with(prefix)) {
                state.set(&path, prefix.into());
            }
        }
    }

    async fn read_by_name(&self, name: &str) -> Result<Option<ProviderAnswer>, Problem> {
        let (find, place) = (&self.recipe.find, self.recipe.named(&self.request.prior, name));
        let id = match (&find.id, &find.data_source) {
            (Some(pattern), _) => filled(pattern, &place),
            (_, source) => match self.read_data(source.as_deref().unwrap_or_default(), &place).await {
                Err(problem) if self.recipe.means_absent(problem.cause()) => return Ok(None),
                found => found?.state["id"].text(),
            },
        };
        let id = id.ok_or_else(|| failed(format!("the recipe's `find` gives no id for pool {}", quoted(name))))?;
        let mut state = self.recipe.named(&self.wanted, name);
        state.set(&["id".into()], id.into());
        // A read may need these, and the configuration may leave them to the provider.
        for path in self.recipe.cluster.attributes.iter().map(path) {
            state.set(&path, self.request.prior.at(&path).clone());
        }
        self.read(state).await
    }

    async fn read(&self, state: Value) -> Result<Option<ProviderAnswer>, Problem> {
        let answer = match self.ask(&self.request.own_call(Call::Read, state, Value::Nil, Value::Nil)).await {
            Err(problem) if self.recipe.means_absent(problem.cause()) => return Ok(None),
            answer => answer?,
        };
        // A provider that tells of a missing pool by an error calls it gone for other reasons.
        if answer.state.is_nil() && self.recipe.find.id.is_some() && self.recipe.find.absent.is_some() {
            return Err(failed("the provider cannot read the pool's cluster"));
        }
        Ok((!answer.state.is_nil()).then_some(answer))
    }

    /// Its arguments come from the `pool`'s state.
    pub(super) async fn read_data(&self, source: &str, pool: &Value) -> Result<ProviderAnswer, Problem> {
        let mut config = values::empty(&self.schemas.data_sources[source]);
        for (argument, pattern) in &self.recipe.data[source] {
            config.set(
                &path(argument),
                filled(pattern, pool).filter(|text| !text.is_empty()).map_or(Value::Nil, Into::into),
            );
        }
        let answer = self.child.call(wire::READ_DATA_SOURCE, &self.request.to_data_read(source, &config)).await;
        // Its fields have the numbers of a resource's read.
        checked(answer.and_then(|answer| ProviderAnswer::parse(Call::Read, answer)))
    }

    /// The wanted pool under this name, with this `count` or else the configured one.
    fn config(&self, name: &str, count: Option<u32>) -> Value {
        let mut config = self.recipe.named(&self.wanted, name);
        if let Some(count) = count {
            config.set(&path(&self.recipe.count.attribute), count.into());
        }
        config
    }

    async fn plan(&self, prior: &Value, config: Value) -> Result<(ResourceChange, ProviderAnswer), Problem> {
        let proposed = values::proposed(&self.schemas.resource, &config, prior);
        let request = self.request.own_call(Call::Plan, prior.clone(), proposed, config);
        let plan = self.ask(&request).await?;
        *self.is_legacy.lock() = plan.is_legacy();
        Ok((request, plan))
    }

    async fn write(&self, name: &str, prior: &Value, config: Value) -> Result<(), Problem> {
        let (request, plan) = self.plan(prior, config).await?;
        let state = self.ask(&request.to_apply(&plan)).await?.state;
        self.states.lock().extend((!state.is_nil()).then(|| (name.to_owned(), state)));
        Ok(())
    }

    async fn existing(&self, name: &str) -> Result<Value, Problem> {
        let state = self.state_of(name).await?.map(|answer| answer.state);
        state.ok_or_else(|| failed(format!("the provider no longer shows pool {}", quoted(name))))
    }

    async fn ask(&self, request: &ResourceChange) -> Result<ProviderAnswer, Problem> {
        let answer = self.child.call(request.call().name(), &request.to_message()).await;
        checked(answer.and_then(|answer| ProviderAnswer::parse(request.call(), answer)))
    }
}

fn checked(answer: anyhow::Result<ProviderAnswer>) -> Result<ProviderAnswer, Problem> {
    let answer = answer.map_err(|error| failed(format!("{error:#}")))?;
    answer
        .failure()
        .map_or(Ok(answer), |error| Err(failed(format!("the provider says: {}", excerpt(&error, LONGEST_ERROR)))))
}

/// A provider does not say whether its error may pass.
fn failed(cause: impl std::fmt::Display) -> Problem {
    Problem::new(Code::UpstreamFailed, cause)
}

#[async_trait]
impl Port for Calls {
    async fn find(&self, name: &str) -> Result<Option<Pool>, Problem> {
        let (recipe, Some(ProviderAnswer { state, .. })) = (self.recipe, self.state_of(name).await?) else {
            return Ok(None);
        };
        let lacks = |what| failed(format!("the provider shows pool {} with no {what}", quoted(name)));
        let count = recipe.live_count(&state).ok_or_else(|| lacks("count"))?;
        let value =
            filled(&recipe.nodes.pool_label_value, &state).ok_or_else(|| lacks("value for its nodes' label"))?;
        let (mut config, counted) = (self.config(name, None), path(&recipe.count.attribute));
        if !config.at(&counted).is_nil() {
            config.set(&counted, state.at(&counted).clone());
        }
        let unprefixed = recipe.named(&state, name);
        let (request, plan) = self.plan(&unprefixed, config).await?;
        let replaced = plan.replaced_paths(&unprefixed).map_err(|error| failed(format!("{error:#}")))?;
        let (zones, most) = (recipe.zones(&state), recipe.sizing(&state, &state).most.unwrap_or_default());
        let template = Template { most_nodes: most.max(count).saturating_mul(zones), ..recipe.template(&state) };
        let mut forcing = recipe.forcing(replaced, &unprefixed, &request.config);
        // The provider reads it back from the name, and the change itself sees to a new one.
        forcing.retain(|forced| recipe.name.prefix.as_ref().is_none_or(|prefix| path(prefix) != *forced));
        Ok(Some(Pool {
            name: name.to_owned(),
            count,
            zones,
            fits: forcing.is_empty(),
            is_up_to_date: values::is_unchanged(&unprefixed, &recipe.named(&plan.state, name)),
            condition: recipe.condition(&state),
            size: recipe.shown_size(&state),
            nodes: PoolNodes { selector: Selector::Label(&recipe.nodes.pool_label, value), template },
        }))
    }

    async fn create(&self, name: &str, count: u32) -> Result<(), Problem> {
        self.states.lock().remove(name);
        let initial = self.recipe.count.initial.as_ref().map(path);
        let mut config = self.config(name, initial.is_none().then_some(count));
        // Under `ignore_changes` the initial count and the count are both set, and a create refuses that.
        if initial.is_some_and(|initial| !config.at(&initial).is_nil()) {
            config.set(&path(&self.recipe.count.attribute), Value::Nil);
        }
        self.write(name, &Value::Nil, config).await
    }

    async fn update(&self, name: &str, count: u32) -> Result<(), Problem> {
        self.write(name, &self.existing(name).await?, self.config(name, Some(count))).await
    }

    async fn delete(&self, name: &str) -> Result<(), Problem> {
        let Some(read) = self.state_of(name).await? else { return Ok(()) };
        self.ask(&self.request.own_call(Call::Apply, read.state, Value::Nil, Value::Nil)).await.map(drop)
    }

    fn is_another_resource(&self, name: &str) -> bool {
        let (cluster, own) = self.recipe.key(&self.request.prior);
        name != own && self.whole_plan.is_managed(&(cluster, name.to_owned()))
    }

    fn template(&self) -> Template {
        self.recipe.template(&self.wanted)
    }

    fn kubernetes(&self) -> Kubernetes {
        let this = self.this.upgrade().expect("it is in use");
        let fetch = move || {
            let this = this.clone();
            Box::pin(async move { this.kubeconfig().await }) as _
        };
        access::kubernetes(self.recipe, KubeconfigSource::Provider(Arc::new(fetch)))
    }
}
