//! The plugin protocol's messages, edited so that all we do not name survives.
//!
//! Field numbers are the same in protocols 5 and 6.

mod diagnostic;
mod message;
mod schema;
mod value;

#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod tests;

use anyhow::{Context, ensure};
pub use rmpv::Value;

pub use self::{
    diagnostic::Diagnostic,
    message::Message,
    schema::{Block, Nesting, ProviderSchema, SchemaAttribute},
    value::{PathStep, Tree, UNKNOWN},
};

pub const READ_DATA_SOURCE: &str = "ReadDataSource";
const TYPE_NAME: u64 = 1;
const MSGPACK: u64 = 1;
const NIL: &[u8] = &[0xc0];
const CONFIGURE_CONFIG: u64 = 2;
const ERROR: u64 = 1;
const WARNING: u64 = 2;

/// The calls about one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Read,
    Plan,
    Apply,
}

/// Where a call's messages have the fields that differ in number between calls.
struct Numbers {
    request_private: u64,
    request_meta: u64,
    request_identity: u64,
    diagnostics: u64,
    deferred: Option<u64>,
}

impl Call {
    pub fn named(method: &str) -> Option<Self> {
        [Self::Read, Self::Plan, Self::Apply].into_iter().find(|call| call.name() == method)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "ReadResource",
            Self::Plan => "PlanResourceChange",
            Self::Apply => "ApplyResourceChange",
        }
    }

    fn numbers(self) -> Numbers {
        let (request_private, request_meta, request_identity, diagnostics, deferred) = match self {
            Self::Read => (3, 4, 6, 2, Some(4)),
            Self::Plan => (5, 6, 8, 4, Some(6)),
            Self::Apply => (5, 6, 7, 3, None),
        };
        Numbers { request_private, request_meta, request_identity, diagnostics, deferred }
    }
}

pub fn resource_type(request: &Message) -> &str {
    request.get(TYPE_NAME).and_then(|name| str::from_utf8(name).ok()).unwrap_or_default()
}

/// A `DynamicValue` field. Terraform sends only msgpack, and so do the provider libraries.
fn read_value(message: &Message, number: u64) -> anyhow::Result<Value> {
    let Some(field) = message.get(number).filter(|field| !field.is_empty()) else { return Ok(Value::Nil) };
    let field = Message::parse(field.clone())?;
    let mut bytes = &field.get(MSGPACK).context("a value is not in msgpack")?[..];
    let value = rmpv::decode::read_value_with_max_depth(&mut bytes, value::DEEPEST).context("a value is not valid")?;
    ensure!(bytes.is_empty(), "a value has bytes after its end");
    Ok(value)
}

/// Leaves the bytes alone if the value is the same.
fn write_value(message: &mut Message, number: u64, value: &Value) {
    if read_value(message, number).is_ok_and(|present| present == *value) {
        return;
    }
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, value).expect("a vector takes any write");
    message.set(number, Message::default().with(MSGPACK, bytes).encode());
}

/// The provider block in a request to configure. It holds credentials.
pub fn provider_block(request: &Message) -> anyhow::Result<Value> {
    read_value(request, CONFIGURE_CONFIG)
}

pub fn set_provider_block(request: &mut Message, block: &Value) {
    write_value(request, CONFIGURE_CONFIG, block);
}

/// A request about one resource. Not `Debug`: states hold secrets.
#[derive(Clone)]
pub struct ResourceChange {
    call: Call,
    message: Message,
    pub prior: Value,
    /// Proposed in a plan, planned in an apply, and null in a read.
    pub next: Value,
    pub config: Value,
}

impl ResourceChange {
    pub fn parse(call: Call, message: Message) -> anyhow::Result<Self> {
        let (next, config) = match call {
            Call::Read => (Value::Nil, Value::Nil),
            Call::Plan | Call::Apply => (read_value(&message, 3)?, read_value(&message, 4)?),
        };
        Ok(Self { call, prior: read_value(&message, 2)?, next, config, message })
    }

