//! Layers the settings: defaults, the file, `POOLSHIM_` variables, then flags.

use std::{fs, path::Path};

use anyhow::{Context, anyhow};
use figment::{
    Figment, Metadata, Profile, Provider,
    error::Kind,
    providers::{Format, Serialized, Toml},
    value::{Dict, Map, Value},
};
use serde::Serialize;

use super::{Provenance, RecipeChoice, Settings};
use crate::model::{printable, quoted, text};

const VARIABLE_PREFIX: &str = "POOLSHIM_";
const TABLES: [&str; 6] = ["clouds", "limits", "recipes", "replace", "timeouts", "tls"];

/// The sources of the settings, each laid over those before it.
pub struct Layers {
    figment: Figment,
    home: Option<String>,
}

impl Layers {
    /// figment's `Env` is not used: it reads only the process's environment, which tests must not
    /// alter, and does not say which variable set a value.
    pub fn read(file: Option<&Path>, variables: impl IntoIterator<Item = (String, String)>) -> anyhow::Result<Self> {
        let mut layers = Self { figment: file.map(read_file).transpose()?.unwrap_or_default(), home: None };
        for (name, value) in variables {
            if let Some(key) = setting_key(&name, &value) {
                let Ok(value) = value.trim().parse::<Value>();
                layers = layers.with(format!("the variable {}", quoted(&name)), &key, value);
            } else if name == "HOME" {
                layers.home = Some(value);
            }
        }
        Ok(layers)
    }

    /// Sets `key` if the flag was given.
    #[must_use]
    pub fn with_flag(self, flag: &str, key: &str, value: Option<impl Serialize>) -> Self {
        let Some(value) = value else { return self };
        self.with(format!("the flag `{flag}`"), key, value)
    }

    fn with(self, name: String, key: &str, value: impl Serialize) -> Self {
        Self { figment: self.figment.merge(Named(name, Serialized::default(key, value))), ..self }
    }

    pub fn settings(&self) -> anyhow::Result<Settings> {
        // "Lossy" takes `TRUE` for `true`, and a number in quotes for the number.
        let mut settings: Settings = self.figment.extract_lossy().map_err(|error| anyhow!(explain(&error)))?;
        settings.provenance = Provenance(self.figment.clone());
        let Settings { state_dir, tls, replace, clouds, recipes, .. } = &mut settings;
        let paths = [state_dir, &mut tls.cert_file, &mut tls.key_file, &mut replace.kubeconfig];
        let recipes = recipes
            .values_mut()
            .filter_map(|choice| if let RecipeChoice::File(path) = choice { Some(path) } else { None });
        for path in clouds.values_mut().map(|cloud| &mut cloud.ca_file).chain(paths).flatten().chain(recipes) {
            *path = shellexpand::tilde_with_context(&path.to_string_lossy(), || self.home.as_ref()).into_owned().into();
        }
        Ok(settings)
    }
}

pub(super) fn read_file(path: &Path) -> anyhow::Result<Figment> {
    let name = format!("the file `{}`", printable(&path.to_string_lossy()));
    let bytes = fs::read(path).with_context(|| format!("cannot read {name}"))?;
    let text = text::decode(&bytes).with_context(|| format!("{name} is not UTF-8 text"))?;
    read_text(name, &text)
}

/// `name` is what errors call it.
pub(super) fn read_text(name: String, text: &str) -> anyhow::Result<Figment> {
    let values = Toml::from_str(text).map_err(|error| {
        // The parser's own rendering quotes the line, which could hold a secret.
        let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        anyhow!("{name} is not valid TOML at line {line}: {}", printable(&error.message().replace('\n', ", ")))
    })?;
    let values = lowercase_keys(values).with_context(|| format!("in {name}"))?;
    Ok(Figment::from(Named(name, Serialized::defaults(values))))
}

/// The setting that a variable names, if any.
fn setting_key(variable: &str, value: &str) -> Option<String> {
    let key = variable.strip_prefix(VARIABLE_PREFIX)?.to_lowercase();
    // Kubernetes sets these for a Service named poolshim, and Docker for a link to such a container.
    let injected = ["service_", "port_", "env_"].iter().any(|prefix| key.starts_with(prefix))
        || (key == "port" && value.starts_with("tcp://"))
        || (key == "name" && value.starts_with('/'));
    (!injected && key != "config" && !value.trim().is_empty()).then(|| key.replace("__", "."))
}

