//! The simulated cloud's pace, and each thing about the real one that is not known.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "each unknown is independent of the others")]
pub struct Switches {
    #[serde(with = "humantime_serde")]
    pub boot_time: Duration,
    /// Nodes with this much storage never come up, and their request fails.
    pub failing_storage: Option<u64>,
    /// Whether that request stays pending instead.
    pub failures_hang: bool,
    pub revoked_tokens: Vec<String>,

    /// Whether a PATCH's `parameters` are laid over the old ones, or replace them.
    pub parameters_merge: bool,
    /// Whether a count in one pool is refused with a resize of another.
    pub count_rule_spans_pools: bool,
    /// Whether a count with a resize is refused on one-pool templates too.
    pub count_rule_holds_for_one_pool: bool,
    /// Whether adding or removing a pool is refused with any other change to the pools.
    pub adds_and_removals_stand_alone: bool,
    /// Whether a request is `done` at once, with only the service's status showing the work.
    pub requests_are_done_early: bool,
    /// Whether the parameters of a failed request stay.
    pub failures_keep_parameters: bool,
    pub lists_pools_in_reverse: bool,
    /// Whether a cluster's nodes are among the account's servers.
    pub servers_are_visible: bool,
    /// Release 1.31 added these.
    pub servers_have_pool_labels: bool,
}

impl Default for Switches {
    fn default() -> Self {
        Self {
            boot_time: Duration::from_millis(60),
            failing_storage: None,
            failures_hang: false,
            revoked_tokens: Vec::new(),

            parameters_merge: false,
            count_rule_spans_pools: true,
            count_rule_holds_for_one_pool: true,
            adds_and_removals_stand_alone: true,
            requests_are_done_early: false,
            failures_keep_parameters: true,
            lists_pools_in_reverse: false,
            servers_are_visible: true,
            servers_have_pool_labels: true,
        }
    }
}
