//! Recognises Terraform's provider by its requests.

use crate::proxy::Exchange;

/// A Terraform or Pulumi provider.
#[derive(Clone, Copy)]
pub struct Provider {
    /// The N of its godo 1.N, which tells what fields it can send.
    godo: Option<u32>,
}

impl Provider {
    /// Pulumi and OpenTofu run the Terraform provider, which calls itself `Terraform/VERSION`.
    pub fn of(exchange: &Exchange) -> Option<Self> {
        let agent = exchange.user_agent();
        let godo = agent.split_once("godo/1.").and_then(|(_, rest)| rest.split('.').next()?.parse().ok());
        ["terraform/", "pulumi", "opentofu"].iter().any(|name| agent.contains(name)).then_some(Self { godo })
    }

    /// Whether leaving a field out means "none", or only that the provider has never heard of it.
    pub fn knows(self, field: &str) -> bool {
        let since = match field {
            "taints" => 57,
            "gpu_partition_mode" | "isolated_workers" => 202,
            _ => 0,
        };
        self.godo.is_none_or(|godo| godo >= since)
    }
}
