//! What it takes to operate `poolshim serve`.

mod admin;
mod commands;
mod logs;
mod metrics;
mod settings;
