//! The broker's certificate: the operator's, or one that it makes and keeps for itself.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::{Error, Settings, TlsFiles};

fn about<E: Display>(path: &Path) -> impl Fn(E) -> Error {
    move |problem| Error::Tls(format!("{}: {problem}", path.display()))
}

pub(crate) fn load(settings: &Settings) -> Result<ServerConfig, Error> {
    let TlsFiles { certificate, key } = settings.tls.clone().map_or_else(|| self_signed(settings), Ok)?;
    let chain = CertificateDer::pem_file_iter(&certificate)
        .and_then(Iterator::collect)
        .map_err(about(&certificate))?;
    let key = PrivateKeyDer::from_pem_file(&key).map_err(about(&key))?;
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds quickly with a C compiler alone"
    )]
    let provider = rustls::crypto::ring::default_provider();
    ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(about(&certificate))
}

/// It is kept, so that a client can be told to trust it once.
fn self_signed(settings: &Settings) -> Result<TlsFiles, Error> {
    let files = TlsFiles {
        certificate: settings.data_dir.join("self-signed.crt"),
        key: settings.data_dir.join("self-signed.key"),
    };
    if !files.certificate.exists() || !files.key.exists() {
        let names = ["localhost".into(), "127.0.0.1".into(), "::1".into(), settings.bind.to_string()];
        let made = rcgen::generate_simple_self_signed(names).map_err(about(&files.certificate))?;
        save(&files.key, &made.signing_key.serialize_pem(), 0o600)?;
        save(&files.certificate, &made.cert.pem(), 0o644)?;
    }
    Ok(files)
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
