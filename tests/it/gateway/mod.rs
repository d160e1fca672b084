//! What it takes to operate `poolshim serve`.

mod admin;
mod chained;
mod commands;
mod logs;
mod metrics;
mod settings;
