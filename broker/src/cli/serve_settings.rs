//! The settings of `reentry serve`. A flag wins over a variable, and a variable wins over the file.

mod variables;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};
use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use reentry::text::units::{DurationList, TextDuration};
use reentry::{ClusterSettings, Flush, Settings, TlsFiles, User};
use serde::Deserialize;

use super::files::cannot_read;
use variables::{port_variable, warn_of_unknown_variables};

#[derive(Args)]
pub struct Options {
    /// A TOML file whose keys are these flags' names, such as data_dir
    #[arg(long, env = "REENTRY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    given: Given,
}

#[derive(Clone, Copy, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum FlushMode {
    Sync,
    Async,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Compression {
    Auto,
    None,
}

impl From<FlushMode> for Flush {
    fn from(mode: FlushMode) -> Self {
        match mode {
            FlushMode::Sync => Self::Sync,
            FlushMode::Async => Self::Async,
        }
    }
}

/// A port's number, or none for `off`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Port(Option<u16>);

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "off" {
            return Ok(Self(None));
        }
        let number = text.parse().map_err(|_| format!("{text:?} is neither a port nor off"))?;
        Ok(Self(Some(number)))
    }
}

impl TryFrom<toml::Value> for Port {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value {
            toml::Value::Integer(number) => number.to_string().parse(),
            toml::Value::String(text) => text.parse(),
            // This fails, with an error that names the type.
            other => other.type_str().parse(),
        }
    }
}

