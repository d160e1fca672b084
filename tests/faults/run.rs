//! One run: a cluster, poolshim's lives one after another, and what must hold throughout.

use std::{fs, io, path::Path, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use poolshim::{
    Account, Configured, Gateway, Object, PoolEdit, Settings,
    sandbox::{
        Call, Dormant, Effect, Fault, Recorded, Sandbox,
        kubernetes::{self, Workload},
    },
};
use serde_json::json;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::{
    drill::{BOOT_TIME, Drill, Facts, OLD, Request, Shape, Target, calm_the_autoscaler},
    life::{Ending, Front, Life, Processes, Trouble},
};

const WEB: &str = "web";
const DATABASE: &str = "database";
const TOKEN: &str = "sandbox-token";
/// A paused clock jumps to the next timer at each hop over a socket. This keeps the jumps short.
const HOP: Duration = Duration::from_millis(200);
/// Far more than all the timeouts of one life together.
const LONGEST_LIFE: Duration = Duration::from_hours(2);

#[expect(clippy::struct_excessive_bools, reason = "independent allowances")]
pub struct Run<C> {
    sandbox: Option<Dormant<C>>,
    target: Target,
    original: Facts,
    nodes: usize,
    directory: TempDir,
    log: Log,
    pub request: Request,
    /// Lines with dotted keys, in which `cloud.` stands for the cloud's table.
    pub settings: String,
    /// The run has itself taken nodes away, or told poolshim to.
    pub may_lose_nodes: bool,
    /// A request that names one pool has carried on a change, and could not know the pool's place in a list.
    may_reorder: bool,
    /// Processes that cannot take turns have written whole lists, with no precondition.
    has_raced: bool,
    pub has_default_timeouts: bool,
    pub hop: Duration,
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<C> Drop for Run<C> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", String::from_utf8_lossy(&self.log.0.lock()));
        }
    }
}

