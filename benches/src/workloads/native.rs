//! Load through `reentry-client`, as a program would make it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use reentry_client::{Client, Delivery, Failure, Lease, Message, Outcome, PendingSend, StreamConsumer};

use super::Trial;
use crate::feature::Feature;
use crate::load::{Latencies, PATIENCE, Schedule, all, wait_for};
use crate::report::{Measurement, Stopwatch};

pub(super) const RETRY_DELAY: Duration = Duration::from_secs(1);
/// Each commit is a call of its own, so it has as many in flight as stock gRPC.
const MOST_OPEN_TRANSACTIONS: usize = 256;

pub(super) async fn next(consumer: &mut StreamConsumer) -> Result<(Delivery, Lease)> {
    Ok(tokio::time::timeout(PATIENCE, consumer.next())
        .await
        .context("a message that was sent never arrived")??)
}

impl Trial<'_> {
    pub(super) async fn client(&self) -> Result<Client> {
        Ok(Client::connect(self.server.grpc_address()?).await?)
    }

    pub(super) async fn consumer(&self) -> Result<StreamConsumer> {
        let feature = self.options.feature;
        let consumer =
            self.client().await?.consumer(&self.topic).subscribe_with(&self.topic, feature.native_filter());
        let has_order = feature.message_group(0).is_some();
        Ok(if has_order { consumer.stream_in_order().await? } else { consumer.stream().await? })
    }

    pub(super) async fn pipeline(&self, in_flight: usize, rate: Option<u32>) -> Result<Measurement> {
        if self.options.feature == Feature::Transaction {
            return self.transactions(in_flight.min(MOST_OPEN_TRANSACTIONS)).await;
        }
        let topics = [self.topic.clone()];
        self.pipeline_to(&topics, in_flight, rate).await
    }

    async fn transactions(&self, in_flight: usize) -> Result<Measurement> {
        let producer = self.client().await?.producer();
        let stopwatch = Stopwatch::start(Some(self.server));
        let schedule = RefCell::new(Schedule::new(self.options.duration(), None));
        let has_time_left = || schedule.borrow_mut().next().is_some();
        let sender = async || {
            while has_time_left() {
                producer.begin(Message::new(&self.topic, self.bodies.make())).await?.commit().await?;
            }
            Ok(())
        };
        all((0..in_flight).map(|_| sender())).await?;
        Ok(stopwatch.stop(&self.name, self.bodies.made(), self.bodies.size(), None))
    }

    /// The topics take turns.
    pub(super) async fn pipeline_to(
        &self,
        topics: &[String],
        in_flight: usize,
        rate: Option<u32>,
    ) -> Result<Measurement> {
        let producer = self.client().await?.producer();
        let (mut pending, mut latencies) = (VecDeque::<(Instant, PendingSend)>::new(), Latencies::new());
        let (stopwatch, mut schedule) =
            (Stopwatch::start(Some(self.server)), Schedule::new(self.options.duration(), rate));
        let (mut upcoming, mut has_ended) = (None, false);
        while !has_ended || !pending.is_empty() {
            if upcoming.is_none() && pending.len() < in_flight && !has_ended {
                self.bodies.wait_for_consumer().await;
                upcoming = schedule.next();
                has_ended = upcoming.is_none();
            }
            if let Some(intended) = upcoming.take_if(|intended| rate.is_none() || *intended <= Instant::now())
            {
                let number = self.bodies.made();
                let message = Message::new(&topics[number as usize % topics.len()], self.bodies.make());
                let message = self.options.feature.native(message, number);
                pending.push_back((intended, producer.send_async(message).await));
                continue;
            }
            let is_waiting = !pending.is_empty();
            tokio::select! {
                biased;
                sent = async { (&mut pending[0].1).await }, if is_waiting => {
                    sent?;
                    pending.pop_front().into_iter().for_each(|(intended, _)| latencies.record_since(intended));
                }
                () = async { wait_for(upcoming.unwrap_or_else(Instant::now)).await }, if upcoming.is_some() => {}
                else => {}
            }
        }
        Ok(stopwatch.stop(&self.name, self.bodies.made(), self.bodies.size(), Some(&latencies)))
    }

    pub(super) async fn oneway(&self) -> Result<Measurement> {
        let producer = self.client().await?.producer();
        let (stopwatch, mut schedule) =
            (Stopwatch::start(Some(self.server)), Schedule::new(self.options.duration(), None));
        while schedule.next().is_some() {
            self.bodies.wait_for_consumer().await;
            producer.send_oneway(Message::new(&self.topic, self.bodies.make())).await;
        }
        producer.flush().await?;
        Ok(stopwatch.stop(&self.name, self.bodies.made(), self.bodies.size(), None))
    }

    pub(super) async fn consume(&self) -> Result<Measurement> {
        let (mut consumer, stopwatch) = (self.consumer().await?, Stopwatch::start(Some(self.server)));
        while self.bodies.are_awaited() {
            let (delivery, lease) = next(&mut consumer).await?;
            self.bodies.arrive(&delivery.body)?;
            lease.settle(Outcome::Success);
        }
        consumer.close().await?;
        let measurement = stopwatch.stop("consume", self.bodies.made(), self.bodies.size(), None);
        let left = &self.client().await?.admin().group(&self.topic).await?.topics[0];
        ensure!(left.lag + left.in_flight == 0, "the broker holds more than was sent");
        Ok(measurement)
    }

    /// Lateness runs from the consumer's failing a message, plus the delay, to its having it again.
    pub(super) async fn retries(&self) -> Result<Measurement> {
        let (producer, mut consumer) = (self.client().await?.producer(), self.consumer().await?);
        let mut schedule = Schedule::new(self.options.duration(), Some(self.options.rate));
        let times: Vec<Instant> = std::iter::from_fn(|| schedule.next()).collect();
        let (mut due, mut lateness) = (vec![None; times.len()], Latencies::new());
        let stopwatch = Stopwatch::start(Some(self.server));
        let send = async {
            for &intended in &times {
                wait_for(intended).await;
                let body = self.bodies.make();
                producer.send_oneway(Message::new(&self.topic, body)).await;
            }
            Ok(producer.flush().await?)
        };
        let fail_once = async {
            for _ in 0..2 * times.len() {
                let (delivery, lease) = next(&mut consumer).await?;
                let due = &mut due[self.bodies.number_of(&delivery.body)?];
                ensure!(
                    delivery.reconsume_times == u32::from(due.is_some()),
                    "a message came with the wrong count"
                );
                if let Some(due) = *due {
                    ensure!(Instant::now() >= due, "a retry came early");
                    lateness.record_since(due);
                    self.bodies.arrive(&delivery.body)?;
                    lease.settle(Outcome::Success);
                } else {
                    *due = Some(Instant::now() + RETRY_DELAY);
                    lease.settle(Failure::new("once").retry_after(RETRY_DELAY));
                }
            }
            Ok(())
        };
        tokio::try_join!(send, fail_once)?;
        consumer.close().await?;
        Ok(stopwatch.excluding(RETRY_DELAY).stop(
            &self.name,
            self.bodies.made(),
            self.bodies.size(),
            Some(&lateness),
        ))
    }
}
