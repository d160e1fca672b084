//! For clouds whose pools are objects with ids and tags.
//!
//! The tags carry the marks of a change. They tie a new pool to the one that it replaces, so that the client
//! sees one [`LogicalPool`], and so that any process can carry on. A cloud implements [`Port`].

mod account;
mod cluster;
mod examine;
mod in_place;
mod logical_pool;
mod planning;
mod pool;
mod port;
mod replacement;
mod room;

pub use self::{
    account::Tagged,
    cluster::Cluster,
    logical_pool::{LogicalPool, LogicalPools},
    pool::Pool,
    port::{Listing, Offer, Port, Room},
    room::Limit,
};
