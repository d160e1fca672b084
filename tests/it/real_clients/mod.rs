//! Unmodified clients against the sandbox. `tests/clients/run` installs them and runs these.

mod behind_serve;
mod examples;
mod godo;
mod gridscale;
mod guide;
mod kubernetes;
mod linode;
mod pydo;
mod recipes;
mod run;
mod saved_plans;
mod terraform;
mod workspace;

use std::path::PathBuf;

use tokio::process::Command;

use crate::support::TOKEN;

fn tools() -> PathBuf {
    std::env::var_os("REAL_CLIENTS").expect("run these tests with tests/clients/run").into()
}

/// A client whose only way to any cloud is `url`.
fn client(program: &str, url: &str) -> Command {
    let mut command = Command::new(tools().join(program));
    command.env_clear().kill_on_drop(true).env("GRIDSCALE_UUID", poolshim::sandbox::gridscale::USER);
    command.envs(["DIGITALOCEAN_API_URL", "LINODE_URL", "GRIDSCALE_URL"].map(|name| (name, url)));
    command.envs(["DIGITALOCEAN_TOKEN", "LINODE_TOKEN", "GRIDSCALE_TOKEN"].map(|name| (name, TOKEN)));
    command
}

fn python(script: &str, url: &str) -> Command {
    let mut command = client("python/bin/python", url);
    command.arg(format!("{}/tests/clients/python/{script}", env!("CARGO_MANIFEST_DIR")));
    command
}
