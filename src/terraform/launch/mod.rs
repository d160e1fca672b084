//! Gets between each `terraform` that a command starts and its providers.
//!
//! A wrapper on `PATH` describes the invocation over a socket, is told what to put in
//! `TF_REATTACH_PROVIDERS`, and becomes the real program. Terraform ignores that variable without a
//! word when it does not fit, so an apply starts only after a [`preflight`].

mod command_line;
mod invocation;
mod package;
mod plugin;
mod preflight;
mod question;
mod saved_plan;
mod session;
mod triggers;
mod wrapper;

pub use self::{
    plugin::{Plugin, Surroundings},
    saved_plan::SavedChange,
    session::Wrappers,
    wrapper::run_as_wrapper,
};
