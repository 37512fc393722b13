//! The key that all nodes share. Whoever has it is trusted as a node, and nobody else is.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::Error;
use crate::net::tls::{about, make_certificate, provider};

/// Every node shows this name, whatever its address.
pub(super) const NODE_NAME: &str = "node.reentry.invalid";

/// Writes a new key for a cluster to `path`, which must not exist. Only its owner can read the file.
pub fn make_cluster_key(path: &Path) -> Result<(), Error> {
    let (certificate, key) =
        make_certificate([NODE_NAME.into()], &rcgen::PKCS_ED25519).map_err(about(path))?;
    let pem = key + &certificate;
    let save = || {
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(pem.as_bytes())?;
        file.sync_all()
    };
    save().map_err(|cause| Error::Cluster(format!("cannot create {}: {cause}", path.display())))
}

pub(super) fn load(path: &Path) -> Result<(TlsAcceptor, TlsConnector), Error> {
    let text = std::fs::read_to_string(path).map_err(about(path))?;
    both_sides(text.trim_start_matches('\u{feff}').as_bytes())
        .map_err(|problem| about(path)(format!("it is not a key from `reentry cluster key` ({problem})")))
}

fn both_sides(pem: &[u8]) -> Result<(TlsAcceptor, TlsConnector), Box<dyn std::error::Error>> {
    let (certificate, key) = (CertificateDer::from_pem_slice(pem)?, PrivateKeyDer::from_pem_slice(pem)?);
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone())?;
    let roots = Arc::new(roots);
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider()).build()?;
    let server = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![certificate.clone()], key.clone_key())?;
    let client = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![certificate], key)?;
    Ok((Arc::new(server).into(), Arc::new(client).into()))
}
