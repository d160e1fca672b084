//! JSON objects that can be edited without disturbing the rest: unknown fields, key order, exact
//! numbers, and absent versus `null` all survive.

use std::{cell::Cell, collections::HashSet, fmt};

use bytes::Bytes;
use indexmap::IndexMap;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use super::{excerpt, quoted};

/// A parsed value takes hundreds of bytes, however short its text. This is room for several thousand pools.
const MOST_VALUES: usize = 50_000;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

impl From<serde_json::Error> for Malformed {
    fn from(error: serde_json::Error) -> Self {
        // serde quotes the offending value, which may be of any length.
        Self(excerpt(&error.to_string(), 200))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Object(IndexMap<String, Box<RawValue>>);

impl Object {
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        Ok(serde_json::from_slice(bytes)?)
    }

    /// Also rejects a repeated key, which the cloud could read differently than we do, nesting beyond 128
    /// levels, and more than [`MOST_VALUES`].
    pub fn parse_strictly(bytes: &[u8]) -> Result<Self, Malformed> {
        Unambiguous(&Cell::new(0)).deserialize(&mut serde_json::Deserializer::from_slice(bytes))?;
        Self::parse(bytes)
    }

    /// The value of a field; `None` when it is absent or `null`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Malformed> {
        let Some(raw) = self.0.get(key) else { return Ok(None) };
        serde_json::from_str(raw.get()).map_err(|error| {
            // A position inside one field's value would mislead.
            let text = error.to_string();
            let reason = text.rsplit_once(" at line ").map_or(text.as_str(), |(reason, _)| reason);
            Malformed(format!("field {}: {}", quoted(key), excerpt(&reason.replace("u32", "a whole number"), 200)))
        })
    }

    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T, Malformed> {
        self.get(key)?.ok_or_else(|| Malformed(format!("field {} is missing", quoted(key))))
    }

    /// A field's value, for comparing; `null` if there is none.
    pub fn value(&self, key: &str) -> Value {
        self.get(key).ok().flatten().unwrap_or_default()
    }

    /// A count, written as `3` or `3.0`; `None` when it is absent or `null`.
    pub fn count(&self, key: &str) -> Result<Option<u32>, Malformed> {
        let written_as_float = self.get::<f64>(key).ok().flatten().and_then(|number| number.to_string().parse().ok());
        written_as_float.map_or_else(|| self.get(key), |count| Ok(Some(count)))
    }

    /// A figure that only informs, such as a machine's cores; 0 unless it is a count.
    pub fn figure(&self, key: &str) -> u32 {
        self.count(key).ok().flatten().unwrap_or_default()
    }

    /// A field's text; empty unless it is a string.
    pub fn text(&self, key: &str) -> String {
        self.get(key).ok().flatten().unwrap_or_default()
    }

    /// Whether a field is there at all, even as `null`.
    pub fn mentions(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// Whether a field is present and not `null`.
    pub fn has(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|raw| raw.get() != "null")
    }

    /// Sets a field, in place if it exists.
    pub fn set(&mut self, key: &str, value: impl Serialize) {
        let raw = serde_json::value::to_raw_value(&value).expect("our values have string keys");
        self.0.insert(key.to_owned(), raw);
    }

    #[must_use]
    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.set(key, value);
        self
    }

    /// The fields that are not `null` and that `keep` accepts.
    #[must_use]
    pub fn filtered(&self, keep: impl Fn(&str) -> bool) -> Self {
        self.without(|key| !(self.has(key) && keep(key)))
    }

    #[must_use]
    pub fn without(&self, unwanted: impl Fn(&str) -> bool) -> Self {
        let kept = self.0.iter().filter(|(key, _)| !unwanted(key));
        Self(kept.map(|(key, raw)| (key.clone(), raw.clone())).collect())
    }

    /// Lays the fields of `other` over these.
    pub fn overlay(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// These fields with a JSON merge patch applied (RFC 7396): objects merge, and `null` removes.
    #[must_use]
    pub fn merged(&self, patch: &Self) -> Self {
        let mut merged = self.clone();
        for (key, raw) in &patch.0 {
            match patch.get::<Self>(key) {
                Ok(None) => drop(merged.0.shift_remove(key)),
                Ok(Some(inner)) => {
                    merged.set(key, self.get::<Self>(key).ok().flatten().unwrap_or_default().merged(&inner));
                }
                Err(_) => drop(merged.0.insert(key.clone(), raw.clone())),
            }
        }
        merged
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// The same fields under lower-case keys, as a server that ignores their case reads them.
    pub fn with_lowercase_keys(self) -> Result<Self, Malformed> {
        let mut fields = IndexMap::with_capacity(self.0.len());
        for (key, raw) in self.0 {
            if fields.insert(key.to_lowercase(), raw).is_some() {
                return Err(Malformed(format!("key {} appears twice", quoted(&key))));
            }
        }
        Ok(Self(fields))
    }

    pub fn to_bytes(&self) -> Bytes {
        serde_json::to_vec(self).expect("raw values are valid JSON").into()
    }
}

/// Equal to the letter, in any order of the fields.
impl PartialEq for Object {
    fn eq(&self, other: &Self) -> bool {
        self.0.len() == other.0.len()
            && self.0.iter().all(|(key, raw)| other.0.get(key).is_some_and(|other| other.get() == raw.get()))
    }
}

impl fmt::Display for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&String::from_utf8_lossy(&self.to_bytes()))
    }
}

