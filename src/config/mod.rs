//! The settings. `config/poolshim.toml` documents each one, and a test keeps the two alike.

mod host;
mod load;
mod origin;
pub mod pem;
mod provenance;
mod recipe;
mod rule;
mod surge;

use std::{collections::BTreeMap, net::SocketAddr, num::NonZeroUsize, path::PathBuf, time::Duration};

use etcetera::BaseStrategy;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::model::{nearest, quoted};

#[cfg(test)]
pub use self::load::tests::load_from;
pub use self::{
    host::{Host, SERVICE_NAME, address_in, answers_to, is_loopback, reachable},
    load::Layers,
    origin::Origin,
    provenance::Provenance,
    recipe::{Attribute, Pattern, PatternPiece, Recipe, RecipeChoice},
    rule::{Piece, Rule},
    surge::Surge,
};

/// Reads a variable of the environment.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub state_dir: Option<PathBuf>,
    pub admin_listen: SocketAddr,
    pub allowed_hosts: Vec<Host>,
    pub log_level: LogLevel,
    pub log_format: LogFormat,
    pub tls: Tls,
    pub clouds: BTreeMap<String, CloudSettings>,
    /// By resource type.
    pub recipes: BTreeMap<String, RecipeChoice>,
    pub replace: Replace,
    pub timeouts: Timeouts,
    pub limits: Limits,
    #[serde(skip)]
    pub provenance: Provenance,
    /// The clouds are simulated, so no variable may lead past them.
    #[serde(skip)]
    pub is_sandbox: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            state_dir: None,
            admin_listen: ([127, 0, 0, 1], 7800).into(),
            allowed_hosts: Vec::new(),
            log_level: LogLevel::Info,
            log_format: LogFormat::Text,
            tls: Tls::default(),
            clouds: BTreeMap::new(),
            recipes: BTreeMap::new(),
            replace: Replace::default(),
            timeouts: Timeouts::default(),
            limits: Limits::default(),
            provenance: Provenance::default(),
            is_sandbox: false,
        }
    }
}

impl Settings {
    /// The configured state directory, or the platform's.
    pub fn state_directory(&self) -> anyhow::Result<PathBuf> {
        if let Some(directory) = &self.state_dir {
            return Ok(directory.clone());
        }
        let platform = etcetera::choose_base_strategy()
            .map_err(|_| anyhow::anyhow!("there is no home directory to keep the journal in: set `state_dir`"))?;
        Ok(platform.state_dir().unwrap_or_else(|| platform.data_dir()).join("poolshim"))
    }
}

/// The certificate of every `tls_listen`. With neither file, one is generated.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

/// One `[clouds.NAME]` table. What is left out comes from the cloud's kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CloudSettings {
    pub kind: Option<String>,
    pub listen: Option<SocketAddr>,
    pub tls_listen: Option<SocketAddr>,
    pub upstream: Option<Origin>,
    pub ca_file: Option<PathBuf>,
    pub deletes: Option<Deletes>,
    pub keystone: Option<Origin>,
    pub post_updates_existing: Option<bool>,
    pub rules: Vec<Rule>,
}

