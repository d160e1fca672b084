//! One run: a cluster, poolshim's lives one after another, and what must hold throughout.

mod checks;
mod troubles;

use std::{convert::Infallible, fs, io, path::Path, sync::Arc, time::Duration};

use futures_util::future::{FutureExt, LocalBoxFuture, join_all};
use parking_lot::Mutex;
use poolshim::{
    Account, Gateway, Object, PoolEdit, Recovery, Settings,
    sandbox::{
        Dormant, Recorded, Sandbox,
        kubernetes::{Kubernetes, Node, Workload},
    },
};
use serde_json::json;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

pub use self::checks::assert_applications_kept_serving;
use self::troubles::{Losses, damage, strike};
use crate::{
    drill::{BOOT_TIME, Drill, Facts, OLD, Request, Shape, Target},
    life::{Ending, Front, Life, Processes, Trouble, says_rolled_back},
};

const WEB: &str = "web";
const DATABASE: &str = "database";
const TOKEN: &str = "sandbox-token";
/// A paused clock jumps to the next timer at each hop over a socket. This keeps the jumps short.
pub const HOP: Duration = Duration::from_millis(200);
/// Far more than all the timeouts of one life together.
const LONGEST_LIFE: Duration = Duration::from_hours(2);

pub struct Run<C> {
    sandbox: Option<Dormant<C>>,
    pub target: Target,
    original: Facts,
    nodes: usize,
    directory: TempDir,
    log: Log,
    pub request: Request,
    /// Lines with dotted keys, in which `cloud.` stands for the cloud's table.
    pub settings: String,
    /// What the run has itself taken away, or told poolshim to.
    losses: Losses,
    /// Of the present life. The timeouts are short, and grow by this much.
    lag: Duration,
    /// A request that names one pool has carried on a change, and could not know the pool's place in a list.
    may_reorder: bool,
    pub has_default_timeouts: bool,
    pub hop: Duration,
}

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Shows the log of a case that fails, once its last handle goes.
impl Drop for Log {
    fn drop(&mut self) {
        if std::thread::panicking() && Arc::strong_count(&self.0) == 1 {
            eprintln!("{}", String::from_utf8_lossy(&self.0.lock()));
        }
    }
}

/// Whatever `life` leaves running is killed.
pub fn on_a_paused_clock<T>(log: &Log, hop: Duration, life: impl Future<Output = T>) -> T {
    let log = log.clone();
    let lines = tracing_subscriber::fmt::layer().without_time().with_target(false).with_writer(move || log.clone());
    let own = tracing_subscriber::filter::Targets::new().with_target("poolshim", tracing::Level::DEBUG);
    let subscriber = tracing_subscriber::Layer::with_subscriber(
        tracing_subscriber::Layer::and_then(lines, own),
        tracing_subscriber::registry(),
    );
    let _logging = tracing::subscriber::set_default(subscriber);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut hops = tokio::time::interval(hop);
        tokio::spawn(async move {
            loop {
                hops.tick().await;
            }
        });
        tokio::time::timeout(LONGEST_LIFE, life).await.expect("it never ends")
    })
}

/// Makes a Deployment and a StatefulSet on these `nodes` the only workloads.
pub fn deploy_applications(kubernetes: &mut Kubernetes, nodes: &[Node]) {
    (kubernetes.start_time, kubernetes.stop_time) = (Duration::from_secs(1), Duration::from_millis(500));
    kubernetes.workloads.clear();
    // The budget would allow a dip, so only poolshim prevents one.
    kubernetes.deploy(WEB, Workload { min_available: Some(1), ..Workload::deployment(2) }, nodes);
    kubernetes.deploy(DATABASE, Workload::stateful_set(2), nodes);
}

impl<C: Drill> Run<C> {
    pub fn new(prepare: fn(&mut C)) -> Self {
        Self::of(C::example(), prepare)
    }

