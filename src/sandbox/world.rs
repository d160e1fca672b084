//! A simulated cloud with its Kubernetes, its clock, its faults and a record of its calls.

use std::{collections::VecDeque, time::Duration};

use tokio::{sync::watch, time::Instant};

use super::{
    Call, Effect, Fault, Reply, Simulated, View,
    history::History,
    kubernetes::{self, Kubernetes},
    view::altered,
};

pub(super) const INJECTED: &str = "an injected fault";
const MOST_RECORDED_CALLS: usize = 10_000;

#[derive(Clone, Debug)]
pub struct Recorded {
    pub call: Call,
    /// `None` if the cloud did not act.
    pub reply: Option<Reply>,
    pub fault: Option<Effect>,
    /// Since the sandbox started.
    pub at: Duration,
}

pub(super) struct World<C> {
    cloud: C,
    history: History<C>,
    pub kubernetes: Kubernetes,
    /// Its age at `resumed`.
    pub earlier: Duration,
    pub resumed: Instant,
    pub faults: Vec<Fault>,
    /// Less those about a Lease or an Event, as is the count.
    pub calls: VecDeque<Recorded>,
    pub call_count: watch::Sender<usize>,
    /// Kubernetes's version, whether it is unreachable, and when its next pod starts or stops.
    pub outlook: watch::Sender<(u64, bool, Option<Duration>)>,
}

impl<C: Simulated> World<C> {
    pub fn new(cloud: C) -> Self {
        Self {
            kubernetes: Kubernetes::with_a_pod_on_each(cloud.nodes()),
            history: History::new(cloud.clone()),
            cloud,
            earlier: Duration::ZERO,
            resumed: Instant::now(),
            faults: Vec::new(),
            calls: VecDeque::new(),
            call_count: watch::Sender::new(0),
            outlook: watch::Sender::default(),
        }
    }

    pub fn age(&self) -> Duration {
        self.earlier + self.resumed.elapsed()
    }

    /// For looking only: a change made through this is missing from lagging reads.
    pub fn present(&mut self) -> &mut C {
        self.cloud.advance(self.age());
        &mut self.cloud
    }

    /// Lets `visit` at the cloud as it is now, and remembers any change that it makes.
    pub fn change<T>(&mut self, visit: impl FnOnce(&mut C) -> T) -> T {
        let before = self.present().clone();
        let found = visit(&mut self.cloud);
        if self.cloud != before {
            self.history.record(self.age(), &self.cloud);
        }
        found
    }

    pub fn present_kubernetes(&mut self) -> &mut Kubernetes {
        let nodes = self.present().nodes();
        self.kubernetes.follow(nodes, self.age());
        let outlook = (self.kubernetes.version(), self.kubernetes.is_unreachable, self.kubernetes.next_due());
        self.outlook.send_if_modified(|known| std::mem::replace(known, outlook) != outlook);
        &mut self.kubernetes
    }

    /// `None` closes the connection without an answer.
    pub fn answer(&mut self, call: Call) -> Option<Reply> {
        let is_to_kubernetes = call.is_to_kubernetes();
        let mut on_calls = self.faults.iter_mut().filter(|fault| !fault.effect.alters_reads());
        let fault = on_calls.find_map(|fault| fault.is_due(&call).then(|| fault.strike()));
        let mut fault = fault.or((is_to_kubernetes && self.kubernetes.is_unreachable).then_some(Effect::Reset));
        let acts = matches!(fault, None | Some(Effect::LoseReply | Effect::SpendLimit(_)));
        let mut reply = acts.then(|| self.act(&call));
        let is_heard = acts && fault != Some(Effect::LoseReply);
        fault = fault.or(self.alter(&call, reply.as_mut().filter(|_| is_heard)));
        if !call.is_coordination() {
            self.record(Recorded { call, reply: reply.clone(), fault, at: self.age() });
        }
        let error = |status| {
            if is_to_kubernetes { kubernetes::error(status, INJECTED) } else { self.cloud.error(status, INJECTED) }
        };
        match fault {
            Some(Effect::Status(status)) => Some(error(status)),
            Some(Effect::Throttle(seconds)) => Some(error(429).with_header("retry-after", seconds)),
            Some(Effect::SpendLimit(seconds)) => reply.map(|reply| {
                self.cloud.with_limit_spent(reply, jiff::Timestamp::now() + Duration::from_secs(seconds.into()))
            }),
            Some(Effect::Reset | Effect::LoseReply) => None,
            _ => reply,
        }
    }

    fn record(&mut self, recorded: Recorded) {
        if !recorded.call.is_to_kubernetes() || !recorded.call.method.is_safe() {
            self.present_kubernetes();
        }
        if self.calls.len() == MOST_RECORDED_CALLS {
            self.calls.pop_front();
        }
        self.calls.push_back(recorded);
        self.call_count.send_modify(|count| *count += 1);
    }

    fn act(&mut self, call: &Call) -> Reply {
        if call.is_coordination() {
            self.kubernetes.handle(call)
        } else if call.is_to_kubernetes() {
            self.present_kubernetes().handle(call)
        } else if call.method.is_safe() {
            self.present().handle(call)
        } else {
            self.change(|cloud| cloud.handle(call))
        }
    }

    /// Applies the faults that alter reads, in the order of their injection. Returns the last that struck.
    fn alter(&mut self, call: &Call, mut reply: Option<&mut Reply>) -> Option<Effect> {
        let (mut faults, mut struck) = (std::mem::take(&mut self.faults), None);
        for fault in faults.iter_mut().filter(|fault| fault.effect.alters_reads()) {
            if fault.is_due(call)
                && let Some(reply) = &mut reply
                && let Some(shown) = self.altered(fault.effect, call, reply, self.age())
            {
                (**reply, struck) = (shown, Some(fault.strike()));
            }
        }
        self.faults = faults;
        struck
    }

    /// What `effect` makes of a reply given `at` that time. `None` if it makes no difference.
    pub fn altered(&mut self, effect: Effect, call: &Call, reply: &Reply, at: Duration) -> Option<Reply> {
        let view = View::of::<C>(call)?;
        let shown = if let Effect::Lag(lag) = effect {
            let mut past = self.history.before(at, lag);
            // Who may read, and what, does not lag.
            past.switches().clone_from(self.cloud.switches());
            past.handle(call)
        } else {
            altered::<C>(effect, view, call, reply)
        };
        (shown.body != reply.body).then_some(shown)
    }
}
