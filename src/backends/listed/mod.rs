//! For clouds whose pools are entries of one list, known by name alone.
//!
//! A pool cannot be renamed there, so it moves twice: to a temporary pool, and back to a new pool of its own
//! name. The only mark is the temporary pool's name, which is derived from the real one. A cloud implements [`Port`].

mod account;
mod cluster;
mod examine;
mod list;
mod plan;
mod planning;
mod port;
mod removal;
mod roles;
mod submit;
mod underway;
mod update;
mod via_temporary;
mod writer;

pub use self::{
    account::Listed,
    cluster::{Cluster, Situation},
    list::{appears_in, by_name, requested, reserved, shown_at_rest, standing_for, temporary_name, temporary_of},
    plan::{Plan, Pools, Update},
    port::{Listing, MachineFailure, Machines, Port},
    underway::Underway,
};
