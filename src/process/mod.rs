//! Running a command as if poolshim were not in between, and leaving no process behind.
//!
//! Two helpers, each poolshim under another name, do what one process cannot portably do for itself.

mod reaper;
mod signals;
pub mod stderr;

use std::{
    env, io,
    process::{ExitCode, ExitStatus, Stdio},
};

use tokio::process::Command;

pub use self::{reaper::Reaper, signals::Signals};

/// Does a helper's work if this process was started as one, and otherwise returns `None`.
pub fn run_as_helper() -> Option<ExitCode> {
    match env::args_os().next()?.to_str()? {
        reaper::NAME => reaper::wait_and_reap(),
        signals::WITNESS => signals::stand_witness(),
        _ => return None,
    }
    Some(ExitCode::SUCCESS)
}

/// A helper's standard input ends when we do, however that happens.
fn helper(name: &str) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.arg0(name).env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}

/// Ends as the command did: with its status, or by its signal.
pub fn exit_like(status: ExitStatus) -> ExitCode {
    use std::os::unix::process::ExitStatusExt;
    if let Some(signal) = status.signal() {
        // Dying of a signal runs no destructor.
        stderr::flush();
        signals::forbid_core_dump();
        signal_hook::low_level::emulate_default_handler(signal).ok();
    }
    u8::try_from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1)).unwrap_or(1).into()
}