/// Variables name settings in upper case, so case cannot tell two keys of the file apart.
fn lowercase_keys(values: Dict) -> anyhow::Result<Dict> {
    let mut lowered = Dict::new();
    for (key, value) in values {
        let value = lowercase_within(value)?;
        anyhow::ensure!(lowered.insert(key.to_lowercase(), value).is_none(), "{} is set twice", quoted(&key));
    }
    Ok(lowered)
}

fn lowercase_within(value: Value) -> anyhow::Result<Value> {
    Ok(match value {
        Value::Dict(tag, inner) => Value::Dict(tag, lowercase_keys(inner)?),
        Value::Array(tag, items) => {
            Value::Array(tag, items.into_iter().map(lowercase_within).collect::<Result<_, _>>()?)
        }
        other => other,
    })
}

pub(super) fn explain(error: &figment::Error) -> String {
    let setting = quoted(&error.path.join("."));
    let source = error.origins().first().map_or_default(|origin| format!(" in {}", origin.metadata.name));
    match &error.kind {
        Kind::UnknownField(typed, _)
            if error.path.len() == 1 && matches!(typed.as_str(), "deletes" | "upstream" | "listen" | "tls_listen") =>
        {
            format!("unknown setting {setting}{source}; it belongs to a cloud, as in `clouds.digitalocean.{typed}`")
        }
        Kind::InvalidType(_, expected) if expected == "a sequence" => {
            format!("wrong value for {setting}{source}: expected a list, such as `[a, b]`")
        }
        Kind::Message(message) if message.contains("socket address") => {
            format!("wrong value for {setting}{source}: expected an IP address and a port, such as `127.0.0.1:7801`")
        }
        Kind::UnknownField(typed, _) if TABLES.iter().any(|table| typed.starts_with(&format!("{table}_"))) => {
            format!("unknown setting {setting}{source}; levels are joined by `.` in the file and `__` in a variable")
        }
        Kind::UnknownField(typed, known) => match text::nearest(typed, known.iter().copied()) {
            Some(meant) => format!("unknown setting {setting}{source}; did you mean `{meant}`?"),
            None => format!("unknown setting {setting}{source}; expected one of {}", known.join(", ")),
        },
        other => format!("wrong value for {setting}{source}: {}", printable(&other.to_string())),
    }
}

/// Values with the name by which errors cite their source.
struct Named<T>(String, Serialized<T>);

impl<T: Serialize> Provider for Named<T> {
    fn metadata(&self) -> Metadata {
        Metadata::named(self.0.clone())
    }

    fn data(&self) -> Result<Map<Profile, Dict>, figment::Error> {
        self.1.data()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::Deletes;

    pub fn load_from(file: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Result<Settings, String> {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("poolshim.toml");
        fs::write(&path, file).unwrap();
        let variables = variables.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned()));
        Layers::read(Some(&path), variables)
            .and_then(|layers| layers.settings())
            .map_err(|error| format!("{error:#}").replace(directory.path().to_str().unwrap(), "."))
    }

    #[test]
    fn a_variable_overrides_the_file_and_leaves_its_neighbours() {
        let file = "[replace]\npoll_interval = '1s'\nready_timeout = '1m'";
        let settings = load_from(file, &[("POOLSHIM_REPLACE__POLL_INTERVAL", "2s")]).unwrap();
        assert_eq!(settings.replace.poll_interval, Duration::from_secs(2));
        assert_eq!(settings.replace.ready_timeout, Duration::from_mins(1));
    }

    #[test]
    fn a_flag_overrides_a_variable_and_each_is_cited() {
        let variables = [("POOLSHIM_TLS__CERT_FILE", "a"), ("POOLSHIM_TLS__KEY_FILE", "b")];
        let layers = Layers::read(None, variables.map(|(name, value)| (name.into(), value.into()))).unwrap();
        let layers =
            layers.with_flag("--key", "tls.key_file", Some("c")).with_flag("--cert", "tls.cert_file", None::<&str>);
        let Settings { tls, provenance, .. } = layers.settings().unwrap();
        assert_eq!((tls.cert_file, tls.key_file), (Some("a".into()), Some("c".into())));
        assert_eq!(provenance.cite("tls"), "`tls` (from the variable `POOLSHIM_TLS__CERT_FILE` and the flag `--key`)");
        assert_eq!(provenance.cite("tls.key"), "`tls.key` (left at its default)");
    }

    #[test]
    fn an_empty_table_with_a_dot_in_its_name_is_cited() {
        let settings = load_from("[clouds.'eu.linode']", &[]).unwrap();
        assert!(settings.provenance.cite("clouds.eu.linode").contains("from the file"));
    }

