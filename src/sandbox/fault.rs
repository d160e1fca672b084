//! Faults to inject into a simulated cloud's calls.

use std::time::Duration;

use serde::Deserialize;

use super::Call;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// Answer with this error, and do nothing.
    Status(u16),
    /// Answer 429 with a `Retry-After` of this many seconds.
    Throttle(u64),
    /// Act, and say in the rate-limit headers that no call is left for this many seconds.
    SpendLimit(u32),
    /// Close the connection before acting.
    Reset,
    /// Act, then close the connection without answering.
    LoseReply,
    /// Answer a read with what was true this much earlier.
    Lag(#[serde(with = "humantime_serde")] Duration),
    /// Answer a read with no pools, or no servers.
    EmptyList,
    /// Leave this field out of a read's pools.
    MissingField(Field),
    /// Make this field null in a read's pools.
    NullField(Field),
    /// Answer a read with a JSON string that holds the caller's token.
    EchoToken,
    /// Put the caller's token in this field of a read's pools.
    EchoTokenIn(Field),
}

/// A field of a pool, whatever the cloud calls it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Field {
    Count,
    Tags,
    /// The one whose change replaces the pool.
    Shape,
    Autoscaler,
    Labels,
    Nodes,
    Name,
}

impl Field {
    pub const ALL: [Self; 7] =
        [Self::Count, Self::Tags, Self::Shape, Self::Autoscaler, Self::Labels, Self::Nodes, Self::Name];
}

impl Effect {
    /// Whether it alters what a read of the cloud's state shows. Such a fault strikes only a read that it changes.
    pub fn alters_reads(self) -> bool {
        !matches!(self, Self::Status(_) | Self::Throttle(_) | Self::SpendLimit(_) | Self::Reset | Self::LoseReply)
    }
}

/// Lets `skip` matching calls pass, and then strikes the next `times` that it can affect. Calls about a Lease or an
/// Event match only a fault that has a `path`, or one that lasts.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub effect: Effect,
    #[serde(default)]
    pub method: Option<String>,
    /// How the path ends.
    #[serde(default)]
    pub path: String,
    /// If given, only calls to the cloud's own API match, and only after this many more writes to it.
    #[serde(default)]
    pub after_writes: Option<usize>,
    #[serde(default)]
    pub skip: usize,
    #[serde(default = "once")]
    pub times: usize,
}

fn once() -> usize {
    1
}

impl Fault {
    /// Strikes the next call that it can affect.
    pub fn new(effect: Effect) -> Self {
        Self { effect, method: None, path: String::new(), after_writes: None, skip: 0, times: once() }
    }

    /// Strikes every call that it can affect.
    pub fn lasting(effect: Effect) -> Self {
        Self { times: usize::MAX, ..Self::new(effect) }
    }

    #[must_use]
    pub fn on(self, method: &str, path: &str) -> Self {
        Self { method: Some(method.to_owned()), path: path.to_owned(), ..self }
    }

    /// Counts the call, and returns whether the fault may strike it.
    pub(super) fn is_due(&mut self, call: &Call) -> bool {
        // One that is meant for the nth call must not land on a renewal that happens to come first.
        let is_lasting_and_begun = self.times > usize::MAX / 2 && self.skip == 0;
        if call.is_coordination() && self.path.is_empty() && !is_lasting_and_begun {
            return false;
        }
        match &mut self.after_writes {
            Some(_) if call.is_to_kubernetes() => return false,
            Some(writes @ 1..) => {
                *writes -= usize::from(!call.method.is_safe());
                return false;
            }
            Some(0) | None => {}
        }
        let method_matches =
            self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(call.method.as_str()));
        if self.times == 0 || !method_matches || !call.path.ends_with(&self.path) {
            return false;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return false;
        }
        true
    }

    pub(super) fn strike(&mut self) -> Effect {
        self.times -= 1;
        self.effect
    }
}
