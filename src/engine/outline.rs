//! What a change will do, in words, before it is made. Pure.

use std::time::Duration;

use serde::Serialize;

use super::{Member, Observation, Role};
use crate::{
    config::{Drain, Replace, Strategy},
    kubernetes::Prospect,
};

const OLD: &str = "the old pool";
const NEW: &str = "the new pool";
const TEMPORARY: &str = "the temporary pool";
const ABANDONED: &str = "the pool that the unfinished change made";

#[derive(Clone, Debug, Serialize)]
pub struct Outline {
    /// Completes "cannot ...".
    pub summary: String,
    pub steps: Vec<String>,
    /// Beyond those that the cluster has, at the busiest moment.
    pub extra_nodes: u32,
    /// What the move will do to each.
    pub workloads: Vec<Prospect>,
    /// What the user must do besides.
    pub caution: Option<String>,
}

/// The outline so far, and the nodes that its steps have added.
struct Draft {
    outline: Outline,
    /// `None` if pods are not moved.
    soak: Option<Duration>,
    added: i64,
}

impl Draft {
    fn add(&mut self, step: String, nodes: i64) {
        self.outline.steps.push(step);
        self.added += nodes;
        self.outline.extra_nodes = self.outline.extra_nodes.max(self.added.try_into().unwrap_or_default());
    }

    fn arrive(&mut self, pool: &str, nodes: u32) {
        self.add(format!("create {pool}, of {nodes} nodes"), nodes.into());
        self.add("wait until they are ready".to_owned(), 0);
    }

    fn leave(&mut self, pool: &str, nodes: u32) {
        if let Some(soak) = self.soak.filter(|_| nodes > 0) {
            self.add(format!("cordon {pool} and move its pods, within their disruption budgets"), 0);
            self.add(format!("see that they stay Ready for {}", humantime::format_duration(soak)), 0);
        }
        self.add(format!("delete {pool}, of {nodes} nodes"), -i64::from(nodes));
    }
}

impl Outline {
    /// For a change that the API can make itself.
    pub fn in_place(summary: String) -> Self {
        let step = "update the pool in place; if it shrinks, the cloud chooses the nodes, and poolshim evicts nothing";
        Self { summary, steps: vec![step.to_owned()], extra_nodes: 0, workloads: Vec::new(), caution: None }
    }

    /// What is left to do from this observation. `temporary` names the pool that a move goes by way of.
    pub fn new(summary: String, observation: &Observation, temporary: Option<&str>, settings: &Replace) -> Self {
        let alive = || observation.members.iter().filter(|member| !member.vanishing);
        let Some(kept) = observation.kept().or_else(|| alive().next()) else { return Self::in_place(summary) };
        if kept.fits && kept.role == Role::Settled && alive().count() == 1 {
            return Self::in_place(summary);
        }
        let is_temporary = |member: &Member| Some(member.id.as_str()) == temporary;
        let name = |member: &Member| match member.role {
            _ if is_temporary(member) => TEMPORARY,
            Role::Incoming if member.fits => NEW,
            Role::Incoming => ABANDONED,
            Role::Settled | Role::Outgoing => OLD,
        };
        let outline = Self { steps: Vec::new(), ..Self::in_place(summary) };
        let (mut draft, target) = (
            Draft { outline, soak: (settings.drain != Drain::Skip).then_some(settings.soak), added: 0 },
            observation.target,
        );

        if kept.fits || alive().count() > 1 {
            let nodes = observation.needed(kept);
            // With no marks, a pool that has come back looks like one that never left.
            let pool = if temporary.is_some() && !is_temporary(kept) { "the pool itself" } else { name(kept) };
            let step = format!("keep {pool}, and see that its {nodes} nodes are ready");
            draft.add(step, i64::from(nodes - kept.count));
        }
        alive().filter(|other| other.id != kept.id).for_each(|other| draft.leave(name(other), other.count));
        if kept.fits && !is_temporary(kept) {
            return draft.outline;
        }
        let (mut last, mut nodes) = (name(kept), observation.needed(kept));
        if settings.strategy == Strategy::DeleteFirst {
            draft.leave(last, nodes);
            draft.arrive(NEW, target);
            return draft.outline;
        }
        for next in (temporary.is_some() && !is_temporary(kept)).then_some(TEMPORARY).into_iter().chain([NEW]) {
            draft.arrive(next, target);
            draft.leave(last, nodes);
            (last, nodes) = (next, target);
        }
        draft.outline
    }
}
