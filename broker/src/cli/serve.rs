//! `reentry serve`, and its settings: flags, then variables, then the file.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};
use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use reentry::{Broker, Flush, Settings, TlsFiles};
use serde::Deserialize;

use super::units::{Lapse, Lapses};
use super::{cannot_read, interruption, output};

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

/// A port's number, or none for `off`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Port(Option<u16>);

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = (text != "off").then(|| text.parse()).transpose();
        number.map(Self).map_err(|_| format!("{text:?} is neither a port nor off"))
    }
}

impl TryFrom<toml::Value> for Port {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        value
            .as_integer()
            .map_or(value.as_str().unwrap_or(value.type_str()).into(), |number| number.to_string())
            .parse()
    }
}

#[derive(Args, Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    /// Where the log is kept [default: reentry-data]
    #[arg(long, env = "REENTRY_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, env = "REENTRY_BIND", value_name = "IP")]
    bind: Option<IpAddr>,
    /// Listen beyond this machine though anyone there can get in
    #[arg(long, env = "REENTRY_ALLOW_ANONYMOUS", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    allow_anonymous: Option<bool>,
    /// The port for gRPC. For any port, 0 takes a free one, and off is none [default: 8081]
    #[arg(long, env = "REENTRY_GRPC_PORT", value_name = "PORT")]
    grpc_port: Option<Port>,
    /// The name server's port, for classic clients [default: 9876]
    #[arg(long, env = "REENTRY_NAMESRV_PORT", value_name = "PORT")]
    namesrv_port: Option<Port>,
    /// The broker's port for classic clients; the VIP port is two below [default: 10911]
    #[arg(long, env = "REENTRY_CLASSIC_PORT", value_name = "PORT")]
    classic_port: Option<Port>,
    /// Where classic clients are told that the broker is [default: where they reached it]
    #[arg(long, env = "REENTRY_ADVERTISE", value_name = "HOST[:PORT]")]
    advertise: Option<String>,
    /// Acknowledge once on disk, or at once and sync within 500 ms [default: sync]
    #[arg(long, env = "REENTRY_FLUSH")]
    flush: Option<FlushMode>,
    /// The delays of levels 1, 2, ...; retries start at level 3 [default: "1s 5s 10s 30s 1m 2m ... 2h"]
    #[arg(long, env = "REENTRY_DELAY_LEVELS", value_name = "TIMES")]
    delay_levels: Option<Lapses>,
    /// How often a message comes back before it is a dead letter [default: 16]
    #[arg(long, env = "REENTRY_MAX_RECONSUME_TIMES", value_name = "N")]
    max_reconsume_times: Option<u32>,
    /// How far ahead a message may be timed [default: 366d]
    #[arg(long, env = "REENTRY_MAX_DELAY", value_name = "TIME")]
    max_delay: Option<Lapse>,
    /// Make a topic on first use [default: true]
    #[arg(long, env = "REENTRY_AUTO_CREATE_TOPICS", value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    auto_create_topics: Option<bool>,
    /// How many queues a new topic has [default: 8]
    #[arg(long, env = "REENTRY_DEFAULT_QUEUES", value_name = "N")]
    default_queues: Option<u32>,
    /// The size of each file of the log [default: 128MiB]
    #[arg(long, env = "REENTRY_SEGMENT_SIZE", value_name = "SIZE")]
    segment_size: Option<ByteSize>,
    /// The certificate chain for TLS, in PEM [default: a self-signed one]
    #[arg(long, env = "REENTRY_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, env = "REENTRY_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl Options {
    fn settings(self) -> Result<Settings> {
        let path = self.config.unwrap_or_default();
        let text =
            if path.as_os_str().is_empty() { Ok(String::new()) } else { std::fs::read_to_string(&path) };
        let file: Given = toml::from_str(&text.with_context(|| cannot_read(&path))?)
            .with_context(|| path.display().to_string())?;
        let (given, mut settings) = (self.given, Settings::default());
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
        if settings.grpc_port.or(settings.classic_port).is_none() {
            bail!("grpc_port and classic_port are both off, so no client could connect");
        }
        let advertise = given.advertise.or(file.advertise).map(|text| text.parse()).transpose();
        settings.advertise = advertise.map_err(|problem| anyhow!("advertise: {problem}"))?;
        let engine = &mut settings.engine;
        set!(engine.flush, flush, |mode| if matches!(mode, FlushMode::Sync) {
            Flush::Sync
        } else {
            Flush::Async
        });
        set!(engine.delay_levels, delay_levels, |levels| levels.0);
        set!(engine.max_reconsume_times, max_reconsume_times);
        set!(engine.max_delay, max_delay, |delay| delay.0);
        set!(engine.auto_create_topics, auto_create_topics);
        set!(engine.default_queues, default_queues);
        set!(engine.store.segment_size, segment_size, |size| size.as_u64().try_into().unwrap_or(usize::MAX));
        settings.tls = match (given.tls_cert.or(file.tls_cert), given.tls_key.or(file.tls_key)) {
            (Some(certificate), Some(key)) => Some(TlsFiles { certificate, key }),
            (None, None) => None,
            _ => bail!("tls_cert and tls_key go together"),
        };
        Ok(settings)
    }
}

pub async fn run(options: Options) -> Result<()> {
    let (mut settings, interrupted) = (options.settings()?, interruption()?);
    loop {
        let broker = Broker::start(settings.clone()).await?;
        let flush = if settings.engine.flush == Flush::Sync { "sync" } else { "async" };
        let (addresses, directory) = (broker.addresses(), settings.data_dir.display());
        let named =
            [("grpc", addresses.grpc), ("namesrv", addresses.namesrv), ("classic", addresses.classic)];
        let listening: String =
            named.iter().filter_map(|(name, address)| Some(format!(" {name}={}", (*address)?))).collect();
        _ = output::print(format_args!("reentry ready:{listening} flush={flush} data_dir={directory}"));
        tokio::select! {
            () = interrupted.cancelled() => tracing::info!("stopping"),
            () = broker.failed() => {}
        }
        match broker.shutdown().await {
            Err(error) if error.is_mended_by_restart() && !interrupted.is_cancelled() => {
                tracing::warn!("{error}")
            }
            stopped => return Ok(stopped?),
        }
        let port = |address: Option<SocketAddr>| address.map(|address| address.port());
        (settings.grpc_port, settings.namesrv_port) = (port(addresses.grpc), port(addresses.namesrv));
    }
}