    #[test]
    fn a_file_saved_on_windows_works_like_a_clean_one() {
        let text = "\u{feff}[Clouds.DigitalOcean]\r\nDeletes = \" Hold \"\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in [text.as_bytes(), &utf16] {
            assert_eq!(load_from(file, &[]).unwrap().clouds["digitalocean"].deletes, Some(Deletes::Hold));
        }
    }

    #[test]
    fn letter_case_makes_no_difference_to_a_value() {
        let file = "log_format = 'json'\nallowed_hosts = ['gate.test']\nclouds.linode.upstream = 'https://cloud.test'\n\
                    replace = { drain_timeout = '5m', strategy = 'delete-first', evict_unmanaged_pods = 'true' }";
        let printed = |file: &str| toml::to_string(&load_from(file, &[]).unwrap()).unwrap();
        assert_eq!(printed(&file.to_uppercase()), printed(file));
        let settings = load_from("", &[("POOLSHIM_REPLACE__EVICT_UNMANAGED_PODS", "True\r")]).unwrap();
        assert!(settings.replace.evict_unmanaged_pods);
    }

    #[test]
    fn a_mistake_is_named_with_where_it_came_from() {
        assert_eq!(
            load_from("[replace]\npol_interval = '1s'", &[]).unwrap_err(),
            "unknown setting `replace.pol_interval` in the file `./poolshim.toml`; did you mean `poll_interval`?"
        );
        assert_eq!(
            load_from("", &[("POOLSHIM_CLOUDS__DO__DELETES", "keep")]).unwrap_err(),
            "wrong value for `clouds.do.deletes` in the variable `POOLSHIM_CLOUDS__DO__DELETES`: \
             found `keep`, expected `refuse` or `hold` or `forward`"
        );
        assert!(load_from("[replace]\npoll_interval = '0s'", &[]).unwrap_err().contains("above zero"));
        assert!(load_from("\n\nstate_dir = ", &[]).unwrap_err().contains("at line 3"));
    }

    #[test]
    fn common_slips_get_an_example() {
        for (variable, value, example) in [
            ("POOLSHIM_DELETES", "hold", "`clouds.digitalocean.deletes`"),
            ("POOLSHIM_ALLOWED_HOSTS", "poolshim", "`[a, b]`"),
            ("POOLSHIM_ADMIN_LISTEN", "localhost:7800", "`127.0.0.1:7801`"),
            ("POOLSHIM_ALLOWED_HOSTS", "[poolshim:7801]", "without a scheme, port"),
            ("POOLSHIM_CLOUDS_LINODE_LISTEN", "127.0.0.1:1", "`__` in a variable"),
            ("POOLSHIM_REPLACE__STRATEGY", "delete_first", "did you mean `delete-first`?"),
            ("POOLSHIM_TIMEOUTS__CONNECT", "10", "in the variable `POOLSHIM_TIMEOUTS__CONNECT`: expected a duration"),
            ("POOLSHIM_REPLACE__EVICT_UNMANAGED_PODS", "ture", "in the variable `POOLSHIM_REPLACE__EVICT_"),
            ("POOLSHIM_PORT", "7801", "unknown setting `port`"),
        ] {
            let error = load_from("", &[(variable, value)]).unwrap_err();
            assert!(error.contains(example), "{error}");
        }
    }

    #[test]
    fn a_tilde_is_the_home_directory() {
        assert_eq!(
            load_from("state_dir = '~/state'", &[("HOME", "/home/me")]).unwrap().state_dir,
            Some("/home/me/state".into())
        );
    }

    #[test]
    fn a_password_in_a_url_is_refused_and_not_repeated() {
        let error = load_from("[clouds.do]\nupstream = 'https://me:hunter2@api.example.com'", &[]).unwrap_err();
        assert!(error.contains("without a user, password") && !error.contains("hunter2"), "{error}");
    }

    #[test]
    fn empty_variables_and_those_kubernetes_injects_are_ignored() {
        let variables = [
            ("POOLSHIM_PORT", "tcp://x"),
            ("POOLSHIM_SERVICE_HOST", "x"),
            ("POOLSHIM_STATE_DIR", ""),
            ("POOLSHIM_NAME", "/job/poolshim"),
            ("POOLSHIM_ENV_POOLSHIM_STATE_DIR", "x"),
        ];
        assert_eq!(load_from("", &variables).unwrap(), Settings::default());
    }
}
