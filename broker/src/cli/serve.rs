//! `reentry serve`, and its settings: flags, then variables, then the file.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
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
    /// The port for gRPC; 0 takes a free one [default: 8081]
    #[arg(long, env = "REENTRY_GRPC_PORT", value_name = "PORT")]
    grpc_port: Option<u16>,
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
        set!(settings.grpc_port, grpc_port);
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
        let (address, directory) = (broker.grpc_address(), settings.data_dir.display());
        _ = output::print(format_args!("reentry ready: grpc={address} flush={flush} data_dir={directory}"));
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
        settings.grpc_port = address.port();
    }
}
