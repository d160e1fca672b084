//! What a replacement does to the applications on a pool, judged by each one's Ready pods in the sandbox.

/// Makes a test of each function in the file's `cases`, which runs it on all four clouds.
macro_rules! on_every_cloud {
    ($($(#[$attribute:meta])* $test:ident),+) => {$(
        #[tokio::test]
        $(#[$attribute])*
        async fn $test() {
            use cases::$test as test;
            tokio::join!(test::<DigitalOcean>(), test::<Linode>(), test::<Gridscale>(), test::<Kubernikus>());
        }
    )+};
}

mod batches;
mod clouds;
mod doctor;
mod every_cloud;
mod kubeconfig;
mod moves;
mod removal;

use poolshim::sandbox::{
    Sandbox,
    kubernetes::{Node, Record, Workload},
};

pub use self::clouds::Example;
use crate::support::{Finished, Home, assert_contains, eventually};

/// A pod that crashes is given up on after a tenth of this.
const IMPATIENT: &str = "replace.start_timeout = '5s'";

struct World<C> {
    sandbox: Sandbox<C>,
    home: Home,
}

impl<C: Example> World<C> {
    /// The `workloads` are Ready on the pool under test, and select its label.
    async fn start(settings: &str, workloads: Vec<(&str, Workload)>) -> Self {
        Self::of(C::example(), settings, workloads).await
    }

    async fn of(cloud: C, settings: &str, workloads: Vec<(&str, Workload)>) -> Self {
        let sandbox = Sandbox::start(cloud).await.unwrap();
        sandbox.with_kubernetes(|kubernetes| {
            let nodes: Vec<Node> = kubernetes
                .nodes()
                .iter()
                .filter(|node| node.labels.get("tier").is_some_and(|tier| tier == "web"))
                .cloned()
                .collect();
            kubernetes.workloads.clear();
            for (name, mut workload) in workloads {
                workload.selector.insert("tier".into(), "web".into());
                kubernetes.deploy(name, workload, &nodes);
            }
        });
        Self { home: C::home(&sandbox, settings), sandbox }
    }

    async fn resize(&self, more: &[&str]) -> Finished {
        self.home.run(&C::resize(&[more, &["--yes"]].concat())).await
    }

    /// The same change, through the HTTP front.
    async fn request(&self) -> anyhow::Result<()> {
        let poolshim = self.home.serve().await;
        C::request(&poolshim.url(), &self.sandbox).await
    }

    fn record(&self, workload: &str) -> Record {
        self.sandbox.with_kubernetes(|kubernetes| kubernetes.records[workload].clone())
    }

    /// One pool of this shape, all pods Ready, none stopped with its node, and none of poolshim's marks. Each
    /// of the `floors` is a workload, and the fewest Ready pods that it had.
    async fn assert_ends_with(&self, shape: &str, floors: &[(&str, usize)]) {
        assert_eq!(self.sandbox.with(|cloud| cloud.shapes()), [shape]);
        let are_ready =
            || self.sandbox.with_kubernetes(|kubernetes| kubernetes.pods.iter().all(|pod| pod.is_ready).then_some(()));
        eventually("every pod to be Ready", are_ready).await;
        let lowest: Vec<_> = floors.iter().map(|(name, _)| (*name, self.record(name).lowest_ready)).collect();
        assert_eq!(lowest, floors);
        self.sandbox.with_kubernetes(|kubernetes| {
            assert_eq!((kubernetes.stopped_without_eviction, kubernetes.leftovers()), (0, Vec::new()));
        });
    }

    #[track_caller]
    fn assert_nothing_was_written(&self) {
        let is_write =
            |path: &str, method: &http::Method| !method.is_safe() && !path.ends_with("selfsubjectaccessreviews");
        self.sandbox
            .with_all_calls(|calls| assert!(!calls.iter().any(|found| is_write(&found.call.path, &found.call.method))));
    }
}

fn crashing(workload: Workload) -> Workload {
    Workload { crashes_on_new_nodes: true, ..workload }
}