    pub fn of(mut cloud: C, prepare: fn(&mut C)) -> Self {
        let (target, original, nodes) = (cloud.target(), cloud.pools().unwrap().remove(0), cloud.nodes().len());
        prepare(&mut cloud);
        let on_target = cloud.nodes_under_test();
        let mut run = Self {
            sandbox: Some(Dormant::new(cloud)),
            target,
            original,
            nodes,
            directory: tempfile::tempdir().unwrap(),
            log: Log::default(),
            request: C::REQUEST,
            settings: String::new(),
            losses: Losses::default(),
            lag: Duration::ZERO,
            may_reorder: false,
            has_default_timeouts: false,
            hop: HOP,
        };
        run.during(async |_, sandbox| {
            sandbox.with_kubernetes(|kubernetes| deploy_applications(kubernetes, &on_target));
        });
        run
    }

    /// Allows one extra node at a time.
    pub fn in_batches(&mut self) {
        self.settings.push_str("\nreplace.max_surge = 1");
    }

    /// Sets the strategy that takes one node away, or on some clouds all the pool's. Their pods must still be evicted.
    pub fn delete_first(&mut self) {
        self.settings.push_str("\nreplace.strategy = 'delete-first'");
        self.losses.nodes += if self.has_pool_list() { self.original.ready } else { 1 };
    }

    /// A lower count is the cloud's to carry out, and it removes the newest node under its pods.
    pub fn let_the_cloud_remove_a_node(&mut self) {
        self.losses.pods += self.during(async |_, sandbox| {
            let newest = sandbox.with(|cloud| cloud.nodes_under_test()).pop().map(|node| node.name);
            sandbox.with_kubernetes(|kubernetes| kubernetes.pods.iter().filter(|pod| pod.node == newest).count())
        });
    }

    /// Gives `visit` a runtime and the sandbox. Whatever it leaves running is killed.
    pub fn during<T>(&mut self, visit: impl AsyncFnOnce(&mut Self, &Sandbox<C>) -> T) -> T {
        on_a_paused_clock(&self.log.clone(), self.hop, async {
            let sandbox = self.sandbox.take().unwrap().resume().unwrap();
            let outcome = visit(self, &sandbox).await;
            self.sandbox = Some(sandbox.suspend());
            outcome
        })
    }

    pub fn start(&self, sandbox: &Sandbox<C>, journal: &str) -> Gateway {
        let (ready, drain) = (40 + self.lag.as_secs(), 20 + self.lag.as_secs());
        let timeouts = format!("replace.ready_timeout = '{ready}s'\nreplace.drain_timeout = '{drain}s'");
        let settings = format!(
            "\nstate_dir = {:?}\nadmin_listen = '127.0.0.1:0'\ncloud.listen = '127.0.0.1:0'\ncloud.upstream = '{}'\nreplace.soak = '2s'\nreplace.start_timeout = '40s'\n{}\n{}",
            self.directory.path().join(journal).to_str().unwrap(),
            sandbox.url(),
            if self.has_default_timeouts { "" } else { &timeouts },
            self.settings
        );
        Gateway::start(
            &toml::from_str::<Settings>(&settings.replace("\ncloud.", &format!("\nclouds.{}.", C::KIND))).unwrap(),
        )
        .unwrap()
    }

    /// Lives one life, and checks what its clients were told.
    pub fn live(&mut self, life: &Life) -> Ending {
        self.assert_no_credential_was_written();
        if !life.keeps_journal {
            fs::remove_dir_all(self.directory.path()).unwrap();
        }
        self.may_reorder |=
            life.front == Front::Account && (life.processes != Processes::One || life.copies > 1 || self.has_moved());
        self.lag = life.lag();
        let ending = self.during(async |run, sandbox| run.live_in(sandbox, life).await);
        self.assert_no_credential_was_written();
        if life.troubles.iter().any(|(_, trouble)| *trouble == Trouble::JournalIsDamaged) {
            // As its user would, since poolshim does not start on it.
            fs::remove_dir_all(self.directory.path()).unwrap();
            fs::create_dir(self.directory.path()).unwrap();
        }
        ending
    }

