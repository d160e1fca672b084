//! The values that every other module shares. Nothing here does I/O.

mod finding;
mod goal;
mod json;
mod listed_pool;
pub mod marks;
mod misspelling;
mod problem;
mod shape;
mod sizing;
mod spec;
pub mod text;

pub use self::{
    finding::{Finding, Topic, Verdict},
    goal::{Goal, NewPool, PoolEdit, id_order},
    json::{Malformed, Object, alike, is_blank, shown},
    listed_pool::ListedPool,
    marks::{Batches, PoolMarks, Spelling},
    misspelling::check_spelling,
    problem::{Code, HttpDetail, NOTHING_CHANGED, Problem},
    shape::{Expected, Shape},
    sizing::target_count,
    spec::{Bounds, Form, Schema, Spec, tag_set},
    text::{causes, chain, counted, excerpt, listed, nearest, printable, quoted, suggestion},
};
