//! Load on NATS JetStream: acknowledged publishes to a stream on file.

use std::collections::VecDeque;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Trial;
use crate::load::{Latencies, PATIENCE, Schedule};
use crate::report::{Measurement, Stopwatch};

/// The server drops a connection for which much more than this waits.
const BYTES_PER_PULL: usize = 4 << 20;

struct Connection {
    socket: TcpStream,
    /// The subject on which it gets its answers.
    inbox: &'static str,
    outgoing: Vec<u8>,
    incoming: BytesMut,
}

impl Connection {
    fn publish(&mut self, subject: &str, body: &[u8]) -> Result<()> {
        write!(self.outgoing, "PUB {subject} {} {}\r\n", self.inbox, body.len())?;
        self.outgoing.extend_from_slice(body);
        Ok(write!(self.outgoing, "\r\n")?)
    }

    /// The body of the next message that has come whole.
    fn take_message(&mut self) -> Result<Option<Bytes>> {
        while let Some(start) = self.incoming.iter().position(|&byte| byte == b'\n').map(|end| end + 1) {
            let line = str::from_utf8(&self.incoming[..start])?.trim_end();
            ensure!(!line.starts_with("-ERR"), "the server said {line}");
            if let Some((_, size)) = line.strip_prefix("MSG").and_then(|rest| rest.rsplit_once(' ')) {
                let end = start + size.parse::<usize>()?;
                return Ok((self.incoming.len() >= end + 2)
                    .then(|| self.incoming.split_to(end + 2).freeze().slice(start..end)));
            } else if line == "PING" {
                self.outgoing.extend(b"PONG\r\n");
            }
            _ = self.incoming.split_to(start);
        }
        Ok(None)
    }

    /// Writes what has gathered only when there is no message to give without waiting.
    async fn next(&mut self) -> Result<Bytes> {
        loop {
            if let Some(body) = self.take_message()? {
                return Ok(body);
            }
            self.socket.write_all(&self.outgoing).await?;
            self.outgoing.clear();
            self.incoming.reserve(64 << 10);
            let read = tokio::time::timeout(PATIENCE, self.socket.read_buf(&mut self.incoming)).await;
            ensure!(read.context("the server stopped answering")?? > 0, "the server closed the connection");
        }
    }

    async fn success(&mut self) -> Result<()> {
        let answer = self.next().await?;
        ensure!(!answer.windows(7).any(|it| it == b"\"error\""), "the server said {}", answer.escape_ascii());
        Ok(())
    }

    async fn call(&mut self, subject: &str, request: Value) -> Result<()> {
        self.publish(&format!("$JS.API.{subject}"), request.to_string().as_bytes())?;
        self.success().await
    }
}

impl Trial<'_> {
    async fn nats_connection(&self, inbox: &'static str) -> Result<Connection> {
        let address = self.options.nats_server.as_deref().context("this needs --nats-server")?;
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let outgoing = format!("CONNECT {{\"verbose\":false}}\r\nSUB {inbox} 1\r\n").into();
        Ok(Connection { socket, inbox, outgoing, incoming: BytesMut::new() })
    }

    fn nats_stream(&self) -> &str {
        self.options.nats_stream.as_ref().unwrap_or(&self.topic)
    }

    pub(super) async fn nats_publish(&self, in_flight: usize) -> Result<Measurement> {
        let (mut it, name) = (self.nats_connection("replies").await?, self.nats_stream());
        if self.options.nats_stream.is_none() {
            let max_bytes = self.options.nats_max_size.map_or(-1, |size| size.as_u64() as i64);
            let stream = json!({ "name": name, "storage": "file", "max_bytes": max_bytes });
            it.call(&format!("STREAM.CREATE.{name}"), stream).await?;
        }
        // Its queue of publishes that wait is in memory, and is not to hold more than ours would.
        let in_flight = in_flight.min((32 << 20) / self.bodies.size());
        let (stopwatch, mut schedule) =
            (Stopwatch::start(Some(self.server)), Schedule::new(self.options.duration(), None));
        let (mut pending, mut latencies) = (VecDeque::new(), Latencies::new());
        loop {
            self.bodies.wait_for_consumer().await;
            while pending.len() < in_flight
                && let Some(intended) = schedule.next()
            {
                it.publish(name, &self.bodies.make())?;
                pending.push_back(intended);
            }
            let Some(intended) = pending.pop_front() else { break };
            it.success().await?;
            latencies.record_since(intended);
        }
        Ok(stopwatch.stop(&self.name, self.bodies.made(), self.bodies.size(), Some(&latencies)))
    }

    /// It acks nothing, which is the least work for the server. A second pull always waits behind the first.
    pub(super) async fn nats_consume(&self) -> Result<Measurement> {
        let (mut it, name) = (self.nats_connection("deliveries").await?, self.nats_stream());
        let consumer =
            json!({ "stream_name": name, "config": { "durable_name": "c", "ack_policy": "none" } });
        it.call(&format!("CONSUMER.DURABLE.CREATE.{name}.c"), consumer).await?;
        let (batch, stopwatch) = (BYTES_PER_PULL / self.bodies.size(), Stopwatch::start(Some(self.server)));
        let mut asked_for = 0;
        while self.bodies.are_awaited() {
            if asked_for <= batch {
                it.publish(&format!("$JS.API.CONSUMER.MSG.NEXT.{name}.c"), batch.to_string().as_bytes())?;
                asked_for += batch;
            }
            self.bodies.arrive(&it.next().await?)?;
            asked_for -= 1;
        }
        Ok(stopwatch.stop("nats-consume", self.bodies.made(), self.bodies.size(), None))
    }
}