#[derive(Args, Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    /// Where the log is kept [default: reentry-data]
    #[arg(long, env = "REENTRY_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The address to listen on; :: is all of IPv4 and IPv6 [default: 127.0.0.1, and ::1 beside it]
    #[arg(long, env = "REENTRY_BIND", value_name = "IP")]
    bind: Option<IpAddr>,
    /// Listen beyond this machine with no users, though anyone there can get in
    #[arg(long, env = "REENTRY_ALLOW_ANONYMOUS", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    allow_anonymous: Option<bool>,
    /// The port for gRPC. For any port, 0 takes a free one, and off is none [default: 8081]
    #[arg(long, env = port_variable("REENTRY_GRPC_PORT"), value_name = "PORT")]
    grpc_port: Option<Port>,
    /// The name server's port, for classic clients [default: 9876]
    #[arg(long, env = port_variable("REENTRY_NAMESRV_PORT"), value_name = "PORT")]
    namesrv_port: Option<Port>,
    /// The broker's port for classic clients; the VIP port is two below [default: 10911]
    #[arg(long, env = port_variable("REENTRY_CLASSIC_PORT"), value_name = "PORT")]
    classic_port: Option<Port>,
    /// The port for AMQP 0-9-1 [default: 5672]
    #[arg(long, env = port_variable("REENTRY_AMQP_PORT"), value_name = "PORT")]
    amqp_port: Option<Port>,
    /// The AMQP virtual hosts beside /, with commas between
    #[arg(long, env = "REENTRY_AMQP_VHOSTS", value_name = "NAMES", value_delimiter = ',')]
    amqp_vhosts: Option<Vec<String>>,
    /// The port for the console, metrics and the JSON API [default: 8082]
    #[arg(long, env = port_variable("REENTRY_HTTP_PORT"), value_name = "PORT")]
    http_port: Option<Port>,
    /// Names by which that may be reached, beside localhost and addresses, with commas between
    #[arg(long, env = "REENTRY_HTTP_HOSTS", value_name = "NAMES", value_delimiter = ',')]
    http_hosts: Option<Vec<String>>,
    /// Where classic clients are told that the broker is [default: where they reached it]
    #[arg(long, env = "REENTRY_ADVERTISE", value_name = "HOST[:PORT]")]
    advertise: Option<String>,
    /// The addresses or ranges of balancers that send a PROXY header, with commas between
    #[arg(long, env = "REENTRY_PROXY_PROTOCOL_FROM", value_name = "NETWORKS", value_delimiter = ',')]
    proxy_protocol_from: Option<Vec<String>>,
    /// Acknowledge once on disk, or at once and sync within 500 ms [default: sync]
    #[arg(long, env = "REENTRY_FLUSH")]
    flush: Option<FlushMode>,
    /// Compress what shrinks before it goes to the disk, or nothing [default: auto]
    #[arg(long, env = "REENTRY_COMPRESSION")]
    compression: Option<Compression>,
    /// The delays of levels 1, 2, ...; retries start at level 3 [default: "1s 5s 10s 30s 1m 2m ... 2h"]
    #[arg(long, env = "REENTRY_DELAY_LEVELS", value_name = "TIMES")]
    delay_levels: Option<DurationList>,
    /// How often a message comes back before it is a dead letter [default: 16]
    #[arg(long, env = "REENTRY_MAX_RECONSUME_TIMES", value_name = "N")]
    max_reconsume_times: Option<u32>,
    /// How far ahead a message may be timed [default: 366d]
    #[arg(long, env = "REENTRY_MAX_DELAY", value_name = "TIME")]
    max_delay: Option<TextDuration>,
    /// Make a topic on first use [default: true]
    #[arg(long, env = "REENTRY_AUTO_CREATE_TOPICS", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    auto_create_topics: Option<bool>,
    /// How many queues a new topic has [default: 8]
    #[arg(long, env = "REENTRY_DEFAULT_QUEUES", value_name = "N")]
    default_queues: Option<u32>,
    /// The size at which a topic that is made on first use drops its oldest messages [default: none]
    #[arg(long, env = "REENTRY_DEFAULT_TOPIC_MAX_SIZE", value_name = "SIZE")]
    default_topic_max_size: Option<ByteSize>,
    /// The size of each file of the log [default: 128MiB]
    #[arg(long, env = "REENTRY_SEGMENT_SIZE", value_name = "SIZE")]
    segment_size: Option<ByteSize>,
    /// The age at which a message goes, unless it is still owed, waiting or dead [default: 72h]
    #[arg(long, env = "REENTRY_RETENTION", value_name = "TIME")]
    retention: Option<TextDuration>,
    /// The most space that the data directory takes [default: what the disk has]
    #[arg(long, env = "REENTRY_MAX_DISK", value_name = "SIZE")]
    max_disk: Option<ByteSize>,
    /// The most connections, on all ports together [default: 65536]
    #[arg(long, env = "REENTRY_MAX_CONNECTIONS", value_name = "N")]
    max_connections: Option<usize>,
    /// The most memory for the buffers of all connections together [default: 256MiB]
    #[arg(long, env = "REENTRY_MAX_BUFFER_MEMORY", value_name = "SIZE")]
    max_buffer_memory: Option<ByteSize>,
    /// The most long polls that wait at once [default: 262144]
    #[arg(long, env = "REENTRY_MAX_WAITING_POLLS", value_name = "N")]
    max_waiting_polls: Option<usize>,
    /// The most topics, with AMQP queues and lite topics [default: 1000000]
    #[arg(long, env = "REENTRY_MAX_TOPICS", value_name = "N")]
    max_topics: Option<usize>,
    /// The most groups, with AMQP queues [default: 200000]
    #[arg(long, env = "REENTRY_MAX_GROUPS", value_name = "N")]
    max_groups: Option<usize>,
    /// How long a new connection has for TLS and its greeting [default: 10s]
    #[arg(long, env = "REENTRY_HANDSHAKE_TIME", value_name = "TIME")]
    handshake_time: Option<TextDuration>,
    /// In the file only, as they have secrets.
    #[arg(skip)]
    #[serde(default)]
    users: BTreeMap<String, User>,
    /// The certificate chain for TLS, in PEM [default: a self-signed one]
    #[arg(long, env = "REENTRY_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, env = "REENTRY_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Where other nodes reach this one. Without it the broker is alone
    #[arg(long, env = "REENTRY_CLUSTER_ADDRESS", value_name = "HOST:PORT")]
    cluster_address: Option<String>,
    /// The nodes through which an empty directory joins, with commas between
    #[arg(long, env = "REENTRY_CLUSTER_PEERS", value_name = "NODES", value_delimiter = ',')]
    cluster_peers: Option<Vec<String>>,
    /// The file from `reentry cluster key`, which all nodes share
    #[arg(long, env = "REENTRY_CLUSTER_KEY", value_name = "FILE")]
    cluster_key: Option<PathBuf>,
    /// How long a leader may be silent. A failover takes up to twice this [default: 500ms]
    #[arg(long, env = "REENTRY_ELECTION_TIMEOUT", value_name = "TIME")]
    election_timeout: Option<TextDuration>,
    /// How much a new node is sent each second, beside new writes [default: 100MiB]
    #[arg(long, env = "REENTRY_CATCH_UP_RATE", value_name = "SIZE")]
    catch_up_rate: Option<ByteSize>,
    /// The time in which a node reads all of its files, to find damage and repair it [default: 7d]
    #[arg(long, env = "REENTRY_SCRUB_EVERY", value_name = "TIME")]
    scrub_every: Option<TextDuration>,
    /// A new leader keeps the last one's time if its own clock is no further from that [default: 2s]
    #[arg(long, env = "REENTRY_MAX_CLOCK_SKEW", value_name = "TIME")]
    max_clock_skew: Option<TextDuration>,
}

/// Describes an error in the file. The parser's own text quotes the line and the value, which may be a secret.
fn describe_without_value(error: &toml::de::Error, text: &str) -> anyhow::Error {
    let before_error = &text[..error.span().map_or(0, |span| span.start)];
    let line_number = before_error.split('\n').count();
    let line = before_error.rsplit('\n').next().unwrap_or_default();
    let may_be_secret = before_error.contains("users") || line.contains("secret");
    let mut problem = error.message();
    if may_be_secret && problem.starts_with("invalid") {
        // Of "invalid type: VALUE, expected TYPE", only the part after the last comma is kept.
        problem = problem.rsplit(", ").next().unwrap_or_default();
    }
    match line.split_once('=') {
        Some((key, _)) => anyhow!("line {line_number}, at {}: {problem}", key.trim()),
        None => anyhow!("line {line_number}: {problem}"),
    }
}

