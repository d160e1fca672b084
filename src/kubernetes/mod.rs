//! Moves applications off a pool's nodes before those go. It knows no cloud.
//!
//! [`cluster`] is what Kubernetes shows. From that, [`plan`] says how each workload can move, and
//! [`drain`] what to do next. Both are pure. [`api`] keeps the picture current and makes the writes. It also has the
//! Lease through which machines take turns on a cluster.

mod api;
mod batch;
mod cluster;
mod drain;
#[cfg(test)]
mod fixture;
mod plan;
mod pool;

use tokio::time::Instant;

pub use self::{
    api::{
        Drainer, KubeconfigSource, Kubernetes, MarkedNodes,
        lease::{Ended, Lease, Liveness, Outcome, Participant, Queue, Renewals, Turn, confirm_turn, share_outdated},
    },
    cluster::{Labels, Resources, Taint},
    drain::{Next, Restore, Round, Stage},
    plan::{Migration, Outcome as WorkloadOutcome, Prospect, summarise},
    pool::{PoolNodes, Selector, Template},
};
use self::{cluster::Cluster, drain::History};
use crate::config::Replace;

/// All that a decision about pods rests on.
#[derive(Clone, Copy)]
pub struct View<'a> {
    cluster: &'a Cluster,
    history: &'a History,
    settings: &'a Replace,
    /// See [`Kubernetes::own_labels`].
    clouds_labels: &'a [&'a str],
    /// The uid of the pod that this process runs in.
    own_pod: Option<&'a str>,
    now: Instant,
}