impl CloudSettings {
    /// Those given that only some kinds of cloud have.
    pub fn special(&self) -> impl Iterator<Item = &'static str> {
        let given = [
            ("deletes", self.deletes.is_some()),
            ("keystone", self.keystone.is_some()),
            ("post_updates_existing", self.post_updates_existing.is_some()),
        ];
        given.into_iter().filter(|(_, is_given)| *is_given).map(|(name, _)| name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Replace {
    pub strategy: Strategy,
    pub max_surge: Option<Surge>,
    #[serde(with = "duration")]
    pub poll_interval: Duration,
    #[serde(with = "duration")]
    pub ready_timeout: Duration,
    #[serde(with = "duration")]
    pub read_lag: Duration,
    pub drain: Drain,
    #[serde(with = "duration")]
    pub drain_timeout: Duration,
    #[serde(with = "duration")]
    pub start_timeout: Duration,
    #[serde(serialize_with = "duration::serialize", deserialize_with = "duration::or_zero")]
    pub soak: Duration,
    pub evict_unmanaged_pods: bool,
    pub kubeconfig: Option<PathBuf>,
}

impl Default for Replace {
    fn default() -> Self {
        Self {
            strategy: Strategy::Surge,
            max_surge: None,
            poll_interval: Duration::from_secs(5),
            ready_timeout: Duration::from_hours(2),
            read_lag: Duration::from_secs(90),
            drain: Drain::Auto,
            drain_timeout: Duration::from_mins(30),
            start_timeout: Duration::from_mins(10),
            soak: Duration::from_mins(1),
            evict_unmanaged_pods: false,
            kubeconfig: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    #[serde(with = "duration")]
    pub connect: Duration,
    #[serde(with = "duration")]
    pub upstream_headers: Duration,
    #[serde(with = "duration")]
    pub upstream_body: Duration,
    #[serde(with = "duration")]
    pub upstream_idle: Duration,
    #[serde(with = "duration")]
    pub client_headers: Duration,
    #[serde(with = "duration")]
    pub client_body: Duration,
    #[serde(with = "duration")]
    pub client_idle: Duration,
    #[serde(with = "duration")]
    pub shutdown: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(10),
            upstream_headers: Duration::from_mins(2),
            upstream_body: Duration::from_mins(1),
            upstream_idle: Duration::from_secs(30),
            client_headers: Duration::from_secs(30),
            client_body: Duration::from_mins(1),
            client_idle: Duration::from_secs(75),
            shutdown: Duration::from_secs(25),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub request_bytes: NonZeroUsize,
    pub response_bytes: NonZeroUsize,
    pub header_bytes: u32,
    pub header_fields: NonZeroUsize,
    pub concurrent_requests: NonZeroUsize,
}

impl Default for Limits {
    fn default() -> Self {
        let limit = |value| NonZeroUsize::new(value).expect("no default is zero");
        Self {
            request_bytes: limit(2 << 20),
            response_bytes: limit(32 << 20),
            header_bytes: 64 << 10,
            header_fields: limit(100),
            concurrent_requests: limit(4096),
        }
    }
}

/// Declares a setting that is one of a few words, in any letter case.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($(#[$variant_doc])* $variant),+ }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                word(&String::deserialize(deserializer)?).map_err(de::Error::custom)
            }
        }
    };
}

words! {
    /// What to do with a DELETE from a provider whose plan poolshim cannot see.
    Deletes {
        /// Stop the apply with a message
        Refuse,
        /// Answer as done, but only mark the object until `poolshim ops release`
        Hold,
        /// As if poolshim were not there
        Forward,
    }
}
words! {
    Strategy {
        /// The new pool is ready before the old one goes
        Surge,
        /// The old pool goes first, for accounts with no spare quota
        DeleteFirst,
    }
}
words! {
    Drain {
        /// Start each pod's successor first where that can be done, and otherwise evict
        Auto,
        /// Evict one pod of a workload at a time, and never start an extra one
        Evict,
        /// Delete the old nodes without evicting their pods
        Skip,
    }
}
words!(LogLevel { Error, Warn, Info, Debug });
words!(LogFormat { Text, Json });

fn word<T: clap::ValueEnum>(typed: &str) -> Result<T, String> {
    T::from_str(typed.trim(), true).map_err(|_| {
        let words: Vec<_> = T::value_variants().iter().filter_map(T::to_possible_value).collect();
        let words = words.iter().map(clap::builder::PossibleValue::get_name);
        let guess = nearest(typed, words.clone()).map_or_default(|meant| format!("; did you mean `{meant}`?"));
        format!("found {}, expected {}{guess}", quoted(typed), words.map(quoted).collect::<Vec<_>>().join(" or "))
    })
}

/// A positive duration such as `5s` or `1h 30m`.
mod duration {
    use std::time::Duration;

    pub(super) use humantime_serde::serialize;
    use serde::{Deserialize, Deserializer, de::Error};

    /// Keeps deadlines clear of the clock's overflow.
    const LONGEST: Duration = Duration::from_hours(365 * 24);

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        Some(or_zero(deserializer)?)
            .filter(|time| !time.is_zero())
            .ok_or_else(|| D::Error::custom("expected a duration above zero"))
    }

    pub(super) fn or_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        // Lowered, or `5M` would be five months.
        let text = String::deserialize(deserializer).map(|text| text.trim().to_lowercase());
        match text.ok().and_then(|text| humantime::parse_duration(&text).ok()) {
            None => Err(D::Error::custom("expected a duration with its unit, such as `30s` or `1h 30m`")),
            Some(duration) if duration > LONGEST => Err(D::Error::custom("expected a duration of at most a year")),
            Some(duration) => Ok(duration),
        }
    }
}
