//! A broker of a job's own, and the measuring of that job.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reentry_client::{Client, Message, ProducerOptions};
use tempfile::TempDir;
use tokio::time::sleep;

use super::LONGEST_JOB;
use super::bystander::Bystander;
use crate::servers::{Role, Server, Tuning};
use crate::wires::{amqp, classic};

/// A broker is at rest once it has used under a tenth of a core for this long.
const RESTING_TIME: Duration = Duration::from_millis(200);
/// More than any job reads and writes.
const MEMORY_TO_WARM: usize = 8 << 30;

pub struct Stage {
    server: Server,
    directory: TempDir,
    /// How long a steady state is measured.
    pub period: Duration,
    /// How many bytes of memory are kept warm for a job that begins cold.
    pub memory_to_warm: usize,
}

/// How the broker does with nothing but the bystander.
pub struct Idle {
    longest_wait: Duration,
    /// The share of a core.
    load: f64,
}

/// What a job took.
pub struct Cost {
    pub longest_wait_when_idle: Duration,
    pub longest_wait: Duration,
    /// Until the broker was at rest again.
    pub time: Duration,
    /// Without what the broker uses when it is idle.
    pub cpu: Duration,
}

/// Waits until `condition` holds.
pub async fn until(what: &str, condition: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !condition().await? {
        ensure!(began.elapsed() < LONGEST_JOB, "waited in vain until {what}");
        sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

impl Stage {
    pub fn new(directory: TempDir, period: Duration, scale: f64) -> Result<Self> {
        let server = Server::start_in(directory.path(), Role::Broker, Tuning::default())?;
        let memory_to_warm = (MEMORY_TO_WARM as f64 * scale.min(1.0)) as usize;
        Ok(Self { server, directory, period, memory_to_warm })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Calls `meanwhile` with the data directory, while no broker has it open.
    pub async fn restart(&mut self, tuning: Tuning, meanwhile: fn(&Path) -> Result<()>) -> Result<()> {
        // Clients that have been dropped close their connections now, or the broker would wait for them.
        sleep(Duration::from_millis(20)).await;
        self.server.stop();
        meanwhile(self.directory.path())?;
        self.server = Server::start_in(self.directory.path(), Role::Broker, tuning)?;
        Ok(())
    }

    pub fn grpc_address(&self) -> Result<&str> {
        self.server.grpc_address()
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(Client::connect(self.grpc_address()?).await?)
    }

    pub async fn amqp(&self) -> Result<amqp::Connection> {
        let mut connection = amqp::Connection::open(self.server.amqp_address()?).await?;
        connection.patience = LONGEST_JOB;
        Ok(connection)
    }

    pub async fn classic(&self) -> Result<classic::Connection> {
        let mut connection = classic::Connection::open(self.server.classic_address()?).await?;
        connection.patience = LONGEST_JOB;
        Ok(connection)
    }

    /// Stores `count` copies of a message.
    pub async fn fill(&self, message: Message, count: u64) -> Result<()> {
        self.fill_with(|| message.clone(), count).await
    }

    pub async fn fill_with(&self, make: impl Fn() -> Message, count: u64) -> Result<()> {
        let options = ProducerOptions { timeout: LONGEST_JOB, ..ProducerOptions::default() };
        let producer = self.client().await?.producer_with(options);
        for _ in 0..count {
            producer.send_oneway(make()).await;
        }
        Ok(producer.flush().await?)
    }

    pub fn cpu(&self) -> Result<Duration> {
        Ok(self.server.usage().context("the broker's CPU time cannot be read")?.cpu)
    }

    /// A call may return while its work goes on in the broker. Gives the time at which that ended.
    pub async fn rest(&self) -> Result<Instant> {
        let began = Instant::now();
        loop {
            let (since, before) = (Instant::now(), self.cpu()?);
            sleep(RESTING_TIME).await;
            if self.cpu()?.saturating_sub(before) < since.elapsed() / 10 {
                return Ok(since);
            }
            ensure!(began.elapsed() < LONGEST_JOB, "the broker never came to rest");
        }
    }

    pub async fn idle(&self) -> Result<Idle> {
        self.rest().await?;
        let bystander = Bystander::start(self.grpc_address()?).await?;
        let (began, before) = (Instant::now(), self.cpu()?);
        sleep(self.period).await;
        let load = self.cpu()?.saturating_sub(before).div_duration_f64(began.elapsed());
        Ok(Idle { longest_wait: bystander.stop()?, load })
    }

    pub async fn measure(&self, job: impl Future<Output = Result<()>>) -> Result<Cost> {
        self.measure_against(self.idle().await?, job).await
    }

    pub async fn measure_against(&self, idle: Idle, job: impl Future<Output = Result<()>>) -> Result<Cost> {
        let (began, before) = (Instant::now(), self.cpu()?);
        let bystander = Bystander::start(self.grpc_address()?).await?;
        job.await?;
        let ended = self.rest().await?;
        let cpu = self.cpu()?.saturating_sub(before + began.elapsed().mul_f64(idle.load));
        Ok(Cost {
            longest_wait_when_idle: idle.longest_wait,
            longest_wait: bystander.stop()?,
            time: ended - began,
            cpu,
        })
    }

    /// Repeats `round` for the period. It gives how many messages it handled, and this gives the CPU time for each.
    pub async fn cpu_for_each(&self, mut round: impl AsyncFnMut() -> Result<u32>) -> Result<Duration> {
        // The first round makes what is made on first use.
        round().await?;
        self.rest().await?;
        let (began, before) = (Instant::now(), self.cpu()?);
        let mut messages = round().await?;
        while began.elapsed() < self.period {
            messages += round().await?;
        }
        Ok(self.cpu()?.saturating_sub(before) / messages)
    }
}
