//! A pool that is an entry of a list, and is known by its name alone.

use serde::Serialize;
use serde_json::Value;

use super::{Malformed, Object};

/// It keeps every field as it came, since the whole list is written back.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct ListedPool {
    fields: Object,
    #[serde(skip)]
    name: String,
    #[serde(skip)]
    count: u32,
    /// What the API calls the number of nodes.
    #[serde(skip)]
    count_field: &'static str,
}

impl ListedPool {
    /// From a request, which may leave the count out. gridscale's single pool has no name.
    pub fn parse(fields: Object, count_field: &'static str) -> Result<Self, Malformed> {
        let (name, count) = (fields.get("name")?.unwrap_or_default(), fields.count(count_field)?.unwrap_or_default());
        Ok(Self { fields, name, count, count_field })
    }

    /// From the cloud, where a missing count must not pass for an empty pool.
    pub fn parse_live(fields: Object, count_field: &'static str) -> Result<Self, Malformed> {
        fields.require::<f64>(count_field)?;
        Self::parse(fields, count_field)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// 0 unless it [has one](Self::has_count).
    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn has_count(&self) -> bool {
        self.fields.has(self.count_field)
    }

    pub fn fields(&self) -> &Object {
        &self.fields
    }

    /// A field's value, for comparing; `null` if there is none.
    pub fn value(&self, field: &str) -> Value {
        self.fields.value(field)
    }

    #[must_use]
    pub fn with_name(&self, name: &str) -> Self {
        // A pool that has no name gets no such field.
        if name == self.name { self.clone() } else { self.with_fields(self.fields.clone().with("name", name)) }
    }

    #[must_use]
    pub fn with_count(&self, count: u32) -> Self {
        Self { fields: self.fields.clone().with(self.count_field, count), count, ..self.clone() }
    }

    /// With these fields laid over its own.
    #[must_use]
    pub fn overlaid(&self, changes: Object) -> Self {
        let mut fields = self.fields.clone();
        fields.overlay(changes);
        self.with_fields(fields)
    }

    /// With other fields, which come from pools that have been parsed.
    #[must_use]
    pub fn with_fields(&self, fields: Object) -> Self {
        Self {
            name: fields.text("name"),
            count: fields.figure(self.count_field),
            count_field: self.count_field,
            fields,
        }
    }
}
