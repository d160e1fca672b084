//! The simulated cloud's pace and limits, and each thing about the real one that is not known.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "each unknown is independent of the others")]
pub struct Switches {
    #[serde(with = "humantime_serde")]
    pub boot_time: Duration,
    /// Nodes of this type never become ready.
    pub stuck_type: Option<String>,
    pub most_linodes: usize,
    pub revoked_tokens: Vec<String>,
    /// Its pools list no nodes until those are ready.
    pub is_enterprise: bool,

    /// A PUT with `type`, even the same one: 400, or else accepted and ignored.
    pub rejects_type_in_put: bool,
    /// A pool over `most_linodes`: refused, or else never ready.
    pub refuses_over_quota: bool,
    pub last_pool_can_be_deleted: bool,
    /// How long a deleted pool keeps its label, and stays readable if `deleted_pools_stay_readable`. A deleted node counts
    /// against `most_linodes` for as long.
    #[serde(with = "humantime_serde")]
    pub linger_time: Duration,
    pub deleted_pools_stay_readable: bool,
    /// Whether a deleted node is listed as it was for the `linger_time`.
    pub deleted_nodes_stay_listed: bool,
    pub labels_are_unique: bool,
    /// Whether new pools have their disks encrypted whatever they ask for.
    pub always_encrypts: bool,
    /// Whether the autoscaler at once shrinks a pool while there is an older one.
    pub autoscaler_shrinks_idle_pools: bool,
}

impl Default for Switches {
    fn default() -> Self {
        Self {
            boot_time: Duration::from_millis(60),
            stuck_type: None,
            most_linodes: 1000,
            revoked_tokens: Vec::new(),
            is_enterprise: false,

            rejects_type_in_put: false,
            refuses_over_quota: true,
            last_pool_can_be_deleted: false,
            linger_time: Duration::from_millis(30),
            deleted_pools_stay_readable: false,
            deleted_nodes_stay_listed: false,
            labels_are_unique: false,
            always_encrypts: false,
            autoscaler_shrinks_idle_pools: false,
        }
    }
}
