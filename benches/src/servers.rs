//! The servers under test. Each runs in a process of its own, so that its CPU and memory show.

use std::convert::Infallible;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::{Args, ValueEnum};
use reentry_proto::rocketmq::{self as mq, messaging_service_server::SERVICE_NAME};
use tonic::codegen::{BoxFuture, Service, http};
use tonic::transport::server::TcpIncoming;

use crate::Options;

#[derive(Clone, Copy, ValueEnum)]
pub enum Role {
    /// The broker, with its default settings.
    Broker,
    /// A gRPC server that decodes a send and says OK.
    DoNothing,
}

/// How a broker that the benchmark starts differs from the default one.
#[derive(Args, Clone, Copy, Default)]
pub struct Tuning {
    #[arg(long, hide = true)]
    pub async_flush: bool,
    #[arg(long, hide = true)]
    pub retention_seconds: Option<u64>,
    #[arg(long, hide = true)]
    pub checkpoint_bytes: Option<u64>,
}

impl Tuning {
    fn flags(self) -> impl Iterator<Item = String> {
        let flags = [
            self.async_flush.then(|| "--async-flush".into()),
            self.retention_seconds.map(|seconds| format!("--retention-seconds={seconds}")),
            self.checkpoint_bytes.map(|bytes| format!("--checkpoint-bytes={bytes}")),
        ];
        flags.into_iter().flatten()
    }

    fn apply(self, config: &mut reentry::Config) {
        if self.async_flush {
            config.flush = reentry::Flush::Async;
        }
        if let Some(seconds) = self.retention_seconds {
            config.retention = Duration::from_secs(seconds);
        }
        if let Some(bytes) = self.checkpoint_bytes {
            config.store.checkpoint_bytes = bytes;
        }
    }
}

impl Role {
    /// Prints its addresses, and serves until its standard input ends.
    pub async fn serve(self, directory: Option<PathBuf>, tuning: Tuning) -> Result<()> {
        let parent_is_done = tokio::task::spawn_blocking(|| std::io::stdin().read(&mut [0]));
        match self {
            Self::Broker => {
                let mut settings =
                    reentry::Settings::on_free_ports(directory.context("a broker needs --dir")?);
                tuning.apply(&mut settings.engine);
                let broker = reentry::Broker::start(settings).await?;
                let others = broker.addresses().classic.zip(broker.addresses().amqp);
                let (classic, amqp) = others.context("they are on by default")?;
                println!("{} {classic} {amqp}", broker.grpc_address());
                parent_is_done.await??;
                broker.shutdown().await?;
            }
            Self::DoNothing => {
                let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?.with_nodelay(Some(true));
                println!("{}", incoming.local_addr()?);
                tokio::spawn(reentry::server_builder().add_service(DoNothing).serve_with_incoming(incoming));
                parent_is_done.await??;
            }
        }
        Ok(())
    }
}

#[derive(Clone)]
struct DoNothing;

impl tonic::server::NamedService for DoNothing {
    const NAME: &str = SERVICE_NAME;
}

impl tonic::server::UnaryService<mq::SendMessageRequest> for DoNothing {
    type Response = mq::SendMessageResponse;
    type Future = std::future::Ready<Result<tonic::Response<Self::Response>, tonic::Status>>;

    fn call(&mut self, _: tonic::Request<mq::SendMessageRequest>) -> Self::Future {
        let status = Some(mq::Status { code: mq::Code::Ok.into(), message: String::new() });
        std::future::ready(Ok(mq::SendMessageResponse { status, entries: Vec::new() }.into()))
    }
}

impl Service<http::Request<tonic::body::Body>> for DoNothing {
    type Response = http::Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        Box::pin(async {
            Ok(tonic::server::Grpc::new(tonic_prost::ProstCodec::default()).unary(Self, request).await)
        })
    }
}

