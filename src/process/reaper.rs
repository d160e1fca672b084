//! Providers outlive a parent that is killed. The reaper outlives it too, and ends them.

use std::{env, io, path::Path};

use anyhow::Context;
use rustix::process::{Pid, Signal, kill_current_process_group, kill_process};
use tokio::{io::AsyncWriteExt, process::Child};

pub const NAME: &str = "poolshim-reaper";

/// When this is dropped or poolshim dies, the reaper kills its process group and removes the directory.
pub struct Reaper(Child);

impl Reaper {
    pub fn start(directory: &Path) -> anyhow::Result<Self> {
        Ok(Self(
            super::helper(NAME)?.arg(directory).process_group(0).spawn().context("cannot start poolshim's helper")?,
        ))
    }

    pub fn group(&self) -> i32 {
        self.0.id().and_then(|id| id.try_into().ok()).expect("it is never waited for")
    }

    /// Names a process outside the group, to be asked to end. Terraform then still saves its state.
    pub async fn watch(&mut self, process: Option<u32>) -> io::Result<()> {
        let input = self.0.stdin.as_mut().expect("it is never waited for");
        input.write_all(format!("{}\n", process.unwrap_or_default()).as_bytes()).await
    }
}

pub(super) fn wait_and_reap() {
    let watched = io::stdin().lines().map_while(Result::ok).last();
    if let Some(process) = watched.and_then(|id| Pid::from_raw(id.parse().ok()?)) {
        kill_process(process, Signal::TERM).ok();
    }
    env::args_os().nth(1).map(std::fs::remove_dir_all);
    kill_current_process_group(Signal::KILL).ok();
}
