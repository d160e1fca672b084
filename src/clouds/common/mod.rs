//! What adapters share. It knows no cloud, only the two shapes that APIs give pools: objects with
//! ids and tags ([`lineage`]), and entries of a list in one document ([`detour`]).

pub mod detour;
pub mod lineage;
pub mod marks;
pub mod misspelling;
pub mod session;
pub mod underway;
