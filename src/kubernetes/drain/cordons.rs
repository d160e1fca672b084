//! Tells this run's cordons from those of another poolshim that is at work on the same nodes.
//!
//! If one went forward while the other went back, each would reopen the pool that the other drains, and
//! erase its record of the workloads. So the first that would have to undo the other's write stops.

use std::collections::HashMap;

use super::{Round, Write};
use crate::{
    kubernetes::View,
    model::{Code, Problem, quoted},
};

/// The nodes that poolshim had cordoned when this run began or last acted, updated by this run's own writes.
#[derive(Default)]
pub struct Cordons(HashMap<String, Known>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Known {
    Cordoned,
    /// A write of this run's got no clear answer.
    EitherWay,
}

impl Cordons {
    pub fn of(view: View) -> Self {
        let cordoned = view.cluster.nodes.values().filter(|node| node.marks.cordon.is_some());
        Self(cordoned.map(|node| (node.name.clone(), Known::Cordoned)).collect())
    }

    pub fn note(&mut self, write: &Write, is_taken: bool) {
        match write.changes_cordon() {
            Some((node, _)) if !is_taken => self.0.insert(node.to_owned(), Known::EitherWay),
            Some((node, true)) => self.0.insert(node.to_owned(), Known::Cordoned),
            Some((node, false)) => self.0.remove(node),
            None => None,
        };
    }

    /// Fails if the round would undo what another poolshim has done since.
    pub fn allow(&self, round: &Round) -> Result<(), Problem> {
        let undone = round.writes.iter().filter_map(Write::changes_cordon).find_map(|(node, cordons)| {
            match (self.0.get(node), cordons) {
                (Some(Known::Cordoned), true) => Some((node, "uncordoned")),
                (None, false) => Some((node, "cordoned")),
                _ => None,
            }
        });
        let Some((node, deed)) = undone else { return Ok(()) };
        let reason = format!("another poolshim is at work on this pool, and has just {deed} node {}", quoted(node));
        Err(Problem::new(Code::Contended, reason).hint("Let it finish first"))
    }

    /// Returns whether another poolshim has cordoned a node since. If so, that one is responsible for the released
    /// pods.
    pub fn has_rival(&self, view: View) -> bool {
        Self::of(view).0.keys().any(|node| !self.0.contains_key(node))
    }
}
