//! Load over AMQP 0-9-1: persistent messages to a durable queue, as the user guest.

use std::collections::BTreeMap;

use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection, queue};
use amq_protocol::types::AMQPValue;
use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use reentry::listeners::amqp::frames::{self, FRAME_MAX, PROTOCOL_HEADER, Payload};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Trial;
use super::native::PATIENCE;
use crate::load::{Latencies, Schedule};
use crate::report::{Measurement, Stopwatch};

/// Properties that say only that the delivery mode is 2.
const PERSISTENT: &[u8] = &[0x10, 0, 2];
const PREFETCH: u16 = 1024;
const ACK_EVERY: u64 = 128;

struct Connection {
    socket: TcpStream,
    outgoing: Vec<u8>,
    incoming: BytesMut,
}

macro_rules! put {
    ($on:expr, $variant:ident $class:ident $name:ident { $($field:ident: $value:expr),* }) => {{
        #[allow(clippy::needless_update, reason = "some calls give every field")]
        let fields = $class::$name { $($field: $value.into(),)* ..Default::default() };
        let method = AMQPClass::$variant($class::AMQPMethod::$name(fields));
        frames::encode_method(&mut $on.outgoing, u16::from(!matches!(method, AMQPClass::Connection(_))), method);
    }};
}

impl Connection {
    async fn open(address: &str) -> Result<Self> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let mut it = Self { socket, outgoing: PROTOCOL_HEADER.into(), incoming: BytesMut::new() };
        it.next().await?;
        put!(it, Connection connection StartOk { mechanism: "PLAIN", response: "\0guest\0guest", locale: "en_US" });
        it.next().await?;
        put!(it, Connection connection TuneOk { channel_max: 1_u16, frame_max: FRAME_MAX as u32 });
        put!(it, Connection connection Open { virtual_host: "/" });
        it.next().await?;
        put!(it, Channel channel Open {});
        it.next().await.map(|_| it)
    }

    /// Writes what has gathered only when there is no frame to give without waiting.
    async fn next(&mut self) -> Result<Payload> {
        loop {
            match frames::decode(&mut self.incoming, FRAME_MAX)?.map(|(_, payload)| payload) {
                Some(Payload::Method(
                    AMQPClass::Connection(connection::AMQPMethod::Close(connection::Close {
                        reply_text,
                        ..
                    }))
                    | AMQPClass::Channel(channel::AMQPMethod::Close(channel::Close { reply_text, .. })),
                )) => bail!("the broker said {reply_text}"),
                Some(payload) => return Ok(payload),
                None => self.socket.write_all(&self.outgoing).await?,
            }
            self.outgoing.clear();
            self.incoming.reserve(64 << 10);
            let read = tokio::time::timeout(PATIENCE, self.socket.read_buf(&mut self.incoming)).await;
            ensure!(read.context("the broker stopped answering")?? > 0, "the broker closed the connection");
        }
    }
}

impl Trial<'_> {
    pub(super) async fn amqp_publish(&mut self, in_flight: usize, kind: &str) -> Result<Measurement> {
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
            while pending.len() < in_flight
                && let Some(intended) = schedule.next()
            {
                put!(it, Basic basic Publish { routing_key: &*self.topic });
                frames::encode_content(&mut it.outgoing, 1, PERSISTENT, &self.bodies.make(), FRAME_MAX);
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

    pub(super) async fn amqp_consume(&mut self) -> Result<Measurement> {
        let mut it = Connection::open(self.server.amqp_address()?).await?;
        put!(it, Basic basic Qos { prefetch_count: PREFETCH });
        put!(it, Basic basic Consume { queue: &*self.topic });
        let (stopwatch, mut body, mut tag) = (Stopwatch::start(Some(self.server)), Vec::new(), 0_u64);
        while self.bodies.missing() > 0 {
            let Payload::Body(part) = it.next().await? else { continue };
            body.extend_from_slice(&part);
            if body.len() >= self.bodies.size() {
                self.bodies.arrive(&body)?;
                body.clear();
                tag += 1;
                if tag % ACK_EVERY == 0 || self.bodies.missing() == 0 {
                    put!(it, Basic basic Ack { delivery_tag: tag, multiple: true });
                }
            }
        }
        put!(it, Channel channel Close {});
        it.next().await?;
        Ok(stopwatch.stop(&format!("{}-consume", self.name), self.bodies.made(), self.bodies.size(), None))
    }
}
