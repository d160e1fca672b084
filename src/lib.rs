//! A compatibility proxy that makes a node-pool change on managed Kubernetes do what was meant:
//! change the pool, keep the cluster, keep its applications serving, or say clearly why not.
//!
//! `docs/architecture.md` explains how the modules fit. The product is the command line; these
//! exports serve the binary, the tests and the benchmarks, and may change in any release.

pub mod cli;
pub mod sandbox;

mod backends;
mod clouds;
mod config;
mod engine;
#[cfg(test)]
mod fuzz;
mod gateway;
mod kubernetes;
mod model;
mod process;
mod proxy;
mod terraform;
mod upstream;

/// For the fault harness, which plays a provider.
pub mod named {
    pub use crate::{
        backends::named::*,
        kubernetes::{KubeconfigSource, Kubernetes, PoolNodes, Selector, Template},
        model::{Code, Problem},
    };
}

pub use self::{
    clouds::configured,
    config::Settings,
    engine::{Account, Recovery},
    gateway::Gateway,
    model::{Object, PoolEdit},
};
