//! Load over RocketMQ's classic protocol, with the JSON headers that its Java client writes.

use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use bytes::{BufMut, Bytes};
use foldhash::HashMap;
use reentry::listeners::classic::codes::{MAX_OFFSET, NOTHING_NEW, PULL_AGAIN, SEND_V2, SUCCESS};
use reentry::listeners::classic::wire::{Command, VERSION};

use super::Trial;
use crate::feature::Feature;
use crate::load::{Latencies, Schedule, wait_for};
use crate::report::{Measurement, Stopwatch};
use crate::wires::classic::{self, Connection, WRITE_SIZE, number, records};

pub(super) const QUEUES: u64 = 8;
pub(super) const BUSY: i32 = 2;
pub(super) const ANSWERED: u8 = 0;
const ONEWAY: u8 = 2;
/// How long a broker's offsets stand still before what has not arrived counts as lost.
const SETTLING_TIME: Duration = Duration::from_secs(2);

impl Trial<'_> {
    /// Connects, and makes the topic.
    pub(super) async fn classic_connection(&self) -> Result<Connection> {
        let mut connection = Connection::open(self.server.classic_address()?).await?;
        connection.call(classic::update_topic(&self.topic, QUEUES)).await?;
        Ok(connection)
    }

    /// Appends a send's frame. It is written out by hand, to leave the two cores to the broker.
    pub(super) fn put_send(&self, out: &mut Vec<u8>, number: u64, body: &[u8], flag: u8) {
        let (born_at, start) =
            (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64, out.len());
        let (topic, queue) = (&self.topic, number % QUEUES);
        let properties = self.options.feature.classic_properties();
        out.put_u64(0);
        _ = write!(
            out,
            r#"{{"code":{SEND_V2},"language":"JAVA","version":{VERSION},"opaque":{number},"flag":{flag},"extFields":{{"a":"bench","b":"{topic}","c":"TBW102","d":"4","e":"{queue}","f":"0","g":"{born_at}","h":"0","i":"UNIQ_KEY\u0001{:X}\u0002WAIT\u0001true\u0002{properties}"}}}}"#,
            1 << 127 | u128::from(number),
        );
        let (header, mut lengths) = (out.len() - start - 8, &mut out[start..]);
        lengths.put_u32((4 + header + body.len()) as u32);
        lengths.put_u32(header as u32);
        out.put_slice(body);
    }

    pub(super) async fn classic_async(
        &self,
        in_flight: usize,
        mut schedule: Schedule,
    ) -> Result<Measurement> {
        let (mut connection, mut latencies) = (self.classic_connection().await?, Latencies::new());
        let (stopwatch, mut pending) = (Stopwatch::start(Some(self.server)), HashMap::default());
        loop {
            self.bodies.wait_for_consumer().await;
            while pending.len() < in_flight
                && let Some(intended) = schedule.next()
            {
                let (number, body) = (self.bodies.made(), self.bodies.make());
                self.put_send(&mut connection.outgoing, number, &body, ANSWERED);
                pending.insert(number, (intended, body));
            }
            if pending.is_empty() {
                connection.flush().await?;
                return Ok(stopwatch.stop(
                    &self.name,
                    self.bodies.made(),
                    self.bodies.size(),
                    Some(&latencies),
                ));
            }
            let response = connection.response().await?;
            self.take_answer(&response, &mut pending, &mut connection, &mut latencies)?;
        }
    }

    /// Each send goes at its time, however many still wait for their answers.
    pub(super) async fn classic_paced(&self) -> Result<Measurement> {
        let (mut connection, mut latencies) = (self.classic_connection().await?, Latencies::new());
        let (stopwatch, mut pending) = (Stopwatch::start(Some(self.server)), HashMap::default());
        let mut schedule = Schedule::new(self.options.duration(), Some(self.options.rate));
        let mut upcoming = schedule.next();
        while upcoming.is_some() || !pending.is_empty() {
            while let Some(intended) = upcoming.filter(|&intended| intended <= Instant::now()) {
                let (number, body) = (self.bodies.made(), self.bodies.make());
                self.put_send(&mut connection.outgoing, number, &body, ANSWERED);
                pending.insert(number, (intended, body));
                upcoming = schedule.next();
            }
            connection.flush().await?;
            tokio::select! {
                biased;
                response = connection.response(), if !pending.is_empty() => {
                    self.take_answer(&response?, &mut pending, &mut connection, &mut latencies)?;
                    while let Some(response) = connection.response_at_hand()? {
                        self.take_answer(&response, &mut pending, &mut connection, &mut latencies)?;
                    }
                }
                () = wait_for(upcoming.unwrap_or_else(Instant::now)), if upcoming.is_some() => {}
            }
        }
        Ok(stopwatch.stop(&self.name, self.bodies.made(), self.bodies.size(), Some(&latencies)))
    }

    /// A send that a broker turns away as busy is sent again, and its latency runs on.
    fn take_answer(
        &self,
        response: &Command,
        pending: &mut HashMap<u64, (Instant, Bytes)>,
        connection: &mut Connection,
        latencies: &mut Latencies,
    ) -> Result<()> {
        let number = response.opaque as u64;
        let (intended, body) = pending.remove(&number).context("a response to nothing")?;
        match response.code {
            SUCCESS => {
                latencies.record_since(intended);
                if self.options.feature == Feature::Transaction {
                    classic::commit("bench", response)?.oneway().encode(&mut connection.outgoing);
                }
            }
            BUSY => {
                self.put_send(&mut connection.outgoing, number, &body, ANSWERED);
                pending.insert(number, (intended, body));
            }
            code => bail!("the broker said {code}: {}", response.remark),
        }
        Ok(())
    }

    /// Timed until the last has been stored. What another broker drops is said, and not counted.
    pub(super) async fn classic_oneway(&self) -> Result<Measurement> {
        let mut connection = self.classic_connection().await?;
        let (stopwatch, mut schedule) =
            (Stopwatch::start(Some(self.server)), Schedule::new(self.options.duration(), None));
        while schedule.next().is_some() {
            let (number, body) = (self.bodies.made(), self.bodies.make());
            self.put_send(&mut connection.outgoing, number, &body, ONEWAY);
            if connection.outgoing.len() >= WRITE_SIZE {
                connection.flush().await?;
            }
        }
        let (mut stored, mut last_change) = (0, Instant::now());
        while stored < self.bodies.made() && last_change.elapsed() < SETTLING_TIME {
            let mut total = 0;
            for queue in 0..QUEUES {
                let end = connection
                    .call(Command::new(MAX_OFFSET).with("topic", &self.topic).with("queueId", queue))
                    .await?;
                total += number(&end, "offset")?;
            }
            if std::mem::replace(&mut stored, total) != total {
                last_change = Instant::now();
            }
        }
        let dropped = self.bodies.made().saturating_sub(stored);
        self.bodies.write_off(dropped);
        if dropped > 0 {
            ensure!(self.options.classic_server.is_some(), "{dropped} oneway messages were lost");
            eprintln!("the broker dropped {dropped} of {} oneway messages", self.bodies.made());
        }
        Ok(stopwatch.excluding(last_change.elapsed()).stop(&self.name, stored, self.bodies.size(), None))
    }

    pub(super) fn pull_of(&self, topic: &str, queue: u64, offset: u64) -> Command {
        let (pull, feature) = (classic::pull(&self.topic, topic, queue, offset), self.options.feature);
        if feature.filter_expression() == "*" {
            return pull;
        }
        pull.with("subscription", feature.filter_expression())
            .with("expressionType", if feature.is_sql() { "SQL92" } else { "TAG" })
    }

    /// Pulls every queue at once, 32 messages at a time, and commits as a push consumer does.
    pub(super) async fn pull(&self) -> Result<Measurement> {
        let (mut connection, stopwatch) =
            (self.classic_connection().await?, Stopwatch::start(Some(self.server)));
        let mut pulled = 0;
        (0..QUEUES).for_each(|queue| self.pull_of(&self.topic, queue, 0).encode(&mut connection.outgoing));
        while self.bodies.are_awaited() {
            let response = connection.response().await.context("a message that was sent never arrived")?;
            ensure!(
                [SUCCESS, NOTHING_NEW, PULL_AGAIN].contains(&response.code),
                "the broker said {}: {}",
                response.code,
                response.remark
            );
            let next =
                self.pull_of(&self.topic, response.opaque as u64, number(&response, "nextBeginOffset")?);
            next.encode(&mut connection.outgoing);
            for record in records(&response.body)? {
                self.bodies.arrive(record.body)?;
                pulled += 1;
            }
        }
        Ok(stopwatch.stop("pull", pulled, self.bodies.size(), None))
    }
}
