//! The commands that a person can run next about an operation or a held delete. Pure.

use std::path::PathBuf;

use serde::Serialize;

use crate::engine::{Entry, State};

/// Those of this command that the next one needs too, in order to find the same cloud and journal.
#[derive(Clone, clap::Args)]
pub struct Flags {
    /// Use the journal and simulated clouds of a running `serve --sandbox`
    #[arg(long, global = true)]
    pub sandbox: bool,

    #[arg(from_global)]
    config: Option<PathBuf>,

    #[arg(from_global)]
    state_dir: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct Command {
    pub purpose: &'static str,
    pub command: String,
}

pub fn next_commands(entry: &Entry, flags: &Flags) -> Vec<Command> {
    let on_pool = entry.pool_name.as_ref().or(entry.pool.as_ref()).filter(|pool| !pool.is_empty());
    let on_pool: Vec<_> = on_pool.into_iter().flat_map(|pool| ["--pool", pool]).collect();
    let ops = |purpose, verb: &str, more: &[&str]| {
        let words = ["poolshim", "ops", verb, &entry.cloud, entry.cluster_name.as_ref().unwrap_or(&entry.cluster)];
        let words = words.iter().chain(more).map(|word| (*word).to_owned()).chain(flags.words());
        let quote = |word: String| shlex::try_quote(&word).map_or_else(|_| word.clone(), Into::into);
        Command { purpose, command: words.map(quote).collect::<Vec<_>>().join(" ") }
    };
    let (may_abort, may_resume) = (entry.can_abort != Some(false), entry.can_resume != Some(false));
    let commands = match entry.state {
        State::Running => vec![Some(ops("To wait", "wait", &[])), may_abort.then(|| ops("To stop", "abort", &on_pool))],
        State::Parked if entry.needs_terraform => [("To finish", "new"), ("To undo", "old")]
            .map(|(purpose, age)| {
                Some(Command { purpose, command: format!("poolshim run -- terraform apply # with the {age} values") })
            })
            .into(),
        State::Parked => vec![
            Some(if may_resume {
                ops("To finish", "resume", &on_pool)
            } else {
                Command { purpose: "To finish", command: "repeat the apply or the request".to_owned() }
            }),
            may_abort.then(|| ops("To undo", "abort", &on_pool)),
        ],
        State::Held if entry.pool.is_some() => {
            vec![Some(ops("To keep", "abort", &on_pool)), Some(ops("To destroy", "release", &on_pool))]
        }
        State::Held => {
            vec![Some(ops("To keep", "abort", &[])), Some(ops("To destroy", "release", &["--destroy-cluster"]))]
        }
        State::Done | State::RolledBack | State::Failed | State::Superseded => Vec::new(),
    };
    let is_unseen = matches!(entry.state, State::Running | State::Parked) && entry.can_abort.is_none();
    is_unseen.then(|| ops("To see more", "list", &[])).into_iter().chain(commands.into_iter().flatten()).collect()
}

impl Flags {
    fn words(&self) -> impl Iterator<Item = String> {
        let paths = [("--config", &self.config), ("--state-dir", &self.state_dir)].into_iter();
        let paths = paths.filter_map(|(flag, path)| Some([flag.to_owned(), path.as_ref()?.to_string_lossy().into()]));
        paths.flatten().chain(self.sandbox.then(|| "--sandbox".to_owned()))
    }
}
