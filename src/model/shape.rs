//! The fields that the cloud gives a pool, against those that poolshim expects.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::{Finding, Object, Topic, Verdict, quoted};

/// The JSON type of each field. It holds no value, and no key below the top, where those of labels are the user's.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Shape(IndexMap<String, &'static str>);

/// What poolshim takes one cloud's pools to have.
pub struct Expected {
    /// No replacement can succeed without these.
    pub needed: Vec<&'static str>,
    /// If the answers leave one of these out, a new pool would lack its value.
    pub copied: Vec<&'static str>,
    /// These may be there or not.
    pub optional: Vec<&'static str>,
}

impl Shape {
    pub fn of(pool: &Object) -> Self {
        let type_of = |field| match pool.value(field) {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        Self(pool.keys().map(|field| (field.to_owned(), type_of(field))).collect())
    }

    pub fn judge(&self, Expected { needed, copied, optional }: &Expected) -> Vec<Finding> {
        let lacks_value = |field: &&str| self.0.get(*field).is_none_or(|kind| *kind == "null");
        let is_known = |field: &&str| [needed, copied, optional].iter().any(|known| known.contains(field));
        let lacking: Vec<_> = needed.iter().copied().filter(lacks_value).collect();
        let left_out = copied.iter().copied().filter(|field| !self.0.contains_key(*field)).collect();
        let unknown = self.0.keys().map(String::as_str).filter(|field| !is_known(field)).collect();
        let oddities = [
            (Verdict::Blocked, lacking, "the cloud does not show the pool's", "which poolshim goes by"),
            (Verdict::Warning, left_out, "the cloud does not show the pool's", "which a new pool would not be given"),
            (
                Verdict::Warning,
                unknown,
                "poolshim does not know the pool's",
                "which a new pool would be given unchanged",
            ),
        ];
        let oddities = oddities.into_iter().filter(|(_, fields, ..)| !fields.is_empty());
        let findings: Vec<_> = oddities
            .map(|(verdict, fields, start, end)| {
                let fields = fields.into_iter().map(quoted).collect::<Vec<_>>().join(", ");
                Finding::new(Topic::Answers, verdict, format!("{start} {fields}, {end}"))
            })
            .collect();
        if findings.is_empty() {
            return vec![Finding::new(Topic::Answers, Verdict::Ok, "the pool has the fields that poolshim expects")];
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_needed_field_blocks_and_a_missing_or_unknown_one_warns() {
        let expected = Expected { needed: vec!["nodes"], copied: vec!["labels"], optional: vec!["locks"] };
        for (pool, verdicts, field) in [
            (r#"{"nodes": [], "labels": null, "locks": []}"#, &[Verdict::Ok][..], "expects"),
            (r#"{"nodes": null, "labels": {}}"#, &[Verdict::Blocked], "`nodes`"),
            (r#"{"nodes": []}"#, &[Verdict::Warning], "`labels`"),
            (r#"{"labels": {}, "spot": true}"#, &[Verdict::Blocked, Verdict::Warning], "`spot`"),
        ] {
            let findings = Shape::of(&Object::parse(pool.as_bytes()).unwrap()).judge(&expected);
            assert_eq!(findings.iter().map(|finding| finding.verdict).collect::<Vec<_>>(), verdicts, "{pool}");
            assert!(findings.last().unwrap().text().contains(field), "{findings:?}");
        }
    }
}
