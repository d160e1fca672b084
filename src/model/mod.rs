//! The values that every other module shares. Nothing here does I/O.

mod json;
mod problem;
pub mod text;

pub use self::{
    json::{Malformed, Object, alike, is_blank, shown},
    problem::{Code, NOTHING_CHANGED, Problem, Stop},
    text::{causes, chain, excerpt, hex, listed, nearest, printable, quoted},
};
