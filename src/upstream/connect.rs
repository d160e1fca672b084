//! Opens connections: verified TLS, through `HTTPS_PROXY` where that applies.

use std::{
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, ensure};
use http::{Uri, uri::PathAndQuery};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::connect::{HttpConnector, proxy::Tunnel},
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use rustls::{ClientConfig, RootCertStore};
use tokio::{io::BufReader, net::TcpStream};
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use super::read_ahead::ReadAhead;
use crate::config::{Origin, is_loopback, pem};

const TLS_READ_BYTES: usize = 32 << 10;

/// To the upstream itself, or to a proxy, which may have TLS of its own.
type Transport = MaybeHttpsStream<TokioIo<ReadAhead>>;
pub type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<Transport>, BoxError>;

pub fn connector(origin: &Origin, ca_file: Option<&Path>, timeout: Duration) -> anyhow::Result<Connector> {
    let tls = if origin.is_tls() && ca_file.is_none() { public_tls(origin)? } else { tls_config(origin, ca_file)? };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // Without TLS, hyper's own reads are large, and pass a smaller buffer by.
    let capacity = if origin.is_tls() { TLS_READ_BYTES } else { 1 };
    let tcp = tcp.map_response(move |socket: TokioIo<TcpStream>| {
        TokioIo::new(ReadAhead(BufReader::with_capacity(capacity, socket.into_inner())))
    });

    let destination = origin.locate(&PathAndQuery::from_static("/"))?;
    // A proxy's loopback is not ours.
    let proxy = Matcher::from_env().intercept(&destination).filter(|_| !is_loopback(origin.authority().host()));
    let transport: BoxCloneSyncService<Uri, Transport, BoxError> = match proxy {
        None => BoxCloneSyncService::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)),
        Some(proxy) => {
            let speaks_http = matches!(proxy.uri().scheme_str(), Some("http" | "https"));
            ensure!(speaks_http, "`HTTPS_PROXY` or `ALL_PROXY` names a proxy that is neither `http` nor `https`");
            let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpsConnector::from((tcp, tls.clone())));
            if let Some(credentials) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            BoxCloneSyncService::new(tunnel.map_err(BoxError::from))
        }
    };

    let secured = HttpsConnector::from((transport, tls));
    Ok(BoxCloneSyncService::new(tower::timeout::Timeout::new(secured, timeout)))
}

/// Loading the system's certificates takes longer than the rest of start-up, so it is done once.
fn public_tls(origin: &Origin) -> anyhow::Result<Arc<ClientConfig>> {
    static LOADED: OnceLock<Arc<ClientConfig>> = OnceLock::new();
    if let Some(loaded) = LOADED.get() {
        return Ok(loaded.clone());
    }
    let loaded = tls_config(origin, None)?;
    Ok(LOADED.get_or_init(|| loaded).clone())
}

fn tls_config(origin: &Origin, ca_file: Option<&Path>) -> anyhow::Result<Arc<ClientConfig>> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
    if !origin.is_tls() {
        // Never used, and a machine without CA certificates can still run the sandbox.
        return Ok(builder.with_root_certificates(RootCertStore::empty()).with_no_client_auth().into());
    }
    let private_roots = ca_file.map(pem::certificates).transpose().context("cannot use `ca_file`")?.unwrap_or_default();
    let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(private_roots, provider)
        .context("cannot load the CA certificates")?;
    // `dangerous` is how rustls takes any verifier but its own; this one verifies in full.
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth().into())
}
