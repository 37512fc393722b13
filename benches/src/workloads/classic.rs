//! Load over RocketMQ's classic protocol, with the JSON headers that its Java client writes.

use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BufMut, BytesMut};
use foldhash::HashMap;
use reentry::listeners::classic::codes::{
    MAX_OFFSET, NOTHING_NEW, PULL, PULL_AGAIN, SEND_V2, SUCCESS, UPDATE_TOPIC,
};
use reentry::listeners::classic::wire::{Command, VERSION, take_sized};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Trial;
use super::native::PATIENCE;
use crate::load::{Latencies, Schedule};
use crate::report::{Measurement, Stopwatch};

pub(super) const QUEUES: u64 = 8;
pub(super) const BUSY: i32 = 2;
pub(super) const ANSWERED: u8 = 0;
const ONEWAY: u8 = 2;
const WRITE_SIZE: usize = 64 << 10;
/// Where a record's body begins, with IPv4 addresses.
const BODY_AT: usize = 84;
/// How long a broker's offsets stand still before what has not arrived counts as lost.
const SETTLING_TIME: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    socket: TcpStream,
    pub outgoing: Vec<u8>,
    incoming: BytesMut,
}

pub(super) struct Record<'a> {
    pub physical_offset: u64,
    pub reconsume_times: u32,
    pub body: &'a [u8],
}

pub(super) fn records(mut bytes: &[u8]) -> Result<Vec<Record<'_>>> {
    let mut records = Vec::new();
    while let Ok(size) = (&bytes[..]).try_get_u32() {
        let record = bytes
            .split_off(..size as usize)
            .filter(|it| it.len() > BODY_AT)
            .context("a record is cut short")?;
        let (physical_offset, reconsume_times) = ((&record[28..]).get_u64(), (&record[72..]).get_u32());
        records.push(Record {
            physical_offset,
            reconsume_times,
            body: take_sized(&mut &record[BODY_AT..], 4)?,
        });
    }
    Ok(records)
}

impl Connection {
    pub async fn open(address: &str) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Self { socket, outgoing: Vec::new(), incoming: BytesMut::new() })
    }

    async fn flush(&mut self) -> Result<()> {
        self.socket.write_all(&self.outgoing).await?;
        self.outgoing.clear();
        Ok(())
    }

    /// Writes what has gathered only when there is no response to give without waiting.
    pub async fn response(&mut self) -> Result<Command> {
        loop {
            if let Some(response) = Command::decode(&mut self.incoming)? {
                return Ok(response);
            }
            self.flush().await?;
            self.incoming.reserve(WRITE_SIZE);
            let read = tokio::time::timeout(PATIENCE, self.socket.read_buf(&mut self.incoming)).await;
            ensure!(read.context("the broker stopped answering")?? > 0, "the broker closed the connection");
        }
    }

    async fn call(&mut self, mut request: Command) -> Result<Command> {
        request.opaque = -1;
        request.encode(&mut self.outgoing);
        let mut response = self.response().await?;
        // RocketMQ answers even a oneway send when it drops it.
        while response.opaque != request.opaque {
            response = self.response().await?;
        }
        ensure!(response.code == SUCCESS, "the broker said {}: {}", response.code, response.remark);
        Ok(response)
    }
}

pub(super) fn number(response: &Command, field: &str) -> Result<u64> {
    Ok(response.fields.get(field).with_context(|| format!("the response has no {field}"))?.parse()?)
}

