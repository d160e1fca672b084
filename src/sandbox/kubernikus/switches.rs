//! The simulated cloud's pace and limits, and each thing about the real one that is not known.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Switches {
    #[serde(with = "humantime_serde")]
    pub boot_time: Duration,
    /// From a write until the controller acts on it.
    #[serde(with = "humantime_serde")]
    pub controller_delay: Duration,
    /// Machines of this flavor never join.
    pub stuck_flavor: Option<String>,
    pub most_machines: usize,
    pub revoked_tokens: Vec<String>,
    /// These may read and not write.
    pub member_tokens: Vec<String>,
    /// What `/credentials` gives, if not the kubeconfig for the simulated Kubernetes API.
    pub kubeconfig: String,

    /// The server of September 2018, with no zones and no rules for pools, or else that of 2022.
    pub is_from_2018: bool,
    /// How long reads show the spec from before a write.
    #[serde(with = "humantime_serde")]
    pub cache_lag: Duration,
    /// Servers that run with OAuth cannot list flavors and zones.
    pub has_metadata: bool,
}

impl Default for Switches {
    fn default() -> Self {
        Self {
            boot_time: Duration::from_millis(60),
            controller_delay: Duration::from_millis(20),
            stuck_flavor: None,
            most_machines: 1000,
            revoked_tokens: Vec::new(),
            member_tokens: Vec::new(),
            kubeconfig: String::new(),

            is_from_2018: false,
            cache_lag: Duration::ZERO,
            has_metadata: true,
        }
    }
}
