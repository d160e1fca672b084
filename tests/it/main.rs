//! Tests of the real binary, over real sockets, against loopback upstreams only.

mod cli;
mod digitalocean;
mod doubts;
mod gateway;
mod gridscale;
mod http;
mod kubernikus;
mod layers;
mod linode;
#[path = "../pools/mod.rs"]
mod pools;
mod real_clients;
mod run;
mod support;
mod workloads;