impl Trial<'_> {
    /// Connects, and makes the topic.
    pub(super) async fn classic_connection(&self) -> Result<Connection> {
        let mut connection = Connection::open(self.server.classic_address()?).await?;
        let topic = Command::new(UPDATE_TOPIC)
            .with("topic", &self.topic)
            .with("defaultTopic", "TBW102")
            .with("perm", 6)
            .with("attributes", "+message.type=NORMAL");
        let topic = topic.with("readQueueNums", QUEUES).with("writeQueueNums", QUEUES);
        connection.call(topic.with("topicFilterType", "SINGLE_TAG").with("order", false)).await?;
        Ok(connection)
    }

    /// Appends a send's frame. It is written out by hand, to leave the two cores to the broker.
    pub(super) fn put_send(&self, out: &mut Vec<u8>, number: u64, body: &[u8], flag: u8) {
        let (born_at, start) =
            (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64, out.len());
        let (topic, queue) = (&self.topic, number % QUEUES);
        out.put_u64(0);
        _ = write!(
            out,
            r#"{{"code":{SEND_V2},"language":"JAVA","version":{VERSION},"opaque":{number},"flag":{flag},"extFields":{{"a":"bench","b":"{topic}","c":"TBW102","d":"4","e":"{queue}","f":"0","g":"{born_at}","h":"0","i":"UNIQ_KEY\u0001{:X}\u0002WAIT\u0001true\u0002"}}}}"#,
            1 << 127 | u128::from(number),
        );
        let (header, mut lengths) = (out.len() - start - 8, &mut out[start..]);
        lengths.put_u32((4 + header + body.len()) as u32);
        lengths.put_u32(header as u32);
        out.put_slice(body);
    }

    /// A send that a broker turns away as busy is sent again, and its latency runs on.
    pub(super) async fn classic_async(
        &mut self,
        in_flight: usize,
        mut schedule: Schedule,
    ) -> Result<Measurement> {
        let (mut connection, mut latencies) = (self.classic_connection().await?, Latencies::new());
        let (stopwatch, mut pending) = (Stopwatch::start(Some(self.server)), HashMap::default());
        loop {
            while pending.len() < in_flight
                && let Some(intended) = schedule.next()
            {
                let (number, body) = (self.bodies.made(), self.bodies.make());
                self.put_send(&mut connection.outgoing, number, &body, ANSWERED);
                pending.insert(number, (intended, body));
            }
            if pending.is_empty() {
                return Ok(stopwatch.stop(
                    &self.name,
                    self.bodies.made(),
                    self.bodies.size(),
                    Some(&latencies),
                ));
            }
            let response = connection.response().await?;
            let number = response.opaque as u64;
            let (intended, body) = pending.get(&number).context("a response to nothing")?;
            let intended = *intended;
            match response.code {
                BUSY => self.put_send(&mut connection.outgoing, number, body, ANSWERED),
                SUCCESS => pending.remove(&number).into_iter().for_each(|_| latencies.record_since(intended)),
                code => bail!("the broker said {code}: {}", response.remark),
            }
        }
    }

    /// Timed until the last has been stored. What another broker drops is said, and not counted.
    pub(super) async fn classic_oneway(&mut self) -> Result<Measurement> {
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
        self.dropped = self.bodies.made().saturating_sub(stored);
        if self.dropped > 0 {
            ensure!(self.options.classic_server.is_some(), "{} oneway messages were lost", self.dropped);
            eprintln!("the broker dropped {} of {} oneway messages", self.dropped, self.bodies.made());
        }
        Ok(stopwatch.excluding(last_change.elapsed()).stop(&self.name, stored, self.bodies.size(), None))
    }

    pub(super) fn pull_of(&self, topic: &str, queue: u64, offset: u64) -> Command {
        let mut pull =
            Command::new(PULL).with("consumerGroup", &self.topic).with("topic", topic).with("queueId", queue);
        pull.opaque = queue as i32;
        let pull = pull
            .with("queueOffset", offset)
            .with("commitOffset", offset)
            .with("maxMsgNums", 32)
            .with("sysFlag", 7);
        pull.with("suspendTimeoutMillis", 60_000)
            .with("subscription", "*")
            .with("subVersion", 0)
            .with("expressionType", "TAG")
    }

    /// Pulls every queue at once, 32 messages at a time, and commits as a push consumer does.
    pub(super) async fn pull(&mut self) -> Result<Measurement> {
        let (mut connection, stopwatch) =
            (self.classic_connection().await?, Stopwatch::start(Some(self.server)));
        (0..QUEUES).for_each(|queue| self.pull_of(&self.topic, queue, 0).encode(&mut connection.outgoing));
        while self.bodies.missing() > self.dropped {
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
            records(&response.body)?.into_iter().try_for_each(|record| self.bodies.arrive(record.body))?;
        }
        Ok(stopwatch.stop("pull", self.bodies.made() - self.dropped, self.bodies.size(), None))
    }
}
