//! The `--deletes` flag.

use std::collections::BTreeMap;

use crate::{
    clouds,
    config::{Deletes, Layers},
};

#[derive(clap::Args)]
pub struct DeletesFlag {
    /// What to do with a provider's DELETE of a DigitalOcean pool or cluster, when its plan cannot be seen
    #[arg(long, value_name = "POLICY", ignore_case = true)]
    deletes: Option<Deletes>,
}

impl DeletesFlag {
    /// Sets `deletes` for each cloud that has such a setting.
    pub fn lay_over(&self, layers: Layers) -> anyhow::Result<Layers> {
        let Some(deletes) = self.deletes else { return Ok(layers) };
        // The other clouds get an empty table: once one cloud is named, the unnamed ones are not served.
        let table = |(name, cloud): (String, _)| {
            let applies = clouds::kind_of(&name, &cloud).is_ok_and(crate::proxy::Kind::guards_deletes);
            (name, BTreeMap::from_iter(applies.then_some(("deletes", deletes))))
        };
        let tables: BTreeMap<_, _> = clouds::named(&layers.settings()?).into_iter().map(table).collect();
        Ok(layers.with_flag("--deletes", "clouds", Some(tables)))
    }
}