    pub fn resource_type(&self) -> &str {
        resource_type(&self.message)
    }

    pub fn to_message(&self) -> Message {
        let mut message = self.message.clone();
        write_value(&mut message, 2, &self.prior);
        if self.call != Call::Read {
            write_value(&mut message, 3, &self.next);
            write_value(&mut message, 4, &self.config);
        }
        message
    }

    /// A read of the same resource, from its prior state.
    #[must_use]
    pub fn to_read(&self) -> Self {
        if self.call == Call::Read {
            return self.clone();
        }
        let (from, to) = (self.call.numbers(), Call::Read.numbers());
        let message = self.message.renumbered(&[
            (TYPE_NAME, TYPE_NAME),
            (from.request_private, to.request_private),
            (from.request_meta, to.request_meta),
            (from.request_identity, to.request_identity),
        ]);
        Self { call: Call::Read, message, prior: self.prior.clone(), next: Value::Nil, config: Value::Nil }
    }

    pub fn call(&self) -> Call {
        self.call
    }

    /// A call about another object of this type. It has neither this one's identity nor its private data.
    #[must_use]
    pub fn own_call(&self, call: Call, prior: Value, next: Value, config: Value) -> Self {
        let meta = (self.call.numbers().request_meta, call.numbers().request_meta);
        let mut message = self.message.renumbered(&[(TYPE_NAME, TYPE_NAME), meta]);
        // A null value must be there too.
        for number in if call == Call::Read { 2..=2 } else { 2..=4 } {
            message.set(number, Message::default().with(MSGPACK, NIL).encode());
        }
        Self { call, message, prior, next, config }
    }

    /// The apply of the provider's answer to this plan.
    #[must_use]
    pub fn to_apply(&self, plan: &ProviderAnswer) -> Self {
        let mut apply = self.own_call(Call::Apply, self.prior.clone(), plan.state.clone(), self.config.clone());
        apply.message.extend(plan.message.renumbered(&[(3, Call::Apply.numbers().request_private)]));
        apply
    }

    /// A read of a data source of the same provider.
    pub fn to_data_read(&self, source: &str, config: &Value) -> Message {
        let mut message =
            self.message.renumbered(&[(self.call.numbers().request_meta, 3)]).with(TYPE_NAME, source.to_owned());
        write_value(&mut message, 2, config);
        message
    }

    /// An answer to this read that the provider had no part in.
    pub fn read_as(&self, state: Value) -> ProviderAnswer {
        let Numbers { request_private, request_identity, .. } = self.call.numbers();
        let message = self.message.renumbered(&[(request_private, 3), (request_identity, 5)]);
        ProviderAnswer { call: Call::Read, message, state }
    }

    /// An answer to this apply that the provider had no part in.
    pub fn applied(&self, state: Value) -> ProviderAnswer {
        let Numbers { request_private, request_identity, .. } = self.call.numbers();
        let message = self.message.renumbered(&[(request_private, 2), (request_identity, 5)]);
        ProviderAnswer { call: Call::Apply, message, state }
    }
}

/// The answer to a [`ResourceChange`].
#[derive(Clone)]
pub struct ProviderAnswer {
    call: Call,
    message: Message,
    pub state: Value,
}

impl ProviderAnswer {
    pub fn parse(call: Call, message: Message) -> anyhow::Result<Self> {
        Ok(Self { call, state: read_value(&message, 1)?, message })
    }

    pub fn into_message(mut self) -> Message {
        write_value(&mut self.message, 1, &self.state);
        self.message
    }

    /// The summary of the first error.
    pub fn error(&self) -> Option<String> {
        self.error_texts().map(|[summary, _]| summary)
    }

