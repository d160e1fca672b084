//! `replace.max_surge`: a number of nodes, or a share of the pool.

use std::{fmt, num::NonZeroU32};

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum Surge {
    Nodes(NonZeroU32),
    Percent(NonZeroU32),
}

impl Surge {
    /// How many extra nodes it allows for a pool that is to have `count`. A share is rounded up, as in Kubernetes.
    pub fn nodes(self, count: u32) -> u32 {
        match self {
            Self::Nodes(nodes) => nodes.get(),
            Self::Percent(percent) => count.saturating_mul(percent.get()).div_ceil(100).max(1),
        }
    }
}

impl TryFrom<Value> for Surge {
    type Error = &'static str;

    fn try_from(given: Value) -> Result<Self, Self::Error> {
        let text = given.as_str().map_or_else(|| given.to_string(), |text| text.trim().to_owned());
        let share = text.strip_suffix('%');
        let number: u32 = share
            .unwrap_or(&text)
            .trim()
            .parse()
            .map_err(|_| "write a whole number of nodes, such as `2`, or a share of the pool, such as `\"25%\"`")?;
        let number = NonZeroU32::new(number)
            .ok_or("it must be at least 1; for no extra node, set `replace.strategy = \"delete-first\"`")?;
        Ok(if share.is_some() { Self::Percent(number) } else { Self::Nodes(number) })
    }
}

impl From<Surge> for Value {
    fn from(surge: Surge) -> Self {
        match surge {
            Surge::Nodes(nodes) => nodes.get().into(),
            Surge::Percent(_) => surge.to_string().into(),
        }
    }
}

impl fmt::Display for Surge {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes(nodes) => write!(formatter, "{nodes}"),
            Self::Percent(percent) => write!(formatter, "{percent}%"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_count_or_a_share_is_read_however_it_is_spaced_and_rounded_up() {
        for (given, of_six) in
            [(json!(2), 2), (json!(" 2 "), 2), (json!("25%"), 2), (json!("1 %"), 1), (json!("100%"), 6)]
        {
            assert_eq!(Surge::try_from(given).unwrap().nodes(6), of_six);
        }
        for (given, word) in
            [(json!(0), "delete-first"), (json!("0%"), "delete-first"), (json!(-1), "whole"), (json!(2.5), "whole")]
        {
            assert!(Surge::try_from(given).unwrap_err().contains(word));
        }
    }
}