/// An empty path stands for no file, which gives no settings.
fn read_file(path: &Path) -> Result<Given> {
    let mut text = String::new();
    if !path.as_os_str().is_empty() {
        text = std::fs::read_to_string(path).with_context(|| cannot_read(path))?;
    }
    toml::from_str(&text)
        .map_err(|error| describe_without_value(&error, &text))
        .with_context(|| path.display().to_string())
}

fn in_memory(size: ByteSize) -> usize {
    size.as_u64().try_into().unwrap_or(usize::MAX)
}

impl Options {
    pub fn settings(self) -> Result<Settings> {
        warn_of_unknown_variables(&Self::augment_args(clap::Command::new("serve")));
        let file = read_file(&self.config.unwrap_or_default())?;
        let given = self.given;
        let mut settings = Settings::default();
        // Sets `$target` if the command line or the file has the setting `$name`.
        macro_rules! set {
            ($target:expr, $name:ident $(, $convert:expr)?) => {
                if let Some(value) = given.$name.or(file.$name)$(.map($convert))? {
                    $target = value;
                }
            };
        }
        set!(settings.data_dir, data_dir);
        set!(settings.bind, bind);
        set!(settings.allow_anonymous, allow_anonymous);
        set!(settings.grpc_port, grpc_port, |port| port.0);
        set!(settings.namesrv_port, namesrv_port, |port| port.0);
        set!(settings.classic_port, classic_port, |port| port.0);
        set!(settings.amqp_port, amqp_port, |port| port.0);
        set!(settings.http_port, http_port, |port| port.0);
        let client_ports =
            [settings.grpc_port, settings.classic_port, settings.amqp_port, settings.http_port];
        if client_ports.iter().all(Option::is_none) {
            bail!("the ports are all off, so no client could connect");
        }
        set!(settings.http_hosts, http_hosts);
        set!(settings.amqp_vhosts, amqp_vhosts);
        set!(settings.max_connections, max_connections);
        set!(settings.max_buffer_memory, max_buffer_memory, in_memory);
        set!(settings.max_waiting_polls, max_waiting_polls);
        set!(settings.handshake_time, handshake_time, |time| time.0);
        settings.users = file.users;
        if let Some(text) = given.advertise.or(file.advertise) {
            settings.advertise = Some(text.parse().map_err(|problem| anyhow!("advertise: {problem}"))?);
        }
        for text in given.proxy_protocol_from.or(file.proxy_protocol_from).unwrap_or_default() {
            let network = text.trim().parse().map_err(|problem| anyhow!("proxy_protocol_from: {problem}"))?;
            settings.proxy_protocol_from.push(network);
        }
        let engine = &mut settings.engine;
        set!(engine.flush, flush, Flush::from);
        set!(engine.store.compresses, compression, |mode| mode == Compression::Auto);
        set!(engine.delay_levels, delay_levels, |levels| levels.0);
        set!(engine.max_reconsume_times, max_reconsume_times);
        set!(engine.max_delay, max_delay, |delay| delay.0);
        set!(engine.auto_create_topics, auto_create_topics);
        set!(engine.default_queues, default_queues);
        set!(engine.default_topic_max_size, default_topic_max_size, |size| Some(size.as_u64()));
        set!(engine.retention, retention, |age| age.0);
        set!(engine.max_topics, max_topics);
        set!(engine.max_groups, max_groups);
        set!(engine.store.max_bytes, max_disk, |size| Some(size.as_u64()));
        set!(engine.store.segment_size, segment_size, in_memory);
        settings.tls = match (given.tls_cert.or(file.tls_cert), given.tls_key.or(file.tls_key)) {
            (Some(certificate), Some(key)) => Some(TlsFiles { certificate, key }),
            (None, None) => None,
            _ => bail!("tls_cert and tls_key go together"),
        };
        let peers = given.cluster_peers.or(file.cluster_peers).unwrap_or_default();
        match (given.cluster_address.or(file.cluster_address), given.cluster_key.or(file.cluster_key)) {
            (Some(address), Some(key)) => {
                let cluster = settings.cluster.insert(ClusterSettings::new(address, key));
                cluster.peers = peers.iter().map(|peer| peer.trim().into()).collect();
                set!(cluster.election_timeout, election_timeout, |time| time.0);
                set!(cluster.catch_up_rate, catch_up_rate, |size| size.as_u64());
                set!(cluster.scrub_every, scrub_every, |time| time.0);
                set!(cluster.max_clock_skew, max_clock_skew, |time| time.0);
            }
            (Some(_), None) => bail!("cluster_address needs cluster_key, a file from `reentry cluster key`"),
            (None, None) if peers.is_empty() => {}
            (None, _) => bail!("cluster_key and cluster_peers need cluster_address"),
        }
        Ok(settings)
    }
}
