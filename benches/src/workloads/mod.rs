mod amqp;
mod classic;
mod disk;
mod native;
mod redrive;
mod stock;

use anyhow::Result;
use clap::ValueEnum;

use crate::Options;
use crate::load::Bodies;
use crate::report::Measurement;
use crate::servers::{Role, Server};

#[derive(Clone, Copy, ValueEnum)]
pub enum Workload {
    /// The limit of the disk: write + fdatasync of 1,024 bodies at a time, to a fallocated file
    Disk,
    /// reentry.v1: acknowledged sends, 4,096 in flight; then consuming and acking them
    Pipelined,
    /// reentry.v1: oneway sends, timed to the end of a flush
    Oneway,
    /// The limit of unary gRPC: 256 sends in flight to a server that does nothing
    DoNothing,
    /// Stock gRPC: 256 sends in flight; then receiving them and acking each
    Unary,
    /// The classic protocol: async sends, 1,024 in flight; then pulling them
    Classic,
    /// The classic protocol: oneway sends, timed until all are stored
    ClassicOneway,
    /// AMQP: confirmed publishes, 1,024 in flight; then consuming and acking them
    Amqp,
    /// The disk, with one body at a time
    DiskSingle,
    /// The server that does nothing, with one send at a time
    DoNothingSingle,
    /// reentry.v1: one send at a time
    Single,
    /// reentry.v1: sends at --rate
    PipelinedPaced,
    /// Stock gRPC: sends at --rate
    UnaryPaced,
    /// Messages at --rate, each of which fails once; the latency is how late its retry comes
    Retries,
    /// With --dead-letters in a group: its first page, a lookup by id, and a redrive of all
    Redrive,
}

/// One workload's run against one server.
struct Trial<'a> {
    name: String,
    options: &'a Options,
    server: &'a Server,
    topic: String,
    bodies: Bodies,
    /// How many oneway messages another broker is known to have dropped.
    dropped: u64,
}

impl Workload {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    pub async fn run(self, options: &Options) -> Result<Vec<Measurement>> {
        let (name, bodies) = (self.name(), Bodies::new(options.size.as_u64() as usize));
        let role = match self {
            Self::Disk => return Ok(vec![disk::measure(&name, options, bodies, 1024)?]),
            Self::DiskSingle => return Ok(vec![disk::measure(&name, options, bodies, 1)?]),
            Self::DoNothing | Self::DoNothingSingle => Role::DoNothing,
            _ => Role::Broker,
        };
        let server = &Server::start(role, options)?;
        let mut trial = Trial {
            name,
            options,
            server,
            topic: format!("bench-{:08x}", fastrand::u32(..)),
            bodies,
            dropped: 0,
        };
        let rate = matches!(self, Self::PipelinedPaced | Self::UnaryPaced).then_some(options.rate);
        let (sent, consumed) = match self {
            Self::Pipelined | Self::PipelinedPaced => {
                (trial.pipeline(4096, rate).await?, trial.consume().await?)
            }
            Self::Single => (trial.pipeline(1, None).await?, trial.consume().await?),
            Self::Oneway => (trial.oneway().await?, trial.consume().await?),
            Self::Unary | Self::UnaryPaced => (trial.unary(256, rate).await?, trial.receive().await?),
            Self::Classic => (trial.classic_async(1024).await?, trial.pull().await?),
            Self::ClassicOneway => (trial.classic_oneway().await?, trial.pull().await?),
            Self::Amqp => (trial.amqp_publish(1024).await?, trial.amqp_consume().await?),
            Self::Redrive => return trial.redrive().await,
            Self::DoNothing => return Ok(vec![trial.unary(256, None).await?]),
            Self::DoNothingSingle => return Ok(vec![trial.unary(1, None).await?]),
            Self::Retries => return Ok(vec![trial.retries().await?]),
            Self::Disk | Self::DiskSingle => unreachable!("they need no server"),
        };
        // Every workload is consumed to check it, but only a large backlog says anything of speed.
        Ok(if matches!(self, Self::Pipelined | Self::Unary | Self::Classic | Self::Amqp) {
            vec![sent, consumed]
        } else {
            vec![sent]
        })
    }
}
