//! Load over AMQP 0-9-1: persistent messages to a durable queue, as the user guest.

use std::collections::BTreeMap;

use amq_protocol::protocol::{AMQPClass, basic};
use amq_protocol::types::AMQPValue;
use anyhow::{Result, bail};
use reentry::listeners::amqp::frames::Payload;

use super::Trial;
use crate::load::{Latencies, Schedule};
use crate::report::{Measurement, Stopwatch};
use crate::wires::amqp::{Connection, put};

const PREFETCH: u16 = 1024;
const ACK_EVERY: u64 = 128;

impl Trial<'_> {
    pub(super) async fn amqp_publish(&self, in_flight: usize, kind: &str) -> Result<Measurement> {
        let (mut it, mut latencies) =
            (Connection::open(self.server.amqp_address()?).await?, Latencies::new());
        let arguments = BTreeMap::from([("x-queue-type".into(), AMQPValue::LongString(kind.into()))]);
        put!(it, Queue queue Declare { queue: &*self.topic, durable: true, arguments: arguments });
        it.next().await?;
        put!(it, Confirm confirm Select {});
        it.next().await?;
        let (stopwatch, mut schedule) =
            (Stopwatch::start(Some(self.server)), Schedule::new(self.options.duration(), None));
        let mut pending = BTreeMap::new();
        loop {
            self.bodies.wait_for_consumer().await;
            while pending.len() < in_flight
                && let Some(intended) = schedule.next()
            {
                it.publish("", &self.topic, &self.bodies.make());
                pending.insert(self.bodies.made(), intended);
            }
            if pending.is_empty() {
                return Ok(stopwatch.stop(
                    &self.name,
                    self.bodies.made(),
                    self.bodies.size(),
                    Some(&latencies),
                ));
            }
            let Payload::Method(AMQPClass::Basic(basic::AMQPMethod::Ack(ack))) = it.next().await? else {
                bail!("the broker did not confirm a message");
            };
            let confirmed = if ack.multiple { 0 } else { ack.delivery_tag }..=ack.delivery_tag;
            pending
                .extract_if(confirmed, |_, _| true)
                .for_each(|(_, intended)| latencies.record_since(intended));
        }
    }

    pub(super) async fn amqp_consume(&self) -> Result<Measurement> {
        let mut it = Connection::open(self.server.amqp_address()?).await?;
        put!(it, Basic basic Qos { prefetch_count: PREFETCH });
        put!(it, Basic basic Consume { queue: &*self.topic });
        let (stopwatch, mut body, mut tag) = (Stopwatch::start(Some(self.server)), Vec::new(), 0_u64);
        while self.bodies.are_awaited() {
            let Payload::Body(part) = it.next().await? else { continue };
            body.extend_from_slice(&part);
            if self.bodies.is_whole(&body) {
                self.bodies.arrive(&body)?;
                body.clear();
                tag += 1;
                if tag % ACK_EVERY == 0 || !self.bodies.are_awaited() {
                    put!(it, Basic basic Ack { delivery_tag: tag, multiple: true });
                }
            }
        }
        put!(it, Channel channel Close {});
        it.next().await?;
        Ok(stopwatch.stop(&format!("{}-consume", self.name), self.bodies.made(), self.bodies.size(), None))
    }
}
