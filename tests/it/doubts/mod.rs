//! What poolshim must not believe, accept or keep: overtaken requests, odd and late answers, bad input, and secrets.

mod answers;
mod clouds;
mod input;
mod journal;
mod machines;
mod order;
mod secrets;

use std::time::Duration;

use poolshim::sandbox::{Client, Effect, Fault, Field, Received, Sandbox};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use self::clouds::Cloud;
use crate::support::{Poolshim, TOKEN, assert_problem, eventually, soon, writes};

/// Runs generic tests on these clouds.
macro_rules! on {
    ($clouds:tt: $($test:ident),+) => {$(crate::doubts::on!(@one $test $clouds);)+};
    (@one $test:ident [$($cloud:ident),+]) => {
        mod $test {$(
            #[tokio::test]
            #[ignore = "takes long: .ci/run"]
            async fn $cloud() {
                super::$test::<crate::doubts::clouds::kind!($cloud)>().await;
            }
        )+}
    };
}
use on;

macro_rules! on_every_cloud {
    ($($test:ident),+) => {crate::doubts::on!([digitalocean, linode, gridscale, kubernikus]: $($test),+);};
}
use on_every_cloud;

struct World<C> {
    sandbox: Sandbox<C>,
    poolshim: Poolshim,
    /// Where a change to the pool under test is sent, by the id that it had at the start.
    path: String,
    /// Its settings at the start.
    settings: Value,
}

impl<C: Cloud> World<C> {
    async fn start(settings: &str) -> Self {
        let mut cloud = C::example();
        cloud.prepare();
        let (path, before) = (cloud.path(), cloud.settings());
        let sandbox = Sandbox::start(cloud).await.unwrap();
        Self { poolshim: C::home(&sandbox, settings).serve().await, sandbox, path, settings: before }
    }

    fn sdk(&self) -> Client {
        C::client(&self.poolshim.url(), TOKEN)
    }

    /// Sets a switch, if this cloud has it.
    fn flip(&self, name: &str, value: impl Into<Value>) {
        self.sandbox.with(|cloud| {
            let mut switches = serde_json::to_value(cloud.switches()).unwrap();
            if let Some(switch) = switches.get_mut(name) {
                *switch = value.into();
            }
            *cloud.switches() = serde_json::from_value(switches).unwrap();
        });
    }

    /// Asks for these fields on the pool under test.
    async fn change(&self, fields: &Value) -> Received {
        soon("an answer", self.sdk().send(C::METHOD, &self.path, &C::body(fields))).await.unwrap()
    }

    async fn resize(&self, shape: &str) -> Received {
        self.change(&C::sized(shape)).await
    }

    /// Sends a request for `shape` with this token, and does not wait for its answer.
    fn begin_resize(&self, shape: &str, token: &str) -> JoinHandle<Received> {
        let (client, path) = (C::client(&self.poolshim.url(), token), self.path.clone());
        let body = C::body(&C::sized(shape));
        tokio::spawn(async move { client.send(C::METHOD, &path, &body).await.unwrap() })
    }

    /// Starts a change to a shape whose nodes are stuck, and returns once the new pool exists.
    async fn begin_stuck_resize(&self) -> JoinHandle<Received> {
        self.sandbox.with(C::stick);
        self.flip("failures_hang", true);
        let request = self.begin_resize(C::NEW, TOKEN);
        eventually("the new pool", || (self.shapes().len() == 2).then_some(())).await;
        request
    }

    /// Waits until a request that was sent with this token is answered, or has had time to join the queue.
    /// The polls of the operation that is running are the clock.
    async fn wait_until_taken(&self, request: &JoinHandle<Received>, token: &str) {
        let polls_since = || {
            let calls = self.sandbox.calls();
            let is_its_own =
                |headers: &http::HeaderMap| headers.values().any(|value| value.as_bytes().ends_with(token.as_bytes()));
            calls.iter().rposition(|recorded| is_its_own(&recorded.call.headers)).map(|last| calls.len() - last)
        };
        eventually("the request to be taken", || (request.is_finished() || polls_since() > Some(10)).then_some(()))
            .await;
    }

    /// Waits until no operation runs, without a call to the cloud.
    async fn idle(&self) {
        let is_idle =
            || async { Ok((!self.poolshim.home.states(&[]).await.contains(&"running".to_owned())).then_some(())) };
        Client::until(is_idle).await.unwrap();
    }

    fn shapes(&self) -> Vec<String> {
        self.sandbox.with(|cloud| cloud.shapes())
    }

    #[track_caller]
    fn assert_a_fault_struck(&self) {
        assert!(self.sandbox.calls().iter().any(|recorded| recorded.fault.is_some()), "the fault never struck");
    }

    /// One pool of this shape and otherwise as it was, and no gap in the three Ready nodes.
    #[track_caller]
    fn assert_ends_with(&self, shape: &str) {
        assert_eq!(self.shapes(), [shape]);
        let (settings, report) = self.sandbox.with(|cloud| (cloud.settings(), cloud.report()));
        assert_eq!(settings, self.settings);
        assert_eq!([&report["ready_nodes"], &report["lowest_ready_nodes"]], [3, 3], "ready nodes, and their lowest");
    }

    /// A 4xx of poolshim's own with one of these codes, and no write.
    #[track_caller]
    fn assert_refused(&self, answer: &Received, codes: &[&str], request: &Value) {
        let code = answer.header("poolshim-error").unwrap_or_default();
        let is_refusal = (400..500).contains(&answer.status) && codes.contains(&code);
        assert!(is_refusal, "{request} got {} `{code}`: {}", answer.status, answer.body);
        assert_eq!(writes(&self.sandbox), [""; 0], "{request}");
    }
}
