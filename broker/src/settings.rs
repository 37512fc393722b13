use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use reentry_engine::Config;

/// All that a broker can be told. `docs/configuration.md` describes each setting.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where it keeps its log.
    pub data_dir: PathBuf,
    /// The address on which it listens.
    pub bind: IpAddr,
    /// Whether it may listen beyond this machine, where it lets anyone in.
    pub allow_anonymous: bool,
    /// The port for gRPC; 0 takes a free one.
    pub grpc_port: u16,
    /// The operator's certificate. Without one, it makes a self-signed one in the data directory.
    pub tls: Option<TlsFiles>,
    /// The delivery rules and the store's sizes.
    pub engine: Config,
}

/// A certificate chain and its private key, both in PEM.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The chain, the broker's own certificate first.
    pub certificate: PathBuf,
    /// The key.
    pub key: PathBuf,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data_dir: "reentry-data".into(),
            bind: Ipv4Addr::LOCALHOST.into(),
            allow_anonymous: false,
            grpc_port: 8081,
            tls: None,
            engine: Config::default(),
        }
    }
}

impl Settings {
    /// The defaults, but on whatever ports are free, as a test wants them.
    pub fn on_free_ports(data_dir: impl Into<PathBuf>) -> Self {
        Self { data_dir: data_dir.into(), grpc_port: 0, ..Self::default() }
    }
}