    async fn live_in(&mut self, sandbox: &Sandbox<C>, life: &Life) -> Ending {
        tracing::info!(target: "poolshim", "=== {life:?}");
        let gateways: Vec<_> = life.processes.journals().iter().map(|journal| self.start(sandbox, journal)).collect();
        let (mut call_count, abort) = (sandbox.call_count(), CancellationToken::new());
        let first_call = *call_count.borrow();
        let pending = troubles::inject(sandbox, life);

        let (target, request, state) = (&self.target, self.request, self.directory.path().join("state"));
        let is_disturbed = Mutex::new(false);
        let count = life.names_count.then_some(self.original.ready);
        // Such a client is heard only once every process is idle, and the second may have done what the first could not.
        let may_hear_late =
            life.processes == Processes::TwoWithTheirOwn && life.front == Front::Http && self.has_pool_list();
        let before = sandbox.with(|cloud| cloud.pools()).unwrap();
        let ask = async |process: usize, shape: Shape, abort: &CancellationToken| {
            let gateway = &gateways[process];
            let told = match life.front {
                Front::Http => {
                    request(&url::<C>(gateway), target, C::shapes()[shape].clone(), Box::pin(idle(&gateways))).await
                }
                Front::Account => {
                    let edit = edit::<C>(target, shape, count);
                    account(gateway, abort).unwrap().edit(&edit).await.map(drop).map_err(Into::into)
                }
            };
            let told = told.map_err(|error| format!("{error:#}"));
            // Its word must be true when it is given, unless the world has moved on since.
            match &told {
                _ if *is_disturbed.lock() => {}
                Ok(()) => checks::assert_success_is_true(sandbox, shape, first_call),
                Err(error) if says_rolled_back(error) && !may_hear_late => {
                    self.assert_rollback_is_true(sandbox, &before);
                }
                Err(_) => {}
            }
            told
        };
        let (mut struck, mut losses) = (Vec::new(), self.losses);
        let clients =
            join_all((0..gateways.len() * life.copies).map(|client| ask(client / life.copies, life.shape, &abort)));
        // Taken for as long as someone who came later is still waiting for an answer.
        let (latecomers, aborted) = (tokio::sync::RwLock::new(()), Mutex::new(None));
        let troubles = async {
            let mut others: Vec<LocalBoxFuture<()>> = Vec::new();
            for (call, trouble) in pending {
                tokio::select! {
                    biased;
                    _ = call_count.wait_for(|count| *count > first_call + call) => {}
                    () = advance(&mut others) => {}
                }
                tracing::info!(target: "poolshim", "=== {trouble:?}");
                struck.push(trouble);
                match trouble {
                    Trouble::Kill => return,
                    Trouble::Sigterm => gateways[0].hub().stop.cancel(),
                    Trouble::Abort => abort.cancel(),
                    Trouble::OtherRequest(shape) => {
                        *is_disturbed.lock() = true;
                        others.push(Box::pin(ask(gateways.len() - 1, shape, &abort).map(drop)));
                    }
                    Trouble::AbortFromAnotherMachine => {
                        // An earlier abort's own calls may bring this one on after every client has been answered.
                        let Ok(waiting) = latecomers.try_read() else { continue };
                        *is_disturbed.lock() = true;
                        others.push(Box::pin(async {
                            *aborted.lock() = Some(self.abort_from_another_machine(sandbox).await);
                            drop(waiting);
                        }));
                    }
                    Trouble::JournalIsDamaged => damage(&state),
                    trouble => strike(sandbox, trouble, &mut losses),
                }
            }
            advance(&mut others).await;
        };
        let ended = async {
            let told = clients.await;
            idle(&gateways).await;
            drop(latecomers.write().await);
            told
        };
        let told = tokio::select! {
            biased;
            () = troubles => Vec::new(),
            told = ended => told,
            never = expire_outdated_states(self.directory.path()) => match never {},
        };
        tracing::info!(target: "poolshim", "=== told {told:?}");
        let has_taken_nodes = std::mem::replace(&mut self.losses, losses).nodes < losses.nodes;
        assert_applications_kept_serving(sandbox);
        let (abort, faults_left) = (aborted.into_inner(), sandbox.pending_faults());
        sandbox.clear_faults();
        let ending = Ending {
            told,
            abort,
            faults_left,
            has_taken_nodes,
            ..troubles::account_of(sandbox, life, first_call, &struck)
        };
        // Their tasks get no further turn.
        drop(gateways);
        ending
    }

