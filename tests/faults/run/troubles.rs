//! Strikes the troubles that are not a call's fault, and keeps account of what struck.

use std::{fs, path::Path};

use poolshim::sandbox::{Fault, Sandbox};

use crate::{
    drill::{Drill, calm_the_autoscaler},
    life::{Ending, Life, Trouble, is_own},
};

/// What a run has itself taken away. poolshim may lose no more than this.
#[derive(Clone, Copy, Default)]
pub struct Losses {
    /// Ready nodes.
    pub nodes: usize,
    /// Pods whose node was deleted under them.
    pub pods: usize,
    pub has_deleted_a_pool: bool,
}

/// Injects the troubles that are a call's fault, and returns the others in the order of their calls.
pub fn inject<C: Drill>(sandbox: &Sandbox<C>, life: &Life) -> Vec<(usize, Trouble)> {
    let mut others = Vec::new();
    for (skip, trouble) in life.troubles.iter().copied() {
        match trouble.fault() {
            Some(fault) => sandbox.inject(Fault { skip, ..fault }),
            None => others.push((skip, trouble)),
        }
    }
    others.sort_by_key(|(call, _)| *call);
    others
}

pub fn strike<C: Drill>(sandbox: &Sandbox<C>, trouble: Trouble, losses: &mut Losses) {
    let ready = || sandbox.with(|cloud| cloud.nodes().iter().filter(|node| node.is_ready).count());
    let stopped = || sandbox.with_kubernetes(|kubernetes| kubernetes.stopped_without_eviction);
    let (were_ready, were_stopped) = (ready(), stopped());
    match trouble {
        Trouble::NodesNeverReady => sandbox.with(C::stick),
        Trouble::QuotaRunsOut => sandbox.with(C::limit_quota),
        Trouble::BudgetIsSpent => sandbox.with_kubernetes(|kubernetes| kubernetes.budget_is_spent = true),
        Trouble::KubernetesGoesAway => sandbox.with_kubernetes(|kubernetes| kubernetes.is_unreachable = true),
        Trouble::NewNodesStayTainted => sandbox.with_kubernetes(|kubernetes| kubernetes.new_nodes_stay_tainted = true),
        Trouble::PodsCrashOnNewNodes => sandbox.with_kubernetes(|kubernetes| {
            kubernetes.workloads.values_mut().for_each(|workload| workload.crashes_on_new_nodes = true);
        }),
        Trouble::NodeUnreadyAgain => falter(sandbox, losses),
        Trouble::TemporaryPoolIsPutBack => sandbox.with(C::put_back_temporary_pool),
        Trouble::UserDeletesNewPool | Trouble::UserDeletesOldPool => {
            sandbox.with(calm_the_autoscaler);
            losses.has_deleted_a_pool |=
                sandbox.with(|cloud| cloud.delete_by_hand(trouble == Trouble::UserDeletesNewPool));
        }
        _ => unreachable!("{trouble:?} does not strike the sandbox"),
    }
    losses.nodes += were_ready.saturating_sub(ready());
    losses.pods += stopped() - were_stopped;
}

/// The pods of the node that fails are down already, and may go with it: their budget can refuse to evict them, and
/// gridscale removes such a node itself.
fn falter<C: Drill>(sandbox: &Sandbox<C>, losses: &mut Losses) {
    let ready = || sandbox.with(|cloud| cloud.nodes()).into_iter().filter(|node| node.is_ready).map(|node| node.name);
    let before: Vec<_> = ready().collect();
    sandbox.with(C::falter);
    let Some(failed) = before.into_iter().find(|name| ready().all(|other| other != *name)) else { return };
    let is_on_it = |node: &Option<String>| node.as_ref() == Some(&failed);
    losses.pods += sandbox.with_kubernetes(|cluster| cluster.pods.iter().filter(|pod| is_on_it(&pod.node)).count());
}

pub fn damage(state: &Path) {
    use std::os::unix::fs::FileExt;
    for name in ["journal.sqlite", "journal.sqlite-wal"] {
        let file = fs::File::options().write(true).open(state.join(name)).unwrap();
        file.write_all_at(&vec![0x5a; file.metadata().unwrap().len().try_into().unwrap()], 0).unwrap();
    }
    fs::remove_dir_all(state.join("running")).ok();
}

/// What the calls since `first_call` say of a life. `struck` has the troubles that are not a call's fault.
pub fn account_of<C: Drill>(sandbox: &Sandbox<C>, life: &Life, first_call: usize, struck: &[Trouble]) -> Ending {
    let calls = *sandbox.call_count().borrow() - first_call;
    sandbox.with_all_calls(|all| {
        let made = || all.iter().rev().take(calls);
        let is_missed = |trouble: &Trouble| match trouble.fault() {
            Some(fault) => made().all(|recorded| recorded.fault != Some(fault.effect)),
            None => !struck.contains(trouble),
        };
        Ending {
            told: Vec::new(),
            abort: None,
            faults_left: 0,
            calls,
            writes: made().filter(|recorded| !recorded.call.method.is_safe() && recorded.reply.is_some()).count(),
            missed: life.troubles.iter().map(|(_, trouble)| *trouble).filter(is_missed).collect(),
            were_faults_on_own_calls: made().all(|recorded| recorded.fault.is_none() || is_own(&recorded.call)),
            has_taken_nodes: false,
        }
    })
}
