//! The ways in which clouds hold a pool, each written once. A back end turns the engine's actions into calls
//! on a cloud's port, and knows no one cloud.
//!
//! - [`tagged`]: pools are objects with ids and tags.
//! - [`listed`]: pools are entries of one list, known by name.
//! - [`named`]: pools are known by name, and only their Terraform provider can call the cloud.

mod lag;
pub mod listed;
pub mod named;
mod reads;
mod session;
pub mod tagged;
mod temporary;
mod whole_surge;

pub use self::{
    reads::{Reading, Reads, is_between},
    session::{Session, Subject},
};