    /// The calls of the latest life, which ended so.
    pub fn calls_of(&mut self, ending: &Ending) -> Vec<Recorded> {
        self.during(async |_, sandbox| {
            sandbox.with_all_calls(|calls| calls.range(calls.len() - ending.calls..).cloned().collect())
        })
    }

    /// For a minute of real time, the journal answers a request that was rolled back for `not-ready` with that
    /// same failure. This puts that minute in the past, and leaves the rest of the journal as it is.
    pub fn age_rollbacks(&self) {
        let path = self.directory.path().join("state/journal.sqlite");
        if path.exists() {
            let update = "UPDATE operations SET ended_at = ended_at - 60000
                WHERE state = 'rolled-back' AND problem ->> 'code' = 'not-ready'";
            rusqlite::Connection::open(path).unwrap().execute(update, []).unwrap();
        }
    }

    pub fn let_pass(&mut self, time: Duration) {
        self.during(async |_, _| tokio::time::advance(time).await);
    }

    pub fn has_pool_list(&self) -> bool {
        self.original.place.is_some()
    }

    pub fn dry_run(&mut self, shape: Shape) -> anyhow::Result<()> {
        self.during(async |run, sandbox| {
            let account = account(&run.start(sandbox, "state"), &CancellationToken::new())?;
            Ok(account.check(&edit::<C>(&run.target, shape, None)).await.map(drop)?)
        })
    }

    /// Whether a pool under test is not where the original was listed.
    fn has_moved(&mut self) -> bool {
        self.pools().iter().any(|pool| pool.place != self.original.place)
    }

    async fn abort_from_another_machine(&self, sandbox: &Sandbox<C>) -> Result<usize, String> {
        let gateway = self.start(sandbox, "on-call");
        let account = account(&gateway, &CancellationToken::new()).unwrap();
        let abort = async {
            Recovery::open(&gateway.hub().engine, C::KIND, account, None, &self.target.cluster).await?.abort(None).await
        };
        abort.await.map(|done| done.len()).map_err(|problem| problem.to_string())
    }

    /// Does what `ops resume --pool` does, or what `ops abort` does, with this `journal`.
    pub fn recover(&mut self, journal: &str, goes_forward: bool) -> Result<(), String> {
        self.may_reorder |= self.has_moved() || self.pools().is_empty();
        self.during(async |run, sandbox| {
            let gateway = run.start(sandbox, journal);
            let (account, Target { cluster, pool }) =
                (account(&gateway, &CancellationToken::new()).unwrap(), &run.target);
            let cluster = Recovery::open(&gateway.hub().engine, C::KIND, account, None, cluster).await.unwrap();
            let outcome = if goes_forward { cluster.resume(Some(pool)).await } else { cluster.abort(None).await };
            outcome.map_err(|problem| problem.to_string())?;
            let unsettled = cluster.scope.unsettled().await.unwrap();
            assert!(unsettled.is_empty(), "it left {unsettled:?}");
            Ok(())
        })
    }

    /// Ends whatever trouble lasts.
    pub fn heal(&mut self) {
        self.during(async |_, sandbox| {
            sandbox.with(C::heal);
            sandbox.with_kubernetes(|kubernetes| {
                (kubernetes.budget_is_spent, kubernetes.is_unreachable, kubernetes.new_nodes_stay_tainted) =
                    (false, false, false);
                kubernetes.workloads.values_mut().for_each(|workload| workload.crashes_on_new_nodes = false);
            });
        });
    }

    pub fn pools(&mut self) -> Vec<Facts> {
        self.during(async |_, sandbox| sandbox.with(|cloud| cloud.pools())).expect("the cluster was deleted")
    }

    /// Once the cloud has finished what it was doing.
    pub fn pools_at_rest(&mut self) -> Vec<Facts> {
        self.let_pass(BOOT_TIME * 2);
        self.pools()
    }

