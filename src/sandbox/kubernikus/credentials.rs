//! The client certificate in a cluster's kubeconfig. Providers parse it on each read, to see when it expires.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{CertificateParams, DnType, KeyPair};
use serde_json::json;

use crate::sandbox::kubernetes;

/// The certificate and its key, as a kubeconfig spells them. Nothing trusts it: the simulated Kubernetes API has no
/// TLS, and goes by the token beside it.
static IDENTITY: LazyLock<[String; 2]> = LazyLock::new(|| {
    let (mut parameters, key) = (CertificateParams::default(), KeyPair::generate().expect("the algorithm is built in"));
    parameters.distinguished_name.push(DnType::CommonName, "admin");
    let certificate = parameters.self_signed(&key).expect("the parameters are fixed");
    [certificate.pem(), key.serialize_pem()].map(|pem| BASE64_STANDARD.encode(pem))
});

/// For the API of one cluster, on the sandbox at `host`.
pub fn kubeconfig(host: &str, cluster: &str) -> String {
    let [certificate, key] = &*IDENTITY;
    let user = json!({"token": kubernetes::TOKEN, "client-certificate-data": certificate, "client-key-data": key});
    kubernetes::kubeconfig_for(host, cluster, &user)
}
