//! A certificate for poolshim's own names, whose keys are never stored.
//!
//! An authority signs one certificate, and its key is then dropped. A self-signed certificate would
//! be simpler, but some clients let any trusted certificate sign others, and its key stays in use.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType, ExtendedKeyUsagePurpose, GeneralSubtree,
    IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::config::{Host, SERVICE_NAME, Settings, reachable};

/// Certificates are backdated for clients whose clocks are behind.
const BACKDATING: Duration = Duration::from_hours(24);
/// Apple's systems refuse more than 825 days.
const LIFETIME: Duration = Duration::from_hours(820 * 24);

pub struct Issued {
    /// The authority's certificate, as PEM.
    pub authority: String,
    pub leaf: CertificateDer<'static>,
    pub key: PrivateKeyDer<'static>,
}

pub fn own_hosts(settings: &Settings) -> BTreeSet<Host> {
    let listening = settings.clouds.values().filter_map(|cloud| Some(reachable(cloud.tls_listen?).ip()));
    let addresses = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()].into_iter().chain(listening);
    let names = ["localhost", SERVICE_NAME].map(|name| Host::Name(name.to_owned()));
    addresses.map(Host::Address).chain(names).chain(settings.allowed_hosts.iter().cloned()).collect()
}

pub fn issue(hosts: &BTreeSet<Host>, now: Timestamp) -> Result<Issued, rcgen::Error> {
    let issuer = authority(hosts, now)?;
    let key = KeyPair::generate()?;
    let leaf = server(hosts, now)?.signed_by(&key, &issuer)?;
    Ok(Issued { authority: issuer.pem(), leaf: leaf.into(), key: key.into() })
}

fn authority(hosts: &BTreeSet<Host>, now: Timestamp) -> Result<CertifiedIssuer<'static, KeyPair>, rcgen::Error> {
    let subtree = |host: &Host| match *host {
        Host::Name(ref name) => GeneralSubtree::DnsName(name.clone()),
        Host::Address(IpAddr::V4(address)) => {
            GeneralSubtree::IpAddress(CidrSubnet::from_v4_prefix(address.octets(), 32))
        }
        Host::Address(IpAddr::V6(address)) => {
            GeneralSubtree::IpAddress(CidrSubnet::from_v6_prefix(address.octets(), 128))
        }
    };
    let mut authority = dated(CertificateParams::default(), now);
    // Clients look an authority up by its name, and a bundle may hold several of ours.
    authority.distinguished_name.push(DnType::CommonName, format!("poolshim authority {:08x}", fastrand::u32(..)));
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    authority.name_constraints = Some(NameConstraints {
        permitted_subtrees: hosts.iter().map(subtree).collect(),
        excluded_subtrees: Vec::new(),
    });
    CertifiedIssuer::self_signed(authority, KeyPair::generate()?)
}

fn server(hosts: &BTreeSet<Host>, now: Timestamp) -> Result<CertificateParams, rcgen::Error> {
    let bare = |host: &Host| match host {
        Host::Name(name) => name.clone(),
        Host::Address(address) => address.to_string(),
    };
    let mut server = dated(CertificateParams::new(hosts.iter().map(bare).collect::<Vec<_>>())?, now);
    server.distinguished_name.push(DnType::CommonName, SERVICE_NAME);
    server.is_ca = IsCa::ExplicitNoCa;
    server.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Python 3.13 and later insist on this extension.
    server.use_authority_key_identifier_extension = true;
    Ok(server)
}

fn dated(mut certificate: CertificateParams, now: Timestamp) -> CertificateParams {
    certificate.not_before = rcgen::date_time_ymd(1970, 1, 1) + now.as_duration().unsigned_abs() - BACKDATING;
    certificate.not_after = certificate.not_before + LIFETIME;
    certificate
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::{
        RootCertStore,
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::UnixTime,
    };

    use super::*;

    #[test]
    fn even_with_its_key_the_authority_cannot_vouch_for_another_host() {
        let now = Timestamp::now();
        let issuer = authority(&own_hosts(&Settings::default()), now).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(issuer.der().clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build().unwrap();
        let is_trusted = |host: &'static str| {
            let leaf = server(&[host.parse().unwrap()].into(), now).unwrap();
            let leaf = leaf.signed_by(&KeyPair::generate().unwrap(), &issuer).unwrap();
            verifier.verify_server_cert(leaf.der(), &[], &host.try_into().unwrap(), &[], UnixTime::now()).is_ok()
        };
        assert_eq!(["poolshim", "127.0.0.1", "::1"].map(is_trusted), [true; 3]);
        assert_eq!(["cloud.test", "poolshim.test", "192.0.2.1", "2001:db8::1"].map(is_trusted), [false; 4]);
    }
}
