//! One connection of RocketMQ's classic protocol, and its usual requests.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BytesMut};
use reentry::listeners::classic::codes::{END_TRANSACTION, PULL, SUCCESS, UPDATE_TOPIC};
use reentry::listeners::classic::wire::{Command, take_sized};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::load::PATIENCE;

pub const WRITE_SIZE: usize = 64 << 10;
/// Where a record's body begins, with IPv4 addresses.
const BODY_AT: usize = 84;

pub struct Connection {
    socket: TcpStream,
    pub outgoing: Vec<u8>,
    incoming: BytesMut,
    /// How long it waits for a response.
    pub patience: Duration,
}

pub struct Record<'a> {
    pub physical_offset: u64,
    pub reconsume_times: u32,
    pub body: &'a [u8],
}

pub fn records(mut bytes: &[u8]) -> Result<Vec<Record<'_>>> {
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
        Ok(Self { socket, outgoing: Vec::new(), incoming: BytesMut::new(), patience: PATIENCE })
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.socket.write_all(&self.outgoing).await?;
        self.outgoing.clear();
        Ok(())
    }

    pub fn response_at_hand(&mut self) -> Result<Option<Command>> {
        Ok(Command::decode(&mut self.incoming)?)
    }

    /// Writes what has gathered only when there is no response to give without waiting.
    pub async fn response(&mut self) -> Result<Command> {
        loop {
            if let Some(response) = self.response_at_hand()? {
                return Ok(response);
            }
            self.flush().await?;
            self.incoming.reserve(WRITE_SIZE);
            let read = tokio::time::timeout(self.patience, self.socket.read_buf(&mut self.incoming)).await;
            ensure!(read.context("the broker stopped answering")?? > 0, "the broker closed the connection");
        }
    }

    pub async fn call(&mut self, mut request: Command) -> Result<Command> {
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

pub fn number(response: &Command, field: &str) -> Result<u64> {
    Ok(response.fields.get(field).with_context(|| format!("the response has no {field}"))?.parse()?)
}

pub fn update_topic(topic: &str, queues: u64) -> Command {
    Command::new(UPDATE_TOPIC)
        .with("topic", topic)
        .with("defaultTopic", "TBW102")
        .with("perm", 6)
        .with("attributes", "+message.type=NORMAL")
        .with("readQueueNums", queues)
        .with("writeQueueNums", queues)
        .with("topicFilterType", "SINGLE_TAG")
        .with("order", false)
}

/// Commits the transaction whose send has got `response`.
pub fn commit(producer_group: &str, response: &Command) -> Result<Command> {
    const COMMIT: i32 = 8;
    let field = |name| response.fields.get(name).with_context(|| format!("the response has no {name}"));
    let offset_id = field("msgId")?;
    let physical_offset = u64::from_str_radix(&offset_id[offset_id.len() - 16..], 16)?;
    Ok(Command::new(END_TRANSACTION)
        .with("producerGroup", producer_group)
        .with("commitLogOffset", physical_offset)
        .with("commitOrRollback", COMMIT)
        .with("transactionId", field("transactionId")?))
}

/// A long poll that also commits `offset`. Its response has the queue's number as its `opaque`.
pub fn pull(group: &str, topic: &str, queue: u64, offset: u64) -> Command {
    let mut pull = Command::new(PULL)
        .with("consumerGroup", group)
        .with("topic", topic)
        .with("queueId", queue)
        .with("queueOffset", offset)
        .with("commitOffset", offset)
        .with("maxMsgNums", 32)
        .with("sysFlag", 7)
        .with("suspendTimeoutMillis", 60_000)
        .with("subscription", "*")
        .with("subVersion", 0)
        .with("expressionType", "TAG");
    pull.opaque = queue as i32;
    pull
}
