//! Load over RocketMQ's gRPC API, with the calls and headers that its own clients use.

use std::cell::RefCell;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use reentry_proto::rocketmq as mq;

use super::Trial;
use crate::feature::Feature;
use crate::load::{Latencies, PATIENCE, Schedule, all, wait_for};
use crate::report::{Measurement, Stopwatch};
use crate::wires::stock::{Connection, resource};

const RECEIVERS: usize = 8;

impl Trial<'_> {
    async fn stock_client(&self) -> Result<Connection> {
        let feature = self.options.feature;
        let kind = if feature.is_sql() { mq::FilterType::Sql } else { mq::FilterType::Tag };
        let filter =
            mq::FilterExpression { r#type: kind.into(), expression: feature.filter_expression().into() };
        Ok(Connection::open(self.server.grpc_address()?, "reentry-bench").await?.with_filter(filter))
    }

    pub(super) async fn unary(&self, in_flight: usize, rate: Option<u32>) -> Result<Measurement> {
        let (client, topic) = (self.stock_client().await?, resource(&self.topic));
        let (stopwatch, schedule) =
            (Stopwatch::start(Some(self.server)), Schedule::new(self.options.duration(), rate));
        let (schedule, latencies) = (RefCell::new(schedule), RefCell::new(Latencies::new()));
        let next = || schedule.borrow_mut().next();
        let sender = async |mut client: Connection| {
            while let Some(intended) = next() {
                wait_for(intended).await;
                self.bodies.wait_for_consumer().await;
                let system = mq::SystemProperties {
                    message_id: format!("{:034X}", self.bodies.made()),
                    message_type: mq::MessageType::Normal.into(),
                    body_encoding: mq::Encoding::Identity.into(),
                    born_timestamp: Some(SystemTime::now().into()),
                    born_host: "localhost".into(),
                    ..Default::default()
                };
                let body = self.bodies.make();
                let message = mq::Message {
                    topic: topic.clone(),
                    system_properties: Some(system),
                    body,
                    ..Default::default()
                };
                let sent = client.send(self.options.feature.stock(message, self.bodies.made())).await?;
                if self.options.feature == Feature::Transaction {
                    client.commit(&self.topic, sent).await?;
                }
                latencies.borrow_mut().record_since(intended);
            }
            Ok(())
        };
        all((0..in_flight).map(|_| sender(client.clone()))).await?;
        let latencies = latencies.into_inner();
        Ok(stopwatch.stop(&self.name, self.bodies.made(), self.bodies.size(), Some(&latencies)))
    }

    pub(super) async fn receive(&self) -> Result<Measurement> {
        let (client, name) = (self.stock_client().await?, &self.topic);
        let stopwatch = Stopwatch::start(Some(self.server));
        let ack = async |message: mq::Message| {
            self.bodies.arrive(&message.body)?;
            client.clone().ack(name, name, message).await
        };
        let receiver = async || {
            let mut last_message = Instant::now();
            while self.bodies.are_awaited() {
                ensure!(last_message.elapsed() < PATIENCE, "a message that was sent never arrived");
                let messages = client.clone().receive(name, name, Duration::from_millis(10)).await?;
                let acks = Vec::from_iter(messages.into_iter().map(&ack));
                if !acks.is_empty() {
                    last_message = Instant::now();
                }
                all(acks).await?;
            }
            Ok(())
        };
        all((0..RECEIVERS).map(|_| receiver())).await?;
        Ok(stopwatch.stop("receive", self.bodies.made(), self.bodies.size(), None))
    }
}
