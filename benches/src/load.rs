//! What all workloads share: a schedule, and latencies.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::TryStreamExt;
use futures_util::stream::FuturesUnordered;
use hdrhistogram::Histogram;

/// How long a workload waits for an answer or a message.
pub const PATIENCE: Duration = Duration::from_secs(20);

/// When each message is meant to be sent: at a fixed rate, or as soon as there is room.
pub struct Schedule {
    start: Instant,
    end: Instant,
    interval: Option<Duration>,
    given: u32,
    most: u32,
}

impl Schedule {
    pub fn new(duration: Duration, rate: Option<u32>) -> Self {
        let start = Instant::now();
        Self {
            start,
            end: start + duration,
            interval: rate.map(|rate| Duration::from_secs(1) / rate),
            given: 0,
            most: u32::MAX,
        }
    }

    /// So many, as soon as there is room.
    pub fn of(most: u32) -> Self {
        Self { most, ..Self::new(Duration::from_hours(24), None) }
    }

    /// The intended time of the next message. At a fixed rate a stall thus shows in the latency of
    /// every message that it held up, not only of the one that met it.
    pub fn next(&mut self) -> Option<Instant> {
        self.given += 1;
        let intended = self.interval.map_or_else(Instant::now, |interval| self.start + interval * self.given);
        (intended < self.end && self.given <= self.most).then_some(intended)
    }
}

/// One thread makes the load, and leaves the other cores to the server.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

pub async fn wait_for(intended: Instant) {
    if intended > Instant::now() {
        tokio::time::sleep_until(intended.into()).await;
    }
}

/// In microseconds.
pub struct Latencies(pub Histogram<u64>);

impl Latencies {
    pub fn new() -> Self {
        Self(Histogram::new(3).expect("three digits are within its range"))
    }

    pub fn record_since(&mut self, intended: Instant) {
        self.0 += intended.elapsed().as_micros() as u64;
    }
}

/// Does all of `work` at once.
pub async fn all<F: Future<Output = anyhow::Result<()>>>(
    work: impl IntoIterator<Item = F>,
) -> anyhow::Result<()> {
    work.into_iter().collect::<FuturesUnordered<_>>().try_collect().await
}
