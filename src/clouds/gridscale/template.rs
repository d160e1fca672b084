//! A service template: the only authority on what may change.

use serde_json::Value;

use super::service::FLAT_PREFIX;

/// All templates by id, as the API lists them.
pub struct Templates(pub Value);

#[derive(Clone)]
pub struct Template(Value);

impl Templates {
    pub fn get(&self, id: &Value) -> Option<Template> {
        self.0.get(id.as_str()?).cloned().map(Template)
    }

    /// The id and version of a template that `current` may move to, where `parameter` can change.
    pub fn way_out(&self, current: &Template, parameter: &str) -> Option<(String, String)> {
        let next =
            ["patch_updates", "version_upgrades"].into_iter().filter_map(|list| current.0[list].as_array()).flatten();
        let mut next = next.filter_map(|id| Some((id.as_str()?, self.get(id)?)));
        let allows = |template: &Template| {
            template.0["active"] != false && template.rule(parameter).is_object() && !template.is_immutable(parameter)
        };
        next.find(|(_, template)| allows(template)).map(|(id, template)| (id.to_owned(), template.version().to_owned()))
    }
}

impl Template {
    pub fn is_kubernetes(&self) -> bool {
        self.0["flavour"] == "kubernetes"
    }

    pub fn version(&self) -> &str {
        self.0["version"].as_str().unwrap_or_default()
    }

    pub fn has_pool_list(&self) -> bool {
        self.rule("pools").is_object()
    }

    fn rule(&self, parameter: &str) -> &Value {
        &self.0["parameters_schema"][parameter]
    }

    pub fn is_immutable(&self, parameter: &str) -> bool {
        self.rule(parameter)["immutable"] == true
    }

    fn pool_rule(&self, field: &str) -> &Value {
        if self.has_pool_list() {
            &self.rule("pools")["schema"]["schema"][field]
        } else {
            self.rule(&format!("{FLAT_PREFIX}{field}"))
        }
    }

    /// The fields that a listed pool may have.
    pub fn pool_fields(&self) -> impl Iterator<Item = &str> {
        self.rule("pools")["schema"]["schema"].as_object().into_iter().flatten().map(|(field, _)| field.as_str())
    }

    pub fn is_immutable_in_a_pool(&self, field: &str) -> bool {
        self.pool_rule(field)["immutable"] == true
    }

    /// What a pool's field must be, in words, if `value` is not that.
    pub fn unmet_rule(&self, field: &str, value: &Value) -> Option<String> {
        let rule = self.pool_rule(field);
        let beyond = |bound: &str, is_beyond: fn(f64, f64) -> bool| {
            value.as_f64().zip(rule[bound].as_f64()).is_some_and(|(value, bound)| is_beyond(value, bound))
        };
        if rule["type"] == "integer" && !value.is_number() {
            Some("a number, not text".to_owned())
        } else if rule["type"] == "integer" && value.as_f64().is_some_and(|number| number.fract() != 0.0) {
            Some("a whole number".to_owned())
        } else if beyond("min", |value, min| value < min) {
            Some(format!("at least {}", rule["min"]))
        } else if beyond("max", |value, max| value > max) {
            Some(format!("at most {}", rule["max"]))
        } else {
            let allowed = rule["allowed"]
                .as_array()
                .filter(|allowed| value.is_string() && !allowed.is_empty() && !allowed.contains(value))?;
            Some(format!("one of {}", allowed.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ")))
        }
    }
}
