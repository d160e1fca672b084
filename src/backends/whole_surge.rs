//! For clouds that cannot be told which node to remove.

use crate::{
    config::{Replace, Strategy},
    model::{Code, Problem, quoted},
};

/// These clouds take only a count and choose the nodes themselves, so a pool that shrank would lose undrained ones.
pub(super) fn require_whole_surge(pool: &str, count: u32, settings: &Replace) -> Result<(), Problem> {
    let Some(surge) =
        settings.max_surge.filter(|surge| settings.strategy == Strategy::Surge && surge.nodes(count) < count)
    else {
        return Ok(());
    };
    let reason = format!(
        "`replace.max_surge` is {surge}, and pool {} needs all its {count} new nodes at once: this cloud cannot be told \
         which node to remove, so it cannot replace a pool in batches",
        quoted(pool)
    );
    Err(Problem::new(Code::InvalidChange, reason).hint("Raise that setting or leave it out"))
}
