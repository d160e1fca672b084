//! A provider's standard error, which no longer reaches Terraform. It goes where Terraform would put it.

use std::{fs::OpenOptions, io::Write, os::unix::fs::OpenOptionsExt};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::ChildStderr,
};

use crate::{config::Variables, model::printable, process::stderr::Stderr};

const LEVELS: [&str; 5] = ["trace", "debug", "info", "warn", "error"];
const LONGEST_LINE: u64 = 64 << 10;
const MOST_CRASH_LINES: usize = 100;

#[derive(Clone)]
pub struct Log {
    /// The first of [`LEVELS`] that is shown.
    threshold: Option<usize>,
    path: Option<String>,
}

impl Log {
    pub fn asked_for(variables: Variables) -> Self {
        let level = variables("TF_LOG_PROVIDER").or_else(|| variables("TF_LOG")).map(|level| level.to_lowercase());
        // To Terraform, any other word means everything.
        let rank = |level: String| LEVELS.iter().position(|known| *known == level).unwrap_or_default();
        Self { threshold: level.filter(|level| level != "off").map(rank), path: variables("TF_LOG_PATH") }
    }

    /// Always reads to the end, or the provider would block. Only a crash is shown unasked: the rest
    /// can hold secrets.
    pub async fn drain(self, errors: ChildStderr) {
        let path = self.path.filter(|_| self.threshold.is_some());
        let mut file = path.and_then(|path| OpenOptions::new().append(true).create(true).mode(0o600).open(path).ok());
        let (mut errors, mut line, mut crash_lines) = (BufReader::with_capacity(64 << 10, errors), Vec::new(), 0);
        while (&mut errors).take(LONGEST_LINE).read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
            if crash_lines > 0 || line.starts_with(b"panic: ") || line.starts_with(b"fatal error: ") {
                crash_lines += 1;
                if crash_lines <= MOST_CRASH_LINES {
                    writeln!(Stderr, "provider: {}", printable(String::from_utf8_lossy(&line).trim())).ok();
                }
            } else if self.threshold.is_some_and(|threshold| level(&line) >= threshold) {
                file.as_mut().map_or_else(|| Stderr.write_all(&line), |file| file.write_all(&line)).ok();
            }
            line.clear();
        }
    }
}

/// A line is JSON, or has a word such as `[WARN]`, or else counts as debug output.
fn level(line: &[u8]) -> usize {
    let start = String::from_utf8_lossy(&line[..line.len().min(300)]).to_lowercase();
    let names =
        |level: &&str| start.contains(&format!("\"@level\":\"{level}\"")) || start.contains(&format!("[{level}]"));
    LEVELS.iter().position(names).unwrap_or(1)
}
