//! The ways in which clouds hold a pool, each written once. A back end turns the engine's actions into calls
//! on a cloud's port, and knows no one cloud.
//!
//! - [`tagged`]: pools are objects with ids and tags.
//! - [`listed`]: pools are entries of one list, known by name.

mod lag;
pub mod listed;
mod reads;
mod session;
pub mod tagged;

pub use self::{
    reads::{Reading, Reads, is_between},
    session::{Session, Subject},
};
