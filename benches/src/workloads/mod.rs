mod amqp;
mod classic;
mod disk;
mod growth;
mod native;
mod nats;
mod redrive;
mod stock;
mod storm;

use anyhow::Result;
use clap::ValueEnum;

use crate::Options;
use crate::load::{Bodies, Schedule};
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
    /// The same with a quorum queue
    AmqpQuorum,
    /// NATS JetStream, at --nats-server: acknowledged publishes, 4,096 in flight
    Nats,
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
    /// With --messages dead in a group: its first page, a lookup by id, and a redrive of all
    Redrive,
    /// reentry.v1: a backlog of --messages, each of which fails twice and then succeeds
    Storm,
    /// The same over the classic protocol
    ClassicStorm,
    /// reentry.v1: --messages that are due in an hour
    Timers,
    /// Like pipelined, to 10,000 topics in turn
    Topics,
    /// reentry.v1: 1,000 groups each consume and ack the same 1,000 messages
    Groups,
    /// The classic protocol: 5,000 connections, each with one send in flight
    Connections,
    /// Like classic, while 5,000 other connections are open
    QuietConnections,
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
    /// All that run on Reentry.
    pub fn usual() -> Vec<Self> {
        Self::value_variants().iter().copied().filter(|it| !matches!(it, Self::Nats)).collect()
    }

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
            // RocketMQ's gRPC port makes no topic, and gives nothing to a client without a session.
            Self::Unary if options.classic_server.is_some() => {
                trial.classic_connection().await?;
                let sent = trial.unary(256, None).await?;
                return trial.pull().await.map(|_| vec![sent]);
            }
            Self::Unary | Self::UnaryPaced => (trial.unary(256, rate).await?, trial.receive().await?),
            Self::Classic => (
                trial.classic_async(1024, Schedule::new(options.duration(), None)).await?,
                trial.pull().await?,
            ),
            Self::ClassicOneway => (trial.classic_oneway().await?, trial.pull().await?),
            Self::Amqp => (trial.amqp_publish(1024, "classic").await?, trial.amqp_consume().await?),
            Self::AmqpQuorum => (trial.amqp_publish(1024, "quorum").await?, trial.amqp_consume().await?),
            Self::Connections => (trial.many_connections().await?, trial.pull().await?),
            Self::QuietConnections => (trial.beside_quiet_connections().await?, trial.pull().await?),
            Self::Nats => return Ok(vec![trial.nats(4096).await?]),
            Self::Storm => return Ok(vec![trial.storm().await?]),
            Self::ClassicStorm => return Ok(vec![trial.classic_storm().await?]),
            Self::Timers => return Ok(vec![trial.timers().await?]),
            Self::Topics => return Ok(vec![trial.many_topics().await?]),
            Self::Groups => return Ok(vec![trial.many_groups().await?]),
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