impl<C: Drill> Run<C> {
    pub fn new(prepare: fn(&mut C)) -> Self {
        let mut cloud = C::example();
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
            may_lose_nodes: false,
            may_reorder: false,
            has_raced: false,
            has_default_timeouts: false,
            hop: HOP,
        };
        run.during(async |_, sandbox| {
            sandbox.with_kubernetes(|kubernetes| {
                (kubernetes.start_time, kubernetes.stop_time) = (Duration::from_secs(1), Duration::from_millis(500));
                kubernetes.workloads.clear();
                // The budget would allow a dip, so only poolshim prevents one.
                kubernetes.deploy(WEB, Workload { min_available: Some(1), ..Workload::deployment(2) }, &on_target);
                kubernetes.deploy(DATABASE, Workload::stateful_set(2), &on_target);
            });
        });
        run
    }

    /// Gives `visit` a runtime and the sandbox. Whatever it leaves running is killed.
    pub fn during<T>(&mut self, visit: impl AsyncFnOnce(&mut Self, &Sandbox<C>) -> T) -> T {
        let log = self.log.clone();
        let lines = tracing_subscriber::fmt::layer().without_time().with_target(false).with_writer(move || log.clone());
        let own = tracing_subscriber::filter::Targets::new().with_target("poolshim", tracing::Level::DEBUG);
        let subscriber = tracing_subscriber::Layer::with_subscriber(
            tracing_subscriber::Layer::and_then(lines, own),
            tracing_subscriber::registry(),
        );
        let _logging = tracing::subscriber::set_default(subscriber);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let mut hops = tokio::time::interval(self.hop);
            tokio::spawn(async move {
                loop {
                    hops.tick().await;
                }
            });
            let sandbox = self.sandbox.take().unwrap().resume().unwrap();
            let outcome = tokio::time::timeout(LONGEST_LIFE, visit(self, &sandbox)).await.expect("it never ends");
            self.sandbox = Some(sandbox.suspend());
            outcome
        })
    }

    fn start(&self, sandbox: &Sandbox<C>, journal: &str) -> Gateway {
        let settings = format!(
            "\nstate_dir = {:?}\nadmin_listen = '127.0.0.1:0'\ncloud.listen = '127.0.0.1:0'\ncloud.upstream = '{}'\nreplace.soak = '2s'\nreplace.start_timeout = '40s'\n{}\n{}",
            self.directory.path().join(journal).to_str().unwrap(),
            sandbox.url(),
            if self.has_default_timeouts { "" } else { "replace.ready_timeout = '40s'\nreplace.drain_timeout = '20s'" },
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
        self.may_reorder |= life.front == Front::Account
            && (life.processes != Processes::One
                || life.copies > 1
                || self.pools().iter().any(|pool| pool.place != self.original.place));
        self.has_raced |= self.races_in(life);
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
        let other_port = sandbox.on_another_port().unwrap();
        let processes: &[_] = match life.processes {
            Processes::One => &[(sandbox, "state")],
            Processes::TwoWithOneJournal => &[(sandbox, "state"), (sandbox, "state")],
            Processes::TwoWithTheirOwn => &[(sandbox, "state"), (&other_port, "other")],
        };
        let gateways: Vec<_> = processes.iter().map(|(port, journal)| self.start(port, journal)).collect();
        let (mut call_count, abort) = (sandbox.call_count(), CancellationToken::new());
        let first_call = *call_count.borrow();
        let mut pending = Vec::new();
        for (skip, trouble) in life.troubles.iter().copied() {
            match trouble {
                Trouble::Fault(effect) => sandbox.inject(Fault { skip, ..Fault::new(effect) }),
                Trouble::ExpiredToken => {
                    sandbox.inject(Fault { skip, times: usize::MAX, ..Fault::new(Effect::Status(401)) });
                }
                _ => pending.push((skip, trouble)),
            }
        }
        pending.sort_by_key(|(call, _)| *call);

        let (target, request, state) = (&self.target, self.request, self.directory.path().join("state"));
        let is_disturbed = Mutex::new(false);
        let count = life.names_count.then_some(self.original.ready);
        let may_be_outrun = self.races_in(life);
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
            // Its word must be true when it is given, unless the world has moved on since.
            if told.is_ok() && !*is_disturbed.lock() && !(may_be_outrun && is_outrun(processes[process].0)) {
                let shapes = sandbox.with(|cloud| cloud.pools()).unwrap().into_iter().map(|pool| pool.shape);
                assert_eq!(shapes.collect::<Vec<_>>(), [C::shapes()[shape].clone()], "a false success");
            }
            told.map_err(|error| format!("{error:#}"))
        };
        let (mut struck, mut loses_nodes) = (0, false);
        let clients =
            join_all((0..gateways.len() * life.copies).map(|client| ask(client / life.copies, life.shape, &abort)));
        let troubles = async {
            let mut others = Vec::new();
            for (call, trouble) in pending {
                tokio::select! {
                    biased;
                    _ = call_count.wait_for(|count| *count > first_call + call) => {}
                    () = advance(&mut others) => {}
                }
                tracing::info!(target: "poolshim", "=== {trouble:?}");
                struck += 1;
                match trouble {
                    Trouble::Kill => return,
                    Trouble::Sigterm => gateways[0].hub().stop.cancel(),
                    Trouble::Abort => abort.cancel(),
                    Trouble::OtherRequest(shape) => {
                        *is_disturbed.lock() = true;
                        others.push(Box::pin(ask(0, shape, &abort)));
                    }
                    Trouble::JournalIsDamaged => damage(&state),
                    trouble => loses_nodes |= strike(sandbox, trouble),
                }
            }
            advance(&mut others).await;
        };
        let ended = async {
            let told = clients.await;
            idle(&gateways).await;
            told
        };
        let told = tokio::select! { biased; () = troubles => Vec::new(), told = ended => told };
        tracing::info!(target: "poolshim", "=== told {told:?}");
        self.may_lose_nodes |= loses_nodes;
        assert_applications_kept_serving(sandbox);
        sandbox.clear_faults();
        let (writes, faults) = sandbox.with_all_calls(|calls| {
            let own = || calls.iter().skip(first_call);
            (
                own().filter(|recorded| !recorded.call.method.is_safe() && recorded.reply.is_some()).count(),
                own().filter(|recorded| recorded.fault.is_some()).count(),
            )
        });
        let ending = Ending { told, calls: *call_count.borrow() - first_call, writes, struck: struck + faults };
        // Their tasks get no further turn.
        drop(gateways);
        ending
    }

    pub fn has_pool_list(&self) -> bool {
        self.original.place.is_some()
    }

    /// Whether processes that cannot take turns write whole lists.
    fn races_in(&self, life: &Life) -> bool {
        life.processes == Processes::TwoWithTheirOwn && self.has_pool_list()
    }

    pub fn dry_run(&mut self, shape: Shape) -> anyhow::Result<()> {
        self.during(async |run, sandbox| {
            let account = account(&run.start(sandbox, "state"), &CancellationToken::new())?;
            Ok(account.check(&edit::<C>(&run.target, shape, None)).await.map(drop)?)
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
        self.during(async |_, _| tokio::time::advance(BOOT_TIME * 2).await);
        self.pools()
    }

    /// The user has deleted the one pool that had nodes, and with it the only record of how many.
    pub fn has_lost_its_count(&mut self) -> bool {
        self.may_lose_nodes && self.pools().iter().all(|pool| pool.settings[C::COUNT] == 0)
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

    /// One pool of this shape and otherwise as it was, nothing left over, and nothing lost on the way.
    pub fn assert_ends_with(&mut self, shape: Shape) {
        let pools = self.pools();
        let place = pools.first().filter(|_| self.may_reorder).unwrap_or(&self.original).place;
        assert_eq!(pools, [Facts { shape: C::shapes()[shape].clone(), place, ..self.original.clone() }]);
        let (nodes, may_lose_nodes, has_raced) = (self.nodes, self.may_lose_nodes, self.has_raced);
        self.during(async |_, sandbox| {
            assert_eq!(sandbox.with(|cloud| cloud.nodes().len()), nodes, "machines are left over");
            let lowest = sandbox.with(|cloud| cloud.capacity().lowest());
            assert!(may_lose_nodes || lowest >= nodes, "ready nodes fell to {lowest}");
            tokio::time::advance(BOOT_TIME).await;
            assert_applications_kept_serving(sandbox);
            sandbox.with_kubernetes(|kubernetes| {
                assert!(kubernetes.leftovers().is_empty(), "marks are left over on {:?}", kubernetes.leftovers());
                assert!(
                    kubernetes.pods.len() == 4 && kubernetes.pods.iter().all(|pod| pod.is_ready),
                    "{:?}",
                    kubernetes.pods
                );
                assert!(
                    may_lose_nodes || has_raced || kubernetes.stopped_without_eviction == 0,
                    "a pod was stopped without eviction"
                );
            });
        });
    }

    fn assert_no_credential_was_written(&self) {
        let files = walkdir::WalkDir::new(self.directory.path())
            .into_iter()
            .flatten()
            .filter_map(|entry| fs::read(entry.path()).ok());
        for written in files.chain([self.log.0.lock().clone()]) {
            assert!(
                [TOKEN, kubernetes::TOKEN]
                    .iter()
                    .all(|secret| memchr::memmem::find(&written, secret.as_bytes()).is_none())
            );
        }
    }
}

/// A Deployment never dips, and a StatefulSet by one pod, beyond the pods that went down with a node.
fn assert_applications_kept_serving(sandbox: &Sandbox<impl Drill>) {
    sandbox.with_kubernetes(|kubernetes| {
        for (name, floor) in [(WEB, 2), (DATABASE, 1)] {
            let record = &kubernetes.records[name];
            let pods: Vec<_> = kubernetes.pods.iter().map(|pod| (&pod.name, &pod.node, &pod.trouble)).collect();
            assert!(
                record.lowest_ready + record.lost_with_nodes >= floor,
                "ready pods fell: {name} has {record:?} among {pods:?}"
            );
        }
    });
}

fn url<C: Drill>(gateway: &Gateway) -> String {
    format!("http://{}", gateway.addresses()[C::KIND])
}

async fn idle(gateways: &[Gateway]) {
    while let Some(busy) = gateways.iter().find(|gateway| !gateway.hub().engine.is_idle()) {
        busy.hub().engine.idle().await;
    }
}

/// Whether another process has written to the cloud since the look that this port's success rests on.
fn is_outrun<C: Drill>(port: &Sandbox<C>) -> bool {
    let is_own = |call: &Call| port.url().ends_with(call.header("host"));
    let is_taken = |recorded: &&Recorded| recorded.reply.as_ref().is_some_and(|reply| reply.status < 300);
    let mut own_looks = 0;
    // The very last one reads the marks for the journal.
    let is_later = |recorded: &&Recorded| {
        let is_own_look = is_own(&recorded.call) && recorded.call.header("user-agent").starts_with("poolshim");
        own_looks += usize::from(is_own_look && recorded.fault.is_none());
        own_looks < 2
    };
    let calls = port.calls();
    let mut later = calls.iter().rev().filter(is_taken).take_while(is_later);
    later.any(|recorded| !is_own(&recorded.call) && !recorded.call.method.is_safe())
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
    let (_, cloud) =
        Configured::all(&hub.settings)?[0].connect(&hub.settings, hub.engine.aborted_by(abort.clone()), None)?;
    cloud.sign_in(&|_| Some(TOKEN.to_owned()))
}

fn edit<C: Drill>(target: &Target, shape: Shape, count: Option<usize>) -> PoolEdit {
    let mut fields = Object::default().with(C::FIELD, &C::shapes()[shape]);
    if let Some(count) = count {
        fields.set(C::COUNT, count);
    }
    PoolEdit { cluster: target.cluster.clone(), pool: target.pool.clone(), fields }
}

/// Returns whether it took nodes away.
fn strike<C: Drill>(sandbox: &Sandbox<C>, trouble: Trouble) -> bool {
    match trouble {
        Trouble::NodesNeverReady => sandbox.with(C::stick),
        Trouble::QuotaRunsOut => sandbox.with(C::limit_quota),
        Trouble::BudgetIsSpent => sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true),
        Trouble::KubernetesGoesAway => sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = true),
        Trouble::NewNodesStayTainted => sandbox.with_kubernetes(|kubernetes| kubernetes.new_nodes_stay_tainted = true),
        Trouble::PodsCrashOnNewNodes => sandbox.with_kubernetes(|kubernetes| {
            kubernetes.workloads.values_mut().for_each(|workload| workload.crashes_on_new_nodes = true);
        }),
        Trouble::NodeUnreadyAgain => sandbox.with(C::falter),
        Trouble::TemporaryPoolIsPutBack => sandbox.with(C::put_back_temporary_pool),
        _ => {
            sandbox.with(calm_the_autoscaler);
            return sandbox.with(|cloud| cloud.delete_by_hand(trouble == Trouble::UserDeletesNewPool));
        }
    }
    trouble == Trouble::NodeUnreadyAgain
}

fn damage(state: &Path) {
    use std::os::unix::fs::FileExt;
    for name in ["journal.sqlite", "journal.sqlite-wal"] {
        let file = fs::File::options().write(true).open(state.join(name)).unwrap();
        file.write_all_at(&vec![0x5a; file.metadata().unwrap().len().try_into().unwrap()], 0).unwrap();
    }
    fs::remove_dir_all(state.join("running")).ok();
}