pub struct Server {
    grpc: Option<String>,
    classic: Option<String>,
    amqp: Option<String>,
    pids: Vec<u32>,
    process: Option<Child>,
    /// Its directory, unless the caller keeps that.
    directory: Option<tempfile::TempDir>,
}

/// What a server has used so far. It is known only on Linux.
#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu: Duration,
    /// Without the mapped log, which is the kernel's to reclaim.
    pub anonymous_bytes: u64,
    /// What it has had the kernel write to the disk.
    pub written_bytes: u64,
}

impl Usage {
    fn of_process(pid: u32) -> Option<Self> {
        let read = |file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
        let stat = read("stat")?;
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: u64 = user_and_system.flat_map(str::parse::<u64>).sum();
        let field =
            |file, name| read(file)?.split_once(name)?.1.split_whitespace().next()?.parse::<u64>().ok();
        let (kibibytes, written_bytes) =
            (field("status", "RssAnon:")?, field("io", "write_bytes:").unwrap_or(0));
        let cpu = Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32;
        // Ticks are coarse, and the threads' exact times lack those that have ended. Neither is too high.
        let cpu = cpu.max(Self::cpu_of_live_threads(pid).unwrap_or_default());
        Some(Self { cpu, anonymous_bytes: kibibytes << 10, written_bytes })
    }

    fn cpu_of_live_threads(pid: u32) -> Option<Duration> {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).ok()?;
        let nanoseconds = threads.flatten().filter_map(|thread| {
            let statistics = std::fs::read_to_string(thread.path().join("schedstat")).ok()?;
            statistics.split(' ').next()?.parse::<u64>().ok()
        });
        Some(Duration::from_nanos(nanoseconds.sum()))
    }

    fn plus(self, other: Self) -> Self {
        Self {
            cpu: self.cpu + other.cpu,
            anonymous_bytes: self.anonymous_bytes + other.anonymous_bytes,
            written_bytes: self.written_bytes + other.written_bytes,
        }
    }
}

impl Server {
    pub fn start(role: Role, options: &Options) -> Result<Self> {
        let (grpc, classic, amqp) =
            (options.server.clone(), options.classic_server.clone(), options.amqp_server.clone());
        if matches!(role, Role::Broker)
            && (grpc.is_some() || classic.is_some() || amqp.is_some() || options.nats_server.is_some())
        {
            let pids = options.pids.clone();
            return Ok(Self { grpc, classic, amqp, pids, process: None, directory: None });
        }
        let directory = options.scratch()?;
        let mut server = Self::start_in(directory.path(), role, Tuning::default())?;
        server.directory = Some(directory);
        Ok(server)
    }

    pub fn start_in(directory: &Path, role: Role, tuning: Tuning) -> Result<Self> {
        let role = role.to_possible_value().context("a role has a name")?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--serve", role.get_name(), "--dir"]).arg(directory).args(tuning.flags());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let line = child.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        let line = line.context("the server did not start")??;
        let mut addresses = line.split(' ').map(String::from);
        Ok(Self {
            grpc: addresses.next(),
            classic: addresses.next(),
            amqp: addresses.next(),
            pids: vec![child.id()],
            process: Some(child),
            directory: None,
        })
    }

    pub fn grpc_address(&self) -> Result<&str> {
        self.grpc.as_deref().context("this workload needs --server")
    }

    pub fn classic_address(&self) -> Result<&str> {
        self.classic.as_deref().context("this workload needs --classic-server")
    }

    pub fn amqp_address(&self) -> Result<&str> {
        self.amqp.as_deref().context("this workload needs --amqp-server")
    }

    /// The sum over its processes.
    pub fn usage(&self) -> Option<Usage> {
        let usages: Option<Vec<Usage>> = self.pids.iter().copied().map(Usage::of_process).collect();
        usages?.into_iter().reduce(Usage::plus)
    }

    /// Waits until the process has ended.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            // Waiting closes its standard input, on which it stops.
            _ = process.wait();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}
