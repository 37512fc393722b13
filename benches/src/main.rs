//! `reentry-bench`: puts load on a broker, checks that it all arrived, and measures in the same
//! run the two things that no broker here can beat: the disk, and a gRPC server that does nothing.

mod bodies;
mod bounds;
mod content;
mod driver;
mod feature;
mod load;
mod report;
mod servers;
mod wires;
mod workloads;

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::{Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use bodies::Bodies;
use content::{Content, SMALLEST_BODY};
use feature::Feature;
use report::Measurement;
use servers::{Role, Tuning};
use workloads::Workload;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Puts load on a broker and checks that all of it arrived.
#[derive(Parser)]
#[command(name = "reentry-bench", version, args_conflicts_with_subcommands = true)]
struct Options {
    #[command(subcommand)]
    command: Option<Command>,
    /// What to measure [default: all]
    workloads: Vec<Workload>,
    /// The size of a body
    #[arg(long, default_value = "1KiB", global = true)]
    size: ByteSize,
    /// What the bodies are
    #[arg(long, default_value = "json")]
    bodies: Content,
    /// What the messages of pipelined, unary and classic use
    #[arg(long, default_value = "plain")]
    feature: Feature,
    /// Consume while sending, and count the time until all has arrived. The senders wait for the consumer
    #[arg(long)]
    sustained: bool,
    /// How long each workload sends
    #[arg(long, default_value_t = 3.0)]
    seconds: f64,
    /// How often to run them all. Runs take turns, and the median of each is shown
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Messages a second, for the paced workloads and for retries
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// How many messages, for the workloads that do not go by time
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1..))]
    messages: u32,
    /// How many topics, groups or connections, in place of those workloads' own numbers
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    many: Option<u32>,
    /// Where to put data, which decides the disk [default: the temporary directory]
    #[arg(long, global = true)]
    dir: Option<PathBuf>,
    /// Measure the broker at this gRPC address, not a new one for each workload
    #[arg(long, value_name = "HOST:PORT")]
    server: Option<String>,
    /// The same for the classic workloads: a broker's own port, such as 127.0.0.1:10911
    #[arg(long, value_name = "HOST:PORT")]
    classic_server: Option<String>,
    /// The same for the AMQP workload, such as 127.0.0.1:5672
    #[arg(long, value_name = "HOST:PORT")]
    amqp_server: Option<String>,
    /// The same for the NATS workload, such as 127.0.0.1:4222
    #[arg(long, value_name = "HOST:PORT")]
    nats_server: Option<String>,
    /// An empty stream that the NATS workload uses, in place of making one with one replica
    #[arg(long, value_name = "NAME")]
    nats_stream: Option<String>,
    /// The size at which a stream that the NATS workload makes drops its oldest messages
    #[arg(long, value_name = "SIZE")]
    nats_max_size: Option<ByteSize>,
    /// That broker's process, for its CPU and memory. If it is repeated, they are added up
    #[arg(long = "pid", value_name = "PID")]
    pids: Vec<u32>,
    /// Also write every run to this file, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Be a server that the benchmark starts
    #[arg(long, hide = true)]
    serve: Option<Role>,
    #[command(flatten)]
    tuning: Tuning,
}

#[derive(Subcommand)]
enum Command {
    /// Measure how long very large jobs make another client wait, and what idle things cost
    Bounds(bounds::Bounds),
    /// Print bodies, one on each line, for the load of another program
    Bodies { content: Content, count: u64 },
    /// Drive Reentry's client by requests on standard input, for scripts/compare-cluster
    #[command(hide = true)]
    Drive { address: String },
}

impl Options {
    fn duration(&self) -> Duration {
        Duration::from_secs_f64(self.seconds)
    }

    fn scratch(&self) -> Result<tempfile::TempDir> {
        let parent = self.dir.clone().unwrap_or_else(std::env::temp_dir);
        tempfile::tempdir_in(&parent)
            .with_context(|| format!("cannot make a directory in {}", parent.display()))
    }
}

fn print_bodies(bodies: &Bodies, count: u64) -> Result<()> {
    let mut output = BufWriter::new(std::io::stdout().lock());
    for _ in 0..count {
        output.write_all(&bodies.make())?;
        output.write_all(b"\n")?;
    }
    Ok(output.flush()?)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let most_files = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files });
    if let Some(role) = options.serve {
        return tokio::runtime::Runtime::new()?.block_on(role.serve(options.dir, options.tuning));
    }
    anyhow::ensure!(options.seconds > 0.0 && options.seconds < 1e6, "--seconds must be above 0");
    anyhow::ensure!(options.size.as_u64() >= SMALLEST_BODY, "--size must be {SMALLEST_BODY} bytes or more");
    if let Some(Command::Bodies { content, count }) = options.command {
        return print_bodies(&Bodies::new(content, options.size.as_u64() as usize), count);
    }
    if let Some(Command::Bounds(bounds)) = &options.command {
        return bounds.run(&options);
    }
    let runtime = load::runtime()?;
    if let Some(Command::Drive { address }) = &options.command {
        return runtime.block_on(driver::serve(address));
    }
    let workloads = if options.workloads.is_empty() { Workload::usual() } else { options.workloads.clone() };
    let mut measurements: Vec<Measurement> = Vec::new();
    for run in 1..=options.runs {
        for workload in &workloads {
            eprintln!("run {run} of {}: {}", options.runs, workload.name());
            measurements.extend(runtime.block_on(workload.run(&options)).with_context(|| workload.name())?);
        }
    }
    println!("{}", report::table(&measurements));
    if let Some(path) = &options.json {
        std::fs::write(path, serde_json::to_string_pretty(&report::json(&measurements))?)?;
    }
    Ok(())
}
