//! What `poolshim ops` can know of a cloud that only its provider can call: the Lease of one cluster.

use async_trait::async_trait;

use crate::{
    engine::{Account, Engine, Examination, Leftover, Outline, Planning, PoolRemoval, PoolSummary},
    kubernetes::{Kubernetes, Participant, Prospect, Queue, Selector},
    model::{Code, Object, PoolEdit, Problem},
};

pub struct LeaseOnly {
    pub engine: Engine,
    /// It leads through `replace.kubeconfig`.
    pub kubernetes: Kubernetes,
    /// The label that tells a pool's nodes.
    pub pool_label: &'static str,
}

impl LeaseOnly {
    async fn queue(&self) -> Result<Queue, Problem> {
        let lease = self.engine.lease(self.kubernetes.clone());
        lease.ok_or_else(|| Problem::new(Code::InvalidChange, "`replace.drain` is `skip`"))?.read().await
    }

    async fn parked(&self, cluster: &str) -> Result<Vec<Participant>, Problem> {
        Ok(parked_in(self.queue().await?, cluster))
    }
}

/// The last operation on each pool, where that was parked or its process has died.
pub(super) fn parked_in(Queue { operations, ended, .. }: Queue, cluster: &str) -> Vec<Participant> {
    let ended = ended.into_iter().filter(|ended| ended.outcome.as_ref().is_none_or(|it| !it.changed_nothing));
    // One that is still in the queue counts as running if it is alive, whatever this says.
    let ended = ended.map(|ended| (ended.outcome.is_none_or(|it| it.state == "parked"), ended.operation));
    let mut last: Vec<(bool, Participant)> = Vec::new();
    for (is_parked, operation) in ended.chain(operations.into_iter().map(|operation| (true, operation))) {
        last.retain(|(_, earlier)| !earlier.pool_ids.iter().any(|id| operation.pool_ids.contains(id)));
        last.push((is_parked && operation.cluster == cluster && operation.pool.is_some(), operation));
    }
    last.into_iter().filter_map(|(is_parked, operation)| is_parked.then_some(operation)).collect()
}

fn only_terraform<T>() -> Result<T, Problem> {
    let reason = "only its Terraform provider can read and change this cloud's pools";
    Err(Problem::refusal(Code::InvalidChange, reason).hint(
        "Run `poolshim run -- terraform apply`: with the new values to finish a change, or with the old ones to undo it",
    ))
}

#[async_trait]
impl Account for LeaseOnly {
    async fn clusters(&self) -> Result<Vec<(String, String)>, Problem> {
        let Queue { operations, ended, .. } = self.queue().await?;
        let all = operations.into_iter().chain(ended.into_iter().map(|ended| ended.operation));
        let clusters: indexmap::IndexSet<_> = all.map(|operation| operation.cluster).collect();
        Ok(clusters.into_iter().map(|cluster| (cluster.clone(), cluster)).collect())
    }

    async fn pools(&self, cluster: &str) -> Result<Vec<PoolSummary>, Problem> {
        let summary = |operation: Participant| PoolSummary {
            name: operation.pool.unwrap_or_default(),
            ids: operation.pool_ids,
            is_settled: false,
            fields: Object::default(),
            original: Some(Object::default()),
            successor: Some(Object::default()),
            nodes: Selector::LabelKey(self.pool_label),
            shortfall: None,
            temporary_name: None,
        };
        Ok(self.parked(cluster).await?.into_iter().map(summary).collect())
    }

    async fn leftovers(&self, cluster: &str) -> Result<Vec<Leftover>, Problem> {
        let leftover = |operation: Participant| super::change::leftover(cluster, operation.pool_ids, &[]);
        Ok(self.parked(cluster).await?.into_iter().map(leftover).collect())
    }

    fn kubernetes(&self, _: &str) -> Kubernetes {
        self.kubernetes.clone()
    }

    fn can_change_pools(&self) -> bool {
        false
    }

    async fn check(&self, _: &PoolEdit) -> Result<Outline, Problem> {
        only_terraform()
    }

    async fn examine(&self, _: &str, _: Option<&PoolEdit>) -> Result<Examination, Problem> {
        only_terraform()
    }

    async fn edit(&self, _: &PoolEdit) -> Result<String, Problem> {
        only_terraform()
    }
}

#[async_trait]
impl Planning for LeaseOnly {
    async fn check_removal(&self, _: &PoolRemoval) -> Result<Vec<Prospect>, Problem> {
        only_terraform()
    }

    async fn remove(&self, _: &PoolRemoval) -> Result<(), Problem> {
        only_terraform()
    }
}
