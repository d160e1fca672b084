//! The back end of the recipes, with a scripted provider. The harness plays Terraform's refresh, plan and state.

mod provider;

use std::{sync::Arc, time::Duration};

use poolshim::{
    Gateway, Settings,
    named::{Change, Found, Naming, Origin, Problem, Sizing},
    sandbox::{Client, Dormant, Effect, Fault, Sandbox, Simulated},
};
use serde_json::Value;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use self::provider::{Manner, Plain, Provider};
use crate::{
    cases::{chosen, every, try_each},
    pools::{CLUSTER, Cloud},
    run::{HOP, Log, assert_applications_kept_serving, deploy_applications, on_a_paused_clock},
};

const OLD: &str = "small";
const NEW: &str = "large";
const THIRD: &str = "huge";
const PREFIX: &str = "web-";
/// It outlasts the wait for a dead runner's turn, and a move of the pods.
const SLOW_DELETE: Duration = Duration::from_secs(90);
const FIRST_NAME: &str = "web-1";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    /// And the journal is lost.
    Kill,
    CtrlC,
    Fault(Effect),
}

const TROUBLES: [Trouble; 6] = [
    Trouble::Kill,
    Trouble::CtrlC,
    Trouble::Fault(Effect::Status(500)),
    Trouble::Fault(Effect::Status(404)),
    Trouble::Fault(Effect::Reset),
    Trouble::Fault(Effect::LoseReply),
];

struct Project {
    sandbox: Option<Dormant<Cloud<Plain>>>,
    journal: TempDir,
    log: Log,
    manner: Manner,
    naming: Naming,
    /// The pool's name in Terraform's state.
    state: String,
}

impl Project {
    fn new(manner: Manner, naming: Naming) -> Self {
        let mut cloud = Cloud::<Plain>::default();
        cloud.0.create(FIRST_NAME, OLD, 2, &Value::Null);
        (cloud.0.switches.boot_time, cloud.0.switches.delete_time) = (Duration::from_secs(8), Duration::from_secs(6));
        let (sandbox, journal) = (Some(Dormant::new(cloud)), tempfile::tempdir().unwrap());
        let mut project = Self { sandbox, journal, log: Log::default(), manner, naming, state: FIRST_NAME.to_owned() };
        project.during(async |_, sandbox| {
            let nodes = sandbox.with(|cloud| cloud.nodes());
            sandbox.with_kubernetes(|kubernetes| deploy_applications(kubernetes, &nodes));
        });
        project
    }

    fn during<T>(&mut self, visit: impl AsyncFnOnce(&mut Self, &Sandbox<Cloud<Plain>>) -> T) -> T {
        on_a_paused_clock(&self.log.clone(), HOP, async {
            let sandbox = self.sandbox.take().unwrap().resume().unwrap();
            let outcome = visit(self, &sandbox).await;
            self.sandbox = Some(sandbox.suspend());
            outcome
        })
    }

    /// Returns what Terraform was told, unless it was killed, and the number of calls.
    fn apply(&mut self, size: &'static str, trouble: Option<(usize, Trouble)>) -> (Option<Result<(), String>>, usize) {
        let ending = self.during(async |project, sandbox| {
            tracing::info!(target: "poolshim", "=== {size} {trouble:?}");
            let settings = format!(
                "state_dir = {:?}\n[replace]\nsoak = '2s'\nstart_timeout = '40s'\nready_timeout = '40s'\ndrain_timeout = '2m'",
                project.journal.path().to_str().unwrap()
            );
            let (gateway, abort) = (Gateway::new(&toml::from_str::<Settings>(&settings).unwrap()).unwrap(), CancellationToken::new());
            let (mut calls, before) = (sandbox.call_count(), sandbox.with(|cloud| cloud.0.shown()));
            let first_call = *calls.borrow();
            let port = Arc::new(Provider { client: Client::new(&sandbox.url()), manner: project.manner, size });
            let (engine, name) = (gateway.hub().engine.aborted_by(abort.clone()), project.state.clone());
            let origin = Origin { serial: name.clone(), port, engine, cloud: "scripted".into(), cluster: CLUSTER.into(), name, prefix: PREFIX.into() };
            let strike = async {
                match trouble {
                    Some((skip, Trouble::Fault(effect))) => sandbox.inject(Fault { skip, ..Fault::new(effect) }),
                    Some((call, trouble)) => {
                        calls.wait_for(|count| *count > first_call + call).await.unwrap();
                        if trouble == Trouble::Kill {
                            return;
                        }
                        abort.cancel();
                    }
                    None => {}
                }
                std::future::pending::<()>().await;
            };
            let told = tokio::select! { biased; () = strike => None, told = project.terraform(origin) => Some(told) };
            let (told, pools) = (told.map(|told| told.map_err(|problem| problem.to_string())), sandbox.with(|cloud| cloud.0.shown()));
            match &told {
                Some(Ok(())) => assert_eq!(pools, [format!("{} 2x{size}", project.state)], "a false success"),
                Some(Err(error)) if error.contains("was rolled back") => assert_eq!(pools, before[..1], "a false rollback"),
                _ => {}
            }
            sandbox.clear_faults();
            assert_applications_kept_serving(sandbox);
            (told, *sandbox.call_count().borrow() - first_call)
        });
        if ending.0.is_none() {
            self.journal = tempfile::tempdir().unwrap();
        }
        ending
    }

