//! From a resource's attributes to an API's fields. Unknown attributes are left out.

use super::{Tree, Value};
use crate::model::{Object, is_blank};

/// Each of `attributes` is its name, the field's, and what null means: the configuration describes
/// these in full. One that this release of the provider lacks is left out.
pub fn whole(resource: &Value, attributes: &[(&str, &str, serde_json::Value)]) -> Object {
    let present = attributes.iter().filter(|(attribute, ..)| resource.mentions(attribute));
    present.fold(Object::default(), |fields, (attribute, field, empty)| match resource[*attribute].known() {
        Some(value) => fields.with(field, if value.is_null() { empty } else { &value }),
        None => fields,
    })
}

/// Each of `attributes` is its name and the field's. A blank one is left to the cloud.
pub fn given(resource: &Value, attributes: &[(&str, &str)]) -> Object {
    attributes.iter().fold(Object::default(), |fields, (attribute, field)| match resource[*attribute].known() {
        Some(value) if !is_blank(&value) => fields.with(field, value),
        _ => fields,
    })
}

/// As [`given`], of the attributes that the plan changes. The others stay as the cloud has them by now.
pub fn changed(prior: &Value, planned: &Value, attributes: &[(&str, &str)]) -> Object {
    let changed: Vec<_> =
        attributes.iter().copied().filter(|(name, _)| !planned[*name].is_like(&prior[*name])).collect();
    given(planned, &changed)
}
