//! `poolshim env`.

use std::io::{self, Write};

use anyhow::{Context, bail, ensure};

use super::run::past_proxies;
use crate::{
    clouds,
    config::{Host, Settings, answers_to, reachable},
    model::quoted,
    proxy::{Client, Configured, Pointing},
};

#[derive(clap::Args)]
pub struct Options {
    /// Only these, by their names in the settings
    #[arg(value_name = "CLOUD")]
    clouds: Vec<String>,

    /// The name that clients reach poolshim by, such as a sidecar's
    #[arg(long, value_name = "NAME")]
    host: Option<Host>,

    /// Use `tls_listen`, for the clouds that have one
    #[arg(long)]
    tls: bool,

    /// The form of each line
    #[arg(long, default_value = "sh", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Quoted `export` lines, for `eval`
    Sh,
    /// Bare NAME=VALUE lines, for GitHub Actions, GitLab's dotenv reports and `docker run --env-file`
    Dotenv,
}

pub fn run(options: &Options, settings: &Settings) -> anyhow::Result<()> {
    let (mut variables, mut hosts) = (Vec::new(), Vec::new());
    let clouds = choose(clouds::configured(settings)?, &options.clouds)?;
    ensure!(
        !options.tls || clouds.iter().any(|cloud| cloud.given.tls_listen.is_some()),
        "`--tls` needs a cloud with a `tls_listen`"
    );
    for cloud in clouds {
        // Leaving a cloud out would send its clients past poolshim.
        let secured = cloud.given.tls_listen.filter(|_| options.tls);
        let (scheme, listen) = secured.map_or(("http", cloud.listen), |listen| ("https", listen));
        ensure!(listen.port() != 0, "{} leaves its port to the system, so it cannot be known", quoted(&cloud.name));
        let host = options.host.clone().unwrap_or(Host::Address(reachable(listen).ip())).to_string();
        variables
            .extend(clients(&cloud).flat_map(|client| client.variables(scheme, &format!("{host}:{}", listen.port()))));
        if !hosts.contains(&host) {
            hosts.push(host);
        }
    }
    // Only a warning, and as if it were exposed: a sidecar's own settings are not seen from here.
    for host in hosts.iter().filter(|host| !answers_to(host, &settings.allowed_hosts, true)) {
        tracing::warn!("`serve` refuses the name {} unless it is in its `allowed_hosts`", quoted(host));
    }
    variables.extend(past_proxies(&hosts.join(",")));
    let lines = variables.iter().map(|(name, value)| options.format.line(name, value));
    // All or nothing, since `eval` takes whatever was printed.
    Ok(io::stdout().write_all(lines.collect::<anyhow::Result<String>>()?.as_bytes())?)
}

/// Without `keystone`, pointing a sign-in here would only break it.
fn clients(cloud: &Configured) -> impl Iterator<Item = &'static Client> {
    let is_served =
        |client: &&Client| cloud.given.keystone.is_some() || !matches!(client.pointing, Pointing::Keystone(_));
    cloud.kind.clients.iter().filter(is_served)
}

/// The clouds that are `wanted`, or all, whose clients have variables.
fn choose(mut clouds: Vec<Configured>, wanted: &[String]) -> anyhow::Result<Vec<Configured>> {
    let is_called = |cloud: &Configured, name: &String| cloud.name == name.to_lowercase();
    if let Some(unknown) = wanted.iter().find(|name| !clouds.iter().any(|cloud| is_called(cloud, name))) {
        let known: Vec<_> = clouds.iter().map(|cloud| quoted(&cloud.name)).collect();
        bail!("the settings have no cloud {}, only {}", quoted(unknown), known.join(", "));
    }
    clouds.retain(|cloud| wanted.is_empty() || wanted.iter().any(|name| is_called(cloud, name)));
    clouds.retain(|cloud| clients(cloud).next().is_some());
    ensure!(!clouds.is_empty(), "no client of these clouds takes its endpoint from a variable");
    clouds.sort_by_key(|cloud| cloud.kind.name);
    if let Some([one, other]) = clouds.array_windows().find(|[one, other]| one.kind.name == other.kind.name) {
        let (one, other) = (quoted(&one.name), quoted(&other.name));
        bail!("{one} and {other} would set the same variables\nhint: name the clouds: `poolshim env CLOUD...`");
    }
    Ok(clouds)
}

impl Format {
    fn line(self, name: &str, value: &str) -> anyhow::Result<String> {
        ensure!(!value.contains(char::is_control), "`{name}` holds a control character");
        Ok(match self {
            Self::Sh => format!("export {name}={}\n", shlex::try_quote(value).context("cannot quote a value")?),
            Self::Dotenv => format!("{name}={value}\n"),
        })
    }
}
