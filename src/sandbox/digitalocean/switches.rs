//! The simulated cloud's pace and limits, and each thing about the real one that is not known.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "each unknown is independent of the others")]
pub struct Switches {
    #[serde(with = "humantime_serde")]
    pub boot_time: Duration,
    #[serde(with = "humantime_serde")]
    pub drain_time: Duration,
    pub droplet_limit: usize,
    /// Nodes of this size never become ready.
    pub stuck_size: Option<String>,
    /// Pools of this size are offered, but the region has no capacity for them.
    pub sold_out_size: Option<String>,
    /// Pods that refuse to leave.
    pub drains_are_blocked: bool,
    /// Whether tokens have the scopes to read the account and its Droplets.
    pub account_is_readable: bool,
    /// Whether tokens have `tag:read`. Without it, answers leave out the `tags` of pools and clusters.
    pub tags_are_readable: bool,
    pub revoked_tokens: Vec<String>,
    pub read_only_tokens: Vec<String>,
    pub single_sign_on: SingleSignOn,

    /// A PUT with another size: 422, or else accepted and ignored.
    pub rejects_size_in_put: bool,
    /// Draining pools included.
    pub pool_names_are_unique: bool,
    pub pool_names_are_dns_labels: bool,
    pub most_pools: Option<usize>,
    pub last_pool_can_be_deleted: bool,
    pub deleted_pools_stay_readable: bool,
    pub deleted_clusters_stay_readable: bool,
    pub lists_newest_pool_first: bool,
    pub rename_relabels_nodes: bool,
    pub drains_in_parallel: bool,
    /// Whether a deleted node leaves its pool's `count` only once it is gone.
    pub count_includes_draining_nodes: bool,
    /// Whether a blocked drain is cut short in the end, as in an upgrade.
    pub drains_have_a_time_limit: bool,
    pub empty_tags_clear: bool,
    pub pools_inherit_cluster_tags: bool,
    /// Whether a cluster PUT turns off `auto_upgrade` and `surge_upgrade` when it leaves them out.
    pub cluster_put_resets_flags: bool,
    /// Whether the autoscaler at once shrinks a new pool that no pods have moved to.
    pub autoscaler_shrinks_idle_pools: bool,
    pub validation_error_id: String,
    pub patch_status: u16,
}

/// Unless it is off, a kubeconfig needs `doctl`, or must be asked for with a token in it. Where that is turned down
/// on a cluster that requires single sign-on is not known.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SingleSignOn {
    Off,
    Enabled,
    RequiredByCloud,
    RequiredByKubernetes,
}

impl Default for Switches {
    fn default() -> Self {
        Self {
            boot_time: Duration::from_millis(60),
            drain_time: Duration::from_millis(30),
            droplet_limit: 100,
            stuck_size: None,
            sold_out_size: None,
            drains_are_blocked: false,
            account_is_readable: true,
            tags_are_readable: true,
            revoked_tokens: Vec::new(),
            read_only_tokens: Vec::new(),
            single_sign_on: SingleSignOn::Off,

            rejects_size_in_put: false,
            pool_names_are_unique: true,
            pool_names_are_dns_labels: true,
            most_pools: None,
            last_pool_can_be_deleted: false,
            deleted_pools_stay_readable: true,
            deleted_clusters_stay_readable: false,
            lists_newest_pool_first: false,
            rename_relabels_nodes: false,
            drains_in_parallel: true,
            count_includes_draining_nodes: false,
            drains_have_a_time_limit: true,
            empty_tags_clear: true,
            pools_inherit_cluster_tags: false,
            cluster_put_resets_flags: false,
            autoscaler_shrinks_idle_pools: false,
            validation_error_id: "unprocessable_entity".to_owned(),
            patch_status: 405,
        }
    }
}
