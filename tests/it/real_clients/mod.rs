//! Unmodified clients against the sandbox. `tests/clients/run` installs them and runs these.

mod godo;
mod terraform;

use std::path::PathBuf;

use tokio::process::Command;

use crate::support::TOKEN;

fn tools() -> PathBuf {
    std::env::var_os("REAL_CLIENTS").expect("run these tests with tests/clients/run").into()
}

/// A client whose only way to DigitalOcean is `url`.
fn client(program: &str, url: &str) -> Command {
    let mut command = Command::new(tools().join(program));
    command.env_clear().env("DIGITALOCEAN_API_URL", url).env("DIGITALOCEAN_TOKEN", TOKEN).kill_on_drop(true);
    command
}