    async fn terraform(&mut self, mut origin: Origin) -> Result<(), Problem> {
        let mut pool = origin.port.find(&origin.name).await?;
        if pool.is_none() {
            match origin.trace().await? {
                Found::Nothing => panic!("Terraform would create a second pool"),
                Found::Temporary => {}
                Found::Successor(name) => (pool, origin.name) = (origin.port.find(&name).await?, name),
            }
            self.state.clone_from(&origin.name);
        }
        let has_name = !matches!(&self.naming, Naming::Fixed(name) if *name != origin.name);
        if has_name && pool.is_some_and(|pool| pool.fits) && !origin.is_unfinished(&self.naming).await? {
            return Ok(());
        }
        let planned = (self.manner != Manner::StartsSmall).then_some(2);
        let sizing = Sizing { prior: Some(2), planned, ..Sizing::default() };
        let change = Change { origin, naming: self.naming.clone(), sizing, summary: "replace the pool".into() };
        let outcome = change.carry_out().await;
        match &outcome {
            Ok(name) => self.state.clone_from(name),
            Err(_) => self.state = change.name_for_state().await.unwrap_or(change.origin.name),
        }
        outcome.map(drop)
    }

    /// One more apply succeeds, and leaves nothing over.
    fn finish(&mut self, size: &'static str) {
        assert_eq!(self.apply(size, None).0, Some(Ok(())));
        self.during(async |_, sandbox| {
            tokio::time::sleep(Duration::from_secs(10)).await;
            assert_applications_kept_serving(sandbox);
            sandbox.with_kubernetes(|kubernetes| {
                assert_eq!((kubernetes.stopped_without_eviction, kubernetes.cordoned.len()), (0, 0));
                assert!(kubernetes.pods.iter().all(|pod| pod.is_ready && !pod.is_released), "{:?}", kubernetes.pods);
            });
        });
    }
}

/// After the trouble, the next apply asks for each of the `sizes` in turn.
fn sweep(manner: Manner, naming: &Naming, sizes: &[&'static str]) {
    let (told, calls) = Project::new(manner, naming.clone()).apply(NEW, None);
    assert_eq!(told, Some(Ok(())));
    let cases = chosen(&every(0..calls, &TROUBLES));
    try_each(cases.iter().map(|case| (case, sizes[(case.call + case.kind) % sizes.len()])), |(case, size)| {
        let mut project = Project::new(manner, naming.clone());
        project.apply(NEW, Some((case.call, case.trouble)));
        // To undo a rename is to ask for the old name too.
        if *size == OLD && matches!(project.naming, Naming::Fixed(_)) {
            project.naming = Naming::Fixed(FIRST_NAME.into());
        }
        project.finish(size);
    });
}

#[test]
fn any_trouble_at_any_call_of_a_double_move_is_finished_or_undone() {
    for manner in [Manner::Careful, Manner::Hasty] {
        sweep(manner, &Naming::Fixed(FIRST_NAME.into()), &[NEW, OLD, NEW, THIRD, OLD]);
    }
}

#[test]
fn any_trouble_at_any_call_of_a_single_move_is_finished_or_undone() {
    for manner in [Manner::Careful, Manner::Hasty, Manner::StartsSmall] {
        sweep(manner, &Naming::Generated(PREFIX.into()), &[NEW, OLD, NEW, THIRD, OLD]);
    }
}

#[test]
fn any_trouble_at_any_call_of_a_rename_is_finished_or_undone() {
    sweep(Manner::Careful, &Naming::Fixed("front".into()), &[NEW, THIRD, OLD]);
}

#[test]
fn a_pool_whose_slow_delete_was_cut_off_never_gets_its_pods_back() {
    let namings = [Naming::Fixed(FIRST_NAME.into()), Naming::Generated(PREFIX.into())];
    for (manner, naming) in
        [Manner::Careful, Manner::Hasty].into_iter().flat_map(|it| namings.clone().map(|naming| (it, naming)))
    {
        let start = || {
            let mut project = Project::new(manner, naming.clone());
            project.during(async |_, sandbox| sandbox.with(|cloud| cloud.0.switches.delete_time = SLOW_DELETE));
            project
        };
        let mut clean = start();
        clean.apply(NEW, None);
        let calls = clean.during(async |_, sandbox| sandbox.with_all_calls(Clone::clone));
        let delete = calls.iter().position(|recorded| recorded.call.method == "DELETE").unwrap();
        for size in [OLD, THIRD] {
            let mut project = start();
            project.apply(NEW, Some((delete, Trouble::Kill)));
            project.finish(size);
        }
    }
}

#[test]
fn a_create_that_cannot_be_trusted_is_rolled_back_whatever_the_provider_says() {
    for manner in [Manner::Careful, Manner::Hasty, Manner::AcceptsFailure, Manner::FailsWithALivePool] {
        for naming in
            [Naming::Fixed(FIRST_NAME.into()), Naming::Fixed("front".into()), Naming::Generated(PREFIX.into())]
        {
            let mut project = Project::new(manner, naming);
            let stuck_size = (manner != Manner::FailsWithALivePool).then(|| NEW.to_owned());
            project.during(async |_, sandbox| sandbox.with(|cloud| cloud.0.switches.stuck_size = stuck_size));
            let told = project.apply(NEW, None).0.unwrap().unwrap_err();
            assert!(told.contains("was rolled back"), "{manner:?}: {told}");
            assert_eq!(
                project.during(async |_, sandbox| sandbox.with_kubernetes(|kubernetes| kubernetes.evictions)),
                0
            );
            project.manner = Manner::Careful;
            project.finish(THIRD);
        }
    }
}
