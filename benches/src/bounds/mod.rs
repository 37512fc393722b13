//! Very large jobs beside a client that has nothing to do with them, and the cost of idle things.

mod backlogs;
mod bindings;
mod bystander;
mod consumers;
mod history;
mod memory;
mod stage;
mod tables;
mod topics;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::{Options, load};
use backlogs::Undoing;
use consumers::Protocol;
use stage::{Cost, Stage};
use tables::{Comparison, Stall};

/// How long a job may take.
const LONGEST_JOB: Duration = Duration::from_mins(10);
/// The topic, the group and the AMQP queue of a job.
const NAME: &str = "work";

#[derive(Args)]
pub struct Bounds {
    /// What to measure [default: all]
    workloads: Vec<Workload>,
    /// Multiply every size by this
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// How long to measure an idle broker, and each side of a comparison
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    /// A message that has gone 172,800 times through a reject and a TTL queue comes of age
    LongHistory,
    /// 20,000 AMQP consumers join one queue, share 2,000 messages, and leave
    ManyConsumers,
    /// 20,000 publishes against 1,000,000 wildcard bindings
    ManyBindings,
    /// A filter of 650 CONTAINS terms passes over 200,000 messages with a property of 8 KB
    CostlyFilter,
    /// Deleting a group that has 10,000,000 retries
    DeleteGroup,
    /// Deleting a topic that has 10,000,000 retries
    DeleteTopic,
    /// Resetting a group that has 10,000,000 retries
    ResetGroup,
    /// Purging an AMQP queue in which 20,000,000 messages wait behind one of their message group
    PurgeFifo,
    /// A checkpoint with 999,000 topics
    Checkpoint,
    /// Consuming 2,000,000 messages of 1 KiB that are not in the page cache
    ColdBacklog,
    /// The CPU for a message with 10,000 idle AMQP consumers, against one
    IdleAmqp,
    /// The same with stock gRPC
    IdleGrpc,
    /// The same with classic pops
    IdlePop,
    /// The same with classic pulls. All but one of them wait on other queues of the topic
    IdlePull,
    /// The same with Reentry's client
    IdleClient,
    /// The CPU for a publish with 1,000,000 wildcard bindings, against one
    IdleBindings,
}

impl Workload {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    fn size(self) -> u64 {
        match self {
            Self::LongHistory => 172_800,
            Self::ManyConsumers => 20_000,
            Self::ManyBindings | Self::IdleBindings => 1_000_000,
            Self::CostlyFilter => 200_000,
            Self::DeleteGroup | Self::DeleteTopic | Self::ResetGroup => 10_000_000,
            Self::PurgeFifo => 20_000_000,
            Self::Checkpoint => 999_000,
            Self::ColdBacklog => 2_000_000,
            Self::IdleAmqp | Self::IdleGrpc | Self::IdlePop | Self::IdlePull | Self::IdleClient => 10_000,
        }
    }

    async fn measure(self, stage: &mut Stage, size: u64) -> Result<Figure> {
        Ok(match self {
            Self::LongHistory => Figure::Job(stage.long_history(size).await?),
            Self::ManyConsumers => Figure::Job(stage.many_consumers(size).await?),
            Self::ManyBindings => Figure::Job(stage.many_bindings(size).await?),
            Self::CostlyFilter => Figure::Job(stage.costly_filter(size).await?),
            Self::DeleteGroup => Figure::Job(stage.undo_retries(Undoing::DeleteGroup, size).await?),
            Self::DeleteTopic => Figure::Job(stage.undo_retries(Undoing::DeleteTopic, size).await?),
            Self::ResetGroup => Figure::Job(stage.undo_retries(Undoing::ResetGroup, size).await?),
            Self::PurgeFifo => Figure::Job(stage.purge_fifo(size).await?),
            Self::Checkpoint => Figure::Job(stage.checkpoint(size).await?),
            Self::ColdBacklog => Figure::Job(stage.cold_backlog(size).await?),
            Self::IdleAmqp => Figure::CpuForEach(stage.idle_consumers(Protocol::Amqp, size).await?),
            Self::IdleGrpc => Figure::CpuForEach(stage.idle_consumers(Protocol::Grpc, size).await?),
            Self::IdlePop => Figure::CpuForEach(stage.idle_consumers(Protocol::Pop, size).await?),
            Self::IdlePull => Figure::CpuForEach(stage.idle_consumers(Protocol::Pull, size).await?),
            Self::IdleClient => Figure::CpuForEach(stage.idle_consumers(Protocol::Client, size).await?),
            Self::IdleBindings => Figure::CpuForEach(stage.idle_bindings(size).await?),
        })
    }
}

enum Figure {
    Job(Cost),
    /// The broker's CPU time for one message.
    CpuForEach(Duration),
}

#[derive(Default)]
struct Rows {
    stalls: Vec<Stall>,
    comparisons: Vec<Comparison>,
}

impl Bounds {
    /// Goes on after a workload that fails, and fails at the end.
    pub fn run(&self, options: &Options) -> Result<()> {
        ensure!(self.scale > 0.0 && self.scale <= 100.0, "--scale must be above 0, and 100 at most");
        ensure!(self.seconds > 0.0 && self.seconds < 1e6, "--seconds must be above 0");
        let workloads = if self.workloads.is_empty() { Workload::value_variants() } else { &self.workloads };
        let mut rows = Rows::default();
        let mut failed = Vec::new();
        for &workload in workloads {
            if let Err(error) = self.add_row(&mut rows, workload, options) {
                eprintln!("{}: {error:#}", workload.name());
                failed.push(workload.name());
            }
        }
        if !rows.stalls.is_empty() {
            println!("{}\n", tables::of_stalls(&rows.stalls));
        }
        if !rows.comparisons.is_empty() {
            println!("{}", tables::of_comparisons(&rows.comparisons));
        }
        ensure!(failed.is_empty(), "these failed: {}", failed.join(", "));
        Ok(())
    }

    fn add_row(&self, rows: &mut Rows, workload: Workload, options: &Options) -> Result<()> {
        let name = workload.name();
        let size = ((workload.size() as f64 * self.scale) as u64).max(10);
        let measure = |size| {
            // The runtime goes first, and takes with it every client that is still connected.
            let mut stage =
                Stage::new(options.scratch()?, Duration::from_secs_f64(self.seconds), self.scale)?;
            let runtime = load::runtime()?;
            runtime.block_on(workload.measure(&mut stage, size))
        };
        match measure(size)? {
            Figure::Job(whole) => {
                let Figure::Job(tenth) = measure(size / 10)? else { unreachable!("it is a job at any size") };
                let stall = Stall { name, size, whole, tenth };
                eprintln!("{}", stall.cells().join(" | "));
                rows.stalls.push(stall);
            }
            Figure::CpuForEach(many) => {
                let Figure::CpuForEach(one) = measure(1)? else { unreachable!("it is no job at any size") };
                let comparison = Comparison { name, size, many, one };
                eprintln!("{}", comparison.cells().join(" | "));
                rows.comparisons.push(comparison);
            }
        }
        Ok(())
    }
}
