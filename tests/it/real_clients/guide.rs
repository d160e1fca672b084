//! The guide's first resize, as its reader types it.

use std::path::Path;

use tokio::process::Command;

use crate::support::{Finished, Home, NOWHERE, Poolshim, soon};

const PAGE: &str = include_str!("../../../docs/guide/1-first-resize.md");

/// Each command in a `console` block, with the lines that the page shows under it.
fn examples() -> Vec<(&'static str, Vec<&'static str>)> {
    let blocks = PAGE.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap());
    let example = |text: &'static str| {
        let mut lines = text.lines();
        (lines.next().unwrap(), lines.filter(|line| *line != "...").collect())
    };
    blocks.flat_map(|block| block.split("\n$ ").skip(1)).map(example).collect()
}

#[tokio::test]
#[ignore = "needs real clients: tests/clients/run"]
async fn each_command_of_the_first_resize_prints_what_the_page_shows() {
    let home = Home::new("digitalocean", NOWHERE, "# The sandbox's own poll_interval, read_lag and soak apply.");
    let sandbox = Poolshim::start(home.clone(), &["serve", "--sandbox"]).await;
    let programs = Path::new(env!("CARGO_BIN_EXE_poolshim")).parent().unwrap();
    assert_eq!(examples().len(), 8);
    for (typed, shown) in examples() {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("exec 2>&1; {}", typed.replace("127.0.0.1:7801", &sandbox.address))]).env_clear();
        shell.env("PATH", format!("{}:/usr/bin:/bin", programs.display())).env("DIGITALOCEAN_TOKEN", "any-token");
        shell.env("POOLSHIM_STATE_DIR", home.path("state"));
        let printed = soon(typed, Finished::of(&mut shell)).await.stdout;
        let mut lines = printed.lines();
        for line in shown {
            assert!(lines.any(|printed| printed == line), "`{typed}` does not print {line:?} in its place:\n{printed}");
        }
    }
}
