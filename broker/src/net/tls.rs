//! The broker's certificate: the operator's, or one that it makes and keeps for itself.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{RootCertStore, ServerConfig};

use crate::{Error, Settings, TlsFiles};

pub(crate) fn about<E: Display>(path: &Path) -> impl Fn(E) -> Error {
    move |problem| Error::Tls(format!("{}: {problem}", path.display()))
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds quickly with a C compiler alone"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn load(settings: &Settings) -> Result<ServerConfig, Error> {
    let TlsFiles { certificate, key } = settings.tls.clone().map_or_else(|| self_signed(settings), Ok)?;
    let chain = CertificateDer::pem_file_iter(&certificate)
        .and_then(Iterator::collect)
        .map_err(about(&certificate))?;
    let key = PrivateKeyDer::from_pem_file(&key).map_err(about(&key))?;
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(about(&certificate))
}

/// A self-signed certificate and its key, both as PEM. With the library's own choice, P-384, a handshake
/// takes milliseconds.
pub(crate) fn make_certificate(
    names: impl Into<Vec<String>>,
    algorithm: &'static rcgen::SignatureAlgorithm,
) -> Result<(String, String), rcgen::Error> {
    let key = rcgen::KeyPair::generate_for(algorithm)?;
    let certificate = rcgen::CertificateParams::new(names)?.self_signed(&key)?;
    Ok((certificate.pem(), key.serialize_pem()))
}

/// It is kept, so that a client can be told to trust it once.
fn self_signed(settings: &Settings) -> Result<TlsFiles, Error> {
    let files = TlsFiles {
        certificate: settings.data_dir.join("self-signed.crt"),
        key: settings.data_dir.join("self-signed.key"),
    };
    if files.certificate.exists() && files.key.exists() {
        set_aside_if_damaged(&files)?;
    }
    if !files.certificate.exists() || !files.key.exists() {
        let names = ["localhost".into(), "127.0.0.1".into(), "::1".into(), settings.bind.to_string()];
        // Every client knows this curve.
        let (certificate, key) =
            make_certificate(names, &rcgen::PKCS_ECDSA_P256_SHA256).map_err(about(&files.certificate))?;
        save(&files.key, &key, 0o600)?;
        save(&files.certificate, &certificate, 0o644)?;
    }
    Ok(files)
}

fn set_aside_if_damaged(files: &TlsFiles) -> Result<(), Error> {
    let certificate = std::fs::read(&files.certificate).map_err(about(&files.certificate))?;
    let key = std::fs::read(&files.key).map_err(about(&files.key))?;
    let Err(problem) = check_self_signed(&certificate, &key) else { return Ok(()) };
    tracing::warn!(
        "{} or its key is damaged ({problem}); a new one is made, which clients that trust the old one need",
        files.certificate.display()
    );
    for path in [&files.certificate, &files.key] {
        std::fs::rename(path, path.with_added_extension("damaged")).map_err(about(path))?;
    }
    Ok(())
}

/// Checks what a client that trusts the certificate would: its signature, and that the key is its own.
fn check_self_signed(certificate: &[u8], key: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
    let certificate = CertificateDer::from_pem_slice(certificate)?;
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone())?;
    let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider()).build()?;
    verifier.verify_server_cert(&certificate, &[], &"localhost".try_into()?, &[], UnixTime::now())?;
    CertifiedKey::from_der(vec![certificate], PrivateKeyDer::from_pem_slice(key)?, &provider())?;
    Ok(())
}

fn save(path: &Path, pem: &str, mode: u32) -> Result<(), Error> {
    let draft = path.with_added_extension("new");
    let save = || {
        let mut file = File::options().write(true).create(true).truncate(true).mode(mode).open(&draft)?;
        file.write_all(pem.as_bytes())?;
        file.sync_all()?;
        std::fs::rename(&draft, path)
    };
    save().map_err(about(path))
}
