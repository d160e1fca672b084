//! Keeps `config/poolshim.toml` and the code alike.

use std::collections::BTreeSet;

use serde_json::{Value, to_value};

use super::configured;
use crate::config::{CloudSettings, Settings, load_from};
use crate::proxy::Configured;

const REFERENCE: &str = include_str!("../../config/poolshim.toml");

/// Dotted, with every cloud's name left out.
fn keys(prefix: &str, value: &Value) -> BTreeSet<String> {
    let Some(table) = value.as_object().filter(|_| prefix != ".recipes") else { return [prefix.to_owned()].into() };
    let below = |key| if prefix == ".clouds" { ".clouds.NAME".to_owned() } else { format!("{prefix}.{key}") };
    table.iter().flat_map(|(key, value)| keys(&below(key), value)).collect()
}

#[test]
fn the_reference_has_every_setting_and_no_other() {
    let is_setting = |line: &&str| line.starts_with('[') || line.split(' ').nth(1) == Some("=");
    let lines = REFERENCE.lines().map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line));
    let uncommented = lines.collect::<Vec<_>>().join("\n");
    configured(&load_from(&uncommented, &[]).unwrap()).unwrap();

    let every = Settings { clouds: [(String::new(), CloudSettings::default())].into(), ..Settings::default() };
    assert_eq!(keys("", &toml::from_str(&uncommented).unwrap()), keys("", &to_value(every).unwrap()));
}

#[test]
fn the_reference_shows_the_defaults() {
    let (shown, default) = (load_from(REFERENCE, &[]).unwrap(), Settings::default());
    let clouds = |settings| {
        let facts = |cloud: Configured| {
            let rest = CloudSettings { kind: None, listen: None, upstream: None, deletes: None, ..cloud.given.clone() };
            (cloud.deletes(), cloud.name, cloud.kind.name, cloud.listen, cloud.origin, rest)
        };
        configured(settings).unwrap().into_iter().map(facts).collect::<Vec<_>>()
    };
    assert_eq!(clouds(&shown), clouds(&default));
    assert_eq!(Settings { clouds: [].into(), ..shown.clone() }, default);
}