    /// The user has deleted the one pool that had nodes, and with it the only record of how many.
    pub fn has_lost_its_count(&mut self) -> bool {
        self.losses.has_deleted_a_pool && self.pools().iter().all(|pool| pool.settings[C::COUNT] == 0)
    }

    /// The pool is gone, as when `delete-first` is cut off between its delete and its create, and the
    /// user has been told what to create.
    pub fn assert_describes_the_missing_pool(&mut self, shape: Shape, keeps_journal: bool) {
        assert_eq!(self.pools(), []);
        let field = format!("{}:{}", json!(C::FIELD), C::shapes()[shape]);
        let describes =
            |text: &str| text.contains("note the pool to create") && text.replace('\\', "").contains(&field);
        assert!(String::from_utf8_lossy(&self.log.0.lock()).lines().any(describes));
        if keeps_journal {
            self.during(async |run, sandbox| {
                let gateway = run.start(sandbox, "state");
                let journal = gateway.hub().engine.journal();
                let parked = journal.unsettled().await.unwrap().remove(0).id.unwrap();
                assert!(journal.steps(&parked).await.unwrap().iter().any(|recorded| describes(&recorded.step)));
            });
        }
    }

    /// While the old pool stands whole, a poolshim with no journal shows the change as not done.
    pub fn assert_reads_as_not_done(&mut self) {
        let original = self.original.clone();
        if self.pools().iter().any(|pool| (&pool.shape, pool.ready) == (&original.shape, original.ready)) {
            let shown = self.during(async |run, sandbox| {
                let gateway = run.start(sandbox, "reader");
                C::shown(&url::<C>(&gateway), &run.target).await
            });
            assert_eq!(shown, C::shapes()[OLD]);
        }
    }
}

pub fn url<C: Drill>(gateway: &Gateway) -> String {
    format!("http://{}", gateway.addresses()[C::KIND])
}

pub async fn idle(gateways: &[Gateway]) {
    while let Some(busy) = gateways.iter().find(|gateway| !gateway.hub().engine.is_idle()) {
        busy.hub().engine.idle().await;
    }
}

/// Lets the other clients go on. It never ends.
async fn advance(others: &mut Vec<impl Future + Unpin>) {
    while !others.is_empty() {
        let (_, place, _) = futures_util::future::select_all(others.iter_mut()).await;
        drop(others.remove(place));
    }
    std::future::pending::<()>().await;
}

fn account(gateway: &Gateway, abort: &CancellationToken) -> anyhow::Result<Arc<dyn Account>> {
    let hub = gateway.hub();
    let cloud = &poolshim::configured(&hub.settings)?[0];
    let (_, adapter) = cloud.connect(&hub.settings, hub.engine.aborted_by(abort.clone()), None)?;
    Ok(adapter.account(&cloud.kind.credentials(&|_| Some(TOKEN.to_owned()))?).unwrap())
}

fn edit<C: Drill>(target: &Target, shape: Shape, count: Option<usize>) -> PoolEdit {
    let mut fields = Object::default().with(C::FIELD, &C::shapes()[shape]);
    if let Some(count) = count {
        fields.set(C::COUNT, count);
    }
    PoolEdit { cluster: target.cluster.clone(), pool: target.pool.clone(), fields }
}

/// A journal keeps outdated states by the wall clock, which is not paused. This has them expire on the paused one.
async fn expire_outdated_states(directory: &Path) -> Infallible {
    const STEP: Duration = Duration::from_secs(15);
    loop {
        tokio::time::sleep(STEP).await;
        for journal in ["state", "other", "on-call"] {
            let path = directory.join(journal).join("journal.sqlite");
            let update = format!("UPDATE outdated_states SET until = until - {}", STEP.as_millis());
            // A life may have one journal, or a damaged one.
            if let Ok(journal) =
                rusqlite::Connection::open_with_flags(path, rusqlite::OpenFlags::SQLITE_OPEN_READ_WRITE)
            {
                journal.execute(&update, []).ok();
            }
        }
    }
}
