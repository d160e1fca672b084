//! Where a cloud's clients look for its API, and how to point them at poolshim instead.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use super::{Configured, Kind};
use crate::{
    config::{Origin, Settings, Variables},
    model::{printable, text},
};

pub struct Client {
    pub pointing: Pointing,
    /// Its own settings files, below the home directory. A variable would override them.
    pub files: &'static [&'static str],
    /// What they call the endpoint.
    pub key: &'static str,
    /// An end of the URL that makes no difference to the client, and would to us.
    pub ignored_suffix: &'static str,
}

/// The variables that name a client's endpoint.
pub enum Pointing {
    Url(&'static str),
    Parts {
        scheme: &'static str,
        host: &'static str,
    },
    /// The identity service, whose catalog names the API.
    Keystone(&'static str),
}

impl Client {
    /// The variable that users would set.
    pub fn variable(&self) -> &'static str {
        let (Pointing::Url(name) | Pointing::Parts { host: name, .. } | Pointing::Keystone(name)) = self.pointing;
        name
    }

    /// Reads an endpoint as the client does. The text is not repeated: it could hold a password.
    pub fn parse(&self, url: &str, source: &str) -> anyhow::Result<Origin> {
        let url = if url.contains("://") { url.to_owned() } else { format!("https://{}", url.trim()) };
        let origin = url.parse::<Origin>().map_err(anyhow::Error::msg);
        Ok(origin
            .with_context(|| format!("cannot use the endpoint in `{source}`"))?
            .without_suffix(self.ignored_suffix))
    }

    /// The endpoint that the environment gives this client.
    pub fn chosen(&self, variables: Variables) -> anyhow::Result<Option<Origin>> {
        let url = variables(self.variable()).map(|value| match self.pointing {
            Pointing::Parts { scheme, .. } => format!("{}://{value}", variables(scheme).as_deref().unwrap_or("https")),
            Pointing::Url(_) | Pointing::Keystone(_) => value,
        });
        url.map(|url| self.parse(&url, self.variable())).transpose()
    }

    /// The variables that point this client at the poolshim on `authority`.
    pub fn variables(&self, scheme: &str, authority: &str) -> Vec<(&'static str, String)> {
        match self.pointing {
            Pointing::Url(name) => vec![(name, format!("{scheme}://{authority}"))],
            Pointing::Keystone(name) => vec![(name, format!("{scheme}://{authority}/v3"))],
            Pointing::Parts { scheme: name, host } => vec![(name, scheme.to_owned()), (host, authority.to_owned())],
        }
    }

    pub fn usual_files(&self, variables: Variables) -> Vec<PathBuf> {
        let (home, configuration) = (variables("HOME"), variables("XDG_CONFIG_HOME"));
        let places = self.files.iter().flat_map(|file| {
            let moved = configuration.as_ref().zip(file.strip_prefix(".config/"));
            [home.as_ref().map(|home| Path::new(home).join(file)), moved.map(|(base, file)| Path::new(base).join(file))]
        });
        places.flatten().collect()
    }

    /// The cloud for this client. With no endpoint `chosen`, it fails if one of `files` names another
    /// host than the settings do: which of a file's profiles is in use cannot be known.
    pub fn cloud(
        &self,
        settings: &Settings,
        kind: &'static Kind,
        chosen: Option<Origin>,
        files: &[PathBuf],
    ) -> anyhow::Result<Configured> {
        let is_open = chosen.is_none();
        let cloud = Configured::for_client(settings, kind, chosen)?;
        for file in files.iter().filter(|_| is_open && cloud.given.upstream.is_none()) {
            let bytes = std::fs::read(file).unwrap_or_default();
            if names_another_host(&text::decode(&bytes).unwrap_or_default(), self.key, cloud.origin.authority().host())
            {
                let (file, variable) = (printable(&file.to_string_lossy()), self.variable());
                bail!("`{file}` names an endpoint of its own; set `{variable}` to the one that is meant");
            }
        }
        Ok(cloud)
    }
}

/// For `key = value` and `key: value` alike.
fn names_another_host(file: &str, key: &str, host: &str) -> bool {
    let mut settings = file.lines().filter_map(|line| line.split_once([':', '=']));
    settings.any(|(name, value)| {
        let value = value.trim().trim_matches(['"', '\'']);
        let named = value.rsplit("://").next().and_then(|rest| rest.split('/').next()).unwrap_or_default();
        name.trim_matches([' ', '\t', '-']).eq_ignore_ascii_case(key)
            && !named.is_empty()
            && !named.eq_ignore_ascii_case(host)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_host_in_a_client_s_file_counts() {
        let names = |file| names_another_host(file, "api-url", "api.example.com");
        assert!(
            names("token: x\r\napi-url: \"https://test.example.com/\"\r\n") && names("[a]\napi-url = test.example")
        );
        assert!(!names("api-url: \"\"\n# api-url: x\nother: y") && !names("api-url = https://API.example.com/v4"));
    }
}