    /// The first error, with its detail.
    pub fn failure(&self) -> Option<String> {
        self.error_texts().map(|texts| texts.join(" ").split_whitespace().collect::<Vec<_>>().join(" "))
    }

    fn error_texts(&self) -> Option<[String; 2]> {
        let diagnostics = self.message.all(self.call.numbers().diagnostics);
        let mut diagnostics = diagnostics.filter_map(|diagnostic| Message::parse(diagnostic.clone()).ok());
        let error = diagnostics.find(|diagnostic| diagnostic.number(1) == Some(ERROR))?;
        Some([2, 3].map(|number| String::from_utf8_lossy(error.get(number).map_or(&[], |text| text)).into_owned()))
    }

    /// Whether this plan says that the provider is on the older SDK, whose results Terraform does not hold to a plan.
    pub fn is_legacy(&self) -> bool {
        self.message.number(5) == Some(1)
    }

    /// This plan of a create, as the plan of an update to the object that the `first` plan is about.
    #[must_use]
    pub fn into_update(self, first: &Self) -> Self {
        let mut message = self.message.renumbered(&[(3, 3), (4, 4), (5, 5)]);
        message.extend(first.message.renumbered(&[(7, 7)]));
        Self { message, ..self }
    }

    /// This read, as the answer to an `apply`. It has the identity of the object that was read.
    #[must_use]
    pub fn into_applied(self, apply: &ResourceChange, is_legacy: bool) -> Self {
        let mut message = self.message.renumbered(&[(5, 5)]).with_number(4, is_legacy.into());
        message.extend(apply.message.renumbered(&[(apply.call.numbers().request_private, 2)]));
        Self { call: Call::Apply, message, state: self.state }
    }

    /// Whether `state` is the provider's last word: no error, not deferred, and the object exists.
    pub fn is_whole(&self) -> bool {
        let is_deferred = self.call.numbers().deferred.is_some_and(|number| self.message.get(number).is_some());
        self.error().is_none() && !is_deferred && !self.state.is_nil()
    }

    /// The paths for which this plan makes Terraform replace the resource. It ignores those that the
    /// provider lists and whose value stays.
    pub fn replaced_paths(&self, prior: &Value) -> anyhow::Result<Vec<Vec<PathStep>>> {
        let paths = self.message.all(2).map(|path| decode_path(&Message::parse(path.clone())?));
        let mut paths = paths.collect::<anyhow::Result<Vec<_>>>()?;
        paths.retain(|path| prior.at(path) != self.state.at(path));
        Ok(paths)
    }

    pub fn add(&mut self, diagnostic: &Diagnostic) {
        let mut encoded = Message::default()
            .with_number(1, diagnostic.severity)
            .with(2, diagnostic.summary.clone())
            .with(3, diagnostic.detail.clone());
        if !diagnostic.path.is_empty() {
            encoded = encoded.with(4, encode_path(&diagnostic.path).encode());
        }
        self.message = std::mem::take(&mut self.message).with(self.call.numbers().diagnostics, encoded.encode());
    }

    #[must_use]
    pub fn with(mut self, diagnostic: &Diagnostic) -> Self {
        self.add(diagnostic);
        self
    }
}

fn decode_path(path: &Message) -> anyhow::Result<Vec<PathStep>> {
    let decode = |step: Message| match step.get(1).or(step.get(2)) {
        Some(name) => Ok(PathStep::Name(String::from_utf8(name.to_vec())?)),
        None => Ok(PathStep::Index(step.number(3).unwrap_or_default().try_into()?)),
    };
    path.all(1).map(|step| decode(Message::parse(step.clone())?)).collect()
}

fn encode_path(path: &[PathStep]) -> Message {
    path.iter().fold(Message::default(), |encoded, step| {
        let step = match step {
            PathStep::Name(name) => Message::default().with(1, name.clone()),
            PathStep::Index(index) => Message::default().with_number(3, *index as u64),
        };
        encoded.with(1, step.encode())
    })
}
