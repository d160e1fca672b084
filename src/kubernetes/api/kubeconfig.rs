//! Turns a kubeconfig into a client. Errors never quote it, or what its plugin prints.

use std::{path::Path, time::Duration};

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::{
    config::{Origin, is_loopback},
    model::quoted,
};

/// A control plane's firewall drops packets, and some clients wait only 30 seconds for our answer.
const TIME_TO_CONNECT: Duration = Duration::from_secs(10);

/// Makes a client from a kubeconfig that a cloud gave out, which must not use this machine's files or programs.
pub async fn from_cloud(text: &str) -> Result<kube::Client, String> {
    let kubeconfig = Kubeconfig::from_yaml(text).map_err(|_| "is not valid")?;
    let mut users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
    let mut clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let names_a_command_or_file = users.any(|user| {
        let files = [&user.token_file, &user.client_certificate, &user.client_key];
        user.exec.is_some() || user.auth_provider.is_some() || files.iter().any(|file| file.is_some())
    });
    if names_a_command_or_file || clusters.any(|cluster| cluster.certificate_authority.is_some()) {
        return Err("names a command to run or a file to read, which only a file in `replace.kubeconfig` may do".into());
    }
    client(config(kubeconfig).await?).await
}

/// Makes a client from a file that the user has named. See [`Kubernetes::host_prefix`](super::Kubernetes::host_prefix).
pub async fn from_file(path: &Path, host_prefix: Option<&str>) -> Result<kube::Client, String> {
    let kubeconfig = Kubeconfig::read_from(path).map_err(|error| match error {
        KubeconfigError::ReadConfig(cause, _) => format!("cannot be read: {cause}"),
        _ => "is not valid".to_owned(),
    })?;
    let config = config(kubeconfig).await?;
    let host = config.tls_server_name.as_deref().or(config.cluster_url.host()).unwrap_or_default();
    if let Some(prefix) = host_prefix.filter(|prefix| !host.starts_with(prefix) && !is_loopback(host)) {
        return Err(format!("is for {}, and this cluster's host name starts with {}", quoted(host), quoted(prefix)));
    }
    client(config).await
}

async fn config(kubeconfig: Kubeconfig) -> Result<kube::Config, String> {
    let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    let mut config = config.map_err(|_| "has no usable `current-context`")?;
    let origin: Origin = config.cluster_url.to_string().parse().map_err(|_| "has a server that is not `https`")?;
    if is_loopback(origin.authority().host()) {
        config.proxy_url = None;
    }
    if !origin.is_tls() {
        // Never used, and loading the system's takes long.
        config.root_cert = Some(Vec::new());
    }
    // Its own retries would wait out a disruption budget.
    (config.connect_timeout, config.default_retry) = (Some(TIME_TO_CONNECT), false);
    Ok(config)
}

async fn client(config: kube::Config) -> Result<kube::Client, String> {
    let Some(command) = config.auth_info.exec.as_ref().map(|exec| quoted(exec.command.as_deref().unwrap_or_default()))
    else {
        return Ok(kube::Client::try_from(config).map_err(|_| "has a certificate, key or token that cannot be used")?);
    };
    // Making the client runs the command, and waits for it.
    let client = tokio::task::spawn_blocking(|| kube::Client::try_from(config).ok()).await;
    client.ok().flatten().ok_or_else(|| {
        format!("names the command {command}, which gave no usable credentials; `kubectl` with that file shows why")
    })
}
