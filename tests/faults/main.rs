//! Faults at every upstream call, and mixed at random, on every cloud.
//!
//! poolshim and the sandbox run in one runtime on a paused clock, over real sockets. Dropping that
//! runtime is a SIGKILL: nothing gets to finish.

mod cases;
mod clouds;
mod drill;
mod life;
mod machines;
mod named;
mod odd;
mod orders;
mod pace;
#[path = "../pools/mod.rs"]
mod pools;
mod recovery;
mod run;
mod scenarios;
mod simulation;
mod sweep;

/// Runs a generic test on each cloud.
macro_rules! on_every_cloud {
    ($($test:ident),+) => {$(
        mod $test {
            use poolshim::sandbox;

            #[test]
            fn digitalocean() {
                super::$test::<sandbox::digitalocean::DigitalOcean>();
            }

            #[test]
            fn linode() {
                super::$test::<sandbox::linode::Linode>();
            }

            #[test]
            fn gridscale() {
                super::$test::<sandbox::gridscale::Gridscale>();
            }

            #[test]
            fn kubernikus() {
                super::$test::<sandbox::kubernikus::Kubernikus>();
            }
        }
    )+};
}
use on_every_cloud;

#[test]
fn a_new_cloud_is_not_left_out() {
    let simulated = poolshim::sandbox::KINDS.map(|kind| kind.name);
    assert_eq!(simulated[..], ["digitalocean", "linode", "gridscale", "kubernikus"], "add it to `on_every_cloud`");
}
