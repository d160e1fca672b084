//! PEM files, as any editor saves them.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::model::{printable, text};

pub fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let read = || parse(text::decode(&std::fs::read(path)?).context("it is not PEM text")?.as_bytes());
    read().with_context(|| format!("cannot read `{}`", printable(&path.to_string_lossy())))
}

pub fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    read(path, |text| {
        // The parser's error could quote a line of a key in the same file.
        let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text).collect();
        let certificates = certificates.map_err(|_| anyhow!("a PEM section is damaged"))?;
        ensure!(!certificates.is_empty(), "it holds no PEM certificate");
        Ok(certificates)
    })
}
