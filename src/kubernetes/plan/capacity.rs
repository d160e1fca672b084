//! Whether some nodes are sure to lack room for some pods.

use std::collections::{BTreeMap, BTreeSet};

use super::{Blocker, blocker::Kind, placement::Candidate};
use crate::{
    kubernetes::{Resources, cluster::Pod},
    model::listed,
};

/// Packing is hard, so this checks two things that any packing needs: room for the sum of the requests,
/// and for each size, as many places of that size as there are pods that large.
pub fn shortage(pods: &[&Pod], nodes: &[&Candidate]) -> Option<Blocker> {
    let mut sizes = BTreeMap::<&str, BTreeMap<u64, u128>>::new();
    for (resource, amount) in pods.iter().flat_map(|pod| pod.requests.iter()).filter(|(_, amount)| *amount > 0) {
        *sizes.entry(resource).or_default().entry(amount).or_default() += 1;
    }
    sizes.into_iter().find_map(|(resource, sizes)| {
        // A resource that a starting node does not list may still come, in any amount.
        let free =
            |node: &&Candidate| Some((node.free.get(resource).or((!node.is_starting).then_some(0))?, node.copies));
        let free: Vec<_> = nodes.iter().map(free).collect::<Option<_>>()?;
        let room =
            |unit: u64| free.iter().map(|(free, copies)| u128::from(free / unit) * u128::from(*copies)).sum::<u128>();
        let blocker = |least: u64, lack: String| {
            let asking = pods.iter().filter(|pod| pod.requests.get(resource).is_some_and(|amount| amount >= least));
            let workloads: BTreeSet<_> = asking.map(|pod| &pod.workload).collect();
            let reason = format!("there would be no room for {}: {lack}", listed(&workloads, ", "));
            Some(Kind::Capacity.because(reason).holding_back(workloads))
        };

        let (mut as_large, mut total) = (0, 0);
        for (size, pods) in sizes.into_iter().rev() {
            (as_large, total) = (as_large + pods, total + pods * u128::from(size));
            let places = room(size);
            if places < as_large && resource != "pods" {
                let each = Resources::describe(resource, size);
                return blocker(size, format!("{places} of {as_large} pods that request {each} or more would fit"));
            }
        }
        let describe = |amount: u128| Resources::describe(resource, amount.try_into().unwrap_or(u64::MAX));
        let lack =
            format!("the pods need {}, and the nodes that are left would have {}", describe(total), describe(room(1)));
        blocker(1, lack).filter(|_| room(1) < total)
    })
}
