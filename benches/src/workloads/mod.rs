mod amqp;
mod classic;
mod disk;
mod growth;
mod native;
mod nats;
mod redrive;
mod stock;
mod storm;

use anyhow::{Result, bail};
use clap::ValueEnum;

use crate::Options;
use crate::bodies::Bodies;
use crate::feature::{DELAY, Feature};
use crate::load::Schedule;
use crate::report::{Measurement, Stopwatch};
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
    /// The classic protocol: sends at --rate
    ClassicPaced,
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
}

impl Trial<'_> {
    /// Sends and consumes, the one after the other or both at once. Gives the figures of the sending, and
    /// then those of the consuming if it had a time of its own.
    async fn send_and_consume(
        &self,
        sending: impl Future<Output = Result<Measurement>>,
        consuming: impl Future<Output = Result<Measurement>>,
    ) -> Result<Vec<Measurement>> {
        if !self.options.sustained {
            let sent = sending.await?;
            if self.options.feature == Feature::Timer {
                tokio::time::sleep(DELAY).await;
            }
            return Ok(vec![sent, consuming.await?]);
        }
        self.bodies.attach_consumer();
        let stopwatch = Stopwatch::start(Some(self.server));
        let sending = async {
            let sent = sending.await?;
            self.bodies.wait_until(|bodies| bodies.missing() == 0).await;
            Ok(vec![
                stopwatch
                    .stop(&self.name, self.bodies.made(), self.bodies.size(), None)
                    .with_latency_of(&sent),
            ])
        };
        let consuming = async {
            // By then the topic is there.
            self.bodies.wait_until(|bodies| bodies.made() > 0).await;
            consuming.await?;
            bail!("the consumer has stopped")
        };
        tokio::select! {
            ended = sending => ended,
            ended = consuming => ended,
        }
    }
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
        let (name, bodies) = (self.name(), Bodies::new(options.bodies, options.size.as_u64() as usize));
        let role = match self {
            Self::Disk => return Ok(vec![disk::measure(&name, options, &bodies, 1024)?]),
            Self::DiskSingle => return Ok(vec![disk::measure(&name, options, &bodies, 1)?]),
            Self::DoNothing | Self::DoNothingSingle => Role::DoNothing,
            _ => Role::Broker,
        };
        let server = &Server::start(role, options)?;
        let trial =
            Trial { name, options, server, topic: format!("bench-{:08x}", fastrand::u32(..)), bodies };
        let mut figures = self.run_on(&trial).await?;
        // Every workload is consumed to check it, but only a large backlog says anything of speed.
        if !matches!(self, Self::Pipelined | Self::Unary | Self::Classic | Self::Amqp | Self::Redrive) {
            figures.truncate(1);
        }
        Ok(figures)
    }

    async fn run_on(self, trial: &Trial<'_>) -> Result<Vec<Measurement>> {
        let options = trial.options;
        let is_paced = matches!(self, Self::PipelinedPaced | Self::UnaryPaced | Self::ClassicPaced);
        let rate = is_paced.then_some(options.rate);
        match self {
            Self::Pipelined | Self::PipelinedPaced => {
                trial.send_and_consume(trial.pipeline(4096, rate), trial.consume()).await
            }
            Self::Single => trial.send_and_consume(trial.pipeline(1, None), trial.consume()).await,
            Self::Oneway => trial.send_and_consume(trial.oneway(), trial.consume()).await,
            // RocketMQ's gRPC port makes no topic, and gives nothing to a client without a session.
            Self::Unary if options.classic_server.is_some() => {
                trial.classic_connection().await?;
                let mut figures = trial.send_and_consume(trial.unary(256, None), trial.pull()).await?;
                figures.truncate(1);
                Ok(figures)
            }
            Self::Unary | Self::UnaryPaced => {
                trial.send_and_consume(trial.unary(256, rate), trial.receive()).await
            }
            Self::Classic => {
                let sending = trial.classic_async(1024, Schedule::new(options.duration(), None));
                trial.send_and_consume(sending, trial.pull()).await
            }
            Self::ClassicPaced => trial.send_and_consume(trial.classic_paced(), trial.pull()).await,
            Self::ClassicOneway => Ok(vec![trial.classic_oneway().await?, trial.pull().await?]),
            Self::Amqp | Self::AmqpQuorum => {
                let kind = if matches!(self, Self::Amqp) { "classic" } else { "quorum" };
                trial.send_and_consume(trial.amqp_publish(1024, kind), trial.amqp_consume()).await
            }
            Self::Connections => trial.send_and_consume(trial.many_connections(), trial.pull()).await,
            Self::QuietConnections => {
                trial.send_and_consume(trial.beside_quiet_connections(), trial.pull()).await
            }
            Self::Nats => trial.send_and_consume(trial.nats_publish(4096), trial.nats_consume()).await,
            Self::Storm => Ok(vec![trial.storm().await?]),
            Self::ClassicStorm => Ok(vec![trial.classic_storm().await?]),
            Self::Timers => Ok(vec![trial.timers().await?]),
            Self::Topics => Ok(vec![trial.many_topics().await?]),
            Self::Groups => Ok(vec![trial.many_groups().await?]),
            Self::Redrive => trial.redrive().await,
            Self::DoNothing => Ok(vec![trial.unary(256, None).await?]),
            Self::DoNothingSingle => Ok(vec![trial.unary(1, None).await?]),
            Self::Retries => Ok(vec![trial.retries().await?]),
            Self::Disk | Self::DiskSingle => unreachable!("they need no server"),
        }
    }
}
