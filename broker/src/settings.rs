use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::str::FromStr;

use reentry_engine::Config;
use tonic::codegen::http::uri::Authority;

/// All that a broker can be told. `docs/configuration.md` describes each setting.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where it keeps its log.
    pub data_dir: PathBuf,
    /// The address on which it listens.
    pub bind: IpAddr,
    /// Whether it may listen beyond this machine, where it lets anyone in.
    pub allow_anonymous: bool,
    /// The port for gRPC. Here and below, 0 takes a free one and `None` turns it off.
    pub grpc_port: Option<u16>,
    /// The name server's port, for classic clients. It is off if `classic_port` is.
    pub namesrv_port: Option<u16>,
    /// The broker's port for classic clients. Unless it is 0, the VIP port is the one two below.
    pub classic_port: Option<u16>,
    /// Where classic clients are told that the broker is, if not where they reached it.
    pub advertise: Option<Advertise>,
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

/// A host and perhaps a port, read from `host`, `host:port` or `[ipv6]:port`.
#[derive(Clone, Debug, PartialEq)]
pub struct Advertise {
    pub(crate) host: String,
    pub(crate) port: Option<u16>,
}

impl Advertise {
    pub(crate) fn ip(&self) -> Option<IpAddr> {
        self.host.trim_matches(['[', ']']).parse().ok()
    }
}

impl FromStr for Advertise {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed =
            text.parse::<Authority>().ok().map(|it| Self { host: it.host().into(), port: it.port_u16() });
        let is_all_of_it =
            |it: &Self| text == it.port.map_or(it.host.clone(), |port| format!("{}:{port}", it.host));
        parsed.filter(is_all_of_it).ok_or_else(|| format!("{text:?} is not a host or host:port"))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data_dir: "reentry-data".into(),
            bind: Ipv4Addr::LOCALHOST.into(),
            allow_anonymous: false,
            grpc_port: Some(8081),
            namesrv_port: Some(9876),
            classic_port: Some(10911),
            advertise: None,
            tls: None,
            engine: Config::default(),
        }
    }
}

impl Settings {
    /// The defaults, but on whatever ports are free, as a test wants them.
    pub fn on_free_ports(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            data_dir: data_dir.into(),
            grpc_port: Some(0),
            namesrv_port: Some(0),
            classic_port: Some(0),
            ..Self::default()
        }
    }
}