/// What Go clients send for a field that nobody set.
pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
    }
}

/// Equal in meaning: numbers by value, and all blanks the same.
pub fn alike(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) => one.as_f64() == other.as_f64(),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| alike(one, other))
        }
        (Value::Object(fields), Value::Object(more)) => fields
            .keys()
            .chain(more.keys().filter(|key| !fields.contains_key(*key)))
            .all(|key| alike(&one[key], &other[key])),
        _ => one == other || (is_blank(one) && is_blank(other)),
    }
}

/// A value as it appears in a message.
pub fn shown(value: &Value) -> String {
    quoted(&value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

/// Accepts a JSON value in which no object repeats a key. It holds the number of values so far.
#[derive(Clone, Copy)]
struct Unambiguous<'a>(&'a Cell<usize>);

impl<'de> DeserializeSeed<'de> for Unambiguous<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        if self.0.replace(self.0.get() + 1) == MOST_VALUES {
            return Err(de::Error::custom(format!("it has more than {MOST_VALUES} values")));
        }
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept_scalars {
    ($($method:ident($($scalar:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $scalar)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Unambiguous<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    accept_scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut seen = HashSet::new();
        while let Some(key) = fields.next_key::<String>()? {
            fields.next_value_seed(self)?;
            if let Some(key) = seen.replace(key) {
                return Err(de::Error::custom(format!("key {} appears twice", quoted(&key))));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_disturbs_nothing_else() {
        let mut object = Object::parse(br#"{"z":1.10,"b":2,"big":123456789012345678901234567890,"n":null}"#).unwrap();
        object.set("b", 3);
        assert_eq!(object.to_bytes(), r#"{"z":1.10,"b":3,"big":123456789012345678901234567890,"n":null}"#);
    }

    #[test]
    fn a_repeated_key_is_rejected_at_any_depth_and_in_any_spelling() {
        let error = Object::parse_strictly(br#"{"a":[{"size":1,"s\u0069ze":2}]}"#).unwrap_err();
        assert!(error.0.starts_with("key `size` appears twice"), "{error}");
        assert!(Object::parse(br#"{"size":1,"Size":2}"#).unwrap().with_lowercase_keys().is_err());
    }

    #[test]
    fn deep_nesting_is_rejected() {
        let body = format!(r#"{{"a":{}{}}}"#, "[".repeat(200), "]".repeat(200));
        assert!(Object::parse_strictly(body.as_bytes()).unwrap_err().0.contains("recursion limit"));
    }

    #[test]
    fn a_count_is_a_whole_number_however_it_is_written() {
        let count = |text: &str| Object::parse(format!(r#"{{"n":{text}}}"#).as_bytes()).unwrap().count("n").ok();
        assert_eq!(["3", "3.0", "null"].map(count), [Some(Some(3)), Some(Some(3)), Some(None)]);
        assert_eq!(["2.5", "-1", "\"3\"", "1e10", "[]"].map(count), [None; 5]);
    }

    #[test]
    fn a_wrong_type_names_its_field() {
        let error = Object::parse(br#"{"count":"3"}"#).unwrap().get::<u32>("count").unwrap_err();
        assert_eq!(error.0, r#"field `count`: invalid type: string "3", expected a whole number"#);
    }
}
