//! For pools that are known by name, and that only their Terraform provider can read, create and delete.
//!
//! The only mark is a name that is derived from the old pool's. A pool that keeps its name moves twice, by way of a
//! temporary pool, and any other moves once. The Terraform front implements [`Port`] from a recipe.

mod change;
mod lease_only;
mod names;
mod port;
mod replacement;
mod roles;
mod sizing;

pub use self::{
    change::{Change, Found, Origin},
    lease_only::LeaseOnly,
    names::Naming,
    port::{Condition, Pool, Port},
    sizing::Sizing,
};
