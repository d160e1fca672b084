//! Terraform's values, which need no schema: objects and maps are msgpack maps, and lists, sets and
//! blocks are arrays.

use rmpv::Value;
use serde::Deserialize;

use crate::model;

/// msgpack counts two for each level of nesting.
pub(super) const DEEPEST: usize = 256;
/// "Known after apply". Any other extension is an unknown too, with hints.
pub const UNKNOWN: fn() -> Value = || Value::Ext(0, vec![0]);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged)]
pub enum PathStep {
    Name(String),
    Index(usize),
}

impl From<&str> for PathStep {
    fn from(name: &str) -> Self {
        Self::Name(name.to_owned())
    }
}

pub trait Tree {
    /// Null if there is nothing, and unknown below an unknown.
    fn at(&self, path: &[PathStep]) -> &Value;

    /// Replaces what is there. It adds nothing: Terraform rejects an attribute that the schema lacks.
    fn set(&mut self, path: &[PathStep], value: Value);

    /// Whether this release of the provider has the attribute.
    fn mentions(&self, name: &str) -> bool;

    fn items(&self) -> &[Value];

    fn attributes(&self) -> impl Iterator<Item = (&str, &Value)>;

    fn is_unknown(&self) -> bool;

    /// A string or a whole number as text. `None` if it is blank, unknown or anything else.
    fn text(&self) -> Option<String>;

    /// The known strings in a list or set.
    fn texts(&self) -> impl Iterator<Item = String> {
        self.items().iter().filter_map(Tree::text)
    }

    /// `None` if any part is unknown.
    fn known(&self) -> Option<serde_json::Value>;

    /// Known, and equal in meaning. The older SDK does not tell null from empty.
    fn is_like(&self, other: &Value) -> bool;
}

impl Tree for Value {
    fn at(&self, path: &[PathStep]) -> &Value {
        path.iter().fold(self, |value, step| match step {
            _ if value.is_unknown() => value,
            PathStep::Name(name) => &value[name.as_str()],
            PathStep::Index(index) => &value[*index],
        })
    }

    fn set(&mut self, path: &[PathStep], value: Value) {
        let place = path.iter().try_fold(self, |value, step| match (value, step) {
            (Value::Map(entries), PathStep::Name(name)) => {
                entries.iter_mut().find(|(key, _)| key.as_str() == Some(name)).map(|(_, value)| value)
            }
            (Value::Array(items), PathStep::Index(index)) => items.get_mut(*index),
            _ => None,
        });
        if let Some(place) = place {
            *place = value;
        }
    }

    fn mentions(&self, name: &str) -> bool {
        self.attributes().any(|(key, _)| key == name)
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn attributes(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.as_map().into_iter().flatten().filter_map(|(key, value)| Some((key.as_str()?, value)))
    }

    fn is_unknown(&self) -> bool {
        self.is_ext()
    }

    fn text(&self) -> Option<String> {
        let number = self.as_u64().filter(|number| *number != 0).map(|number| number.to_string());
        number.or_else(|| self.as_str().filter(|text| !text.is_empty()).map(str::to_owned))
    }

    fn known(&self) -> Option<serde_json::Value> {
        Some(match self {
            Value::Ext(..) => return None,
            Value::Nil => serde_json::Value::Null,
            Value::Boolean(flag) => (*flag).into(),
            Value::Integer(number) => number.as_i64().map_or_else(|| number.as_u64().into(), Into::into),
            Value::F32(_) | Value::F64(_) => self.as_f64().into(),
            Value::String(_) | Value::Binary(_) => String::from_utf8_lossy(self.as_slice()?).into(),
            Value::Array(items) => items.iter().map(Tree::known).collect::<Option<_>>()?,
            Value::Map(_) => {
                self.attributes().map(|(key, value)| Some((key, value.known()?))).collect::<Option<_>>()?
            }
        })
    }

    fn is_like(&self, other: &Value) -> bool {
        self.known().zip(other.known()).is_some_and(|(one, other)| model::alike(&one, &other))
    }
}
