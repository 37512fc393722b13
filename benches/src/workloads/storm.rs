//! A backlog in which every message fails twice, to come back after a second, and then succeeds.

use anyhow::{Context, Result, bail};
use foldhash::HashMap;
use reentry::listeners::classic::codes::{NO_TOPIC, NOTHING_NEW, PULL, PULL_AGAIN, SEND_BACK, SUCCESS};
use reentry::listeners::classic::wire::Command;
use reentry_client::{Failure, Message, Outcome};

use super::Trial;
use super::classic::{BUSY, QUEUES};
use super::native::{RETRY_DELAY, next};
use crate::load::Schedule;
use crate::report::{Measurement, Stopwatch};
use crate::wires::classic::{number, records};

const FAILURES: u32 = 2;
const MOST_IN_FLIGHT: usize = 1024;

impl Trial<'_> {
    pub(super) async fn storm(&self) -> Result<Measurement> {
        let producer = self.client().await?.producer();
        for _ in 0..self.options.messages {
            producer.send_oneway(Message::new(&self.topic, self.bodies.make())).await;
        }
        producer.flush().await?;
        let (mut consumer, stopwatch) = (self.consumer().await?, Stopwatch::start(Some(self.server)));
        while self.bodies.missing() > 0 {
            let (delivery, lease) = next(&mut consumer).await?;
            if delivery.reconsume_times < FAILURES {
                lease.settle(Failure::new("not yet").retry_after(RETRY_DELAY));
            } else {
                self.bodies.arrive(&delivery.body)?;
                lease.settle(Outcome::Success);
            }
        }
        consumer.close().await?;
        Ok(stopwatch.stop(&self.name, self.bodies.made(), self.bodies.size(), None))
    }

    /// As a classic push consumer has it: it sends each failure back, and pulls its retry topic too.
    pub(super) async fn classic_storm(&self) -> Result<Measurement> {
        self.classic_async(MOST_IN_FLIGHT, Schedule::of(self.options.messages)).await?;
        let (mut connection, stopwatch) =
            (self.classic_connection().await?, Stopwatch::start(Some(self.server)));
        let queues = (0..QUEUES).map(|queue| self.pull_of(&self.topic, queue, 0));
        let mut pulls: Vec<_> =
            queues.chain([self.pull_of(&format!("%RETRY%{}", self.topic), 0, 0)]).collect();
        let (mut pending, mut send_backs, mut last_opaque) = (HashMap::default(), Vec::new(), 0);
        while self.bodies.missing() > 0 {
            let may_pull = pending.len() < MOST_IN_FLIGHT;
            for mut request in
                send_backs.drain(..).chain(pulls.drain(..if may_pull { pulls.len() } else { 0 }))
            {
                last_opaque += 1;
                request.opaque = last_opaque;
                request.encode(&mut connection.outgoing);
                pending.insert(last_opaque, request);
            }
            let response = connection.response().await?;
            let request = pending.remove(&response.opaque).context("a response to nothing")?;
            match (request.code, response.code) {
                (SEND_BACK, SUCCESS) => {}
                (SEND_BACK, BUSY) => send_backs.push(request),
                (PULL, NO_TOPIC | BUSY) => pulls.push(request),
                (PULL, SUCCESS | NOTHING_NEW | PULL_AGAIN) => {
                    let next = number(&response, "nextBeginOffset")?;
                    pulls.push(request.with("queueOffset", next).with("commitOffset", next));
                }
                (_, code) => bail!("the broker said {code}: {}", response.remark),
            }
            for record in records(&response.body)? {
                if record.reconsume_times < FAILURES {
                    let back = Command::new(SEND_BACK)
                        .with("group", &self.topic)
                        .with("offset", record.physical_offset);
                    send_backs.push(
                        back.with("delayLevel", 1).with("maxReconsumeTimes", 16).with("unitMode", false),
                    );
                } else {
                    self.bodies.arrive(record.body)?;
                }
            }
        }
        Ok(stopwatch.stop(&self.name, self.bodies.made(), self.bodies.size(), None))
    }
}
