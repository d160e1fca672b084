//! Kubernikus's paths.

use crate::upstream::segment;

pub const CLUSTERS: &str = "/api/v1/clusters";

/// Of a cluster given by its name, or by its key.
pub fn cluster_path(cluster: &str) -> String {
    format!("{CLUSTERS}/{}", segment(cluster.split('@').next().unwrap_or(cluster)))
}
