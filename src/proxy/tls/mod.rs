//! The certificate that TLS listeners present.

mod generated;

use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

use crate::config::{Settings, pem};

pub struct TlsIdentity {
    pub acceptor: TlsAcceptor,
    /// What clients must trust, as PEM, if the certificate was generated.
    pub authority: Option<String>,
}

impl TlsIdentity {
    /// Loads the user's certificate or generates one. Returns `None` if no listener needs one.
    pub fn of(settings: &Settings) -> anyhow::Result<Option<Self>> {
        let cite = |key| settings.provenance.cite(key);
        match (&settings.tls.cert_file, &settings.tls.key_file) {
            (Some(cert_file), Some(key_file)) => {
                let chain =
                    pem::certificates(cert_file).with_context(|| format!("cannot use {}", cite("tls.cert_file")))?;
                // The parser's error could quote a line of the key.
                let key = pem::read(key_file, |text| {
                    PrivateKeyDer::from_pem_slice(text).map_err(|_| anyhow!("it holds no unencrypted PEM private key"))
                });
                let key = key.with_context(|| format!("cannot use {}", cite("tls.key_file")))?;
                let acceptor = acceptor(chain, key).with_context(|| {
                    format!("{} is not a usable key of the first certificate in `tls.cert_file`", cite("tls.key_file"))
                })?;
                Ok(Some(Self { acceptor, authority: None }))
            }
            (Some(_), None) => bail!("{} needs `tls.key_file` too", cite("tls.cert_file")),
            (None, Some(_)) => bail!("{} needs `tls.cert_file` too", cite("tls.key_file")),
            (None, None) if settings.clouds.values().all(|cloud| cloud.tls_listen.is_none()) => Ok(None),
            (None, None) => {
                let issued = generated::issue(&generated::own_hosts(settings), jiff::Timestamp::now());
                let issued = issued.context("cannot generate a certificate")?;
                Ok(Some(Self { acceptor: acceptor(vec![issued.leaf], issued.key)?, authority: Some(issued.authority) }))
            }
        }
    }
}

fn acceptor(chain: Vec<CertificateDer<'static>>, key: PrivateKeyDer<'static>) -> Result<TlsAcceptor, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
