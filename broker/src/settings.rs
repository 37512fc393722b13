mod cluster;
mod network;
mod secrets;
mod user;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use reentry_engine::{Config, Flush};
use tonic::codegen::http::uri::Authority;

pub use cluster::ClusterSettings;
pub(crate) use cluster::host_and_port;
pub use network::Network;
pub use user::User;

use crate::error::Error;

const SEGMENT_SIZES: std::ops::RangeInclusive<usize> = 1 << 20..=2 << 30;
const LEAST_MAX_DISK: u64 = 16 << 20;
const LEAST_MAX_BUFFER_MEMORY: usize = 1 << 20;

/// All that a broker can be told. `docs/configuration.md` describes each setting.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where it keeps its log.
    pub data_dir: PathBuf,
    /// The address on which it listens. Beside 127.0.0.1 or 0.0.0.0 it listens on `::1`, if the machine has that.
    pub bind: IpAddr,
    /// Whether it may listen beyond this machine with no users, and so let anyone in.
    pub allow_anonymous: bool,
    /// Who may connect, by name. With none, anyone may do anything.
    pub users: BTreeMap<String, User>,
    /// The port for gRPC. Here and below, 0 takes a free one and `None` turns it off.
    pub grpc_port: Option<u16>,
    /// The name server's port, for classic clients. It is off if `classic_port` is.
    pub namesrv_port: Option<u16>,
    /// The broker's port for classic clients. Unless it is 0, the VIP port is the one two below.
    pub classic_port: Option<u16>,
    /// The port for AMQP 0-9-1.
    pub amqp_port: Option<u16>,
    /// The AMQP virtual hosts, beside `/` and those that users name.
    pub amqp_vhosts: Vec<String>,
    /// The port for the JSON API, metrics and the console.
    pub http_port: Option<u16>,
    /// The names by which that may be reached, beside `localhost` and any address.
    pub http_hosts: Vec<String>,
    /// The most connections, on all ports together.
    pub max_connections: usize,
    /// The most long polls that wait at once.
    pub max_waiting_polls: usize,
    /// The most bytes in the buffers of all connections together.
    pub max_buffer_memory: usize,
    /// How long a new connection has for TLS and its protocol's greeting, and for a request before it has signed in.
    pub handshake_time: Duration,
    /// Where classic clients are told that the broker is, if not where they reached it.
    pub advertise: Option<Advertise>,
    /// The balancers. Each connection from one of them must begin with a PROXY header, which names its client.
    pub proxy_protocol_from: Vec<Network>,
    /// The operator's certificate. Without one, it makes a self-signed one in the data directory.
    pub tls: Option<TlsFiles>,
    /// Its place in a cluster. Without one, it is alone.
    pub cluster: Option<ClusterSettings>,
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
            amqp_port: Some(5672),
            amqp_vhosts: vec![reentry_engine::amqp::DEFAULT_HOST.into()],
            http_port: Some(8082),
            http_hosts: Vec::new(),
            users: BTreeMap::new(),
            max_connections: 65_536,
            max_waiting_polls: 262_144,
            max_buffer_memory: 256 << 20,
            handshake_time: Duration::from_secs(10),
            advertise: None,
            proxy_protocol_from: Vec::new(),
            tls: None,
            cluster: None,
            engine: Config::default(),
        }
    }
}

fn illegal(problem: String) -> Error {
    reentry_engine::Refusal::IllegalSetting.because(problem).into()
}

impl Settings {
    /// The defaults, but on whatever ports are free, as a test wants them.
    pub fn on_free_ports(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            data_dir: data_dir.into(),
            grpc_port: Some(0),
            namesrv_port: Some(0),
            classic_port: Some(0),
            amqp_port: Some(0),
            http_port: Some(0),
            ..Self::default()
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if !self.bind.is_loopback() && !self.allow_anonymous && self.users.is_empty() {
            return Err(Error::OpenToAll(self.bind));
        }
        let store = &self.engine.store;
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_graphic() && !"/,:".contains(c));
        let mut hosts = self.users.values().flat_map(|user| &user.vhosts).flatten().chain(&self.amqp_vhosts);
        let problem = if !SEGMENT_SIZES.contains(&store.segment_size) {
            format!("segment_size must be from 1MiB to 2GiB, not {} bytes", store.segment_size)
        } else if store.max_bytes.is_some_and(|most| most < LEAST_MAX_DISK) {
            "max_disk must be 16MiB or more".into()
        } else if self.max_buffer_memory < LEAST_MAX_BUFFER_MEMORY {
            "max_buffer_memory must be 1MiB or more".into()
        } else if self.allow_anonymous && !self.users.is_empty() {
            "allow_anonymous is for a broker without users: remove one or the other".into()
        } else if let Some(name) = self.users.keys().find(|name| !is_name(name)) {
            format!("the user name {name:?} may have only visible ASCII characters, and none of / , :")
        } else if let Some(host) = hosts.find(|host| host.is_empty() || host.contains(char::is_control)) {
            format!("{host:?} is no name for a virtual host")
        } else if self.cluster.is_some() && self.engine.flush == Flush::Async {
            "flush = async is for a lone broker: a cluster syncs every write".into()
        } else if let Some(problem) = self.cluster.as_ref().and_then(ClusterSettings::problem) {
            problem
        } else {
            return Ok(self.engine.check()?);
        };
        Err(illegal(problem))
    }

    /// Gives each user the secret from its `secret_file`, and refuses a secret that is of no use.
    pub(crate) fn load_secrets(&mut self) -> Result<(), Error> {
        for (name, user) in &mut self.users {
            user.secret = secrets::secret_of(name, user).map_err(illegal)?;
        }
        Ok(())
    }
}
