//! Carries out held deletes, which nothing else ever does, or drops them.

use super::Recovery;
use crate::{
    engine::{Entry, Leftover, LeftoverKind},
    model::{Code, Problem, quoted},
};

impl Recovery {
    /// What releasing the cluster's held deletes, or only that of `pool`, would destroy.
    pub async fn to_release(&self, pool: Option<&str>, may_destroy_cluster: bool) -> Result<Vec<Leftover>, Problem> {
        // The running operation may be an apply that is taking the object back.
        self.require_idle().await?;
        let held = self.held(pool).await?;
        if let Some(pool) = pool.filter(|_| held.is_empty()) {
            return Err(Problem::refusal(Code::Missing, format!("0 held pools have the id or name {}", quoted(pool))));
        }
        match held.iter().find(|held| held.pool.is_none()) {
            // It takes its pools with it.
            Some(cluster) if may_destroy_cluster => Ok(vec![cluster.clone()]),
            Some(cluster) => {
                let name = quoted(&cluster.name);
                let reason = format!("cluster {name} itself is held, by a destroy or by a resize that did not finish");
                Err(Problem::refusal(Code::NeedsRelease, reason)
                    .hint("Add `--destroy-cluster` to destroy it, or `--pool` to release one pool"))
            }
            None => Ok(held),
        }
    }

    /// Destroys what [`Self::to_release`] has listed.
    pub async fn release(&self, chosen: Vec<Leftover>) -> Result<Vec<Entry>, Problem> {
        let (Some(holds), mut released) = (&self.holds, Vec::new()) else { return Ok(Vec::new()) };
        for held in chosen {
            holds.release(&held).await?;
            released.push(self.done_with(&held, held.summary.clone()));
        }
        Ok(released)
    }

    pub(super) async fn drop_holds(&self, pool: Option<&str>) -> Result<Vec<Entry>, Problem> {
        let (Some(holds), mut kept) = (&self.holds, Vec::new()) else { return Ok(Vec::new()) };
        for held in self.held(pool).await? {
            holds.keep(&held).await?;
            let summary = format!("keep {}; Terraform has it again after `terraform import`", quoted(&held.name));
            kept.push(self.done_with(&held, summary));
        }
        Ok(kept)
    }

    fn done_with(&self, held: &Leftover, summary: String) -> Entry {
        Entry { pool_name: held.pool.as_ref().map(|_| held.name.clone()), ..self.done(held.pool.clone(), summary) }
    }

    async fn held(&self, pool: Option<&str>) -> Result<Vec<Leftover>, Problem> {
        let mut held = self.scope.leftovers().await?;
        held.retain(|leftover| leftover.kind == LeftoverKind::Held);
        let Some(pool) = pool.map(str::trim) else { return Ok(held) };
        held.retain(|held| held.pool.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(pool) || held.name == pool));
        if held.len() > 1 {
            let reason = format!("{} held pools have the name {}", held.len(), quoted(pool));
            return Err(Problem::refusal(Code::Changed, reason).hint("Give the id of one"));
        }
        Ok(held)
    }
}
