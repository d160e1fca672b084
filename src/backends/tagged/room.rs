//! How many nodes an old pool and its successor may have between them. Pure.

use crate::{
    config::{Replace, Strategy},
    model::{Code, Problem, Spec},
};

/// A limit on nodes that the cloud has told us of.
pub struct Limit {
    /// Such as "the account's Droplet limit".
    pub name: String,
    /// How many more nodes it allows.
    pub free: u64,
    /// Whether an autoscaled pool counts against it with its upper bound.
    pub counts_upper_bound: bool,
    /// What the user can do about it, in a sentence.
    pub remedy: &'static str,
}

/// The pool that is being replaced.
#[derive(Clone, Copy)]
pub(super) struct OldPool {
    /// As its user set it.
    pub count: u32,
    /// The nodes that it has now, with those of any pool that an earlier try made.
    pub held: u64,
    /// What its mark allows, if it is being replaced in batches already.
    pub node_limit: Option<u32>,
}

impl OldPool {
    /// Whether the whole pool goes before its successor comes, because it has no node to keep meanwhile.
    pub fn goes_first(self, wanted: &Spec, strategy: Strategy) -> bool {
        let has_batches =
            self.node_limit.is_some() || (self.count.min(wanted.count) > 0 && self.count.max(wanted.count) > 1);
        strategy == Strategy::DeleteFirst && !has_batches
    }

    /// The most nodes at once, or `None` if both pools may be whole. Fails if the `limits` leave no way.
    pub fn node_limit(self, wanted: &Spec, limits: &[Limit], settings: &Replace) -> Result<Option<u32>, Problem> {
        let goes_first = self.goes_first(wanted, settings.strategy);
        // What `delete-first` has marked leaves no spare node, and a surge must have one.
        let has_room = |most: &u32| *most > self.count || settings.strategy == Strategy::DeleteFirst;
        let marked = self.node_limit.map(|most| Some(most).filter(has_room).unwrap_or(self.count + wanted.count));
        let mut bounds: Vec<_> = marked.into_iter().chain(allowed_by(settings, self.count, wanted.count)).collect();
        bounds.retain(|most| self.node_limit.is_some() || *most < self.count + wanted.count);
        for Limit { name, free, counts_upper_bound, remedy } in limits {
            let upper_bound = wanted.autoscaler.filter(|_| *counts_upper_bound).map(|bounds| bounds.max);
            let claim = upper_bound.unwrap_or_default().max(wanted.count);
            let room = u32::try_from(self.held + free).unwrap_or(u32::MAX);
            if room < claim {
                let what = if claim > wanted.count { "its autoscaler's upper bound" } else { "its count" };
                let reason =
                    format!("the new pool needs room for {claim} nodes, and {name} leaves {room} without the old one");
                return Err(Problem::new(Code::NoQuota, reason).hint(format!("Lower {what}")).hint(remedy));
            }
            if room <= self.count && claim > 0 && settings.strategy == Strategy::Surge {
                return Err(Problem::new(Code::NoQuota, format!("{name} leaves no room for even one new node"))
                    .hint(remedy)
                    .hint("Or set `replace.strategy = \"delete-first\"`, under which an old node goes before each new one comes"));
            }
            bounds.extend((room < self.count.saturating_add(claim)).then_some(room));
        }
        Ok(bounds.into_iter().min().filter(|_| !goes_first).map(|most| most.max(wanted.count)))
    }
}

/// The most nodes that the `settings` allow while a pool of `old` nodes becomes one of `new`. `None` if they say nothing.
pub(super) fn allowed_by(settings: &Replace, old: u32, new: u32) -> Option<u32> {
    let extra = match settings.strategy {
        Strategy::DeleteFirst => 0,
        Strategy::Surge => settings.max_surge?.nodes(new),
    };
    Some(old.max(new).saturating_add(extra))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Bounds;

    /// `settings` is a strategy or a `max_surge`.
    fn node_limit(
        old: u32,
        new: u32,
        upper_bound: Option<u32>,
        free: u64,
        settings: &str,
    ) -> Result<Option<u32>, String> {
        let settings = match settings {
            "" => Replace::default(),
            "delete-first" => Replace { strategy: Strategy::DeleteFirst, ..Replace::default() },
            surge => Replace { max_surge: serde_json::from_value(surge.into()).unwrap(), ..Replace::default() },
        };
        let wanted = Spec { count: new, autoscaler: upper_bound.map(|max| Bounds { min: 1, max }), ..Spec::default() };
        let limit = Limit { name: "the limit".into(), free, counts_upper_bound: true, remedy: "Raise it" };
        let old = OldPool { count: old, held: old.into(), node_limit: None };
        old.node_limit(&wanted, &[limit], &settings).map_err(|problem| problem.to_string())
    }

    #[test]
    fn the_tighter_of_the_quota_and_the_setting_holds() {
        for (old, new, upper_bound, free, settings, most) in [
            (6, 6, None, 6, "", None),
            (6, 6, None, 2, "", Some(8)),
            (6, 6, None, 2, "1", Some(7)),
            (6, 6, None, 2, "50%", Some(8)),
            (6, 6, None, 99, "100%", None),
            (6, 2, None, 2, "", None),
            (2, 6, None, 99, "1", Some(7)),
            (2, 6, None, 4, "", Some(6)),
            (3, 3, Some(8), 5, "", Some(8)),
            (6, 6, None, 0, "delete-first", Some(6)),
            (1, 1, None, 0, "delete-first", None),
            (6, 0, None, 0, "", None),
        ] {
            assert_eq!(
                node_limit(old, new, upper_bound, free, settings),
                Ok(most),
                "{old} to {new}, {free} free, {settings}"
            );
        }
    }

    #[test]
    fn a_change_with_no_room_is_refused_with_the_way_on() {
        assert!(node_limit(6, 6, None, 0, "").unwrap_err().contains("delete-first"));
        assert!(node_limit(6, 9, None, 2, "delete-first").unwrap_err().contains("Lower its count"));
        assert!(node_limit(3, 3, Some(9), 5, "").unwrap_err().contains("upper bound"));
    }
}
